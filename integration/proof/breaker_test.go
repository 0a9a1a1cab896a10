package proof_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
)

const year = 365 * 24 * time.Hour

func TestBreakerMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			p := newPair(t, drawSettings(t))
			t.Repeat(map[string]func(*rapid.T){
				"calls":   p.calls,
				"start":   func(t *rapid.T) { p.start(t, pick(t, "execute", false, true)) },
				"finish":  p.finishOne,
				"step":    func(t *rapid.T) { p.step(t, p.drawStep(t)) },
				"control": p.control,
			})
		})
	})
}

func drawSettings(t *rapid.T) settings {
	s := settings{
		Threshold:   pick(t, "threshold", 2, 1, 3, 0),
		FailureRate: pick(t, "failure rate", 0, 0.5, 0, 0.3, 1),
		SlowRate:    pick(t, "slow rate", 0, 0.5, 0, 1),
		SlowerThan:  pick(t, "slower than", time.Second, time.Nanosecond),
		MinCalls:    pick(t, "minimum calls", 2, 0, 1, 4),
		Reset:       pick(t, "reset", 5*time.Second, 0, time.Millisecond),
		Cooldown:    pick(t, "cooldown", 0, 3*time.Second),
		Probes:      pick(t, "probes", 0, 2, 3),
		Successes:   pick(t, "successes", 0, 1, 2, 4),
		Shadow:      pick(t, "shadow", false, false, false, true),
	}
	if s.CountWindow = pick(t, "count window", 0, 4, 0, 25); s.CountWindow == 0 {
		s.Window = pick(t, "window", 0, 10*time.Second, time.Hour)
	}
	s.BackoffLimit = s.withDefaults().Reset * time.Duration(pick(t, "backoff factor", 0, 5, 1, 1000))
	return s
}

func (s settings) options() []circuit.Option {
	return []circuit.Option{
		when(s.Threshold > 0, circuit.WithFailureThreshold(s.Threshold)),
		when(s.FailureRate > 0, circuit.WithFailureRate(s.FailureRate)),
		when(s.SlowRate > 0, circuit.WithSlowCalls(s.SlowerThan, s.SlowRate)),
		when(s.MinCalls > 0, circuit.WithMinimumCalls(s.MinCalls)),
		when(s.Window > 0, circuit.WithWindow(s.Window)),
		when(s.CountWindow > 0, circuit.WithCountWindow(s.CountWindow)),
		when(s.Reset > 0, circuit.WithResetTimeout(s.Reset)),
		when(s.BackoffLimit > 0, circuit.WithResetBackoff(s.BackoffLimit)),
		when(s.Cooldown > 0, circuit.WithThrottleCooldown(s.Cooldown)),
		when(s.Probes > 0, circuit.WithHalfOpenProbes(s.Probes)),
		when(s.Successes > 0, circuit.WithSuccessThreshold(s.Successes)),
		when(s.Shadow, circuit.WithShadow()),
	}
}

// A pair is a breaker and its model, which are put through the same steps.
type pair struct {
	model   model
	breaker *circuit.Breaker
	clock   *clock.Fake
	changes []change
	flights []flight
	// A Snapshot settles the books, which would hide a fault in what a closed
	// breaker counts without its lock. So some runs of calls go unwatched.
	unwatched bool

	waiter     chan error // gets what a call of Wait returns
	stopWaiter context.CancelFunc
	admitted   bool // at the latest comparison
}

// A flight is a call that the breaker has admitted.
type flight struct {
	ticket  *ticket
	execute bool
	end     func(ending)
}

// An ending is how a flight ends.
type ending struct {
	Verdict      resilience.Verdict
	Left, Panics bool
}

func newPair(t *rapid.T, s settings) *pair {
	p := &pair{model: model{settings: s.withDefaults()}, clock: clock.NewFake(time.Unix(1e9, 123))}
	p.breaker = circuit.New(append(s.options(), circuit.WithClock(p.clock), circuit.WithOnStateChange(func(from, to circuit.State) {
		p.changes = append(p.changes, change{from, to})
	}))...)
	t.Cleanup(func() {
		for _, f := range p.flights {
			f.end(ending{})
		}
	})
	p.wait(t)
	p.compare(t)
	return p
}

// calls makes several alike in a row, to reach the limits that are 20 calls away.
func (p *pair) calls(t *rapid.T) {
	execute, e := pick(t, "execute", true, false), drawEnding(t)
	each := pick(t, "each takes", 0, 2*time.Second, time.Second)
	p.unwatched = pick(t, "unwatched", false, true)
	for n := pick(t, "calls", 1, 2, 1, 4, 19, 20); n > 0 && p.start(t, execute); n-- {
		p.step(t, each)
		p.finish(t, len(p.flights)-1, e)
	}
	p.unwatched = false
	p.compare(t)
}

func drawEnding(t *rapid.T) ending {
	of := func(o resilience.Outcome, after time.Duration) ending {
		return ending{Verdict: resilience.Verdict{Outcome: o, After: after}}
	}
	return pick(t, "ending",
		of(resilience.Failure, 0), of(resilience.Success, 0), ending{Left: true, Verdict: resilience.Verdict{Outcome: resilience.Inconclusive}},
		of(resilience.Ignored, 0), of(resilience.Success, 0), of(resilience.Inconclusive, 0), of(resilience.Failure, time.Hour),
		ending{Panics: true}, of(resilience.TripNow, 0), of(resilience.TripNow, time.Second), of(resilience.TripNow, time.Hour))
}

func (p *pair) start(t *rapid.T, execute bool) (admitted bool) {
	before, want := p.model.snapshot(), p.model.admits()
	ticket, begin := p.model.admit(), p.allow
	if execute {
		begin = p.execute
	}
	end, err := begin()
	if err == nil {
		p.flights = append(p.flights, flight{ticket, execute, end})
	}
	same(t, "admitted", err == nil, want)
	if err != nil {
		open, ok := errors.AsType[*circuit.OpenError](err)
		same(t, "an *OpenError that matches ErrOpen", ok && errors.Is(err, circuit.ErrOpen), true)
		after, known := open.RetryAfter()
		same(t, "RetryAfter", after, before.RetryAfter)
		same(t, "RetryAfter is known", known, before.RetryAfter > 0)
	}
	p.compare(t)
	return want
}

func (p *pair) allow() (func(ending), error) {
	permit, err := p.breaker.Allow()
	if err != nil {
		permit.Done(resilience.Verdict{}) // must do nothing
	}
	return func(e ending) {
		permit.Done(e.Verdict)
		permit.Done(resilience.Verdict{}) // must do nothing
	}, err
}

func (p *pair) execute() (func(ending), error) {
	ctx, cancel := context.WithCancel(context.Background())
	started, endings, returned := make(chan struct{}), make(chan ending), make(chan error)
	go func() {
		var err error
		defer func() { _ = recover(); cancel(); returned <- err }()
		err = resilience.Do(ctx, func(ctx context.Context) error {
			close(started)
			switch e := <-endings; {
			case e.Panics:
				panic(errPlanned)
			case e.Left:
				cancel()
				return ctx.Err()
			case e.Verdict.Outcome == resilience.Success:
				return nil
			default:
				return resilience.Mark(errPlanned, e.Verdict)
			}
		}, p.breaker)
	}()
	select {
	case <-started:
		return func(e ending) { endings <- e; <-returned }, nil //nolint:errcheck // only its end is awaited
	case err := <-returned:
		return nil, err
	}
}

func (p *pair) finishOne(t *rapid.T) {
	if len(p.flights) == 0 {
		t.Skip("nothing is in flight")
	}
	p.finish(t, rapid.IntRange(0, len(p.flights)-1).Draw(t, "flight"), drawEnding(t))
}

func (p *pair) finish(t *rapid.T, i int, e ending) {
	f := p.flights[i]
	p.flights = slices.Delete(p.flights, i, i+1)
	f.end(e)
	p.model.report(f.ticket, e.Verdict, e.Left && f.execute)
	p.compare(t)
}

// drawStep favours the moments at which something is due.
func (p *pair) drawStep(t *rapid.T) time.Duration {
	m := &p.model
	d := pick(t, "step", m.snapshot().RetryAfter, time.Second, m.Reset, m.Window/10, m.Window/10*9, m.Window, 0, -time.Hour, 2*year, -2*year)
	return d + pick[time.Duration](t, "off by", 0, -1, 1)
}

func (p *pair) step(t *rapid.T, d time.Duration) {
	p.clock.Advance(d)
	p.model.advance(d)
	if d < 0 { // a Fake's sleeper waits for a date, so the step would lengthen its sleep
		p.stopWaiter()
		<-p.waiter //nolint:errcheck // only its end is awaited
		p.wait(t)
	}
	p.compare(t)
}

// control mostly resets, or the breaker would spend its life forced.
func (p *pair) control(t *rapid.T) {
	switch how := pick(t, "control", "none", "none", "reset", "none", "open", "closed"); {
	case how == "open":
		p.breaker.ForceOpen()
		p.model.force(circuit.Open)
	case how == "closed":
		p.breaker.ForceClosed()
		p.model.force(circuit.Closed)
	case how == "reset" || p.model.forced:
		p.breaker.Reset()
		p.model.enter(circuit.Closed)
	}
	p.compare(t)
}

func (p *pair) wait(t *rapid.T) {
	ctx, cancel := context.WithCancel(t.Context())
	waiter := make(chan error, 1)
	p.waiter, p.stopWaiter = waiter, cancel
	go func() { defer cancel(); waiter <- p.breaker.Wait(ctx) }()
}

func (p *pair) compare(t *rapid.T) {
	if p.unwatched && p.admitted && p.model.state == circuit.Closed && !p.model.oldestMayLeave() {
		return
	}
	synctest.Wait()
	got := p.breaker.Snapshot()
	p.model.settle(got)
	same(t, "Snapshot", got, p.model.snapshot())
	same(t, "State", p.breaker.State(), got.State)
	if !slices.Equal(p.changes, p.model.changes) {
		t.Fatalf("changes of state (-want +got):\n%s", cmp.Diff(p.model.changes, p.changes))
	}
	if !p.model.admits() && p.admitted {
		<-p.waiter //nolint:errcheck // only its end is awaited
		p.wait(t)
		synctest.Wait()
	}
	p.admitted = p.model.admits()
	same(t, "Wait has returned", len(p.waiter) == 1, p.admitted)
}

func same[V comparable](t *rapid.T, what string, got, want V) {
	if got != want {
		t.Helper()
		t.Fatalf("%s (-want +got):\n%s", what, cmp.Diff(want, got))
	}
}
