package proof_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var outages = flag.Uint64("outages", 0, "how many cases TestServiceComesBackAfterAnyFault draws")

const (
	callLimit = time.Second
	warmUp    = 3 * time.Second
	measured  = 15 * time.Second
	// nearEnough is the share of what is possible that must be served. A limit
	// that calls may not queue for is idle now and then, when they come at random.
	nearEnough = 0.85
)

// An outage is a pipeline in the recommended order, its load, and a fault.
type outage struct {
	Circuit, Bulkhead  string
	Permits            int
	Quota              float64 // attempts a second, or 0
	LongWaits          bool    // queues may take the whole timeout
	Retry, Hedge, Keys bool

	Rate       float64
	Latency    time.Duration
	Sigma      float64 // of the log-normal latency
	QuickError float64 // the share of attempts that always fail at once, for good

	Fault  string
	Length time.Duration
	Seed   uint64
}

func drawOutage(seed uint64) outage {
	r := rand.New(rand.NewPCG(seed, 0))
	o := outage{
		Circuit:  among(r, "adaptive", "adaptive", "consecutive", "rate", "none"),
		Bulkhead: among(r, "fixed", "fixed", "adaptive", "adaptive inside", "none"),
		Rate:     among(r, 20.0, 50, 120), Latency: among(r, 5*ms, 50*ms, 300*ms, 800*ms),
		QuickError: among(r, 0, 0, 0.05), LongWaits: r.IntN(3) == 0,
		Retry: r.IntN(4) > 0, Hedge: r.IntN(4) == 0, Keys: r.IntN(4) == 0,
		Fault:  among(r, "errors", "hang", "slow", "half fail", "throttled", "surge", "impatient callers"),
		Length: among(r, 300*ms, 2*time.Second, 8*time.Second), Seed: seed,
	}
	if o.Latency < 500*ms { // so that hardly any healthy attempt outlasts the timeout
		o.Sigma = among(r, 0, 0.3)
	}
	o.Permits = int(math.Ceil(o.Rate*o.Latency.Seconds()*among(r, 0.33, 0.5, 3))) + 3
	o.Quota = o.Rate * among(r, 0, 0, 0, 0.5, 3)
	if o.Quota > 0 && o.Bulkhead == "adaptive" { // or it would take the wait for a token for latency
		o.Bulkhead = "adaptive inside"
	}
	return o
}

func among[V any](r *rand.Rand, values ...V) V { return values[r.IntN(len(values))] }

func (o outage) pipeline(observer resilience.ObserverFunc) resilience.Policy {
	breakers := map[string]resilience.Policy{
		"adaptive": circuit.New(circuit.WithAdaptive()), "consecutive": circuit.New(), "rate": circuit.New(circuit.WithFailureRate(0.5)),
	}
	var list policies
	add := func(wanted bool, p resilience.Policy) {
		if wanted {
			list = append(list, p)
		}
	}
	wait := when(o.LongWaits, bulkhead.WithMaxWait(callLimit))
	add(o.Circuit != "none", breakers[o.Circuit])
	add(o.Bulkhead == "fixed", bulkhead.New(o.Permits, wait))
	add(o.Bulkhead == "adaptive", bulkhead.New(1000, bulkhead.WithAdaptive(), wait))
	add(o.Retry, retry.New())
	add(o.Hedge, hedge.New(o.Latency*2, hedge.WithAdaptive()))
	add(o.Quota > 0, ratelimit.New(o.Quota, 3, when(o.LongWaits, ratelimit.WithMaxWait(callLimit))))
	add(o.Bulkhead == "adaptive inside", bulkhead.New(1000, bulkhead.WithAdaptive(), wait))
	var inner resilience.Policy = resilience.MustNew(resilience.WithPolicies(list...))
	if each := inner; o.Keys {
		inner = keyed.New(func(int) resilience.Policy { return each }).For(0)
	}
	return resilience.MustNew(resilience.WithPolicies(timeout.New(callLimit), inner), resilience.WithObserver(observer))
}

// grace is how long after the fault service must be back. A classic breaker
// waits out its documented 30s, and again if its probe meets a quick error.
func (o outage) grace() time.Duration {
	switch {
	case o.Circuit == "adaptive" || o.Circuit == "none":
		return 10 * time.Second
	case o.QuickError > 0:
		return 95 * time.Second
	}
	return 35 * time.Second
}

// possible returns the calls a second that the dependency and the limits allow,
// when the given number arrive.
func (o outage) possible(arrived float64) float64 {
	most := arrived * (1 - o.QuickError)
	if o.Bulkhead == "fixed" {
		most = min(most, float64(o.Permits)/(o.Latency.Seconds()*math.Exp(o.Sigma*o.Sigma/2)))
	}
	if o.Quota > 0 {
		most = min(most, o.Quota*(1-o.QuickError))
	}
	return most
}

// answer decides one attempt.
func (o outage) answer(r *rand.Rand, faulty bool) (time.Duration, error) {
	took := time.Duration(float64(o.Latency) * math.Exp(o.Sigma*r.NormFloat64()))
	switch {
	case r.Float64() < o.QuickError:
		return ms, resilience.Permanent(errPlanned)
	case !faulty:
	case o.Fault == "errors", o.Fault == "half fail" && r.IntN(2) == 0:
		return ms, errPlanned
	case o.Fault == "hang":
		return time.Hour, nil
	case o.Fault == "slow":
		return max(10*took, 950*ms), nil
	case o.Fault == "throttled":
		return ms, resilience.Mark(errPlanned, resilience.Verdict{Outcome: resilience.Success, Retry: true, After: 500 * ms})
	}
	return took, nil
}

// play returns the calls a second that arrived and were served once the
// grace was over, and the events of that time.
func (o outage) play() (arrived, served float64, events map[string]int) {
	var mu sync.Mutex
	start, from := time.Now(), warmUp+o.Length+o.grace()
	events = make(map[string]int)
	p := o.pipeline(func(_ context.Context, e resilience.Event) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(start) >= from {
			events[e.Name]++
		}
	})
	faulty := func() bool { return time.Since(start) >= warmUp && time.Since(start) < warmUp+o.Length }
	answers, arrivals := rand.New(rand.NewPCG(o.Seed, 1)), rand.New(rand.NewPCG(o.Seed, 2))
	attempt := func(ctx context.Context) error {
		mu.Lock()
		took, err := o.answer(answers, faulty())
		mu.Unlock()
		return errors.Join(clock.System().Sleep(ctx, took), err)
	}

	var callers sync.WaitGroup
	var successes atomic.Int64
	for time.Since(start) < from+measured {
		rate, patience, counts := o.Rate, time.Hour, time.Since(start) >= from
		if faulty() && o.Fault == "surge" {
			rate *= 10
		} else if faulty() && o.Fault == "impatient callers" {
			patience = o.Latency / 2
		}
		if counts {
			arrived++
		}
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			if resilience.Do(ctx, attempt, p) == nil && counts {
				successes.Add(1)
			}
		})
		time.Sleep(time.Duration(arrivals.ExpFloat64() / rate * float64(time.Second)))
	}
	callers.Wait()
	return arrived / measured.Seconds(), float64(successes.Load()) / measured.Seconds(), events
}

func TestServiceComesBackAfterAnyFault(t *testing.T) {
	for seed := range *outages {
		o := drawOutage(seed)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if arrived, served, events := o.play(); served < nearEnough*o.possible(arrived) {
					t.Errorf("%.1f calls a second are served, of a possible %.1f, after %+v\nevents: %v", served, o.possible(arrived), o, events)
				}
			})
		})
	}
}
