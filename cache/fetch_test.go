package cache_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func TestAThousandCallersMakeOneCall(t *testing.T) {
	for want, err := range map[string]error{"new": nil, "old": testkit.ErrBoom} {
		synctest.Test(t, func(t *testing.T) {
			c := primed(t)
			var calls atomic.Int32
			var wg sync.WaitGroup
			for range 1000 {
				wg.Go(func() {
					expect(t, c, func(ctx context.Context) (string, error) {
						calls.Add(1)
						return slowly(time.Second, "new", err)(ctx)
					}, want)
				})
			}
			synctest.Wait()
			testkit.Equal(t, "fetching", gauge(c, cache.GaugeFetching), 1)
			wg.Wait()
			testkit.Equal(t, "calls", calls.Load(), 1)
		})
	}
}

type userKey struct{}

func TestFirstCallerLeavesWithoutFailingTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := primed(t), time.Now()
		go func() {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), userKey{}, "first"), time.Second)
			defer cancel()
			_, err := c.Get(ctx, "k", func(ctx context.Context) (string, error) {
				return slowly(5*time.Second, ctx.Value(userKey{}).(string), nil)(ctx)
			})
			if err != context.DeadlineExceeded || time.Since(start) != time.Second {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
		}()
		synctest.Wait()
		expect(t, c, give("second"), "first")
	})
}

func TestFetchEndsWhenNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		ended := make(chan error, 1)
		_, err := c.Get(ctx, "k", func(ctx context.Context) (string, error) {
			ended <- testkit.Hang(ctx)
			time.Sleep(time.Second)
			return "late", nil
		})
		testkit.Matches(t, err, context.Canceled)
		testkit.Matches(t, <-ended, context.Canceled)
		expect(t, c, give("new"), "new")
		time.Sleep(2 * time.Second)
		expect(t, c, give("unused"), "new")
	})
}

func TestEnclosingTimeoutGetsTheStaleValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		got, err := resilience.Execute(t.Context(), func(ctx context.Context) (string, error) {
			return c.Get(ctx, "k", slowly(time.Hour, "new", nil))
		}, timeout.New(time.Second))
		if got != "old" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestFetchIsBoundedEvenIfItIgnoresItsContext(t *testing.T) {
	for want, opt := range map[time.Duration]cache.Option{time.Minute: nil, time.Second: cache.WithFetchTimeout(time.Second)} {
		synctest.Test(t, func(t *testing.T) {
			c, start := primed(t, opt), time.Now()
			var seen testkit.Recorder
			got, _ := c.GetEntry(t.Context(), "k", func(context.Context) (string, error) {
				<-t.Context().Done()
				return "late", nil
			}, &seen)
			testkit.Equal(t, "wait", time.Since(start), want)
			testkit.Matches(t, got.Cause, timeout.ErrExceeded)
			testkit.Equal(t, "outcomes", seen.Outcomes(), []resilience.Outcome{resilience.Failure})
			expect(t, c, give("new"), "new")
		})
	}
}

// impatientCallers starts a Get of k every 100ms for a minute, each with a deadline of
// 1s. It returns when the first of them got a value, or 0 if none did.
func impatientCallers(t *testing.T, c *words, fn function, policies ...resilience.Policy) time.Duration {
	var first atomic.Int64
	var wg sync.WaitGroup
	for start := time.Now(); time.Since(start) < 59*time.Second; time.Sleep(100 * time.Millisecond) {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if v, err := c.Get(ctx, "k", fn, policies...); err == nil && v == "new" {
				first.CompareAndSwap(0, int64(time.Since(start)))
			}
		})
	}
	wg.Wait()
	return time.Duration(first.Load())
}

func TestFetchThatOutlastsItsCallersGetsBackups(t *testing.T) {
	const s = time.Second
	hang, slow := slowly(time.Hour, "", nil), slowly(20*s, "new", nil)
	byKey := keyed.New(func(string) resilience.Policy { return resilience.NotIdempotent() }).For("tenant")
	queue := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		_, _ = slowly(5*s, "", nil)(ctx)
		return next.Run(ctx)
	})
	writeThenSlow := func(ctx context.Context) (string, error) {
		_ = resilience.Do(ctx, testkit.Succeed, resilience.NotIdempotent())
		return slow(ctx)
	}
	for name, tc := range map[string]struct {
		calls     []function // the last is repeated
		policies  []resilience.Policy
		served    time.Duration
		wantCalls int32
	}{
		"one hangs":          {[]function{hang, give("new")}, nil, 4 * s, 2},
		"a backup hangs too": {[]function{hang, hang, give("new")}, nil, 8 * s, 3},
		"all are slow":       {[]function{slow}, nil, 20 * s, 4},
		"the backups fail":   {[]function{slow, fail(testkit.ErrBoom)}, nil, 20 * s, 4},
		"all hang":           {[]function{hang}, nil, 0, 5},
		"declared by a key":  {[]function{slow}, []resilience.Policy{byKey}, 20 * s, 1},
		"and still queued":   {[]function{slow}, []resilience.Policy{queue, byKey}, 25 * s, 1},
		"a nested write":     {[]function{writeThenSlow}, nil, 20 * s, 1},
		"not idempotent":     {[]function{slow}, []resilience.Policy{resilience.NotIdempotent()}, 20 * s, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var calls, running atomic.Int32
				served := impatientCallers(t, cache.New[string, string](cache.WithTTL(time.Hour)), func(ctx context.Context) (string, error) {
					running.Add(1)
					defer running.Add(-1)
					return tc.calls[min(int(calls.Add(1)), len(tc.calls))-1](ctx)
				}, tc.policies...)
				synctest.Wait()
				testkit.Equal(t, "first served after", served, tc.served)
				testkit.Equal(t, "calls", calls.Load(), tc.wantCalls)
				testkit.Equal(t, "still running", running.Load(), 0)
			})
		})
	}
}

func TestPatientCallersShareOneSlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		go expect(t, c, slowly(30*time.Second, "new", nil), "new")
		time.Sleep(20 * time.Second)
		expect(t, c, give("a second call"), "new")
	})
}

func TestHedgedFetchStoresWhatItReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cache.New[string, string](cache.WithTTL(time.Hour))
		linger := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			defer time.Sleep(time.Minute)
			return next.Run(ctx)
		})
		expect(t, c, func(ctx context.Context) (string, error) {
			if hedge.Attempt(ctx) > 1 {
				return "winner", nil
			}
			time.Sleep(2 * time.Second)
			return "loser", nil
		}, "winner", linger, hedge.New(time.Second))
		expect(t, c, give("unused"), "winner")
	})
}

func TestEveryHandlerLearnsWhetherTheSharedFetchGaveUp(t *testing.T) {
	for want, err := range map[bool]error{true: testkit.ErrBoom, false: resilience.Permanent(testkit.ErrBoom)} {
		synctest.Test(t, func(t *testing.T) {
			c := cache.New[string, string]()
			var wg sync.WaitGroup
			for n := range 20 {
				wg.Go(func() {
					_, _, _ = resilience.Serve(t.Context(), func(ctx context.Context) (string, error) {
						if n == 0 && !want {
							resilience.GiveUp(ctx) // on another call, which is no news for the rest
						}
						v, err := c.Get(ctx, "k", slowly(time.Second, "", err), retry.New())
						testkit.Equal(t, "gave up", resilience.GaveUp(ctx), want || n == 0)
						return v, err
					})
				})
				synctest.Wait()
			}
			wg.Wait()
		})
	}
}

func TestPageShowsHowRefreshesFareUnderStaleIfSlow(t *testing.T) {
	for want, err := range map[string]error{"healthy": nil, "failing": testkit.ErrBoom} {
		synctest.Test(t, func(t *testing.T) {
			page := resiliencedebug.New()
			c := cache.New[string, string](cache.WithStaleIfError(time.Hour), cache.WithStaleIfSlow(0), cache.WithWrapper(page.Wrapper("words")))
			expect(t, c, give("a"), "a")
			for range 19 {
				expect(t, c, slowly(time.Millisecond, "a", err), "a")
				time.Sleep(time.Second)
			}
			w := httptest.NewRecorder()
			page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
			var view struct {
				Pipelines []struct{ Health, Summary string }
			}
			testkit.Matches(t, json.Unmarshal(w.Body.Bytes(), &view), nil)
			if got := view.Pipelines[0]; got.Health != want || strings.Contains(got.Summary, "rejected") {
				t.Errorf("got %+v, want %s", got, want)
			}
		})
	}
}

func TestPanicReachesEveryWaiterAndFreesTheKey(t *testing.T) {
	for name, tc := range map[string]struct {
		end      func()
		inPolicy bool
		want     any
	}{
		"function": {func() { panic("bang") }, false, "bang"},
		"policy":   {func() { panic("bang") }, true, "bang"},
		"Goexit":   {runtime.Goexit, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := primed(t)
				fn := func(context.Context) (string, error) { tc.end(); return "", testkit.ErrBoom }
				policy := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
					time.Sleep(time.Second)
					if tc.inPolicy {
						tc.end()
					}
					return next.Run(ctx)
				})
				var wg sync.WaitGroup
				for range 3 {
					wg.Go(func() {
						got, returned := testkit.Panic(func() { _, _ = c.Get(t.Context(), "k", fn, policy) })
						if p, ok := got.(*resilience.PanicError); ok {
							got = p.Value
						}
						if returned || got != tc.want {
							t.Errorf("returned %v, with the panic %v", returned, got)
						}
					})
				}
				wg.Wait()
				expect(t, c, give("new"), "new")
			})
		})
	}
}

func TestPanicOfARefreshIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		c := primed(t, cache.WithStaleIfSlow(0), cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		expect(t, c, func(context.Context) (string, error) { time.Sleep(time.Second); panic("bang") }, "old")
		time.Sleep(time.Second)
		synctest.Wait()
		if !strings.Contains(log.String(), resilience.EventLatePanic) || !strings.Contains(log.String(), "bang") {
			t.Errorf("logged %q", &log)
		}
	})
}

func TestSlowFetchGoesOnBehindTheStaleValue(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var seen testkit.Recorder
			c, start := primed(t, cache.WithStaleIfSlow(wait), cache.WithObserver(&seen)), time.Now()
			expect(t, c, slowly(5*time.Second, "new", nil), "old")
			testkit.Equal(t, "wait", time.Since(start), wait)
			testkit.Equal(t, "events", seen.Lines(), []string{"DEBUG cache.stale key=k age=" + (time.Minute + wait).String() + " reason=slow"})
			expect(t, c, give("unused"), "old")
			time.Sleep(6 * time.Second)
			expect(t, c, give("unused"), "new")
		})
	}
}

func TestStaleIfSlowWaitsWhenItCanOrMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t, cache.WithStaleIfSlow(time.Second))
		expect(t, c, slowly(time.Second/2, "quick", nil), "quick")

		time.Sleep(time.Minute)
		time.AfterFunc(time.Second/2, func() { c.Forget("k") })
		expect(t, c, slowly(5*time.Second, "forgotten meanwhile", nil), "forgotten meanwhile")

		expect(t, c, slowly(5*time.Second, "nothing stored", nil), "nothing stored")
	})
}

func TestFailedRefreshIsTheCauseOfLaterStaleValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t, cache.WithStaleIfSlow(0))
		expect(t, c, slowly(time.Second, "", testkit.ErrBoom), "old")
		time.Sleep(2 * time.Second)
		got, _ := c.GetEntry(t.Context(), "k", slowly(time.Hour, "new", nil))
		testkit.Matches(t, got.Cause, testkit.ErrBoom)
		c.Forget("k") // ends the refresh, or the test would not
	})
}

func TestForgottenValueDoesNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		time.AfterFunc(time.Second, func() { c.Forget("k") })
		expect(t, c, slowly(2*time.Second, "before", nil), "before")
		expectNoEntry(t, c)

		time.AfterFunc(time.Second, func() {
			c.Forget("k")
			expect(t, c, give("after"), "after")
		})
		expect(t, c, slowly(2*time.Second, "before", nil), "before")
		expect(t, c, give("unused"), "after")
	})
}

func TestForgottenValueIsNotServedStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := primed(t)
		time.AfterFunc(time.Second, func() { c.Forget("k") })
		_, err := c.Get(t.Context(), "k", slowly(2*time.Second, "", testkit.ErrBoom))
		testkit.Matches(t, err, testkit.ErrBoom)
	})
}

// Writers change a value and then forget it, while readers come, fail and leave.
func TestNoReadIsOlderThanTheLastForget(t *testing.T) {
	for _, opt := range []cache.Option{nil, cache.WithStaleIfSlow(0), cache.WithStaleIfSlow(2 * time.Millisecond)} {
		synctest.Test(t, func(t *testing.T) {
			c := cache.New[int, int64](cache.WithTTL(time.Millisecond), cache.WithStaleIfError(time.Hour), opt)
			var version, forgotten atomic.Int64
			var wg sync.WaitGroup
			wg.Go(func() {
				for range 50 {
					time.Sleep(10 * time.Millisecond)
					v := version.Add(1)
					c.Forget(0)
					forgotten.Store(v)
				}
			})
			for seed := range uint64(8) {
				wg.Go(func() {
					random := rand.New(rand.NewPCG(seed, 0))
					for range 200 {
						takes, fails := time.Duration(random.IntN(5))*time.Millisecond, random.IntN(3) == 0
						ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+random.IntN(5))*time.Millisecond)
						least := forgotten.Load()
						got, err := c.Get(ctx, 0, func(context.Context) (int64, error) {
							v := version.Load()
							if time.Sleep(takes); fails {
								return 0, testkit.ErrBoom
							}
							return v, nil
						})
						if err == nil && got < least || err != nil && err != testkit.ErrBoom && err != ctx.Err() {
							t.Errorf("got %d, %v after version %d was written", got, err, least)
						}
						cancel()
						time.Sleep(time.Millisecond)
					}
				})
			}
			wg.Wait()
			time.Sleep(time.Second)
			testkit.Equal(t, "fetching", gauge(c, cache.GaugeFetching), 0)
		})
	}
}
