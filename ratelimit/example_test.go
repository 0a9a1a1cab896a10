package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
)

func Example() {
	quota := ratelimit.New(1.0/3600, 2) // one an hour, and two in a burst
	sendReport := func(context.Context) error { fmt.Println("sent"); return nil }

	for range 3 {
		err := resilience.Do(context.Background(), sendReport, quota)
		if limited, ok := errors.AsType[*ratelimit.LimitedError](err); ok {
			wait, _ := limited.RetryAfter()
			fmt.Println("come back in", wait.Round(time.Hour))
		}
	}
	// Output:
	// sent
	// sent
	// come back in 1h0m0s
}

// A model's API allows so many tokens a minute, and so many requests. How many
// tokens a request used is known only from its answer.
func ExampleLimiter_Settle() {
	type reply struct{ used int }
	ask := func(context.Context) (reply, error) { return reply{used: 700}, nil }

	tokens := ratelimit.New(90_000.0/60, 30_000)
	requests := ratelimit.New(500.0/60, 50)
	model := standard.New("model", 30*time.Second, resilience.WithPolicies(tokens, requests))

	for range 3 { // unsettled, the second would find too few tokens
		ctx := tokens.Weigh(context.Background(), 20_000) // a guess; requests still takes 1
		answer, err := resilience.Execute(ctx, ask, model)
		if err == nil {
			tokens.Settle(ctx, answer.used)
		}
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// <nil>
}

// Inside the function, Settle is for that attempt, so one that fails and is
// retried can give its tokens back.
func ExampleLimiter_Settle_retried() {
	type reply struct{ used int }
	ask := func(ctx context.Context) (reply, error) {
		if retry.Attempt(ctx) == 1 {
			return reply{}, errors.New("overloaded")
		}
		return reply{used: 700}, nil
	}
	tokens := ratelimit.New(90_000.0/60, 30_000)
	model := standard.New("model", 30*time.Second, resilience.WithPolicies(tokens))

	ctx := tokens.Weigh(context.Background(), 20_000)
	answer, err := resilience.Execute(ctx, func(ctx context.Context) (reply, error) {
		answer, err := ask(ctx)
		tokens.Settle(ctx, answer.used) // 0 if it failed
		return answer, err
	}, model)
	fmt.Println(answer.used, err)
	// Output: 700 <nil>
}

func ExampleNew() {
	quota := ratelimit.New(50, 10, ratelimit.WithPause(time.Minute)) // 50 a second, 10 at once
	geocoder := standard.New("geocoder", 5*time.Second, resilience.WithPolicies(quota))

	fmt.Println(resilience.Do(context.Background(), func(context.Context) error { return nil }, geocoder))
	// Output: <nil>
}

// The weight holds for every limiter, so a policy sets it back to 1 for the one
// that counts requests. Limiter.Weigh needs no such policy.
func ExampleWeigh() {
	rows, requests := ratelimit.New(1000, 500), ratelimit.New(10, 5)
	unweighed := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return next.Run(ratelimit.Weigh(ctx, 1))
	})
	upload := func(context.Context) error { return nil }

	for _, batch := range []int{200, 800} {
		ctx := ratelimit.Weigh(context.Background(), batch)
		fmt.Println(resilience.Do(ctx, upload, rows, unweighed, requests))
	}
	// Output:
	// <nil>
	// ratelimit: Weigh(800): must be from 0 to the burst, 500
}

func ExampleWithPause() {
	quota := ratelimit.New(100, 10, ratelimit.WithPause(5*time.Minute))
	send := func(context.Context) error {
		fmt.Println("sent")
		return resilience.RetryAfter(errors.New("too many requests"), time.Minute)
	}

	for range 2 {
		err := resilience.Do(context.Background(), send, quota)
		fmt.Println("held back:", errors.Is(err, ratelimit.ErrLimited))
	}
	// Output:
	// sent
	// held back: false
	// held back: true
}
