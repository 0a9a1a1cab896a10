package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// numbered puts the call's number in its header, trailer and reply.
func numbered(result func(ctx context.Context, call int) error) *server {
	return &server{unary: func(ctx context.Context, call int, _ string) (string, error) {
		md := metadata.Pairs("call", strconv.Itoa(call))
		_, _ = grpc.SendHeader(ctx, md), grpc.SetTrailer(ctx, md)
		return strconv.Itoa(call), result(ctx, call)
	}}
}

// outputs are all that a call writes back.
type outputs struct {
	header, trailer metadata.MD
	peer            peer.Peer
	finished        []error
}

func (o *outputs) options() []grpc.CallOption {
	return []grpc.CallOption{
		grpc.Header(&o.header), grpc.Trailer(&o.trailer), grpc.Peer(&o.peer),
		grpc.OnFinish(func(err error) { o.finished = append(o.finished, err) }),
	}
}

// check wants the outputs of that call to s, or none if s is nil.
func (o *outputs) check(t *testing.T, s *server, call string, err error) {
	t.Helper()
	want := []string{"[]", "[]", "<nil>"}
	if s != nil {
		want = []string{"[" + call + "]", "[" + call + "]", s.addr}
	}
	equal(t, "header, trailer and peer", []string{fmt.Sprint(o.header["call"]), fmt.Sprint(o.trailer["call"]), fmt.Sprint(o.peer.Addr)}, want)
	equal(t, "OnFinish", fmt.Sprint(o.finished), fmt.Sprint([]error{err}))
}

func TestCallerGetsTheOutputsOfTheLastAttempt(t *testing.T) {
	for _, last := range []error{nil, retryIn(codes.Unavailable, 0)} {
		s := numbered(func(_ context.Context, call int) error {
			if call < 3 {
				return status.Error(codes.Unavailable, "not yet")
			}
			return last
		}).start(t)
		var o outputs
		reply, err := call(t.Context(), s.dial(t, intercept(t, quickRetry())), get, o.options()...)
		o.check(t, s, "3", err)
		equal(t, "status", status.Convert(err).Proto(), status.Convert(last).Proto())
		equal(t, "exhausted", errors.Is(err, retry.ErrExhausted), last != nil)
		equal(t, "has the reply", reply == "3", last == nil)
	}
}

func TestPushbackDoesNotLingerFromAnEarlierAttempt(t *testing.T) {
	s := &server{unary: func(ctx context.Context, _ int, _ string) (string, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(pushback, "1"))
		return "", status.Error(codes.Unavailable, "no")
	}}
	refuseRetries := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if retry.Attempt(ctx) > 1 {
			return status.Error(codes.ResourceExhausted, "no trailer")
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	var v resilience.Verdict
	_, err := call(t.Context(), s.start(t).dial(t, intercept(t, quickRetry(), spy(&v)), grpc.WithChainUnaryInterceptor(refuseRetries)), get)
	failed(t, err, codes.ResourceExhausted)
	equal(t, "verdict", v, resilience.Verdict{Outcome: resilience.Ignored})
}

func TestReplyIsReplacedNotMerged(t *testing.T) {
	s := (&server{unary: func(context.Context, int, string) (string, error) { return "", nil }}).start(t)
	reply := wrapperspb.String("stale")
	failed(t, s.dial(t, intercept(t)).Invoke(t.Context(), get, new(text), reply), codes.OK)
	equal(t, "reply", reply.GetValue(), "")
}

// A straggler holds up the first attempt, which then ignores its context and goes
// through to the server.
type straggler struct {
	seen                  atomic.Int64
	waiting, resume, done chan struct{}
	sent                  string
}

func newStraggler() *straggler {
	return &straggler{waiting: make(chan struct{}), resume: make(chan struct{}), done: make(chan struct{})}
}

func (s *straggler) intercept(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if s.seen.Add(1) == 1 {
		defer close(s.done)
		close(s.waiting)
		<-s.resume
		ctx, s.sent = context.WithoutCancel(ctx), req.(*text).GetValue()
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

func TestLateAttemptTouchesNothingOfTheCallers(t *testing.T) {
	for _, name := range []string{"hedged", "abandoned"} {
		t.Run(name, func(t *testing.T) {
			s, late := numbered(func(context.Context, int) error { return nil }).start(t), newStraggler()
			var policy resilience.Policy = hedge.New(time.Millisecond)
			from, wantReply := s, "1"
			if name == "abandoned" {
				policy, from, wantReply = abandonOn(late.waiting), nil, ""
			}
			conn := s.dial(t, intercept(t, policy), grpc.WithChainUnaryInterceptor(late.intercept))
			var o outputs
			req, reply := wrapperspb.String("first"), new(text)
			err := conn.Invoke(t.Context(), get, req, reply, o.options()...)
			equal(t, "failed", err != nil, from == nil)

			req.Value = "reused"
			close(late.resume)
			<-late.done
			equal(t, "the late attempt's request", late.sent, "first")
			equal(t, "reply", reply.GetValue(), wantReply)
			o.check(t, from, "1", err)
		})
	}
}

func TestAttemptThatStartsAfterTheCallReturnedIsNotSent(t *testing.T) {
	for _, req := range []any{new(text), new(string)} {
		synctest.Test(t, func(t *testing.T) {
			// The attempt gets past the core's own check of its context.
			resume := make(chan struct{})
			leave := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
				return next.Race(ctx, func(r *resilience.Race) resilience.Result {
					r.Start()
					return resilience.Reject(errors.New("left"))
				})
			})
			dawdle := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
				<-resume
				return next.Run(context.WithoutCancel(ctx))
			})
			err := intercept(t, leave, dawdle).UnaryClient(t.Context(), get, req, req, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
				t.Errorf("a %T was sent", req)
				return nil
			})
			failed(t, err, codes.Unavailable)
			close(resume)
		})
	}
}

func TestOnlyIdempotentMethodsAreHedged(t *testing.T) {
	for method, want := range map[string]int64{get: 2, put: 1} {
		synctest.Test(t, func(t *testing.T) {
			var attempts atomic.Int64
			err := intercept(t, hedge.New(time.Second)).UnaryClient(t.Context(), method, new(text), new(text), nil, func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				attempts.Add(1)
				return clock.System().Sleep(ctx, time.Minute)
			})
			failed(t, err, codes.OK)
			equal(t, "attempts at "+method, attempts.Load(), want)
		})
	}
}

// stringCodec has messages that are not protos.
type stringCodec struct{}

func (stringCodec) Name() string { return "proto" }

func (stringCodec) Marshal(v any) ([]byte, error) {
	return proto.Marshal(wrapperspb.String(*v.(*string)))
}

func (stringCodec) Unmarshal(data []byte, v any) error {
	var m text
	err := proto.Unmarshal(data, &m)
	*v.(*string) = m.GetValue()
	return err
}

func TestMessagesThatCannotBeCopiedTakeTurns(t *testing.T) {
	twiceAtOnce := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return next.Race(ctx, func(r *resilience.Race) resilience.Result {
			r.Start()
			r.Start()
			r.Wait(nil)
			last, _ := r.Wait(nil)
			return last
		})
	})
	s := numbered(func(_ context.Context, call int) error {
		if call == 1 {
			return status.Error(codes.Unavailable, "not yet")
		}
		return nil
	}).start(t)
	var o outputs
	var req, reply string
	err := s.dial(t, intercept(t, twiceAtOnce, quickRetry())).Invoke(t.Context(), get, &req, &reply, append(o.options(), grpc.ForceCodec(stringCodec{}))...)
	o.check(t, s, "2", nil)
	failed(t, err, codes.OK)
	equal(t, "reply", reply, "2")
	equal(t, "calls", s.calls.Load(), 2)
}

func TestFallbackSuppliesAReply(t *testing.T) {
	s := answering(status.Error(codes.Unavailable, "no")).start(t)
	reply, err := call(t.Context(), s.dial(t, intercept(t, fallback.Value(wrapperspb.String("cached")))), get)
	failed(t, err, codes.OK)
	equal(t, "reply", reply, "cached")

	for _, wrong := range []any{wrapperspb.Bool(true), (*text)(nil), "cached", nil} {
		_, err := call(t.Context(), s.dial(t, intercept(t, fallback.Value(wrong))), get)
		failed(t, err, codes.Internal)
		equal(t, "message", status.Convert(err).Message(), fmt.Sprintf("resiliencegrpc: a policy supplies %T, but the reply is *wrapperspb.StringValue", wrong))
	}
}

func TestErrorsCarryAStatusAndStillMatch(t *testing.T) {
	errMine, unavailable := errors.New("mine"), retryIn(codes.Unavailable, time.Second)
	open, full := circuit.New(), bulkhead.New(1, bulkhead.WithMaxWait(0))
	open.ForceOpen()
	reject := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { return resilience.Reject(errMine) })
	tests := map[string]struct {
		policy   resilience.Policy
		takes    time.Duration // the attempt, heedless of its context
		err      error         // the attempt's
		deadline time.Duration
		cancel   time.Duration
		code     codes.Code
		matches  error
		details  int
	}{
		"open circuit":               {policy: open, code: codes.Unavailable, matches: circuit.ErrOpen},
		"full bulkhead":              {policy: pipeline(full, full), code: codes.ResourceExhausted, matches: bulkhead.ErrFull},
		"any other rejection":        {policy: reject, code: codes.Unavailable, matches: errMine},
		"timeout":                    {policy: timeout.New(time.Second), takes: time.Minute, err: unavailable, code: codes.DeadlineExceeded, matches: timeout.ErrExceeded, details: 1},
		"abandoned":                  {policy: timeout.New(time.Second, timeout.WithAbandon()), takes: time.Minute, code: codes.DeadlineExceeded, matches: timeout.ErrExceeded},
		"no time for a retry":        {policy: retry.New(), err: unavailable, deadline: time.Millisecond, code: codes.Unavailable, matches: context.DeadlineExceeded, details: 1},
		"cancelled in a backoff":     {policy: retry.New(), err: unavailable, cancel: time.Millisecond, code: codes.Canceled, matches: context.Canceled, details: 1},
		"expired on entry":           {policy: open, deadline: -1, code: codes.DeadlineExceeded, matches: context.DeadlineExceeded},
		"an inner interceptor's own": {policy: pipeline(), err: errMine, code: codes.Unknown, matches: errMine},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Hour) // for the abandoned attempt
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if tt.cancel != 0 {
					time.AfterFunc(tt.cancel, cancel)
				}
				if tt.deadline != 0 {
					var stop context.CancelFunc
					ctx, stop = context.WithTimeout(ctx, tt.deadline)
					defer stop()
				}
				var o outputs
				err := intercept(t, tt.policy).UnaryClient(ctx, get, new(text), new(text), nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
					time.Sleep(tt.takes)
					return tt.err
				}, o.options()...)
				failed(t, err, tt.code, tt.matches)
				equal(t, "details", len(status.Convert(err).Details()), tt.details)
				equal(t, "Timeout", os.IsTimeout(err), errors.Is(err, context.DeadlineExceeded))
				o.check(t, nil, "", err)
			})
		})
	}
}

func TestHungServerOpensTheBreaker(t *testing.T) {
	s := numbered(func(ctx context.Context, _ int) error { <-ctx.Done(); return ctx.Err() }).start(t)
	conn := s.dial(t, intercept(t, timeout.New(20*time.Millisecond), circuit.New(circuit.WithFailureThreshold(1))))
	for {
		// On a slow machine the time can run out before the attempt starts.
		_, err := call(t.Context(), conn, get)
		if errors.Is(err, circuit.ErrOpen) {
			return
		}
		if failed(t, err, codes.DeadlineExceeded, timeout.ErrExceeded); t.Failed() || s.calls.Load() > 1 {
			t.Fatal("the circuit did not open")
		}
	}
}

func TestBreakerFollowsAServerThatIsStoppedAndRestarted(t *testing.T) {
	var events []string
	now := clock.NewFake(time.Now())
	s := answering(nil).start(t)
	conn := s.dial(t, intercept(t, resilience.MustNew(
		resilience.WithPolicies(circuit.New(circuit.WithFailureThreshold(2), circuit.WithClock(now)), quickRetry(retry.WithMaxAttempts(2))),
		resilience.WithObserver(resilience.ObserverFunc(func(_ context.Context, e resilience.Event) {
			events = append(events, e.Name)
			equal(t, "last attribute", e.Attrs[len(e.Attrs)-1].String(), "method="+get)
		})),
	)))
	_, err := call(t.Context(), conn, get)
	failed(t, err, codes.OK)

	s.stop()
	for _, want := range []error{retry.ErrExhausted, retry.ErrExhausted, circuit.ErrOpen} {
		_, err = call(t.Context(), conn, get)
		failed(t, err, codes.Unavailable, want)
	}

	s.start(t)
	conn.ResetConnectBackoff()
	now.Advance(time.Minute)
	_, err = call(t.Context(), conn, get, grpc.WaitForReady(true))
	failed(t, err, codes.OK)
	equal(t, "events", events, []string{
		retry.EventScheduled, retry.EventGivingUp, retry.EventScheduled, retry.EventGivingUp,
		circuit.EventOpened, circuit.EventRejected, circuit.EventHalfOpen, circuit.EventClosed,
	})
}

func TestWriteIsNotSentAgainWhenTheServerDiesAfterApplyingIt(t *testing.T) {
	applied := make(chan struct{})
	s := numbered(func(ctx context.Context, _ int) error { close(applied); <-ctx.Done(); return nil }).start(t)
	go func() { <-applied; s.stop() }()
	attempts := 0
	count := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		attempts++
		return next.Run(ctx)
	})
	_, err := call(t.Context(), s.dial(t, intercept(t, quickRetry(), count)), put)
	failed(t, err, codes.Unavailable)
	equal(t, "attempts", attempts, 1)
}

func BenchmarkUnaryClient(b *testing.B) {
	s := answering(nil).start(b)
	guarded := intercept(b, timeout.New(time.Minute), circuit.New(), bulkhead.New(32), retry.New())
	for name, conn := range map[string]*grpc.ClientConn{"bare": s.dial(b, nil), "guarded": s.dial(b, guarded)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := call(context.Background(), conn, get); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestNilRequestIsHedgedLikeAnEmptyOne(t *testing.T) {
	s := &server{unary: func(ctx context.Context, call int, _ string) (string, error) {
		if call == 1 {
			<-ctx.Done()
		}
		return "ok", ctx.Err()
	}}
	conn := s.start(t).dial(t, intercept(t, timeout.New(30*time.Second), hedge.New(time.Millisecond)))
	reply := new(text)
	equal(t, "error", conn.Invoke(t.Context(), get, (*text)(nil), reply), nil)
	equal(t, "reply", reply.GetValue(), "ok")
}
