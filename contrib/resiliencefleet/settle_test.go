package resiliencefleet_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

// spend makes a call of this weight, and then says what it used.
func spend(ctx context.Context, l *resiliencefleet.Limiter, guess, used int) error {
	ctx = l.Weigh(ctx, guess)
	defer l.Settle(ctx, used)
	return resilience.Do(ctx, succeed, l)
}

func (w *world) level() float64 {
	level, _ := w.admin.HGet(w.Context(), "resilience:1:{"+w.namespace+":api}:rate", "level").Float64()
	return level
}

func TestSettlementsReachTheOtherMembers(t *testing.T) {
	both(t, func(w *world) {
		ls := w.limiters(3, 1e-6, 1000)
		levelIs := func(want int) func() bool { return func() bool { return int(w.level()) == want } }
		equal(w, "a high guess", spend(w.Context(), ls[0], 900, 100), nil)
		w.until("the refund is stored", levelIs(900))
		equal(w, "another member, with the refund", spend(w.Context(), ls[1], 800, 5000), nil)
		w.until("the debt is stored", func() bool { return w.level() < -4099 })
		equal(w, "a third, in the debt", errors.Is(spend(w.Context(), ls[2], 1, 1), ratelimit.ErrLimited), true)
	})
}

func TestRefundIsThereForTheNextCallAndStopsAtTheBurst(t *testing.T) {
	virtual(t, func(w *world) {
		l := w.limiters(1, 10, 1000, ratelimit.WithMaxWait(0))[0]
		for range 20 {
			equal(w, "error", spend(w.Context(), l, 700, 10), nil)
		}
		time.Sleep(time.Minute)
		ctx := l.Weigh(w.Context(), 500)
		equal(w, "error", resilience.Do(ctx, succeed, l), nil)
		time.Sleep(40 * time.Second)
		l.Settle(ctx, 0)
		time.Sleep(10 * ms)
		equal(w, "level", w.level(), 1000)
	})
}

func TestLastSettlementOutlivesClose(t *testing.T) {
	virtual(t, func(w *world) {
		f := w.join(1)[0]
		equal(w, "error", spend(w.Context(), f.RateLimit("api", 1e-9, 1000), 100, 600), nil)
		f.Close()
		equal(w, "level", int(w.level()), 400)
	})
}

func TestDebtOfAnOutageIsChargedToTheStoreOnce(t *testing.T) {
	virtual(t, func(w *world) {
		l := w.limiters(1, 10, 100)[0]
		ctx := l.Weigh(w.Context(), 10)
		equal(w, "error", resilience.Do(ctx, succeed, l), nil)
		w.killed.Store(true)
		l.Settle(ctx, 1010)
		time.Sleep(10 * time.Second)
		equal(w, "in the outage", errors.Is(resilience.Do(w.Context(), succeed, l), ratelimit.ErrLimited), true)
		w.restore()
		time.Sleep(2 * time.Second)
		equal(w, "after it", errors.Is(resilience.Do(w.Context(), succeed, l), ratelimit.ErrLimited), true)
		figure(w, "level", w.level(), -900, -870)
	})
}

// meter has each member ask for the whole quota, in calls that take about latency
// and use about usual tokens. It returns the tokens used each second after warmUp.
func meter(w *world, limiters []*resiliencefleet.Limiter, perSecond float64, usual, guess int, latency, warmUp, length time.Duration) float64 {
	var used atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for i, l := range limiters {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		wg.Go(func() {
			for at := time.Duration(0); at < length; at += time.Duration(random.ExpFloat64() * float64(usual) / perSecond * 1e9) {
				time.Sleep(at - time.Since(start))
				size, took := usual/2+random.IntN(usual), time.Duration((0.5+random.Float64())*float64(latency))
				wg.Go(func() {
					ctx := l.Weigh(w.Context(), guess)
					if resilience.Do(ctx, succeed, l) != nil {
						return
					}
					if since := time.Since(start); since >= warmUp && since < length {
						used.Add(int64(size))
					}
					time.Sleep(took)
					l.Settle(ctx, size)
				})
			}
		})
	}
	wg.Wait()
	return float64(used.Load()) / (length - warmUp).Seconds()
}

func TestRealUseKeepsToTheRateWhateverTheGuess(t *testing.T) {
	const perSecond, usual = 1000, 400
	for _, guess := range []int{usual / 10, usual * 10} {
		for _, down := range []bool{false, true} {
			t.Run(fmt.Sprintf("guess %d, store down %v", guess, down), func(t *testing.T) {
				virtual(t, func(w *world) {
					limiters := w.limiters(3, perSecond, 30_000)
					w.killed.Store(down)
					rate := meter(w, limiters, perSecond, usual, guess, time.Second, 30*time.Second, 130*time.Second)
					figure(w, "share of the rate", rate/perSecond, 0.9, 1.1)
				})
			})
		}
	}
}

func TestBusyFleetsRealUseKeepsToTheRate(t *testing.T) {
	cases := map[string]func(*world){}
	const perSecond, usual = 10_000, 100
	for _, guess := range []int{usual / 10, usual * 10} {
		cases[fmt.Sprint("guess ", guess)] = func(w *world) {
			rate := meter(w, w.limiters(3, perSecond, 4000, ratelimit.WithMaxWait(100*ms)), perSecond, usual, guess, 20*ms, time.Second, 6*time.Second)
			figure(w, "share of the rate", rate/perSecond, 0.9, 1.1)
		}
	}
	bothEach(t, cases)
}
