package resiliencedebug_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/policytest"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
)

func kinds(policies []policy) []string {
	return each(policies, func(p policy) string { return p.Kind })
}

func TestAddRefusesBadArguments(t *testing.T) {
	h := resiliencedebug.New(nil)
	refuse := func(h *resiliencedebug.Handler, name string, p resilience.Policy, want string) {
		t.Helper()
		_, err := h.Add(name, p)
		wantText(t, fmt.Sprint(err), want)
	}
	refuse(h, "db", (*resilience.Pipeline)(nil), `Add("db", nil): must be non-nil`)
	refuse(h, "", circuit.New(), "needs a name")
	refuse(h, "db", bulkhead.New(0), "bulkhead: New(0)")
	wantText(t, get(t, h, ""), "No pipelines have been added")

	for i := range 1000 {
		add(t, h, strconv.Itoa(i))
	}
	add(t, h, "7")
	refuse(h, "more", circuit.New(), "no room for more than 1000 pipelines")

	bad := resiliencedebug.New(resiliencedebug.WithControls(nil))
	refuse(bad, "db", circuit.New(), "WithControls(nil): must be non-nil")
	testkit.Equal(t, "status", serve(bad, httptest.NewRequest(http.MethodGet, "/", nil)).Code, http.StatusInternalServerError)
}

func TestConformance(t *testing.T) {
	policytest.Run(t, func(t *testing.T) resilience.Policy { return add(t, resiliencedebug.New(), "db") })
}

func TestTheAddedPipelineBehavesAsTheOriginal(t *testing.T) {
	h := resiliencedebug.New()
	p, err := h.Wrapper("")(resilience.MustNew(resilience.WithName("ledger"), resilience.WithPolicies(resilience.NotIdempotent())))
	if err != nil {
		t.Fatal(err)
	}
	runs := 0
	err = resilience.Do(t.Context(), func(context.Context) error { runs++; return testkit.ErrBoom }, retry.New(), p)
	testkit.Matches(t, err, testkit.ErrBoom)
	testkit.Equal(t, "runs", runs, 1)
	testkit.Equal(t, "names", []string{p.Name(), first(t, h).Name}, []string{"ledger", "ledger"})
}

func TestAddingAgainKeepsTheHistory(t *testing.T) {
	h, old := watch(t, circuit.New())
	call(t.Context(), 2, testkit.Succeed, old)
	call(t.Context(), 1, testkit.Succeed, add(t, h, "db", bulkhead.New(1)))
	got := first(t, h)
	testkit.Equal(t, "kinds", kinds(got.Policies), []string{"bulkhead"})
	testkit.Equal(t, "served", total(got.Calls.Served), 3)
}

// reloadable is a composite whose members change, as those of a settings file do.
type reloadable struct{ *resilience.Pipeline }

func TestPoliciesAreReadOnEveryView(t *testing.T) {
	live := &reloadable{resilience.MustNew(resilience.WithPolicies(circuit.New()))}
	h, _ := watch(t, live)
	testkit.Equal(t, "before", kinds(first(t, h).Policies), []string{"circuit"})
	live.Pipeline = resilience.MustNew(resilience.WithPolicies(
		resilience.MustNew(resilience.WithName("shared"), resilience.WithPolicies(bulkhead.New(8)))))
	got := first(t, h).Policies
	testkit.Equal(t, "after", kinds(got), []string{"bulkhead"})
	testkit.Equal(t, "nested in", got[0].Pipeline, "shared")
	testkit.Equal(t, "limit", got[0].State["limit"], any(8.0))
}

func TestAPolicyIsShownOnceEvenInACompositeThatHoldsItself(t *testing.T) {
	breaker, loop := circuit.New(), &reloadable{resilience.MustNew()}
	h, _ := watch(t, breaker, loop)
	loop.Pipeline = resilience.MustNew(resilience.WithPolicies(loop, breaker))
	testkit.Equal(t, "kinds", kinds(first(t, h).Policies), []string{"circuit"})
}

func TestAnyPolicyIsShownAsItDescribesItself(t *testing.T) {
	h, _ := watch(t, new(testkit.Recorder), resilience.PolicyFunc(new(stub).Run), &stub{
		resilience.Description{
			Kind: "quota",
			Settings: []slog.Attr{
				slog.Duration("period", time.Hour), slog.Duration("period", 90*time.Second), slog.Float64("share", 1.0/3),
				slog.Float64("cap", math.Inf(1)), slog.Group("plan", "tier", "gold"), slog.Bool("strict", true),
			},
			State: []slog.Attr{slog.Duration("latency", 1234567*time.Nanosecond), slog.Time("reset", time.Unix(0, 0))},
		},
		[]resilience.Gauge{{Name: "quota.used", Attrs: []slog.Attr{slog.String("zone", "a")}, Value: 3}},
	})
	testkit.Equal(t, "policies", first(t, h).Policies, []policy{
		{Kind: "testkit.Recorder", Settings: map[string]any{}, State: map[string]any{}},
		{
			Kind:     "quota",
			Settings: map[string]any{"period": "1h", "period_2": "1m30s", "share": 0.3333, "cap": "+Inf", "plan": "tier=gold", "strict": true},
			State:    map[string]any{"used zone=a": 3.0, "latency": "1.23ms", "reset": "1970-01-01T00:00:00Z"},
		},
	})
}

func TestAnHTTPClientShowsItsHosts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	defer server.Close()
	h := resiliencedebug.New()
	client := resiliencehttp.NewClient(resiliencehttp.WithWrapper(h.Wrapper("outbound")))
	for range 6 {
		if resp, err := client.Get(server.URL + "/?token=hunter2"); err == nil {
			resp.Body.Close()
		}
	}
	got := first(t, h)
	testkit.Equal(t, "verdict", []string{got.Health, got.Keys.Listed[0].Key, got.Errors[0].Type}, []string{"failing", server.URL, "500"})
	testkit.Equal(t, "failed and rejected", []int{total(got.Calls.Failed), total(got.Calls.Rejected)}, []int{5, 1})
}

func TestACacheShowsThatItServesStaleValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, breaker := resiliencedebug.New(), circuit.New(circuit.WithFailureThreshold(2))
		prices := cache.New[string, int](cache.WithStaleIfError(time.Hour), cache.WithWrapper(h.Wrapper("prices")))
		for _, err := range []error{nil, testkit.ErrBoom, testkit.ErrBoom, testkit.ErrBoom} {
			if _, err := prices.Get(t.Context(), "tea", func(context.Context) (int, error) { return 3, err }, breaker); err != nil {
				t.Fatal(err)
			}
		}
		got := first(t, h)
		testkit.Equal(t, "summary", got.Summary, "50% failed, 25% rejected, 25% served, of 4 calls in the last 30s.")
		testkit.Equal(t, "actions", got.Actions, []string{"In the last 30s: answered 3 calls with a stale value."})
		testkit.Equal(t, "stale entries", got.Policies[0].State["stale_entries"], any(1.0))
	})
}

func TestAnEventThatThePageDoesNotKnowIsListedAndChangesNoHealth(t *testing.T) {
	h, p := watch(t)
	emit(t.Context(), p, resilience.Event{Name: "import.paused", Level: slog.LevelWarn, Message: "import paused", Err: testkit.ErrBoom})
	got := first(t, h)
	testkit.Equal(t, "health and event", []string{got.Health, got.Events[0].Message}, []string{"healthy", "import paused"})
}

// A stuckWriter is the connection of a reader who has stopped reading.
type stuckWriter struct {
	*httptest.ResponseRecorder
	gone chan struct{}
}

func (w stuckWriter) Write([]byte) (int, error) {
	<-w.gone
	return 0, errors.New("the reader has gone")
}

func TestASlowReaderHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t, circuit.New())
		w := stuckWriter{httptest.NewRecorder(), make(chan struct{})}
		defer close(w.gone)
		go h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		synctest.Wait()

		call(t.Context(), 10, testkit.Fail, p)
		add(t, h, "late")
		testkit.Equal(t, "rejected", total(first(t, h).Calls.Rejected), 5)
	})
}

func TestCountsAreExactUnderConcurrentCallsAndViews(t *testing.T) {
	h, p := watch(t, retry.New(retry.WithBackoff(retry.Constant(0))))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { call(t.Context(), 500, testkit.Succeed, p) })
		wg.Go(func() { call(t.Context(), 100, testkit.Fail, p) })
		wg.Go(func() { serve(h, httptest.NewRequest(http.MethodGet, "/", nil)) })
	}
	wg.Wait()
	got := first(t, h).Calls
	testkit.Equal(t, "served and failed", []int{total(got.Served), total(got.Failed)}, []int{2000, 400})
}

func TestASuccessfulCallAllocatesNoMore(t *testing.T) {
	ctx, bare := t.Context(), resilience.MustNew(resilience.WithPolicies(circuit.New()))
	_, watched := watch(t, bare)
	allocs := func(p resilience.Policy) float64 {
		return testing.AllocsPerRun(100, func() { _ = resilience.Do(ctx, testkit.Succeed, p) })
	}
	testkit.Equal(t, "allocations", allocs(watched), allocs(bare))
}

func BenchmarkCall(b *testing.B) {
	ctx := b.Context()
	_, p := watch(b, circuit.New())
	for b.Loop() {
		_ = resilience.Do(ctx, testkit.Succeed, p)
	}
}
