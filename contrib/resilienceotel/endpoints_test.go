package resilienceotel_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
)

func TestEndpointsAreReportedApartFromThePipelinesBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first *circuit.Breaker
		providers := balance.New([]string{"db://app:hunter2@a", "https://b.test/hunter2"}, balance.WithFailover(),
			balance.WithEndpointPolicy(func(string) resilience.Policy {
				b := circuit.New(circuit.WithFailureThreshold(1))
				if first == nil {
					first = b
				}
				return b
			}))
		r := newRig(t, retry.New(retry.WithBackoff(retry.Constant(0))), providers, users(circuit.New()))
		time.Sleep(time.Minute) // so that one result is an endpoint's whole record
		for range 4 {
			_ = resilience.Do(t.Context(), func(ctx context.Context) error {
				if strings.HasPrefix(providers.Endpoint(ctx), "db") {
					return errDown
				}
				time.Sleep(20 * time.Millisecond)
				return nil
			}, r.Pipeline)
		}
		first.Reset()

		r.want("balance.share", "endpoint=#1 0.20", "endpoint=https://b.test 0.80")
		r.want("balance.latency", "endpoint=#1 0.00", "endpoint=https://b.test 0.02")
		r.want("balance.failure_rate", "endpoint=#1 0.99", "endpoint=https://b.test 0.00")
		r.want("balance.endpoints", "state=failing 1", "state=healthy 1", "state=set_aside 0")
		r.want("events", "event=balance.failing 1", "event=circuit.opened reason=failure_threshold 1", "event=circuit.reset reason=manual 1")
		r.want("circuit.state", "state=closed 1", "state=half_open 0", "state=open 0")
		r.want("circuit.transitions")
		r.want("rejections")
	})
}

func TestOnlyTheWorstEndpointsHaveSeriesHoweverManyComeAndGo(t *testing.T) {
	replicas := balance.New([]int{0}, balance.WithFailover(), balance.WithLabel(func(i int) string { return fmt.Sprint("pod-", i) }))
	r := newRig(t, replicas)
	for round := 1; round <= 3; round++ {
		worst := round*1000 + 999
		if err := replicas.SetEndpoints([]int{worst}); err != nil {
			t.Fatal(err)
		}
		r.call(errDown)
		var pods []int
		for i := range 1000 {
			pods = append(pods, round*1000+i)
		}
		if err := replicas.SetEndpoints(pods); err != nil {
			t.Fatal(err)
		}
		series := r.series("balance.share")
		equal(t, "series", len(series), 64)
		equal(t, "has the worst", slices.Contains(series, fmt.Sprintf("endpoint=pod-%d 1.00", worst)), true)
	}
}

func TestALabelThatCannotBeExportedIsReplaced(t *testing.T) {
	r := newRig(t, balance.New([]string{"\xff", strings.Repeat("x", 129)}, balance.WithLabel(func(s string) string { return s })))
	r.want("balance.share", "endpoint=_OTHER 0.00")
}
