// Package kinds_test holds every policy, the cache, the debug page and the
// telemetry to the table of the five kinds of result in docs/errors.md.
package kinds_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

const askedWait = 5 * time.Second

// A sample is an error of one kind, which a database read returns.
type sample struct {
	row  string // of the table
	kind resilience.Kind
	err  error
}

var samples = []sample{
	{"an answer", resilience.KindAnswer, resilience.Expected(errors.New("not found"))},
	{"contention", resilience.KindContention, &pgconn.PgError{Code: "40P01"}},
	{`"not now"`, resilience.KindThrottled, resilience.Throttled(errors.New("429"), askedWait)},
	{"a failure", resilience.KindFailure, &pgconn.PgError{Code: "08006"}},
	{"nothing learned", resilience.KindInconclusive, resilience.Reject(resilience.ErrShed).Err},
}

// read makes a call whose attempts each take 10ms, and returns how many ran.
func (s sample) read(t *testing.T, policies ...resilience.Policy) (runs int, err error) {
	_, err = resiliencesql.Read(t.Context(), func(context.Context) (int, error) {
		runs++
		time.Sleep(10 * time.Millisecond)
		return 0, s.err
	}, policies...)
	return runs, err
}

// columns find out what happens, and say it in the table's words.
var columns = map[string]func(*testing.T, sample) []string{
	"Retry":                 observeRetry,
	"Breaker":               observeBreakers,
	"Fallback, stale value": observeStandIns,
	"Debug page":            observePage,
	"Metrics' `outcome`":    observeMetrics,
}

func TestTableIsTrue(t *testing.T) {
	page, err := os.ReadFile("../../docs/errors.md")
	if err != nil {
		t.Fatal(err)
	}
	cells := func(row string) []string {
		_, rest, _ := strings.Cut(string(page), "\n| "+row+" | ")
		line, _, _ := strings.Cut(rest, " |\n")
		return strings.Split(line, " | ")
	}
	for column, observe := range columns {
		for _, s := range samples {
			t.Run(column+"/"+s.row, func(t *testing.T) {
				cell := cells(s.row)[slices.Index(cells("Kind"), column)]
				synctest.Test(t, func(t *testing.T) {
					got := observe(t, s)
					// The last row has two cases, and an answer has two outcomes.
					testkit.Equal(t, fmt.Sprintf("%q agrees with %q", got, cell), len(got) == 1 && slices.Contains(strings.Split(cell, ", "), got[0]), true)
				})
			})
		}
	}
}

func observeRetry(t *testing.T, s sample) []string {
	start := time.Now()
	switch runs, _ := s.read(t, retry.New(retry.WithMaxAttempts(2))); {
	case runs == 1:
		return []string{"no"}
	case time.Since(start) > askedWait:
		return []string{"after the wait"}
	}
	return []string{"yes"}
}

// observeBreakers tells a success from nothing by whether it passes a probe.
func observeBreakers(t *testing.T, s sample) []string {
	classic, adaptive, probing := circuit.New(), circuit.New(circuit.WithAdaptive()), circuit.New(circuit.WithFailureThreshold(1))
	for range 12 {
		_, _ = s.read(t, classic)
		_, _ = s.read(t, adaptive)
	}
	_ = resilience.Do(t.Context(), testkit.Fail, probing)
	opened := fmt.Sprint(classic.State() != circuit.Closed, adaptive.State() != circuit.Closed)
	time.Sleep(time.Minute)
	_, _ = s.read(t, probing)
	return []string{map[string]string{
		"false false closed":    "success",
		"false true closed":     "only the adaptive one backs off",
		"true true open":        "failure",
		"false false half_open": "nothing",
	}[opened+" "+probing.State().String()]}
}

func observeStandIns(t *testing.T, s sample) []string {
	_, fromFallback := s.read(t, fallback.Value(1), retry.New())

	values := cache.New[string, int](cache.WithStaleIfError(time.Hour))
	_, _ = values.Get(t.Context(), "key", func(context.Context) (int, error) { return 1, nil })
	_, fromCache := values.Get(t.Context(), "key", func(context.Context) (int, error) { return s.read(t, retry.New()) })

	words := map[bool]string{true: "yes", false: "no"}
	return slices.Compact([]string{words[fromFallback == nil], words[fromCache == nil]})
}

func observePage(t *testing.T, s sample) (endings []string) {
	page := resiliencedebug.New()
	p, err := page.Add("db", resilience.MustNew())
	testkit.Equal(t, "error", err, nil)
	_, _ = s.read(t, p)

	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
	var view struct {
		Pipelines []struct {
			Calls struct{ Served, Failed, Rejected []int }
		}
	}
	testkit.Equal(t, "error", json.Unmarshal(w.Body.Bytes(), &view), nil)
	calls := view.Pipelines[0].Calls
	for ending, counts := range map[string][]int{"served": calls.Served, "failed": calls.Failed, "rejected": calls.Rejected} {
		if slices.Max(counts) > 0 {
			endings = append(endings, ending)
		}
	}
	return endings
}

func observeMetrics(t *testing.T, s sample) (outcomes []string) {
	reader := sdkmetric.NewManualReader()
	p, err := resilienceotel.Wrapper(resilienceotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))(resilience.MustNew())
	testkit.Equal(t, "error", err, nil)
	_, _ = s.read(t, p)
	_, _ = s.read(t, p, fallback.Value(1), retry.New())

	var all metricdata.ResourceMetrics
	testkit.Equal(t, "error", reader.Collect(t.Context(), &all), nil)
	for _, m := range all.ScopeMetrics[0].Metrics {
		if sum, _ := m.Data.(metricdata.Sum[int64]); m.Name == "resilience.calls" {
			for _, point := range sum.DataPoints {
				outcome, _ := point.Attributes.Value("resilience.outcome")
				outcomes = append(outcomes, "`"+outcome.AsString()+"`")
			}
		}
	}
	return slices.Compact(outcomes)
}

func TestNoPolicyChangesTheKind(t *testing.T) {
	for _, s := range samples {
		synctest.Test(t, func(t *testing.T) {
			for _, p := range []resilience.Policy{
				timeout.New(time.Minute), timeout.New(time.Minute, timeout.WithAbandon()), circuit.New(), circuit.New(circuit.WithAdaptive()),
				bulkhead.New(1), bulkhead.New(10, bulkhead.WithAdaptive()), retry.New(), hedge.New(time.Minute), fallback.Value(1),
				ratelimit.New(1, 1, ratelimit.WithPause(time.Second)), balance.New([]int{1, 2}), chaos.New(chaos.WithHangs(1)), resilience.NeverRetry(),
				keyed.New(func(int) resilience.Policy { return retry.New() }).For(1),
			} {
				_, _ = s.read(t, resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
					r := next.Run(ctx)
					testkit.Equal(t, fmt.Sprintf("%s through a %T", s.row, p), r.Kind(), s.kind)
					return r
				}), p)
			}
		})
	}
}

func TestBalancerAvoidsThrottlingAndFailures(t *testing.T) {
	for _, s := range samples[:4] {
		synctest.Test(t, func(t *testing.T) {
			b := balance.New([]int{1})
			_, _ = s.read(t, b)
			testkit.Equal(t, s.row, b.Snapshot()[0].FailureRate > 0, s.kind == resilience.KindThrottled || s.kind == resilience.KindFailure)
		})
	}
}

func TestOnlyAnswersAreLatencyToAHedge(t *testing.T) {
	for _, s := range samples {
		synctest.Test(t, func(t *testing.T) {
			h := hedge.New(time.Minute, hedge.WithAdaptive())
			for range 300 {
				_, _ = s.read(t, h)
			}
			testkit.Equal(t, s.row, h.Describe().State[0].Value.Duration() < time.Minute, s.kind == resilience.KindAnswer)
		})
	}
}
