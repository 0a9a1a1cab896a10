package resilienceconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/keyed"
)

// A live is a pipeline or template that the program has asked for.
type live struct {
	registry *Registry
	name     string
	plan     atomic.Pointer[plan]

	single *instance          // nil for a template
	keys   *keyed.Set[string] // nil unless it is a template

	fromFile resilience.Policy // whichever of the two it has

	named   *resilience.Pipeline // the above, amid what the program added
	wrapped *resilience.Pipeline // named, inside the wrappers
}

func (r *Registry) newLive(name string, p Pipeline) (*live, error) {
	l := &live{registry: r, name: name}
	l.plan.Store(r.plan(name, p))
	var err error
	if p.Keyed != nil {
		l.keys = keyed.New(l.forKey, p.Keyed.options()...)
		l.fromFile = l.keys
	} else {
		if l.single, err = l.newInstance(name); err != nil {
			return nil, err
		}
		l.fromFile = l.single
	}
	if l.named, err = r.surround(name, l); err != nil {
		return nil, l.fault(err)
	}
	l.wrapped = l.named
	for _, wrap := range slices.Backward(r.wrappers) {
		if l.wrapped, err = wrap(l.wrapped); err != nil {
			return nil, l.fault(fmt.Errorf("WithWrapper: %w", err))
		} else if l.wrapped == nil {
			return nil, l.fault(errors.New("WithWrapper: must return a non-nil pipeline"))
		}
	}
	return l, nil
}

// Run implements [resilience.Policy].
func (l *live) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return l.fromFile.Run(ctx, next)
}

// Policies implements [resilience.Composite].
func (l *live) Policies() []resilience.Policy { return []resilience.Policy{l.fromFile} }

// SettingsError is [Registry.Err] for the debug page, which finds it with
// [resilience.Walk]. It also says since when reloads have been refused. The error
// names lines and keys, and repeats no text that could not be read as a value.
func (l *live) SettingsError() (since time.Time, err error) {
	if refused := l.registry.refusal.Load(); refused != nil {
		return refused.since, refused.discreet
	}
	return time.Time{}, nil
}

// surround puts the program's additions around the file's policies. They are in
// a real pipeline, where a hedge can see that the call is NotIdempotent.
func (c *config) surround(name string, fromFile ...resilience.Policy) (*resilience.Pipeline, error) {
	return resilience.New(slices.Concat(
		[]resilience.Option{resilience.WithName(name), given(c.logger, resilience.WithLogger)},
		c.pipelineOptions.of(name),
		[]resilience.Option{resilience.WithPolicies(fromFile...), resilience.WithPolicies(c.innerPolicies.of(name)...)},
	)...)
}

func (l *live) forKey(key string) resilience.Policy {
	i, err := l.newInstance(l.name + "/" + key)
	if err != nil {
		return &broken{err: err}
	}
	return i
}

// broken makes a keyed set reject the call with err, and try again for the next.
type broken struct {
	resilience.Policy // never run
	err               error
}

func (b *broken) Err() error { return b.err }

func (l *live) instances() (all []*instance) {
	if l.keys == nil {
		return []*instance{l.single}
	}
	for _, policy := range l.keys.All() {
		all = append(all, policy.(*instance))
	}
	return all
}

// prepare returns the changes that take every instance to p.
func (l *live) prepare(p *plan) ([]change, error) {
	instances := l.instances()
	changes := make([]change, len(instances))
	for n, i := range instances {
		var err error
		if changes[n], err = i.prepare(p); err != nil {
			return nil, err
		}
	}
	return changes, nil
}

// adopt makes p the plan for keys to come.
func (l *live) adopt(p *plan) {
	l.plan.Store(p)
	if l.keys != nil {
		_ = l.keys.Reconfigure(l.forKey, p.settings.Keyed.options()...) // max_keys has been validated
	}
}

// fault names the pipeline in err, which may be nil.
func (l *live) fault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("resilienceconfig: %s: %w", pipelinePath(l.name), err)
}
