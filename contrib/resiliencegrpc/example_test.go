package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func serveHealth(server *grpc.Server) (target string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	healthpb.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener) //nolint:errcheck // it ends with Stop
	return "passthrough:///" + listener.Addr().String()
}

func Example() {
	server := grpc.NewServer()
	target, creds := serveHealth(server), insecure.NewCredentials()

	guard, err := resiliencegrpc.New(standard.New("health", 10*time.Second),
		resiliencegrpc.WithIdempotent("/grpc.health.v1.Health/"),
		resiliencegrpc.WithStreaming("/grpc.health.v1.Health/"),
	)
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(guard.UnaryClient),
		grpc.WithChainStreamInterceptor(guard.StreamClient),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	for range 2 {
		_, err := healthpb.NewHealthClient(conn).Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err), "retried:", errors.Is(err, retry.ErrExhausted))
		server.Stop()
	}
	// Output:
	// OK retried: false
	// Unavailable retried: true
}

// The timeout bounds each wait for a message, so a silent server ends the stream.
func ExampleWithStreaming() {
	server := grpc.NewServer()

	const watch = "/grpc.health.v1.Health/Watch"
	guard, err := resiliencegrpc.New(standard.New("health", time.Second),
		resiliencegrpc.WithIdempotent(watch), resiliencegrpc.WithStreaming(watch))
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient(serveHealth(server),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithChainStreamInterceptor(guard.StreamClient))
	if err != nil {
		log.Fatal(err)
	}
	stream, err := healthpb.NewHealthClient(conn).Watch(context.Background(), &healthpb.HealthCheckRequest{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	defer conn.Close()

	for {
		update, err := stream.Recv()
		if err != nil {
			fmt.Println(status.Code(err), "silent for too long:", errors.Is(err, timeout.ErrExceeded))
			break
		}
		fmt.Println(update.GetStatus())
	}
	// Output:
	// SERVING
	// DeadlineExceeded silent for too long: true
}

func ExampleWithFirstMessage() {
	server := grpc.NewServer()
	policies := resilience.MustNew(resilience.WithPolicies(timeout.New(10*time.Second), circuit.New(), retry.New()))

	const watch = "/grpc.health.v1.Health/Watch"
	guard, err := resiliencegrpc.New(policies, resiliencegrpc.WithIdempotent(watch), resiliencegrpc.WithFirstMessage(watch))
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient(serveHealth(server),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithChainStreamInterceptor(guard.StreamClient))
	if err != nil {
		log.Fatal(err)
	}
	stream, err := healthpb.NewHealthClient(conn).Watch(context.Background(), &healthpb.HealthCheckRequest{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	defer conn.Close()

	first, err := stream.Recv() // timed, judged and retried
	_, timed := stream.Context().Deadline()
	fmt.Println(first.GetStatus(), err, "the rest has a deadline:", timed)
	// Output: SERVING <nil> the rest has a deadline: false
}

func ExampleInterceptors_UnaryServer() {
	const perSecond, burst = 0.001, 2
	guard, err := resiliencegrpc.New(resilience.MustNew(resilience.WithPolicies(
		ratelimit.New(perSecond, burst), bulkhead.New(64),
	)), resiliencegrpc.WithNegativePushback())
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(guard.UnaryServer),
		grpc.ChainStreamInterceptor(guard.StreamServer),
	)

	conn, err := grpc.NewClient(serveHealth(server), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	defer conn.Close()
	for range 3 {
		_, err := healthpb.NewHealthClient(conn).Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err), "hints:", len(status.Convert(err).Details()))
	}
	// Output:
	// OK hints: 0
	// OK hints: 0
	// ResourceExhausted hints: 1
}
