package resiliencegrpc

import (
	"context"
	"errors"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/resilience/resilience"
)

// UnaryServer is a [grpc.UnaryServerInterceptor], for shedding load with
// bulkheads and rate limits. The handler runs at most once whatever the policies
// are, and unless one of them changes its error, that is returned untouched.
//
// A rejection is ResourceExhausted if it matches [resilience.ErrShed], as every
// limiter's does, or if the call's time ran out in a limiter's queue. Any other is
// Unavailable. Both have a RetryInfo: the wait that the policy gives, or a second.
// That is also sent as pushback, which makes clients wait, if load was shed or a
// policy of yours asks for the wait in a verdict or a RetryInfo. Otherwise, as for
// an open circuit, clients may try another replica at once.
func (i *Interceptors) UnaryServer(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, policies := i.serverPolicies(ctx, info.FullMethod)
	reply, comeBack, err := resilience.Serve(ctx, func(ctx context.Context) (any, error) {
		reply, err := handler(ctx, req)
		return reply, i.handlerFailed(ctx, err)
	}, policies...)
	return reply, serverError(ctx, comeBack, err)
}

// StreamServer is a [grpc.StreamServerInterceptor] that works as
// [Interceptors.UnaryServer] does.
//
// A stream counts as a success when the handler first sends a message or the
// header, or starts to read a client's stream, so that its life is not taken for
// latency. It keeps its permits until the handler returns. A timeout policy ends
// its context, so give streams that live long a [WithMethodPolicy] without one.
func (i *Interceptors) StreamServer(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, policies := i.serverPolicies(stream.Context(), info.FullMethod)
	comeBack, err := resilience.ServeStream(ctx, func(ctx context.Context, streaming func()) error {
		return i.handlerFailed(ctx, handler(srv, &serverStream{stream, ctx, streaming, info.IsClientStream}))
	}, policies...)
	return serverError(ctx, comeBack, err)
}

// A serverStream gives the handler the policies' context, and tells them when it
// starts streaming.
type serverStream struct {
	grpc.ServerStream
	ctx           context.Context
	streaming     func()
	clientStreams bool
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SendHeader(md metadata.MD) error {
	s.streaming()
	return s.ServerStream.SendHeader(md)
}

func (s *serverStream) SendMsg(m any) error {
	s.streaming()
	return s.ServerStream.SendMsg(m)
}

func (s *serverStream) RecvMsg(m any) error {
	if s.clientStreams { // from here on the client sets the pace
		s.streaming()
	}
	return s.ServerStream.RecvMsg(m)
}

func (i *Interceptors) serverPolicies(ctx context.Context, method string) (context.Context, []resilience.Policy) {
	ctx, p := i.route(ctx, method)
	return ctx, []resilience.Policy{servedMethod(method), verdicts, p, resilience.PolicyFunc(statusForInjected)}
}

// A servedMethod is a server's outermost policy. It labels the events, and reports
// a timeout that a limiter blames on its own queue as load shedding, which opens
// no client's breaker. A write that began is never reported as shed.
type servedMethod string

func (m servedMethod) Run(ctx context.Context, next resilience.Next) resilience.Result {
	r := label(m).Run(ctx, next)
	if errors.Is(r.Err, context.DeadlineExceeded) && r.Kind() == resilience.KindInconclusive &&
		(!r.Ran() || ctx.Err() == nil && declaredLevel(string(m)) == descriptorpb.MethodOptions_NO_SIDE_EFFECTS) {
		r.Err = &statusError{r.Err, statusQueuedTooLong}
	}
	return r
}

var statusQueuedTooLong = withRetryInfo(status.New(codes.ResourceExhausted, "resiliencegrpc: the call's time ran out in a queue"), time.Second)

// handlerFailed turns a handler's error into the attempt's. It is nil for nil.
func (i *Interceptors) handlerFailed(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	st := statusOf(err)
	d := diagnoseAnswer(st, nil)
	// grpc-go spends a retry token on every negative pushback, whatever the code.
	if i.negativePushback && d.troubled && resilience.GaveUp(ctx) {
		setTrailer(ctx, pushbackKey, "-1")
	}
	return &attemptError{statusError: statusError{err, st}, diagnosis: d}
}

// serverError returns the error to answer with.
func serverError(ctx context.Context, comeBack time.Duration, err error) error {
	if a, ok := asAttempt(err); ok {
		return a.err // even with no status, which an outer interceptor may want to choose
	}
	if err == nil || comeBack == 0 {
		return withStatus(err)
	}
	st := statusOf(err)
	if st.Code() != codes.ResourceExhausted && st.Code() != codes.Unavailable {
		return withStatus(err)
	}
	wait, given := retryInfo(st)
	if given {
		comeBack = wait
	} else {
		st = withRetryInfo(st, comeBack)
	}
	if st.Code() == codes.ResourceExhausted || given || resilience.VerdictOf(err).After > 0 {
		setTrailer(ctx, pushbackKey, formatPushback(comeBack))
	} else {
		setTrailer(ctx, replicaOnlyKey, "true")
	}
	return &statusError{err, st}
}

func withRetryInfo(st *status.Status, wait time.Duration) *status.Status {
	st, _ = st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}) // fails only for OK
	return st
}

func setTrailer(ctx context.Context, key, value string) {
	// This fails only if the call is over, or did not come from a server.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(key, value))
}
