package resilience

import (
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/resilience/resilience/internal/check"
)

// New builds a pipeline. Its error joins every bad option, those of the
// policies included.
func New(opts ...Option) (*Pipeline, error) {
	p := new(Pipeline)
	check.Apply(&p.config, opts)
	all := []error{check.Err("resilience", &p.problems)}
	for _, policy := range p.policies {
		if e, ok := policy.(interface{ Err() error }); ok && !check.IsNil(policy) {
			all = append(all, e.Err())
		}
	}
	if err := errors.Join(all...); err != nil {
		return nil, err
	}
	p.notIdempotent = slices.ContainsFunc(p.policies, forbidsRepeat)
	n := p.ahead(Next{step: &lastStep, scope: &emptyScope})
	p.steps, p.scope = n.step, n.scope
	p.announcer.pipeline = &p.hooks
	for _, policy := range p.policies {
		p.announcer.Relay(policy)
	}
	return p, nil
}

// MustNew is [New] for options that are constants. It panics if one is bad.
func MustNew(opts ...Option) *Pipeline {
	p, err := New(opts...)
	if err != nil {
		panic(err)
	}
	return p
}

// An Option configures a [Pipeline]. A nil Option does nothing.
type Option func(*config)

// WithPolicies adds policies, outermost first. The recommended order is
// timeout, circuit, bulkhead, retry, which package standard builds for you.
func WithPolicies(policies ...Policy) Option {
	return func(c *config) {
		for i, p := range policies {
			check.Require(&c.problems, !check.IsNil(p), "WithPolicies", "nil at index "+strconv.Itoa(i), "non-nil")
		}
		c.policies = append(c.policies, policies...)
	}
}

// WithName names the pipeline in events, logs and metrics.
func WithName(name string) Option { return func(c *config) { c.name = name } }

// WithClassifier lets classify decide what each non-nil error of the function
// means. It gets the verdict so far, marks included, and returns the one to use.
// If the option is repeated they run in order; in nested pipelines the innermost
// runs first.
//
// It cannot make an attempt whose caller left count, or have an
// [ErrOutcomeUnknown] retried.
func WithClassifier(classify func(err error, proposed Verdict) Verdict) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithClassifier", classify)
		c.classifiers = append(c.classifiers, classify)
	}
}

// WithDeadlineFloor sets how long a dependency may fairly take. An attempt that
// the caller's own deadline ends within d of its start is [Inconclusive], so
// that impatient callers do not open a breaker for everyone. So is one that an
// enclosing call's timeout ends within d, if most of that timeout had already
// been spent. The default is 250ms, and d must not be negative. The innermost
// floor that is set applies.
func WithDeadlineFloor(d time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, d >= 0, "WithDeadlineFloor", d, "0 or more")
		c.floor, c.floorSet = d, true
	}
}

// WithObserver sends every event to o. It may be repeated.
func WithObserver(o Observer) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithObserver", o)
		c.observers = append(c.observers, o)
	}
}

// WithLogger logs events to l, with the attributes event, pipeline and error
// beside their own. An event that repeats is logged at most once a second, with
// the number left out since the previous line as suppressed. After three lines
// the gaps grow, to 10s, a minute and then 5 minutes, until the event has not
// happened for a minute. Changes of state, manual ones included, are always logged.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithLogger", l)
		c.log = &eventLog{logger: l}
	}
}
