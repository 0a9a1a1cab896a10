package resiliencegrpc

import (
	"context"

	"google.golang.org/grpc"

	"github.com/resilience/resilience"
)

// UnaryClient is a [grpc.UnaryClientInterceptor].
//
// Each attempt has its own request, reply, header, trailer and peer. The caller
// gets those of the attempt that the policies chose, and its own are not touched
// once the call has returned. [grpc.OnFinish] is called once, with the call's
// error. A fallback policy may supply a message of the reply's type; any other
// gives Internal. Copying a message turns a field's -0.0 into 0.
//
// Messages that are not a [proto.Message] cannot be copied. Their attempts take
// turns, so a hedge gains nothing, and the call waits for one that is abandoned.
func (i *Interceptors) UnaryClient(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c := &unaryCall{clientCall: i.newCall(cc, method, opts), messages: lendMessages(req, reply), invoker: invoker}
	err := withStatus(c.run(ctx))
	c.options.finish(err)
	return err
}

type unaryCall struct {
	*clientCall
	messages *messages
	invoker  grpc.UnaryInvoker
	answered *unaryAttempt // the one that filled in the caller's reply, if attempts take turns
}

type unaryAttempt struct {
	outputs
	reply any
}

func (c *unaryCall) run(ctx context.Context) error {
	chosen, err := c.execute(ctx)
	if a, ok := chosen.(*unaryAttempt); ok {
		c.options.deliver(&a.outputs)
		if !c.messages.copied {
			return err
		}
		chosen = a.reply
	}
	if err != nil {
		return err
	}
	return c.messages.setReply(chosen)
}

// execute returns a *unaryAttempt, or whatever a policy supplied instead.
func (c *unaryCall) execute(ctx context.Context) (any, error) {
	defer c.messages.takeBack()
	ctx, policies := c.policies(ctx)
	return resilience.Execute(ctx, c.attempt, policies...)
}

func (c *unaryCall) attempt(ctx context.Context) (any, error) {
	a := new(unaryAttempt)
	err := c.messages.use(ctx, func(req, reply any) error {
		if c.answered != nil {
			a = c.answered
			return nil
		}
		a.reply = reply
		err := c.twins.run(ctx, func() error {
			return c.failed(ctx, c.invoker(ctx, c.method, req, reply, c.cc, c.options.into(&a.outputs)...), &a.outputs)
		})
		if err == nil && !c.messages.copied {
			c.answered = a
		}
		return err
	})
	return a, err
}
