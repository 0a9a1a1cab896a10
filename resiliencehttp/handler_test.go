package resiliencehttp_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func protect(h http.HandlerFunc, policies ...resilience.Policy) http.HandlerFunc {
	return resiliencehttp.NewHandler(h, chain(policies...)).ServeHTTP
}

func recordResponse(t *testing.T, h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, nowhere, nil))
	return w
}

func rejectWith(err error) resilience.Policy {
	return resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { return resilience.Reject(err) })
}

func TestHandlerTellsARejectedClientWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full, quota := bulkhead.New(1, bulkhead.WithMaxWait(0)), ratelimit.New(0.4, 1)
		tripped := circuit.New(circuit.WithFailureThreshold(1))
		_ = resilience.Do(t.Context(), testkit.Fail, tripped, quota)
		tenants := keyed.New(func(string) resilience.Policy { return chain() }, keyed.WithMaxKeys(1))
		shedFor := func(d time.Duration) resilience.Policy {
			return rejectWith(resilience.Mark(resilience.ErrShed, resilience.Verdict{Outcome: resilience.Inconclusive, After: d}))
		}
		for name, tc := range map[string]struct {
			policy resilience.Policy
			status int
			after  string
		}{
			"bulkhead":           {chain(full, full), 429, "1"},
			"rate limit":         {quota, 429, "3"},
			"too many keys":      {chain(tenants.For("a"), tenants.For("b")), 429, "1"},
			"a user's limiter":   {shedFor(time.Nanosecond), 429, "1"},
			"the longest wait":   {shedFor(math.MaxInt64), 429, "9223372037"},
			"breaker":            {tripped, 503, "30"},
			"any other":          {rejectWith(errors.New("the password is hunter2")), 503, "1"},
			"a silent fallback":  {chain(fallback.Do(func(context.Context, error) error { return nil }), tripped), 503, "1"},
			"a key is not given": {tenants, 503, "1"},
		} {
			w := recordResponse(t, protect(func(http.ResponseWriter, *http.Request) { t.Error(name, "let it run") }, tc.policy))
			testkit.Equal(t, name, []string{strconv.Itoa(w.Code), w.Header().Get("Retry-After"), w.Body.String()},
				[]string{strconv.Itoa(tc.status), tc.after, http.StatusText(tc.status) + "\n"})
		}
	})
}

func TestHandlersErrorResponseCanBeReplaced(t *testing.T) {
	w := recordResponse(t, resiliencehttp.NewHandler(answer(200, ""), rejectWith(bulkhead.ErrFull), nil,
		resiliencehttp.WithErrorResponse(func(w http.ResponseWriter, r *http.Request, status int, err error) {
			testkit.Matches(t, err, bulkhead.ErrFull)
			answer(status+1, "mine")(w, r)
		})))
	testkit.Equal(t, "reply", reply{w.Code, w.Body.String()}, reply{430, "mine"})
	testkit.Equal(t, "Retry-After", w.Header().Get("Retry-After"), "1")
}

func TestHandlerWithBadArgumentsSaysWhy(t *testing.T) {
	for want, h := range map[string]http.Handler{
		"bulkhead: New(0): must be at least 1": resiliencehttp.NewHandler(answer(200, ""), bulkhead.New(0)),
		"resiliencehttp: NewHandler(a nil handler): must be non-nil\n" +
			"resiliencehttp: NewHandler(a nil policy): must be non-nil\n" +
			"resiliencehttp: WithErrorResponse(nil): must be non-nil": resiliencehttp.NewHandler(nil, (*bulkhead.Bulkhead)(nil), resiliencehttp.WithErrorResponse(nil)),
	} {
		w := recordResponse(t, h)
		testkit.Equal(t, "reply", reply{w.Code, w.Body.String()}, reply{500, want + "\n"})
		testkit.Equal(t, "Err", h.(interface{ Err() error }).Err().Error(), want)
	}
}

func TestHandlerRunsOnceAndItsStatusIsItsOutcome(t *testing.T) {
	for status, want := range map[int]resilience.Outcome{
		0: resilience.Success, 200: resilience.Success, 404: resilience.Success, 429: resilience.Success,
		500: resilience.Failure, 503: resilience.Failure,
	} {
		synctest.Test(t, func(t *testing.T) {
			var seen testkit.Recorder
			calls := 0
			w := recordResponse(t, protect(func(w http.ResponseWriter, _ *http.Request) {
				calls++
				time.Sleep(time.Second)
				if w.Header().Set("Mine", "yes"); status != 0 {
					w.WriteHeader(status)
				}
			}, &seen, resilience.MustNew(retryEverything), retry.New(), hedge.New(time.Millisecond)))
			testkit.Equal(t, "calls", calls, 1)
			testkit.Equal(t, "status", w.Code, max(status, 200))
			testkit.Equal(t, "header", w.Header(), http.Header{"Mine": {"yes"}})
			testkit.Equal(t, "outcome of "+strconv.Itoa(status), seen.Outcomes(), []resilience.Outcome{want})
		})
	}
}

func TestHandlerThatTimesOutInSilenceIsNotA200(t *testing.T) {
	for name, tc := range map[string]struct {
		opt     timeout.Option
		handler http.HandlerFunc
		want    reply
		takes   time.Duration
	}{
		"it returns":   {nil, hang, reply{503, "Service Unavailable\n"}, time.Second},
		"it answers":   {nil, func(w http.ResponseWriter, r *http.Request) { hang(w, r); answer(504, "late")(w, r) }, reply{504, "late"}, time.Second},
		"it sent 1xx":  {nil, func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(http.StatusEarlyHints); hang(w, r) }, reply{503, "Service Unavailable\n"}, time.Second},
		"it is silent": {timeout.WithAbandon(), func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }, reply{503, "Service Unavailable\n"}, time.Second},
		"it has begun": {timeout.WithAbandon(), func(w http.ResponseWriter, r *http.Request) {
			answer(500, "head")(w, r)
			time.Sleep(time.Minute)
			_, _ = io.WriteString(w, "tail")
		}, reply{500, "headtail"}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var seen testkit.Recorder
				start := time.Now()
				base := protocol(1).bubbled(t, protect(tc.handler, &seen, timeout.New(time.Second, tc.opt)))
				wantReply(t, base, get(t, nowhere), tc.want.Code, tc.want.Body)
				testkit.Equal(t, "time taken", time.Since(start), tc.takes)
				testkit.Equal(t, "outcomes", seen.Outcomes(), []resilience.Outcome{resilience.Failure})
				time.Sleep(time.Hour)
			})
		})
	}
}

// A client counts a 503 as a failure, and five in a row open its breaker.
func TestTimeoutThatTheQueueCausedIsShedding(t *testing.T) {
	const late, never = 900 * time.Millisecond, time.Minute
	for name, tc := range map[string]struct {
		method   string
		admitted time.Duration
		status   int
		after    string
	}{
		"a write that never started": {http.MethodPost, never, 429, "1"},
		"a read that started late":   {http.MethodGet, late, 429, "1"},
		"a write that started late":  {http.MethodPost, late, 503, ""},
		"a read that had its time":   {http.MethodGet, time.Millisecond, 503, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			permits := bulkhead.New(1, bulkhead.WithMaxWait(time.Hour))
			go recordResponse(t, protect(func(http.ResponseWriter, *http.Request) { time.Sleep(tc.admitted) }, permits))
			synctest.Wait()
			w := httptest.NewRecorder()
			protect(hang, timeout.New(time.Second), permits)(w, httptest.NewRequest(tc.method, nowhere, nil))
			testkit.Equal(t, name, w.Code, tc.status)
			testkit.Equal(t, name+": Retry-After", w.Header().Get("Retry-After"), tc.after)
			time.Sleep(never)
		})
	}
}

func TestAbandonedHandlerIsShutOutOfTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var late []error
		ended := make(chan struct{})
		base := protocol(1).bubbled(t, protect(func(w http.ResponseWriter, _ *http.Request) {
			defer close(ended)
			w.Header().Set("Cache-Control", "max-age=3600")
			time.Sleep(time.Minute)
			w.Header().Set("Late", "yes")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusOK)
			control := http.NewResponseController(w)
			_, written := w.Write([]byte("late"))
			_, _, hijacked := control.Hijack()
			late = []error{written, hijacked, control.Flush()}
			testkit.Matches(t, control.SetWriteDeadline(time.Time{}), http.ErrNotSupported)
		}, timeout.New(time.Second, timeout.WithAbandon())))
		resp := open(t, base, get(t, nowhere))
		testkit.Equal(t, "status", resp.StatusCode, 503)
		testkit.Equal(t, "Cache-Control", resp.Header.Get("Cache-Control"), "")
		<-ended
		for _, err := range late {
			testkit.Matches(t, err, http.ErrHandlerTimeout)
		}
	})
}

func TestClientThatLeavesIsNotTheHandlersFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen testkit.Recorder
		for _, h := range []http.HandlerFunc{hang, func(w http.ResponseWriter, r *http.Request) {
			hang(w, r)
			w.WriteHeader(http.StatusInternalServerError)
		}} {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			protect(h, &seen)(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, nowhere, nil))
		}
		testkit.Equal(t, "outcomes", seen.Outcomes(), []resilience.Outcome{resilience.Inconclusive, resilience.Inconclusive})
	})
}

func TestHandlerForbidsRetryOnlyIfItFailsAfterACallGaveUp(t *testing.T) {
	for name, tc := range map[string]struct {
		giveUp bool
		then   http.HandlerFunc
		want   string
	}{
		"it fails":            {true, answer(502, ""), "false"},
		"it is throttled":     {true, answer(429, ""), "false"},
		"it times out":        {true, hang, "false"},
		"it does without":     {true, answer(200, ""), ""},
		"it finds nothing":    {true, answer(404, ""), ""},
		"it says otherwise":   {true, answer(503, "", "X-Should-Retry", "true"), "true"},
		"it fails on its own": {false, answer(503, ""), ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := recordResponse(t, protect(func(w http.ResponseWriter, r *http.Request) {
				if tc.giveUp {
					_ = resilience.Do(r.Context(), testkit.Fail, retry.New())
				}
				tc.then(w, r)
			}, timeout.New(time.Minute)))
			testkit.Equal(t, name, w.Header().Get("X-Should-Retry"), tc.want)
		})
	}
}

func TestOnlyADependencysFailureForbidsTheHandlersRetry(t *testing.T) {
	for status, want := range map[int]string{200: "", 400: "", 404: "", 409: "", 429: "false", 500: "false", 503: "false"} {
		dependency := over(newStub(answer(status, "", "X-Should-Retry", "false")), chain(), resiliencehttp.WithShouldRetryHeader())
		w := recordResponse(t, protect(func(w http.ResponseWriter, r *http.Request) {
			wantReply(t, dependency, get(t, nowhere).WithContext(r.Context()), status, "")
			w.WriteHeader(http.StatusServiceUnavailable)
		}))
		testkit.Equal(t, "after "+strconv.Itoa(status), w.Header().Get("X-Should-Retry"), want)
	}
}

func TestHandlersEventsNameTheRoute(t *testing.T) {
	var seen testkit.Recorder
	open := circuit.New()
	open.ForceOpen()
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", protect(answer(200, ""), seen.Around(open)))
	recordResponse(t, mux)
	attrs := seen.Events()[0].Attrs
	testkit.Equal(t, "attributes", []string{attrs[len(attrs)-2].String(), attrs[len(attrs)-1].String()}, []string{"method=GET", "route=GET /{$}"})
}

func BenchmarkHandler(b *testing.B) {
	bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	for name, h := range map[string]http.Handler{"bare": bare, "protected": resiliencehttp.NewHandler(bare, bulkhead.New(8))} {
		b.Run(name, func(b *testing.B) {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, nowhere, nil)
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(w, r)
			}
		})
	}
}
