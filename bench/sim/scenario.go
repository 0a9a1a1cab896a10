// Package sim runs a pipeline against a modelled dependency in virtual time, so
// that minutes of an outage take a fraction of a second and the machine's speed
// does not matter. The policies are the real ones.
//
// In a [Scenario] the dependency answers any number of attempts at once: load
// is counted, but does not make it slower. In a [Load] it has a capacity, and
// is one of several kinds of [Server].
package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// A Scenario is the traffic of one run, and what the dependency does with it.
type Scenario struct {
	Rate    float64       // calls a second, arriving as a Poisson process
	Length  time.Duration // for how long they arrive
	Seed    uint64        // of the arrivals and the dependency; a policy's jitter is its own
	Healthy Behavior      // outside the fault
	Fault   Fault
	Bursts  []Burst
}

// A Fault replaces the healthy behavior for attempts that start in [From, Until).
type Fault struct {
	From, Until time.Duration
	Behavior    Behavior
	Quota       float64 // attempts a second that the fault spares, as a rate limiter would
	Phases      []Phase // parts of the fault that have a behavior of their own
}

func (f Fault) covers(at time.Duration) bool { return f.From <= at && at < f.Until }

// A Burst is extra callers who arrive together and soon leave. They are left
// out of the [Result], which says what they did to everyone else.
type Burst struct {
	At       time.Duration
	Callers  int
	Patience time.Duration
	Cancel   bool     // whether they leave by cancelling, rather than by a deadline
	Behavior Behavior // what their attempts meet; nil is what everyone's do
}

func (b Burst) context() (context.Context, context.CancelFunc) {
	if !b.Cancel {
		return context.WithTimeout(context.Background(), b.Patience)
	}
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(b.Patience, cancel)
	return ctx, cancel
}

// A Behavior decides how long one attempt takes, and its error. The attempt
// ends sooner if its context does.
type Behavior func(*rand.Rand) (time.Duration, error)

var errUnavailable = errors.New("sim: the dependency is unavailable")

// Answers succeeds after d.
func Answers(d time.Duration) Behavior {
	return func(*rand.Rand) (time.Duration, error) { return d, nil }
}

// Fails returns an error after d.
func Fails(d time.Duration) Behavior {
	return func(*rand.Rand) (time.Duration, error) { return d, errUnavailable }
}

// Hangs outlasts any timeout.
func Hangs() Behavior { return Fails(time.Hour) }

// Mix gives a share of the attempts, from 0 to 1, to some and the others to rest.
func Mix(share float64, some, rest Behavior) Behavior {
	return func(r *rand.Rand) (time.Duration, error) {
		if r.Float64() < share {
			return some(r)
		}
		return rest(r)
	}
}
