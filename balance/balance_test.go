package balance_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/policytest"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
)

var abc = []string{"a", "b", "c"}

func named() balance.Option { return balance.WithLabel(func(e string) string { return e }) }

func quickRetry() resilience.Policy {
	return retry.New(retry.WithBackoff(retry.Constant(0)), retry.WithoutBudget())
}

// visit makes one call, whose attempts get the endpoint's error from errs. It
// returns the endpoints that they went to.
func visit(ctx context.Context, b *balance.Balancer[string], errs map[string]error, outer ...resilience.Policy) (visited string, err error) {
	err = resilience.Do(ctx, func(ctx context.Context) error {
		visited += b.Endpoint(ctx)
		return errs[b.Endpoint(ctx)]
	}, append(outer, b)...)
	return visited, err
}

func breakers(b *balance.Balancer[string]) (all []*circuit.Breaker) {
	for _, p := range b.Policies() {
		all = append(all, p.(*circuit.Breaker))
	}
	return all
}

func TestPolicy(t *testing.T) {
	for _, order := range []balance.Option{nil, balance.WithFailover()} {
		policytest.Run(t, func(*testing.T) resilience.Policy { return balance.New(abc, order) })
	}
}

func TestRetriesGoToEndpointsNotYetTried(t *testing.T) {
	down := map[string]error{"a": testkit.ErrBoom, "b": testkit.ErrBoom, "c": testkit.ErrBoom}
	for range 20 {
		visited, _ := visit(t.Context(), balance.New(abc), down, quickRetry())
		testkit.Equal(t, visited, string(slices.Sorted(slices.Values([]byte(visited)))), "abc")
	}
	visited, _ := visit(t.Context(), balance.New(abc, balance.WithFailover()), down, quickRetry())
	testkit.Equal(t, "with failover", visited, "abc")
	visited, _ = visit(t.Context(), balance.New(abc, balance.WithFailover()), down)
	testkit.Equal(t, "with no retry", visited, "a")
}

func TestQuickCallsInTurnAreSpread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls := balance.New([]time.Duration{100 * time.Microsecond, 200 * time.Microsecond, 300 * time.Microsecond}), map[time.Duration]int{}
		for range 600 {
			_ = resilience.Do(t.Context(), func(ctx context.Context) error {
				calls[b.Endpoint(ctx)]++
				time.Sleep(b.Endpoint(ctx))
				return nil
			}, b)
		}
		if len(calls) != 3 || slices.Min(slices.Collect(maps.Values(calls))) < 120 {
			t.Errorf("calls: %v", calls)
		}
	})
}

func TestHedgeGoesToAnotherEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New(abc, balance.WithFailover())
		got, _ := resilience.Execute(t.Context(), func(ctx context.Context) (string, error) {
			if b.Endpoint(ctx) == "a" {
				return "", testkit.Hang(ctx)
			}
			return b.Endpoint(ctx), nil
		}, hedge.New(time.Second), b)
		testkit.Equal(t, "answer from", got, "b")
	})
}

func TestEndpointThatRejectsIsSkippedEvenForAWrite(t *testing.T) {
	b := balance.New(abc, balance.WithFailover())
	breakers(b)[0].ForceOpen()
	breakers(b)[1].ForceOpen()
	visited, err := visit(t.Context(), b, nil, resilience.NotIdempotent())
	testkit.Equal(t, "visited", fmt.Sprint(visited, err), "c<nil>")
}

func TestWhenAllRejectTheErrorSaysWhenTheFirstIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New(abc)
		breakers(b)[0].ForceOpen()
		_ = breakers(b)[1].ForceOpenFor(time.Minute)
		_ = breakers(b)[2].ForceOpenFor(time.Hour)
		for range 5 {
			visited, err := visit(t.Context(), b, nil, quickRetry())
			testkit.Equal(t, "call", visited+err.Error(), "balance: every endpoint rejected the call: circuit: forced open for another 1m0s")
			testkit.Matches(t, err, circuit.ErrOpen)
		}
		breakers(b)[2].Reset() // long before it said
		visited, _ := visit(t.Context(), b, nil)
		testkit.Equal(t, "after a reset", visited, "c")
	})
}

func TestRejectionFromFurtherInIsNotTriedOnEveryEndpoint(t *testing.T) {
	asked := 0
	refuse := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result {
		asked++
		return resilience.Reject(resilience.ErrShed)
	})
	err := resilience.Do(t.Context(), testkit.Succeed, balance.New(abc), refuse)
	testkit.Equal(t, "asked, error", fmt.Sprint(asked, " ", err), "1 resilience: load shed")
}

// The function may have done something before its own call was rejected.
func TestRejectionOutOfTheFunctionIsNotRetriedButMovesLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, open := balance.New(abc, balance.WithFailover()), map[string]error{"a": resilience.Reject(circuit.ErrOpen).Err}
		var all []string
		for range 6 {
			visited, _ := visit(t.Context(), b, open, quickRetry())
			all = append(all, visited)
		}
		testkit.Equal(t, "visited", all, []string{"a", "a", "a", "a", "b", "b"})
	})
}

func TestLongCallFromBeforeAFaultDoesNotDelayRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New(abc, balance.WithFailover())
		go resilience.Do(t.Context(), testkit.Hang, b) //nolint:errcheck // it ends with the test
		synctest.Wait()
		for range 10 {
			_, _ = visit(t.Context(), b, map[string]error{"a": testkit.ErrBoom})
		}
		time.Sleep(5 * time.Second)
		visited, _ := visit(t.Context(), b, nil)
		testkit.Equal(t, "visited", visited, "a")
	})
}

func TestCallersWhoLeaveAndHedgesThatLoseBlameNoEndpoint(t *testing.T) {
	for name, p := range map[string]resilience.Policy{"callers": resilience.MustNew(), "hedges": hedge.New(30*time.Millisecond, hedge.WithoutBudget())} {
		synctest.Test(t, func(t *testing.T) {
			b := balance.New(abc[:2], balance.WithFailover())
			for i := range 200 {
				ctx, leave := context.WithCancel(t.Context())
				if name == "callers" {
					time.AfterFunc(150*time.Millisecond, leave)
				}
				takes := map[bool]time.Duration{true: 200 * time.Millisecond, false: 20 * time.Millisecond}[i%5 == 0]
				_ = resilience.Do(ctx, func(ctx context.Context) error { return clock.System().Sleep(ctx, takes) }, p, b)
				leave()
			}
			testkit.Equal(t, name, []float64{b.Snapshot()[0].FailureRate, b.Snapshot()[1].FailureRate}, []float64{0, 0})
		})
	}
}

func TestRetryWaitsOnlyIfNoEndpointIsFree(t *testing.T) {
	wait := func(d time.Duration) error { return resilience.Throttled(testkit.ErrBoom, d) }
	trip := func(d time.Duration) error {
		return resilience.Mark(testkit.ErrBoom, resilience.Verdict{Outcome: resilience.TripNow, Retry: true, After: d})
	}
	for name, tc := range map[string]struct {
		errs map[string]error
		want string
	}{
		"one asks for a wait": {map[string]error{"a": wait(time.Hour)}, "ab 0s closed"},
		"one trips":           {map[string]error{"a": trip(0)}, "ab 0s closed"},
		"both ask":            {map[string]error{"a": wait(3 * time.Second), "b": wait(9 * time.Second)}, "aba 3s closed"},
		"both trip":           {map[string]error{"a": trip(3 * time.Second), "b": trip(0)}, "ab 0s open"},
	} {
		synctest.Test(t, func(t *testing.T) {
			outer, start := circuit.New(), time.Now()
			visited, _ := visit(t.Context(), balance.New(abc[:2], balance.WithFailover()), tc.errs, outer, quickRetry())
			testkit.Equal(t, name, fmt.Sprint(visited, " ", time.Since(start), " ", outer.State()), tc.want)
		})
	}
}

func TestEndpointIsSetAsideForAsLongAsItAsksWithinReason(t *testing.T) {
	for asked, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 100 * time.Hour: 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var events testkit.Recorder
			b := balance.New(abc, balance.WithFailover(), named())
			_, _ = visit(t.Context(), b, map[string]error{"a": resilience.Throttled(testkit.ErrBoom, asked)}, events.Around())
			testkit.Equal(t, "event", fmt.Sprint(events.Names(), events.Events()[0].Attrs), fmt.Sprintf("[balance.set_aside] [retry_after=%v endpoint=a]", want))
			time.Sleep(want - time.Second)
			testkit.Equal(t, "state", b.Snapshot()[0].State, balance.SetAside)
			before, _ := visit(t.Context(), b, nil)
			time.Sleep(time.Second)
			after, _ := visit(t.Context(), b, nil)
			testkit.Equal(t, "visited", before+after, "ba")
		})
	}
}

func TestEndpointsMayHaveQuotasOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New(abc, balance.WithFailover(), balance.WithEndpointPolicy(func(string) resilience.Policy {
			return ratelimit.New(1, 2, ratelimit.WithMaxWait(0))
		}))
		var all string
		for range 6 {
			visited, _ := visit(t.Context(), b, nil)
			all += visited
		}
		testkit.Equal(t, "visited", all, "aabbcc")
		_, err := visit(t.Context(), b, nil)
		testkit.Matches(t, err, resilience.ErrShed)
	})
}

func TestSetEndpointsUnderTrafficLosesNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New([]int{0, 1, 2})
		p := standard.New("", time.Second, resilience.WithPolicies(b))
		var oldest atomic.Int64
		var calls sync.WaitGroup
		for i := range 1000 {
			if n := i / 10; i%10 == 0 {
				testkit.Equal(t, "error", b.SetEndpoints([]int{n, n + 1, n + 2}), nil)
				oldest.Store(int64(n))
			}
			calls.Go(func() {
				err := resilience.Do(t.Context(), func(ctx context.Context) error {
					if e := b.Endpoint(ctx); e < int(oldest.Load()) {
						t.Errorf("a call went to %d, which was removed", e)
					}
					time.Sleep(50 * time.Millisecond)
					return nil
				}, p)
				testkit.Equal(t, "error", err, nil)
			})
			time.Sleep(time.Millisecond)
		}
		calls.Wait()
	})
}

func TestEndpointsThatStayKeepTheirState(t *testing.T) {
	b := balance.New([]string{"a", "b", "a"})
	breakers(b)[0].ForceOpen()
	testkit.Equal(t, "error", b.SetEndpoints([]string{"c", "a", "c"}), nil)
	testkit.Equal(t, "an empty list", fmt.Sprint(b.SetEndpoints(nil)), "balance: the list of endpoints is empty")
	var got []string
	for label, p := range b.Keyed() {
		got = append(got, fmt.Sprint(label, " ", p.(*circuit.Breaker).State()))
	}
	testkit.Equal(t, "endpoints", got, []string{"#3 closed", "#1 open"})
}

func TestNewEndpointThatHangsDoesNotGetAWholeBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := balance.New(abc[:2])
		call := func() {
			_ = resilience.Do(t.Context(), func(context.Context) error { time.Sleep(20 * time.Millisecond); return nil }, b)
		}
		call()
		_ = b.SetEndpoints(abc)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(call)
		}
		synctest.Wait()
		if n := b.Snapshot()[2].InFlight; n > 50 {
			t.Errorf("it got %d of 100 calls", n)
		}
		calls.Wait()
	})
}

func TestBadArguments(t *testing.T) {
	for want, b := range map[string]*balance.Balancer[string]{
		"balance: the list of endpoints is empty":                                  balance.New[string](nil),
		"balance: WithLabel(nil): must be non-nil":                                 balance.New(abc, balance.WithLabel[string](nil)),
		"balance: WithEndpointPolicy(nil): must be non-nil":                        balance.New(abc, balance.WithEndpointPolicy[string](nil)),
		"balance: WithLabel(a func(int) string): must be a func(string) string":    balance.New(abc, balance.WithLabel(func(int) string { return "" })),
		"balance: the policy of endpoint #1: bulkhead: New(0): must be at least 1": balance.New(abc, balance.WithEndpointPolicy(func(string) resilience.Policy { return bulkhead.New(0) })),
	} {
		_, err := visit(t.Context(), b, nil)
		testkit.Equal(t, "errors", []string{fmt.Sprint(b.Err()), fmt.Sprint(err), fmt.Sprint(b.SetEndpoints(abc))}, []string{want, want, want})
	}
	testkit.Equal(t, "a map", fmt.Sprint(balance.New([]any{1, map[int]int{}}).Err()),
		"balance: the endpoint at index 1, a map[int]int, cannot be compared: list a pointer to it")
	value, _ := testkit.Panic(func() { balance.New(abc).Endpoint(t.Context()) })
	testkit.Equal(t, "panic", fmt.Sprint(value)[:47], "balance: Endpoint was called outside an attempt")
}

func TestLabelsShowAddressesAndNoSecrets(t *testing.T) {
	var labels []string
	for _, e := range balance.New([]any{
		"https://10.0.0.7:8443/v1?key=secret", "10.0.0.8:5432", netip.MustParseAddr("::1"),
		"sk-secret", "postgres://db/secret", "https://user:1/secret@host", &struct{ key string }{"secret"},
		"10.0.0.9", "https://10.0.0.7:8443/v2",
	}).Snapshot() {
		labels = append(labels, e.Label)
	}
	testkit.Equal(t, "labels", labels, []string{"https://10.0.0.7:8443", "10.0.0.8:5432", "::1", "#4", "#5", "#6", "#7", "10.0.0.9", "https://10.0.0.7:8443#9"})
}

func TestFailingEndpointIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events testkit.Recorder
		b := balance.New(abc[:2], balance.WithFailover(), named())
		p := events.Around(quickRetry(), b)
		run := func(fault error) {
			for range 200 {
				_ = resilience.Do(t.Context(), func(ctx context.Context) error {
					if time.Sleep(50 * time.Millisecond); b.Endpoint(ctx) == "a" {
						return fault
					}
					return nil
				}, p)
			}
		}
		run(testkit.ErrBoom)
		first, second := b.Snapshot()[0], b.Snapshot()[1]
		if first.State != balance.Failing || first.Share > 0.1 || first.FailureRate < 0.5 || second.Latency != 50*time.Millisecond || second.Share < 0.9 {
			t.Errorf("snapshot: %+v", b.Snapshot())
		}
		testkit.Equal(t, "gauges", fmt.Sprint(b.Gauges()),
			"[{balance.endpoints [state=healthy] 1} {balance.endpoints [state=failing] 1} {balance.endpoints [state=set_aside] 0}]")
		testkit.Equal(t, "description", fmt.Sprint(b.Describe()), "{balance [failover=true] [endpoints=2]}")
		run(nil)
		breakers(b)[1].ForceOpen()

		var got []string
		for _, e := range events.Events() {
			if e.Name != retry.EventScheduled {
				got = append(got, fmt.Sprint(e.Name, e.Attrs))
			}
		}
		testkit.Equal(t, "events", got, []string{"balance.failing[endpoint=a]", "balance.recovered[endpoint=a]", "circuit.forced_open[from=closed endpoint=b]"})
	})
}

func TestAnswersAndContentionAreNoFailures(t *testing.T) {
	contended := resilience.ProposeKind(func(err error, _ bool) (resilience.Verdict, resilience.Kind) {
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
	})
	for _, err := range []error{resilience.Expected(testkit.ErrBoom), errors.New("deadlock")} {
		b := balance.New(abc, balance.WithFailover())
		for range 50 {
			visited, _ := visit(t.Context(), b, map[string]error{"a": err}, contended)
			testkit.Equal(t, "visited", visited, "a")
		}
	}
}

func BenchmarkChoose(b *testing.B) {
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint(n, " endpoints"), func(b *testing.B) {
			endpoints := make([]int, n)
			for i := range endpoints {
				endpoints[i] = i
			}
			balancer := balance.New(endpoints)
			fn := func(ctx context.Context) error {
				if balancer.Endpoint(ctx)%10 == 0 { // one in ten is down
					return testkit.ErrBoom
				}
				return nil
			}
			b.ReportAllocs()
			for b.Loop() {
				_ = resilience.Do(b.Context(), fn, balancer)
			}
		})
	}
}
