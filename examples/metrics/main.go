// Metrics serves a pipeline's metrics to Prometheus on loopback, while a
// pretend dependency fails, recovers, throttles and slows down, over and over.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

const callsPerPhase = 100

// A phase is how the dependency behaves for a while.
type phase struct {
	name  string
	ticks int // how long a call takes
	err   error
}

var phases = []phase{
	{name: "healthy"},
	{name: "down", err: errors.New("connection refused")},
	{name: "healthy again"},
	{name: "throttling", err: resilience.Throttled(errors.New("too many requests"), 0)},
	{name: "slow", ticks: 30},
}

func main() {
	port := flag.Int("port", 9464, "the port on 127.0.0.1 to serve; 0 picks a free one")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *port, 100*time.Millisecond)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run makes a call every tick until ctx ends.
func run(ctx context.Context, out io.Writer, port int, tick time.Duration) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))

	users, stop, err := resilienceotel.Instrument(pipeline(tick), resilienceotel.WithMeterProvider(provider))
	if err != nil {
		return err
	}
	defer stop()

	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "serving http://%s/metrics\n", listener.Addr())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // it ends with Close

	sendCalls(ctx, out, users, tick)
	return nil
}

func pipeline(tick time.Duration) *resilience.Pipeline {
	return resilience.MustNew(
		resilience.WithName("users"),
		resilience.WithPolicies(
			timeout.New(50*tick),
			circuit.New(circuit.WithResetTimeout(30*tick)),
			bulkhead.New(8, bulkhead.WithMaxWait(tick)),
			retry.New(retry.WithBackoff(retry.Exponential(tick, 5*tick))),
		),
	)
}

func sendCalls(ctx context.Context, out io.Writer, users *resilience.Pipeline, tick time.Duration) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for n := 0; clock.System().Sleep(ctx, tick) == nil; n++ {
		p := phases[n/callsPerPhase%len(phases)]
		if n%callsPerPhase == 0 {
			fmt.Fprintln(out, "the dependency is", p.name)
		}
		calls.Go(func() {
			_ = resilience.Do(ctx, func(ctx context.Context) error {
				if err := clock.System().Sleep(ctx, time.Duration(p.ticks)*tick); err != nil {
					return err
				}
				return p.err
			}, users)
		})
	}
}
