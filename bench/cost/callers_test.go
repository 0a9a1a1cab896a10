package cost

import (
	"context"

	"github.com/failsafe-go/failsafe-go"
	"github.com/sony/gobreaker/v2"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bench/internal/settings"
)

func ours(p resilience.Policy) caller {
	return func(ctx context.Context, fn function) (int, error) { return resilience.Execute(ctx, fn, p) }
}

// failsafeWithContext gives fn the execution's context, as a timeout requires.
func failsafeWithContext(e failsafe.Executor[int]) caller {
	return func(ctx context.Context, fn function) (int, error) {
		return e.WithContext(ctx).GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) })
	}
}

// failsafeAlone is the cheaper call, for a policy that makes no context.
func failsafeAlone(p failsafe.Policy[int]) caller {
	e := failsafe.With(p)
	return func(ctx context.Context, fn function) (int, error) {
		return e.Get(func() (int, error) { return fn(ctx) })
	}
}

func sony(s gobreaker.Settings) caller {
	breaker := gobreaker.NewCircuitBreaker[int](s)
	return func(ctx context.Context, fn function) (int, error) {
		return breaker.Execute(func() (int, error) { return fn(ctx) })
	}
}

var sonyConsecutive = gobreaker.Settings{
	ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= settings.Failures },
}
