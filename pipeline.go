package resilience

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/resilience/resilience/internal/check"
)

// A Pipeline is a list of policies with a name, a classifier and observers.
// Make one for each dependency and share it: it is safe for concurrent use.
//
// It is itself a [Policy], so pipelines nest. Its classifier and observers
// cover everything that runs inside it in a call, including the policies that
// are listed after it.
type Pipeline struct {
	config
	notIdempotent bool
	announcer     Announcer

	// Built once for the usual case, in which the pipeline is the whole call.
	steps *step
	scope *scope
}

type config struct {
	name        string
	policies    []Policy
	classifiers []func(err error, proposed Verdict) Verdict
	observers   []Observer
	log         *eventLog
	floor       time.Duration
	floorSet    bool
	problems    check.Problems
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
	p.announcer.pipeline = p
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

// Name returns the name given to [WithName].
func (p *Pipeline) Name() string { return p.name }

// Policies returns the pipeline's policies, outermost first.
func (p *Pipeline) Policies() []Policy { return slices.Clone(p.policies) }

// Status combines the statuses of the pipeline's policies, as [StatusOf] does.
func (p *Pipeline) Status() Status { return StatusOf(p) }

// Announcer passes on what the pipeline's policies announce. An event announced
// on it directly reaches this pipeline, and those that list it.
func (p *Pipeline) Announcer() *Announcer {
	if p == nil {
		return nil
	}
	return &p.announcer
}

// Run implements [Policy].
func (p *Pipeline) Run(ctx context.Context, next Next) Result {
	if p == nil {
		return Reject(errNilPolicy)
	}
	if p.notIdempotent {
		next.call.notIdempotent.Store(true)
	}
	if next.step == &lastStep && next.scope == &emptyScope && p.steps != nil {
		return Next{next.call, p.steps, p.scope}.Run(ctx)
	}
	return p.ahead(next).Run(ctx)
}

// ahead returns n with p's policies in front of its own steps, and with p's
// classifiers, observers and deadline floor added to its scope.
func (p *Pipeline) ahead(n Next) Next {
	if n.step == &lastStep && p.steps != nil {
		n.step = p.steps
	} else {
		n.step = link(make([]step, len(p.policies)), p.policies, n.step)
	}
	observed := len(p.observers) > 0 || p.log != nil
	if !observed && !p.floorSet && len(p.classifiers) == 0 {
		return n
	}
	n.scope = n.scope.child()
	n.scope.observed = n.scope.observed || observed
	if p.floorSet {
		n.scope.floor = p.floor
	}
	for outer := range n.scope.pipelines {
		if outer == p {
			return n // the call is inside p already, and p must get each event once
		}
	}
	n.scope.pipeline = p
	return n
}
