package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

var (
	withStreaming = streamOptions["WithStreaming"]
	streaming     = watcherWith(withStreaming)
	clientStreams = &grpc.StreamDesc{ClientStreams: true}
)

func sendThen(err error) func(int, grpc.ServerStream) error {
	return func(_ int, s grpc.ServerStream) error {
		_ = s.SendMsg(wrapperspb.String("first"))
		return err
	}
}

func sendThenSilence(call int, s grpc.ServerStream) error {
	_ = s.SendMsg(wrapperspb.String("first"))
	return silence(call, s)
}

// A tally is a policy that counts calls as a breaker does, and the permits held.
type tally struct {
	mu    sync.Mutex
	kinds []resilience.Kind
	held  atomic.Int64
}

func (c *tally) Run(ctx context.Context, next resilience.Next) resilience.Result {
	count := func(r resilience.Result) resilience.Result {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.kinds = append(c.kinds, r.Kind())
		return r
	}
	c.held.Add(1)
	r := next.RunHolding(ctx, func() { c.held.Add(-1) })
	if flow := r.Flow(); flow != nil {
		flow.OnEnd(count)
		return r
	}
	return count(r)
}

func (c *tally) check(t *testing.T, want ...resilience.Kind) {
	t.Helper()
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	equal(t, "calls counted", c.kinds, want)
	equal(t, "permits held", c.held.Load(), 0)
}

func TestStreamOutlivesItsTimeoutAndTheServerSeesOnlyTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		start := time.Now()
		conn := streaming(t, func(_ int, s grpc.ServerStream) error {
			deadline, _ := s.Context().Deadline()
			equal(t, "the server's deadline", deadline.Sub(start), time.Hour)
			for range 600 {
				time.Sleep(time.Second)
				_ = s.SendMsg(new(text))
			}
			return nil
		}, &calls, standard.New("store", 5*time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		all, err := readAll(startWatch(ctx, t, conn))
		failed(t, err, codes.OK)
		equal(t, "messages", len(all), 600)
		calls.check(t, resilience.KindAnswer)
	})
}

func TestStreamThatNeverStartsIsRepeatedOnlyIfIdempotent(t *testing.T) {
	for method, want := range map[string]codes.Code{watch: codes.OK, "/test.Store/Claim": codes.DeadlineExceeded} {
		for _, repeat := range []resilience.Policy{quickRetry(), hedge.New(time.Millisecond)} {
			synctest.Test(t, func(t *testing.T) {
				conn := streaming(t, func(call int, s grpc.ServerStream) error {
					if call == 1 {
						return silence(call, s)
					}
					equal(t, "the method that is sent again", method, watch)
					return sendThen(nil)(call, s)
				}, repeat, timeout.New(time.Second))
				s, _ := conn.NewStream(t.Context(), serverStreams, method)
				_ = s.SendMsg(wrapperspb.String("request"))
				_, err := readAll(s)
				failed(t, err, want)
			})
		}
	}
}

func TestStreamThatBreaksIsOneCallJudgedByItsError(t *testing.T) {
	for want, cut := range map[resilience.Kind]error{
		resilience.KindFailure:   status.Error(codes.Unavailable, "cut"),
		resilience.KindAnswer:    status.Error(codes.NotFound, "deleted"),
		resilience.KindThrottled: retryIn(codes.ResourceExhausted, 0),
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls tally
			all, err := readAll(startWatch(t.Context(), t, streaming(t, sendThen(cut), &calls, quickRetry())))
			equal(t, "messages", all, []string{"first"})
			equal(t, "error", fmt.Sprint(err), cut.Error())
			calls.check(t, want)
		})
	}
}

func TestConnectionCutInMidStreamIsOneFailureToTheBreaker(t *testing.T) {
	breaker := circuit.New(circuit.WithFailureThreshold(2))
	guard := interceptWith(t, pipeline(breaker, quickRetry()), withStreaming)
	for _, want := range []circuit.State{circuit.Closed, circuit.Open} {
		server := (&server{stream: func(s grpc.ServerStream) error { return sendThenSilence(0, s) }}).start(t)
		s := startWatch(t.Context(), t, server.dial(t, guard))
		failed(t, s.RecvMsg(new(text)), codes.OK)
		server.stop()
		failed(t, s.RecvMsg(new(text)), codes.Unavailable)
		equal(t, "state", breaker.State(), want)
	}
}

func TestSilenceEndsAStreamButASlowReaderDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		var o outputs
		s := startWatch(t.Context(), t, streaming(t, sendThenSilence, timeout.New(time.Second, timeout.WithIdle(time.Minute)), &calls), o.options()...)
		failed(t, s.RecvMsg(new(text)), codes.OK)
		time.Sleep(time.Hour)
		start := time.Now()
		err := s.RecvMsg(new(text))
		failed(t, err, codes.DeadlineExceeded, timeout.ErrExceeded)
		equal(t, "says why", strings.Count(err.Error(), "exceeded 1m0s of silence"), 1)
		equal(t, "time taken", time.Since(start), time.Minute)
		calls.check(t, resilience.KindFailure)
		equal(t, "OnFinish", fmt.Sprint(o.finished), fmt.Sprint([]error{err}))
	})
}

func TestReaderThatStopsBlamesNobody(t *testing.T) {
	for name, tt := range map[string]struct {
		reads int
		want  []resilience.Kind
	}{
		"it never reads":           {0, nil},
		"it cancels after an item": {1, []resilience.Kind{resilience.KindAnswer}},
		"it cancels while waiting": {2, []resilience.Kind{resilience.KindInconclusive}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var calls tally
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, cancel)
				finished := make(chan error, 2)
				s := startWatch(ctx, t, streaming(t, sendThenSilence, timeout.New(time.Minute), &calls), grpc.OnFinish(func(err error) { finished <- err }))
				for range tt.reads {
					_ = s.RecvMsg(new(text))
				}
				failed(t, <-finished, codes.Canceled)
				calls.check(t, tt.want...)
				equal(t, "further calls of OnFinish", len(finished), 0)
			})
		})
	}
}

func TestClientsMessagesAreNeverSentTwice(t *testing.T) {
	for _, desc := range []*grpc.StreamDesc{clientStreams, bothWays} {
		synctest.Test(t, func(t *testing.T) {
			var calls tally
			var received atomic.Int64
			conn := bubbled(t, func(s grpc.ServerStream) error {
				if s.RecvMsg(new(text)) == nil {
					received.Add(1)
				}
				time.Sleep(time.Second)
				return status.Error(codes.Unavailable, "no")
			}).dial(t, interceptWith(t, pipeline(&calls, quickRetry(), hedge.New(time.Millisecond)), withStreaming))
			failed(t, echo(open(t.Context(), t, conn, desc), "once"), codes.Unavailable)
			equal(t, "messages received", received.Load(), 1)
			calls.check(t, resilience.KindFailure)
		})
	}
}

func TestTimeoutBoundsEachWaitOfATwoWayStream(t *testing.T) {
	// keepSending sends a message every 300ms until it cannot.
	keepSending := func(s grpc.ClientStream, message string) {
		for s.SendMsg(wrapperspb.String(message)) == nil {
			time.Sleep(300 * time.Millisecond)
		}
	}
	for name, use := range map[string]func(grpc.ClientStream){
		"receiving":               func(grpc.ClientStream) {},
		"asking for the header":   func(s grpc.ClientStream) { _, _ = s.Header() },
		"receiving while sending": func(s grpc.ClientStream) { go keepSending(s, "ping") },
		"sending to full buffers": func(s grpc.ClientStream) { keepSending(s, strings.Repeat("x", 1<<20)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var calls tally
				conn := bubbled(t, func(s grpc.ServerStream) error { return silence(0, s) }).
					dial(t, interceptWith(t, pipeline(timeout.New(time.Second), &calls), withStreaming))
				s := open(t.Context(), t, conn, bothWays)
				time.Sleep(time.Hour)
				start := time.Now()
				use(s)
				failed(t, s.RecvMsg(new(text)), codes.DeadlineExceeded, timeout.ErrExceeded)
				equal(t, "whole seconds taken", time.Since(start).Truncate(time.Second), time.Second)
				calls.check(t, resilience.KindFailure)
				time.Sleep(time.Second)
			})
		})
	}
}

func TestServersMessagesKeepABlockedSenderAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		conn := bubbled(t, func(s grpc.ServerStream) error {
			for range 100 {
				time.Sleep(time.Second / 2)
				_ = s.SendMsg(new(text))
			}
			return nil
		}).dial(t, interceptWith(t, pipeline(timeout.New(time.Second), &calls), withStreaming))
		s, sent := open(t.Context(), t, conn, bothWays), make(chan error)
		go func() {
			var err error
			for err == nil {
				err = s.SendMsg(wrapperspb.String(strings.Repeat("x", 1<<20)))
			}
			sent <- err
		}()
		all, err := readAll(s)
		failed(t, err, codes.OK)
		equal(t, "messages", len(all), 100)
		equal(t, "the sender is told of the end", errors.Is(<-sent, io.EOF), true)
		calls.check(t, resilience.KindAnswer)
	})
}

// upload sends count messages of size bytes with a pause after each, and closes.
func upload(s grpc.ClientStream, count, size int, pause time.Duration) {
	for ; count > 0 && s.SendMsg(wrapperspb.String(strings.Repeat("x", size))) == nil; count-- {
		time.Sleep(pause)
	}
	_ = s.CloseSend()
}

func TestSenderThatASlowReaderBlocksIsNoSilence(t *testing.T) {
	for _, readFirst := range []int{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			var calls tally
			conn := bubbled(t, func(s grpc.ServerStream) error {
				for m := new(text); s.RecvMsg(m) == nil; m = new(text) {
					_ = s.SendMsg(m)
				}
				return nil
			}).dial(t, interceptWith(t, pipeline(&calls, timeout.New(time.Second)), withStreaming))
			s := open(t.Context(), t, conn, bothWays)
			go upload(s, 100, 32<<10, 0)
			for range readFirst {
				failed(t, s.RecvMsg(new(text)), codes.OK)
			}
			time.Sleep(time.Minute)
			all, err := readAll(s)
			failed(t, err, codes.OK)
			equal(t, "messages", len(all), 100-readFirst)
			calls.check(t, resilience.KindAnswer)
		})
	}
}

func TestSteadyUploadKeepsAWaitingReceiverAlive(t *testing.T) {
	for desc, size := range map[*grpc.StreamDesc]int{bothWays: 16 << 10, clientStreams: 1} {
		synctest.Test(t, func(t *testing.T) {
			var calls tally
			conn := bubbled(t, func(s grpc.ServerStream) error {
				for s.RecvMsg(new(text)) == nil {
				}
				return s.SendMsg(new(text))
			}).dial(t, interceptWith(t, pipeline(&calls, timeout.New(time.Second)), withStreaming))
			s := open(t.Context(), t, conn, desc)
			go upload(s, 50, size, 100*time.Millisecond)
			_, err := readAll(s)
			failed(t, err, codes.OK)
			calls.check(t, resilience.KindAnswer)
		})
	}
}

func TestRefusedUploadIsNoSuccessIfItsCallerCancels(t *testing.T) {
	for name, tt := range map[string]struct {
		desc   *grpc.StreamDesc
		header bool
		want   resilience.Kind
	}{
		"a client stream": {clientStreams, false, resilience.KindFailure},
		"both ways":       {bothWays, false, resilience.KindFailure},
		"after a header":  {clientStreams, true, resilience.KindInconclusive},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var calls tally
				conn := bubbled(t, func(s grpc.ServerStream) error {
					if tt.header {
						_ = s.SendHeader(nil)
					}
					return status.Error(codes.Unavailable, "down")
				}).dial(t, interceptWith(t, pipeline(&calls, timeout.New(time.Second)), withStreaming))
				ctx, cancel := context.WithCancel(t.Context())
				upload(open(ctx, t, conn, tt.desc), 100, 1, time.Millisecond)
				cancel()
				calls.check(t, tt.want)
			})
		})
	}
}

func TestMethodsOwnStreamOptionComesBeforeItsServices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		conn := bubbled(t, func(s grpc.ServerStream) error { return sendThen(status.Error(codes.Internal, "no"))(0, s) }).
			dial(t, interceptWith(t, &calls, withStreaming, resiliencegrpc.WithFirstMessage(watch)))
		_, err := readAll(startWatch(t.Context(), t, conn))
		failed(t, err, codes.Internal)
		calls.check(t, resilience.KindAnswer)
	})
}
