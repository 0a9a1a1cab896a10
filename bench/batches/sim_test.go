package batches

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/resilience/resilience"
)

const (
	items       = 20_000
	meanWork    = 100 * time.Millisecond
	spread      = 0.25 // σ of the log-normal work
	errorTime   = 5 * time.Millisecond
	timeLimit   = 2 * time.Second // of a call
	outageStart = 10 * time.Second
	forever     = 1000 * time.Hour
	quota       = 100 // a second
	notNowFor   = time.Second
)

var (
	errDown    = errors.New("503 Service Unavailable")
	errQuota   = errors.New("429 Too Many Requests")
	errBadItem = errors.New("500 Internal Server Error")
)

// A scenario is a dependency and what the job knows about it.
type scenario struct {
	name    string
	workers int // behind a queue; 50 if 0
	outage  time.Duration
	hangs   bool                        // in the outage, rather than fail at once
	drains  bool                        // requests that it took before the outage are still answered
	quota   func() func(time.Time) bool // makes what says whether a request is within it
	told    bool                        // the job has a rate limiter for the quota
	oneIn   int                         // items always fail
	atOnce  bool                        // those do, with no work
	write   bool                        // items are not safe to repeat
	ceiling int                         // of WithWorkers; the default if 0
}

func tokenBucket(burst int) func() func(time.Time) bool {
	return func() func(time.Time) bool {
		bucket := rate.NewLimiter(quota, burst)
		return func(now time.Time) bool { return bucket.AllowN(now, 1) }
	}
}

func fixedWindow() func(time.Time) bool {
	var second int64
	var used int
	return func(now time.Time) bool {
		if now.Unix() != second {
			second, used = now.Unix(), 0
		}
		used++
		return used <= quota
	}
}

func (s scenario) bad(item int) bool { return s.oneIn > 0 && item%s.oneIn == s.oneIn-1 }

// leastTime is the items at the dependency's capacity or quota, plus the outage.
func (s scenario) leastTime() time.Duration {
	each := meanWork / time.Duration(cmp.Or(s.workers, 50))
	if s.quota != nil {
		each = max(each, time.Second/quota)
	}
	return items*each + s.outage
}

// A runner is a job. It calls call for each item, and done with each final result.
type runner func(ctx context.Context, s scenario, call func(context.Context, int) error, done func(int, error)) error

type outcome struct {
	reported     int
	failed, bad  int // bad counts the failed items that could not succeed
	took         time.Duration
	time         float64 // over the least possible
	attempts     float64 // for each reported item
	mostAttempts int
	err          error
}

// A dependency serves requests in order. It does the work of one whose caller has left.
type dependency struct {
	scenario
	began time.Time

	mu       sync.Mutex
	random   *rand.Rand
	freeAt   []time.Time // of each worker
	allow    func(time.Time) bool
	attempts [items]int
}

func (d *dependency) call(ctx context.Context, item int) error {
	took, err := d.accept(item)
	timer := time.NewTimer(took)
	defer timer.Stop()
	select {
	case <-timer.C:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// accept returns how long a request takes, and its error.
func (d *dependency) accept(item int) (time.Duration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attempts[item]++
	now, down := time.Now(), d.began.Add(outageStart)
	failure := errorTime
	if d.hangs {
		failure = forever
	}
	if !now.Before(down) && now.Before(down.Add(d.outage)) {
		return failure, errDown
	}
	if d.allow != nil && !d.allow(now) {
		return errorTime, resilience.Throttled(errQuota, notNowFor)
	}
	if d.atOnce && d.bad(item) {
		return errorTime, errBadItem
	}
	work := time.Duration(float64(meanWork) * math.Exp(spread*d.random.NormFloat64()-spread*spread/2))
	worker := slices.Index(d.freeAt, slices.MinFunc(d.freeAt, time.Time.Compare))
	took := max(d.freeAt[worker].Sub(now), 0) + work
	d.freeAt[worker] = now.Add(took)
	switch untilDown := down.Sub(now); {
	case d.outage > 0 && !d.drains && 0 < untilDown && untilDown < took:
		return untilDown + failure, errDown
	case d.bad(item):
		return took, errBadItem
	}
	return took, nil
}

func (s scenario) run(t *testing.T, seed uint64, job runner) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		d := &dependency{scenario: s, began: time.Now(), random: rand.New(rand.NewPCG(seed, 1)), freeAt: make([]time.Time, cmp.Or(s.workers, 50))}
		if s.quota != nil {
			d.allow = s.quota()
		}
		var reported [items]bool
		o.err = job(t.Context(), s, d.call, func(item int, err error) {
			if reported[item] {
				t.Errorf("item %d was reported twice", item)
			}
			reported[item] = true
			o.reported++
			if err != nil {
				o.failed++
			}
			if err != nil && s.bad(item) {
				o.bad++
			}
		})
		o.took = time.Since(d.began)
		o.time, o.mostAttempts = o.took.Seconds()/s.leastTime().Seconds(), slices.Max(d.attempts[:])
		for _, n := range d.attempts {
			o.attempts += float64(n) / float64(o.reported)
		}
	})
	return o
}
