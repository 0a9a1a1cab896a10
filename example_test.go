package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func Example() {
	users := resilience.MustNew(
		resilience.WithName("users"),
		resilience.WithPolicies(
			timeout.New(2*time.Second),
			circuit.New(),
			bulkhead.New(32),
			retry.New(),
		),
	)
	name, err := resilience.Execute(context.Background(), func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			return "", errors.New("connection reset")
		}
		return "Ada", nil
	}, users)
	fmt.Println(name, err)
	// Output: Ada <nil>
}

func ExampleNew() {
	_, err := resilience.New(resilience.WithPolicies(
		circuit.New(circuit.WithFailureRate(50)),
		bulkhead.New(0),
	))
	fmt.Println(err)
	// Output:
	// circuit: WithFailureRate(50): must be in (0, 1]
	// bulkhead: New(0): must be at least 1
}

func ExampleExpected() {
	errNotFound := errors.New("no such user")
	breaker := circuit.New(circuit.WithFailureThreshold(1))

	err := resilience.Do(context.Background(), func(context.Context) error {
		return resilience.Expected(errNotFound)
	}, breaker, retry.New())
	fmt.Println(errors.Is(err, errNotFound), breaker.State())
	// Output: true closed
}

func ExampleWithClassifier() {
	files := resilience.MustNew(
		resilience.WithPolicies(circuit.New(), retry.New()),
		resilience.WithClassifier(func(err error, proposed resilience.Verdict) resilience.Verdict {
			if errors.Is(err, fs.ErrNotExist) {
				return resilience.Verdict{Outcome: resilience.Ignored}
			}
			return proposed
		}),
	)
	fmt.Println(resilience.Do(context.Background(), func(context.Context) error { return fs.ErrNotExist }, files))
	// Output: file does not exist
}

func ExampleWithObserver() {
	p := resilience.MustNew(
		resilience.WithName("mail"),
		resilience.WithPolicies(circuit.New(circuit.WithFailureThreshold(1))),
		resilience.WithObserver(resilience.ObserverFunc(func(_ context.Context, e resilience.Event) {
			fmt.Println(e.Pipeline, e.Name)
		})),
	)
	for range 2 {
		_ = resilience.Do(context.Background(), func(context.Context) error { return errors.New("refused") }, p)
	}
	// Output:
	// mail circuit.opened
	// mail circuit.rejected
}

func ExampleNotIdempotent() {
	err := resilience.Do(context.Background(), func(context.Context) error {
		fmt.Println("charging the card")
		return errors.New("connection reset")
	}, retry.New(), resilience.NotIdempotent())
	fmt.Println(err)
	// Output:
	// charging the card
	// connection reset
}

func ExampleHold() {
	open := func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("a long download")), nil
	}
	downloads := bulkhead.New(4)

	body, release, err := resilience.Hold(context.Background(), open, func(b io.ReadCloser) { b.Close() }, downloads)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer release()
	defer body.Close()
	text, _ := io.ReadAll(body)
	fmt.Printf("%s, with %d permit held\n", text, downloads.InFlight())
	// Output: a long download, with 1 permit held
}

func ExamplePolicyFunc() {
	var draining atomic.Bool
	gate := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		if draining.Load() {
			return resilience.Reject(errors.New("shutting down"))
		}
		return next.Run(ctx)
	})

	draining.Store(true)
	fmt.Println(resilience.Do(context.Background(), func(context.Context) error { return nil }, gate))
	// Output: shutting down
}

func ExampleNext_RunHolding() {
	var inFlight atomic.Int64
	count := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		inFlight.Add(1)
		return next.RunHolding(ctx, func() { inFlight.Add(-1) })
	})

	during, _ := resilience.Execute(context.Background(), func(context.Context) (int64, error) { return inFlight.Load(), nil }, count)
	fmt.Println(during, inFlight.Load())
	// Output: 1 0
}

func ExampleNext_Race() {
	twice := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		if !next.Idempotent() {
			return next.Run(ctx)
		}
		return next.Race(ctx, func(race *resilience.Race) resilience.Result {
			race.Start()
			race.Start()
			r, _ := race.Wait(nil)
			if r.Err != nil && !r.Ran() { // rejected, so the other's result says more
				r, _ = race.Wait(nil)
			}
			return r
		})
	})

	var started atomic.Bool
	fmt.Println(resilience.Execute(context.Background(), func(ctx context.Context) (string, error) {
		if started.CompareAndSwap(false, true) {
			<-ctx.Done() // a replica that hangs
			return "", ctx.Err()
		}
		return "answer", nil
	}, twice))
	// Output: answer <nil>
}

func ExampleSupply() {
	cached := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return resilience.Supply(ctx, next, resilience.Result{}, func(context.Context) (string, error) {
			return "from the cache", nil
		})
	})

	fmt.Println(resilience.Execute(context.Background(), func(context.Context) (string, error) { return "fresh", nil }, cached))
	// Output: from the cache <nil>
}

func ExamplePropose() {
	mail := resilience.Propose(func(err error, idempotent bool) resilience.Verdict {
		op, ok := errors.AsType[*net.OpError](err)
		neverSent := ok && op.Op == "dial"
		return resilience.Verdict{Outcome: resilience.Failure, Retry: idempotent || neverSent}
	})

	err := resilience.Do(context.Background(), func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return &net.OpError{Op: "dial", Err: errors.New("refused")}
		}
		return nil
	}, mail, resilience.NotIdempotent(), retry.New())
	fmt.Println(err)
	// Output: <nil>
}
