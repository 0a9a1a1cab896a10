package proof_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/clock"
)

// tick is how far each call and attempt moves the breakers' clock.
const tick = time.Microsecond

// A world runs a scenario, and keeps the records that the checks need.
type world struct {
	scenario
	clock  *clock.Fake
	blown  atomic.Bool // a callback has panicked
	faults sync.Map    // of messages

	mu       sync.Mutex // guards these, and what changes in a call or an attempt
	uses     map[callback]int
	watched  []watched
	tuners   []func(other bool) error
	attempts []*attempt
}

type watched struct {
	policy resilience.StatusReporter
	check  func()
}

type call struct {
	plan
	ctx      context.Context
	cancel   context.CancelFunc
	runs     []*attempt // of the function, not of a fallback
	err      error
	returned time.Time // if through Hold
	panics   sync.Map  // those that were reported, by stack
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// An attempt is one run of the function or a fallback. It is also the value that
// the run returns, and its error.
type attempt struct {
	call   *call
	ctx    context.Context
	act    act
	marked atomic.Bool // as safe to repeat

	ended               time.Time
	panicked, gaveValue bool
	returned, released  bool
	sourceOpen          bool // of a stream, until its sequence returns
	discards            int
	discarded           time.Time
}

func (a *attempt) Error() string { return "attempt failed" }

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.faults.Store(fmt.Sprintf(format, args...), nil)
	}
}

// watch has check run, with mu held, whenever the library calls out.
func (w *world) watch(p resilience.StatusReporter, check func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watched = append(w.watched, watched{p, check})
}

// tunable has retune call tune. The other settings are never looser than the
// first, so the limits that are checked hold throughout.
func (w *world) tunable(tune func(other bool) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tuners = append(w.tuners, tune)
}

func (w *world) retune(other bool) {
	defer func() { // an observer or a callback may be told of the change
		p := recover()
		w.require(p == nil || p == errPlanned, "an unplanned panic: %v", p)
	}()
	w.mu.Lock()
	tuners := slices.Clone(w.tuners)
	w.mu.Unlock()
	for _, tune := range tuners {
		err := tune(other)
		w.require(err == nil, "retuning: %v", err)
	}
}

// checkLimits calls into every policy, so it also hangs if one of them holds a
// lock while user code runs.
func (w *world) checkLimits() {
	for _, p := range w.watched {
		p.check()
	}
}

// use is called by every callback, and panics if its fuse says so.
func (w *world) use(c callback) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkLimits()
	if w.uses[c]++; w.uses[c] == w.Fuses[c] {
		w.blown.Store(true)
		panic(errPlanned)
	}
}

// passesInUse counts the passes under which an attempt or a stream is running, or
// there is a value that Hold must keep alive.
func (w *world) passesInUse(match func(*pass) bool) int {
	inUse := make(map[*pass]bool)
	for _, a := range w.attempts {
		held := a.sourceOpen || a.call.Via.holds() && a.gaveValue && a.discards == 0 && !a.released && a.ctx.Err() == nil
		if !held && !a.ended.IsZero() {
			continue
		}
		passes, _ := a.ctx.Value(passesKey{}).([]*pass)
		for _, p := range passes {
			if match(p) {
				inUse[p] = true
			}
		}
	}
	return len(inUse)
}

func (w *world) fn(ctx context.Context) (*attempt, error) {
	a := w.begin(ctx, false)
	return w.perform(a, a.act)
}

func (w *world) begin(ctx context.Context, standIn bool) *attempt {
	w.clock.Advance(tick)
	w.mu.Lock()
	defer w.mu.Unlock()
	c := callOf(ctx)
	a := &attempt{call: c, ctx: ctx}
	if !standIn {
		w.checkRepeat(c)
		a.act = c.Attempts[min(len(c.runs), len(c.Attempts)-1)]
		c.runs = append(c.runs, a)
	}
	w.attempts = append(w.attempts, a)
	w.checkLimits()
	return a
}

func (w *world) perform(a *attempt, act act) (*attempt, error) {
	done := a.ctx.Done()
	if act.Deaf {
		done = nil
	}
	select {
	case <-time.After(act.Takes):
	case <-done:
		act.Then = "give up"
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkLimits()
	a.ended, a.act = time.Now(), act
	a.panicked = act.Then == "panic" || act.Then == "goexit"
	a.gaveValue = !a.panicked && act.Then != "fail empty"
	switch act.Then {
	case "succeed":
		return a, nil
	case "fail empty":
		return nil, a
	case "give up":
		return a, fmt.Errorf("%w: %w", a, a.ctx.Err())
	case "retry after":
		a.marked.Store(true)
		return a, resilience.RetryAfter(a, ms)
	case "permanent":
		return a, resilience.Permanent(a)
	case "expected":
		return a, resilience.Expected(a)
	case "trip":
		return a, resilience.Mark(a, resilience.Verdict{Outcome: resilience.TripNow})
	case "unknown":
		return a, resilience.RetryAfter(fmt.Errorf("%w: %w", resilience.ErrOutcomeUnknown, a), 0)
	case "panic":
		panic(errPlanned)
	case "goexit":
		runtime.Goexit()
	}
	return a, a
}

func (w *world) discard(a *attempt) {
	w.mu.Lock()
	a.discards++
	a.discarded = time.Now()
	w.mu.Unlock()
	w.use(inDiscard)
}

// lateHandler takes the late panics of calls that nobody observes.
type lateHandler struct{ slog.Handler }

func (lateHandler) Enabled(context.Context, slog.Level) bool { return true }

func (lateHandler) Handle(ctx context.Context, r slog.Record) error {
	for a := range r.Attrs {
		if c := callOf(ctx); c != nil && a.Key == "stack" {
			c.panics.Store(a.Value.String(), nil)
		}
	}
	return nil
}
