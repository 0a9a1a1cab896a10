// Command quickstart calls a real HTTP server through standard.New while the
// server is healthy, flaky, hung, down and back, and prints what happens.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/standard"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	story := &timeline{out: out, start: time.Now()}
	greeter := standard.New("greeter", time.Second, resilience.WithObserver(story))

	server := newServer()
	defer server.Close()
	call := func() (string, error) {
		return resilience.Execute(ctx, func(ctx context.Context) (string, error) {
			return get(ctx, server.URL)
		}, greeter)
	}
	phase := func(m mood, heading string) {
		server.become(m)
		story.heading(heading)
	}

	phase(healthy, "HEALTHY: calls go straight through.")
	story.result(call())

	phase(flaky, "FLAKY: two requests in three get a 503. Retries hide that from the caller.")
	story.result(call())

	phase(hung, "HUNG: the server never answers. The timeout ends the call, which counts as a failure.")
	story.result(call())

	phase(down, "DOWN, under 50 calls a second: the circuit opens, and then only a few probes reach the server.")
	for seconds := 0; seconds < 3 || !story.open.Load(); seconds++ {
		story.traffic(call)
	}

	phase(healthy, "BACK: the next probe succeeds, and so do the calls after it.")
	for ctx.Err() == nil && story.open.Load() {
		story.traffic(call)
	}
	story.result(call())
	return ctx.Err()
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
