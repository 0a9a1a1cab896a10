package sim

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A Load is traffic to a dependency that slows down under it. Errors need no worker.
type Load struct {
	Server  Server
	Stages  []Stage // in order, the first from 0
	Length  time.Duration
	Seed    uint64
	Clients int // processes that share the traffic, each with its own guard; 0 is one

	Spikes Spikes
	// Loopers are callers in a closed loop: each calls again when its last call ends.
	Loopers int
	// Neighbors are loopers of another program. They have no guard, and their
	// calls are left out of the result.
	Neighbors int

	// Marked is the share of calls, from 0 to 1, whose context passes through Mark.
	Marked float64
	Mark   func(context.Context) (context.Context, context.CancelFunc)
}

// A Stage is the traffic and the dependency until the next stage.
type Stage struct {
	From    time.Duration
	Rate    float64 // calls a second, arriving as a Poisson process
	Workers int     // 0 for as many as are needed
	Work    Behavior
	Paused  bool // the dependency starts no work, as in a garbage collection
}

// Spikes are further calls that arrive all at once, again and again.
type Spikes struct {
	Calls          int
	MinGap, MaxGap time.Duration
}

// loopPause keeps a looper whose calls fail at once from stopping virtual time.
const loopPause = 10 * time.Millisecond

// LogNormal succeeds after a time with the given mean, whose logarithm has the
// standard deviation sigma.
func LogNormal(mean time.Duration, sigma float64) Behavior {
	return func(r *rand.Rand) (time.Duration, error) {
		return time.Duration(float64(mean) * math.Exp(sigma*r.NormFloat64()-sigma*sigma/2)), nil
	}
}

// Uniform succeeds after any time from least to most.
func Uniform(least, most time.Duration) Behavior {
	return func(r *rand.Rand) (time.Duration, error) { return between(r, least, most), nil }
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Float64()*float64(most-least))
}

// StageAt returns the stage in force at a time.
func (l Load) StageAt(at time.Duration) Stage {
	stage := l.Stages[0]
	for _, s := range l.Stages {
		if s.From <= at {
			stage = s
		}
	}
	return stage
}

// RunLoad plays l, building a guard for each client, and returns every call.
func RunLoad(t *testing.T, l Load, build func() Guard) Calls {
	t.Helper()
	if len(l.Stages) == 0 || l.Length <= 0 || l.Marked > 0 && l.Mark == nil {
		t.Fatal("sim: a Load needs Stages and a Length, and Marked needs Mark")
	}
	if s := l.Spikes; s.Calls > 0 && (s.MinGap <= 0 || s.MaxGap < s.MinGap) {
		t.Fatal("sim: Spikes need a MinGap above 0, and a MaxGap of at least that")
	}
	for _, s := range l.Stages {
		if !(s.Rate >= 0) || s.Work == nil {
			t.Fatalf("sim: the stage from %v needs Work, and a Rate of 0 or more", s.From)
		}
	}
	r := &loadRun{Load: l, random: rand.New(rand.NewPCG(l.Seed, 1))}
	synctest.Test(t, func(*testing.T) { r.play(build) })
	return r.calls
}

type loadRun struct {
	Load
	start      time.Time
	guards     []Guard
	dependency dependency
	callers    *callers

	mu     sync.Mutex
	random *rand.Rand
	calls  Calls
}

func (r *loadRun) play(build func() Guard) {
	// Random streams of their own, so that every guard meets the same traffic.
	arrivals, spikes := rand.New(rand.NewPCG(r.Seed, 0)), rand.New(rand.NewPCG(r.Seed, 2))
	// Virtual time starts at midnight, and a policy may go by the wall clock.
	time.Sleep(time.Duration(arrivals.Int64N(int64(time.Hour))))
	for range max(r.Clients, 1) {
		r.guards = append(r.guards, build())
	}
	r.start, r.dependency, r.callers = time.Now(), newDependency(r.Load), newCallers()

	var sources sync.WaitGroup
	sources.Go(func() { r.sendSteadily(arrivals) })
	sources.Go(func() { r.sendSpikes(spikes) })
	for i := range r.Loopers {
		sources.Go(func() { r.loop(func() bool { return r.call(Call{At: r.now(), Client: i % len(r.guards)}) }) })
	}
	for range r.Neighbors {
		sources.Go(func() { r.loop(func() bool { return r.attempt(context.Background()) == nil }) })
	}
	sources.Wait()
	r.callers.wait()
}

func (r *loadRun) now() time.Duration { return time.Since(r.start) }

func (r *loadRun) sendSteadily(random *rand.Rand) {
	for r.now() < r.Length {
		rate := r.StageAt(r.now()).Rate
		if rate == 0 {
			time.Sleep(loopPause)
			continue
		}
		r.send(random)
		time.Sleep(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
	}
}

func (r *loadRun) sendSpikes(random *rand.Rand) {
	for r.Spikes.Calls > 0 {
		time.Sleep(between(random, r.Spikes.MinGap, r.Spikes.MaxGap))
		if r.now() >= r.Length {
			return
		}
		for range r.Spikes.Calls {
			r.send(random)
		}
	}
}

func (r *loadRun) loop(call func() (served bool)) {
	for r.now() < r.Length {
		if !call() {
			time.Sleep(loopPause)
		}
	}
}

// send starts a call from any client, and does not wait for it.
func (r *loadRun) send(random *rand.Rand) {
	c := Call{At: r.now(), Client: random.IntN(len(r.guards)), Marked: random.Float64() < r.Marked}
	r.callers.start(func() { r.call(c) })
}

func (r *loadRun) call(c Call) (served bool) {
	ctx := context.Background()
	if c.Marked {
		var cancel context.CancelFunc
		ctx, cancel = r.Mark(ctx)
		defer cancel()
	}
	c.Served = r.guards[c.Client](ctx, r.attempt) == nil
	c.Took = r.now() - c.At
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, c)
	return c.Served
}

func (r *loadRun) attempt(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err // a real client would send nothing
	}
	r.mu.Lock()
	work, err := r.StageAt(r.now()).Work(r.random)
	r.mu.Unlock()
	if err != nil {
		return replyAfter(ctx, work, err)
	}
	return r.dependency.serve(ctx, work)
}
