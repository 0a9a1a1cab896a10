package proof_test

import (
	"context"

	"github.com/resilience/resilience"
)

func rejected(r resilience.Result) bool { return r.Err != nil && !r.Ran() }

// twice runs the rest again whatever the first result was.
func twice(discards bool) resilience.PolicyFunc {
	return func(ctx context.Context, next resilience.Next) resilience.Result {
		first := next.Run(ctx)
		if !next.Idempotent() {
			return first
		}
		keep, drop := next.Run(ctx), first
		if rejected(keep) {
			keep, drop = drop, keep
		}
		if discards {
			drop.Discard()
			drop.Discard()
		}
		return keep
	}
}

// race starts two attempts at once, without asking whether it may, and discards
// nothing.
func race(ctx context.Context, next resilience.Next) resilience.Result {
	return next.Race(ctx, func(race *resilience.Race) resilience.Result {
		race.Start()
		race.Start()
		r, _ := race.Wait(nil)
		if rejected(r) {
			r, _ = race.Wait(nil)
		}
		return r
	})
}

// keep returns the value of an attempt that failed, as the HTTP transport does.
func keep(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.Run(ctx)
	if r.Ran() {
		r.Err = nil
	}
	return r
}
