package resiliencegrpc_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func (s *server) guard(t *testing.T, policies ...resilience.Policy) *server {
	s.opts = append(s.opts, grpc.UnaryInterceptor(intercept(t, policies...).UnaryServer))
	return s.start(t)
}

type waitError time.Duration

func (e waitError) Error() string { return "wait" }

func (e waitError) Verdict() resilience.Verdict {
	return resilience.Verdict{Outcome: resilience.Inconclusive, After: time.Duration(e)}
}

func TestRejectionSaysWhenToComeBack(t *testing.T) {
	still := clock.NewFake(time.Now())
	full, tripped := bulkhead.New(1, bulkhead.WithMaxWait(0)), circuit.New(circuit.WithFailureThreshold(1), circuit.WithClock(still))
	_ = resilience.Do(t.Context(), func(context.Context) error { return errors.New("no") }, tripped)
	tenants := keyed.New(func(string) resilience.Policy { return pipeline() }, keyed.WithMaxKeys(1))
	reject := func(err error) resilience.Policy {
		return resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { return resilience.Reject(err) })
	}
	tests := map[string]struct {
		policy   resilience.Policy
		code     codes.Code
		wait     time.Duration
		pushback string
	}{
		"bulkhead":          {pipeline(full, full), codes.ResourceExhausted, time.Second, "1000"},
		"too many keys":     {pipeline(tenants.For("a"), tenants.For("b")), codes.ResourceExhausted, time.Second, "1000"},
		"breaker":           {tripped, codes.Unavailable, 30 * time.Second, "30000"},
		"rounded up":        {reject(waitError(time.Microsecond)), codes.Unavailable, time.Microsecond, "1"},
		"beyond 32 bits":    {reject(waitError(math.MaxInt64)), codes.Unavailable, math.MaxInt64, "2147483647"},
		"a policy's status": {reject(retryIn(codes.ResourceExhausted, time.Minute)), codes.ResourceExhausted, time.Minute, "60000"},
		"not for overload":  {reject(status.Error(codes.PermissionDenied, "no")), codes.PermissionDenied, 0, ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := answering(nil).guard(t, tt.policy)
			var trailer metadata.MD
			var v resilience.Verdict
			_, err := call(t.Context(), s.dial(t, intercept(t, spy(&v))), get, grpc.Trailer(&trailer))
			failed(t, err, tt.code)
			equal(t, "handler's calls", s.calls.Load(), 0)
			equal(t, "the client may retry", v.Retry, tt.wait > 0)
			var waits, wantWaits []time.Duration
			var wantPushback []string
			for _, detail := range status.Convert(err).Details() {
				waits = append(waits, detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
			}
			if tt.wait > 0 {
				wantWaits, wantPushback = []time.Duration{tt.wait}, []string{tt.pushback}
			}
			equal(t, "RetryInfo", waits, wantWaits)
			equal(t, "pushback", trailer[pushback], wantPushback)
		})
	}
}

func TestClientWaitsOutAServersRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, start := intercept(t, ratelimit.New(0.25, 1)), time.Now()
		var arrivals []time.Duration
		invoker := func(ctx context.Context, method string, req, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
			arrivals = append(arrivals, time.Since(start).Round(time.Second))
			_, err := server.UnaryServer(ctx, req, &grpc.UnaryServerInfo{FullMethod: method}, func(context.Context, any) (any, error) { return req, nil })
			if err != nil {
				failed(t, err, codes.ResourceExhausted, ratelimit.ErrLimited)
			}
			return status.Convert(err).Err() // only the status crosses the wire
		}
		for range 2 {
			failed(t, intercept(t, quickRetry()).UnaryClient(t.Context(), get, new(text), new(text), nil, invoker), codes.OK)
		}
		equal(t, "arrivals", arrivals, []time.Duration{0, 0, 4 * time.Second})
	})
}

func TestHandlerRunsOnce(t *testing.T) {
	down := errors.New("down")
	for name, policy := range map[string]resilience.Policy{
		"retry": retry.New(retry.WithBackoff(retry.Constant(time.Hour))),
		"hedge": hedge.New(time.Nanosecond),
		"a policy that insists": resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			next.Run(ctx)
			return next.Run(ctx)
		}),
	} {
		for _, handlers := range []error{down, resilience.RetryAfter(down, 0), retryIn(codes.Unavailable, 0)} {
			calls := 0
			_, err := intercept(t, policy).UnaryServer(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: get}, func(context.Context, any) (any, error) {
				calls++
				return nil, handlers
			})
			equal(t, name+": calls", calls, 1)
			equal(t, name+": the error is untouched", err == handlers, true)
		}
	}
}

func TestServerJudgesItsHandlersByStatus(t *testing.T) {
	for code, want := range map[codes.Code]circuit.State{codes.OK: circuit.Closed, codes.NotFound: circuit.Closed, codes.Internal: circuit.Open} {
		breaker := circuit.New(circuit.WithFailureThreshold(1))
		reply, err := call(t.Context(), answering(status.Error(code, "no")).guard(t, breaker).dial(t, nil), put)
		failed(t, err, code)
		equal(t, "has the reply", reply == "ok", code == codes.OK)
		equal(t, "state after "+code.String(), breaker.State(), want)
	}
}

func TestServersTimeoutIsDeadlineExceeded(t *testing.T) {
	s := numbered(func(ctx context.Context, _ int) error { <-ctx.Done(); return errors.New("interrupted") })
	var trailer metadata.MD
	_, err := call(t.Context(), s.guard(t, timeout.New(10*time.Millisecond)).dial(t, nil), get, grpc.Trailer(&trailer))
	failed(t, err, codes.DeadlineExceeded)
	equal(t, "pushback", trailer[pushback], nil)
}

type privateError struct{}

func (privateError) Error() string              { return "password is hunter2" }
func (privateError) GRPCStatus() *status.Status { return status.New(codes.Internal, "sorry") }

func TestTimeoutRevealsNoMoreThanTheHandlersStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := intercept(t, timeout.New(time.Second)).UnaryServer(t.Context(), nil, &grpc.UnaryServerInfo{}, func(ctx context.Context, _ any) (any, error) {
			<-ctx.Done()
			return nil, privateError{}
		})
		failed(t, err, codes.DeadlineExceeded, timeout.ErrExceeded, privateError{})
		equal(t, "message", status.Convert(err).Message(), "resiliencegrpc: cut short: sorry")
	})
}
