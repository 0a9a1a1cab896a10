package hedge

import (
	"context"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

const (
	// EventStarted reports a hedge. Its attributes are attempt, which is 2 for
	// a call's first hedge, and delay.
	EventStarted = "hedge.started"
	// EventSkipped reports a hedge that the budget did not allow, with the same
	// attributes.
	EventSkipped = "hedge.skipped"
)

// GaugeBudget is the name of the gauge of hedges that the budget has in hand.
const GaugeBudget = "hedge.budget"

// A Hedge is a policy that starts another attempt when one is slow. It is safe
// for concurrent use: calls share only the budget.
type Hedge struct {
	config
	delay time.Duration
	err   error
}

type config struct {
	maxHedges int
	budget    *budget // nil for none
	problems  check.Problems
}

// An Option configures a [Hedge]. A nil Option does nothing.
type Option func(*config)

// WithMaxHedges sets how many attempts may follow the first, each one delay
// after the last. The default is 1, and n must be at least 1.
func WithMaxHedges(n int) Option {
	return func(c *config) {
		check.Require(&c.problems, n >= 1, "WithMaxHedges", n, "at least 1")
		c.maxHedges = n
	}
}

// WithBudget makes each call earn ratio of a hedge, on top of reserve hedges in
// hand at the start. A long healthy spell saves up no more than reserve, and
// the share of the calls that are in flight together. The default is 0.1 and
// 10. The ratio must be finite and 0 or more, and reserve at least 1.
func WithBudget(ratio float64, reserve int) Option {
	return func(c *config) {
		check.Require(&c.problems, check.Finite(ratio) && ratio >= 0, "WithBudget ratio", ratio, "finite, and 0 or more")
		check.Require(&c.problems, reserve >= 1, "WithBudget reserve", reserve, "at least 1")
		c.budget = newBudget(ratio, reserve)
	}
}

// WithoutBudget hedges every slow call, however many there are.
func WithoutBudget() Option { return func(c *config) { c.budget = nil } }

// New returns a policy that hedges a call after delay, which must be above 0.
func New(delay time.Duration, opts ...Option) *Hedge {
	h := &Hedge{config: config{maxHedges: 1, budget: newBudget(0.1, 10)}, delay: delay}
	check.Require(&h.problems, delay > 0, "New", delay, "above 0")
	check.Apply(&h.config, opts)
	h.err = check.Err("hedge", &h.problems)
	return h
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (h *Hedge) Err() error { return h.err }

// Run implements [resilience.Policy].
func (h *Hedge) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if h.err != nil {
		return resilience.Reject(h.err)
	}
	if !next.Idempotent() {
		return next.Run(ctx)
	}
	if h.budget != nil {
		h.budget.enter()
		defer h.budget.leave()
	}
	return next.Race(ctx, func(race *resilience.Race) resilience.Result { return h.choose(ctx, next, race) })
}

// choose does not return just because ctx has ended: only the attempts' results
// say whether that was the dependency's fault.
func (h *Hedge) choose(ctx context.Context, next resilience.Next, race *resilience.Race) resilience.Result {
	timer := time.NewTimer(h.delay)
	defer timer.Stop()
	due := timer.C
	var best standing
	race.Start()
	for started, ended := 1, 0; ended < started; {
		r, ok := race.Wait(due)
		switch {
		case !ok && h.mayHedge(ctx, next, started+1):
			race.Start()
			if started++; started <= h.maxHedges {
				timer.Reset(h.delay)
			}
		case !ok: // the timer stays spent
		case wins(r):
			best.result.Discard()
			return r
		default:
			ended++
			if ended < started {
				r.Discard() // a running attempt may be waiting for what it holds
			}
			best.add(ctx, r)
			if r.Verdict().After > 0 {
				due = nil // the dependency asked for a pause
			}
		}
	}
	return best.result
}

// mayHedge pays for a hedge and reports it. It asks again whether the call is
// idempotent, which a policy further in may have settled since the start.
func (h *Hedge) mayHedge(ctx context.Context, next resilience.Next, attempt int) bool {
	if ctx.Err() != nil || !next.Idempotent() {
		return false
	}
	ok := h.budget == nil || h.budget.withdraw()
	if next.Observed() {
		e := resilience.Event{Name: EventStarted, Level: slog.LevelDebug, Message: "hedge started"}
		if !ok {
			e = resilience.Event{Name: EventSkipped, Level: slog.LevelInfo, Message: "hedge skipped: the budget is empty"}
		}
		e.Attrs = []slog.Attr{slog.Int("attempt", attempt), slog.Duration("delay", h.delay)}
		next.Emit(ctx, e)
	}
	return ok
}

// Status implements [resilience.StatusReporter]. A hedge is degraded while its
// budget is below the reserve.
func (h *Hedge) Status() resilience.Status {
	return resilience.Status{Degraded: h.err == nil && h.budget != nil && h.budget.inHand() < h.budget.reserve}
}

// Gauges implements [resilience.GaugeReporter]. Without a budget there are none.
func (h *Hedge) Gauges() []resilience.Gauge {
	if h.err != nil || h.budget == nil {
		return nil
	}
	return []resilience.Gauge{{Name: GaugeBudget, Value: int64(min(h.budget.inHand(), 1<<62))}}
}
