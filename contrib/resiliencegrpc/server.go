package resiliencegrpc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/resilience/resilience"
)

// defaultComeBack is for rejections that cannot know, such as a bulkhead's.
// With no hint at all, clients would not retry a ResourceExhausted.
const defaultComeBack = time.Second

var errHandlerPanicked = status.Error(codes.Internal, "resiliencegrpc: the handler did not return")

// UnaryServer is a [grpc.UnaryServerInterceptor], for shedding load with
// bulkheads and rate limits. The handler runs at most once whatever the policies
// are, and unless one of them changes its error, that is returned untouched.
//
// A rejection is ResourceExhausted from a bulkhead, a rate limit or a full keyed
// set, and otherwise Unavailable. It tells the client when to come back, both as
// RetryInfo and as pushback: after the wait that the policy gives, or a second.
func (i *Interceptors) UnaryServer(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	h := &serverCall{handler: handler, req: req, err: errHandlerPanicked}
	reply, err := resilience.Execute(ctx, h.attempt,
		label(info.FullMethod), verdicts, resilience.NotIdempotent(), i.policyFor(info.FullMethod), resilience.PolicyFunc(neverRetry))
	if a, ok := asAttempt(err); ok {
		return reply, a.err // even with no status, which an outer interceptor may want to choose
	}
	if err != nil && !h.started.Load() {
		return nil, turnAway(ctx, err)
	}
	return reply, withStatus(err)
}

// A serverCall gives a policy that insists on a second attempt the first again.
type serverCall struct {
	handler    grpc.UnaryHandler
	once       sync.Once
	started    atomic.Bool
	req, reply any
	err        error
}

func (h *serverCall) attempt(ctx context.Context) (any, error) {
	h.once.Do(func() {
		h.started.Store(true)
		h.reply, h.err = h.handler(ctx, h.req)
	})
	return h.reply, attemptFailed(h.err, nil)
}

// neverRetry overrules marks and classifiers, so that no backoff is slept in vain.
func neverRetry(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.Run(ctx)
	v := r.Verdict()
	v.Retry = false
	return r.WithVerdict(v)
}

// turnAway adds to a rejection when to come back.
func turnAway(ctx context.Context, err error) error {
	st := statusOf(err)
	if st.Code() != codes.ResourceExhausted && st.Code() != codes.Unavailable {
		return withStatus(err)
	}
	wait, given := retryInfo(st)
	if !given {
		wait = comeBack(err)
		if hinted, err := st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}); err == nil {
			st = hinted
		}
	}
	// This fails only if the call is over, or did not come from a server.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, formatPushback(wait)))
	return &statusError{err, st}
}

func comeBack(err error) time.Duration {
	var knows interface{ RetryAfter() (time.Duration, bool) }
	if errors.As(err, &knows) {
		if wait, ok := knows.RetryAfter(); ok && wait > 0 {
			return wait
		}
	}
	if wait := (resilience.Result{Err: err}).Verdict().After; wait > 0 {
		return wait
	}
	return defaultComeBack
}
