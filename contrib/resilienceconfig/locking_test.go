package resilienceconfig_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	config "github.com/resilience/resilience/contrib/resilienceconfig"
)

// forcedOpen makes breakers as a fleet does while it is forced open: their
// callbacks have run by the time that they are returned.
var forcedOpen = config.WithSharedBreakers(func(_ string, opts ...circuit.Option) *circuit.Breaker {
	b := circuit.New(opts...)
	b.ForceOpen()
	return b
})

func onStateChange(fn func()) config.Option {
	return config.WithCircuitOptions("p", circuit.WithOnStateChange(func(_, _ circuit.State) { fn() }))
}

func withQ(keysOfP, keysOfQ string) []byte { return append(file(keysOfP), "  q: {"+keysOfQ+"}\n"...) }

func TestCallbacksMayUseTheRegistry(t *testing.T) {
	const shared = "circuit: {shared: true}"
	for name, tc := range map[string]struct{ first, then string }{
		"when the pipeline is first asked for": {shared, shared},
		"during a reload":                      {"circuit: {}", shared},
	} {
		t.Run(name, func(t *testing.T) {
			var f *fixture
			var seen []*resilience.Pipeline
			f = setUp(t, "", forcedOpen, onStateChange(func() {
				seen = append(seen, must(f.Pipeline("p")))
				check(t, f.Err(), resilience.Do(t.Context(), succeed, must(f.Pipeline("q"))))
				equal(t, "pipelines", len(f.Settings().Pipelines), 2)
			}))
			check(t, f.Reload(withQ(tc.first, "bulkhead: {max_concurrent: 8}")))
			p := must(f.Pipeline("p"))
			check(t, f.Reload(withQ(tc.then, "bulkhead: {max_concurrent: 4}")))
			if err := resilience.Do(t.Context(), succeed, p); !errors.Is(err, circuit.ErrOpen) || len(seen) != 1 || seen[0] != p {
				t.Errorf("got %v, and the callback got %v for %p", err, seen, p)
			}
			equal(t, "limit of q", limits(must(f.Pipeline("q"))), []int{4})
		})
	}
}

func TestReloadThatAnotherOvertakesStillApplies(t *testing.T) {
	var f *fixture
	overtake := sync.OnceFunc(func() { f.reload("bulkhead: {max_concurrent: 2}, timeout: 1s") })
	f = setUp(t, "bulkhead: {max_concurrent: 8}", forcedOpen, onStateChange(overtake))
	p := must(f.Pipeline("p"))
	f.reload("bulkhead: {max_concurrent: 8}, circuit: {shared: true}")
	equal(t, "kinds", kinds(p), []string{"circuit", "bulkhead"})
	equal(t, "limit", limits(p), []int{8})
	equal(t, "timeout", f.timeout(), 0)
}

func TestReloadThatLacksAPipelineAskedForMeanwhileIsRefused(t *testing.T) {
	var f *fixture
	f = setUp(t, "", forcedOpen, onStateChange(func() { must(f.Pipeline("q")) }))
	check(t, f.Reload(withQ("bulkhead: {max_concurrent: 8}", "")))
	p := must(f.Pipeline("p"))
	mentions(t, f.Reload(file("bulkhead: {max_concurrent: 4}, circuit: {shared: true}")), "pipelines.q: is missing, and the program uses it")
	equal(t, "kinds", kinds(p), []string{"bulkhead"})
	equal(t, "limit", limits(p), []int{8})
}

func TestWrapperMayUseTheRegistry(t *testing.T) {
	var f *fixture
	var timeout time.Duration
	f = setUp(t, "timeout: 1s", config.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
		timeout = f.timeout()
		return p, nil
	}))
	must(f.Pipeline("p"))
	equal(t, "timeout", timeout, time.Second)
}

// An askedBreaker tells when it is asked for its status, as eviction does.
type askedBreaker struct {
	*circuit.Breaker
	asked func()
}

func (b *askedBreaker) Status() resilience.Status {
	b.asked()
	return resilience.Status{Degraded: true}
}

func TestRegistryDoesNotWaitForEvictions(t *testing.T) {
	const keys = "keyed: {max_keys: %d}, circuit: {shared: true}"
	var f *fixture
	f = setUp(t, "", config.WithSharedBreakers(func(_ string, opts ...circuit.Option) *askedBreaker {
		return &askedBreaker{circuit.New(opts...), func() { must(f.Pipeline("q")) }}
	}))
	check(t, f.Reload(withQ(fmt.Sprintf(keys, 100), "")))
	template := must(f.Template("p"))
	for key := range 100 {
		check(t, resilience.Do(t.Context(), succeed, template.For(strconv.Itoa(key))))
	}
	check(t, f.Reload(withQ(fmt.Sprintf(keys, 3), "")))
	equal(t, "keys", len(find[*askedBreaker](template.Instances())), 3)
}

func TestRacingReloadsLeavePoliciesAsTheSettingsSay(t *testing.T) {
	for range 50 {
		f := setUp(t, "bulkhead: {max_concurrent: 1}")
		var wg sync.WaitGroup
		for n := range 4 {
			wg.Go(func() { f.reload(fmt.Sprintf("bulkhead: {max_concurrent: %d}", 10+n%3)) })
			wg.Go(func() { equal(t, "bulkheads", len(limits(must(f.Pipeline("p")))), 1) })
		}
		wg.Wait()
		p := must(f.Pipeline("p"))
		check(t, resilience.Do(t.Context(), succeed, p))
		equal(t, "limit", limits(p), []int{f.Settings().Pipelines["p"].Bulkhead.MaxConcurrent})
	}
}
