package resiliencefleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
)

// A Breaker is a [circuit.Breaker] that opens and probes together with those of
// its name in the fleet. It has the same errors, events and gauges.
//
// Each member counts its own calls. One whose circuit opens casts a vote, and
// once a tenth of the members have voted, and at least two, the rest open too.
// All members count, so a dependency that few of them call is not shared. Then one
// member at a time probes for all, starting with those that have not failed.
//
// A member that got an answer in the last half second, or in the last 3s if its
// calls are far apart, does not open. If its answers go on, it releases those that
// did not vote, and for 10s it takes a majority to open the circuit again. A member
// that has only just begun to make calls may follow until it is released.
type Breaker struct {
	fleet *Fleet
	name  string // as given
	key   string // escaped
	local *circuit.Breaker
	err   error
	steering
}

// Breaker returns a breaker with the options of [circuit.New], adaptive or not.
// The name is any text but "". A shadow breaker takes no part in voting or
// probing, nor does a process in which a chaos injector is enabled.
//
// Callbacks and observers may run on the fleet's goroutines, and should be quick.
// Make the breaker once and keep it. One that is no longer referred to is forgotten.
func (f *Fleet) Breaker(name string, opts ...circuit.Option) *Breaker {
	b := &Breaker{fleet: f, name: name, key: escape(name), local: circuit.New(opts...)}
	if b.err = b.local.Err(); name == "" {
		b.err = errors.Join(errNoName, b.err)
	}
	if b.err == nil {
		// A new breaker has nothing to forget, so an earlier reset counts as obeyed.
		b.machine = machine{voter: f.id, prober: rand.Text(), obeyed: b.entry(time.Now()).epoch}
		f.breakers.add(b.key, b)
		b.follow()
	}
	return b
}

// Err reports bad arguments to [Fleet.Breaker]. If there are any, every call is
// rejected.
func (b *Breaker) Err() error { return b.err }

// Run implements [resilience.Policy]. The only call that waits for the store is
// one that asks to be the fleet's probe.
func (b *Breaker) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if b.err != nil {
		return resilience.Reject(b.err)
	}
	if b.currentRole() != independent {
		b.claim(ctx)
		if b.currentRole() == prober {
			b.probes.Add(1)
			defer b.probes.Add(-1)
			return b.run(ctx, next, true)
		}
	}
	return b.run(ctx, next, false)
}

func (b *Breaker) run(ctx context.Context, next resilience.Next, probe bool) resilience.Result {
	rehearsed := chaos.Rehearsing()
	r := b.local.Run(ctx, next)
	if stream := r.Flow(); stream != nil {
		b.awaitEnd(stream, probe, rehearsed)
	} else if r.Ran() {
		b.ended(r, probe, rehearsed)
	}
	return r
}

// awaitEnd judges a stream when it ends, after the local breaker has. A probe keeps
// the lease until then. The start of a stream shows that this member is being
// served, unless its last one broke.
func (b *Breaker) awaitEnd(stream *resilience.Flow, probe, rehearsed bool) {
	if probe {
		b.probes.Add(1)
	} else if b.local.Snapshot().ConsecutiveFailures == 0 {
		b.noteAnswer()
	}
	stream.OnEnd(func(r resilience.Result) resilience.Result {
		if probe {
			defer b.probes.Add(-1)
		}
		b.ended(r, probe, rehearsed)
		return r
	})
}

func (b *Breaker) ended(r resilience.Result, probe, rehearsed bool) {
	if healthy(r.Kind()) {
		b.noteAnswer()
	}
	if probe || b.local.State() != circuit.Closed {
		b.step(callEnded{
			kind: r.Kind(), local: b.local.Snapshot(), shadow: b.local.Shadow(),
			probe: probe, rehearsed: rehearsed || chaos.Rehearsing() || errors.Is(r.Err, chaos.ErrInjected),
		})
	}
}

// Wait is [circuit.Breaker.Wait]. While the fleet's circuit is open it returns
// only in the member that is to probe.
func (b *Breaker) Wait(ctx context.Context) error {
	for b.err == nil {
		if b.local.State() == circuit.Closed {
			return b.local.Wait(ctx)
		}
		b.claim(ctx)
		briefly, cancel := context.WithTimeout(ctx, pollEvery)
		err := b.local.Wait(briefly)
		cancel()
		if err == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return b.err
}

// ForceOpenFor is [Fleet.ForceOpen] for this breaker's name, except that if the
// store is unavailable it still forces this breaker, and its error says so. That
// force lasts for d, unless the fleet is forced or reset again.
func (b *Breaker) ForceOpenFor(d time.Duration) error {
	return b.force(actForceOpen, directive{forceOpen, d})
}

// ForceClosedFor is like [Breaker.ForceOpenFor], but has every member admit all
// calls, and count none, for d.
func (b *Breaker) ForceClosedFor(d time.Duration) error {
	return b.force(actForceClosed, directive{forceClosed, d})
}

func (b *Breaker) force(a action, locally directive) error {
	err := b.fleet.command(context.Background(), b.name, change{action: a, span: locally.span})
	if errors.Is(err, ErrStore) || errors.Is(err, errClosed) {
		b.step(forcedHere{locally})
		return fmt.Errorf("%w, so only this process is forced", err)
	}
	return err
}

// Reset is [Fleet.Reset] for this breaker's name. If the store is unavailable it
// resets only this breaker, and announces [EventResetFailed].
func (b *Breaker) Reset() {
	if err := b.fleet.Reset(context.Background(), b.name); err != nil {
		b.local.Reset()
		b.Announcer().Announce(resilience.Event{
			Name: EventResetFailed, Level: slog.LevelWarn, Message: "circuit reset in this process only", Err: err,
		})
	}
}

// Reconfigure is [circuit.Breaker.Reconfigure], for this process.
func (b *Breaker) Reconfigure(opts ...circuit.Option) error {
	if b.err != nil {
		return b.err
	}
	return b.local.Reconfigure(opts...)
}

// State returns the state of this process's circuit.
func (b *Breaker) State() circuit.State { return b.local.State() }

// Shadow is [circuit.Breaker.Shadow].
func (b *Breaker) Shadow() bool { return b.local.Shadow() }

// ForcedFor is [circuit.Breaker.ForcedFor].
func (b *Breaker) ForcedFor() time.Duration { return b.local.ForcedFor() }

// Snapshot returns the state and counts of this process's circuit.
func (b *Breaker) Snapshot() circuit.Snapshot { return b.local.Snapshot() }

// StoreReachable reports whether the store answered the fleet's latest poll.
func (b *Breaker) StoreReachable() bool { return b.fleet.reachable() }

// Status implements [resilience.StatusReporter].
func (b *Breaker) Status() resilience.Status { return b.local.Status() }

// Gauges implements [resilience.GaugeReporter].
func (b *Breaker) Gauges() []resilience.Gauge { return b.local.Gauges() }

// Describe implements [resilience.Describer]. It adds store_reachable and
// members to the local breaker's state, and fleet_circuit if the store has
// anything to say of this name.
func (b *Breaker) Describe() resilience.Description {
	d := b.fleet.describe(b.local.Describe(), b.StoreReachable())
	if e := b.entry(time.Now()); e.state != "" {
		d.State = append(d.State, slog.String("fleet_circuit", string(e.state)))
	}
	return d
}

// Announcer carries the changes that the fleet makes to this circuit.
func (b *Breaker) Announcer() *resilience.Announcer { return b.local.Announcer() }
