package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

type (
	function = func(context.Context) (string, error)
	words    = cache.Cache[string, string]
)

func give(v string) function { return slowly(0, v, nil) }

func fail(err error) function { return slowly(0, "", err) }

func slowly(d time.Duration, v string, err error) function {
	return func(ctx context.Context) (string, error) {
		if err := clock.System().Sleep(ctx, d); err != nil {
			return "", err
		}
		return v, err
	}
}

// primed returns a cache in which k has the value old, which is a minute old
// and so stale.
func primed(t *testing.T, opts ...cache.Option) *words {
	t.Helper()
	c := cache.New[string, string](append([]cache.Option{cache.WithTTL(time.Minute), cache.WithStaleIfError(time.Hour)}, opts...)...)
	expect(t, c, give("old"), "old")
	time.Sleep(time.Minute)
	return c
}

func expect(t *testing.T, c *words, fn function, want string, policies ...resilience.Policy) {
	t.Helper()
	if got, err := c.Get(t.Context(), "k", fn, policies...); got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func expectNoEntry(t *testing.T, c *words) {
	t.Helper()
	if got, err := c.Get(t.Context(), "k", fail(testkit.ErrBoom)); err != testkit.ErrBoom {
		t.Errorf("got %q, %v; want the function's error", got, err)
	}
}

func gauge(r resilience.GaugeReporter, name string) int64 {
	for _, g := range r.Gauges() {
		if g.Name == name {
			return g.Value
		}
	}
	return -1
}

func TestValueIsFreshThenStaleThenGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cache.New[string, string](cache.WithTTL(time.Minute), cache.WithStaleIfError(time.Hour))
		expect(t, c, give("old"), "old")
		for _, step := range []struct {
			pass time.Duration
			want cache.Entry[string]
			err  error
		}{
			{time.Minute - 1, cache.Entry[string]{Value: "old", Age: time.Minute - 1}, nil},
			{1, cache.Entry[string]{Value: "old", Age: time.Minute, Stale: true, Cause: testkit.ErrBoom}, nil},
			{time.Hour, cache.Entry[string]{Value: "old", Age: time.Hour + time.Minute, Stale: true, Cause: testkit.ErrBoom}, nil},
			{1, cache.Entry[string]{}, testkit.ErrBoom},
		} {
			time.Sleep(step.pass)
			if got, err := c.GetEntry(t.Context(), "k", fail(testkit.ErrBoom)); got != step.want || err != step.err {
				t.Errorf("got %+v, %v; want %+v, %v", got, err, step.want, step.err)
			}
		}
		testkit.Equal(t, "entries", gauge(c, cache.GaugeEntries), 0)
	})
}

func TestZeroTTLAlwaysFetches(t *testing.T) {
	c := cache.New[string, string](cache.WithStaleIfError(math.MaxInt64))
	expect(t, c, give("a"), "a")
	expect(t, c, give("b"), "b")
	expect(t, c, fail(testkit.ErrBoom), "b")
}

func TestWithoutOptionsNothingIsKept(t *testing.T) {
	c := cache.New[string, string]()
	expect(t, c, give("a"), "a")
	testkit.Equal(t, "entries", gauge(c, cache.GaugeEntries), 0)
	expectNoEntry(t, c)
}

func TestWhichErrorsGetTheStaleValue(t *testing.T) {
	notNow := resilience.Mark(testkit.ErrBoom, resilience.Verdict{Outcome: resilience.Ignored, Retry: true})
	reject := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { return resilience.Reject(testkit.ErrBoom) })
	classify := resilience.MustNew(resilience.WithClassifier(func(error, resilience.Verdict) resilience.Verdict {
		return resilience.Verdict{Outcome: resilience.Ignored}
	}))
	deadlock := resilience.ProposeKind(func(error, bool) (resilience.Verdict, resilience.Kind) {
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
	})
	none := resilience.MustNew()
	for name, tc := range map[string]struct {
		fn          function
		policy      resilience.Policy
		stale, kept bool
	}{
		"failure":                 {fail(testkit.ErrBoom), none, true, true},
		"rejection":               {give("new"), reject, true, true},
		"timeout":                 {slowly(time.Hour, "new", nil), timeout.New(time.Second), true, true},
		"not now":                 {fail(notNow), none, true, true},
		"not now, after retry":    {fail(notNow), retry.New(), true, true},
		"contention":              {fail(testkit.ErrBoom), deadlock, true, true},
		"contention, after retry": {fail(testkit.ErrBoom), resilience.MustNew(resilience.WithPolicies(deadlock, retry.New())), true, true},
		"expected":                {fail(resilience.Expected(testkit.ErrBoom)), none, false, false},
		"no rows":                 {fail(sql.ErrNoRows), none, false, false},
		"expected by a pipeline":  {fail(testkit.ErrBoom), classify, false, false},
		"unknown outcome":         {fail(resilience.ErrOutcomeUnknown), none, false, true},
		"nil policy":              {give("new"), nil, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := primed(t)
				got, err := c.GetEntry(t.Context(), "k", tc.fn, tc.policy)
				if got.Stale != tc.stale || (err == nil) != tc.stale || (got.Value == "old") != tc.stale {
					t.Errorf("got %+v, %v", got, err)
				}
				testkit.Equal(t, "kept", gauge(c, cache.GaugeEntries) == 1, tc.kept)
			})
		})
	}
}

func TestBreakerLearnsOfFailuresThatCallersAreSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, breaker := primed(t), circuit.New()
		for range 6 {
			expect(t, c, fail(testkit.ErrBoom), "old", breaker)
		}
		got, _ := c.GetEntry(t.Context(), "k", give("new"), breaker)
		testkit.Matches(t, got.Cause, circuit.ErrOpen)
	})
}

func TestStandInOfAFallbackIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		expect(t, c, fail(testkit.ErrBoom), "default", fallback.Value("default"))
		expect(t, c, fail(testkit.ErrBoom), "old")
		expect(t, c, fail(sql.ErrNoRows), "default", fallback.Value("default", fallback.WithExpectedErrors()))
		expectNoEntry(t, c)
	})
}

func TestNotNowBehindAFallbackKeepsTheEntry(t *testing.T) {
	for _, outcome := range []resilience.Outcome{resilience.Success, resilience.Ignored} {
		for _, attempts := range []int{1, 2} {
			synctest.Test(t, func(t *testing.T) {
				c, notNow := primed(t), resilience.Mark(testkit.ErrBoom, resilience.Verdict{Outcome: outcome, Retry: true})
				expect(t, c, fail(notNow), "default", fallback.Value("default"), retry.New(retry.WithMaxAttempts(attempts)))
				expect(t, c, fail(testkit.ErrBoom), "old")
			})
		}
	}
}

func TestLeastRecentlyUsedIsEvicted(t *testing.T) {
	c := cache.New[string, string](cache.WithTTL(time.Hour), cache.WithMaxEntries(2))
	var got []string
	for i, key := range []string{"a", "b", "a", "c", "a", "b"} {
		v, _ := c.Get(t.Context(), key, give(key+string(rune('0'+i))))
		got = append(got, v)
	}
	testkit.Equal(t, "values", got, []string{"a0", "b1", "a0", "c3", "a0", "b5"})
}

var thorough = flag.Bool("thorough", false, "measure memory with a million keys")

func TestManyKeysLeaveMemoryFlat(t *testing.T) {
	limit, keys := 500, 10_000
	if *thorough {
		limit, keys = 10_000, 1_000_000
	}
	c := cache.New[int, int](cache.WithTTL(time.Hour), cache.WithMaxEntries(limit))
	fill := func(from, to int) int64 {
		for key := from; key < to; key++ {
			if _, err := c.Get(context.Background(), key, func(context.Context) (int, error) { return key, nil }); err != nil {
				t.Fatal(err)
			}
		}
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, after := fill(0, 2*limit), fill(2*limit, keys)
	t.Logf("%d KiB after %d keys, %d KiB after %d", before>>10, 2*limit, after>>10, keys)
	if after-before > 256<<10 {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
	testkit.Equal(t, "entries", gauge(c, cache.GaugeEntries), int64(limit))
	testkit.Equal(t, "default limit", gauge(cache.New[int, int](), cache.GaugeLimit), 10_000)
}

func TestFreshValueAllocatesNothing(t *testing.T) {
	c, fn, policy := cache.New[string, string](cache.WithTTL(time.Hour)), give("a"), retry.New()
	ctx := t.Context()
	testkit.Equal(t, "allocations", testing.AllocsPerRun(100, func() { _, _ = c.Get(ctx, "k", fn, policy) }), 0)
}

type secret string

func (secret) LogValue() slog.Value { return slog.StringValue("hidden") }

func TestOperatorsAreToldOfStaleValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var own, outer testkit.Recorder
		var log strings.Builder
		var wrapped *resilience.Pipeline
		c := cache.New[secret, string](cache.WithName("users"), cache.WithStaleIfError(time.Hour), cache.WithStaleIfSlow(time.Second),
			cache.WithObserver(&own), cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			cache.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
				wrapped = p
				return outer.Around(p), nil
			}))
		get := func(fn function) { _, _ = c.Get(t.Context(), "token", fn) }
		get(give("old"))
		time.Sleep(time.Minute)
		for range 2 {
			get(fail(testkit.ErrBoom))
		}

		line := "WARN cache.stale key=hidden age=1m0s reason=failed"
		testkit.Equal(t, "events", own.Lines(), []string{line, line})
		testkit.Equal(t, "wrapper's events", outer.Lines(), own.Lines())
		testkit.Equal(t, "outcomes", outer.Outcomes(), []resilience.Outcome{resilience.Success, resilience.Failure, resilience.Failure})
		if strings.Count(log.String(), "event=cache.stale pipeline=users key=hidden") != 1 {
			t.Errorf("want one line, got:\n%s", &log)
		}
		shown := wrapped.Policies()[0]
		testkit.Equal(t, "stale entries", gauge(shown.(resilience.GaugeReporter), cache.GaugeStaleEntries), 1)
		testkit.Equal(t, "status", wrapped.Status(), resilience.Status{Degraded: true})
		d := shown.(resilience.Describer).Describe()
		testkit.Equal(t, "description", d.Kind+slog.GroupValue(d.Settings...).String(),
			"cache[ttl=0s stale_if_error=1h0m0s fetch_timeout=1m0s max_entries=10000 stale_if_slow=1s]")

		get(give("new"))
		testkit.Equal(t, "stale entries afterwards", gauge(c, cache.GaugeStaleEntries), 0)
	})
}

func TestKeyThatIsNotAskedForAgainStopsCountingAsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		expect(t, c, fail(testkit.ErrBoom), "old")
		time.Sleep(time.Hour)
		testkit.Equal(t, "while it can be served", gauge(c, cache.GaugeStaleEntries), 1)
		time.Sleep(time.Second)
		testkit.Equal(t, "afterwards", gauge(c, cache.GaugeStaleEntries), 0)
	})
}

func TestBadOptionsRejectEveryCall(t *testing.T) {
	wrapper := func(err error) cache.Option {
		return cache.WithWrapper(func(*resilience.Pipeline) (*resilience.Pipeline, error) { return nil, err })
	}
	for want, opt := range map[string]cache.Option{
		"WithTTL(-1ns): must be 0 or more":                        cache.WithTTL(-1),
		"WithStaleIfError(-1ns)":                                  cache.WithStaleIfError(-1),
		"WithStaleIfSlow(0s): must be used with WithStaleIfError": cache.WithStaleIfSlow(0),
		"WithFetchTimeout(0s)":                                    cache.WithFetchTimeout(0),
		"WithMaxEntries(0)":                                       cache.WithMaxEntries(0),
		"WithLogger(nil)":                                         cache.WithLogger(nil),
		"WithObserver(nil)":                                       cache.WithObserver(nil),
		"WithWrapper(nil)":                                        cache.WithWrapper(nil),
		"WithWrapper: boom":                                       wrapper(testkit.ErrBoom),
		"WithWrapper: must return":                                wrapper(nil),
	} {
		c := cache.New[string, string](opt)
		if _, err := c.Get(t.Context(), "k", give("a")); c.Err() == nil || !errors.Is(err, c.Err()) || !strings.Contains(err.Error(), "cache: "+want) {
			t.Errorf("got %v, want %q", err, want)
		}
		testkit.Equal(t, "entries", gauge(c, cache.GaugeEntries), 0)
	}
}

func TestBadArgumentsAreRejected(t *testing.T) {
	c := cache.New[any, string](cache.WithTTL(time.Hour))
	for _, key := range []any{math.NaN(), []int{1}} {
		c.Forget(key)
		if _, err := c.Get(t.Context(), key, give("a")); err == nil || !strings.Contains(err.Error(), "does not equal itself") {
			t.Errorf("key %v: got %v", key, err)
		}
	}
	if _, err := c.Get(t.Context(), "k", nil); err == nil || !strings.Contains(err.Error(), "function is nil") {
		t.Errorf("nil function: got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := c.Get(ctx, "k", give("a"))
	testkit.Matches(t, err, context.Canceled)
}
