package hedge

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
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
	// EventWon reports that a hedge, and not the first attempt, gave the call its
	// answer. It has the same attributes.
	EventWon = "hedge.won"
)

// GaugeBudget is the name of the gauge of hedges that the budget has in hand.
const GaugeBudget = "hedge.budget"

// A Hedge is a policy that starts another attempt when one is slow. It is safe
// for concurrent use: calls share only the budget and the recent latencies.
type Hedge struct {
	config    atomic.Pointer[config]
	budget    budget
	latencies latencies
	err       error
}

// New returns a policy that hedges a call after delay, which must be above 0.
func New(delay time.Duration, opts ...Option) *Hedge {
	c := newConfig("New", delay, opts)
	h := &Hedge{err: check.Err("hedge", &c.problems)}
	h.config.Store(c)
	return h
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (h *Hedge) Err() error { return h.err }

// Reconfigure replaces the settings, for calls that start after it. An option
// that is left out returns to its default. The recent latencies stay, and so does
// what has been spent of the budget. With a bad argument, here or in [New], it
// changes nothing.
func (h *Hedge) Reconfigure(delay time.Duration, opts ...Option) error {
	c := newConfig("Reconfigure", delay, opts)
	err := cmp.Or(h.err, check.Err("hedge", &c.problems))
	if err == nil {
		h.config.Store(c)
	}
	return err
}

type attemptKey struct{}

// Attempt returns the number of the attempt that ctx was given to, by the
// innermost [Hedge]: 2 or more for a hedge, and 1 for the first attempt or outside
// any. To send a hedge to another replica, list a balancer after the Hedge.
func Attempt(ctx context.Context) int {
	if n, ok := ctx.Value(attemptKey{}).(int); ok {
		return n
	}
	return 1
}

// Run implements [resilience.Policy].
func (h *Hedge) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if h.err != nil {
		return resilience.Reject(h.err)
	}
	if Attempt(ctx) != 1 { // inside another Hedge's attempt, the count starts again
		ctx = context.WithValue(ctx, attemptKey{}, 1)
	}
	if !next.Idempotent() {
		return next.Run(ctx)
	}
	c := h.config.Load()
	if c.allowance != nil {
		h.budget.enter(c.allowance)
		defer h.budget.leave()
	}
	call := call{config: c, next: next, delay: h.delay(c), budget: &h.budget}
	start := time.Now()
	r := next.Race(ctx, func(race *resilience.Race) resilience.Result { return call.choose(ctx, race) })
	// Only answers are measured: a failure or a 429 can come much sooner. If a hedge
	// won, this is less than the first attempt would have taken. It is still above
	// the delay, which is all that the percentile depends on.
	if c.adaptive && r.Ran() && r.Kind() == resilience.KindAnswer {
		h.latencies.add(start, time.Now())
	}
	return r
}

func (h *Hedge) delay(c *config) time.Duration {
	if c.adaptive {
		return cmp.Or(h.latencies.threshold(), c.delay)
	}
	return c.delay
}

// Status implements [resilience.StatusReporter]. A hedge is degraded while its
// budget is below the reserve, for up to a minute after the last hedge.
func (h *Hedge) Status() resilience.Status {
	a := h.config.Load().allowance
	return resilience.Status{Degraded: h.err == nil && a != nil && h.budget.inHand(a) < a.reserve && h.budget.spentLately()}
}

// Gauges implements [resilience.GaugeReporter]. Without a budget there are none.
func (h *Hedge) Gauges() []resilience.Gauge {
	a := h.config.Load().allowance
	if h.err != nil || a == nil {
		return nil
	}
	return []resilience.Gauge{{Name: GaugeBudget, Value: int64(min(h.budget.inHand(a), 1<<62))}}
}

// Describe implements [resilience.Describer]. The state of an adaptive hedge is
// current_delay.
func (h *Hedge) Describe() resilience.Description {
	c := h.config.Load()
	d := resilience.Description{Kind: "hedge", Settings: []slog.Attr{slog.Duration("delay", c.delay), slog.Int("max_hedges", c.maxHedges)}}
	if a := c.allowance; a != nil {
		d.Settings = append(d.Settings, slog.Group("budget", "ratio", a.ratio, "reserve", a.reserve))
	}
	if c.adaptive {
		d.Settings = append(d.Settings, slog.Bool("adaptive", true))
		d.State = []slog.Attr{slog.Duration("current_delay", h.delay(c))}
	}
	return d
}
