package resiliencehttp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

// flakyServer answers its first requests with the codes, and then with 200.
func flakyServer(codes ...int) *httptest.Server {
	var requests atomic.Int64
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n := int(requests.Add(1)); n <= len(codes) {
			w.Header().Set("X-Quota-Remaining", "0")
			w.WriteHeader(codes[n-1])
		}
	}))
}

func printResult(resp *http.Response, err error) {
	if errors.Is(err, circuit.ErrOpen) {
		fmt.Println("circuit open")
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", string(body))))
}

func ExampleNewClient() {
	server := flakyServer(http.StatusServiceUnavailable)
	defer server.Close()

	client := resiliencehttp.NewClient()
	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleNewTransport() {
	server := flakyServer(http.StatusTooManyRequests)
	defer server.Close()

	api := standard.New("api", 5*time.Second)
	client := &http.Client{Transport: resiliencehttp.NewTransport(api, resiliencehttp.WithTripOnThrottle())}

	printResult(client.Get(server.URL))
	printResult(client.Get(server.URL))
	// Output:
	// 429
	// circuit open
}

func ExampleIdempotent() {
	server := flakyServer(http.StatusBadGateway, http.StatusBadGateway)
	defer server.Close()
	client, ctx := resiliencehttp.NewClient(), context.Background()

	printResult(client.Post(server.URL, "text/plain", strings.NewReader("buy socks")))

	search, err := http.NewRequestWithContext(resiliencehttp.Idempotent(ctx),
		http.MethodPost, server.URL, strings.NewReader("find socks"))
	if err != nil {
		fmt.Println(err)
		return
	}
	printResult(client.Do(search))
	// Output:
	// 502
	// 200
}

func ExampleStatusError() {
	server := flakyServer(http.StatusForbidden)
	defer server.Close()

	outOfQuota := resilience.WithClassifier(func(err error, v resilience.Verdict) resilience.Verdict {
		if e, ok := errors.AsType[*resiliencehttp.StatusError](err); ok && e.Header.Get("X-Quota-Remaining") == "0" {
			v.Outcome = resilience.TripNow
		}
		return v
	})
	api := resilience.MustNew(outOfQuota, resilience.WithPolicies(circuit.New()))
	client := &http.Client{Transport: resiliencehttp.NewTransport(api)}

	printResult(client.Get(server.URL))
	printResult(client.Get(server.URL))
	// Output:
	// 403
	// circuit open
}

func ExampleWithPerHost() {
	down, up := flakyServer(500, 500), flakyServer()
	defer down.Close()
	defer up.Close()

	transport := resiliencehttp.NewTransport(timeout.New(5*time.Second),
		resiliencehttp.WithPerHost(func(string) resilience.Policy {
			return circuit.New(circuit.WithFailureThreshold(1))
		}))
	client := &http.Client{Transport: transport}

	printResult(client.Get(down.URL))
	printResult(client.Get(down.URL))
	printResult(client.Get(up.URL))

	if p, ok := transport.Hosts().Get(down.URL); ok {
		p.(*circuit.Breaker).Reset()
	}
	printResult(client.Get(down.URL))
	// Output:
	// 500
	// circuit open
	// 200
	// 500
}

func ExampleWithWrapper() {
	server := flakyServer(http.StatusInternalServerError)
	defer server.Close()

	empty := fallback.New(func(context.Context, error) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("[]"))}, nil
	})
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithWrapper(
		func(hosts *resilience.Pipeline) (*resilience.Pipeline, error) {
			return resilience.New(resilience.WithPolicies(empty, hosts))
		}))

	printResult(client.Get(server.URL))
	// Output: 200 []
}

func ExampleWithRequestPolicy() {
	server := flakyServer(http.StatusServiceUnavailable, http.StatusServiceUnavailable)
	defer server.Close()

	once := timeout.New(5 * time.Second)
	client := resiliencehttp.NewClient(resiliencehttp.WithRequestPolicy(func(req *http.Request) resilience.Policy {
		if req.URL.Path == "/health" {
			return once
		}
		return nil
	}))

	printResult(client.Get(server.URL + "/health"))
	printResult(client.Get(server.URL + "/items"))
	// Output:
	// 503
	// 200
}

func ExampleWithLogger() {
	server := flakyServer(500, 500, 500, 500, 500)
	defer server.Close()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key != "event" && a.Key != "method" {
				return slog.Attr{} // for a stable output
			}
			return a
		},
	}))

	client := resiliencehttp.NewClient(resiliencehttp.WithLogger(logger))
	for range 5 {
		if resp, err := client.Get(server.URL); err == nil {
			resp.Body.Close()
		}
	}
	// Output: event=circuit.opened method=GET
}

func ExampleNewAdaptiveClient() {
	server := flakyServer(http.StatusServiceUnavailable)
	defer server.Close()

	client := resiliencehttp.NewAdaptiveClient()
	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleWithUnknownOutcomes() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		fmt.Println("charged")
		panic(http.ErrAbortHandler) // the answer is lost
	}))
	defer server.Close()

	client := resiliencehttp.NewClient(resiliencehttp.WithUnknownOutcomes())
	resp, err := client.Post(server.URL, "text/plain", strings.NewReader("charge $5"))
	if errors.Is(err, resilience.ErrOutcomeUnknown) {
		fmt.Println("ask the provider before charging again")
		return
	}
	printResult(resp, err)
	// Output:
	// charged
	// ask the provider before charging again
}

func ExampleWithWholeBodies() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Content-Length", "100") // so the body is cut short
		}
		fmt.Fprint(w, "socks")
	}))
	defer server.Close()

	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithWholeBodies(1 << 20))
	printResult(client.Get(server.URL))
	fmt.Println(requests.Load(), "requests")
	// Output:
	// 200 socks
	// 2 requests
}

func ExampleWithBodyCheck() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			fmt.Fprint(w, `{"error": "overloaded"}`)
			return
		}
		fmt.Fprint(w, `{"data": "socks"}`)
	}))
	defer server.Close()

	overloaded := func(_ *http.Response, body []byte) error {
		var reply struct{ Error string }
		if json.Unmarshal(body, &reply) == nil && reply.Error == "overloaded" {
			return errors.New("the API is overloaded")
		}
		return nil
	}
	client := resiliencehttp.NewAdaptiveClient(
		resiliencehttp.WithWholeBodies(1<<20), resiliencehttp.WithBodyCheck(overloaded))

	printResult(client.Get(server.URL))
	// Output: 200 {"data": "socks"}
}

func ExampleWithTimeout() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()

	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithTimeout(50 * time.Millisecond))
	resp, err := client.Get(server.URL)
	if errors.Is(err, timeout.ErrExceeded) {
		fmt.Println("too slow")
		return
	}
	printResult(resp, err)
	// Output: too slow
}

func ExampleWithStreaming() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		if requests.Add(1) == 1 {
			panic(http.ErrAbortHandler) // a 200 whose body never starts is retried
		}
		fmt.Fprint(w, "data: one\n\ndata: two\n\n")
	}))
	defer server.Close()

	// 5s for the first byte, and then for each silence. The whole may take any time.
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithStreaming(), resiliencehttp.WithTimeout(5*time.Second))
	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			fmt.Println(data)
		}
	}
	if err := lines.Err(); err != nil {
		fmt.Println("the stream broke:", err)
	}
	// Output:
	// one
	// two
}

func ExampleWithBalancer() {
	a, b, c := flakyServer(), flakyServer(), flakyServer()
	defer a.Close()
	defer b.Close()
	c.Close() // this replica is down

	replicas := balance.New([]string{a.URL, b.URL, c.URL})
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBalancer("users.internal", replicas))

	for range 3 {
		printResult(client.Get("http://users.internal/users/42"))
	}
	// Output:
	// 200
	// 200
	// 200
}

func ExampleWithDeadlineHeader() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		left, err := time.ParseDuration(r.Header.Get("X-Timeout-Ms") + "ms")
		fmt.Fprint(w, "within 30s: ", err == nil && left <= 30*time.Second)
	}))
	defer server.Close()

	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithDeadlineHeader("X-Timeout-Ms"))
	printResult(client.Get(server.URL))
	// Output: 200 within 30s: true
}

// An apiError is like the error type of many SDKs.
type apiError struct {
	StatusCode int
	Header     http.Header
}

func (e *apiError) Error() string { return "api: " + http.StatusText(e.StatusCode) }

func ExampleMarkStatus() {
	calls := 0
	getModel := func(context.Context) (string, error) { // an SDK's call, with its own retries off
		if calls++; calls == 1 {
			return "", &apiError{http.StatusTooManyRequests, http.Header{"Retry-After-Ms": {"20"}}}
		}
		return "small", nil
	}
	ctx, api := context.Background(), standard.New("api", 10*time.Second)

	model, err := resilience.Execute(ctx, func(ctx context.Context) (string, error) {
		model, err := getModel(ctx)
		if e, ok := errors.AsType[*apiError](err); ok {
			err = resiliencehttp.MarkStatus(err, e.StatusCode, e.Header, true) // true: safe to send again
		}
		return model, err
	}, api)
	fmt.Println(model, err, calls)
	// Output: small <nil> 2
}

// Each tenant has a quota of its own at the API, so each gets policies of its own.
func ExampleWithPerHost_tenants() {
	server := flakyServer()
	defer server.Close()
	ctx := context.Background()

	tenants := keyed.New(func(string) resilience.Policy { return standard.New("api", 10*time.Second) })
	client := resiliencehttp.NewAdaptiveClient(
		resiliencehttp.WithPerHost(func(string) resilience.Policy { return tenants }))

	req, err := http.NewRequestWithContext(tenants.WithKey(ctx, "acme"), http.MethodGet, server.URL, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	printResult(client.Do(req))
	// Output: 200
}
