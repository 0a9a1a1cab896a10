package resiliencedebug_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func failsAtFirst(ctx context.Context) error {
	if retry.Attempt(ctx) == 1 {
		return testkit.ErrBoom
	}
	return nil
}

func TestDiagnosis(t *testing.T) {
	type policies = []resilience.Policy
	type calls = func(context.Context, resilience.Policy)
	mixed := func(good, bad int, fail func(context.Context) error) calls {
		return func(ctx context.Context, p resilience.Policy) {
			call(ctx, good, testkit.Succeed, p)
			call(ctx, bad, fail, p)
		}
	}
	then := func(before calls, d time.Duration, after calls) calls {
		return func(ctx context.Context, p resilience.Policy) { before(ctx, p); time.Sleep(d); after(ctx, p) }
	}
	none := mixed(0, 0, nil)
	forced := func(force func(*circuit.Breaker)) func() policies {
		return func() policies { b := circuit.New(); force(b); return policies{b} }
	}
	for name, tc := range map[string]struct {
		policies func() policies
		calls    calls
		want     string // health, summary and actions
	}{
		"no calls":        {nil, none, "idle|No calls in the last 5m."},
		"a stray failure": {nil, mixed(1999, 1, testkit.Fail), "healthy|<1% failed, >99% served, of 2,000 calls in the last 30s."},
		"expected errors": {nil, mixed(0, 1, testkit.Return(sql.ErrNoRows)), "healthy|1 call in the last 30s, all served."},
		"some failures":   {nil, mixed(97, 3, testkit.Fail), "degraded|3% failed, 97% served, of 100 calls in the last 30s.|No policy has reported stepping in."},
		"throttled":       {nil, mixed(0, 2, testkit.Return(resilience.Mark(resilience.ErrThrottled, resilience.Verdict{Outcome: resilience.Success}))), "failing|100% failed, of 2 calls in the last 30s.|No policy has reported stepping in."},
		"seldom called":   {nil, then(mixed(0, 1, testkit.Fail), time.Minute, none), "failing|100% failed, of 1 call in the last 5m.|No policy has reported stepping in."},
		"long ago":        {nil, then(mixed(0, 9, testkit.Fail), 5*time.Minute, none), "idle|No calls in the last 5m."},
		"recovered": {nil, then(mixed(0, 15, testkit.Fail), 15*time.Second, mixed(5, 0, nil)),
			"healthy|5 calls in the last 15s, all served.|Recovered after 1s of trouble."},
		"recovered, and seldom called": {nil, then(then(mixed(0, 15, testkit.Fail), time.Minute, mixed(1, 0, nil)), time.Minute, none),
			"healthy|1 call in the last 2m, all served.|Recovered after 1s of trouble."},
		"a lucky run": {nil, then(mixed(15, 15, testkit.Fail), 15*time.Second, mixed(5, 0, nil)),
			"degraded|43% failed, 57% served, of 35 calls in the last 30s.|No policy has reported stepping in."},
		"shares that round up": {nil, mixed(7, 1, testkit.Fail), "degraded|13% failed, 87% served, of 8 calls in the last 30s.|No policy has reported stepping in."},
		"callers leave": {nil, func(ctx context.Context, p resilience.Policy) {
			for range 3 {
				ctx, cancel := context.WithCancel(ctx)
				time.AfterFunc(time.Second, cancel)
				call(ctx, 1, testkit.Hang, p)
			}
		}, "degraded|100% inconclusive, of 3 calls in the last 30s.|No policy has reported stepping in."},
		"rejected in a nested call": {nil, mixed(0, 1, testkit.Return(resilience.Reject(circuit.ErrOpen).Err)),
			"failing|100% rejected, of 1 call in the last 30s.|No policy has reported stepping in."},
		"a panic": {nil, func(ctx context.Context, p resilience.Policy) {
			testkit.Panic(func() { call(ctx, 1, func(context.Context) error { panic("bug") }, p) })
		}, "failing|100% failed, of 1 call in the last 30s.|No policy has reported stepping in."},
		"hidden by retries": {func() policies { return policies{retry.New()} }, mixed(6, 4, failsAtFirst),
			"degraded|10 calls in the last 30s, all served, some only by retrying.|In the last 30s: retried 4 attempts."},
		"hidden by a fallback": {func() policies {
			return policies{fallback.Value(struct{}{}), ratelimit.New(1, 1, ratelimit.WithMaxWait(0))}
		}, mixed(0, 2, testkit.Fail),
			"failing|50% failed, 50% rejected, of 2 calls in the last 30s.|In the last 30s: shed 1 call at the rate limit, answered 2 calls with a fallback."},
		"throttled, behind a fallback": {func() policies { return policies{fallback.Value(struct{}{})} },
			mixed(0, 2, testkit.Return(resilience.Mark(testkit.ErrBoom, resilience.Verdict{Outcome: resilience.TripNow}))),
			"failing|100% failed, of 2 calls in the last 30s.|In the last 30s: answered 2 calls with a fallback."},
		"open": {func() policies { return policies{circuit.New()} }, then(mixed(94, 6, testkit.Fail), 18*time.Second, none),
			"failing|5% failed, 1% rejected, 94% served, of 100 calls in the last 30s.|Circuit open: rejecting calls, next probe in 12s.|In the last 30s: rejected 1 call at the circuit."},
		"half-open": {func() policies { return policies{circuit.New()} }, then(mixed(0, 5, testkit.Fail), time.Hour, none),
			"degraded|No calls in the last 5m.|Circuit half-open: trying some calls to see if it is back."},
		"adaptive": {func() policies { return policies{circuit.New(circuit.WithAdaptive())} }, mixed(0, 20, testkit.Fail),
			"failing|50% failed, 50% rejected, of 20 calls in the last 30s.|Circuit open: rejecting calls, next probe within 1s.|In the last 30s: rejected 10 calls at the circuit."},
		"shadow": {func() policies { return policies{circuit.New(circuit.WithShadow())} }, mixed(93, 7, testkit.Fail),
			"degraded|7% failed, 93% served, of 100 calls in the last 30s.|Circuit in shadow mode: it would be rejecting calls."},
		"forced open":   {forced((*circuit.Breaker).ForceOpen), none, "failing|No calls in the last 5m.|Circuit forced open until it is reset: rejecting every call."},
		"forced closed": {forced(func(b *circuit.Breaker) { _ = b.ForceClosedFor(time.Hour) }), none, "degraded|No calls in the last 5m.|Circuit forced closed for another 1h: every call goes through."},
		"store down": {func() policies {
			return policies{shared{circuit.New(), false}}
		}, none, "degraded|No calls in the last 5m.|The fleet's store cannot be reached: this process decides alone."},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var list policies
				if tc.policies != nil {
					list = tc.policies()
				}
				h, p := watch(t, list...)
				tc.calls(t.Context(), p)
				got := first(t, h)
				testkit.Equal(t, "diagnosis", strings.Join(append([]string{got.Health, got.Summary}, got.Actions...), "|"), tc.want)
			})
		})
	}
}

func TestTroubledPipelinesComeFirst(t *testing.T) {
	h := resiliencedebug.New()
	add(t, h, "a idle")
	for name, failures := range map[string]int{"b healthy": 0, "c healthy": 0, "d degraded": 4, "e failing": 40} {
		p := add(t, h, name)
		call(t.Context(), 10, testkit.Succeed, p)
		call(t.Context(), failures, testkit.Fail, p)
	}
	for _, name := range []string{"a rehearsal", "z rehearsal"} {
		faults := chaos.New()
		faults.Enable(time.Hour)
		defer faults.Disable()
		add(t, h, name, faults)
	}
	testkit.Equal(t, "order", each(search(t, h, ""), func(p pipeline) string { return p.Name }),
		[]string{"e failing", "d degraded", "a rehearsal", "z rehearsal", "b healthy", "c healthy", "a idle"})
	wantText(t, get(t, h, ""), "4 of 7 pipelines in trouble", "<title>(4) e failing")
}

func TestSinceIsWhenThisTroubleBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t)
		// phase makes ten calls a second, and returns when it began.
		phase := func(d time.Duration, failures int) time.Time {
			start := time.Now()
			for time.Since(start) < d {
				call(t.Context(), 10-failures, testkit.Succeed, p)
				call(t.Context(), failures, testkit.Fail, p)
				time.Sleep(time.Second)
			}
			return start
		}
		expect := func(health string, since time.Time) {
			t.Helper()
			if got := first(t, h); got.Health != health || !got.Since.Equal(since) {
				t.Errorf("got %s since %v, want %s since %v", got.Health, got.Since, health, since)
			}
		}
		phase(20*time.Second, 10)
		phase(62*time.Second, 0)
		expect("healthy", time.Time{})

		flaky := phase(598*time.Second, 1) // longer than the chart
		expect("degraded", flaky)
		expect("failing", phase(10*time.Minute, 10))

		time.Sleep(time.Hour)
		decline := phase(time.Minute, 1)
		phase(time.Minute, 10)
		expect("failing", decline)
	})
}

func TestAnOpenCircuitKeepsItsSinceUntilItCloses(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *circuit.Breaker, resilience.Policy){
		"by probes": func(t *testing.T, _ *circuit.Breaker, p resilience.Policy) { call(t.Context(), 5, testkit.Succeed, p) },
		"by hand":   func(_ *testing.T, b *circuit.Breaker, _ resilience.Policy) { b.Reset() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				breaker := circuit.New()
				h, p := watch(t, breaker)
				for range 2 {
					opened := time.Now()
					call(t.Context(), 5, testkit.Fail, p)
					time.Sleep(time.Hour)
					call(t.Context(), 1, testkit.Fail, p) // a probe
					time.Sleep(time.Hour)
					testkit.Equal(t, "since", first(t, h).Since, opened)
					end(t, breaker, p)
					time.Sleep(time.Hour)
				}
			})
		})
	}
}

func TestARehearsalIsLabelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faults := chaos.New(chaos.WithErrors(1, testkit.ErrBoom))
		h, p := watch(t, faults)
		faults.Enable(time.Minute)
		call(t.Context(), 2, testkit.Succeed, p)
		got := first(t, h)
		testkit.Equal(t, "rehearsal", got.Rehearsal, true)
		testkit.Equal(t, "actions", got.Actions, []string{"Chaos is on: faults are being injected on purpose.", "In the last 30s: injected 2 faults."})
	})
}

func TestWhatARehearsalLeavesBehindIsLabelledUntilACallReallyFails(t *testing.T) {
	for name, fault := range map[string]chaos.Option{"errors": chaos.WithErrors(1, testkit.ErrBoom), "latency": chaos.WithLatency(1, time.Hour)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				faults := chaos.New(fault)
				h, p := watch(t, timeout.New(time.Second), circuit.New(), faults)
				faults.Enable(time.Minute)
				call(t.Context(), 5, testkit.Succeed, p)
				faults.Disable()
				time.Sleep(10 * time.Second)
				call(t.Context(), 5, testkit.Succeed, p) // the circuit is still open
				wantText(t, get(t, h, ""), "in trouble, from a rehearsal", "db failing (rehearsal)", "faults that a rehearsal injected")

				time.Sleep(time.Minute)
				call(t.Context(), 1, testkit.Fail, p)
				got := first(t, h)
				testkit.Equal(t, "health and rehearsal", []any{got.Health, got.Rehearsal}, []any{"failing", false})
			})
		})
	}
}

func TestAShortRecoveryIsInTheHeadlineAndStartsSinceAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t)
		add(t, h, "other")
		phase := func(seconds int, fn func(context.Context) error) {
			for range seconds {
				time.Sleep(time.Second)
				call(t.Context(), 10, fn, p)
			}
		}
		phase(61, testkit.Fail)
		mended := time.Now()
		phase(12, testkit.Succeed)
		got := first(t, h)
		testkit.Equal(t, "after the outage", []any{got.Health, got.Since, got.Recovered, got.Actions},
			[]any{"healthy", time.Time{}, mended, []string{"Recovered after 1m of trouble."}})
		wantText(t, get(t, h, ""), "<title>db recovered", "db recovered 12s ago</span></h1>")

		relapse := time.Now().Add(time.Second)
		phase(12, testkit.Fail)
		got = first(t, h)
		testkit.Equal(t, "after the relapse", []any{got.Health, got.Since, got.Recovered}, []any{"failing", relapse, time.Time{}})

		phase(300, testkit.Succeed)
		testkit.Equal(t, "recovered, long after", first(t, h).Recovered, time.Time{})
	})
}

func TestHealthIsSteadyWhileProbesFail(t *testing.T) {
	for name, mode := range map[string]circuit.Option{"classic": nil, "adaptive": circuit.WithAdaptive()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				set := keyed.New(func(int) resilience.Policy { return circuit.New(mode) })
				h, p := watch(t, set)
				ctx := set.WithKey(t.Context(), 1)
				call(ctx, 20, testkit.Fail, p)
				expect := func(context.Context) error {
					testkit.Equal(t, "the key's health", first(t, h).Keys.Listed[0].Health, "failing")
					return testkit.ErrBoom
				}
				for range 3 {
					time.Sleep(40 * time.Second)
					_ = expect(ctx)         // waiting for a probe
					call(ctx, 1, expect, p) // during one
					_ = expect(ctx)         // and after it
				}
			})
		})
	}
}

func TestAForcedClosedCircuitNamesNoTimeToRetry(t *testing.T) {
	breaker := circuit.New()
	h, _ := watch(t, breaker)
	_ = breaker.ForceClosedFor(time.Hour)
	testkit.Equal(t, "retry_after", first(t, h).Policies[0].State["retry_after"], nil)
}

// A settingsFile is a policy as a registry's pipelines have one.
type settingsFile struct {
	*resilience.Pipeline
	since time.Time
	err   error
}

func (f *settingsFile) SettingsError() (time.Time, error) { return f.since, f.err }

func TestARefusedSettingsFileIsShownOnceWhateverTheSearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := &settingsFile{resilience.MustNew(), time.Now(), errors.New("line 3: <timeout>\x00" + strings.Repeat("\nmore", 6))}
		h, _ := watch(t, file)
		add(t, h, "other", file)
		time.Sleep(time.Minute)
		wantText(t, get(t, h, "q=nothing"), "<title>Settings refused", "for <b>1m</b>, since 00:00:00", `line 3: &lt;timeout&gt;\x00`)
		wantText(t, get(t, h, "format=json"), `"settings_errors":[{"since":"2000-01-01T00:00:00Z","cause":"line 3:`, `more\nand 2 more lines"}]`)

		file.err = nil
		if page := get(t, h, "") + get(t, h, "format=json"); strings.Contains(page, "line 3") || strings.Contains(page, "Settings refused") {
			t.Error("the error is still shown")
		}
	})
}

func TestTheChartHasABarForEveryFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t)
		call(t.Context(), 7, testkit.Succeed, p) // falls off the left
		time.Sleep(5 * time.Second)
		start := time.Now()
		call(t.Context(), 100, testkit.Succeed, p)
		time.Sleep(295 * time.Second)
		call(t.Context(), 50, testkit.Fail, p)

		got := first(t, h).Calls
		testkit.Equal(t, "start", got.Start, start)
		testkit.Equal(t, "counts", []int{len(got.Served), total(got.Served), got.Served[0], got.Failed[59]}, []int{60, 100, 100, 50})
		wantText(t, get(t, h, ""), "peak 20/s", `class="served" d="M0 60.0h4v-60.0h-4z"`, `class="failed" d="M295 60.0h4v-30.0h-4z"`)
	})
}
