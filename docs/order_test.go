package docs_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func Example_order() {
	ctx := context.Background()
	fetchStock := func(context.Context) (string, error) { return "", resilience.Permanent(errors.New("bad gateway")) }

	inventory := standard.New("inventory", 2*time.Second, resilience.WithPolicies(
		hedge.New(50*time.Millisecond),    // races a slow attempt
		ratelimit.New(100, 20),            // each attempt and hedge takes a token
		timeout.New(500*time.Millisecond), // a hung attempt is cut off, and retried
	))

	stock, err := resilience.Execute(ctx, fetchStock, fallback.Value("unknown"), inventory)
	fmt.Println(stock, err)
	// Output: unknown <nil>
}

// An ordering lists two policies as recommended, or swapped.
type ordering func(outer, inner resilience.Policy) resilience.Policy

// A timedAttempt ends with err after a number of seconds.
type timedAttempt struct {
	seconds int
	err     error
}

// runAttempts makes a call whose attempts go as listed, the last one repeating.
func runAttempts(ctx context.Context, p resilience.Policy, attempts ...timedAttempt) (started int, err error) {
	var n atomic.Int64
	err = resilience.Do(ctx, func(ctx context.Context) error {
		a := attempts[min(int(n.Add(1)), len(attempts))-1]
		if err := clock.System().Sleep(ctx, time.Duration(a.seconds)*time.Second); err != nil {
			return err
		}
		return a.err
	}, p)
	return int(n.Load()), err
}

func retryEverySecond() resilience.Policy {
	return retry.New(retry.WithBackoff(retry.Constant(time.Second)))
}

func fallBackToNothing() resilience.Policy {
	return fallback.Do(func(context.Context, error) error { return nil })
}

// swaps has a case for each row of the table in order.md.
var swaps = map[string]struct {
	observe              func(context.Context, ordering) string
	recommended, swapped string
}{
	"fallback, timeout": {func(ctx context.Context, order ordering) string {
		var seen error
		f := fallback.Do(func(ctx context.Context, _ error) error { seen = ctx.Err(); return nil })
		err := resilience.Do(ctx, testkit.Hang, order(f, timeout.New(time.Second)))
		return fmt.Sprintf("%v, context: %v", err, seen)
	}, "<nil>, context: <nil>", "<nil>, context: context deadline exceeded"},

	"fallback, circuit": {func(ctx context.Context, order ordering) string {
		b := circuit.New(circuit.WithFailureThreshold(1))
		p := order(fallBackToNothing(), b)
		return fmt.Sprint(resilience.Do(ctx, testkit.Fail, p), b.State(), resilience.Do(ctx, testkit.Fail, p))
	}, "<nil> open <nil>", "<nil> open circuit: open, next probe in 30s"},

	"fallback, retry": {func(ctx context.Context, order ordering) string {
		return fmt.Sprint(runAttempts(ctx, order(fallBackToNothing(), retryEverySecond()), timedAttempt{0, testkit.ErrBoom}))
	}, "3 <nil>", "1 <nil>"},

	"fallback, hedge": {func(ctx context.Context, order ordering) string {
		var rec testkit.Recorder
		p := rec.Around(order(fallBackToNothing(), hedge.New(time.Second)))
		_, _ = runAttempts(ctx, p, timedAttempt{5, nil}, timedAttempt{0, testkit.ErrBoom})
		return fmt.Sprint(rec.Names())
	}, "[hedge.started]", "[hedge.started fallback.used hedge.won]"},

	"timeout, circuit": {func(ctx context.Context, order ordering) string {
		b := circuit.New(circuit.WithFailureThreshold(1))
		_ = resilience.Do(ctx, testkit.Hang, order(timeout.New(time.Second), b))
		return b.State().String()
	}, "open", "open"},

	"timeout, bulkhead": {func(ctx context.Context, order ordering) string {
		b, start := bulkhead.New(1, bulkhead.WithMaxWait(time.Minute)), time.Now()
		go func() { _, _ = runAttempts(ctx, b, timedAttempt{3, nil}) }()
		synctest.Wait()
		_ = resilience.Do(ctx, testkit.Hang, order(timeout.New(5*time.Second), b))
		return time.Since(start).String()
	}, "5s", "8s"},

	"timeout, retry": {func(ctx context.Context, order ordering) string {
		start := time.Now()
		n, _ := runAttempts(ctx, order(timeout.New(5*time.Second), retryEverySecond()), timedAttempt{60, nil})
		return fmt.Sprint(n, " in ", time.Since(start))
	}, "1 in 5s", "3 in 17s"},

	"keyed, circuit": {func(ctx context.Context, order ordering) string {
		newBreaker := func(string) resilience.Policy { return circuit.New(circuit.WithFailureThreshold(1)) }
		hosts := keyed.New(newBreaker)
		var p resilience.Policy = hosts
		// A policy is inside a Set if the Set's function makes it.
		if shared := newBreaker(""); order(hosts, shared).(*resilience.Pipeline).Policies()[0] == shared {
			p = order(hosts, shared)
		}
		_ = resilience.Do(hosts.WithKey(ctx, "dead"), testkit.Fail, p)
		return fmt.Sprint(resilience.Do(hosts.WithKey(ctx, "healthy"), testkit.Succeed, p))
	}, "<nil>", "circuit: open, next probe in 30s"},

	"circuit, bulkhead": {func(ctx context.Context, order ordering) string {
		b, permits, start := circuit.New(), bulkhead.New(1), time.Now()
		b.ForceOpen()
		go func() { _ = resilience.Do(ctx, testkit.Hang, permits) }()
		synctest.Wait()
		err := resilience.Do(ctx, testkit.Succeed, order(b, permits))
		return fmt.Sprint("open: ", errors.Is(err, circuit.ErrOpen), " after ", time.Since(start))
	}, "open: true after 0s", "open: false after 1s"},

	"circuit, retry": {func(ctx context.Context, order ordering) string {
		b := circuit.New()
		_ = resilience.Do(ctx, testkit.Fail, order(b, retryEverySecond()))
		return fmt.Sprint(b.Snapshot().ConsecutiveFailures, " counted")
	}, "1 counted", "3 counted"},

	"circuit, hedge": {func(ctx context.Context, order ordering) string {
		b := circuit.New()
		_, _ = runAttempts(ctx, order(b, hedge.New(time.Second)), timedAttempt{5, testkit.ErrBoom})
		return fmt.Sprint(b.Snapshot().ConsecutiveFailures, " counted")
	}, "1 counted", "2 counted"},

	"circuit, ratelimit": {func(ctx context.Context, order ordering) string {
		b, l := circuit.New(), ratelimit.New(1e-6, 10)
		b.ForceOpen()
		_ = resilience.Do(ctx, testkit.Succeed, order(b, l))
		return fmt.Sprint(l.Gauges()[0].Value, " tokens left")
	}, "10 tokens left", "9 tokens left"},

	"bulkhead, retry": {func(ctx context.Context, order ordering) string {
		b := bulkhead.New(1)
		go func() { _ = resilience.Do(ctx, testkit.Fail, order(b, retryEverySecond())) }()
		synctest.Wait()
		return fmt.Sprint(b.InFlight(), " held during the backoff")
	}, "1 held during the backoff", "0 held during the backoff"},

	"bulkhead, hedge": {func(ctx context.Context, order ordering) string {
		return fmt.Sprint(runAttempts(ctx, order(bulkhead.New(1), hedge.New(time.Second)), timedAttempt{5, nil}))
	}, "2 <nil>", "1 <nil>"},

	"retry, hedge": {func(ctx context.Context, order ordering) string {
		p := order(retryEverySecond(), hedge.New(time.Second))
		return fmt.Sprint(runAttempts(ctx, p, timedAttempt{60, nil}, timedAttempt{0, testkit.ErrBoom}))
	}, "2 <nil>", "4 retry: gave up after 3 attempts: boom"},

	"retry, ratelimit": {func(ctx context.Context, order ordering) string {
		l := ratelimit.New(1e-6, 10)
		_ = resilience.Do(ctx, testkit.Fail, order(retryEverySecond(), l))
		return fmt.Sprint(l.Gauges()[0].Value, " tokens left")
	}, "7 tokens left", "9 tokens left"},

	"hedge, ratelimit": {func(ctx context.Context, order ordering) string {
		l := ratelimit.New(1e-6, 10)
		_, _ = runAttempts(ctx, order(hedge.New(time.Second), l), timedAttempt{5, nil})
		return fmt.Sprint(l.Gauges()[0].Value, " tokens left")
	}, "8 tokens left", "9 tokens left"},
}

func TestWhatChangesWhenPoliciesAreSwapped(t *testing.T) {
	recommended := func(a, b resilience.Policy) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(a, b))
	}
	swapped := func(a, b resilience.Policy) resilience.Policy { return recommended(b, a) }
	for name, tt := range swaps {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				testkit.Equal(t, "recommended", tt.observe(t.Context(), recommended), tt.recommended)
				testkit.Equal(t, "swapped", tt.observe(t.Context(), swapped), tt.swapped)
			})
		})
	}
}

func TestEverySwapOnThePageHasACase(t *testing.T) {
	page, err := os.ReadFile("order.md")
	if err != nil {
		t.Fatal(err)
	}
	var rows []string
	for _, m := range regexp.MustCompile("(?m)^\\| `(\\w+)`, `(\\w+)` \\|").FindAllStringSubmatch(string(page), -1) {
		rows = append(rows, m[1]+", "+m[2])
	}
	slices.Sort(rows)
	testkit.Equal(t, "rows", rows, slices.Sorted(maps.Keys(swaps)))
}

func TestRejectionOfARetryKeepsTheEarlierFailure(t *testing.T) {
	for rejection, inner := range map[error]resilience.Policy{
		circuit.ErrOpen:      circuit.New(circuit.WithFailureThreshold(1)),
		ratelimit.ErrLimited: ratelimit.New(1e-6, 1),
	} {
		synctest.Test(t, func(t *testing.T) {
			err := resilience.Do(t.Context(), testkit.Fail, retryEverySecond(), inner)
			testkit.Matches(t, err, testkit.ErrBoom)
			testkit.MatchesNone(t, err, rejection)
		})
	}
}
