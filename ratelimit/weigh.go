package ratelimit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
)

// weightKey finds one limiter's weight in a context, or with nil, every limiter's.
type weightKey struct{ limiter *Limiter }

// Weigh returns a context whose calls each take this many tokens instead of one,
// from every limiter that they reach, those of nested calls too. To weigh calls
// for one limiter, or to correct a guess afterwards, use [Limiter.Weigh] instead.
//
// The weight must be from 0 to the burst; a heavier call fails with [ErrTooHeavy].
func Weigh(ctx context.Context, tokens int) context.Context {
	return context.WithValue(ctx, weightKey{}, tokens)
}

func weightOf(ctx context.Context) int {
	if tokens, ok := ctx.Value(weightKey{}).(int); ok {
		return tokens
	}
	return 1
}

// Weigh returns a context for one call, each of whose attempts takes this many
// tokens from l instead of one. It is for an API that meters rows, bytes or a
// model's tokens. Other limiters are not affected, and l ignores the package's
// [Weigh]. If the weight is a guess, correct it with [Limiter.Settle].
//
// The weight must be from 0 to the burst; a heavier call fails with [ErrTooHeavy].
// An attempt that a policy further in rejects gives its tokens back.
func (l *Limiter) Weigh(ctx context.Context, tokens int) context.Context {
	return context.WithValue(ctx, weightKey{l}, &weight{tokens: tokens})
}

// Settle says how many tokens an attempt really used. If its weight was more,
// the bucket gets the difference back, up to the burst. If it was less, the
// bucket goes into debt, and later calls wait until that is paid.
//
// The context is the one from [Limiter.Weigh], or is derived from it, and may
// have ended. Inside the function, Settle is for that attempt. After the call or
// stream, it is for the attempt whose result was returned; those that failed
// before it, or lost to it, keep their weight unless they settled for themselves.
//
// Each admission by l settles once, so list l after any retry or hedge. A second
// Settle does nothing, nor does one with negative tokens or another context.
func (l *Limiter) Settle(ctx context.Context, tokens int) {
	if w, ok := ctx.Value(weightKey{l}).(*weight); ok && tokens >= 0 {
		l.settle(w.admission(), tokens)
	}
}

func (l *Limiter) settle(admitted *weight, used int) {
	if admitted == nil || admitted.settled.Swap(true) || used == admitted.tokens {
		return
	}
	if s, ok := l.queue.source.(Settler); ok {
		l.queue.revise(func(now time.Time) { s.Settle(now, used-admitted.tokens) })
	}
}

// runWeighed is Run for a call that has a weight from [Limiter.Weigh].
func (l *Limiter) runWeighed(ctx context.Context, next resilience.Next, call *weight) resilience.Result {
	attempt, before := &weight{tokens: call.tokens, admitted: true}, call.admission()
	r, admitted := l.run(context.WithValue(ctx, weightKey{l}, attempt), next, call.tokens)
	switch {
	case r.Ran():
		attempt.final = !r.Verdict().Retry && r.Kind() != resilience.KindInconclusive
		call.ended(attempt, before, errors.Is(ctx.Err(), context.Canceled))
	case admitted:
		l.settle(attempt, 0)
	}
	return r
}

// A weight is what a context holds for one limiter: a call's weight, or inside
// an attempt, the tokens that the attempt took. A nested call inherits either.
type weight struct {
	tokens int

	// For an attempt.
	admitted bool
	final    bool // its result is one that a retry or a hedge would return
	settled  atomic.Bool

	// For a call.
	mu       sync.Mutex
	returned *weight // the attempt whose result the call returns; nil before any has ended
}

// admission returns the attempt that Settle is for, or nil.
func (w *weight) admission() *weight {
	if w.admitted {
		return w
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.returned
}

// ended notes the end of an attempt; before is what admission gave at its start.
// A call returns the last attempt to end, unless that is a hedge's loser: one that
// was overtaken by a final result, or cancelled after one.
func (w *weight) ended(attempt, before *weight, cancelled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.returned
	if lost := last != nil && last.final && (last != before || cancelled && !last.settled.Load()); !lost {
		w.returned = attempt
	}
}
