package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

// An Option configures [Each] or [Map]. A nil Option does nothing.
type Option func(*config)

type config struct {
	workers     int
	patience    time.Duration
	itemContext any // options are not generic, so newJob checks its type
}

// WithWorkers sets the most items that are in hand at once, running or waiting.
// The batch finds its concurrency below that. The default is 256.
func WithWorkers(n int) Option { return func(c *config) { c.workers = n } }

// WithPatience stops the batch with [ErrStalled] when items are in hand and none
// has been answered for d. Time spent in done does not count. The default is 5
// minutes: raise it for slower items, or for a quota that is refilled less often.
func WithPatience(d time.Duration) Option { return func(c *config) { c.patience = d } }

// WithContext gives each item a context of its own, to carry its weight, key or
// priority to the policy. F is called once for an item, concurrently with other
// items, and must derive its result from the context that it is given.
func WithContext[In any](f func(context.Context, In) context.Context) Option {
	return func(c *config) { c.itemContext = f }
}

// A job is the checked arguments of a batch.
type job[In, Out any] struct {
	fn          func(context.Context, In) (Out, error)
	itemContext func(context.Context, In) context.Context
	policy      resilience.Policy
	workers     int
	patience    time.Duration
}

// An argument is one that must not be nil.
type argument struct {
	name  string
	given bool
}

func newJob[In, Out any](fn func(context.Context, In) (Out, error), p resilience.Policy, opts []Option, args ...argument) (*job[In, Out], error) {
	unchanged := func(ctx context.Context, _ In) context.Context { return ctx }
	c := config{workers: 256, patience: 5 * time.Minute, itemContext: unchanged}
	check.Apply(&c, opts)
	itemContext, fits := c.itemContext.(func(context.Context, In) context.Context)
	if p == nil {
		p = resilience.MustNew()
	}

	var problems check.Problems
	for _, a := range append(args, argument{"fn", fn != nil}, argument{"WithContext", !check.IsNil(c.itemContext)}) {
		check.Require(&problems, a.given, a.name, "nil", "non-nil")
	}
	check.Require(&problems, !check.IsNil(p), "p", fmt.Sprintf("a nil %T", p), "a policy, or a plain nil")
	check.Require(&problems, c.workers > 0, "WithWorkers", c.workers, "above 0")
	check.Require(&problems, c.patience > 0, "WithPatience", c.patience, "above 0")
	check.Require(&problems, fits, "WithContext", fmt.Sprintf("a %T", c.itemContext), fmt.Sprintf("a %T", unchanged))
	err := check.Err("batch", &problems)
	if bad, ok := p.(interface{ Err() error }); ok && !check.IsNil(p) {
		err = errors.Join(err, bad.Err())
	}
	return &job[In, Out]{fn, itemContext, p, c.workers, c.patience}, err
}
