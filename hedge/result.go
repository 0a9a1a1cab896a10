package hedge

import (
	"context"
	"errors"

	"github.com/resilience/resilience"
)

// wins reports whether r ends the call, though other attempts are running.
func wins(r resilience.Result) bool {
	// An unknown outcome must not be hidden by an error that invites a retry.
	if r.Err == nil || errors.Is(r.Err, resilience.ErrOutcomeUnknown) {
		return true
	}
	v := r.Verdict()
	return conclusive(r) && (!v.Retry || v.Outcome == resilience.TripNow)
}

func conclusive(r resilience.Result) bool {
	return r.Ran() && r.Verdict().Outcome != resilience.Inconclusive
}

// A standing is the result to return if no attempt wins. Under Hold, only the
// last attempt to end still has its value: choose discards the earlier ones.
type standing struct{ result resilience.Result }

// add keeps whichever of r and the result so far says more about the dependency,
// and discards the other.
func (s *standing) add(ctx context.Context, r resilience.Result) {
	if s.result.Err == nil {
		s.result = r
		return
	}
	keep, drop := r, s.result
	// Once ctx has ended, the later error is the one that says so.
	if drop.Ran() && !keep.Ran() || conclusive(drop) && !conclusive(keep) && ctx.Err() == nil {
		keep, drop = drop, keep
	}
	v, kind := keep.Verdict(), keep.Kind()
	v.After = max(v.After, drop.Verdict().After)
	if conclusive(drop) && !conclusive(keep) && !errors.Is(ctx.Err(), context.Canceled) {
		v.Outcome, kind = drop.Verdict().Outcome, drop.Kind()
	}
	s.result = keep.WithVerdict(v).WithKind(kind)
	drop.Discard()
}
