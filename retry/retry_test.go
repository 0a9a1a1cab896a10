package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var errBoom = testkit.ErrBoom

func every(d time.Duration) retry.Option { return retry.WithBackoff(retry.Constant(d)) }

// script returns the errors in turn, and then the last one for ever.
func script(runs *int, errs ...error) func(context.Context) error {
	return func(context.Context) error {
		*runs++
		return errs[min(*runs, len(errs))-1]
	}
}

func TestSequences(t *testing.T) {
	marked := func(o resilience.Outcome, retry bool, after time.Duration) error {
		return resilience.Mark(errBoom, resilience.Verdict{Outcome: o, Retry: retry, After: after})
	}
	permanent, unknown := resilience.Permanent(io.EOF), marked(resilience.Inconclusive, false, 0)
	for _, tc := range []struct {
		name    string
		opt     retry.Option
		errs    []error
		runs    int
		took    time.Duration
		reason  retry.Reason // "" if the last error comes back untouched
		matches error
		verdict resilience.Verdict
	}{
		{name: "recovers", errs: []error{errBoom, errBoom, nil}, runs: 3, took: 2 * time.Second, verdict: resilience.Verdict{Outcome: resilience.Success}},
		{name: "no sleep after the last attempt", errs: []error{io.EOF, errBoom}, runs: 3, took: 2 * time.Second, reason: retry.ReasonExhausted, matches: retry.ErrExhausted},
		{name: "one attempt", opt: retry.WithMaxAttempts(1), errs: []error{errBoom}, runs: 1, reason: retry.ReasonExhausted, matches: retry.ErrExhausted},
		{name: "not retryable", errs: []error{permanent}, runs: 1},
		{name: "not retryable later", errs: []error{errBoom, permanent}, runs: 2, took: time.Second},
		{name: "the last conclusive outcome", errs: []error{marked(resilience.Ignored, true, 0), unknown}, runs: 2, took: time.Second, verdict: resilience.Verdict{Outcome: resilience.Ignored}},
		{name: "none conclusive", errs: []error{unknown}, runs: 1, verdict: resilience.Verdict{Outcome: resilience.Inconclusive}},
		{name: "waits as asked", errs: []error{resilience.RetryAfter(errBoom, 30*time.Second), resilience.RetryAfter(errBoom, 1), permanent}, runs: 3, took: 31 * time.Second},
		{name: "asked to wait too long", errs: []error{resilience.RetryAfter(errBoom, 30*time.Second+1)}, runs: 1, reason: retry.ReasonRetryAfter, verdict: resilience.Verdict{After: 30*time.Second + 1}},
		{name: "its own limit on waits", opt: retry.WithMaxRetryAfter(0), errs: []error{errBoom, resilience.RetryAfter(errBoom, 1)}, runs: 2, took: time.Second, reason: retry.ReasonRetryAfter, verdict: resilience.Verdict{After: 1}},
		{name: "TripNow", errs: []error{marked(resilience.TripNow, true, 5)}, runs: 1, reason: retry.ReasonThrottled, verdict: resilience.Verdict{Outcome: resilience.TripNow, After: 5}},
		{name: "an empty budget", opt: retry.WithBudget(retry.NewBudget(0, 0, time.Second)), errs: []error{errBoom}, runs: 1, reason: retry.ReasonBudget, matches: retry.ErrBudgetExhausted},
		{name: "a negative backoff", opt: retry.WithBackoff(func(int) time.Duration { return -time.Hour }), errs: []error{errBoom, permanent}, runs: 2},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var rec testkit.Recorder
				runs, start := 0, time.Now()
				err := resilience.Do(t.Context(), script(&runs, tc.errs...), &rec, retry.New(every(time.Second), tc.opt))
				testkit.Equal(t, "runs", runs, tc.runs)
				testkit.Equal(t, "took", time.Since(start), tc.took)
				testkit.Equal(t, "verdicts", rec.Verdicts(), []resilience.Verdict{tc.verdict})
				last := tc.errs[len(tc.errs)-1]
				if tc.reason == "" {
					if err != last {
						t.Errorf("got %v, want %v untouched", err, last)
					}
					return
				}
				gaveUp(t, err, tc.runs, tc.reason, last)
				for _, sentinel := range []error{retry.ErrExhausted, retry.ErrBudgetExhausted, context.Canceled, context.DeadlineExceeded} {
					testkit.Equal(t, "matches "+sentinel.Error(), errors.Is(err, sentinel), sentinel == tc.matches)
				}
			})
		})
	}
}

func gaveUp(t *testing.T, err error, attempts int, reason retry.Reason, matches ...error) {
	t.Helper()
	e, ok := errors.AsType[*retry.Error](err)
	if !ok || e.Attempts != attempts || e.Reason != reason {
		t.Fatalf("got %#v, want to give up after %d attempts for %q", err, attempts, reason)
	}
	testkit.Matches(t, err, matches...)
	testkit.Equal(t, "is a timeout", e.Timeout(), reason == retry.ReasonDeadline)
	testkit.Equal(t, "type", e.ErrorType(), "retry."+string(reason))
}

func TestEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rec testkit.Recorder
		linear := retry.WithBackoff(func(attempt int) time.Duration { return time.Duration(attempt) * time.Second })
		_ = resilience.Do(t.Context(), testkit.Fail, rec.Around(retry.New(linear)))
		testkit.Equal(t, "events", rec.Lines(), []string{
			"DEBUG retry.scheduled attempt=1 delay=1s",
			"DEBUG retry.scheduled attempt=2 delay=2s",
			"WARN retry.giving_up attempts=3 reason=exhausted",
		})
	})
}

func TestContextThatDiesWithZeroBackoffStartsNoFurtherAttempt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var rec testkit.Recorder
	err := resilience.Do(ctx, func(context.Context) error { cancel(); return errBoom }, rec.Around(retry.New(every(0))))
	gaveUp(t, err, 1, retry.ReasonCanceled, errBoom, context.Canceled)
	testkit.Equal(t, "events", rec.Names(), []string{retry.EventGivingUp})
}

func TestCancellationMakesTheSequenceInconclusive(t *testing.T) {
	for backoff, second := range map[time.Duration]error{time.Minute: errBoom, 0: resilience.Permanent(errBoom)} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			var rec testkit.Recorder
			start := time.Now()
			err := resilience.Do(ctx, func(ctx context.Context) error {
				if retry.Attempt(ctx) == 1 {
					return errBoom
				}
				<-ctx.Done()
				return second
			}, &rec, retry.New(every(backoff)))
			if backoff > 0 { // it ended during the backoff
				gaveUp(t, err, 1, retry.ReasonCanceled, errBoom, context.Canceled)
			}
			testkit.Equal(t, "took", time.Since(start), time.Second)
			testkit.Equal(t, "outcomes", rec.Outcomes(), []resilience.Outcome{resilience.Inconclusive})
		})
	}
}

func TestBackoffPastTheDeadlineGivesUpAtOnce(t *testing.T) {
	for _, backoff := range []time.Duration{time.Second, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			start := time.Now()
			err := resilience.Do(ctx, testkit.Fail, retry.New(every(backoff)))
			gaveUp(t, err, 1, retry.ReasonDeadline, errBoom, context.DeadlineExceeded)
			testkit.Equal(t, "took", time.Since(start), 0)
			testkit.Equal(t, "message", err.Error(), "retry: gave up after 1 attempt (no time left before the deadline): boom")
		})
	}
}

func TestDeadlineThatCutsALateAttemptShortKeepsTheEarlierFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var outside, inside testkit.Recorder
		err := resilience.Do(ctx, func(ctx context.Context) error {
			if retry.Attempt(ctx) == 2 {
				<-ctx.Done()
			}
			return errBoom
		}, &outside, retry.New(every(900*time.Millisecond)), &inside)
		gaveUp(t, err, 2, retry.ReasonDeadline, errBoom, context.DeadlineExceeded)
		testkit.Equal(t, "attempts", inside.Outcomes(), []resilience.Outcome{resilience.Failure, resilience.Inconclusive})
		testkit.Equal(t, "sequence", outside.Outcomes(), []resilience.Outcome{resilience.Failure})
	})
}

func TestRejectedRetryReturnsTheFailureBeforeIt(t *testing.T) {
	var rec testkit.Recorder
	got, err := resilience.Execute(t.Context(), func(context.Context) (int, error) { return 7, errBoom },
		&rec, retry.New(every(0)), circuit.New(circuit.WithFailureThreshold(1)))
	gaveUp(t, err, 1, retry.ReasonRejected, errBoom)
	testkit.MatchesNone(t, err, circuit.ErrOpen)
	testkit.Equal(t, "value", got, 7)
	testkit.Equal(t, "outcomes", rec.Outcomes(), []resilience.Outcome{resilience.Failure})
}

func TestFailureInjectedByAPolicyIsNotARejection(t *testing.T) {
	for _, v := range []resilience.Verdict{{Outcome: resilience.Inconclusive, Retry: true}, {}} {
		inject := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			if retry.Attempt(ctx) == 1 {
				return next.Run(ctx)
			}
			return resilience.Result{Err: io.EOF}.WithVerdict(v)
		})
		testkit.Matches(t, resilience.Do(t.Context(), testkit.Fail, retry.New(every(0)), inject), io.EOF)
	}
}

func TestNestedRetriesDoNotMultiplyUnlessMarked(t *testing.T) {
	p := retry.New(every(0))
	var attempts []int
	fn := func(ctx context.Context) error { attempts = append(attempts, retry.Attempt(ctx)); return errBoom }
	_ = resilience.Do(t.Context(), fn, p, p)
	_ = resilience.Do(t.Context(), func(ctx context.Context) error { return resilience.Do(ctx, fn, p) }, p)
	testkit.Equal(t, "attempts", attempts, []int{1, 2, 3, 1, 2, 3})

	attempts = nil
	_ = resilience.Do(t.Context(), func(ctx context.Context) error { return resilience.RetryAfter(resilience.Do(ctx, fn, p), 0) }, p)
	testkit.Equal(t, "attempts when marked", attempts, slices.Repeat([]int{1, 2, 3}, 3))
}

func TestCallsThatShareAPolicyCountAndBackOffApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := retry.New(retry.WithoutBudget(), retry.WithBackoff(func(n int) time.Duration { return time.Duration(n) * time.Second }))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				start := time.Now()
				var got []string
				_ = resilience.Do(t.Context(), func(ctx context.Context) error {
					got = append(got, fmt.Sprint(retry.Attempt(ctx), " at ", time.Since(start)))
					return errBoom
				}, p)
				testkit.Equal(t, "attempts", got, []string{"1 at 0s", "2 at 1s", "3 at 3s"})
			})
			time.Sleep(100 * time.Millisecond)
		}
		wg.Wait()
	})
}

func TestUnlimitedAttemptsHaveNoBudgetUnlessGivenOne(t *testing.T) {
	poll := func(ctx context.Context) error {
		if retry.Attempt(ctx) < 1000 {
			return errBoom
		}
		return nil
	}
	testkit.Matches(t, resilience.Do(t.Context(), poll, retry.New(retry.WithUnlimitedAttempts(), every(0))), nil)
	err := resilience.Do(t.Context(), poll, retry.New(retry.WithBudget(retry.NewBudget(0, 1, time.Minute)), retry.WithUnlimitedAttempts(), every(0)))
	gaveUp(t, err, 61, retry.ReasonBudget)
}

func TestBadOptions(t *testing.T) {
	for want, opt := range map[string]retry.Option{
		"WithMaxAttempts(0): must be at least 1":                               retry.WithMaxAttempts(0),
		"WithBackoff(nil): must be non-nil":                                    retry.WithBackoff(nil),
		"WithBackoff(Constant(d)): must be 0 or more":                          every(-1),
		"WithBackoff(Exponential(base, limit)): must be 0 <= base <= limit":    retry.WithBackoff(retry.Exponential(2, 1)),
		"WithMaxRetryAfter(-1ns): must be 0 or more":                           retry.WithMaxRetryAfter(-1),
		"WithBudget(nil): must be non-nil":                                     retry.WithBudget(nil),
		"WithBudget: NewBudget ratio(NaN): must be finite, and 0 or more":      retry.WithBudget(retry.NewBudget(math.NaN(), 0, 1)),
		"WithBudget: NewBudget ratio(-1): must be finite, and 0 or more":       retry.WithBudget(retry.NewBudget(-1, 0, 1)),
		"WithBudget: NewBudget perSecond(+Inf): must be finite, and 0 or more": retry.WithBudget(retry.NewBudget(0, math.Inf(1), 1)),
		"WithBudget: NewBudget perSecond(-1): must be finite, and 0 or more":   retry.WithBudget(retry.NewBudget(0, -1, 1)),
		"WithBudget: NewBudget window(0s): must be above 0":                    retry.WithBudget(new(retry.Budget)),
		"WithClock(nil): must be non-nil":                                      retry.WithClock(nil),
	} {
		testkit.Equal(t, "error", fmt.Sprint(retry.New(opt).Err()), "retry: "+want)
	}
}

func TestReconfigureReachesACallInFlightAndRefusesBadValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := retry.New(retry.WithUnlimitedAttempts(), every(time.Second))
		time.AfterFunc(1500*time.Millisecond, func() {
			testkit.Equal(t, "error", fmt.Sprint(p.Reconfigure(retry.WithMaxAttempts(0))), "retry: WithMaxAttempts(0): must be at least 1")
		})
		time.AfterFunc(4500*time.Millisecond, func() { testkit.Matches(t, p.Reconfigure(), nil) })
		testkit.Equal(t, "retries", retries(t, p), 5)
		testkit.Equal(t, "retries with the defaults", retries(t, p), 2)
	})
}

func TestBadBackoffInsideAUsersOwnStillWaits(t *testing.T) {
	for _, bad := range []retry.Backoff{retry.Exponential(time.Second, 0), retry.Constant(-1)} {
		synctest.Test(t, func(t *testing.T) {
			p, start := retry.New(retry.WithMaxAttempts(50), retry.WithBackoff(func(n int) time.Duration { return bad(n) })), time.Now()
			retries(t, p)
			if took := time.Since(start); took < 10*time.Second {
				t.Errorf("50 attempts took %v", took)
			}
		})
	}
}

func TestRetryThatWaitingLeftNoTimeIsNotBlamed(t *testing.T) {
	for wait, want := range map[time.Duration]resilience.Outcome{990 * time.Millisecond: resilience.Success, 400 * time.Millisecond: resilience.Failure} {
		synctest.Test(t, func(t *testing.T) {
			var rec testkit.Recorder
			err := resilience.Do(t.Context(), func(ctx context.Context) error {
				if retry.Attempt(ctx) == 1 {
					return resilience.Mark(errBoom, resilience.Verdict{Outcome: resilience.Success, Retry: true, After: wait})
				}
				return testkit.Hang(ctx)
			}, timeout.New(time.Second), &rec, retry.New())
			testkit.Matches(t, err, timeout.ErrExceeded)
			testkit.Equal(t, fmt.Sprint("outcome after waiting ", wait), rec.Outcomes(), []resilience.Outcome{want})
		})
	}
}
