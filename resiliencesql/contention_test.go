package resiliencesql_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
)

// deadlocks are the ways to make a call whose first attempt deadlocks.
var deadlocks = map[string]func(*testing.T, resilience.Policy) error{
	"Read": func(t *testing.T, p resilience.Policy) error {
		_, err := resiliencesql.Read(t.Context(), func(context.Context) (int, error) { return 0, errDeadlock }, p)
		return err
	},
	"Write": func(t *testing.T, p resilience.Policy) error {
		_, err := resiliencesql.Write(t.Context(), func(context.Context) (int, error) { return 0, errDeadlock }, p)
		return err
	},
	"Exec": func(t *testing.T, p resilience.Policy) error {
		db, _ := open(t, faults{"exec": errDeadlock})
		return writers["Exec"](t.Context(), db, p)
	},
	"Tx's commit": func(t *testing.T, p resilience.Policy) error {
		db, _ := open(t, faults{"commit": errDeadlock})
		return writers["Tx"](t.Context(), db, p)
	},
	"Transact": func(t *testing.T, p resilience.Policy) error {
		_, pool := open(t, faults{"exec": errDeadlock})
		_, err := resiliencesql.Transact(t.Context(), pool.Begin, update, p)
		return err
	},
	"injected": func(t *testing.T, p resilience.Policy) error {
		db, _ := open(t, nil)
		return writers["Tx"](t.Context(), db, inOrder(p, inject(errDeadlock, false)))
	},
	"an enclosing call": func(t *testing.T, p resilience.Policy) error {
		return resilience.Do(t.Context(), func(ctx context.Context) error {
			_, err := resiliencesql.Read(ctx, func(context.Context) (int, error) { return 0, errDeadlock }, retries())
			return err
		}, p)
	},
}

func TestDeadlocksAreContentionAndOpenNoBreaker(t *testing.T) {
	for name, call := range deadlocks {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				classic, adaptive := circuit.New(circuit.WithFailureThreshold(1)), circuit.New(circuit.WithAdaptive())
				var kind resilience.Kind
				record := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
					r := next.Run(ctx)
					kind = r.Kind()
					return r
				})
				for i := range 50 {
					err := call(t, inOrder(classic, adaptive, record))
					if !errors.Is(err, errDeadlock) || errors.Is(err, resilience.ErrThrottled) || kind != resilience.KindContention {
						t.Fatalf("call %d is %v: %v", i+1, kind, err)
					}
				}
			})
		})
	}
}

func TestFallbackAppliesAfterDeadlocks(t *testing.T) {
	v, err := resiliencesql.Read(t.Context(), func(context.Context) (int, error) { return 0, errDeadlock },
		fallback.New(func(context.Context, error) (int, error) { return 7, nil }), retries())
	testkit.Matches(t, err, nil)
	testkit.Equal(t, "value", v, 7)
}
