package batch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

type function = func(context.Context) error

// rejected and exhausted are functions that make a read of their own.
func rejected(ctx context.Context) error {
	breaker := circuit.New()
	breaker.ForceOpen()
	return resilience.Do(ctx, testkit.Succeed, breaker)
}

func exhausted(ctx context.Context) error { return resilience.Do(ctx, testkit.Fail, once()) }

func once() resilience.Policy { return retry.New(retry.WithMaxAttempts(1)) }

func afterAWrite(then function) function {
	return func(ctx context.Context) error {
		return errors.Join(resilience.Do(ctx, testkit.Succeed, resilience.NotIdempotent()), then(ctx))
	}
}

func TestWhichItemsRunAgain(t *testing.T) {
	const untilItSucceeds = 20
	write := resilience.NotIdempotent()
	shut := circuit.New()
	shut.ForceOpen()
	keyedWrite := func() resilience.Policy {
		return keyed.New(func(string) resilience.Policy { return write }).For("key")
	}
	failingFallback := func(fn function) resilience.Policy {
		return fallback.New(func(ctx context.Context, _ error) (int, error) { return 0, fn(ctx) })
	}
	classified := func(v resilience.Verdict, policies ...resilience.Policy) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(policies...),
			resilience.WithClassifier(func(error, resilience.Verdict) resilience.Verdict { return v }))
	}
	deadlock := resilience.ProposeKind(func(error, bool) (resilience.Verdict, resilience.Kind) {
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
	})
	notNow := testkit.Return(resilience.Throttled(errBoom, time.Second))
	worthRetrying := testkit.Return(resilience.RetryAfter(errBoom, 0))
	unknown := testkit.Return(resilience.Throttled(fmt.Errorf("commit: %w", resilience.ErrOutcomeUnknown), 0))

	for name, c := range map[string]struct {
		policy resilience.Policy
		fn     function
		runs   int
	}{
		"retries that ran out":                 {usual(), testkit.Fail, 9},
		"a timeout":                            {usual(), testkit.Hang, 3},
		"not now":                              {usual(), notNow, untilItSucceeds},
		"not now, from a classifier":           {classified(resilience.Verdict{Outcome: resilience.TripNow, Retry: true}), testkit.Fail, untilItSucceeds},
		"not now, but not to be retried":       {classified(resilience.Verdict{Outcome: resilience.TripNow}), testkit.Fail, 1},
		"not now, under NeverRetry":            {usual(resilience.NeverRetry()), notNow, 1},
		"a deadlock":                           {pipeline(write, deadlock), testkit.Fail, 3},
		"a permanent error":                    {usual(), testkit.Return(resilience.Permanent(errBoom)), 1},
		"an expected error":                    {usual(), func(ctx context.Context) error { return resilience.Expected(exhausted(ctx)) }, 1},
		"an unknown outcome":                   {usual(), unknown, 1},
		"an error, with no retry listed":       {timeout.New(time.Second), testkit.Fail, 1},
		"a nested rejection":                   {usual(), rejected, untilItSucceeds},
		"no policy: an error":                  {nil, testkit.Fail, 1},
		"no policy: a marked error":            {nil, worthRetrying, 3},
		"no policy: a rejection":               {nil, rejected, untilItSucceeds},
		"no policy: retries that ran out":      {nil, exhausted, 3},
		"no policy: a write, then a rejection": {nil, afterAWrite(rejected), 1},
		"no policy: a write, then a failure":   {nil, afterAWrite(exhausted), 1},
		"no policy: a write, then a mark":      {nil, afterAWrite(worthRetrying), 1},
		"no policy: a write, then not now":     {nil, afterAWrite(notNow), 1},
		"a write writes, and then is marked":   {write, afterAWrite(worthRetrying), 1},
		"no policy: a write that was refused":  {nil, func(ctx context.Context) error { return resilience.Do(ctx, notNow, write) }, untilItSucceeds},
		"no policy: a write that was rejected": {nil, func(ctx context.Context) error { return resilience.Do(ctx, testkit.Succeed, write, shut) }, untilItSucceeds},
		"no policy: a write that was not sent": {nil, func(ctx context.Context) error { return resilience.Do(ctx, worthRetrying, write, once()) }, 3},
		"a nested write, then a rejection":     {usual(), afterAWrite(rejected), 1},
		"a write fails":                        {usual(write), testkit.Fail, 1},
		"a write times out":                    {usual(write), testkit.Hang, 1},
		"a write is abandoned":                 {pipeline(once(), timeout.New(time.Second, timeout.WithAbandon()), write), testkit.Hang, 1},
		"a write is told not now":              {usual(write), notNow, untilItSucceeds},
		"a write is marked as safe to retry":   {pipeline(write, once()), worthRetrying, 3},
		"a write meets a rejection":            {write, rejected, 1},
		"a write's nested retries run out":     {usual(write), exhausted, 1},
		"a keyed write fails":                  {usual(keyedWrite()), testkit.Fail, 1},
		"a keyed write meets a rejection":      {usual(keyedWrite()), rejected, 1},
		"a keyed write's retries run out":      {usual(keyedWrite()), exhausted, 1},
		"a fallback stands in":                 {pipeline(fallback.Value(0), once()), notNow, 1},
		"a write's fallback is rejected":       {pipeline(failingFallback(rejected), write), testkit.Fail, 1},
		"a write's fallback gives up":          {pipeline(failingFallback(exhausted), write), testkit.Fail, 1},
		"a write's fallback is told not now":   {pipeline(failingFallback(notNow), write), testkit.Fail, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			j := job{items: 1, policy: c.policy, fn: func(ctx context.Context, _, run int) error {
				if run == untilItSucceeds {
					return nil
				}
				return c.fn(ctx)
			}}
			j.mustRun(t)
			testkit.Equal(t, "runs", j.runs[0], c.runs)
		})
	}
}

func TestAWriteThatThePolicyRejectsWaits(t *testing.T) {
	bubble(t, "for an open circuit", func(t *testing.T) {
		breaker := circuit.New()
		if err := breaker.ForceOpenFor(time.Minute); err != nil {
			t.Fatal(err)
		}
		j := job{items: 1000, fn: work, policy: pipeline(resilience.NotIdempotent(), breaker)}
		j.mustRun(t)
		if j.failed() > 0 || j.took < time.Minute || j.took > time.Minute+10*time.Second {
			t.Errorf("%d failed in %v", j.failed(), j.took)
		}
	})
	for name, policy := range map[string]func() resilience.Policy{
		"for a full bulkhead": func() resilience.Policy { return bulkhead.New(2, bulkhead.WithMaxWait(0)) },
		"after a timeout in a queue": func() resilience.Policy {
			slowQueue := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
				_ = sleep(ctx, time.Until(time.Date(2000, 1, 1, 0, 0, 5, 0, time.UTC))) // 5s into the bubble
				return next.Run(ctx)
			})
			return pipeline(timeout.New(700*time.Millisecond), slowQueue)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			j := job{items: 100, policy: pipeline(resilience.NotIdempotent(), policy())}
			j.fn = func(context.Context, int, int) error { time.Sleep(time.Millisecond); return nil }
			j.mustRun(t)
			testkit.Equal(t, "failed", j.failed(), 0)
		})
	}
}

func TestWaitsBetweenRounds(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want []float64
	}{
		"a failure":               {errBoom, []float64{0, 2, 6}},
		"a failure with a hint":   {resilience.RetryAfter(errBoom, 3*time.Second), []float64{0, 3, 7}},
		"not now":                 {resilience.Throttled(errBoom, 40*time.Second), []float64{0, 40, 80, 120}},
		"not now, without a hint": {resilience.Throttled(errBoom, 0), []float64{0, 0.25, 0.75, 1.5}},
	} {
		bubble(t, name, func(t *testing.T) {
			var got []float64
			began := time.Now()
			j := job{items: 1, policy: once(), fn: func(_ context.Context, _, run int) error {
				got = append(got, time.Since(began).Seconds())
				return times(3, run, c.err)
			}}
			j.mustRun(t)
			testkit.Equal(t, "seconds", got, c.want)
		})
	}
}
