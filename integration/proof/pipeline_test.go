package proof_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
)

// A call that never returns, or a goroutine that is left, fails the bubble.
func TestRandomPipelines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		rapid.SyncTest(t, func(t *rapid.T) {
			if faults := run(s); len(faults) > 0 {
				t.Fatal(strings.Join(faults, "\n"))
			}
		})
	})
}

func run(s scenario) (faults []string) {
	w := &world{scenario: s, clock: clock.NewFake(time.Now()), uses: make(map[callback]int)}
	policies := w.build(s.Policies, "")
	var calls []*call
	var callers sync.WaitGroup
	for _, p := range s.Calls {
		c := &call{plan: p}
		calls = append(calls, c)
		callers.Go(func() { w.call(c, policies) })
	}
	for i, at := range s.Retunes {
		callers.Go(func() { time.Sleep(at); w.retune(i%2 == 0) })
	}
	callers.Wait()
	time.Sleep(10 * time.Minute) // for losers and abandoned attempts

	w.checkAttempts()
	for _, c := range calls {
		w.checkCall(c)
		c.cancel() // not sooner: it would free what a release had failed to
	}
	w.checkPolicies()
	for fault := range w.faults.Range {
		faults = append(faults, fault.(string))
	}
	slices.Sort(faults)
	return faults
}

func (w *world) call(c *call, policies policies) {
	time.Sleep(c.Start)
	w.clock.Advance(tick)
	c.ctx = context.WithValue(bulkhead.Prioritize(context.Background(), c.Priority), callKey{}, c)
	if c.Deadline == 0 {
		c.ctx, c.cancel = context.WithCancel(c.ctx)
	} else {
		c.ctx, c.cancel = context.WithTimeout(c.ctx, c.Deadline)
	}
	if c.Leave > 0 {
		time.AfterFunc(c.Leave, c.cancel)
	}

	returned := false
	defer func() {
		if p := recover(); !returned {
			err, _ := p.(error)
			w.require(p == nil || errors.Is(err, errPlanned), "an unplanned panic: %v", p)
			c.panics.Store("the caller's", nil)
		}
	}()
	if c.Via == viaStream {
		w.read(c, policies)
		returned = true
		return
	}
	if c.Via == viaExecute {
		v, err := resilience.Execute(c.ctx, w.fn, policies...)
		returned = true
		w.checkResult(c, v, err)
		return
	}
	v, release, err := resilience.Hold(c.ctx, w.fn, w.discard, policies...)
	returned = true
	w.checkResult(c, v, err)
	if v != nil {
		time.Sleep(3 * ms)
		w.mu.Lock()
		w.checkLimits()
		w.require(v.ctx.Err() != context.Canceled || c.ctx.Err() != nil, "a held value's context was cancelled")
		v.released = true
		w.mu.Unlock()
	}
	switch {
	case err != nil: // there is nothing to release
	case c.Via == viaContext:
		c.cancel()
	case c.Via == viaReleaseTwice:
		go release()
		release()
	default:
		release()
	}
}

// checkResult runs as soon as the call has returned.
func (w *world) checkResult(c *call, v *attempt, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.err = err
	if v != nil {
		v.returned = true
		w.require(v.call == c, "a call got another's value")
	}
	if !has(w.Policies, "keep") {
		w.require(err != nil || v != nil && v.act.Then == "succeed", "no error, and no value of a success")
		w.require(err == nil || v == nil || v.act.Then != "succeed" && errors.Is(err, v), "the error %q is not that of the value", err)
	}
	if !c.Via.holds() {
		return
	}
	w.require(err == nil || v == nil, "Hold returned both a value and an error")
	c.returned = time.Now()
	if has(w.Policies, "race") || has(w.Policies, "hedge") {
		return // a loser may be discarding at this very instant; checkAttempts sees that it was no later
	}
	for _, a := range w.attempts {
		// An abandoned one that ended at this very instant may still be on its way.
		if a.call == c && a != v && a.gaveValue && a.ended.Before(c.returned) {
			w.require(a.discards > 0, "Hold returned before it had discarded an attempt")
		}
	}
}

// checkRepeat runs as the function starts.
func (w *world) checkRepeat(c *call) {
	if len(c.runs) == 0 || !has(w.Policies, "not idempotent") {
		return
	}
	last := c.runs[len(c.runs)-1]
	w.require(!last.ended.IsZero(), "a call that is not idempotent ran beside itself")
	w.require(last.marked.Load() && last.act.Then != "unknown", "a call that is not idempotent ran again after %q", last.act.Then)
}

func (w *world) checkAttempts() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.attempts {
		want := 0
		if a.call.Via.holds() && a.gaveValue && !a.returned {
			want = 1
		}
		w.require(!a.sourceOpen, "a stream's source was left open")
		w.require(a.discards == want, "a value (returned: %t) was discarded %d times", a.returned, a.discards)
		if returned := a.call.returned; a.ended.Before(returned) {
			w.require(!a.discarded.After(returned), "an attempt was discarded after Hold had returned")
		}
		w.require(a.ctx.Err() != nil || a.ctx.Done() == a.call.ctx.Done(), "a policy's context was never cancelled")
	}
}

func (w *world) checkCall(c *call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, rejection := range []error{circuit.ErrOpen, bulkhead.ErrFull, ratelimit.ErrLimited, keyed.ErrFull, resilience.ErrShed} {
		w.require(len(c.runs) == 0 || !errors.Is(c.err, rejection), "the function ran, and the error matches %q", rejection)
	}
	w.require(c.Deadline >= 0 || len(c.runs) == 0 && c.err == context.DeadlineExceeded, "a call with a dead context went ahead")

	unreported := 0
	for _, a := range c.runs {
		if a.panicked {
			unreported++
		}
	}
	for range c.panics.Range {
		unreported--
	}
	// As anywhere in Go, a callback's panic may replace one that is under way.
	w.require(unreported == 0 || w.blown.Load(), "%d panics reached neither the caller nor a log", unreported)
}

// checkPolicies resets the breakers first, since an open one is busy.
func (w *world) checkPolicies() {
	w.mu.Lock()
	w.Fuses = nil
	watched := slices.Clone(w.watched)
	w.mu.Unlock()
	for _, p := range watched {
		for n := range resilience.Walk(p.policy.(resilience.Policy)) {
			if b, ok := n.Policy.(*circuit.Breaker); ok {
				w.require(b.Snapshot().Probes == 0, "a probe slot is still held")
				b.Reset()
			}
		}
		w.require(!p.policy.Status().Busy, "a %T is still busy", p.policy)
	}
}
