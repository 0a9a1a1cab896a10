package ratelimit

import (
	"container/list"
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// timerSlack is how late a timer ordinarily fires.
	timerSlack = 2 * time.Millisecond
	// A review visits every waiter, so after one the next is put off by a millisecond
	// for each reviewBatch of them. With a larger batch, a long queue spends more
	// time on reviews; with a smaller one, hopeless calls are rejected later.
	reviewBatch = 100
)

// A queue hands a Source's tokens to calls, first come first served.
//
// Waiters hold no reservation, because cancelling one gives nothing back once a
// later one exists. Instead tokens are taken when they fall due, for whoever is
// then first.
type queue struct {
	config atomic.Pointer[config] // replaced only under mu
	source Source
	// A token that is collected at most this late is taken as of when it fell
	// due, so that ordinary timers do not lower the rate. After a longer stall
	// it is taken as of now, or all the overdue waiters would leave together.
	backdate time.Duration

	mu          sync.Mutex // the time is read under it, so that it never goes back
	waiters     list.List  // of *waiter
	weight      int        // of all the waiters
	due         time.Time  // of the first waiter's tokens
	timer       *time.Timer
	pausedUntil time.Time
	stale       bool      // tokens may come later than the waiters were promised
	reviewAt    time.Time // the soonest time for the next review
}

// A waiter is a call in the queue.
type waiter struct {
	tokens   int
	deadline time.Time     // when its patience ends
	promised time.Time     // when its tokens were due, once it is first in line
	place    *list.Element // nil once it has left
	done     chan error    // nil if it has its tokens, or else its rejection
}

func newQueue(c *config) *queue {
	q := &queue{source: c.source}
	if q.source == nil {
		q.source, q.backdate = new(bucket), timerSlack
	}
	q.config.Store(c)
	q.source.SetRate(time.Now(), c.perSecond, c.burst)
	return q
}

// join admits a call, rejects it with an error, or returns its place in the queue.
func (q *queue) join(tokens int, patience time.Duration) (*waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.config.Load()
	if tokens < 0 || tokens > c.burst {
		return nil, &weightError{tokens, c.burst}
	}
	now := time.Now()
	q.serve(now)
	ahead := q.waiters.Len()
	if ahead == 0 && q.take(now, Demand{tokens, tokens, patience}) {
		return nil, nil
	}
	total := q.weight + min(tokens, math.MaxInt-q.weight)
	switch wait := q.delay(now, total); {
	case wait > patience:
		return nil, q.tooLong(now, wait)
	case wait > 0 && ahead >= c.maxQueue, total-q.weight < tokens: // or the total would overflow
		return nil, &LimitedError{reasonQueueFull, wait}
	}
	w := &waiter{tokens: tokens, deadline: now.Add(patience), done: make(chan error, 1)}
	w.place, q.weight = q.waiters.PushBack(w), total
	if ahead == 0 {
		q.due = now
	}
	q.serve(now)
	return w, nil
}

// await returns nil when w has its tokens. It leaves the queue if ctx ends first.
func (q *queue) await(ctx context.Context, w *waiter) error {
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.place != nil {
		q.dismiss(w, &waitError{ctx.Err()})
		q.serve(time.Now())
	}
	return <-w.done
}

// serve brings the queue up to date, and sets the timer for the next thing that
// it has to do. The lock is held.
func (q *queue) serve(now time.Time) {
	if q.stale && !now.Before(q.reviewAt) {
		q.review(now)
	}
	q.admit(now)
	switch {
	case q.waiters.Len() == 0:
		if q.timer != nil {
			q.timer.Stop()
			q.timer = nil
		}
	case q.stale && (q.reviewAt.Before(q.due) || !q.due.After(now)):
		q.setTimer(q.reviewAt.Sub(now))
	case q.due.After(now): // or else the source is finding out, and will call Wake
		q.setTimer(q.due.Sub(now))
	}
}

// admit lets through the waiters whose tokens have come, and sets due for the next.
func (q *queue) admit(now time.Time) {
	for q.waiters.Len() > 0 {
		first, last := q.waiters.Front().Value.(*waiter), q.waiters.Back().Value.(*waiter)
		at := now
		if late := now.Sub(q.due); late > 0 && late <= q.backdate {
			at = q.due
		}
		if q.take(at, Demand{first.tokens, q.weight, max(last.deadline.Sub(now), 0)}) {
			q.dismiss(first, nil)
			q.due = at
			continue
		}
		wait := q.delay(at, first.tokens)
		if q.due = at.Add(wait); first.promised.IsZero() {
			first.promised = q.due
		} else if q.due.Sub(first.promised) > timerSlack { // as when another limiter draws on the source
			first.promised, q.stale = q.due, true
		}
		if wait == 0 || q.due.After(now) {
			return
		}
	}
}

// review rejects each waiter whose tokens would come after its patience ends.
// The rest keep their order.
func (q *queue) review(now time.Time) {
	burst, ahead := q.config.Load().burst, 0
	for place := q.waiters.Front(); place != nil; {
		w := place.Value.(*waiter)
		place = place.Next()
		switch wait := q.delay(now, ahead+w.tokens); {
		case w.tokens > burst:
			q.dismiss(w, &weightError{w.tokens, burst})
		case wait > 0 && wait-q.backdate > w.deadline.Sub(now):
			q.dismiss(w, q.tooLong(now, wait))
		default:
			ahead += w.tokens
		}
	}
	q.stale, q.reviewAt = false, now.Add(time.Duration(q.waiters.Len()/reviewBatch)*time.Millisecond)
}

func (q *queue) setTimer(d time.Duration) {
	if q.timer != nil {
		q.timer.Reset(d)
		return
	}
	q.timer = time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.serve(time.Now())
	})
}

func (q *queue) take(now time.Time, d Demand) bool {
	return !now.Before(q.pausedUntil) && q.source.Take(now, d)
}

// delay returns how long after now this many tokens will have been handed out.
func (q *queue) delay(now time.Time, tokens int) time.Duration {
	if !now.Before(q.pausedUntil) {
		return q.source.Delay(now, tokens)
	}
	pause := q.pausedUntil.Sub(now)
	return pause + min(q.source.Delay(q.pausedUntil, tokens), math.MaxInt64-pause)
}

func (q *queue) tooLong(now time.Time, wait time.Duration) *LimitedError {
	if now.Before(q.pausedUntil) {
		return &LimitedError{reasonPaused, wait}
	}
	return &LimitedError{reasonWaitTooLong, wait}
}

func (q *queue) dismiss(w *waiter, err error) {
	q.waiters.Remove(w.place)
	w.place, q.weight = nil, q.weight-w.tokens
	w.done <- err
}

// revise makes a change to when tokens come, and has the waiters reviewed.
func (q *queue) revise(change func(now time.Time)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.serve(now)
	change(now)
	q.stale = true
	q.serve(now)
}

// pause holds calls back for d, unless they already are for longer. It reports
// whether that began a pause. The source hears of those that an answer asked for.
func (q *queue) pause(d time.Duration, answer bool) (began bool) {
	q.revise(func(now time.Time) {
		if answer {
			q.source.Paused(d)
		}
		began = !now.Before(q.pausedUntil)
		if until := now.Add(d); until.After(q.pausedUntil) {
			q.pausedUntil = until
		}
	})
	return began
}

// A level is a queue at one moment.
type level struct {
	tokens, waiting int
	paused          time.Duration
}

func (q *queue) level() level {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.serve(now)
	l := level{waiting: q.waiters.Len(), paused: max(q.pausedUntil.Sub(now), 0)}
	if l.waiting == 0 && l.paused == 0 {
		l.tokens = q.source.Available(now)
	}
	return l
}
