package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var serverStreams = &grpc.StreamDesc{ServerStreams: true}

var streamOptions = map[string]resiliencegrpc.Option{
	"WithFirstMessage": resiliencegrpc.WithFirstMessage("/test.Store/"), "WithStreaming": resiliencegrpc.WithStreaming("/test.Store/"),
}

// A watcher returns a client of a real server. The handler is told which call it
// is, from 1, and that is in its header and trailer.
type watcher func(t *testing.T, handler func(call int, s grpc.ServerStream) error, policies ...resilience.Policy) *grpc.ClientConn

func watcherWith(opt resiliencegrpc.Option) watcher {
	return func(t *testing.T, handler func(int, grpc.ServerStream) error, policies ...resilience.Policy) *grpc.ClientConn {
		var calls atomic.Int64
		return bubbled(t, func(stream grpc.ServerStream) error {
			req, call := new(text), int(calls.Add(1))
			if err := stream.RecvMsg(req); err != nil {
				return err
			}
			equal(t, "request", req.GetValue(), "request")
			md := metadata.Pairs("call", strconv.Itoa(call))
			_ = stream.SetHeader(md)
			stream.SetTrailer(md)
			return handler(call, stream)
		}).dial(t, interceptWith(t, pipeline(policies...), opt))
	}
}

// withEitherOption runs test in a synctest bubble for each option: until the first
// message they do the same.
func withEitherOption(t *testing.T, test func(*testing.T, watcher)) {
	for name, opt := range streamOptions {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, watcherWith(opt)) })
		})
	}
}

// startWatch does what generated code does.
func startWatch(ctx context.Context, t *testing.T, conn *grpc.ClientConn, opts ...grpc.CallOption) grpc.ClientStream {
	t.Helper()
	s, req := open(ctx, t, conn, serverStreams, opts...), wrapperspb.String("request")
	failed(t, errors.Join(s.SendMsg(req), s.CloseSend()), codes.OK)
	req.Value = "reused"
	return s
}

func readAll(s grpc.ClientStream) (all []string, err error) {
	for {
		m := new(text)
		if err := s.RecvMsg(m); err == io.EOF {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, m.GetValue())
	}
}

func silence(_ int, s grpc.ServerStream) error {
	<-s.Context().Done()
	return s.Context().Err()
}

func TestWatchIsRetriedUntilItsFirstMessageAndThenOutlivesTheTimeouts(t *testing.T) {
	for name, repeat := range map[string]resilience.Policy{
		"retried":   pipeline(quickRetry(), timeout.New(time.Second)),
		"abandoned": pipeline(quickRetry(), timeout.New(time.Second, timeout.WithAbandon())),
		"hedged":    hedge.New(time.Second, hedge.WithMaxHedges(2)),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				watching := watcherWith(streamOptions["WithFirstMessage"])
				permits := bulkhead.New(1)
				conn := watching(t, func(call int, s grpc.ServerStream) error {
					switch call {
					case 1:
						return silence(call, s)
					case 2:
						return status.Error(codes.Unavailable, "not yet")
					}
					_ = s.SendMsg(wrapperspb.String("first"))
					time.Sleep(time.Hour)
					equal(t, "permits held", permits.InFlight(), 1)
					return s.SendMsg(wrapperspb.String("second"))
				}, timeout.New(time.Minute), permits, repeat)
				var o outputs
				s := startWatch(t.Context(), t, conn, o.options()...)
				all, err := readAll(s)
				failed(t, err, codes.OK)
				equal(t, "messages", all, []string{"first", "second"})
				header, _ := s.Header()
				equal(t, "outputs", fmt.Sprint(header["call"], s.Trailer()["call"], o.header["call"], o.trailer["call"], o.finished), "[3] [3] [3] [3] [<nil>]")
				equal(t, "permits held at the end", permits.InFlight(), 0)
			})
		})
	}
}

func TestServerThatFailsEveryWatchOpensTheBreaker(t *testing.T) {
	for code, handler := range map[codes.Code]func(int, grpc.ServerStream) error{
		codes.Internal:         func(int, grpc.ServerStream) error { return status.Error(codes.Internal, "no") },
		codes.DeadlineExceeded: silence,
	} {
		withEitherOption(t, func(t *testing.T, watching watcher) {
			conn := watching(t, handler, timeout.New(time.Second), circuit.New(circuit.WithFailureThreshold(1)))
			var o outputs
			s := startWatch(t.Context(), t, conn, o.options()...)
			err := s.RecvMsg(new(text))
			failed(t, err, code)
			equal(t, "timed out", errors.Is(err, timeout.ErrExceeded), code == codes.DeadlineExceeded)
			equal(t, "the error stays", s.RecvMsg(new(text)) == err, true)
			equal(t, "OnFinish", fmt.Sprint(o.finished), fmt.Sprint([]error{err}))
			if code == codes.Internal {
				header, _ := s.Header()
				equal(t, "outputs", fmt.Sprint(header["call"], s.Trailer()["call"], o.trailer["call"]), "[1] [1] [1]")
			}

			s = startWatch(t.Context(), t, conn)
			header, _ := s.Header()
			equal(t, "a rejection's header", header, nil)
			failed(t, s.RecvMsg(new(text)), codes.Unavailable, circuit.ErrOpen)
		})
	}
}

func TestWatchIsNotRetriedAfterItsFirstMessage(t *testing.T) {
	withEitherOption(t, func(t *testing.T, watching watcher) {
		all, err := readAll(startWatch(t.Context(), t, watching(t, func(call int, s grpc.ServerStream) error {
			_ = s.SendMsg(wrapperspb.String(strconv.Itoa(call)))
			return status.Error(codes.Unavailable, "later")
		}, quickRetry())))
		failed(t, err, codes.Unavailable)
		equal(t, "messages", all, []string{"1"})
	})
}

func TestWatchWhoseRequestIsTooLargeIsTheCallersFault(t *testing.T) {
	withEitherOption(t, func(t *testing.T, watching watcher) {
		var v resilience.Verdict
		s := startWatch(t.Context(), t, watching(t, silence, spy(&v)), grpc.MaxCallSendMsgSize(1))
		failed(t, s.RecvMsg(new(text)), codes.ResourceExhausted)
		equal(t, "verdict", v, resilience.Verdict{Outcome: resilience.Inconclusive})
	})
}

func TestEmptyWatchIsASuccess(t *testing.T) {
	withEitherOption(t, func(t *testing.T, watching watcher) {
		var v resilience.Verdict
		permits := bulkhead.New(1)
		s := startWatch(t.Context(), t, watching(t, func(int, grpc.ServerStream) error { return nil }, spy(&v), permits))
		for range 2 {
			equal(t, "EOF", s.RecvMsg(new(text)) == io.EOF, true)
		}
		equal(t, "outcome", v.Outcome, resilience.Success)
		equal(t, "permits held", permits.InFlight(), 0)
	})
}

func TestWatchWhoseHeaderIsAskedForLastsUntilThat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watching := watcherWith(streamOptions["WithFirstMessage"])
		s := startWatch(t.Context(), t, watching(t, func(call int, s grpc.ServerStream) error {
			if call == 1 {
				return silence(call, s)
			}
			_ = s.SendHeader(nil)
			time.Sleep(time.Hour)
			return s.SendMsg(wrapperspb.String("at last"))
		}, quickRetry(), timeout.New(time.Second)))
		equal(t, "trailer before the start", s.Trailer(), nil)
		failed(t, s.SendMsg(new(text)), codes.Internal)
		header, _ := s.Header()
		equal(t, "header", header["call"], []string{"2"})
		equal(t, "the attempt in its context", retry.Attempt(s.Context()), 2)
		all, err := readAll(s)
		failed(t, err, codes.OK)
		equal(t, "messages", all, []string{"at last"})
	})
}

func TestWatchStillEndsWithItsCallersContext(t *testing.T) {
	for name, tt := range map[string]struct {
		sends, reads bool
	}{"before a message": {false, true}, "after one": {true, true}, "never read": {true, false}} {
		withEitherOption(t, func(t *testing.T, watching watcher) {
			permits, start := bulkhead.New(1), time.Now()
			conn := watching(t, func(call int, s grpc.ServerStream) error {
				deadline, _ := s.Context().Deadline()
				equal(t, name+": the server's deadline", deadline.Sub(start), time.Minute)
				if tt.sends {
					_ = s.SendMsg(new(text))
				}
				return silence(call, s)
			}, permits)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			finished := make(chan error, 2)
			s := startWatch(ctx, t, conn, grpc.OnFinish(func(err error) { finished <- err }))
			if tt.reads {
				_, err := readAll(s)
				failed(t, err, codes.DeadlineExceeded)
			}
			failed(t, <-finished, codes.DeadlineExceeded)
			synctest.Wait()
			equal(t, name+": permits held", permits.InFlight(), 0)
			equal(t, name+": further calls of OnFinish", len(finished), 0)
		})
	}
}

func TestWatchWhoseMessagesCannotBeCopied(t *testing.T) {
	withEitherOption(t, func(t *testing.T, watching watcher) {
		conn := watching(t, func(call int, s grpc.ServerStream) error {
			if time.Sleep(time.Minute); call == 1 {
				return status.Error(codes.Unavailable, "not yet")
			}
			return s.SendMsg(wrapperspb.String(strconv.Itoa(call)))
		}, hedge.New(time.Second, hedge.WithMaxHedges(2)))
		s, req, reply := open(t.Context(), t, conn, serverStreams, grpc.ForceCodec(stringCodec{})), "request", ""
		failed(t, errors.Join(s.SendMsg(&req), s.RecvMsg(&reply)), codes.OK)
		equal(t, "reply", reply, "2")
		equal(t, "EOF", s.RecvMsg(&reply) == io.EOF, true)
	})
}

func TestFailureAfterTheFirstMessageIsNotJudged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := circuit.New(circuit.WithFailureThreshold(1))
		_, err := readAll(startWatch(t.Context(), t, watcherWith(streamOptions["WithFirstMessage"])(t, sendThen(status.Error(codes.Internal, "no")), breaker)))
		failed(t, err, codes.Internal)
		equal(t, "state", breaker.State(), circuit.Closed)
	})
}

// This needs the race detector to fail.
func TestLingeringHedgeDoesNotTouchTheCallersReply(t *testing.T) {
	withEitherOption(t, func(t *testing.T, watching watcher) {
		var attempts atomic.Int64
		startsAfterLosing := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			if attempts.Add(1) == 1 {
				<-ctx.Done()
				ctx = context.WithoutCancel(ctx)
			}
			return next.Run(ctx)
		})
		returnsLate := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			defer time.Sleep(time.Second)
			return next.Run(ctx)
		})
		conn := watching(t, func(call int, s grpc.ServerStream) error {
			if call > 1 {
				time.Sleep(time.Minute)
			}
			return s.SendMsg(wrapperspb.String(strconv.Itoa(call)))
		}, returnsLate, hedge.New(time.Second), startsAfterLosing)
		all, err := readAll(startWatch(t.Context(), t, conn))
		failed(t, err, codes.OK)
		equal(t, "messages", all, []string{"1"})
		time.Sleep(time.Hour)
	})
}
