package resiliencedebug_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func breakers[K comparable]() *keyed.Set[K] {
	return keyed.New(func(K) resilience.Policy { return circuit.New() })
}

func keyNames(p pipeline) []string { return each(p.Keys.Listed, func(k key) string { return k.Key }) }

// tenants returns a page with 10,000 keys, and a function to call one.
func tenants(t testing.TB) (*resiliencedebug.Handler, func(tenant, calls int, fn func(context.Context) error)) {
	set := keyed.New(func(string) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(timeout.New(time.Second), circuit.New(), bulkhead.New(8), retry.New()))
	})
	h, p := watch(t, set)
	use := func(tenant, calls int, fn func(context.Context) error) {
		call(set.WithKey(t.Context(), fmt.Sprintf("Tenant-%04d", tenant)), calls, fn, p)
	}
	for tenant := range 10_000 {
		use(tenant, 1, testkit.Succeed)
	}
	return h, use
}

func TestTroubledKeysAreFoundAmongTenThousand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, use := tenants(t)
		permanent := testkit.Return(resilience.Permanent(testkit.ErrBoom))
		start := time.Now()
		use(9000, 2, permanent)
		use(9001, 1, failsAtFirst)
		opened := time.Now()
		for tenant := 7000; tenant < 7005; tenant++ {
			use(tenant, 5, permanent)
		}

		got := first(t, h)
		testkit.Equal(t, "counts", []int{got.Keys.Total, got.Keys.Troubled, len(got.Keys.Listed)}, []int{10_000, 7, 20})
		testkit.Equal(t, "order", keyNames(got)[4:8], []string{"Tenant-7004", "Tenant-9000", "Tenant-9001", "Tenant-0000"})
		testkit.Equal(t, "since", []time.Time{got.Since, got.Keys.Listed[0].Since, got.Keys.Listed[6].Since}, []time.Time{opened, opened, start})
		testkit.Equal(t, "health", got.Health, "degraded")
		testkit.Equal(t, "policies", kinds(got.Keys.Listed[0].Policies), []string{"timeout", "circuit", "bulkhead", "retry"})
		wantText(t, strings.Join(got.Actions, "|"), "Tenant-7000 — Circuit open", "And 2 more keys in trouble.")
		wantText(t, got.Keys.Listed[5].Summary, "2 failures in a row.")

		testkit.Equal(t, "found", keyNames(search(t, h, " tenant-4242 ")[0]), []string{"Tenant-4242"})
		if size := len(get(t, h, "")); size > 150<<10 {
			t.Errorf("the page has %d bytes", size)
		}
	})
}

func BenchmarkPageWith10000Keys(b *testing.B) {
	h, _ := tenants(b)
	b.ReportAllocs()
	for b.Loop() {
		get(b, h, "")
	}
}

func TestSearchFindsPipelinesAndKeys(t *testing.T) {
	h, set := resiliencedebug.New(), breakers[string]()
	add(t, h, "payments")
	p := add(t, h, "hosts", set)
	for _, host := range []string{"pay.test", "mail.test"} {
		call(set.WithKey(t.Context(), host), 1, testkit.Succeed, p)
	}
	for q, want := range map[string][]string{
		"PAY": {"hosts[pay.test]", "payments[]"}, "hosts": {"hosts[mail.test pay.test]"}, "nothing": nil,
	} {
		testkit.Equal(t, q, each(search(t, h, q), func(p pipeline) string { return p.Name + fmt.Sprint(keyNames(p)) }), want)
	}
}

func TestAKeyThatNobodyCallsStopsTroublingItsPipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := breakers[int]()
		h, p := watch(t, set)
		call(set.WithKey(t.Context(), 1), 5, testkit.Fail, p)
		time.Sleep(time.Hour)
		got := first(t, h)
		testkit.Equal(t, "health", []string{got.Health, got.Keys.Listed[0].Health}, []string{"idle", "degraded"})
	})
}

func TestAKeyThatIsForcedOpenInCodeSaysSinceWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := breakers[int]()
		h, p := watch(t, set)
		call(set.WithKey(t.Context(), 1), 1, testkit.Succeed, p)
		breaker, _ := set.Get(1)
		breaker.(*circuit.Breaker).ForceOpen()
		forced := time.Now()
		time.Sleep(time.Hour)
		got := first(t, h)
		testkit.Equal(t, "since", []time.Time{got.Since, got.Keys.Listed[0].Since}, []time.Time{forced, forced})
		testkit.Equal(t, "event", []string{got.Events[0].Name, got.Events[0].Key}, []string{circuit.EventForcedOpen, "1"})
	})
}

func TestAKeyThatHasJustRecoveredIsStillNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := keyed.New(func(int) resilience.Policy { return circuit.New(circuit.WithResetTimeout(time.Second)) })
		h, p := watch(t, set)
		call(set.WithKey(t.Context(), 1), 5, testkit.Fail, p)
		time.Sleep(time.Second)
		call(set.WithKey(t.Context(), 1), 1, testkit.Succeed, p)
		got := first(t, h)
		wantText(t, got.Summary+got.Keys.Listed[0].Summary, "The worst key is 1.", "the last being circuit.closed")
		testkit.Equal(t, "its health", got.Keys.Listed[0].Health, "healthy")
		time.Sleep(time.Minute)
		testkit.Equal(t, "later", first(t, h).Keys.Troubled, 0)
	})
}

func TestALostStoreIsReportedOnceForAllKeys(t *testing.T) {
	set := keyed.New(func(int) resilience.Policy {
		return shared{circuit.New(), false}
	})
	h, p := watch(t, set)
	for key := range 3 {
		call(set.WithKey(t.Context(), key), 1, testkit.Succeed, p)
	}
	got := first(t, h)
	testkit.Equal(t, "diagnosis", append(got.Actions, got.Health), []string{"The fleet's store cannot be reached: this process decides alone.", "degraded"})
}

func TestNestedSetsAndSharedPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := bulkhead.New(4)
		regions := keyed.New(func(string) resilience.Policy {
			return resilience.MustNew(resilience.WithPolicies(shared, breakers[int]().For(7)))
		})
		h, p := watch(t, regions)
		call(regions.WithKey(t.Context(), "us"), 1, testkit.Succeed, p)
		call(regions.WithKey(t.Context(), "eu"), 5, testkit.Fail, p)
		got := first(t, h)
		testkit.Equal(t, "keys", keyNames(got), []string{"eu / 7", "eu", "us", "us / 7"})
		testkit.Equal(t, "since", got.Keys.Listed[0].Since, time.Now())
		for _, k := range got.Keys.Listed[1:3] {
			testkit.Equal(t, k.Key, k.Policies[0].Kind, "bulkhead")
		}
	})
}

func TestSetThatKeysShareIsListedOnce(t *testing.T) {
	hosts := breakers[string]()
	plan := resilience.MustNew(resilience.WithPolicies(retry.New(), hosts))
	set := keyed.New(func(int) resilience.Policy { return plan })
	h, p := watch(t, set)
	for tenant, host := range []string{"a", "b", "c"} {
		call(hosts.WithKey(set.WithKey(t.Context(), tenant), host), 1, testkit.Succeed, p)
	}
	testkit.Equal(t, "keys", each(first(t, h).Keys.Listed, func(k key) string { return fmt.Sprint(k.Key, kinds(k.Policies)) }),
		[]string{"0[retry keyed]", "1[retry keyed]", "2[retry keyed]", "a[circuit]", "b[circuit]", "c[circuit]"})
}

type apiKey string

func (apiKey) LogValue() slog.Value { return slog.StringValue("hidden") }

func TestLogValueHidesAKey(t *testing.T) {
	set := breakers[apiKey]()
	h, p := watch(t, set)
	call(set.WithKey(t.Context(), "hunter2"), 6, testkit.Fail, p)
	call(set.WithKey(t.Context(), "hunter3"), 1, testkit.Succeed, p)

	testkit.Equal(t, "keys", each(first(t, h).Keys.Listed, func(k key) string { return k.Key + " " + k.Health }),
		[]string{"hidden failing", "hidden healthy"})
	testkit.Equal(t, "found by the secret", len(search(t, h, "hunter")), 0)
	if strings.Contains(get(t, h, "")+get(t, h, "format=json"), "hunter") {
		t.Error("the key is shown")
	}
}

func TestTheWorstKeyIsNamedWhenNoCircuitHasOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := keyed.New(func(string) resilience.Policy { return retry.New() })
		h, p := watch(t, set)
		call(set.WithKey(t.Context(), "a"), 1, failsAtFirst, p)
		call(set.WithKey(t.Context(), "b"), 2, testkit.Fail, p)
		got := first(t, h)
		wantText(t, got.Summary, "The worst key is b.")
		testkit.Equal(t, "its summary", got.Keys.Listed[0].Summary, "6 events, the last being retry.giving_up.")
	})
}

func TestAnUnfoldedKeyIsListedThoughItIsNotAmongTheWorst(t *testing.T) {
	set := breakers[int]()
	h, p := watch(t, set)
	for key := range 90 {
		call(set.WithKey(t.Context(), key), 1, testkit.Succeed, p)
	}
	listed := func(query string) []int {
		page := get(t, h, query)
		return []int{strings.Count(page, `data-key="`), strings.Count(page, `data-key="89"`)}
	}
	testkit.Equal(t, "keys, and the last", [][]int{listed(""), listed("keep=89&keep=0")}, [][]int{{20, 0}, {21, 1}})
}
