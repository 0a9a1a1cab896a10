package resilienceotel_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
)

// gauges is a user's policy, of a type that cannot be a map's key.
type gauges []resilience.Gauge

func (g gauges) Gauges() []resilience.Gauge { return g }

func (gauges) Run(ctx context.Context, next resilience.Next) resilience.Result { return next.Run(ctx) }

func TestGaugesOfEveryPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mine := gauges{{Name: "cache.entries", Attrs: []slog.Attr{slog.String("tier", "hot")}, Value: 4}, {Name: "gauge", Value: 1}}
		r := newRig(t, bulkhead.New(2), ratelimit.New(1, 9), hedge.New(time.Hour), mine)
		for range 3 {
			go resilience.Do(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return nil }, r.Pipeline) //nolint:errcheck // only its permit matters
		}
		synctest.Wait()
		r.want("bulkhead.in_flight", "2")
		r.want("bulkhead.waiting", "1")
		r.want("bulkhead.limit", "2")
		r.want("ratelimit.available", "7")
		r.want("ratelimit.waiting", "0")
		r.want("hedge.budget", "10")
		r.want("gauge", "gauge=cache.entries tier=hot 4", "gauge=gauge 1")
	})
}

func TestKeysAreSummedAndASharedPolicyCountsOnce(t *testing.T) {
	shared := bulkhead.New(5)
	set := keyed.New(func(int) resilience.Policy {
		return users(shared, bulkhead.New(1), circuit.New(circuit.WithFailureThreshold(1), circuit.WithResetTimeout(time.Hour)))
	})
	r := newRig(t, shared, set)
	for key := range 1000 {
		err := errDown
		if key >= 300 {
			err = nil
		}
		_ = resilience.Do(set.WithKey(t.Context(), key), returning(err), r.Pipeline)
	}
	r.want("bulkhead.limit", "1005")
	r.want("circuit.state", "state=closed 700", "state=half_open 0", "state=open 300")
	r.want("circuit.transitions", "reason=failure_threshold state=open 300")
	r.want("keyed.usage", "1000")
	r.want("keyed.limit", "10000")
}

func TestCacheIsReported(t *testing.T) {
	r := newRig(t)
	names := cache.New[int, string](cache.WithName("users"), cache.WithStaleIfError(time.Hour),
		cache.WithWrapper(resilienceotel.Wrapper(resilienceotel.WithMeterProvider(r.provider))))
	for _, err := range []error{nil, errDown, resilience.Mark(errDown, resilience.Verdict{Outcome: resilience.Success, Retry: true})} {
		_, _ = names.Get(t.Context(), 1, func(context.Context) (string, error) { return "Ada", err })
	}
	r.want("events", "event=cache.stale reason=failed 2")
	r.want("calls", "outcome=failure 1", "outcome=success 1", "outcome=throttled 1")
	r.want("cache.entries", "1")
	r.want("cache.stale_entries", "1")
	r.want("cache.fetching", "0")
	equal(t, "has a limit", len(r.series("cache.limit")), 1)
	r.want("gauge")
}

func TestAdaptiveBulkheadShowsTheLimitInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(1000, bulkhead.WithAdaptive())
		r := newRig(t, b)
		workers := make(chan struct{}, 2) // which serve 40 calls a second
		work := func(ctx context.Context) error {
			workers <- struct{}{}
			time.Sleep(50 * time.Millisecond)
			<-workers
			return ctx.Err()
		}
		var calls sync.WaitGroup
		defer calls.Wait()
		for _, gap := range []time.Duration{50 * time.Millisecond, 10 * time.Millisecond} {
			for range 500 {
				calls.Go(func() { _ = resilience.Do(t.Context(), work, r.Pipeline) })
				time.Sleep(gap)
			}
		}
		synctest.Wait()
		equal(t, "has shrunk", b.Limit() < 1000, true)
		r.want("bulkhead.limit", strconv.Itoa(b.Limit()))
		equal(t, "was counted", slices.Contains(r.series("events"), "event=bulkhead.limit_changed reason=overloaded 1"), true)
	})
}
