package resilience_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
)

func Example() {
	users := standard.New("users", 2*time.Second)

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
	users := standard.New("users", 2*time.Second)

	err := resilience.Do(context.Background(), func(context.Context) error {
		return resilience.Expected(errNotFound)
	}, users)
	fmt.Println(err, errors.Is(err, errNotFound))
	// Output: no such user true
}

func ExampleWithClassifier() {
	files := standard.New("files", time.Second,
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
	ctx, payments := context.Background(), standard.New("payments", 2*time.Second)
	charge := func(context.Context) error {
		fmt.Println("charging the card")
		return io.ErrUnexpectedEOF
	}

	err := resilience.Do(ctx, charge, payments, resilience.NotIdempotent())
	if errors.Is(err, resilience.ErrOutcomeUnknown) {
		fmt.Println("it may have been paid: ask before charging again")
	}
	// Output:
	// charging the card
	// it may have been paid: ask before charging again
}

func ExampleThrottled() {
	err := resilience.Do(context.Background(), func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return resilience.Throttled(errors.New("quota used up"), 10*time.Millisecond)
		}
		return nil
	}, standard.New("search", 2*time.Second))
	fmt.Println(err)
	// Output: <nil>
}

func ExampleStream() {
	ctx, model := context.Background(), standard.New("model", 5*time.Second)
	complete := func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			_ = yield("Hello, ", nil) && yield("world", nil)
		}
	}

	for token, err := range resilience.Stream(ctx, complete, model) {
		if err != nil {
			log.Print("the answer is incomplete: ", err)
			break
		}
		fmt.Print(token)
	}
	// Output: Hello, world
}

// An adapter for a stream that is not a sequence reports each wait, and the end.
func ExampleOpen() {
	lines, flow, err := resilience.Open(context.Background(), func(context.Context) (*bufio.Scanner, error) {
		return bufio.NewScanner(strings.NewReader("one\ntwo")), nil
	}, nil, standard.New("feed", 5*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	for flow.Waiting(); lines.Scan(); flow.Waiting() {
		flow.Received()
		fmt.Println(lines.Text())
	}
	fmt.Println(flow.End(lines.Err()))
	// Output:
	// one
	// two
	// <nil>
}

func ExampleFlow_OnEnd() {
	tally := func(r resilience.Result) resilience.Result {
		fmt.Println(r.Kind())
		return r
	}
	count := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		if stream := r.Flow(); stream != nil {
			stream.OnEnd(tally)
			return r
		}
		return tally(r)
	})

	for item, err := range resilience.Stream(context.Background(), func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) { _ = yield(1, nil) && yield(0, io.ErrUnexpectedEOF) }
	}, count) {
		fmt.Println(item, err)
	}
	// Output:
	// 1 <nil>
	// failure
	// 0 unexpected EOF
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
