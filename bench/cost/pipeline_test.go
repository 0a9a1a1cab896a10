package cost

import (
	"context"
	"testing"

	"github.com/cenkalti/backoff/v5"
	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	fstimeout "github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/semaphore"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var (
	allFour = []contender{
		{"resilience", func() caller { return ours(pipeline(nil)) }},
		{"failsafe-go", func() caller { return failsafeFour(nil) }},
		{"assembled", assembled},
	}
	withFloor = append([]contender{{"context", func() caller { return bareTimeout }}}, allFour...)
)

func pipeline(extra resilience.Option) *resilience.Pipeline {
	return resilience.MustNew(extra, resilience.WithPolicies(
		timeout.New(settings.Timeout),
		circuit.New(circuit.WithFailureThreshold(settings.Failures)),
		bulkhead.New(settings.Permits),
		retry.New(retry.WithMaxAttempts(settings.Attempts)),
	))
}

// failsafeFour calls heard, if there is one, for the events that an observer of ours gets.
func failsafeFour(heard func()) caller {
	limit := fstimeout.NewBuilder[int](settings.Timeout)
	breaker := circuitbreaker.NewBuilder[int]().WithFailureThreshold(settings.Failures)
	permits := fsbulkhead.NewBuilder[int](settings.Permits)
	retries := retrypolicy.NewBuilder[int]().WithMaxAttempts(settings.Attempts)
	if heard != nil {
		limit.OnTimeoutExceeded(func(failsafe.ExecutionDoneEvent[int]) { heard() })
		breaker.OnStateChanged(func(circuitbreaker.StateChangedEvent) { heard() })
		permits.OnFull(func(failsafe.ExecutionEvent[int]) { heard() })
		retries.OnRetryScheduled(func(failsafe.ExecutionScheduledEvent[int]) { heard() })
		retries.OnRetriesExceeded(func(failsafe.ExecutionEvent[int]) { heard() })
	}
	return failsafeWithContext(failsafe.With[int](limit.Build(), breaker.Build(), permits.Build(), retries.Build()))
}

func assembled() caller {
	breaker := gobreaker.NewCircuitBreaker[int](sonyConsecutive)
	permits := semaphore.NewWeighted(settings.Permits)
	tries := backoff.WithMaxTries(settings.Attempts)
	return func(ctx context.Context, fn function) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
		defer cancel()
		return breaker.Execute(func() (int, error) {
			if err := permits.Acquire(ctx, 1); err != nil {
				return 0, err
			}
			defer permits.Release(1)
			return backoff.Retry(ctx, func() (int, error) { return fn(ctx) }, tries)
		})
	}
}

func bareTimeout(ctx context.Context, fn function) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
	defer cancel()
	return fn(ctx)
}

// A call that succeeds cannot show that the policies are there.
func TestAllFourPoliciesArePresent(t *testing.T) {
	for _, c := range allFour {
		t.Run(c.lib, func(t *testing.T) {
			settings.Verify(t, func() sim.Guard {
				call := c.build()
				return func(ctx context.Context, fn func(context.Context) error) error {
					_, err := call(ctx, func(ctx context.Context) (int, error) { return 0, fn(ctx) })
					return err
				}
			})
		})
	}
}

func BenchmarkAllFour(b *testing.B) { each(b, withFloor, successes) }

// A request's context can be cancelled, so each timeout registers with it.
func BenchmarkAllFourCancelable(b *testing.B) {
	each(b, withFloor, func(b *testing.B, call caller) {
		var c counter
		loop(b.Context(), b, call, c.succeed)
		c.expect(b, 1)
	})
}

func BenchmarkObserved(b *testing.B) {
	var events int
	observer := resilience.ObserverFunc(func(context.Context, resilience.Event) { events++ })
	each(b, []contender{
		{"resilience", func() caller { return ours(pipeline(resilience.WithObserver(observer))) }},
		{"failsafe-go", func() caller { return failsafeFour(func() { events++ }) }},
	}, func(b *testing.B, call caller) {
		successes(b, call)
		events = 0
		if _, err := call(background, new(counter).failThenSucceed); err != nil || events == 0 {
			b.Fatalf("a retried call returned %v, and %d events were heard", err, events)
		}
	})
}
