package bulkhead

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/errs"
)

// adaptive connects a controller to the clock and to events.
type adaptive struct {
	controller
	origin time.Time // of the controller's time

	// What the last event said.
	reportedLimit    int
	reportedShedding bool
}

func newAdaptive() *adaptive {
	a := &adaptive{origin: time.Now()}
	a.wallOffset = time.Duration(a.origin.UnixNano())
	return a
}

// clock reads only the monotonic clock, which costs half as much as time.Now.
func (a *adaptive) clock() time.Duration { return time.Since(a.origin) }

// news returns what has changed since it last returned true.
func (a *adaptive) news() (c change, changed bool) {
	switch limit := a.steadyLimit(); {
	case a.overloaded() && !a.reportedShedding:
		c = change{limit, "overloaded", "bulkhead is shedding load", slog.LevelWarn}
	case !a.overloaded() && a.reportedShedding:
		c = change{limit, "recovered", "bulkhead stopped shedding load", slog.LevelInfo}
	case a.overloaded() && limit != a.reportedLimit:
		c = change{limit, "adjusted", "bulkhead adjusted its limit", slog.LevelDebug}
	default:
		return c, false
	}
	a.reportedLimit, a.reportedShedding = c.limit, a.overloaded()
	// The wall clock may have been set since the origin was read.
	a.wallOffset = time.Duration(time.Now().UnixNano()) - a.clock()
	return c, true
}

// endingOf says what r tells about the dependency's latency.
func endingOf(ctx context.Context, r resilience.Result) ending {
	switch kind := r.Kind(); {
	case !r.Ran() || kind == resilience.KindThrottled || kind == resilience.KindContention:
		return unmeasured
	case kind == resilience.KindAnswer:
		return answered
	case ctx.Err() != nil && kind == resilience.KindInconclusive, errors.Is(ctx.Err(), context.Canceled):
		return canceled // or its caller's deadline was too short to say anything
	case ctx.Err() != nil || errs.Timeout(r.Err):
		return timedOut
	}
	return unmeasured
}
