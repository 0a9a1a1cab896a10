package resilience_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

func TestAbandonedAttemptIsJudgedByWhatEndedItFirst(t *testing.T) {
	detach := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return next.Run(context.WithoutCancel(ctx))
	})
	for _, tc := range []struct {
		name  string
		inner resilience.Policy
		want  resilience.Outcome
	}{
		{"the caller, though the attempt is detached", detach, resilience.Inconclusive},
		{"an inner timeout, though the caller then left", timeout.New(time.Second), resilience.Failure},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(2*time.Second, cancel)
				deaf := func(context.Context) error { time.Sleep(time.Minute); return nil }
				testkit.Equal(t, "outcome", verdictOf(ctx, deaf, timeout.New(time.Hour, timeout.WithAbandon()), tc.inner).Outcome, tc.want)
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestFailureWaitsOnlyForAnOverdueContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, tc := range []struct {
			name string
			ctx  context.Context
			want time.Duration
		}{
			{"no deadline", t.Context(), 0},
			{"a deadline ahead", laggingContext{t.Context(), time.Now().Add(1)}, 0},
			{"a deadline that is never enforced", laggingContext{t.Context(), time.Now()}, 100 * time.Millisecond},
		} {
			start := time.Now()
			testkit.Matches(t, resilience.Do(tc.ctx, testkit.Fail), errBoom)
			testkit.Equal(t, "wait with "+tc.name, time.Since(start), tc.want)
		}
	})
}

func TestCallerLeavesByCancellingOrByItsDeadline(t *testing.T) {
	for _, tc := range []struct {
		name             string
		cancel, deadline time.Duration
		want             bool
	}{
		{"still there", time.Hour, time.Hour, false},
		{"cancelled", time.Second, time.Hour, true},
		{"past its deadline", time.Hour, time.Second, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
			defer cancel()
			time.AfterFunc(tc.cancel, cancel)
			_ = resilience.Do(ctx, testkit.Hang, then(func(_ context.Context, next resilience.Next, r resilience.Result) resilience.Result {
				testkit.Equal(t, tc.name, next.CallerLeft(), tc.want)
				return r
			}), timeout.New(time.Minute))
		})
	}
}

func TestHeldAttemptDoesNotKeepALaterOnesPermit(t *testing.T) {
	keepFirst := then(func(ctx context.Context, next resilience.Next, first resilience.Result) resilience.Result {
		next.Run(ctx).Discard()
		return first
	})
	pool := bulkhead.New(2)
	got, release, _ := resilience.Hold(t.Context(), counting(0), nil, keepFirst, pool)
	defer release()
	testkit.Equal(t, "value", got, 1)
	testkit.Equal(t, "in flight", pool.InFlight(), 1)
}

func TestRaceRunsTheFirstAttemptOfACallThatIsNotIdempotent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := resilience.Execute(t.Context(), counting(0), firstOfTwo, resilience.NotIdempotent())
		testkit.Matches(t, err, nil)
		testkit.Equal(t, "value", got, 1)
	})
}

func TestSupplyKeepsTheVerdictOfAnyResultButAnEmptyOne(t *testing.T) {
	for i, tc := range []struct {
		result resilience.Result
		want   resilience.Verdict
	}{
		{resilience.Result{}, inconclusive},
		{resilience.Result{}.WithVerdict(success), success},
		{resilience.Result{Err: errBoom}, failure},
	} {
		got := verdictOf(t.Context(), testkit.Succeed, resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			return resilience.Supply(ctx, next, tc.result, func(context.Context) (struct{}, error) { return struct{}{}, nil })
		}))
		testkit.Equal(t, fmt.Sprint("case ", i), got, tc.want)
	}
}
