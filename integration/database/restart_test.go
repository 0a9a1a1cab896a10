package database_test

import (
	"context"
	"database/sql"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
)

func (e engine) control(t *testing.T, action string) {
	t.Helper()
	if out, err := exec.Command("../../scripts/databases", action, e.server).CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", action, e.server, err, out)
	}
}

// It stops the servers that the other tests use, so it is not parallel.
func TestRestartOpensTheBreakerAndThenClosesIt(t *testing.T) {
	each(t, andNative(servers), func(t *testing.T, d database) {
		now := clock.NewFake(time.Now())
		var states []circuit.State
		breaker := circuit.New(circuit.WithFailureThreshold(3), circuit.WithResetTimeout(time.Minute), circuit.WithClock(now),
			circuit.WithOnStateChange(func(_, to circuit.State) { states = append(states, to) }))
		var seen outcomes
		write := func() error {
			seen = nil
			_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
				if d.native { // the pool whose connection the transaction below loses
					_, err := d.pool.Exec(ctx, d.sql(incrementFirst), marker)
					return nil, err
				}
				return d.increment(ctx, d, 1)
			}, breaker, retries(), &seen)
			return err
		}
		check(t, write())

		// The server goes away in the middle of a transaction.
		t.Cleanup(func() { d.control(t, "start") })
		seen = nil
		_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
			_, err := d.increment(ctx, tx, 1)
			check(t, err)
			d.control(t, "stop")
			return d.increment(ctx, tx, 2)
		}, breaker, retries(), &seen)
		seen.want(t, err, "failed", "failure failure failure")

		// A refused write was certainly not applied, so it is retried.
		for range 2 {
			if err := write(); !errors.Is(err, retry.ErrExhausted) || errors.Is(err, resiliencesql.ErrOutcomeUnknown) {
				t.Errorf("while the server is down: %v", err)
			}
		}
		d.control(t, "start")
		if err := write(); !errors.Is(err, circuit.ErrOpen) {
			t.Errorf("before the reset timeout: %v", err)
		}
		now.Advance(time.Minute)
		check(t, write())

		if diff := cmp.Diff([]circuit.State{circuit.Open, circuit.HalfOpen, circuit.Closed}, states); diff != "" {
			t.Errorf("states (-want +got):\n%s", diff)
		}
		d = d.at(t, d.addr) // with no connection from before the restart
		d.wantCounter(t, 1, 2)
		d.wantCounter(t, 2, 0)
	})
}
