package resiliencegrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

var errNoStream = status.Error(codes.Internal, "resiliencegrpc: a policy returned neither a stream nor an error")

// StreamClient is a [grpc.StreamClientInterceptor].
//
// The policies judge, and may repeat, only the opening of the stream. That needs
// a connection but no answer from the server, so what happens later counts for no
// breaker, and no message is ever sent again. For a server-streaming method,
// [WithFirstMessage] judges more than that.
//
// The stream keeps its permits until it ends: by an error or [io.EOF] from
// RecvMsg, the reply of a client stream, an error from SendMsg, the end of its
// context, or the closing of its connection. A timeout policy bounds its whole
// life, and its opening clears a breaker's failures. So give streams a
// [WithMethodPolicy], with a breaker of their own and, if they live long, no timeout.
func (i *Interceptors) StreamClient(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c := &streamCall{clientCall: i.newCall(cc, method, opts), desc: desc, streamer: streamer}
	if desc.ServerStreams && !desc.ClientStreams && i.firstMessage.has(method) {
		return newLazyStream(ctx, c), nil
	}
	s, err := c.hold(ctx, c.open)
	if err != nil {
		c.options.finish(err)
		return nil, err
	}
	return s, nil
}

type streamCall struct {
	*clientCall
	desc     *grpc.StreamDesc
	streamer grpc.Streamer
	refused  *outputs // of the attempt whose error hold returned, or nil
}

// hold runs attempt through the policies, and returns the stream that they chose.
func (c *streamCall) hold(ctx context.Context, attempt func(context.Context) (*stream, error), innermost ...resilience.Policy) (*stream, error) {
	ctx, policies := c.policies(ctx)
	s, release, err := resilience.Hold(ctx, attempt, func(s *stream) { s.cancel() }, append(policies, innermost...)...)
	if err == nil && s == nil {
		release()
		err = errNoStream
	}
	if err != nil {
		if a, ok := errors.AsType[*attemptError](err); ok && a.received != nil {
			c.options.deliver(a.received)
			c.refused = a.received
		}
		return nil, withStatus(err)
	}
	s.update(func() { s.release = release })
	return s, nil
}

func (c *streamCall) open(ctx context.Context) (*stream, error) {
	s := &stream{call: c}
	s.ctx, s.cancel = context.WithCancel(ctx)
	var err error
	s.ClientStream, err = c.streamer(s.ctx, c.desc, c.cc, c.method, append(c.options.into(&s.outputs), grpc.OnFinish(func(err error) { s.end(s.explain(err)) }))...)
	if err != nil {
		s.cancel()
		return nil, c.failed(ctx, err, &s.outputs)
	}
	return s, nil
}

// A stream frees its permits when it ends, and has two ways to learn of that.
// OnFinish covers a stream that nobody is reading. SendMsg and RecvMsg cover one
// that an inner interceptor made itself, which never calls OnFinish.
type stream struct {
	grpc.ClientStream
	outputs
	call   *streamCall
	first  any // under WithFirstMessage, what the attempt read into; nil if the stream was empty
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	release func() // nil unless the caller got this stream
	ended   bool
	err     error // what it ended with
	settled bool
}

func (s *stream) SendMsg(m any) error {
	err := s.ClientStream.SendMsg(m)
	if err == nil || errors.Is(err, io.EOF) { // after EOF, the status is RecvMsg's to give
		return err
	}
	err = s.explain(err)
	s.end(err)
	return err
}

func (s *stream) RecvMsg(m any) error {
	err := s.explain(s.ClientStream.RecvMsg(m))
	if errors.Is(err, io.EOF) {
		s.end(nil)
	} else if err != nil || !s.call.desc.ServerStreams {
		s.end(err)
	}
	return err
}

func (s *stream) end(err error) {
	s.update(func() {
		if !s.ended {
			s.ended, s.err = true, err
		}
	})
}

// update makes a change. Once the stream has both ended and reached the caller,
// which may happen in either order, it frees the permits and reports the end.
func (s *stream) update(change func()) {
	s.mu.Lock()
	change()
	due := s.ended && s.release != nil
	first := due && !s.settled
	if first {
		s.settled = true
		s.call.options.deliver(&s.outputs) // under mu, so that RecvMsg cannot return before it
	}
	s.mu.Unlock()
	if due {
		s.cancel()
		s.release()
	}
	if first {
		s.call.options.finish(s.err)
	}
}

// explain does for the error that ends a stream what the policies and
// clientCall.failed do for an attempt's.
func (s *stream) explain(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	received := &s.outputs
	if !received.finished.Load() { // another goroutine may be writing them
		received = new(outputs)
	}
	d := diagnose(err, received, nil)
	if d.forbidden && d.troubled {
		resilience.GiveUp(s.ctx)
	}
	// A message that could not be sent may have followed others that were.
	if s.call.reportUnknown.Load() && (d.lost || d.unsent && s.call.desc.ClientStreams) {
		err = outcomeUnknown(err)
	}
	return s.nameTimeout(err)
}

// nameTimeout makes err match the timeout policy that caused it, if one did.
func (s *stream) nameTimeout(err error) error {
	if status.Code(err) != codes.DeadlineExceeded || errors.Is(err, resilience.ErrPolicyTimeout) {
		return err
	}
	// The server knows the deadline too, and may act on it a moment before the
	// context's timer does.
	if deadline, ok := s.ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		select {
		case <-s.ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	// The cause of a context that was cancelled may be another call's error.
	if cause := context.Cause(s.ctx); errors.Is(s.ctx.Err(), context.DeadlineExceeded) && errors.Is(cause, resilience.ErrPolicyTimeout) {
		return withStatus(fmt.Errorf("%w: %w", cause, err))
	}
	return err
}
