package resiliencedebug_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/standard"
)

func TestOneDeadEndpointDegradesItsPipelineAndAllFailIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breakers := make(map[string]*circuit.Breaker)
		replicas := balance.New([]string{"db://app:hunter2@a", "db://app:hunter2@b", "db://app:hunter2@c"},
			balance.WithEndpointPolicy(func(e string) resilience.Policy {
				breakers[e] = circuit.New(circuit.WithFailureThreshold(1))
				return breakers[e]
			}))
		h, p := watch(t, standard.New("db", time.Second, resilience.WithPolicies(replicas)))
		call(t.Context(), 500, func(ctx context.Context) error {
			if strings.HasSuffix(replicas.Endpoint(ctx), "b") {
				return testkit.ErrBoom
			}
			time.Sleep(20 * time.Millisecond)
			return nil
		}, p)

		got := first(t, h)
		testkit.Equal(t, "health", []string{got.Health, got.Policies[1].Status}, []string{"degraded", "closed"})
		testkit.Equal(t, "endpoints", keyNames(got), []string{"#2", "#1", "#3"})
		wantText(t, got.Summary+got.Actions[0], "all served", "#2 — Circuit open")
		testkit.Equal(t, "counts", got.Actions[1:], []string{"In the last 30s: retried 1 attempt."})
		testkit.Equal(t, "has a since", got.Since.IsZero(), false)
		dead, a, c := got.Keys.Listed[0].Endpoint, got.Keys.Listed[1].Endpoint, got.Keys.Listed[2].Endpoint
		if dead.FailureRate == 0 || a.FailureRate != 0 || math.Abs(a.Share+c.Share-1) > 0.01 || a.Latency.Round(10*time.Millisecond) != 20*time.Millisecond {
			t.Errorf("got %+v", got.Keys.Listed)
		}
		wantText(t, get(t, h, ""), "3 endpoints", "<span>endpoint</span> #2", "<span>failures</span> 0.0%")
		if strings.Contains(get(t, h, "")+get(t, h, "format=json"), "hunter2") {
			t.Error("an endpoint's secret is shown")
		}

		for _, b := range breakers {
			b.ForceOpen()
		}
		testkit.Equal(t, "with every circuit open", first(t, h).Health, "failing")
	})
}

func TestTheWorstOfAThousandEndpointsAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := make([]int, 1000)
		for i := range all {
			all[i] = i
		}
		replicas := balance.New(all, balance.WithLabel(func(i int) string { return fmt.Sprint("pod-", i) }))
		h, p := watch(t, replicas)
		var calls sync.WaitGroup
		for range 5000 { // at once, so that every endpoint gets some
			calls.Go(func() {
				call(t.Context(), 1, func(ctx context.Context) error {
					time.Sleep(20 * time.Millisecond)
					switch replicas.Endpoint(ctx) {
					case 700:
						return testkit.ErrBoom
					case 800:
						time.Sleep(time.Second)
					}
					return nil
				}, p)
			})
		}
		calls.Wait()
		got := first(t, h)
		testkit.Equal(t, "total and listed", []int{got.Keys.Total, len(got.Keys.Listed)}, []int{1000, 20})
		testkit.Equal(t, "the worst", keyNames(got)[:2], []string{"pod-700", "pod-800"})
	})
}

func TestAFailingEndpointIsNamedUntilItIsNoLongerUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		providers := balance.New([]string{"http://main.test", "http://standby.test"}, balance.WithFailover(),
			balance.WithEndpointPolicy(func(string) resilience.Policy { return resilience.MustNew() }))
		h, p := watch(t, providers)
		call(t.Context(), 50, testkit.Fail, p)
		wantText(t, strings.Join(first(t, h).Actions, "|"), "http://standby.test — Endpoint failing")

		time.Sleep(time.Minute)
		for range 400 {
			call(t.Context(), 1, testkit.Succeed, p)
			time.Sleep(time.Second)
		}
		testkit.Equal(t, "health", first(t, h).Health, "healthy")
	})
}
