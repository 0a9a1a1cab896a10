package ratelimit_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// still returns a bucket of 1,000 tokens that earns none in the time that a test takes.
func still() *ratelimit.Limiter { return ratelimit.New(1e-9, 1000) }

func available(l *ratelimit.Limiter) int64 { return l.Gauges()[0].Value }

func TestALimitersWeightIsItsOwn(t *testing.T) {
	tokens, requests, rows := still(), still(), still()
	ctx := rows.Weigh(tokens.Weigh(t.Context(), 300), 20)
	testkit.Matches(t, resilience.Do(ctx, testkit.Succeed, requests, tokens, rows), nil)
	tokens.Settle(ctx, 100)
	requests.Settle(ctx, 100)
	left := func() []int64 { return []int64{available(tokens), available(requests), available(rows)} }
	testkit.Equal(t, "left", left(), []int64{900, 999, 980})

	testkit.Matches(t, resilience.Do(ratelimit.Weigh(ctx, 9), testkit.Succeed, requests, tokens, rows), nil)
	testkit.Equal(t, "with a weight for all", left(), []int64{600, 990, 960})
	testkit.Matches(t, resilience.Do(tokens.Weigh(ctx, 1001), testkit.Succeed, tokens), ratelimit.ErrTooHeavy)
}

func TestEachAdmissionSettlesOnce(t *testing.T) {
	l := still()
	ctx, cancel := context.WithCancel(l.Weigh(t.Context(), 300))
	l.Settle(ctx, 0)
	testkit.Equal(t, "before the call", available(l), 1000)
	_ = resilience.Do(ctx, func(ctx context.Context) error {
		l.Settle(ctx, -1)
		l.Settle(ctx, 100)
		l.Settle(ctx, 0)
		return nil
	}, l)
	l.Settle(ctx, 0)
	testkit.Equal(t, "settled inside", available(l), 900)

	_ = resilience.Do(ctx, testkit.Succeed, l)
	cancel()
	l.Settle(ctx, 50)
	l.Settle(ctx, 0)
	testkit.Equal(t, "another call, settled after its context ended", available(l), 850)
}

func TestRefundStopsAtTheBurstAndLetsWaitersGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New(100, 100)
		ctx := l.Weigh(t.Context(), 100)
		_ = resilience.Do(ctx, testkit.Succeed, l)
		q := newQueue(l)
		q.add(l.Weigh(t.Context(), 80), 1)
		time.Sleep(500 * ms)
		l.Settle(ctx, 0)
		testkit.Equal(t, "admitted", q.admitted(), []time.Duration{500 * ms})
		testkit.Equal(t, "left", available(l), 20)
	})
}

func TestDebtDelaysWaitersAndRejectsThoseThatCannotWait(t *testing.T) {
	for used, want := range map[int][]time.Duration{
		15:          {600 * ms, 700 * ms},
		19:          {time.Second, refused},
		1000:        {refused, refused},
		math.MaxInt: {refused, refused},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := ratelimit.New(10, 10)
			ctx := l.Weigh(t.Context(), 10)
			_ = resilience.Do(ctx, testkit.Succeed, l)
			q := newQueue(l)
			q.add(t.Context(), 2)
			l.Settle(ctx, used)
			testkit.Equal(t, fmt.Sprint("after a use of ", used), q.admitted(), want)
		})
	}
}

func TestDebtMayBeManyBursts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New(10, 10)
		ctx := l.Weigh(t.Context(), 10)
		_ = resilience.Do(ctx, testkit.Succeed, l)
		l.Settle(ctx, 1010)
		testkit.Equal(t, "error", resilience.Do(t.Context(), testkit.Succeed, l).Error(), "ratelimit: limited, next token in 1m40.1s")
		time.Sleep(time.Hour)
		testkit.Equal(t, "the burst afterwards", available(l), 10)
	})
}

func TestSettleAfterARetryIsForTheLastAttempt(t *testing.T) {
	for inside, want := range map[bool]int64{true: 1000 - 2*10 - 50, false: 1000 - 2*300 - 50} {
		synctest.Test(t, func(t *testing.T) {
			l := still()
			ctx := l.Weigh(t.Context(), 300)
			testkit.Matches(t, resilience.Do(ctx, func(ctx context.Context) error {
				if retry.Attempt(ctx) == 3 {
					return nil
				}
				if inside {
					l.Settle(ctx, 10)
				}
				return testkit.ErrBoom
			}, retry.New(), l), nil)
			l.Settle(ctx, 50)
			l.Settle(ctx, 50)
			testkit.Equal(t, fmt.Sprint("left, with failures settled: ", inside), available(l), want)
		})
	}
}

func TestSettleAfterAHedgeIsForTheWinner(t *testing.T) {
	for _, loser := range []int{1, 2} {
		for _, ending := range []error{nil, testkit.ErrBoom, context.Canceled} {
			for _, after := range []time.Duration{0, time.Minute} { // the loser ends in between
				synctest.Test(t, func(t *testing.T) {
					l := still()
					ctx := l.Weigh(t.Context(), 300)
					testkit.Matches(t, resilience.Do(ctx, func(ctx context.Context) error {
						if hedge.Attempt(ctx) != loser {
							time.Sleep(time.Second)
							return nil
						}
						time.Sleep(2 * time.Second)
						l.Settle(ctx, 10)
						return ending
					}, hedge.New(ms), l), nil)
					time.Sleep(after)
					l.Settle(ctx, 50)
					time.Sleep(time.Minute)
					l.Settle(ctx, 0)
					testkit.Equal(t, fmt.Sprint("left: ", loser, ending, after), available(l), 1000-10-50)
				})
			}
		}
	}
}

func TestStreamIsSettledByItsReaderOrItsSource(t *testing.T) {
	for _, bySource := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l := still()
			ctx := l.Weigh(t.Context(), 300)
			words := func(ctx context.Context) iter.Seq2[string, error] {
				return func(yield func(string, error) bool) {
					switch {
					case retry.Attempt(ctx) == 1:
						l.Settle(ctx, 0)
						yield("", testkit.ErrBoom)
					case hedge.Attempt(ctx) == 1:
						<-ctx.Done()
						l.Settle(ctx, 10)
					case yield("a", nil) && yield("b", nil) && bySource:
						l.Settle(ctx, 40)
					}
				}
			}
			for _, err := range resilience.Stream(ctx, words, timeout.New(time.Minute), retry.New(), hedge.New(time.Second), l) {
				testkit.Matches(t, err, nil)
				time.Sleep(time.Second)
			}
			l.Settle(ctx, 50)
			testkit.Equal(t, "left", available(l), map[bool]int64{false: 940, true: 950}[bySource])
		})
	}
}

func TestNestedCallDoesNotTakeItsCallersAdmission(t *testing.T) {
	l := still()
	ctx := l.Weigh(t.Context(), 300)
	_ = resilience.Do(ctx, func(ctx context.Context) error {
		return resilience.Do(ctx, func(ctx context.Context) error { l.Settle(ctx, 10); return nil }, l)
	}, l)
	l.Settle(ctx, 50)
	testkit.Equal(t, "left", available(l), 940)
}

func TestAttemptRejectedFurtherInGivesItsTokensBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens, requests := still(), ratelimit.New(1e-9, 1)
		ctx := tokens.Weigh(t.Context(), 300)
		testkit.Matches(t, resilience.Do(ctx, testkit.Fail, retry.New(), tokens, requests), testkit.ErrBoom)
		testkit.Equal(t, "left", available(tokens), 700)
		tokens.Settle(ctx, 10)
		testkit.Equal(t, "once the attempt that ran has settled", available(tokens), 990)
	})
}

func TestSourceThatCannotSettleIsLeftAlone(t *testing.T) {
	r := remote{tokens: 10}
	l := ratelimit.New(10, 10, ratelimit.WithSource(&r))
	ctx := l.Weigh(t.Context(), 7)
	testkit.Matches(t, resilience.Do(ctx, testkit.Succeed, l), nil)
	l.Settle(ctx, 1)
	testkit.Equal(t, "left", r.tokens, 3)
}

// Calls ask for three times the quota. One attempt in five fails, and slow ones are hedged.
func TestRealUseKeepsToTheRateWhateverTheGuess(t *testing.T) {
	const perSecond, usual, length = 1000, 400, 10 * time.Minute
	for _, guess := range []int{usual / 10, usual, usual * 10} {
		synctest.Test(t, func(t *testing.T) {
			tokens, requests := ratelimit.New(perSecond, 20_000), ratelimit.New(1e-9, 1e6)
			policies := resilience.MustNew(resilience.WithPolicies(retry.New(), hedge.New(2*time.Second), tokens, requests))
			var used, attempts atomic.Int64
			var wg sync.WaitGroup
			random := rand.New(rand.NewPCG(1, 0))
			for start := time.Now(); time.Since(start) < length; time.Sleep(time.Duration(random.ExpFloat64() * usual / (3 * perSecond) * 1e9)) {
				size, luck := usual/2+random.IntN(usual), random.Uint64()
				wg.Go(func() {
					ctx := tokens.Weigh(t.Context(), guess)
					err := resilience.Do(ctx, func(ctx context.Context) error {
						attempts.Add(1)
						random := rand.New(rand.NewPCG(luck, uint64(10*retry.Attempt(ctx)+hedge.Attempt(ctx))))
						time.Sleep(time.Duration(random.ExpFloat64() * 1e9))
						if random.IntN(5) == 0 || ctx.Err() != nil {
							used.Add(int64(size / 2))
							tokens.Settle(ctx, size/2)
							return testkit.ErrBoom
						}
						used.Add(int64(size))
						return nil
					}, policies)
					if err == nil {
						tokens.Settle(ctx, size)
					}
				})
			}
			wg.Wait()
			time.Sleep(time.Minute) // for the hedges' losers
			share := float64(used.Load()) / (perSecond * length.Seconds())
			if t.Logf("guessing %d: %.3f of the rate", guess, share); math.Abs(share-1) > 0.1 {
				t.Error("want within 10%")
			}
			testkit.Equal(t, "requests counted", 1e6-available(requests), attempts.Load())
		})
	}
}
