package resiliencegrpc

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/resilience/resilience"
)

// A clientCall is what the attempts of one call share, be it unary or a stream.
type clientCall struct {
	interceptors *Interceptors
	cc           *grpc.ClientConn
	method       string
	idempotent   bool
	options      callOptions
	twins        twins

	reportUnknown atomic.Bool // a lost answer is to match ErrOutcomeUnknown
}

func (i *Interceptors) newCall(cc *grpc.ClientConn, method string, opts []grpc.CallOption) *clientCall {
	level := declaredLevel(method)
	return &clientCall{
		interceptors: i, cc: cc, method: method, options: splitOptions(opts),
		idempotent: level != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN || i.idempotent.has(method),
		twins:      twins{readOnly: level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS},
	}
}

// policies returns the call's policies, and the context to run them with.
func (c *clientCall) policies(ctx context.Context) (context.Context, []resilience.Policy) {
	ctx, p := c.interceptors.route(ctx, c.method)
	if c.idempotent {
		return ctx, []resilience.Policy{label(c.method), verdicts, p, c}
	}
	return ctx, []resilience.Policy{label(c.method), verdicts, resilience.NotIdempotent(), p, c}
}

// Run is the innermost policy. Only there is it known whether one of the user's
// has declared the call not idempotent.
func (c *clientCall) Run(ctx context.Context, next resilience.Next) resilience.Result {
	c.reportUnknown.Store(c.interceptors.unknownOutcomes && !next.Idempotent())
	return statusForInjected(ctx, next)
}

// failed turns the error that gRPC returned into the attempt's. It is nil for nil.
func (c *clientCall) failed(ctx context.Context, err error, received *outputs) error {
	if err == nil {
		return nil
	}
	d := diagnose(err, received, c.cc)
	if d.forbidden && d.troubled {
		resilience.GiveUp(ctx)
	}
	if d.lost && c.reportUnknown.Load() {
		err = outcomeUnknown(err)
	}
	return &attemptError{statusError{err, statusOf(err)}, d, received}
}
