package resiliencehttp_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func adaptiveOver(base http.RoundTripper) http.RoundTripper {
	return resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBase(base)).Transport
}

func TestAdaptiveClientServesOthersWhileATenthWaitOutRetryAfter(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const perSecond, seconds = 200, 45
		rt := adaptiveOver(newStub(after(10*time.Millisecond, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/throttled" {
				answer(429, "", "Retry-After", "20")(w, r)
			}
		})))
		var callers sync.WaitGroup
		var served atomic.Int32
		for i := range perSecond * seconds {
			url := nowhere
			if i%10 == 0 {
				url += "throttled"
			}
			callers.Go(func() {
				if got, _ := send(rt, get(t, url)); got.Code == http.StatusOK {
					served.Add(1)
				}
			})
			time.Sleep(time.Second / perSecond)
		}
		callers.Wait()
		share := float64(served.Load()) / (0.9 * perSecond * seconds)
		if t.Logf("served %.1f%%", 100*share); share < 0.99 {
			t.Error("want 99%")
		}
	})
}

func TestAdaptiveClientSparesAServerThatOnlyThrottles(t *testing.T) {
	t.Parallel()
	for _, header := range [][]string{nil, {"Retry-After", "1"}} {
		synctest.Test(t, func(t *testing.T) {
			base := newStub(after(10*time.Millisecond, answer(429, "", header...)))
			rt, start := adaptiveOver(base), time.Now()
			var workers sync.WaitGroup
			for range 100 {
				workers.Go(func() {
					for time.Since(start) < 30*time.Second {
						if _, err := send(rt, get(t, nowhere)); err != nil {
							time.Sleep(100 * time.Millisecond) // a rejection takes no fake time
						}
					}
				})
			}
			workers.Wait()
			if t.Logf("%d requests", base.requests.Load()); base.requests.Load() > 3000 {
				t.Error("want at most 3,000")
			}
		})
	}
}

func TestAdaptiveClientKeepsItsConnectionsBetweenWaves(t *testing.T) {
	const width = 64
	var arrived atomic.Int32
	s := protocol(1).serve(t, func(http.ResponseWriter, *http.Request) {
		// Wait for the whole wave, but not for ever: on a busy machine the
		// bulkhead may hold a part of it back.
		whole := (arrived.Add(1) + width - 1) / width * width
		for start := time.Now(); arrived.Load() < whole && time.Since(start) < 100*time.Millisecond; {
			time.Sleep(time.Millisecond)
		}
	})
	client := resiliencehttp.NewAdaptiveClient()
	defer client.CloseIdleConnections()
	for range 10 {
		var wave sync.WaitGroup
		for range width {
			wave.Go(func() { _, _ = send(client.Transport, get(t, s.URL)) })
		}
		wave.Wait()
	}
	if t.Logf("%d dials for %d requests", s.conns.Load(), arrived.Load()); s.conns.Load() > 2*width || arrived.Load() < 5*width {
		t.Errorf("want about %d dials", width)
	}
}

func TestAdaptiveClientReportsUnknownOutcomesAndObeysTheServer(t *testing.T) {
	s := protocol(1).serve(t, reset, answer(503, "", "X-Should-Retry", "false"))
	_ = wantError(t, adaptiveOver(s.base), post(t, s.URL), resilience.ErrOutcomeUnknown)
	wantReply(t, adaptiveOver(s.base), get(t, s.URL), 503, "")
	testkit.Equal(t, "requests", s.requests.Load(), 2)
}

func TestAdaptiveClientsPoliciesCanBeWalked(t *testing.T) {
	var all *resilience.Pipeline
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBase(newStub(echo)),
		resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return nil }),
		resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) { all = p; return p, nil }))
	wantReply(t, client.Transport, get(t, nowhere), 200, "")
	var kinds []string
	for node := range resilience.Walk(all) {
		_, composite := node.Policy.(resilience.Composite)
		if d, ok := node.Policy.(resilience.Describer); ok && !composite {
			kinds = append(kinds, d.Describe().Kind)
		}
	}
	testkit.Equal(t, "policies", kinds, []string{"timeout", "circuit", "retry", "bulkhead"})
}

// When traffic starts, the quick errors come back before any answer.
func TestClientServesSlowAnswersAmongQuickErrors(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string]time.Duration{"200 a second": 5 * time.Millisecond, "all at once": 0} {
		synctest.Test(t, func(t *testing.T) {
			var arrived, served atomic.Int32
			base := protocol(1).bubbled(t, func(w http.ResponseWriter, _ *http.Request) {
				if arrived.Add(1)%20 == 0 {
					time.Sleep(5 * time.Millisecond)
					w.WriteHeader(http.StatusInternalServerError)
				} else {
					time.Sleep(time.Second)
				}
			})
			rt := resiliencehttp.NewClient(resiliencehttp.WithBase(base)).Transport
			for range 2 {
				var callers sync.WaitGroup
				for range 200 {
					callers.Go(func() {
						if got, _ := send(rt, request(t, http.MethodPost, nowhere, nil)); got.Code == http.StatusOK {
							served.Add(1)
						}
					})
					time.Sleep(gap)
				}
				callers.Wait()
			}
			testkit.Equal(t, "served of 400, "+name, served.Load(), 380)
		})
	}
}

func TestTimeoutOptionBoundsEveryKindOfClient(t *testing.T) {
	base := resiliencehttp.WithBase(newStub(hang))
	own := resiliencehttp.WithPerHost(func(string) resilience.Policy { return chain() })
	chosen := resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return chain() })
	for _, limit := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			opt := resiliencehttp.WithTimeout(limit)
			for name, rt := range map[string]http.RoundTripper{
				"fixed":            resiliencehttp.NewClient(base, opt).Transport,
				"adaptive":         resiliencehttp.NewAdaptiveClient(opt, base).Transport,
				"per host, after":  resiliencehttp.NewClient(base, opt, own).Transport,
				"per host, before": resiliencehttp.NewClient(base, own, opt).Transport,
				"chosen, client":   resiliencehttp.NewAdaptiveClient(base, chosen, opt).Transport,
				"chosen, ours":     resiliencehttp.NewTransport(chain(), base, opt, chosen),
				"a policy of ours": resiliencehttp.NewTransport(chain(), base, opt),
			} {
				start := time.Now()
				_ = wantError(t, rt, get(t, nowhere), timeout.ErrExceeded)
				testkit.Equal(t, name, time.Since(start), limit)
			}
		})
	}
}

func TestPoliciesForEachTenantKeepAThrottledOneFromStarvingTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requests = 1000 // at 100 a second, a tenth of them the quiet tenant's
		base := resiliencehttp.WithBase(newStub(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/busy" {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}))
		tenants := keyed.New(func(string) resilience.Policy { return standard.New("api", 10*time.Second) })
		quietServed := func(client *http.Client) int32 {
			var callers sync.WaitGroup
			var served atomic.Int32
			for i := range requests {
				tenant := "busy"
				if i%10 == 0 {
					tenant = "quiet"
				}
				callers.Go(func() {
					if got, _ := send(client.Transport, get(t, nowhere+tenant).WithContext(tenants.WithKey(t.Context(), tenant))); got.Code == http.StatusOK {
						served.Add(1)
					}
				})
				time.Sleep(10 * time.Millisecond)
			}
			callers.Wait()
			return served.Load()
		}
		t.Logf("with policies for the host, %d of %d served", quietServed(resiliencehttp.NewAdaptiveClient(base)), requests/10)
		byTenant := resiliencehttp.WithPerHost(func(string) resilience.Policy { return tenants })
		testkit.Equal(t, "served", quietServed(resiliencehttp.NewAdaptiveClient(base, byTenant)), requests/10)
	})
}
