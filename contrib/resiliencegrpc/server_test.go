package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func (s *server) guard(t *testing.T, policies ...resilience.Policy) *server {
	return s.guardWith(t, intercept(t, policies...))
}

func (s *server) guardWith(t *testing.T, i *resiliencegrpc.Interceptors) *server {
	s.opts = append(s.opts, grpc.UnaryInterceptor(i.UnaryServer), grpc.StreamInterceptor(i.StreamServer))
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
		"a user's limiter":  {reject(fmt.Errorf("mine: %w", resilience.ErrShed)), codes.ResourceExhausted, time.Second, "1000"},
		"breaker":           {tripped, codes.Unavailable, 30 * time.Second, ""},
		"draining":          {reject(errors.New("shutting down")), codes.Unavailable, time.Second, ""},
		"a policy's outage": {reject(retryIn(codes.Unavailable, time.Minute)), codes.Unavailable, time.Minute, "60000"},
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
				wantWaits = []time.Duration{tt.wait}
			}
			if tt.pushback != "" {
				wantPushback = []string{tt.pushback}
			}
			equal(t, "RetryInfo", waits, wantWaits)
			equal(t, "pushback", trailer[pushback], wantPushback)

			stream := open(t.Context(), t, s.dial(t, nil), bothWays)
			equal(t, "a stream's status", status.Convert(stream.RecvMsg(new(text))).Proto(), status.Convert(err).Proto())
			equal(t, "a stream's pushback", stream.Trailer()[pushback], wantPushback)
			equal(t, "handler's calls", s.calls.Load(), 0)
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

func TestSheddingIsThrottlingAtTheClient(t *testing.T) {
	full := bulkhead.New(1, bulkhead.WithMaxWait(0))
	for name, tt := range map[string]struct {
		server *server
		want   bool
	}{
		"shed":               {answering(nil).guard(t, full, full), true},
		"with no wait":       {answering(retryIn(codes.ResourceExhausted, 0)).start(t), true},
		"too large, perhaps": {answering(status.Error(codes.ResourceExhausted, "no hint")).start(t), false},
		"down":               {answering(retryIn(codes.Unavailable, time.Second)).start(t), false},
	} {
		for _, method := range []string{get, put} {
			var r resilience.Result
			_, _ = call(t.Context(), tt.server.dial(t, intercept(t, spyResult(&r), quickRetry(retry.WithMaxAttempts(1)))), method)
			equal(t, name+" at "+method, r.Throttled(), tt.want)
		}
	}
}

// A scriptedServerStream is a server's end of a stream whose client keeps up.
type scriptedServerStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s scriptedServerStream) Context() context.Context   { return s.ctx }
func (scriptedServerStream) SendHeader(metadata.MD) error { return nil }
func (scriptedServerStream) SendMsg(any) error            { return nil }
func (scriptedServerStream) RecvMsg(any) error            { return nil }

func TestServersStreamIsJudgedWhenItBegins(t *testing.T) {
	recv := func(s grpc.ServerStream) error { return s.RecvMsg(nil) }
	for name, tt := range map[string]struct {
		clientStreams bool
		begin         func(grpc.ServerStream) error
		want          circuit.State
	}{
		"a message":           {false, func(s grpc.ServerStream) error { return s.SendMsg(nil) }, circuit.Closed},
		"the header":          {false, func(s grpc.ServerStream) error { return s.SendHeader(nil) }, circuit.Closed},
		"the client's stream": {true, recv, circuit.Closed},
		"only its request":    {false, recv, circuit.Open},
	} {
		synctest.Test(t, func(t *testing.T) {
			permits, broke := bulkhead.New(1), status.Error(codes.Internal, "broke")
			breaker := circuit.New(circuit.WithFailureRate(0.5), circuit.WithMinimumCalls(1), circuit.WithSlowCalls(time.Second, 0.5))
			info := &grpc.StreamServerInfo{FullMethod: watch, IsClientStream: tt.clientStreams}
			err := intercept(t, timeout.New(2*time.Hour), breaker, permits, quickRetry()).StreamServer(nil, scriptedServerStream{ctx: t.Context()}, info, func(_ any, s grpc.ServerStream) error {
				_ = tt.begin(s)
				time.Sleep(time.Hour)
				_, limited := s.Context().Deadline()
				equal(t, name+": has the policies' context", limited && s.Context().Err() == nil, true)
				equal(t, name+": permits held", permits.InFlight(), 1)
				return broke
			})
			equal(t, name+": the error is untouched", err == broke, true)
			equal(t, name+": state", breaker.State(), tt.want)
			equal(t, name+": permits held at the end", permits.InFlight(), 0)
		})
	}
}

func TestServerShedsStreamsBeyondItsPermits(t *testing.T) {
	conn := echoing().guard(t, bulkhead.New(1, bulkhead.WithMaxWait(0))).dial(t, nil)
	first := open(t.Context(), t, conn, bothWays)
	failed(t, echo(first, "hello"), codes.OK)
	failed(t, echo(open(t.Context(), t, conn, bothWays), "hello"), codes.ResourceExhausted)
	_ = first.CloseSend()
	equal(t, "the first ends well", first.RecvMsg(new(text)) == io.EOF, true)
	failed(t, echo(open(t.Context(), t, conn, bothWays), "hello"), codes.OK)
}

func TestRetriesDoNotMultiplyThroughThreeLayers(t *testing.T) {
	for want, opt := range map[int64]resiliencegrpc.Option{3: resiliencegrpc.WithNegativePushback(), 27: nil} {
		dependency := answering(status.Error(codes.Unavailable, "down")).start(t)
		conn := dependency.dial(t, intercept(t, quickRetry(retry.WithoutBudget())))
		for range 2 {
			below := conn
			service := &server{unary: func(ctx context.Context, _ int, _ string) (string, error) { return call(ctx, below, get) }}
			conn = service.guardWith(t, interceptWith(t, pipeline(), opt)).dial(t, intercept(t, quickRetry(retry.WithoutBudget())))
		}
		_, err := call(t.Context(), conn, get)
		failed(t, err, codes.Unavailable)
		equal(t, "attempts at the dependency", dependency.calls.Load(), want)
	}
}

func TestNegativePushbackIsOnlyForAFailureAfterGivingUp(t *testing.T) {
	var giveUp bool
	var result error
	s := &server{stream: func(s grpc.ServerStream) error {
		if giveUp {
			resilience.GiveUp(s.Context())
		}
		return result
	}}
	conn := s.guardWith(t, interceptWith(t, pipeline(), resiliencegrpc.WithNegativePushback())).dial(t, intercept(t))
	for _, giveUp = range []bool{false, true} {
		for code, troubled := range troubledCodes {
			result = status.Error(code, "no")
			_, _, _ = resilience.Serve(t.Context(), func(ctx context.Context) (any, error) {
				stream := open(ctx, t, conn, bothWays)
				_ = stream.RecvMsg(new(text))
				equal(t, code.String()+": pushback", fmt.Sprint(stream.Trailer()[pushback]) == "[-1]", giveUp && troubled)
				equal(t, code.String()+": the client's own server is told", resilience.GaveUp(ctx), giveUp && troubled)
				return nil, nil
			})
		}
	}
}

var troubledCodes = map[codes.Code]bool{
	codes.Unavailable: true, codes.DeadlineExceeded: true, codes.Internal: true, codes.Unknown: true, codes.ResourceExhausted: true,
	codes.OK: false, codes.NotFound: false, codes.InvalidArgument: false, codes.PermissionDenied: false, codes.Aborted: false, codes.Canceled: false,
}

func TestNegativePushbackOnAnAnswerIsNotPassedOn(t *testing.T) {
	for code, troubled := range troubledCodes {
		s := &server{
			unary: func(ctx context.Context, _ int, _ string) (string, error) {
				_ = grpc.SetTrailer(ctx, metadata.Pairs(pushback, "-1"))
				return "", status.Error(code, "no")
			},
			stream: func(s grpc.ServerStream) error {
				s.SetTrailer(metadata.Pairs(pushback, "-1"))
				return status.Error(code, "no")
			},
		}
		conn := s.start(t).dial(t, intercept(t))
		for name, use := range map[string]func(context.Context){
			"a call":   func(ctx context.Context) { _, _ = call(ctx, conn, get) },
			"a stream": func(ctx context.Context) { _ = open(ctx, t, conn, bothWays).RecvMsg(new(text)) },
		} {
			gaveUp, _, _ := resilience.Serve(t.Context(), func(ctx context.Context) (bool, error) {
				use(ctx)
				return resilience.GaveUp(ctx), nil
			})
			equal(t, name+" with "+code.String(), gaveUp, troubled)
		}
	}
}

func TestTimeoutThatTheQueueCausedIsShedding(t *testing.T) {
	const late, never = 900 * time.Millisecond, time.Minute
	for name, tt := range map[string]struct {
		method   string
		admitted time.Duration
		want     codes.Code
	}{
		"a write that never started": {put, never, codes.ResourceExhausted},
		"a write that started late":  {put, late, codes.DeadlineExceeded},
		"a read that started late":   {declaredRead, late, codes.ResourceExhausted},
		"a read that had its time":   {declaredRead, time.Millisecond, codes.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			permits := bulkhead.New(1, bulkhead.WithMaxWait(time.Hour))
			go resilience.Do(t.Context(), func(context.Context) error { time.Sleep(tt.admitted); return nil }, permits) //nolint:errcheck // it cannot fail
			synctest.Wait()
			guard := intercept(t, timeout.New(time.Second), permits)
			conn := bubbled(t, func(s grpc.ServerStream) error { return silence(0, s) }, grpc.StreamInterceptor(guard.StreamServer))
			var r resilience.Result
			_, err := call(t.Context(), conn.dial(t, intercept(t, spyResult(&r))), tt.method)
			equal(t, name, status.Code(err), tt.want)
			equal(t, name+": the client is throttled", r.Throttled(), tt.want == codes.ResourceExhausted)
			time.Sleep(never)
		})
	}
}

func TestReplicaWithAnOpenCircuitDoesNotHoldUpItsClients(t *testing.T) {
	const roundRobin = `"loadBalancingConfig": [{"round_robin": {}}]`
	const grpcRetries = `, "methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
		"initialBackoff": "0.01s", "maxBackoff": "0.01s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]`
	for name, retries := range map[string]string{"gRPC's retries": grpcRetries, "a retry policy": ""} {
		synctest.Test(t, func(t *testing.T) {
			tripped := circuit.New(circuit.WithFailureThreshold(1))
			_ = resilience.Do(t.Context(), func(context.Context) error { return errors.New("no") }, tripped)
			reply := func(s grpc.ServerStream) error { return errors.Join(s.RecvMsg(new(text)), s.SendMsg(new(text))) }
			replicas := map[string]bubble{"well": bubbled(t, reply), "ill": bubbled(t, reply, grpc.StreamInterceptor(intercept(t, tripped).StreamServer))}
			addresses := manual.NewBuilderWithScheme("passthrough")
			addresses.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: "well"}, {Addr: "ill"}}})
			client := intercept(t)
			if retries == "" {
				client = intercept(t, quickRetry(retry.WithoutBudget()))
			}
			conn := bubble{}.dial(t, client, grpc.WithResolvers(addresses), grpc.WithDefaultServiceConfig("{"+roundRobin+retries+"}"),
				grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return replicas[addr].DialContext(ctx) }))
			conn.Connect()
			synctest.Wait()
			served := 0
			for range 40 {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				if _, err := call(ctx, conn, get); err == nil {
					served++
				}
				cancel()
			}
			equal(t, name+": served", served, 40)
		})
	}
}

func TestStreamKeepsItsPermitAfterItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		conn := bubbled(t, func(s grpc.ServerStream) error {
			started.Add(1)
			defer time.Sleep(time.Hour)
			return s.SendMsg(new(text))
		}, grpc.StreamInterceptor(intercept(t, bulkhead.New(2)).StreamServer)).dial(t, nil)
		for range 40 {
			ctx, cancel := context.WithCancel(t.Context())
			_ = open(ctx, t, conn, bothWays).RecvMsg(new(text))
			cancel()
			synctest.Wait()
		}
		equal(t, "handlers running", started.Load(), 2)
		time.Sleep(time.Hour)
	})
}

func TestInjectedErrorHasAStatus(t *testing.T) {
	for code, injected := range map[codes.Code]error{
		codes.Unavailable: errors.New("plain"), codes.NotFound: status.Error(codes.NotFound, "named"), codes.DeadlineExceeded: context.DeadlineExceeded,
	} {
		injector := chaos.New(chaos.WithErrors(1, injected))
		injector.Enable(time.Hour)
		defer injector.Disable()
		s := answering(nil).guard(t, injector)
		_, err := call(t.Context(), s.dial(t, nil), get)
		failed(t, err, code)

		conn := s.dial(t, intercept(t, quickRetry(), injector))
		_, err = call(t.Context(), conn, get)
		failed(t, err, code, chaos.ErrInjected, injected)
		equal(t, "retried", errors.Is(err, retry.ErrExhausted), code != codes.NotFound)
		_, err = conn.NewStream(t.Context(), bothWays, watch)
		failed(t, err, code, chaos.ErrInjected, injected)
		equal(t, "handler's calls", s.calls.Load(), 0)
	}
}
