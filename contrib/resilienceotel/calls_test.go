package resilienceotel_test

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

type namedError string

func (e namedError) Error() string     { return "named" }
func (e namedError) ErrorType() string { return string(e) }

func TestCallsAreCountedByOutcomeAndErrorType(t *testing.T) {
	open := circuit.New()
	open.ForceOpen()
	notNow := resilience.Mark(namedError("429"), resilience.Verdict{Outcome: resilience.Success, Retry: true})
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	tests := map[string]struct {
		policy resilience.Policy
		fn     func(context.Context) error
		want   string
	}{
		"success":              {users(), returning(nil), "outcome=success 1"},
		"wrapped":              {users(), returning(resilience.Permanent(fmt.Errorf("secret: %w", &net.OpError{Err: errDown}))), "error.type=*net.OpError outcome=failure 1"},
		"expected":             {users(), returning(resilience.Expected(namedError("not_found"))), "error.type=not_found outcome=ignored 1"},
		"empty name":           {users(), returning(namedError("")), "error.type=resilienceotel_test.namedError outcome=failure 1"},
		"own deadline":         {users(), returning(context.DeadlineExceeded), "error.type=deadline_exceeded outcome=failure 1"},
		"rejected":             {open, returning(nil), "error.type=circuit.open outcome=inconclusive 1"},
		"timed out":            {timeout.New(time.Second), hang, "error.type=timeout.exceeded outcome=failure 1"},
		"exhausted":            {retry.New(), returning(namedError("503")), "error.type=503 outcome=failure 1"},
		"caller left":          {retry.New(), hang, "error.type=canceled outcome=inconclusive 1"},
		"not now":              {users(), returning(notNow), "error.type=429 outcome=throttled 1"},
		"still not now":        {retry.New(), returning(notNow), "error.type=429 outcome=throttled 1"},
		"told to stop":         {users(), returning(resilience.Mark(notNow, resilience.Verdict{Outcome: resilience.TripNow})), "error.type=429 outcome=trip_now 1"},
		"no rows":              {users(), returning(sql.ErrNoRows), "error.type=*errors.errorString outcome=success 1"},
		"rescued from a retry": {users(fallback.Value(struct{}{}), retry.New()), returning(notNow), "outcome=throttled 1"},
		"rescued from not now": {users(fallback.Value(struct{}{})), returning(notNow), "outcome=throttled 1"},
		"rescued from no rows": {fallback.Value(struct{}{}, fallback.WithExpectedErrors()), returning(sql.ErrNoRows), "outcome=success 1"},
		"fell back":            {fallback.Value(struct{}{}), returning(errDown), "outcome=failure 1"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Hour, cancel)
				r := newRig(t, tt.policy)
				_ = resilience.Do(ctx, tt.fn, r.Pipeline)
				r.want("calls", tt.want)
			})
		})
	}
}

func TestDurationCoversRetriesAndTheirSleeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, retry.New(retry.WithBackoff(retry.Constant(750*time.Millisecond))))
		r.call(errDown)
		r.call(nil)
		r.want("call.duration", "error.type=*errors.errorString outcome=failure 1 in 1.5s", "outcome=success 1 in 0s")
		r.want("retries", "2")
		r.want("events", "event=retry.giving_up reason=exhausted 1")
	})
}

func TestPanicIsCountedAndReachesTheCaller(t *testing.T) {
	r := newRig(t)
	for want, fn := range map[any]func(){"boom": func() { panic("boom") }, nil: runtime.Goexit} {
		recovered := make(chan any)
		go func() {
			defer func() { recovered <- recover() }()
			_ = resilience.Do(t.Context(), func(context.Context) error { fn(); return nil }, r.Pipeline)
			t.Error("the call returned")
		}()
		equal(t, "panic", <-recovered, want)
	}
	r.want("calls", "error.type=panic outcome=failure 2")
}

// ticks is a stream of n items, a second apart, that goes on with then.
func ticks(n int, then func(context.Context) error) func(context.Context) iter.Seq2[int, error] {
	return func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for i := range n {
				if time.Sleep(time.Second); !yield(i, nil) {
					return
				}
			}
			if err := then(ctx); err != nil {
				yield(0, err)
			}
		}
	}
}

func TestAStreamIsCountedWhenItEndsAndTimedToItsFirstItem(t *testing.T) {
	for name, tt := range map[string]struct {
		then   func(context.Context) error
		want   string
		events []string
	}{
		"whole":  {returning(nil), "outcome=success 1", nil},
		"broken": {returning(namedError("reset")), "error.type=reset outcome=failure 1", nil},
		"silent": {
			func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
			"error.type=timeout.exceeded outcome=failure 1", []string{"event=timeout.exceeded 1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, timeout.New(5*time.Second))
				for i, err := range resilience.Stream(t.Context(), ticks(600, tt.then), r.Pipeline) {
					if err == nil && i == 599 {
						r.want("calls")
					}
				}
				r.want("calls", tt.want)
				r.want("call.duration", tt.want+" in 1s")
				r.want("events", tt.events...)
			})
		})
	}
}

func TestEachKindHasItsOutcomeWithOrWithoutAFallback(t *testing.T) {
	for kind, want := range map[resilience.Kind]string{
		resilience.KindAnswer: "success", resilience.KindContention: "throttled", resilience.KindThrottled: "throttled",
		resilience.KindFailure: "failure", resilience.KindInconclusive: "inconclusive",
	} {
		declare := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			return next.Run(ctx).WithKind(kind)
		})
		r := newRig(t, declare)
		r.call(namedError("mine"))
		r.want("calls", "error.type=mine outcome="+want+" 1")

		r = newRig(t, fallback.Value(struct{}{}, fallback.WithExpectedErrors()), declare)
		r.call(namedError("mine"))
		r.want("calls", "outcome="+want+" 1")
	}
}
