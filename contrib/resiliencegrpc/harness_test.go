package resiliencegrpc_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/retry"
)

const (
	get          = "/test.Store/Get" // idempotent, by the option
	put          = "/test.Store/Put"
	watch        = "/test.Store/Watch"
	declaredRead = "/test.Declared/Read" // has no side effects, by its proto
	pushback     = "grpc-retry-pushback-ms"
)

type text = wrapperspb.StringValue

// A server is a real one on loopback. Its handlers are told which call it is,
// from 1.
type server struct {
	unary  func(ctx context.Context, call int, req string) (string, error)
	stream func(s grpc.ServerStream) error
	opts   []grpc.ServerOption

	addr  string
	calls atomic.Int64
	stop  func()
	drain func() // stops it once its handlers have returned
}

func (s *server) start(t testing.TB) *server {
	t.Helper()
	if s.addr == "" {
		s.addr = "127.0.0.1:0"
	}
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	s.addr = listener.Addr().String()
	g := grpc.NewServer(append(s.opts, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		s.calls.Add(1)
		return s.stream(stream)
	}))...)
	g.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Store", Methods: []grpc.MethodDesc{
		{MethodName: "Get", Handler: s.handler(get)}, {MethodName: "Put", Handler: s.handler(put)},
	}}, nil)
	go g.Serve(listener) //nolint:errcheck // a failure shows in the calls
	s.stop, s.drain = g.Stop, g.GracefulStop
	t.Cleanup(g.Stop)
	return s
}

func (s *server) handler(method string) grpc.MethodHandler {
	handle := func(ctx context.Context, req any) (any, error) {
		reply, err := s.unary(ctx, int(s.calls.Add(1)), req.(*text).GetValue())
		return wrapperspb.String(reply), err
	}
	return func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(text)
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return handle(ctx, req)
		}
		return intercept(ctx, req, &grpc.UnaryServerInfo{FullMethod: method}, handle)
	}
}

func answering(err error) *server {
	return &server{unary: func(context.Context, int, string) (string, error) { return "ok", err }}
}

// dial puts i, if any, outside the interceptors in opts.
func (s *server) dial(t testing.TB, i *resiliencegrpc.Interceptors, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	if i != nil {
		opts = append(opts, grpc.WithUnaryInterceptor(i.UnaryClient), grpc.WithStreamInterceptor(i.StreamClient))
	}
	conn, err := grpc.NewClient("passthrough:///"+s.addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// A bubble is a real server on connections in memory, for a synctest bubble. It
// serves every method as a stream.
type bubble struct{ *bufconn.Listener }

func bubbled(t *testing.T, handler func(grpc.ServerStream) error, opts ...grpc.ServerOption) bubble {
	g := grpc.NewServer(append(opts, grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return handler(s) }))...)
	listener := bufconn.Listen(1 << 16)
	go g.Serve(listener) //nolint:errcheck // it ends with Stop
	t.Cleanup(g.Stop)
	return bubble{listener}
}

func (b bubble) dial(t *testing.T, i *resiliencegrpc.Interceptors, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	dialer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return b.DialContext(ctx) })
	return (&server{addr: "bubble"}).dial(t, i, append([]grpc.DialOption{dialer}, opts...)...)
}

func pipeline(policies ...resilience.Policy) *resilience.Pipeline {
	return resilience.MustNew(resilience.WithPolicies(policies...))
}

func intercept(t testing.TB, policies ...resilience.Policy) *resiliencegrpc.Interceptors {
	t.Helper()
	return interceptWith(t, pipeline(policies...))
}

func interceptWith(t testing.TB, p resilience.Policy, opts ...resiliencegrpc.Option) *resiliencegrpc.Interceptors {
	t.Helper()
	i, err := resiliencegrpc.New(p, append(opts, resiliencegrpc.WithIdempotent(get, watch))...)
	if err != nil {
		t.Fatal(err)
	}
	return i
}

func call(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) (string, error) {
	reply := new(text)
	err := conn.Invoke(ctx, method, wrapperspb.String("request"), reply, opts...)
	return reply.GetValue(), err
}

func quickRetry(opts ...retry.Option) *retry.Retry {
	return retry.New(append([]retry.Option{retry.WithBackoff(retry.Constant(0))}, opts...)...)
}

// spy keeps the verdict of the last call through it.
func spy(v *resilience.Verdict) resilience.Policy {
	return resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		*v = r.Verdict()
		return r
	})
}

// spyResult keeps the result of the last call through it.
func spyResult(r *resilience.Result) resilience.Policy {
	return resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		*r = next.Run(ctx)
		return *r
	})
}

// abandonOn gives up on the attempt when the test says so, and not by the clock.
func abandonOn(signal <-chan struct{}) resilience.Policy {
	return resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		limit, cancel := context.WithCancel(ctx)
		go func() { <-signal; cancel() }()
		return next.WithAbandon(limit).Run(ctx)
	})
}

func retryIn(code codes.Code, wait time.Duration) error {
	st, _ := status.New(code, "later").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	return st.Err()
}

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// failed checks that err has a status with the code, and matches the targets.
func failed(t testing.TB, err error, code codes.Code, targets ...error) {
	t.Helper()
	if st, ok := status.FromError(err); !ok || st.Code() != code {
		t.Errorf("error %v: has a status: %t, code %v, want %v", err, ok, st.Code(), code)
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("error %v does not match %v", err, target)
		}
	}
}
