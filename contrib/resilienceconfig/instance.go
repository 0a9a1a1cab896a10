package resilienceconfig

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/resilience/resilience"
)

// An instance is the file's policies for one pipeline, or one key of a template.
// It is a policy itself, which stays in its place while reloads change its members.
type instance struct {
	owner     *live
	name      string // for shared policies
	err       error  // why a key's policies could not be made
	lineup    atomic.Pointer[lineup]
	announcer resilience.Announcer
}

// A lineup is the members of an instance under one plan. It does not change, so
// a call keeps the one that it began with.
type lineup struct {
	plan     *plan
	members  []resilience.Policy // one for each section
	pipeline *resilience.Pipeline
}

// unbuilt is the lineup of a new instance, until its first catchUp.
var unbuilt = &lineup{plan: new(plan)}

func (l *live) newInstance(name string) *instance {
	i := &instance{owner: l, name: name}
	i.lineup.Store(unbuilt)
	return i
}

// Err makes a keyed set reject the call, and make the key again for the next.
func (i *instance) Err() error { return i.err }

// Run implements [resilience.Policy].
func (i *instance) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if err := i.catchUp(); err != nil {
		return resilience.Reject(err)
	}
	return i.lineup.Load().pipeline.Run(ctx, next)
}

// Policies implements [resilience.Composite].
func (i *instance) Policies() []resilience.Policy { return slices.Clone(i.lineup.Load().members) }

// Announcer passes on what the members announce.
func (i *instance) Announcer() *resilience.Announcer { return &i.announcer }

// catchUp takes i to its owner's plan, if i is new or a reload missed it, as one
// misses a key that is made meanwhile. It fails only if i is left with no policies.
func (i *instance) catchUp() error {
	old, target := i.lineup.Load(), i.owner.plan.Load()
	if old.plan.revision >= target.revision {
		return nil
	}
	c, err := i.prepare(old, target)
	if old == unbuilt { // there is nothing to retune, so do not wait for a reload
		if err == nil {
			c.commit()
		}
		return err
	}
	if err == nil {
		err = i.owner.registry.apply(c)
	}
	if err != nil { // keep the old policies, and do not try again on every call
		kept := &plan{old.plan.settings, old.plan.sections, target.revision}
		i.lineup.CompareAndSwap(old, &lineup{kept, old.members, old.pipeline})
		i.owner.registry.logRejected(err)
	}
	return nil
}

// A change takes an instance to a new plan. Preparing one alters nothing.
type change struct {
	instance *instance
	from, to *lineup
	retunes  []retune
}

// A retune is a member that stays, with other settings.
type retune struct {
	policy   resilience.Policy
	from, to section
}

// prepare makes the members that old lacks. The caller must hold no lock: the
// program makes the shared ones, and their callbacks may run at once.
func (i *instance) prepare(old *lineup, p *plan) (c change, err error) {
	c = change{instance: i, from: old, to: &lineup{plan: p}}
	for _, s := range p.sections {
		was := slices.IndexFunc(old.plan.sections, func(o section) bool { return o.key == s.key && o.shared == s.shared })
		var member resilience.Policy
		switch {
		case was >= 0 && s.retune != nil:
			member = old.members[was]
			if from := old.plan.sections[was]; !reflect.DeepEqual(from.settings, s.settings) {
				c.retunes = append(c.retunes, retune{member, from, s})
			}
		case s.shared:
			member = s.share(i.name)
		default:
			member = s.local()
		}
		c.to.members = append(c.to.members, member)
	}
	c.to.pipeline, err = resilience.New(
		resilience.WithPolicies(c.to.members...), present(p.settings.DeadlineFloor, resilience.WithDeadlineFloor))
	return c, i.owner.fault(err)
}

func (c change) commit() {
	if c.instance.lineup.CompareAndSwap(c.from, c.to) {
		c.instance.announcer.Relay(c.to.pipeline)
	}
}

func (r *Registry) apply(c change) error {
	r.retuning.Lock()
	defer r.retuning.Unlock()
	return applyAll([]change{c}, func() error { return nil })
}

// applyAll makes all of the changes, or none. The settings have been validated,
// but a shared policy may still refuse them, and so may confirm, which is called
// last. The policies are then tuned back.
//
// It skips an instance that has changed since it was prepared, which catches up
// later. The caller holds Registry.retuning.
func applyAll(changes []change, confirm func() error) error {
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.instance.lineup.Load() != c.from })
	var done []retune
	undo := func(err error) error {
		for _, t := range slices.Backward(done) {
			err = errors.Join(err, t.from.retune(t.policy))
		}
		return err
	}
	for _, c := range changes {
		for _, t := range c.retunes {
			if err := t.to.retune(t.policy); err != nil {
				return c.instance.owner.fault(undo(err))
			}
			done = append(done, t)
		}
	}
	if err := confirm(); err != nil {
		return undo(err)
	}
	for _, c := range changes {
		c.commit()
	}
	return nil
}
