package sim

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Run plays s against a guard. Virtual time needs the guard's channels and
// timers to be made inside it, so Run takes a function that builds one.
func Run(t *testing.T, s Scenario, build func() Guard) Result {
	t.Helper()
	if !(s.Rate > 0) || s.Length <= 0 {
		t.Fatalf("sim: Rate is %v and Length is %v; both must be above 0", s.Rate, s.Length)
	}
	if s.Healthy == nil || s.Fault.Behavior == nil && s.Fault.Until > s.Fault.From {
		t.Fatal("sim: Healthy, and a Fault that lasts, each need a Behavior")
	}
	r := &run{Scenario: s, replies: rand.New(rand.NewPCG(s.Seed, 1))}
	synctest.Test(t, func(*testing.T) { r.play(build()) })
	if len(r.calls) == 0 {
		t.Fatal("sim: no call arrived; raise Rate or Length")
	}
	return summarize(s, r.calls, r.attempts)
}

type run struct {
	Scenario
	start time.Time

	mu       sync.Mutex
	replies  *rand.Rand
	spent    time.Duration // the fault's quota is used up to this moment
	calls    []call
	attempts []time.Duration // when each started
}

type call struct {
	at, took time.Duration
	served   bool
}

func (r *run) play(guard Guard) {
	r.start = time.Now()
	callers := newCallers()
	for _, b := range r.Bursts {
		for range b.Callers {
			callers.start(func() {
				time.Sleep(b.At)
				ctx, cancel := b.context()
				defer cancel()
				_ = guard(ctx, func(ctx context.Context) error { return r.answer(ctx, b.Behavior) })
			})
		}
	}
	// A stream of their own, so that every guard meets the same arrivals.
	arrivals := rand.New(rand.NewPCG(r.Seed, 0))
	for {
		time.Sleep(time.Duration(arrivals.ExpFloat64() / r.Rate * float64(time.Second)))
		if time.Since(r.start) >= r.Length {
			break
		}
		callers.start(func() { r.call(guard) })
	}
	callers.wait()
}

func (r *run) call(guard Guard) {
	at := time.Since(r.start)
	err := guard(context.Background(), r.attempt)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call{at, time.Since(r.start) - at, err == nil})
}

func (r *run) attempt(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err // a real client would send nothing
	}
	r.mu.Lock()
	r.attempts = append(r.attempts, time.Since(r.start))
	r.mu.Unlock()
	return r.answer(ctx, nil)
}

// answer plays behavior, or if that is nil the scenario's at this moment.
func (r *run) answer(ctx context.Context, behavior Behavior) error {
	r.mu.Lock()
	if behavior == nil {
		behavior = r.behaviorAt(time.Since(r.start))
	}
	delay, err := behavior(r.replies)
	r.mu.Unlock()
	return replyAfter(ctx, delay, err)
}
