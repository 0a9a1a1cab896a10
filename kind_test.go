package resilience_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
)

// contended declares every error to be contention, as resiliencesql does for a deadlock.
var contended = resilience.ProposeKind(func(error, bool) (resilience.Verdict, resilience.Kind) {
	return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
})

func resultOf(ctx context.Context, fn func(context.Context) error, policies ...resilience.Policy) (last resilience.Result) {
	note := then(func(_ context.Context, _ resilience.Next, r resilience.Result) resilience.Result { last = r; return r })
	_ = resilience.Do(ctx, fn, append([]resilience.Policy{note}, policies...)...)
	return last
}

func TestKindOfAResult(t *testing.T) {
	open := circuit.New()
	open.ForceOpen()
	unchanged := func(v resilience.Verdict) resilience.Verdict { return v }
	for name, tc := range map[string]struct {
		err   error
		inner resilience.Policy
		want  resilience.Kind
	}{
		"a value":                    {nil, pipe(), resilience.KindAnswer},
		"no rows":                    {sql.ErrNoRows, pipe(), resilience.KindAnswer},
		"an expected error":          {resilience.Expected(errBoom), pipe(), resilience.KindAnswer},
		"not now":                    {resilience.Throttled(errBoom, 0), pipe(), resilience.KindThrottled},
		"not now, given up on":       {resilience.Throttled(errBoom, 0), quickRetry(), resilience.KindThrottled},
		"not now, never retried":     {resilience.Mark(errBoom, resilience.Verdict{Outcome: resilience.Ignored, Retry: true}), resilience.NeverRetry(), resilience.KindThrottled},
		"not now, then ignored":      {resilience.Throttled(errBoom, 0), always(ignored), resilience.KindAnswer},
		"an error":                   {errBoom, pipe(), resilience.KindFailure},
		"a rejection":                {nil, open, resilience.KindInconclusive},
		"contention":                 {errBoom, contended, resilience.KindContention},
		"contention, given up on":    {errBoom, pipe(quickRetry(), contended), resilience.KindContention},
		"contention, never retried":  {errBoom, pipe(contended, resilience.NeverRetry()), resilience.KindContention},
		"contention, hedged":         {errBoom, pipe(hedge.New(time.Hour), contended), resilience.KindContention},
		"contention, left as it was": {errBoom, classifying(unchanged, contended), resilience.KindContention},
		"contention, reclassified":   {errBoom, pipe(always(retryable), contended), resilience.KindFailure},
		"contention, marked":         {resilience.Throttled(errBoom, time.Second), contended, resilience.KindThrottled},
	} {
		fn := testkit.Return(tc.err)
		testkit.Equal(t, name, resultOf(t.Context(), fn, tc.inner).Kind(), tc.want)
		testkit.Equal(t, name+", after a fallback", resultOf(t.Context(), fn, fallback.Value(struct{}{}), tc.inner).Kind(), tc.want)
	}
}

func TestContentionThatARetryGaveUpOnIsNotThrottling(t *testing.T) {
	inner := func(ctx context.Context) error { return resilience.Do(ctx, testkit.Fail, quickRetry(), contended) }
	r := resultOf(t.Context(), inner)
	testkit.Equal(t, "kind in an enclosing call", r.Kind(), resilience.KindContention)
	testkit.Matches(t, r.Err, retry.ErrExhausted)
	testkit.MatchesNone(t, r.Err, resilience.ErrThrottled)
	testkit.Equal(t, "kind as a rejection", resilience.Reject(r.Err).Kind(), resilience.KindContention)
}

func TestThrottledIsRetriedAfterItsWaitAndOpensNoClassicBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker, start, runs := circuit.New(circuit.WithFailureThreshold(1)), time.Now(), 0
		err := resilience.Do(t.Context(), func(context.Context) error {
			runs++
			return resilience.Throttled(errBoom, 5*time.Second)
		}, resilience.NotIdempotent(), retry.New(), breaker)
		testkit.Matches(t, err, errBoom, resilience.ErrThrottled)
		testkit.Equal(t, "runs", runs, 3)
		testkit.Equal(t, "waited", time.Since(start), 10*time.Second)
		testkit.Equal(t, "state", breaker.State(), circuit.Closed)
	})
	testkit.Equal(t, "nil", resilience.Throttled(nil, time.Second), nil)
	testkit.Equal(t, "message", resilience.Throttled(errBoom, 0).Error(), "boom")
	testkit.Equal(t, "other marks match", errors.Is(resilience.Expected(errBoom), resilience.ErrThrottled), false)
}

func TestWithKindKeepsTheOutcomeIfItFits(t *testing.T) {
	r := resultOf(t.Context(), testkit.Return(resilience.Expected(errBoom)))
	for kind, want := range map[resilience.Kind]resilience.Outcome{
		resilience.KindAnswer: resilience.Ignored, resilience.KindThrottled: resilience.Ignored,
		resilience.KindContention: resilience.Success, resilience.KindFailure: resilience.Failure,
		resilience.KindInconclusive: resilience.Inconclusive,
	} {
		got := r.WithKind(kind)
		testkit.Equal(t, kind.String(), fmt.Sprint(got.Kind(), got.Verdict().Outcome, got.Ran()), fmt.Sprint(kind, want, true))
	}
	testkit.Equal(t, "an undefined kind", r.WithKind(9).Kind(), resilience.KindAnswer)
	testkit.Equal(t, "its name", resilience.Kind(9).String(), "Kind(9)")
	testkit.Equal(t, "on a result that did not run", resilience.Result{Err: errBoom}.WithKind(resilience.KindContention).Kind(), resilience.KindContention)
	testkit.Equal(t, "from scratch", resilience.Result{Err: errBoom}.Kind(), resilience.KindFailure)
}

func TestThrottlingThatAPolicyFindsOrRescues(t *testing.T) {
	found := resultOf(t.Context(), testkit.Succeed)
	found.Err = resilience.ErrThrottled
	testkit.Equal(t, "set on a success", found.Throttled(), true)
	rescued := resultOf(t.Context(), testkit.Return(resilience.Throttled(errBoom, 0)), fallback.Value(struct{}{}))
	testkit.Equal(t, "after a fallback, with retry cleared", rescued.WithVerdict(success).Throttled(), true)
}

func TestCallStateLastsForOneCall(t *testing.T) {
	var seen []string
	owners := new([2]int)
	count := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		mine, other := resilience.CallState[int](next, &owners[0]), resilience.CallState[int](next, &owners[1])
		*mine, *other = *mine+1, *other+10
		seen = append(seen, fmt.Sprint(*mine, *other))
		return next.Run(ctx)
	})
	_ = resilience.Do(t.Context(), testkit.Fail, quickRetry(), count)
	_ = resilience.Do(t.Context(), testkit.Succeed, quickRetry(), count)
	testkit.Equal(t, "state", seen, []string{"1 10", "2 20", "3 30", "1 10"})
}
