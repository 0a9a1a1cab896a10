package resiliencedebug_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencedebug"
)

// These types pin the JSON's names.
type (
	pipeline struct {
		Name, Health, Summary string
		Since, Recovered      time.Time
		Streams               int `json:"open_streams"`
		Rehearsal             bool
		Actions               []string
		Errors                []struct {
			Type  string
			Calls int
		}
		Calls struct {
			Start                                  time.Time
			Served, Failed, Rejected, Inconclusive []int
		}
		Policies []policy
		Keys     struct {
			Total, Troubled, Matching int
			Listed                    []key
		}
		Events []event
	}
	policy struct {
		Kind, Pipeline, Status, Target string
		Settings, State                map[string]any
		Controls                       []string
	}
	key struct {
		Key, Health, Summary string
		Since                time.Time
		Policies             []policy
		Endpoint             struct {
			State       string
			Share       float64
			Latency     time.Duration `json:"latency_ns"`
			FailureRate float64       `json:"failure_rate"`
		}
	}
	event struct {
		Name, Key, Message string
		ErrorType          string `json:"error_type"`
		Attrs              map[string]any
		Count              int
	}
)

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func get(t testing.TB, h http.Handler, query string) string {
	t.Helper()
	w := serve(h, httptest.NewRequest(http.MethodGet, "/debug?"+query, nil))
	if w.Code != http.StatusOK {
		t.Fatalf("status %d: %s", w.Code, w.Body)
	}
	return w.Body.String()
}

// search returns the JSON's pipelines. It checks that the HTML renders too.
func search(t testing.TB, h http.Handler, q string) []pipeline {
	t.Helper()
	query := "q=" + url.QueryEscape(q)
	get(t, h, query)
	var data struct{ Pipelines []pipeline }
	if err := json.Unmarshal([]byte(get(t, h, "format=json&"+query)), &data); err != nil {
		t.Fatal(err)
	}
	return data.Pipelines
}

func first(t testing.TB, h http.Handler) pipeline {
	t.Helper()
	return search(t, h, "")[0]
}

func add(t testing.TB, h *resiliencedebug.Handler, name string, policies ...resilience.Policy) *resilience.Pipeline {
	t.Helper()
	p, err := h.Add(name, resilience.MustNew(resilience.WithPolicies(policies...)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { runtime.KeepAlive(p) }) // once collected, it would hear no more announcements
	return p
}

// watch returns a read-only page with one pipeline.
func watch(t testing.TB, policies ...resilience.Policy) (*resiliencedebug.Handler, *resilience.Pipeline) {
	t.Helper()
	h := resiliencedebug.New()
	return h, add(t, h, "db", policies...)
}

func call(ctx context.Context, n int, fn func(context.Context) error, p resilience.Policy) {
	for range n {
		_ = resilience.Do(ctx, fn, p)
	}
}

func each[From, To any](from []From, convert func(From) To) (to []To) {
	for _, v := range from {
		to = append(to, convert(v))
	}
	return to
}

func total(counts []int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from %.2000q", part, got)
		}
	}
}

// A stub is a user's policy that describes itself.
type stub struct {
	description resilience.Description
	gauges      []resilience.Gauge
}

func (*stub) Run(ctx context.Context, next resilience.Next) resilience.Result { return next.Run(ctx) }
func (s *stub) Describe() resilience.Description                              { return s.description }
func (s *stub) Gauges() []resilience.Gauge                                    { return s.gauges }

// emit makes a call through p that emits e.
func emit(ctx context.Context, p resilience.Policy, e resilience.Event) {
	_ = resilience.Do(ctx, func(context.Context) error { return nil }, p, resilience.PolicyFunc(
		func(ctx context.Context, next resilience.Next) resilience.Result {
			next.Emit(ctx, e)
			return next.Run(ctx)
		}))
}
