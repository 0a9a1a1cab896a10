package resilienceconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/keyed"
)

// A live is a pipeline or template that the program has asked for. As a policy, it
// is the file's part of that pipeline.
type live struct {
	registry *Registry
	name     string
	plan     atomic.Pointer[plan]

	single   *instance          // nil for a template
	keys     *keyed.Set[string] // nil unless it is a template
	fromFile resilience.Policy  // whichever of the two it has

	named   atomic.Pointer[resilience.Pipeline]  // l amid the program's additions; set by wrap
	wrapped func() (*resilience.Pipeline, error) // calls wrap, once
}

// newLive runs none of the program's code, so it may be called under a lock.
func (r *Registry) newLive(name string, p Pipeline) *live {
	l := &live{registry: r, name: name}
	l.plan.Store(r.plan(name, p))
	l.wrapped = sync.OnceValues(l.wrap)
	if p.Keyed != nil {
		l.keys = keyed.New(l.forKey, p.Keyed.options()...)
		l.fromFile = l.keys
	} else {
		l.single = l.newInstance(name)
		l.fromFile = l.single
	}
	return l
}

// wrap builds the pipeline that the program gets.
func (l *live) wrap() (*resilience.Pipeline, error) {
	p, err := l.registry.surround(l.name, l)
	if err != nil {
		return nil, l.fault(err)
	}
	l.named.Store(p)
	for _, wrap := range slices.Backward(l.registry.wrappers) {
		if p, err = wrap(p); err != nil {
			return nil, l.fault(fmt.Errorf("WithWrapper: %w", err))
		} else if p == nil {
			return nil, l.fault(errors.New("WithWrapper: must return a non-nil pipeline"))
		}
	}
	return p, nil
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
	i := l.newInstance(l.name + "/" + key)
	i.err = i.catchUp()
	return i
}

// instances lists those that have been built.
func (l *live) instances() (all []*instance) {
	if l.keys != nil {
		for _, policy := range l.keys.All() {
			all = append(all, policy.(*instance))
		}
	} else if l.single.lineup.Load() != unbuilt {
		all = append(all, l.single)
	}
	return all
}

// finishReload brings up to date the instances that a reload missed, and the
// limit on keys. It holds no lock, so it repeats if another reload overtakes it.
func (l *live) finishReload() {
	for done := new(plan); done != l.plan.Load(); {
		done = l.plan.Load()
		if l.keys != nil {
			_ = l.keys.Reconfigure(nil, done.settings.Keyed.options()...) // max_keys has been validated
		}
		for _, i := range l.instances() {
			_ = i.catchUp() // only an unbuilt instance can fail
		}
	}
}

// fault names the pipeline in err, which may be nil.
func (l *live) fault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("resilienceconfig: %s: %w", pipelinePath(l.name), err)
}
