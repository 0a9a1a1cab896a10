package resiliencegrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

var errSecondRequest = status.Error(codes.Internal, "resiliencegrpc: a server-streaming method takes one request")

// A lazyStream is a server stream whose attempts last until the first message. It
// keeps the request, and runs the policies when the caller first waits for the
// server: only then is there a message to read the first reply into.
type lazyStream struct {
	ctx  context.Context
	call *streamCall

	sendOnce sync.Once
	sent     chan struct{} // closed when req is set, or sending is closed
	req      any

	started     atomic.Bool
	stopWatcher func() bool
	ready       chan struct{} // closed when the policies have chosen opened, or failed with err
	opened      *stream
	err         error
}

func newLazyStream(ctx context.Context, c *streamCall) *lazyStream {
	l := &lazyStream{ctx: ctx, call: c, sent: make(chan struct{}), ready: make(chan struct{})}
	// A stream that is cancelled unread must still call OnFinish.
	l.stopWatcher = context.AfterFunc(ctx, func() { l.start(nil) })
	return l
}

func (l *lazyStream) SendMsg(m any) error {
	if p, ok := m.(proto.Message); ok {
		m = proto.Clone(p) // generated code returns to a caller who may reuse it
	}
	err := errSecondRequest
	l.sendOnce.Do(func() {
		l.req, err = m, nil
		close(l.sent)
	})
	return err
}

func (l *lazyStream) CloseSend() error {
	l.sendOnce.Do(func() { close(l.sent) })
	return nil
}

func (l *lazyStream) RecvMsg(m any) error {
	l.stopWatcher()
	if first := l.start(m); first || l.err != nil {
		return l.err
	}
	return l.opened.RecvMsg(m)
}

func (l *lazyStream) Header() (metadata.MD, error) {
	l.stopWatcher()
	if l.start(nil); l.opened != nil {
		return l.opened.Header()
	}
	return l.refused().header, nil // as in gRPC, the error is RecvMsg's to give
}

func (l *lazyStream) Trailer() metadata.MD {
	switch {
	case !l.isReady():
		return nil
	case l.opened != nil:
		return l.opened.Trailer()
	}
	return l.refused().trailer
}

func (l *lazyStream) Context() context.Context {
	if l.isReady() && l.opened != nil {
		return l.opened.Context()
	}
	return l.ctx
}

func (l *lazyStream) isReady() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

func (l *lazyStream) refused() *outputs {
	if l.call.refused == nil {
		return new(outputs)
	}
	return l.call.refused
}

// start runs the policies, with attempts that last until a message for reply, or
// if that is nil until the header. If they have been started, it waits for them
// and returns false.
func (l *lazyStream) start(reply any) bool {
	if !l.started.CompareAndSwap(false, true) {
		<-l.ready
		return false
	}
	l.err = errNoStream // in case of a panic
	defer func() {
		if close(l.ready); l.opened == nil {
			l.call.options.finish(l.err)
		}
	}()
	var req any
	select {
	case <-l.sent:
		req = l.req
	case <-l.ctx.Done():
	}
	w := &firstWait{call: l.call, untilHeader: reply == nil}
	if w.untilHeader {
		reply = new(emptypb.Empty)
	}
	w.messages = lendMessages(req, reply)
	l.opened, l.err = w.run(l.ctx)
	return true
}

// A firstWait is the attempts of a lazyStream.
type firstWait struct {
	call        *streamCall
	untilHeader bool
	messages    *messages
	answered    bool // an attempt has filled in the caller's reply, if they take turns
}

// run returns io.EOF with the stream if that ended well without a message.
func (w *firstWait) run(ctx context.Context) (*stream, error) {
	s, err := w.choose(ctx)
	switch {
	case err != nil:
		return nil, err
	case s.first == nil:
		s.end(nil)
		return s, io.EOF
	case w.messages.copied && !w.untilHeader:
		return s, w.messages.setReply(s.first)
	}
	return s, nil
}

// choose takes the messages back, so that no attempt reads the reply while it is set.
func (w *firstWait) choose(ctx context.Context) (*stream, error) {
	defer w.messages.takeBack()
	return w.call.choose(ctx, w.attempt)
}

func (w *firstWait) attempt(ctx context.Context) (s *stream, err error) {
	err = w.messages.use(ctx, func(req, reply any) error {
		if w.answered {
			return notSent(statusCallOver)
		}
		err := w.call.twins.run(ctx, func() (err error) {
			s, err = w.exchange(ctx, req, reply)
			return err
		})
		if err == nil && !w.messages.copied {
			w.answered = true
		}
		return err
	})
	return s, err
}

func (w *firstWait) exchange(ctx context.Context, req, reply any) (*stream, error) {
	s, err := w.call.open(ctx)
	if err != nil {
		return nil, err
	}
	received := &s.outputs
	if err = w.sendAndWait(s, req, reply); err == nil || errors.Is(err, io.EOF) {
		if ctx.Err() == nil {
			return s, nil
		}
		// The answer came as the time ran out, which has ended the rest of the stream.
		err, received = status.FromContextError(ctx.Err()).Err(), new(outputs)
	}
	s.cancel()
	return nil, w.call.failed(ctx, err, received)
}

func (w *firstWait) sendAndWait(s *stream, req, reply any) error {
	raw := s.ClientStream
	if req != nil {
		if err := raw.SendMsg(req); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	if err := raw.CloseSend(); err != nil {
		return err
	}
	var header metadata.MD
	if w.untilHeader {
		header, _ = raw.Header() // without one the stream has ended, and RecvMsg says how
	}
	if header == nil {
		if err := raw.RecvMsg(reply); err != nil {
			return err
		}
	}
	s.first = reply
	return nil
}
