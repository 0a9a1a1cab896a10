package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/resilience/resilience/timeout"
)

var quiet = slog.New(slog.DiscardHandler)

func TestTrafficLeavesAStallingProviderAndComesBack(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	run(ctx, &out, quiet)
	story := regexp.MustCompile(`(?s)[1-9]\d? broken +A stalls.* (1[5-9]|20) from B[^\n]*new streams go to B.*\n(1[5-9]|20) from A[^\n]*\n$`)
	if !story.MatchString(out.String()) {
		t.Errorf("unexpected story:\n%s", &out)
	}
}

func TestRecipeWithTheRealSDK(t *testing.T) {
	for name, tc := range map[string]struct {
		first mood
		want  string
	}{
		"healthy":        {healthy, `"AAAAAAAAAA" after 1 and 0 requests`},
		"no first token": {mute, `"BBBBBBBBBB" after 1 and 1 requests`},
		"a 429":          {limited, `"BBBBBBBBBB" after 1 and 1 requests`},
		"a 400":          {refusing, `"" after 1 and 0 requests, and an error`},
		"a stall":        {stalling, `"AAAAA" after 1 and 0 requests, and a timeout`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := newProvider("A"), newProvider("B")
			defer first.Close()
			defer second.Close()
			first.become(tc.first)
			text, err := answer(t.Context(), newGateway([]string{first.URL, second.URL}, 3*time.Second, 3*time.Second, quiet))
			got := fmt.Sprintf("%q after %d and %d requests", text, first.requests.Load(), second.requests.Load())
			if errors.Is(err, timeout.ErrExceeded) {
				got += ", and a timeout"
			} else if err != nil {
				got += ", and an error"
			}
			if got != tc.want {
				t.Errorf("got %s (%v), want %s", got, err, tc.want)
			}
		})
	}
}

func TestUnusedTokensAreGivenBack(t *testing.T) {
	t.Parallel()
	p := newProvider("A")
	defer p.Close()
	g := newGateway([]string{p.URL}, time.Minute, time.Minute, quiet)
	if err := g.tokens.Reconfigure(1e-6, 1000); err != nil { // so that it does not refill
		t.Fatal(err)
	}
	if _, err := answer(t.Context(), g); err != nil {
		t.Fatal(err)
	}
	if left := g.tokens.Gauges()[0].Value; left != 1000-answerTokens {
		t.Errorf("%d tokens are left", left)
	}
}
