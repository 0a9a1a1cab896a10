package bulkhead

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/resilience/resilience"
)

const (
	// EventRejected reports a call that got no permit. Its attributes are
	// max_concurrent and reason: full (it was not allowed to wait), queue_full,
	// wait_exceeded, or deadline (its context expired in the queue). An adaptive
	// bulkhead adds limit, the limit in force.
	EventRejected = "bulkhead.rejected"
	// EventLimitChanged reports an adaptive bulkhead's limit. Its attributes are
	// limit, max_concurrent and reason: overloaded (it has begun to shed load),
	// adjusted (each change after that, at the debug level), or recovered (it
	// has stopped, and the limit is the ceiling again).
	EventLimitChanged = "bulkhead.limit_changed"
)

// A change is what an EventLimitChanged says.
type change struct {
	limit           int
	reason, message string
	level           slog.Level
}

// The names of a bulkhead's gauges.
const (
	GaugeInFlight = "bulkhead.in_flight"
	GaugeWaiting  = "bulkhead.waiting"
	GaugeLimit    = "bulkhead.limit"
)

func (b *Bulkhead) reportRejection(ctx context.Context, next resilience.Next, err *rejectedError) {
	if !next.Observed() || errors.Is(err, context.Canceled) {
		return
	}
	c := b.permits.config.Load()
	attrs := []slog.Attr{slog.Int("max_concurrent", c.maxConcurrent), slog.String("reason", string(err.reason))}
	if c.adaptive {
		attrs = append(attrs, slog.Int("limit", err.limit))
	}
	next.Emit(ctx, resilience.Event{Name: EventRejected, Level: slog.LevelWarn, Message: "bulkhead rejected a call", Err: err, Attrs: attrs})
}

func (b *Bulkhead) reportChange(ctx context.Context, next resilience.Next, c change) {
	if !next.Observed() {
		return
	}
	e := resilience.Event{Name: EventLimitChanged, Level: c.level, Message: c.message, Attrs: []slog.Attr{
		slog.Int("limit", c.limit), slog.Int("max_concurrent", b.permits.config.Load().maxConcurrent), slog.String("reason", c.reason),
	}}
	if c.level == slog.LevelDebug {
		next.Emit(ctx, e)
	} else {
		next.EmitTransition(ctx, e)
	}
}

// Status implements [resilience.StatusReporter]. A bulkhead is busy while a
// permit is held. An adaptive one is degraded while it remembers an overload.
func (b *Bulkhead) Status() resilience.Status {
	c, _ := b.permits.snapshot()
	return resilience.Status{Busy: b.InFlight() > 0, Degraded: c.overloaded()}
}

// Gauges implements [resilience.GaugeReporter].
func (b *Bulkhead) Gauges() []resilience.Gauge {
	return []resilience.Gauge{
		{Name: GaugeInFlight, Value: int64(b.InFlight())},
		{Name: GaugeWaiting, Value: int64(b.Waiting())},
		{Name: GaugeLimit, Value: int64(b.Limit())},
	}
}

// Describe implements [resilience.Describer]. The settings are max_concurrent,
// adaptive, max_queue, and max_wait if it was set. An adaptive bulkhead's state
// is shedding and, once it has measured them, unloaded_latency and throughput
// (answers a second).
func (b *Bulkhead) Describe() resilience.Description {
	c := b.permits.config.Load()
	d := resilience.Description{Kind: "bulkhead", Settings: []slog.Attr{
		slog.Int("max_concurrent", c.maxConcurrent), slog.Int("max_queue", c.maxQueue),
	}}
	if c.adaptive {
		d.Settings = append(d.Settings, slog.Bool("adaptive", true))
	}
	if c.maxWait != nil {
		d.Settings = append(d.Settings, slog.Duration("max_wait", *c.maxWait))
	}
	if state, ok := b.permits.snapshot(); ok {
		d.State = []slog.Attr{slog.Bool("shedding", state.overloaded())}
		if state.unloaded > 0 {
			d.State = append(d.State,
				slog.Duration("unloaded_latency", seconds(state.unloaded).Round(time.Microsecond)),
				slog.Float64("throughput", math.Round(10*state.throughput)/10))
		}
	}
	return d
}
