package replicas

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
)

const (
	usualWork  = 20 * time.Millisecond
	spread     = 0.25 // σ of the log-normal work
	faultStart = 5 * time.Second
	faultEnd   = faultStart + 30*time.Second
	// Shares are measured from 15s after the fault's end.
	recoveredAt = faultEnd + 15*time.Second
	runEnd      = recoveredAt + 5*time.Second
)

// healthyP99 is the 99th percentile of a healthy replica's work.
var healthyP99 = float64(usualWork) * math.Exp(2.326*spread)

var errRefused = errors.New("connection refused")

// A fault changes one attempt. It returns the time that the attempt takes, and its
// error. Luck is uniform from 0 to 1.
type fault func(replica int, work time.Duration, luck float64) (time.Duration, error)

// A scenario is a set of replicas, their load, and the fault that they have for 30s.
type scenario struct {
	name     string
	replicas int     // 3 if 0
	rate     float64 // calls a second; 200 if 0
	workers  []int   // of each replica, behind a queue; no limit if nil
	fault    fault
	write    bool // calls are NotIdempotent
	failover bool
	hedged   bool
}

// A caller sends one call, and runs attempt on each replica that it tries.
type caller func(ctx context.Context, attempt func(ctx context.Context, replica int) error) error

// An outcome is how the calls that began during the fault fared.
type outcome struct {
	served, attempts float64 // for each call
	p99              float64 // of served calls, over a healthy replica's
	shares           []float64
	sharesAfter      []float64
	lastErr          error
}

type simulation struct {
	scenario
	start   time.Time
	workers []chan struct{}

	mu            sync.Mutex
	random        *rand.Rand
	calls         int
	latencies     []time.Duration
	during, after []float64 // attempts on each replica
	lastErr       error
}

func (s scenario) withDefaults() scenario {
	if s.replicas == 0 {
		s.replicas = 3
	}
	if s.rate == 0 {
		s.rate = 200
	}
	return s
}

func (s scenario) run(t *testing.T, seed uint64, newCaller func(scenario) caller) (o outcome) {
	s = s.withDefaults()
	synctest.Test(t, func(t *testing.T) {
		sim := &simulation{
			scenario: s, start: time.Now(), random: rand.New(rand.NewPCG(seed, 1)),
			during: make([]float64, s.replicas), after: make([]float64, s.replicas),
		}
		for _, n := range s.workers {
			sim.workers = append(sim.workers, make(chan struct{}, n))
		}
		call, arrivals := newCaller(s), rand.New(rand.NewPCG(seed, 2))
		var calls sync.WaitGroup
		for time.Since(sim.start) < runEnd {
			calls.Go(func() { sim.call(t.Context(), call) })
			time.Sleep(time.Duration(arrivals.ExpFloat64() / s.rate * float64(time.Second)))
		}
		calls.Wait()
		o = sim.outcome()
	})
	return o
}

func (s *simulation) faulty() bool {
	at := time.Since(s.start)
	return faultStart <= at && at < faultEnd
}

func (s *simulation) call(ctx context.Context, call caller) {
	began, counted, recovered := time.Now(), s.faulty(), time.Since(s.start) >= recoveredAt
	err := call(ctx, func(ctx context.Context, replica int) error {
		s.mu.Lock()
		work, luck := time.Duration(float64(usualWork)*math.Exp(spread*s.random.NormFloat64())), s.random.Float64()
		if counted {
			s.during[replica]++
		} else if recovered {
			s.after[replica]++
		}
		s.mu.Unlock()
		return s.serve(ctx, replica, work, luck)
	})
	if !counted {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls++; err == nil {
		s.latencies = append(s.latencies, time.Since(began))
	} else {
		s.lastErr = err
	}
}

func (s *simulation) serve(ctx context.Context, replica int, work time.Duration, luck float64) (err error) {
	if s.fault != nil && s.faulty() {
		work, err = s.fault(replica, work, luck)
	}
	if s.workers != nil {
		select {
		case s.workers[replica] <- struct{}{}:
			defer func() { <-s.workers[replica] }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	select {
	case <-time.After(work):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *simulation) outcome() outcome {
	o := outcome{served: float64(len(s.latencies)) / float64(s.calls), lastErr: s.lastErr}
	if slices.Sort(s.latencies); len(s.latencies) > 0 {
		o.p99 = float64(s.latencies[len(s.latencies)*99/100]) / healthyP99
	}
	var attempts float64
	o.shares, attempts = normalised(s.during)
	o.sharesAfter, _ = normalised(s.after)
	o.attempts = attempts / float64(s.calls)
	return o
}

func normalised(counts []float64) (shares []float64, sum float64) {
	for _, n := range counts {
		sum += n
	}
	for _, n := range counts {
		shares = append(shares, n/sum)
	}
	return shares, sum
}

// onFirst applies f to the first n replicas.
func onFirst(n int, f func(work time.Duration, luck float64) (time.Duration, error)) fault {
	return func(replica int, work time.Duration, luck float64) (time.Duration, error) {
		if replica >= n {
			return work, nil
		}
		return f(work, luck)
	}
}

func failing(n int, share float64) fault {
	return onFirst(n, func(work time.Duration, luck float64) (time.Duration, error) {
		if luck < share {
			return time.Millisecond, errRefused
		}
		return work, nil
	})
}

func taking(n int, d time.Duration) fault {
	return onFirst(n, func(time.Duration, float64) (time.Duration, error) { return d, nil })
}

var notNow = onFirst(1, func(time.Duration, float64) (time.Duration, error) {
	return time.Millisecond, resilience.Throttled(errors.New("429"), 5*time.Second)
})
