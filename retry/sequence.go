package retry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// A sequence is the attempts of one call.
type sequence struct {
	attempts int
	last     resilience.Result
	// Of the last conclusive attempt:
	outcome resilience.Outcome
	kind    resilience.Kind
}

func (s *sequence) add(r resilience.Result) {
	s.attempts++
	s.last = r
	if o := r.Verdict().Outcome; o != resilience.Inconclusive {
		s.outcome, s.kind = o, r.Kind()
	}
}

// result returns the last result, with the verdict of the whole sequence.
func (s *sequence) result(ctx context.Context) resilience.Result {
	v := s.last.Verdict()
	if v.Outcome != resilience.Inconclusive || errors.Is(ctx.Err(), context.Canceled) {
		return s.last
	}
	v.Outcome = s.outcome
	return s.last.WithVerdict(v).WithKind(s.kind)
}

// persist takes over once the first attempt has failed.
func (r *Retry) persist(ctx context.Context, next resilience.Next, first resilience.Result) resilience.Result {
	s := sequence{outcome: resilience.Inconclusive, kind: resilience.KindInconclusive}
	began := time.Now()
	for s.add(first); s.last.Err != nil && s.last.Verdict().Retry; {
		c := r.config.Load()
		delay, why := c.plan(ctx, &s)
		if why != "" {
			return s.giveUp(ctx, next, why)
		}
		if next.Observed() {
			next.Emit(ctx, resilience.Event{
				Name: EventScheduled, Level: slog.LevelDebug, Message: "retry scheduled", Err: s.last.Err,
				Attrs: []slog.Attr{slog.Int("attempt", s.attempts), slog.Duration("delay", delay)},
			})
		}
		s.last.Discard()
		if c.clock.Sleep(ctx, delay) != nil {
			return s.giveUp(ctx, next, ReasonCanceled)
		}
		spent := time.Since(began)
		result := next.Run(context.WithValue(ctx, attemptKey{}, s.attempts+1))
		if rejected(result) {
			result.Discard()
			return s.giveUp(ctx, next, ReasonRejected)
		}
		if result.Verdict().Retry && s.outcome != resilience.Inconclusive && starved(ctx, began, spent) {
			result = result.WithKind(resilience.KindInconclusive)
		}
		s.add(result)
	}
	return s.result(ctx)
}

// starved reports whether the deadline cut off a retry that our own waiting had
// left too little time. The first attempt failed at began, and this one started
// spent later: it is starved if that was more than half of the time then left.
// Otherwise waiting out a 429 would make a healthy dependency seem to time out.
func starved(ctx context.Context, began time.Time, spent time.Duration) bool {
	deadline, _ := ctx.Deadline()
	return errors.Is(ctx.Err(), context.DeadlineExceeded) && deadline.Sub(began)-spent < spent
}

func rejected(r resilience.Result) bool {
	v := r.Verdict()
	return r.Err != nil && !r.Ran() && !v.Retry && v.Outcome == resilience.Inconclusive
}

// plan returns the wait before the next attempt, or the reason to make none.
func (c *config) plan(ctx context.Context, s *sequence) (time.Duration, Reason) {
	v := s.last.Verdict()
	switch {
	case ctx.Err() != nil:
		return 0, ReasonCanceled
	case v.Outcome == resilience.TripNow:
		return 0, ReasonThrottled
	case s.attempts >= c.maxAttempts:
		return 0, ReasonExhausted
	case v.After > c.maxRetryAfter:
		return 0, ReasonRetryAfter
	}
	delay := max(c.backoff(s.attempts), v.After)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= delay {
		return 0, ReasonDeadline
	}
	// Last, so that only a retry that will be made is paid for.
	if c.budget != nil && !c.budget.withdraw(c.clock) {
		return 0, ReasonBudget
	}
	return delay, ""
}

// giveUp ends the sequence. If the context has ended, that is the reason.
func (s *sequence) giveUp(ctx context.Context, next resilience.Next, why Reason) resilience.Result {
	v, kind := resilience.Verdict{Outcome: s.outcome, After: s.last.Verdict().After}, s.kind
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		why, v.Outcome, kind = ReasonCanceled, resilience.Inconclusive, resilience.KindInconclusive
	} else if err != nil {
		why = ReasonDeadline
	}
	if why != ReasonCanceled {
		resilience.GiveUp(ctx)
	}
	r := s.last.WithVerdict(v).WithKind(kind)
	r.Err = &Error{Attempts: s.attempts, Reason: why, Err: r.Err, verdict: v, kind: kind}
	// A hedge cancels its losers all the time, which is not worth a warning.
	if lost := why == ReasonCanceled && !next.CallerLeft(); next.Observed() && !lost {
		next.Emit(ctx, resilience.Event{
			Name: EventGivingUp, Level: slog.LevelWarn, Message: "retry gave up", Err: r.Err,
			Attrs: []slog.Attr{slog.Int("attempts", s.attempts), slog.String("reason", string(why))},
		})
	}
	return r
}
