package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	alertExpr = regexp.MustCompile(`(?s)expr: \|(.*?)\n\s+for:`)
	grouping  = regexp.MustCompile(`by \((\w+)\)`)
	selector  = regexp.MustCompile(`(resilience_\w+)(\{.*?\})?`)
	matcher   = regexp.MustCompile(`(\w+)(=~|!=|=)"(.*?)"`)
)

// documented returns the selectors of the alerts in the manual. A label that one
// groups by, or excludes a value of, becomes a matcher that needs it to exist.
func documented(t *testing.T) (selectors []string) {
	page, err := os.ReadFile("../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	alerts := alertExpr.FindAllStringSubmatch(string(page), -1)
	if want := strings.Count(string(page), "- alert:"); len(alerts) != want || want == 0 {
		t.Fatalf("found %d expressions for %d alerts", len(alerts), want)
	}
	for _, alert := range alerts {
		var groups string
		for _, by := range grouping.FindAllStringSubmatch(alert[1], -1) {
			groups += fmt.Sprintf(` %s=~".+"`, by[1])
		}
		for _, s := range selector.FindAllStringSubmatch(grouping.ReplaceAllString(alert[1], ""), -1) {
			selectors = append(selectors, s[1]+" "+strings.ReplaceAll(s[2], "!=", "=")+groups)
		}
	}
	return selectors
}

// selects reports whether a series of the scrape matches and is above zero.
func selects(selector, scrape string) bool {
	name, _, _ := strings.Cut(selector, " ")
	for line := range strings.Lines(scrape) {
		if !strings.HasPrefix(line, name+"{") || strings.HasSuffix(line, " 0\n") {
			continue
		}
		if !slices.ContainsFunc(matcher.FindAllStringSubmatch(selector, -1), func(m []string) bool {
			return m[3] != "" && !regexp.MustCompile(`[{,]`+m[1]+`="(`+m[3]+`)"`).MatchString(line)
		}) {
			return true
		}
	}
	return false
}

func scrape(t *testing.T, url string) string {
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("scrape: %s, %v\n%s", resp.Status, err, body)
	}
	return string(body)
}

func TestScrapesShowTheOutageAndAllThatTheAlertsSelect(t *testing.T) {
	unseen := append(documented(t),
		`resilience_circuit_transitions_total resilience_state="open"`,
		`resilience_circuit_transitions_total resilience_state="closed"`,
		`resilience_call_duration_seconds_bucket resilience_outcome="success"`,
		`resilience_bulkhead_in_flight`,
	)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	output, out := io.Pipe()
	go func() { out.CloseWithError(run(ctx, out, 0, 2*time.Millisecond)) }()
	lines := bufio.NewReader(output)
	first, err := lines.ReadString('\n')
	ended := make(chan error)
	go func() { _, err := io.Copy(io.Discard, lines); ended <- err }()
	defer func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()
	if err != nil {
		t.Fatal(err)
	}

	for url := strings.TrimSpace(strings.TrimPrefix(first, "serving ")); len(unseen) > 0; time.Sleep(10 * time.Millisecond) {
		if deadline, _ := ctx.Deadline(); time.Until(deadline) < 10*time.Second {
			t.Fatalf("never seen:\n%s\nin:\n%s", strings.Join(unseen, "\n"), scrape(t, url))
		}
		page := scrape(t, url)
		unseen = slices.DeleteFunc(unseen, func(s string) bool { return selects(s, page) })
	}
}
