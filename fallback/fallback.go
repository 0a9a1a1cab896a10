package fallback

import (
	"context"
	"errors"
	"log/slog"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/errs"
)

const (
	// EventUsed reports that a fallback stood in. Its Err is the error that
	// the caller was spared.
	EventUsed = "fallback.used"
	// EventFailed reports a fallback that failed too, or was of the wrong
	// type. Its Err matches both errors.
	EventFailed = "fallback.failed"
)

// A Fallback is a policy that stands in for a call that failed. It keeps no
// state, and is safe for concurrent use if its function is.
type Fallback struct {
	config
	supply func(context.Context, resilience.Next, resilience.Result) resilience.Result
	err    error
}

type config struct {
	predicates []func(error) bool
	expected   bool
	problems   check.Problems
}

// An Option configures a [Fallback]. A nil Option does nothing.
type Option func(*config)

// WithPredicate narrows the fallback to the errors for which ok returns true. If
// the option is repeated, all must agree.
func WithPredicate(ok func(err error) bool) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithPredicate", ok)
		c.predicates = append(c.predicates, ok)
	}
}

// WithExpectedErrors makes the fallback stand in for expected errors too. Those
// are the final answers of a healthy dependency, such as [resilience.Expected]
// and [database/sql.ErrNoRows]: the outcome is Ignored or Success, and trying
// again would not help.
//
// "Not now" and contention are no such answers: a 429 or a deadlock falls back
// without this option.
func WithExpectedErrors() Option { return func(c *config) { c.expected = true } }

// New returns a fallback that calls fn with the call's error, and returns what
// fn does. If fn fails too, the error matches both.
//
// Under [resilience.Hold] the failed attempt is discarded, and its permits are
// freed, before fn runs.
func New[T any](fn func(ctx context.Context, err error) (T, error), opts ...Option) *Fallback {
	return build("New", fn != nil, fn, opts)
}

// Value returns a fallback that gives every caller the same v. Under
// [resilience.Hold], use [New] for a value that must be closed.
func Value[T any](v T, opts ...Option) *Fallback {
	return New(func(context.Context, error) (T, error) { return v, nil }, opts...)
}

// Do is [New] for calls made with [resilience.Do], which have no value.
func Do(fn func(ctx context.Context, err error) error, opts ...Option) *Fallback {
	return build("Do", fn != nil, func(ctx context.Context, err error) (struct{}, error) {
		return struct{}{}, fn(ctx, err)
	}, opts)
}

func build[T any](call string, given bool, fn func(context.Context, error) (T, error), opts []Option) *Fallback {
	f := &Fallback{supply: func(ctx context.Context, next resilience.Next, r resilience.Result) resilience.Result {
		return resilience.Supply(ctx, next, r, func(ctx context.Context) (T, error) { return fn(ctx, r.Err) })
	}}
	check.Require(&f.problems, given, call, "nil", "non-nil")
	check.Apply(&f.config, opts)
	f.err = check.Err("fallback", &f.problems)
	return f
}

// Err reports bad arguments to the constructor. If there are any, every call is
// rejected.
func (f *Fallback) Err() error { return f.err }

// Describe implements [resilience.Describer].
func (f *Fallback) Describe() resilience.Description { return resilience.Description{Kind: "fallback"} }

// Run implements [resilience.Policy].
func (f *Fallback) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if f.err != nil {
		return resilience.Reject(f.err)
	}
	failed := next.Run(ctx)
	if failed.Err == nil || !f.covers(ctx, next, failed) {
		return failed
	}
	r := f.supply(ctx, next, failed)
	e := resilience.Event{Name: EventUsed, Level: slog.LevelInfo, Message: "fallback used", Err: failed.Err}
	if r.Err != nil {
		if !errs.Wraps(r.Err, failed.Err) {
			r.Err = &failedError{original: failed.Err, own: r.Err}
		}
		e = resilience.Event{Name: EventFailed, Level: slog.LevelWarn, Message: "fallback failed", Err: r.Err}
	}
	if next.Observed() {
		next.Emit(ctx, e)
	}
	return r
}

func (f *Fallback) covers(ctx context.Context, next resilience.Next, r resilience.Result) bool {
	unwanted := next.CallerLeft() || errors.Is(ctx.Err(), context.Canceled)
	if unwanted || errors.Is(r.Err, resilience.ErrOutcomeUnknown) || !f.expected && r.Kind() == resilience.KindAnswer {
		return false
	}
	for _, ok := range f.predicates {
		if !ok(r.Err) {
			return false
		}
	}
	return true
}
