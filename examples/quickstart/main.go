// Command quickstart calls a real HTTP server through the full pipeline while
// the server is healthy, flaky, hung, down and back, and prints what happens.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

const resetTimeout = 1500 * time.Millisecond

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	start := time.Now()
	printf := func(format string, args ...any) {
		fmt.Fprintf(out, "%6.2fs  %s\n", time.Since(start).Seconds(), fmt.Sprintf(format, args...))
	}

	breaker := circuit.New(circuit.WithFailureThreshold(3), circuit.WithResetTimeout(resetTimeout))
	pipeline, err := resilience.New(
		resilience.WithName("greeter"),
		resilience.WithPolicies(
			timeout.New(time.Second),
			breaker,
			bulkhead.New(32),
			retry.New(retry.WithMaxAttempts(3), retry.WithBackoff(retry.Exponential(50*time.Millisecond, time.Second))),
		),
		resilience.WithObserver(resilience.ObserverFunc(func(_ context.Context, e resilience.Event) {
			printf("  %s", describe(e))
		})),
	)
	if err != nil {
		return err
	}

	server := newServer()
	defer server.Close()
	calls := 0
	call := func() {
		calls++
		greeting, err := resilience.Execute(ctx, func(ctx context.Context) (string, error) {
			return get(ctx, server.URL)
		}, pipeline)
		if err != nil {
			printf("call %d failed: %v", calls, err)
		} else {
			printf("call %d ok: %s", calls, greeting)
		}
	}
	phase := func(m mood, story string) {
		server.become(m)
		fmt.Fprintf(out, "\n%s\n", story)
	}

	phase(healthy, "HEALTHY: calls go straight through.")
	call()

	phase(flaky, "FLAKY: two requests in three get a 503. Retries hide that from the caller.")
	call()

	phase(hung, "HUNG: the server never answers. The timeout ends the call, which counts as a failure.")
	call()

	phase(down, "DOWN: every connection is dropped. The third failed call in a row opens the circuit.")
	call()
	call()

	phase(down, "STILL DOWN: while the circuit is open, calls fail at once and the server is left alone.")
	call()
	call()

	phase(healthy, "BACK: after the reset timeout one call probes the server, and the circuit closes.")
	if err := breaker.Wait(ctx); err != nil {
		return err
	}
	call()
	call()
	return nil
}

// get reads the whole body, because the attempt's context ends when it returns.
// Real programs use resiliencehttp, which takes care of this and more.
func get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", resilience.Expected(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func describe(e resilience.Event) string {
	words := []string{e.Name}
	for _, a := range e.Attrs {
		if d, ok := a.Value.Any().(time.Duration); ok {
			a = slog.Duration(a.Key, d.Round(time.Millisecond))
		}
		words = append(words, a.String())
	}
	return strings.Join(words, " ")
}
