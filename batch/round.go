package batch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/errs"
	"github.com/resilience/resilience/internal/nested"
	"github.com/resilience/resilience/retry"
)

// runRound calls fn through p.
func runRound[Out any](ctx context.Context, fn func(context.Context) (Out, error), p resilience.Policy) (out Out, r round, err error) {
	var result *resilience.Result
	outermost := func(ctx context.Context, next resilience.Next) resilience.Result {
		result = new(next.Run(ctx))
		return *result
	}
	// What p returns may hide its earlier attempts, or come from a fallback.
	var tookEffect, throttled atomic.Bool
	innermost := func(ctx context.Context, next resilience.Next) resilience.Result {
		attempt := next.Run(ctx)
		// Under NotIdempotent, only a mark, a classifier or an adapter sets Retry.
		if attempt.Ran() && !turnedAway(attempt) && (next.Idempotent() || !attempt.Verdict().Retry) {
			tookEffect.Store(true)
		}
		if attempt.Throttled() {
			throttled.Store(true)
		}
		return attempt
	}

	// A write that fn makes is not undone by what a later request of fn's says.
	var wrote atomic.Bool
	watched := func(ctx context.Context) (Out, error) {
		ctx, own := nested.WatchWrites(ctx)
		defer func() { wrote.CompareAndSwap(false, own.Any()) }()
		return fn(ctx)
	}

	start := time.Now()
	ctx, writes := nested.WatchWrites(ctx) // those too that p makes of fn, with NotIdempotent
	out, err = resilience.Execute(ctx, watched, resilience.PolicyFunc(outermost), p, resilience.PolicyFunc(innermost))
	if result == nil { // ctx was already done
		return out, round{kind: resilience.KindInconclusive, again: true}, ctx.Err()
	}
	r = readResult(*result)
	r.overload, r.took = r.overload || throttled.Load(), time.Since(start)
	if wrote.Load() || writes.Any() && tookEffect.Load() || errors.Is(err, resilience.ErrOutcomeUnknown) {
		r.again = false
	}
	return out, r, err
}

// readResult reads r as if its function were safe to repeat.
func readResult(r resilience.Result) round {
	kind, hint := r.Kind(), r.Verdict().After
	var hinted interface{ RetryAfter() (time.Duration, bool) }
	if errors.As(r.Err, &hinted) {
		wait, _ := hinted.RetryAfter()
		hint = max(hint, wait)
	}
	inconclusive, throttled := kind == resilience.KindInconclusive, kind == resilience.KindThrottled
	shed, timedOut := errors.Is(r.Err, resilience.ErrShed), errs.Timeout(r.Err)
	leftQueue := !r.Ran() && (timedOut || errors.Is(r.Err, context.Canceled))
	rejected := inconclusive && (shed || leftQueue || hinted != nil || errors.Is(r.Err, circuit.ErrOpen))
	_, gaveUp := errors.AsType[*retry.Error](r.Err)
	marked := r.Verdict().Retry && resilience.VerdictOf(r.Err).Retry // rather than retryable by default
	return round{
		kind: kind, hint: hint, hasValue: r.Err == nil, refused: throttled || rejected,
		// A fallback hides which rejection it stood in for.
		overload: throttled || shed || inconclusive && r.Err == nil, timedOut: timedOut,
		again: r.Err != nil && kind != resilience.KindAnswer && (rejected || gaveUp || marked || turnedAway(r)),
	}
}

// turnedAway reports whether the dependency declined the work, and may take it later.
func turnedAway(r resilience.Result) bool {
	return r.Verdict().Retry && (r.Throttled() || r.Kind() == resilience.KindContention)
}
