package resiliencedebug_test

import (
	"context"
	"io"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

// follow reads a stream that has an item every second for d, and goes on with then.
func follow(ctx context.Context, p resilience.Policy, d time.Duration, then func(context.Context) error) {
	open := func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for start := time.Now(); time.Since(start) < d; time.Sleep(time.Second) {
				if !yield(1, nil) {
					return
				}
			}
			if err := then(ctx); err != nil {
				yield(0, err)
			}
		}
	}
	for _, err := range resilience.Stream(ctx, open, p) {
		if err != nil {
			return
		}
	}
}

func TestAStreamThatBreaksIsOneFailedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t, timeout.New(5*time.Second))
		follow(t.Context(), p, 3*time.Second, testkit.Succeed)
		follow(t.Context(), p, 3*time.Second, testkit.Return(io.ErrUnexpectedEOF))
		follow(t.Context(), p, 3*time.Second, testkit.Hang)

		got := first(t, h)
		testkit.Equal(t, "served, failed and open", []int{total(got.Calls.Served), total(got.Calls.Failed), got.Streams}, []int{1, 2, 0})
		testkit.Equal(t, "diagnosis", append(got.Actions, got.Health), []string{"In the last 30s: timed out 1 call.", "failing"})
		wantText(t, got.Errors[0].Type+got.Errors[1].Type, "timeout.exceeded", "unexpected EOF")
	})
}

func TestLongStreamsAreHealthyWhileTheyLastAndWhenTheirReadersLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t, timeout.New(5*time.Second))
		ctx, leave := context.WithCancel(t.Context())
		for range 19 {
			go follow(ctx, p, time.Hour, testkit.Succeed)
		}
		expect := func(health, summary string) {
			t.Helper()
			got := first(t, h)
			testkit.Equal(t, "diagnosis", []string{got.Health, got.Summary}, []string{health, summary})
		}
		time.Sleep(6 * time.Minute)
		expect("healthy", "19 calls in the last 30s, all served. That counts 19 open streams.")
		follow(ctx, p, time.Second, testkit.Fail)
		expect("healthy", "5% failed, 95% served, of 20 calls in the last 30s. That counts 19 open streams.")

		time.Sleep(time.Minute + time.Second/2)
		leave()
		time.Sleep(time.Second)
		expect("healthy", "19 calls in the last 30s, all served.")
	})
}

func TestEachKindOfResultHasItsPlaceInTheChart(t *testing.T) {
	for kind, want := range map[resilience.Kind][]int{
		resilience.KindAnswer: {1, 0, 0}, resilience.KindInconclusive: {0, 0, 1},
		resilience.KindContention: {0, 1, 0}, resilience.KindThrottled: {0, 1, 0}, resilience.KindFailure: {0, 1, 0},
	} {
		h, p := watch(t, resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			return next.Run(ctx).WithKind(kind)
		}))
		call(t.Context(), 1, testkit.Fail, p)
		got := first(t, h).Calls
		testkit.Equal(t, kind.String()+": served, failed and inconclusive", []int{total(got.Served), total(got.Failed), total(got.Inconclusive)}, want)
	}
}
