package ratelimit

import (
	"container/list"
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/resilience/resilience/clock"
)

// A bucket is a rate.Limiter with a queue in front of it.
//
// Waiters hold no reservation, because cancelling one gives nothing back once a
// later one exists. Instead each token is taken when it falls due, for whoever
// is then first.
type bucket struct {
	perSecond float64
	burst     int

	// The time is read under mu: given times out of order, a rate.Limiter
	// earns tokens twice for the stretch between them.
	mu     sync.Mutex
	tokens *rate.Limiter
	queue  list.List // of *waiter
	due    time.Time // of the first waiter's token
}

// A waiter is a call in the queue. Only the first has a timer.
type waiter struct {
	place *list.Element // nil once it has its token
	first chan struct{} // closed when it is first
}

func newBucket(perSecond float64, burst int) *bucket {
	return &bucket{perSecond: perSecond, burst: burst, tokens: rate.NewLimiter(rate.Limit(perSecond), burst)}
}

// take takes a token and returns neither result, or joins the queue, or refuses.
func (b *bucket) take(patience time.Duration, maxQueue int) (*waiter, *LimitedError) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.serve()
	ahead := b.queue.Len()
	wait := b.timeFor(ahead+1, now)
	switch {
	case wait == 0 && ahead == 0:
		b.tokens.ReserveN(now, 1)
		return nil, nil
	case wait > patience:
		return nil, &LimitedError{reasonWaitTooLong, wait}
	case ahead >= maxQueue:
		return nil, &LimitedError{reasonQueueFull, wait}
	}
	w := &waiter{first: make(chan struct{})}
	w.place = b.queue.PushBack(w)
	if ahead == 0 {
		b.due = now.Add(wait)
		close(w.first)
	}
	return w, nil
}

// await returns nil when w has its token, or leaves the queue if ctx ends first.
func (b *bucket) await(ctx context.Context, w *waiter) error {
	select {
	case <-w.first:
	case <-ctx.Done():
	}
	for {
		err := ctx.Err()
		wait, served := b.poll(w, err != nil)
		if served {
			return nil
		}
		if err != nil {
			return err
		}
		_ = clock.System().Sleep(ctx, wait) // cut short or not, look again
	}
}

// poll returns how long w, which is first unless it is leaving, has yet to wait.
func (b *bucket) poll(w *waiter, leaving bool) (wait time.Duration, served bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if leaving && w.place != nil {
		b.remove(w)
		return 0, false
	}
	now := b.serve()
	return b.due.Sub(now), w.place == nil
}

// serve hands out the tokens that have fallen due, and returns the time. Each is
// taken as of that moment, so a timer that fires late does not lower the rate.
func (b *bucket) serve() time.Time {
	now := time.Now()
	for b.queue.Len() > 0 && !b.due.After(now) {
		b.tokens.ReserveN(b.due, 1)
		b.remove(b.queue.Front().Value.(*waiter))
		b.due = b.due.Add(b.timeFor(1, b.due))
	}
	return now
}

func (b *bucket) remove(w *waiter) {
	if behind := w.place.Next(); behind != nil && w.place == b.queue.Front() {
		close(behind.Value.(*waiter).first)
	}
	b.queue.Remove(w.place)
	w.place = nil
}

// timeFor returns how long after t the nth token comes. A token that rounding
// makes early leaves the bucket in debt, so the gains do not add up.
func (b *bucket) timeFor(n int, t time.Time) time.Duration {
	ns := math.Round((float64(n) - b.tokens.TokensAt(t)) / b.perSecond * float64(time.Second))
	if ns >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(max(ns, 0))
}

// level returns the number of whole tokens and of waiters.
func (b *bucket) level() (tokens, waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A nanosecond on, so that a token that take would round up is counted.
	have := b.tokens.TokensAt(b.serve().Add(1))
	switch {
	case b.queue.Len() > 0:
		return 0, b.queue.Len()
	case have >= float64(b.burst):
		return b.burst, 0
	}
	return int(max(have, 0)), 0
}
