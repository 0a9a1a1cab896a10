package keyed_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
)

var passThrough = resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
	return next.Run(ctx)
})

func plain[K any](K) resilience.Policy { return passThrough }

func breaker[K any](K) resilience.Policy { return circuit.New(circuit.WithFailureThreshold(2)) }

func call(policies ...resilience.Policy) error {
	return resilience.Do(context.Background(), testkit.Succeed, policies...)
}

func mustCall(t *testing.T, policies ...resilience.Policy) {
	t.Helper()
	if err := call(policies...); err != nil {
		t.Fatal(err)
	}
}

func trip(p resilience.Policy) {
	for range 2 {
		_ = resilience.Do(context.Background(), testkit.Fail, p)
	}
}

func keys(s *keyed.Set[int]) []int { return slices.Sorted(maps.Keys(maps.Collect(s.All()))) }

func TestKeysDoNotAffectEachOther(t *testing.T) {
	s := keyed.New(breaker[string], nil)
	trip(s.For("a"))
	testkit.Matches(t, call(s.For("a")), circuit.ErrOpen)
	testkit.Matches(t, resilience.Do(s.WithKey(t.Context(), "a"), testkit.Succeed, s), circuit.ErrOpen)
	mustCall(t, s.For("b"))
}

func TestContextKeyBelongsToOneSet(t *testing.T) {
	a, b := keyed.New(plain[int]), keyed.New(plain[int])
	ctx := a.WithKey(t.Context(), 1)
	var rec testkit.Recorder
	err := resilience.Do(ctx, testkit.Fail, rec.Around(b))
	testkit.Equal(t, "error", err.Error(), "keyed: the context has no key: use Set.WithKey or Set.For")
	testkit.Equal(t, "verdicts", rec.Verdicts(), []resilience.Verdict{{Outcome: resilience.Inconclusive}})

	testkit.Matches(t, resilience.Do(b.WithKey(ctx, 0), testkit.Fail, a, b), testkit.ErrBoom)
	testkit.Equal(t, "keys", [][]int{keys(a), keys(b)}, [][]int{{1}, {0}})
}

func TestBadArguments(t *testing.T) {
	s := keyed.New[int](nil, keyed.WithMaxKeys(0))
	const want = "keyed: New(nil): must be non-nil\nkeyed: WithMaxKeys(0): must be at least 1"
	for _, p := range []resilience.Policy{s, s.For(1)} {
		_, err := resilience.New(resilience.WithPolicies(p))
		testkit.Equal(t, "New", err.Error(), want)
		testkit.Equal(t, "call", call(p).Error(), want)
	}
}

func TestBadPolicyIsAnErrorAndIsNotKept(t *testing.T) {
	const isNil = "keyed: the function given to New returned a nil policy"
	for name, tt := range map[string]struct {
		policy resilience.Policy
		want   string
	}{
		"nil":           {nil, isNil},
		"nil pointer":   {(*resilience.Pipeline)(nil), isNil},
		"misconfigured": {bulkhead.New(0), "keyed: the key's policy is misconfigured: bulkhead: New(0): must be at least 1"},
	} {
		t.Run(name, func(t *testing.T) {
			policy := tt.policy
			s := keyed.New(func(int) resilience.Policy { return policy }, keyed.WithMaxKeys(1))
			var rec testkit.Recorder
			testkit.Equal(t, "error", call(rec.Around(s.For(1))).Error(), tt.want)
			testkit.Equal(t, "outcomes", rec.Outcomes(), []resilience.Outcome{resilience.Inconclusive})
			testkit.Equal(t, "keys", s.Gauges()[0].Value, 0)
			policy = passThrough
			mustCall(t, s.For(1))
		})
	}
}

func TestKeyThatCannotBeFoundAgainIsRejected(t *testing.T) {
	s := keyed.New(plain[any])
	for _, key := range []any{math.NaN(), [1]float32{float32(math.NaN())}, []int{1}, struct{ f any }{func() {}}} {
		testkit.Equal(t, "error", call(s.For(key)).Error(), "keyed: the key is NaN or cannot be compared")
		if _, ok := s.Get(key); ok {
			t.Errorf("Get(%v) found a policy", key)
		}
	}
	if err := resilience.Do(s.WithKey(t.Context(), nil), testkit.Succeed, s); err != nil {
		t.Errorf("the nil key: %v", err)
	}
	testkit.Equal(t, "keys", s.Gauges()[0].Value, 1)
}

func TestRacingCallsShareOnePolicyAndEvictOneKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int64
		s := keyed.New(func(int) resilience.Policy {
			made.Add(1)
			time.Sleep(time.Second)
			return passThrough
		}, keyed.WithMaxKeys(3))
		for key := range 3 {
			mustCall(t, s.For(key))
		}
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() { testkit.Equal(t, "error", call(s.For(9)), nil) })
		}
		wg.Wait()
		testkit.Equal(t, "policies made", made.Load(), 4)
		testkit.Equal(t, "keys", len(keys(s)), 3)
	})
}

func TestSlowConstructorHoldsUpOnlyItsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		defer close(proceed)
		s := keyed.New(func(key int) resilience.Policy {
			if key == 1 {
				<-proceed
			}
			return passThrough
		})
		go func() { _ = call(s.For(1)) }()
		synctest.Wait()

		mustCall(t, s.For(2))
		testkit.Equal(t, "keys", keys(s), []int{2})
		testkit.Equal(t, "status", s.Status(), resilience.Status{Busy: true})
		if _, ok := s.Get(1); ok {
			t.Error("Get found a policy that is not made yet")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testkit.Matches(t, resilience.Do(ctx, testkit.Succeed, s.For(1)), context.DeadlineExceeded)
	})
}

func TestWaiterTakesOverFromConstructorThatDies(t *testing.T) {
	for name, die := range map[string]func(){"panic": func() { panic("bad") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var made atomic.Int64
				s := keyed.New(func(int) resilience.Policy {
					if made.Add(1) == 1 {
						time.Sleep(time.Second)
						die()
					}
					return passThrough
				}, keyed.WithMaxKeys(1))
				go func() {
					_, returned := testkit.Panic(func() { _ = call(s.For(1)) })
					testkit.Equal(t, "first call returned", returned, false)
				}()
				synctest.Wait()
				mustCall(t, s.For(1))
				mustCall(t, s.For(2))
			})
		})
	}
}

func TestPanicLeavesNoKeyInFlight(t *testing.T) {
	s := keyed.New(plain[int], keyed.WithMaxKeys(1))
	value, _ := testkit.Panic(func() {
		_ = resilience.Do(t.Context(), func(context.Context) error { panic("in fn") }, s.For(1))
	})
	testkit.Equal(t, "panic", value, "in fn")

	observer := resilience.ObserverFunc(func(context.Context, resilience.Event) { panic("in observer") })
	value, _ = testkit.Panic(func() { _ = call(resilience.MustNew(resilience.WithObserver(observer)), s.For(2)) })
	testkit.Equal(t, "panic", value, "in observer")
	mustCall(t, s.For(3))
}

func TestUserCodeMayUseTheSet(t *testing.T) {
	var s *keyed.Set[int]
	s = keyed.New(func(int) resilience.Policy {
		keys(s)
		return statusFunc(func() resilience.Status { keys(s); return resilience.Status{} })
	}, keyed.WithMaxKeys(1))
	evictions := 0
	observed := resilience.MustNew(resilience.WithObserver(resilience.ObserverFunc(func(context.Context, resilience.Event) {
		evictions++
		mustCall(t, s.For(2))
	})))
	mustCall(t, s.For(1))
	mustCall(t, observed, s.For(2))
	for range s.All() {
		mustCall(t, s.For(3))
		break
	}
	testkit.Equal(t, "status", s.Status(), resilience.Status{})
	testkit.Equal(t, "evictions seen", evictions, 1)
	testkit.Equal(t, "keys", keys(s), []int{3})
}

type secret string

func (secret) LogValue() slog.Value { return slog.StringValue("hidden") }

func TestEventsCarryTheKey(t *testing.T) {
	var inner, outer testkit.Recorder
	s := keyed.New(func(string) resilience.Policy { return inner.Around(breaker(0)) })
	trip(s.For("a"))
	_ = call(outer.Around(s.For("a")))
	for _, e := range slices.Concat(inner.Events(), outer.Events()) {
		testkit.Equal(t, e.Name, e.Attrs[len(e.Attrs)-1].String(), "key=a")
	}
	testkit.Equal(t, "inner", inner.Names(), []string{circuit.EventOpened, circuit.EventRejected})
	testkit.Equal(t, "outer", outer.Names(), []string{circuit.EventRejected})
}

func TestSecretKeyStaysOutOfEvents(t *testing.T) {
	var rec testkit.Recorder
	s := keyed.New(plain[secret], keyed.WithMaxKeys(1))
	mustCall(t, s.For("token 1"))
	mustCall(t, rec.Around(s.For("token 2")))
	testkit.Equal(t, "events", rec.Lines(), []string{"DEBUG keyed.evicted key=hidden degraded=false"})
}

func TestTelemetryFindsEveryKeyFromThePipeline(t *testing.T) {
	s := keyed.New(func(limit int) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(bulkhead.New(limit)))
	})
	var sum func(p resilience.Policy, name string) int64
	sum = func(p resilience.Policy, name string) (total int64) {
		if r, ok := p.(resilience.GaugeReporter); ok {
			for _, g := range r.Gauges() {
				if g.Name == name {
					total += g.Value
				}
			}
		}
		if c, ok := p.(resilience.Composite); ok {
			for _, inner := range c.Policies() {
				total += sum(inner, name)
			}
		}
		return total
	}
	all := resilience.MustNew(resilience.WithPolicies(s))
	one := resilience.MustNew(resilience.WithPolicies(s.For(20)))
	testkit.Equal(t, "limit before any call", sum(one, bulkhead.GaugeLimit), 0)
	mustCall(t, one)
	mustCall(t, s.For(3))
	testkit.Equal(t, "limit of one key", sum(one, bulkhead.GaugeLimit), 20)
	testkit.Equal(t, "limits of all", sum(all, bulkhead.GaugeLimit), 23)
	testkit.Equal(t, "keys", sum(all, keyed.GaugeUsage), 2)
	testkit.Equal(t, "max keys", sum(all, keyed.GaugeLimit), 10_000)
}

func TestOperatorReachesAKeysPolicy(t *testing.T) {
	s := keyed.New(breaker[int])
	if _, ok := s.Get(1); ok {
		t.Fatal("Get made a policy")
	}
	_ = resilience.Do(t.Context(), testkit.Fail, s.For(1))
	mustCall(t, s.For(2))
	testkit.Equal(t, "status", s.Status(), resilience.Status{Degraded: true})

	p, _ := s.Get(2)
	p.(*circuit.Breaker).ForceOpen()
	testkit.Equal(t, "rejected", errors.Is(call(s.For(2)), circuit.ErrOpen), true)
	testkit.Equal(t, "status", s.Status(), resilience.Status{Busy: true, Degraded: true})
}

func BenchmarkKnownKey(b *testing.B) {
	p := keyed.New(breaker[int]).For(1)
	for b.Loop() {
		_ = call(p)
	}
}

func BenchmarkNewKeyWhenFull(b *testing.B) {
	s := keyed.New(breaker[int])
	for key := 0; b.Loop(); key++ {
		_ = call(s.For(key))
	}
}
