package manual_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func fetch(context.Context) (string, error) { return "ok", nil }

func Example_fromGobreaker() {
	ctx := context.Background()

	breaker := circuit.New(circuit.WithFailureThreshold(6), circuit.WithResetTimeout(time.Minute))
	body, err := resilience.Execute(ctx, fetch, breaker)

	fmt.Println(body, err)
	// Output: ok <nil>
}

func Example_fromGobreakersPredicates() {
	errNotFound, errInvalid := errors.New("not found"), errors.New("invalid")
	now := clock.NewFake(time.Now())
	breaker := circuit.New(circuit.WithFailureThreshold(2), circuit.WithClock(now))

	policies := resilience.MustNew(resilience.WithPolicies(breaker), resilience.WithClassifier(
		func(err error, v resilience.Verdict) resilience.Verdict {
			switch {
			case errors.Is(err, errNotFound): // IsSuccessful
				return resilience.Verdict{Outcome: resilience.Success}
			case errors.Is(err, errInvalid): // IsExcluded
				return resilience.Verdict{Outcome: resilience.Inconclusive}
			}
			return v
		}))

	stateAfter := func(errs ...error) circuit.State {
		for _, err := range errs {
			_ = resilience.Do(context.Background(), func(context.Context) error { return err }, policies)
		}
		return breaker.State()
	}
	errDown := errors.New("down")
	fmt.Println("a success between two failures:", stateAfter(errDown, errNotFound, errDown))
	fmt.Println("an excluded call between two:", stateAfter(errInvalid, errDown))
	now.Advance(time.Minute)
	fmt.Println("an excluded probe:", stateAfter(errInvalid))
	// Output:
	// a success between two failures: closed
	// an excluded call between two: open
	// an excluded probe: half_open
}

func Example_fromBackoff() {
	ctx := context.Background()

	patient := resilience.MustNew(resilience.WithPolicies(
		timeout.New(15*time.Minute),
		retry.New(
			retry.WithUnlimitedAttempts(),
			retry.WithBudget(retry.NewBudget(0.2, 10, 10*time.Second)), // unlimited attempts have none by default
			retry.WithBackoff(retry.Exponential(500*time.Millisecond, time.Minute)),
		),
	))
	body, err := resilience.Execute(ctx, fetch, patient)

	fmt.Println(body, err)
	// Output: ok <nil>
}

func Example_fromRetryablehttp() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	client := &http.Client{Transport: resiliencehttp.NewTransport(
		retry.New(retry.WithMaxAttempts(5), retry.WithBackoff(retry.Exponential(time.Second, 30*time.Second))),
	)}

	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}
