package resilience

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// ServeStream is [Serve] for a handler that may turn into a long-lived stream.
// When the handler calls streaming, the policies count the call as a success, so
// that the rest of the stream is not taken for latency. The handler keeps
// its context and permits until it returns, and a timeout still bounds the whole.
// It may call streaming more than once, and from any goroutine. An error that it
// returns afterwards reaches the caller, but not the policies.
//
// A panic in the handler continues in the caller, and counts as a failure if it
// comes before streaming. Under [Next.WithAbandon] its value is a [*PanicError].
func ServeStream(ctx context.Context, handler func(ctx context.Context, streaming func()) error, policies ...Policy) (comeBack time.Duration, err error) {
	s := &servedStream{
		handler: handler, handlerErr: errNoReturn,
		admitted: make(chan context.Context, 1), judgeable: make(chan struct{}), judged: make(chan struct{}),
	}
	go s.runPolicies(ctx, policies)
	defer s.awaitPolicies()

	select {
	case ctx = <-s.admitted:
	case <-s.judged:
		if s.comeBack > 0 {
			return s.comeBack, s.policyErr
		}
		ctx = <-s.admitted // a policy returned early, but the attempt had begun
	}
	if s.abandonable.Load() {
		s.runAbandonable(ctx)
	} else {
		s.runHere(ctx)
	}
	<-s.judged
	if s.stage.Load() == stageStreaming {
		return 0, cmp.Or(s.policyErr, s.handlerErr)
	}
	return 0, s.policyErr
}

// A servedStream runs the policies on a goroutine of their own, so that they can
// return while the handler goes on. The handler stays on the server's goroutine,
// where a panic keeps its value and stack for the server's recovery.
//
// The two goroutines meet three times:
//
//  1. admitted: the policies have let the request in, and the handler starts.
//  2. judgeable: the handler has begun to stream or has ended, and the attempt returns.
//  3. judged: the policies have returned. A rejection comes straight here.
type servedStream struct {
	handler     func(context.Context, func()) error
	abandonable atomic.Bool
	admitted    chan context.Context // carries the attempt's context to the handler

	stage        atomic.Int32
	judgeable    chan struct{} // closed when the handler streams or ends
	handlerErr   error
	handlerPanic *PanicError // set only by runAbandonable

	judged      chan struct{} // closed when the policies have returned, with these:
	policyErr   error
	policyPanic *PanicError
	comeBack    time.Duration
	held        *task // keeps the context and permits; may be nil
}

// The stage changes only once, from stageWorking to one of the others.
const (
	stageWorking   int32 = iota
	stageStreaming       // the handler called streaming
	stageEnded           // it returned or panicked without streaming
	stageAbandoned       // the policies stopped waiting for it
)

func (s *servedStream) runPolicies(ctx context.Context, policies []Policy) {
	once := newRunOnce(s.attempt)
	guard(func() {
		_, s.held, s.policyErr = hold(ctx, once.attempt, nil, append(serverPolicies(policies), s))
	}, func(p *PanicError) {
		s.policyPanic, s.comeBack = p, once.close(s.policyErr)
		close(s.judged)
	})
}

// awaitPolicies frees the permits, and passes on a panic from the policies' goroutine.
func (s *servedStream) awaitPolicies() {
	<-s.judged
	if s.held != nil {
		s.held.finish()
	}
	ending{panicked: s.policyPanic}.resume()
}

// Run is the innermost policy. It notes whether the handler may be abandoned.
func (s *servedStream) Run(ctx context.Context, next Next) Result {
	s.abandonable.Store(next.scope.abandon != nil)
	return next.Run(ctx)
}

// attempt is the function that the policies run. It starts the handler on the
// other goroutine, and returns when that streams or ends.
func (s *servedStream) attempt(ctx context.Context) (none struct{}, err error) {
	s.admitted <- ctx
	<-s.judgeable
	if s.stage.Load() == stageStreaming {
		return none, nil
	}
	ending{panicked: s.handlerPanic}.resume()
	return none, s.handlerErr
}

// streaming ends the attempt. It waits until the policies have returned, so that
// the latency they measure includes none of the stream.
func (s *servedStream) streaming() {
	if s.stage.CompareAndSwap(stageWorking, stageStreaming) {
		close(s.judgeable)
		<-s.judged
	}
}

// end lets the attempt return when the handler has ended, unless streaming did
// that already. An abandoned attempt waits for it too, to keep its permits.
func (s *servedStream) end() {
	if s.stage.CompareAndSwap(stageWorking, stageEnded) || s.stage.Load() == stageAbandoned {
		close(s.judgeable)
	}
}

func (s *servedStream) runHere(ctx context.Context) {
	defer s.end()
	s.handlerErr = s.handler(ctx, s.streaming)
}

// runAbandonable runs the handler on another goroutine, so that the server can
// answer as soon as the policies give up on it. A handler that is streaming is
// waited for. If an abandoned one panics, that is an EventLatePanic.
func (s *servedStream) runAbandonable(ctx context.Context) {
	ended := make(chan struct{})
	go guard(func() { s.handlerErr = s.handler(ctx, s.streaming) }, func(p *PanicError) {
		s.handlerPanic = p
		s.end()
		close(ended)
	})
	<-s.judged
	s.stage.CompareAndSwap(stageWorking, stageAbandoned)
	if s.stage.Load() == stageStreaming {
		<-ended
		ending{panicked: s.handlerPanic}.resume()
	}
}
