package resilience

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// A Flow is the part of a stream that comes after its first item, when the
// policies have already returned.
//
// A policy gets it from [Result.Flow], and uses [Flow.OnEnd] and [Flow.LimitIdle].
// An adapter gets it from [Open], and uses the other methods. Users of [Stream]
// need neither.
type Flow struct {
	call  *call
	scope *scope // the innermost, by which the stream's error is judged

	ctx           context.Context // the function's
	parent        *untimed        // ends ctx
	detachAttempt func() bool     // stops ctx from ending with the attempt's context
	detachCaller  func() bool     // and with the caller's
	source        stopper         // of a Stream

	started bool        // the attempt succeeded
	chosen  bool        // the caller got it, so End will be called
	task    *task       // keeps the chosen attempt's permits; may be nil
	unwatch func() bool // undoes endWithContext

	idle      time.Duration
	idleCause error
	idleTimer *time.Timer // runs while the reader waits; nil with no limit
	waiting   atomic.Bool

	counted sync.Once
	mu      sync.Mutex
	onEnd   []func(Result) Result
	ending  *Result // nil until the policies have been told
}

// Flow returns the rest of a stream that has just started, or nil for any other
// result. A policy that counts outcomes should then leave the counting to
// [Flow.OnEnd], so that a stream which breaks later is one failed call.
func (r Result) Flow() *Flow {
	if r.attempt == nil || r.attempt.task == nil || r.Err != nil {
		return nil
	}
	if f, ok := r.attempt.task.flow.(*Flow); ok && f.started {
		return f
	}
	return nil
}

// OnEnd has ended called once, with the result of the whole stream, before its
// permits are freed. That is a success if the stream ended well or its reader
// stopped after an item, and [Inconclusive] if it was discarded or its caller left
// while waiting. Otherwise it has the stream's error and that error's verdict.
//
// The result passes outwards as that of Run does: each policy gets what the one
// inside it returned. The reader's error stays as it is. Ended may run on any
// goroutine, and may emit events through the policy's [Next].
func (f *Flow) OnEnd(ended func(Result) Result) {
	f.mu.Lock()
	ending := f.ending
	f.onEnd = append(f.onEnd, ended)
	f.mu.Unlock()
	if ending != nil {
		ended(*ending)
	}
}

// LimitIdle ends the stream's context with cause, as a deadline would, if the
// reader ever waits d for an item. The shortest limit applies, and a d of 0 sets
// none. Cause should match [ErrPolicyTimeout]. Call it before Run returns.
func (f *Flow) LimitIdle(d time.Duration, cause error) {
	if d > 0 && (f.idle == 0 || d < f.idle) {
		f.idle, f.idleCause = d, cause
	}
}

// Waiting says that the reader has begun to wait for an item, which starts the
// idle limit. Follow it with [Flow.Received], or with [Flow.End] if none comes.
func (f *Flow) Waiting() {
	if f.parent.endIfDone(f.parent.caller); f.ctx.Err() != nil {
		return
	}
	f.waiting.Store(true)
	if f.idleTimer != nil {
		f.idleTimer.Reset(f.idle)
	}
}

// Received says that the item has come. The time until the next [Flow.Waiting] is
// the reader's own, and has no limit.
func (f *Flow) Received() {
	f.stopIdleTimer()
	f.waiting.Store(false)
}

// End ends the stream with err, which is nil if it ended well or its reader
// stopped. It tells the policies, ends the function's context and frees the
// permits. It returns the error to give the reader: err, with the timeout that
// caused it if one did. It may be called again, and concurrently with the reader.
func (f *Flow) End(err error) error {
	if f.unwatch != nil {
		f.unwatch()
	}
	defer f.free()
	return f.count(err)
}

// Succeed has the policies count the stream as a success now, however it ends.
// Its permits are still kept until [Flow.End].
func (f *Flow) Succeed() { _ = f.count(nil) }

// Release is [Flow.Succeed], and also frees the permits now. The function's
// context then lasts until [Flow.End], or until the caller's ends.
func (f *Flow) Release() {
	defer f.freePermits()
	f.detachAttempt()
	f.Succeed()
}

// count tells the policies that the stream ended with err, unless they have been
// told already, and returns the error for the reader.
func (f *Flow) count(err error) error {
	f.stopIdleTimer()
	if err != nil {
		awaitOverdue(f.ctx)
		f.parent.endIfDone(f.parent.caller)
		if cause := context.Cause(f.ctx); policyTimedOut(f.ctx) && !errors.Is(err, cause) {
			err = wrapper{fmt.Errorf("%w: %w", cause, err)}
		}
	}
	f.counted.Do(func() {
		r := Result{bits: succeeded}
		defer func() { f.tell(r) }() // deferred, in case a classifier panics
		if err == nil || !f.started {
			return
		}
		callerEnded := f.parent.caller.Err() != nil
		r = judge(f.ctx, f.call, f.scope, err, math.MaxInt64)
		switch err = r.Err; {
		case callerEnded && !f.waiting.Load():
			r = Result{bits: succeeded} // cancelling is how a gRPC reader stops
		case callerEnded && !policyTimedOut(f.parent.caller):
			r = r.WithKind(KindInconclusive) // its deadline bounds the whole, so says nothing of this wait
		}
	})
	return err
}

func (f *Flow) tell(r Result) {
	f.mu.Lock()
	policies := f.onEnd
	f.ending = &r
	f.mu.Unlock()
	passOutwards(r, policies)
}

// passOutwards goes on even if a policy panics.
func passOutwards(r Result, policies []func(Result) Result) {
	if len(policies) > 0 {
		defer func() { passOutwards(r, policies[1:]) }()
		r = policies[0](r)
	}
}

func (f *Flow) stopIdleTimer() {
	if f.idleTimer != nil {
		f.idleTimer.Stop()
	}
}

// free stops the stream, and only then frees its permits.
func (f *Flow) free() {
	defer f.freePermits()
	f.stop()
}

// stop ends the function's context first, since a source may wait for that.
func (f *Flow) stop() {
	f.detachAttempt()
	f.detachCaller()
	f.parent.end(context.Canceled, nil)
	if f.source != nil {
		f.source.stop()
	}
}

func (f *Flow) freePermits() {
	if f.task != nil {
		f.task.finish()
	}
}
