package resiliencegrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

var errNoStream = status.Error(codes.Internal, "resiliencegrpc: a policy returned neither a stream nor an error")

// StreamClient is a [grpc.StreamClientInterceptor]. Give it [WithStreaming] for
// the methods that it is to guard to their end.
//
// For other methods the policies judge, and may repeat, only the opening of the
// stream. That needs a connection but no answer from the server, so what happens
// later counts for no breaker, and each opening clears a breaker's failures. A
// timeout policy bounds the stream's whole life.
//
// A stream keeps its permits until it ends: by an error or [io.EOF] from RecvMsg,
// the reply of a client stream, an error from SendMsg, the end of its context, or
// the closing of its connection.
func (i *Interceptors) StreamClient(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c := &streamCall{clientCall: i.newCall(cc, method, opts), desc: desc, streamer: streamer}
	c.mode = cmp.Or(i.streams[method], i.streams[serviceOf(method)])
	if desc.ServerStreams && !desc.ClientStreams && c.mode != judgedAtOpening {
		return newLazyStream(ctx, c), nil
	}
	if c.mode == judgedAtFirstMessage {
		c.mode = judgedAtOpening
	}
	s, err := c.choose(ctx, c.open)
	if err != nil {
		c.options.finish(err)
		return nil, err
	}
	if s.waits != nil {
		// Header also makes gRPC report a stream that the server ends without one.
		s.headed = make(chan struct{})
		go func() {
			defer close(s.headed)
			_, _ = s.ClientStream.Header() // returns when the stream ends, at the latest
			s.waits.gotHeader()
		}()
	}
	return s, nil
}

// A streamMode is how much of a stream the policies judge.
type streamMode uint8

const (
	judgedAtOpening      streamMode = iota
	judgedAtFirstMessage            // WithFirstMessage
	judgedToTheEnd                  // WithStreaming
)

type streamCall struct {
	*clientCall
	mode     streamMode
	desc     *grpc.StreamDesc
	streamer grpc.Streamer
	refused  *outputs // of the attempt whose error choose returned, or nil
}

// choose runs attempt through the policies, and returns the stream that they chose.
func (c *streamCall) choose(ctx context.Context, attempt func(context.Context) (*stream, error)) (*stream, error) {
	s, release, err := c.hold(ctx, attempt)
	if err == nil && s == nil {
		release(nil)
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

// hold also returns the function that tells the policies how the stream ended.
func (c *streamCall) hold(ctx context.Context, attempt func(context.Context) (*stream, error)) (*stream, func(error), error) {
	ctx, policies := c.policies(ctx)
	discard := func(s *stream) { s.cancel() }
	if c.mode == judgedAtOpening {
		s, release, err := resilience.Hold(ctx, attempt, discard, policies...)
		return s, func(error) { release() }, err
	}
	s, flow, err := resilience.Open(ctx, attempt, discard, policies...)
	if s != nil && c.mode == judgedToTheEnd {
		s.waits = &waits{flow: flow, twoWay: c.desc.ClientStreams && c.desc.ServerStreams}
	} else if s != nil {
		flow.Succeed()
	}
	return s, func(err error) {
		if err != nil {
			err = &attemptError{statusError: statusError{err, statusOf(err)}, diagnosis: s.diagnose(err)}
		}
		_ = flow.End(err) // explain has already named the timeout
	}, err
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
	first  any           // of a lazyStream, what the attempt read into; nil if the stream was empty
	waits  *waits        // nil without WithStreaming
	headed chan struct{} // closed at the header or the end; nil unless the client streams, with waits
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	release func(error) // nil unless the caller got this stream
	ended   bool
	err     error // what it ended with
	settled bool
}

func (s *stream) Header() (metadata.MD, error) {
	s.waits.beginReceive()
	defer s.waits.endReceive()
	return s.ClientStream.Header()
}

func (s *stream) SendMsg(m any) error {
	s.waits.beginSend()
	defer s.waits.endSend(m)
	err := s.ClientStream.SendMsg(m)
	if errors.Is(err, io.EOF) && s.headed != nil {
		// The caller may now cancel without asking why, which must not pass for a success.
		if <-s.headed; !s.waits.twoWay {
			s.waits.beginReceive() // lasts until the stream ends
		}
	}
	if err == nil || errors.Is(err, io.EOF) { // after EOF, the status is RecvMsg's to give
		return err
	}
	err = s.explain(err)
	s.end(err)
	return err
}

func (s *stream) RecvMsg(m any) error {
	s.waits.beginReceive()
	defer s.waits.endReceive()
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
		s.release(s.err)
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
	d := s.diagnose(err)
	if d.forbidden && d.troubled {
		resilience.GiveUp(s.ctx)
	}
	// A message that could not be sent may have followed others that were.
	if s.call.reportUnknown.Load() && (d.lost || d.unsent && s.call.desc.ClientStreams) {
		err = outcomeUnknown(err)
	}
	return s.nameTimeout(err)
}

func (s *stream) diagnose(err error) diagnosis {
	if !s.finished.Load() { // another goroutine may be writing the outputs
		return diagnose(err, new(outputs), nil)
	}
	return diagnose(err, &s.outputs, nil)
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
