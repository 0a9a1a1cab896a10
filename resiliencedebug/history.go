package resiliencedebug

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
)

// A history is what a pipeline's calls and events leave behind. It is both the
// outermost policy of that pipeline and its observer.
type history struct {
	traffic   traffic
	events    eventLog
	keys      keyLog
	rehearsal rehearsal
}

// Run implements [resilience.Policy]. It counts a stream when that ends.
func (h *history) Run(ctx context.Context, next resilience.Next) resilience.Result {
	faults, returned := h.rehearsal.faults.Load(), false
	defer func() {
		if !returned { // recovering would lose the panic's stack
			h.traffic.addTrouble(failed, "panic")
		}
	}()
	r := next.Run(ctx)
	returned = true

	stream := r.Flow()
	if stream == nil {
		h.count(r, faults)
		return r
	}
	h.traffic.streams.Add(1)
	stream.OnEnd(func(end resilience.Result) resilience.Result {
		if end.Kind() == resilience.KindInconclusive {
			h.traffic.add(served) // its reader cancelled it, which is how a watch ends
		} else {
			h.count(end, faults)
		}
		h.traffic.streams.Add(-1)
		return end
	})
	return r
}

// count goes by how the dependency fared, which a fallback does not change.
func (h *history) count(r resilience.Result, faultsBefore int64) {
	switch kind := r.Kind(); {
	case kind == resilience.KindAnswer:
		h.traffic.add(served)
	case kind != resilience.KindInconclusive:
		h.traffic.addTrouble(failed, errorType(r.Err))
		h.rehearsal.addFailure(faultsBefore)
	case errors.Is(r.Err, context.Canceled) || r.Ran() && r.Err != nil && !isRejection(r.Err):
		h.traffic.add(inconclusive)
	default:
		h.traffic.addTrouble(rejected, "")
	}
}

// isRejection reports whether the function's error is a rejection, from a call
// that it made itself.
func isRejection(err error) bool {
	return errors.Is(err, resilience.ErrShed) || errors.Is(err, circuit.ErrOpen)
}

// Observe implements [resilience.Observer]. It turns the event into text before
// it takes any lock, since that runs users' LogValue and ErrorType methods.
func (h *history) Observe(_ context.Context, e resilience.Event) {
	var keys []string
	var attrs []slog.Attr
	atEndpoint := false
	for _, a := range e.Attrs {
		atEndpoint = atEndpoint || a.Key == "endpoint"
		if a.Key == "key" || a.Key == "endpoint" {
			keys = append(keys, valueText(a.Value))
		} else {
			attrs = append(attrs, a)
		}
	}
	now := time.Now().UTC()
	v := eventView{
		Name: clean(e.Name), Level: e.Level, Message: clean(e.Message), Key: clean(strings.Join(keys, keySeparator)),
		Error: errorType(e.Err), Attrs: fieldsOf(attrs), Count: 1, First: now, Last: now, AtEndpoint: atEndpoint,
	}
	h.events.add(v)
	h.keys.add(v)
	if e.Name == chaos.EventInjected {
		h.rehearsal.addFault(now)
	}
	// A shadow breaker rejects nothing, and an endpoint's only sends the call elsewhere.
	if e.Name != circuit.EventRejected || !atEndpoint && !slices.ContainsFunc(attrs, slog.Bool("shadow", true).Equal) {
		h.traffic.addEvent(e.Name)
	}
}
