package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

const (
	scrapeInterval = 30 * time.Second
	faultStarts    = time.Minute
	runsFor        = 15 * time.Minute
)

// A scenario is a pipeline whose dependency has a fault from faultStarts on.
type scenario struct {
	name   string
	policy resilience.Policy
	fault  func(context.Context) error
	cutOff bool
}

func scenarios() []scenario {
	refuse := func(context.Context) error { return errors.New("connection refused") }
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	start := time.Now()
	blip := func(ctx context.Context) error {
		if time.Since(start) < faultStarts+20*time.Second {
			return refuse(ctx)
		}
		return nil
	}
	with := func(policies ...resilience.Policy) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(policies...))
	}
	usual := func(inner ...resilience.Policy) resilience.Policy {
		return standard.New("", 2*time.Second, resilience.WithPolicies(inner...))
	}
	replicas := balance.New([]int{1, 2, 3})
	firstRefuses := func(ctx context.Context) error {
		if replicas.Endpoint(ctx) == 1 {
			return refuse(ctx)
		}
		return nil
	}
	return []scenario{
		{"standard, refusing", usual(), refuse, true},
		{"standard, hanging", usual(), hang, true},
		{"standard, hanging for a 30s timeout", standard.New("", 30*time.Second), hang, true},
		{"classic, refusing", circuit.New(), refuse, true},
		{"classic, hanging", with(timeout.New(2*time.Second), circuit.New()), hang, true},
		{"classic, hanging for a 3m timeout", with(timeout.New(3*time.Minute), circuit.New()), hang, true},
		{"classic, hanging with no timeout", circuit.New(), hang, true},
		{"adaptive, hanging with no timeout", circuit.New(circuit.WithAdaptive()), hang, true},
		{"classic, behind a fallback", with(fallback.Value(struct{}{}), circuit.New()), refuse, true},
		{"every replica refusing", usual(balance.New([]int{1, 2, 3})), refuse, true},
		{"one replica refusing", usual(replicas), firstRefuses, false},
		{"standard, after a blip", usual(), blip, false},
		{"classic, after a blip", circuit.New(), blip, false},
		{"shadow, refusing", circuit.New(circuit.WithShadow()), refuse, false},
	}
}

// TestCircuitKeepsOpeningFiresWhileADependencyIsCutOff has Prometheus's own engine
// run the manual's rules, over scrapes of real pipelines in virtual time.
func TestCircuitKeepsOpeningFiresWhileADependencyIsCutOff(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		const advice = "promtool is not on PATH; on Debian, apt-get install prometheus"
		if os.Getenv("CI") == "true" {
			t.Fatal(advice)
		}
		t.Skip(advice)
	}
	type object = map[string]any
	var input, firing, checks []object
	synctest.Test(t, func(t *testing.T) {
		all := scenarios()
		for series, values := range record(t, all) {
			input = append(input, object{"series": series, "values": strings.Join(values, " ")})
		}
		for _, s := range all {
			if s.cutOff {
				firing = append(firing, object{"exp_labels": object{"resilience_pipeline": s.name}})
			}
		}
	})
	checks = append(checks, object{"alertname": "CircuitKeepsOpening", "eval_time": "5m"})
	for at := 11 * time.Minute; at <= runsFor; at += time.Minute {
		checks = append(checks, object{"alertname": "CircuitKeepsOpening", "eval_time": at.String(), "exp_alerts": firing})
	}

	page, err := os.ReadFile("../../docs/metrics.md")
	must(t, err)
	test, err := json.Marshal(object{ // JSON is YAML too
		"rule_files": []string{"rules.yaml"},
		"tests":      []object{{"interval": scrapeInterval.String(), "input_series": input, "alert_rule_test": checks}},
	})
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1], 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "test.yaml"), test, 0o600))
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(dir, "test.yaml")).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

// record runs the scenarios, and returns each counter's and gauge's value at every scrape.
func record(t *testing.T, all []scenario) map[string][]string {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	must(t, err)
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))

	ctx, stop := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer stop()
	for _, s := range all {
		p, _, err := resilienceotel.Instrument(
			resilience.MustNew(resilience.WithName(s.name), resilience.WithPolicies(s.policy)), resilienceotel.WithMeterProvider(provider))
		must(t, err)
		calls.Go(func() {
			for start := time.Now(); ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
				fn := s.fault
				if time.Since(start) < faultStarts {
					fn = func(context.Context) error { return nil }
				}
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
					defer cancel()
					_ = resilience.Do(ctx, fn, p)
				})
			}
		})
	}

	values := make(map[string][]string)
	for scrape := range int(runsFor/scrapeInterval) + 1 {
		families, err := registry.Gather()
		must(t, err)
		for _, family := range families {
			for _, m := range family.GetMetric() {
				series := family.GetName() + "{"
				for _, l := range m.GetLabel() {
					series += fmt.Sprintf("%s=%q,", l.GetName(), l.GetValue())
				}
				for series += "}"; len(values[series]) < scrape; {
					values[series] = append(values[series], "_") // it did not exist yet
				}
				values[series] = append(values[series], fmt.Sprintf("%f", m.GetCounter().GetValue()+m.GetGauge().GetValue()))
			}
		}
		time.Sleep(scrapeInterval)
	}
	return values
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
