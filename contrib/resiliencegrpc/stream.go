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
// The policies judge, and for an idempotent method may repeat, only the opening
// of the stream. That needs a connection but no answer from the server, so what
// happens later counts for no breaker, and no message is ever sent again.
//
// The stream keeps its permits until it ends: by an error or [io.EOF] from
// RecvMsg, the reply of a client stream, an error from SendMsg, the end of its
// context, or the closing of its connection. A timeout policy bounds its whole
// life, and its opening clears a breaker's failures. So give streams a
// [WithMethodPolicy], with a breaker of their own and, if they live long, no timeout.
func (i *Interceptors) StreamClient(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	options := splitOptions(opts)
	open := func(ctx context.Context) (*stream, error) {
		s := &stream{options: &options, oneReply: !desc.ServerStreams}
		s.ctx, s.cancel = context.WithCancel(ctx)
		var err error
		s.ClientStream, err = streamer(s.ctx, desc, cc, method, append(options.into(&s.outputs), grpc.OnFinish(s.end))...)
		if err != nil {
			s.cancel()
			return nil, attemptFailed(err, new(outputs))
		}
		return s, nil
	}
	s, release, err := resilience.Hold(ctx, open, func(s *stream) { s.cancel() }, i.clientPolicies(method)...)
	if err == nil && s == nil {
		release()
		err = errNoStream
	}
	if err != nil {
		err = withStatus(err)
		options.finish(err)
		return nil, err
	}
	s.update(func() { s.release = release })
	return s, nil
}

// A stream learns of its end twice over. OnFinish covers a stream that nobody
// is reading, and the methods cover one that an inner interceptor made up.
type stream struct {
	grpc.ClientStream
	outputs
	options  *callOptions
	oneReply bool
	ctx      context.Context
	cancel   context.CancelFunc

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
	} else if err != nil || s.oneReply {
		s.end(err)
	}
	return err
}

func (s *stream) end(err error) {
	err = s.explain(err)
	s.update(func() {
		if !s.ended {
			s.ended, s.err = true, err
		}
	})
}

// update makes a change, and settles the stream if it has now both ended and
// reached the caller, which may happen in either order.
func (s *stream) update(change func()) {
	s.mu.Lock()
	change()
	due := s.ended && s.release != nil
	first := due && !s.settled
	if first {
		s.settled = true
		s.options.deliver(&s.outputs) // under mu, so that RecvMsg cannot return before it
	}
	s.mu.Unlock()
	if due {
		s.cancel()
		s.release()
	}
	if first {
		s.options.finish(s.err)
	}
}

// explain makes err match the timeout policy that caused it, if one did.
func (s *stream) explain(err error) error {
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
	if cause := context.Cause(s.ctx); errors.Is(cause, resilience.ErrPolicyTimeout) {
		return withStatus(fmt.Errorf("%w: %w", cause, err))
	}
	return err
}
