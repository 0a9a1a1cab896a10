package resiliencesql

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/resilience/resilience"
)

// A unit is what one attempt of a write consists of.
type unit bool

const (
	oneStatement unit = false // in doubt as soon as it is sent
	transaction  unit = true  // rolled back by any fault before the commit
)

// applyOnce runs attempts of a write through the policies, so that at most one
// is applied. An attempt returns its fault beside its error, because what an
// error means depends on when it came, and users get it back unwrapped.
func applyOnce[T any](ctx context.Context, u unit, attempt func(context.Context) (T, fault, error), policies ...resilience.Policy) (T, error) {
	w := &write{unit: u}
	return resilience.Execute(ctx, func(ctx context.Context) (T, error) {
		v, f, err := attempt(ctx)
		w.last.Store(&ending{f, err})
		return v, err
	}, slices.Concat([]resilience.Policy{resilience.NotIdempotent()}, policies, []resilience.Policy{w, resilience.ProposeKind(w.propose)})...)
}

// A write is the innermost policy of one call, whose attempts never overlap. It
// also judges errors that the function did not return: that of an abandoned
// attempt, or one that chaos injects before or after the function.
type write struct {
	unit unit
	last atomic.Pointer[ending] // nil until the current attempt's function returns
}

// An ending is what an attempt returned.
type ending struct {
	fault fault
	err   error
}

func (w *write) propose(err error, _ bool) (resilience.Verdict, resilience.Kind) {
	if e := w.last.Load(); e != nil && e.err != nil {
		return e.fault.reading(!errors.Is(e.err, ErrOutcomeUnknown))
	}
	return propose(err, w.unit == transaction)
}

func (w *write) Run(ctx context.Context, next resilience.Next) resilience.Result {
	w.last.Store(nil)
	r := next.Run(ctx)
	if r.Err != nil && r.Ran() && !errors.Is(r.Err, ErrOutcomeUnknown) && w.inDoubt(r.Err) {
		r.Err = unknown(ctx, r.Err)
		r = r.WithVerdict(r.Verdict()) // read afresh, since an unknown outcome is never retried
	}
	return r
}

// inDoubt reports whether the attempt that ended with err must not be repeated.
// If the function ran, its own result decides. If not, err is treated as if the
// statement had returned it, so that a rehearsal looks like the real thing.
func (w *write) inDoubt(err error) bool {
	if e := w.last.Load(); e != nil {
		return e.err == nil || errors.Is(e.err, ErrOutcomeUnknown)
	}
	return w.unit == oneStatement && diagnose(err).inDoubt()
}
