package resilienceotel_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/retry"
)

func emitting(event func() resilience.Event) resilience.Policy {
	return resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		next.Emit(ctx, event())
		return next.Run(ctx)
	})
}

func TestSeriesAreBoundedWhateverPoliciesReport(t *testing.T) {
	var n atomic.Int64
	id := func() string { return strconv.FormatInt(n.Add(1), 10) }
	var byName, byAttr gauges
	for range 200 {
		byName = append(byName, resilience.Gauge{Name: id(), Value: 1})
		byAttr = append(byAttr, resilience.Gauge{Name: "mine", Attrs: []slog.Attr{slog.String("id", id())}, Value: 1})
	}
	tests := map[string]struct {
		policy           resilience.Policy
		metric, overflow string
	}{
		"event names": {emitting(func() resilience.Event { return resilience.Event{Name: id()} }), "events", "event=_OTHER 136"},
		"policies":    {emitting(func() resilience.Event { return resilience.Event{Name: id() + ".rejected"} }), "rejections", "policy=_OTHER 136"},
		"reasons": {emitting(func() resilience.Event {
			return resilience.Event{Name: "mine", Attrs: []slog.Attr{slog.String("reason", id())}}
		}), "events", "event=_OTHER 136"},
		"error types":      {users(), "calls", "error.type=_OTHER outcome=failure 136"},
		"gauge names":      {byName, "gauge", "gauge=_OTHER 136"},
		"gauge attributes": {byAttr, "gauge", "gauge=_OTHER 136"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, tt.policy)
			var calls sync.WaitGroup
			for range 200 {
				calls.Go(func() { r.call(namedError(id())) })
			}
			calls.Wait()
			series := r.series(tt.metric)
			equal(t, "series", len(series), 65)
			equal(t, "has "+tt.overflow, slices.Contains(series, tt.overflow), true)

			_ = resilience.Do(t.Context(), returning(errDown), r.Pipeline, retry.New(retry.WithMaxAttempts(1)))
			equal(t, "still names the library's events", slices.Contains(r.series("events"), "event=retry.giving_up reason=exhausted 1"), true)
		})
	}
}

func TestLongOrMalformedValuesAreNotExported(t *testing.T) {
	r := newRig(t)
	r.call(namedError(strings.Repeat("x", 129)))
	r.call(namedError("\xff"))
	r.want("calls", "error.type=_OTHER outcome=failure 2")
}
