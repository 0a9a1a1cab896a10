package resiliencegrpc

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/resilience/resilience"
)

var errCallOver = status.Error(codes.Canceled, "resiliencegrpc: the call has already returned")

// UnaryClient is a [grpc.UnaryClientInterceptor].
//
// Each attempt has its own request, reply, header, trailer and peer. The caller
// gets those of the attempt that the policies chose, and its own are not touched
// once the call has returned. [grpc.OnFinish] is called once, with the call's
// error. A fallback policy may supply a message of the reply's type.
//
// Messages that are not a [proto.Message] cannot be copied. Their attempts take
// turns, so a hedge gains nothing, and the call waits for one that is abandoned.
func (i *Interceptors) UnaryClient(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c := &unaryCall{options: splitOptions(opts), method: method, req: req, reply: reply, cc: cc, invoker: invoker}
	err := withStatus(c.run(ctx, i.clientPolicies(method)))
	c.options.finish(err)
	return err
}

type unaryCall struct {
	options callOptions
	method  string
	cc      *grpc.ClientConn
	invoker grpc.UnaryInvoker

	mu         sync.Mutex
	req, reply any           // the caller's: attempts use them under mu, until over
	over       bool          // the policies have chosen
	answered   *unaryAttempt // the one that filled in reply, if they share it
}

type unaryAttempt struct {
	outputs
	reply proto.Message // nil if it used the caller's
}

func (c *unaryCall) run(ctx context.Context, policies []resilience.Policy) error {
	chosen, err := c.execute(ctx, policies)
	if a, ok := chosen.(*unaryAttempt); ok {
		c.options.deliver(&a.outputs)
		if a.reply == nil {
			return err
		}
		chosen = a.reply
	}
	if err != nil {
		return err
	}
	from, fromOK := message(chosen)
	to, toOK := message(c.reply)
	if !fromOK || !toOK || from.ProtoReflect().Descriptor() != to.ProtoReflect().Descriptor() {
		return status.Errorf(codes.Internal, "resiliencegrpc: a policy supplies %T, but the reply is %T", chosen, c.reply)
	}
	proto.Reset(to)
	proto.Merge(to, from)
	return nil
}

// execute returns a *unaryAttempt, or whatever a policy supplied instead.
func (c *unaryCall) execute(ctx context.Context, policies []resilience.Policy) (any, error) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.over = true
	}()
	_, reqOK := c.req.(proto.Message) // a nil one is sent as empty
	_, replyOK := message(c.reply)
	if reqOK && replyOK {
		return resilience.Execute(ctx, c.attemptOnCopies, policies...)
	}
	return resilience.Execute(ctx, c.attemptInTurn, policies...)
}

func message(v any) (proto.Message, bool) {
	m, ok := v.(proto.Message)
	return m, ok && m.ProtoReflect().IsValid()
}

func (c *unaryCall) attemptOnCopies(ctx context.Context) (any, error) {
	req, reply := c.copies()
	if req == nil {
		return nil, errCallOver
	}
	a := &unaryAttempt{reply: reply}
	return a, c.invoke(ctx, req, reply, &a.outputs)
}

func (c *unaryCall) copies() (req, reply proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return nil, nil
	}
	return proto.Clone(c.req.(proto.Message)), c.reply.(proto.Message).ProtoReflect().New().Interface()
}

func (c *unaryCall) attemptInTurn(ctx context.Context) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return nil, errCallOver
	}
	if c.answered != nil {
		return c.answered, nil
	}
	a := new(unaryAttempt)
	err := c.invoke(ctx, c.req, c.reply, &a.outputs)
	if err == nil {
		c.answered = a
	}
	return a, err
}

func (c *unaryCall) invoke(ctx context.Context, req, reply any, out *outputs) error {
	err := c.invoker(ctx, c.method, req, reply, c.cc, c.options.into(out)...)
	return attemptFailed(err, out)
}
