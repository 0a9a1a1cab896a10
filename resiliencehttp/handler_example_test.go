package resiliencehttp_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

var app = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "done") })

func visit(h http.Handler, method, url string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, url, nil))
	fmt.Printf("%s: %d %q\n", url, w.Code, w.Body)
}

func ExampleNewHandler() {
	policies := resilience.MustNew(resilience.WithPolicies(
		timeout.New(5*time.Second),
		bulkhead.New(1000, bulkhead.WithAdaptive()),
	))
	mux := http.NewServeMux()
	mux.Handle("/", resiliencehttp.NewHandler(app, policies))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {}) // never shed

	visit(mux, http.MethodGet, "/orders")
	visit(mux, http.MethodGet, "/healthz")
	// Output:
	// /orders: 200 "done"
	// /healthz: 200 ""
}

// Routes share one bulkhead, and under overload the lowest priority is shed first.
func ExampleNewHandler_priorities() {
	permits := bulkhead.New(1000, bulkhead.WithAdaptive())
	at := func(priority bulkhead.Priority, h http.Handler) http.HandlerFunc {
		protected := resiliencehttp.NewHandler(h, permits)
		return func(w http.ResponseWriter, r *http.Request) {
			protected.ServeHTTP(w, r.WithContext(bulkhead.Prioritize(r.Context(), priority)))
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /checkout", at(bulkhead.High, app))
	mux.Handle("GET /recommendations", at(bulkhead.Low, app))

	visit(mux, http.MethodPost, "/checkout")
	// Output: /checkout: 200 "done"
}

// Each tenant has a quota of its own, and all share the server's capacity.
func ExampleNewHandler_tenants() {
	const perSecond, burst = 0.001, 1
	tenantOf := func(r *http.Request) string { return r.Host } // a real server takes it from authentication

	tenants := keyed.New(func(string) resilience.Policy { return ratelimit.New(perSecond, burst) })
	protected := resiliencehttp.NewHandler(app, resilience.MustNew(resilience.WithPolicies(
		tenants, bulkhead.New(1000, bulkhead.WithAdaptive()),
	)))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protected.ServeHTTP(w, r.WithContext(tenants.WithKey(r.Context(), tenantOf(r))))
	})

	visit(handler, http.MethodGet, "http://a.test/")
	visit(handler, http.MethodGet, "http://a.test/")
	visit(handler, http.MethodGet, "http://b.test/")
	// Output:
	// http://a.test/: 200 "done"
	// http://a.test/: 429 "Too Many Requests\n"
	// http://b.test/: 200 "done"
}

func ExampleWithDeadlineFromHeader() {
	policies := timeout.New(time.Minute)
	app := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		deadline, _ := r.Context().Deadline()
		fmt.Println("the client allows at most 30s:", time.Until(deadline) <= 30*time.Second)
	})

	const header = "X-Envoy-Expected-Rq-Timeout-Ms"
	handler := resiliencehttp.NewHandler(app, policies, resiliencehttp.WithDeadlineFromHeader(header))

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set(header, "30000")
	handler.ServeHTTP(httptest.NewRecorder(), r)
	// Output: the client allows at most 30s: true
}

func ExampleWithErrorResponse() {
	policies := ratelimit.New(0.001, 1)

	handler := resiliencehttp.NewHandler(app, policies,
		resiliencehttp.WithErrorResponse(func(w http.ResponseWriter, _ *http.Request, status int, err error) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"shed": %t}`, errors.Is(err, resilience.ErrShed))
		}))

	visit(handler, http.MethodGet, "/")
	visit(handler, http.MethodGet, "/")
	// Output:
	// /: 200 "done"
	// /: 429 "{\"shed\": true}"
}
