package resilience

import (
	"context"
	"slices"
	"time"

	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/nested"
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
	hooks
	policies []Policy
	floor    time.Duration
	floorSet bool
	problems check.Problems
}

// Name returns the name given to [WithName].
func (p *Pipeline) Name() string { return p.name }

// Policies returns the pipeline's policies, outermost first.
func (p *Pipeline) Policies() []Policy { return slices.Clone(p.policies) }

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
		if outer == &p.hooks {
			return n // the call is inside p already, and p must get each event once
		}
	}
	n.scope.pipeline = &p.hooks
	return n
}

func forbidsRepeat(p Policy) bool {
	if pipeline, ok := p.(*Pipeline); ok {
		return pipeline != nil && pipeline.notIdempotent
	}
	_, ok := p.(notIdempotent)
	return ok || nested.IsUnrepeatable(p)
}
