package patience

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/resilience/resilience"
)

const (
	// remembered is how many calls a Learner goes by. With fewer, one slow call
	// shortens every wait. With more, it is slow to see that calls need longer.
	remembered = 32

	// One call in outliers may need more time than a wait leaves. With a larger
	// number, a rare slow call stops all queueing. With a smaller, many time out.
	outliers = 8

	// A time is taken to be certain only to within 1/margin of itself.
	margin = 20

	// An answer is remembered for answerMemory times what it took, and for minMemory.
	// A call that was cut off gives only a guess, kept for guessMemory times its time.
	answerMemory, minMemory, guessMemory = 10, 10 * time.Second, 3

	// ample is the multiple of the usual time in which a healthy dependency answers.
	// With less, a queue opens the breaker. With more, a hang is found out later.
	ample = 4
)

// A Learner keeps a queue from spending time that calls need. A call that is
// admitted too late times out, which wastes its turn and makes a healthy
// dependency look dead. It learns only from calls that queued, so the others
// read no clock. The zero value is ready, and safe for concurrent use.
type Learner struct {
	all      ring
	answered ring // kept apart, so that a hang does not push out what was usual
}

// A ring is the latest samples.
type ring struct {
	mu      sync.Mutex
	samples [remembered]sample
	next    int
}

// A sample is how much time one call needed. It expires, because a Learner that
// lets nobody queue would otherwise never hear that the dependency got quicker.
type sample struct {
	need    time.Duration // a guess, if the call was cut off
	expires time.Time
}

// Limit shortens wait so that a call keeps, before its deadline, the time that
// seven in eight recent calls needed.
func (l *Learner) Limit(ctx context.Context, wait time.Duration) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok || wait <= 0 {
		return wait
	}
	now := time.Now()
	left := deadline.Sub(now)
	// A sample that needed more than this call has in all must come from a slower
	// kind of call, with a longer deadline.
	need := l.all.need(now, left)
	if need == 0 {
		return wait
	}
	return max(0, min(wait, left-need-need/margin))
}

// Judge learns from a call that waited from queued until admitted, and then ran
// with the result r. If the call's deadline cut it off and the wait may be why,
// it returns r as Inconclusive. A hung dependency is still found out: each such
// call shortens the waits, until attempts have nearly all their time.
func (l *Learner) Judge(ctx context.Context, queued, admitted time.Time, r resilience.Result) resilience.Result {
	deadline, ok := ctx.Deadline()
	if !ok || !r.Ran() {
		return r
	}
	now, v := time.Now(), r.Verdict()
	if r.Err == nil {
		took := now.Sub(admitted)
		s := sample{took, now.Add(max(answerMemory*took, minMemory))}
		l.all.add(s)
		l.answered.add(s)
	}
	if r.Err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return r
	}
	waited, had := admitted.Sub(queued), deadline.Sub(admitted)
	// The call needed more than it had. Guess that it could spare a quarter of its wait.
	l.all.add(sample{had + waited*3/4, now.Add(guessMemory * (had + waited))})

	// The dependency is to blame only if the attempt had nearly all the call's time, or
	// several times what it usually needs.
	usual := l.answered.need(now, math.MaxInt64)
	fair := waited <= (had+waited)/margin || usual > 0 && had >= ample*usual
	if v.Outcome == resilience.Failure && !fair {
		v.Outcome = resilience.Inconclusive
	}
	return r.WithVerdict(v)
}

func (r *ring) add(s sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples[r.next] = s
	r.next = (r.next + 1) % remembered
}

// need returns the time that was enough for seven in eight of the samples that
// needed no more than most, or 0 if there are none.
func (r *ring) need(now time.Time, most time.Duration) time.Duration {
	needs := make([]time.Duration, 0, remembered)
	r.mu.Lock()
	for _, s := range &r.samples {
		if now.Before(s.expires) && s.need <= most {
			needs = append(needs, s.need)
		}
	}
	r.mu.Unlock()
	if len(needs) == 0 {
		return 0
	}
	slices.Sort(needs)
	return needs[len(needs)-1-len(needs)/outliers]
}
