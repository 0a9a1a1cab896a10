package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/patience"
)

const (
	// EventRejected reports a [LimitedError]. Its attributes are per_second,
	// burst, retry_after, and reason: wait_too_long, queue_full or paused.
	EventRejected = "ratelimit.rejected"
	// EventPaused reports that a pause began, but not that one was extended. Its
	// attribute is retry_after.
	EventPaused = "ratelimit.paused"
)

// The names of a limiter's gauges.
const (
	GaugeAvailable = "ratelimit.available"
	GaugeWaiting   = "ratelimit.waiting"
)

// A Limiter is a policy that admits calls at a fixed rate. It is safe for
// concurrent use, and one shared by pipelines is one quota.
type Limiter struct {
	queue     *queue // nil if err is not
	err       error
	learner   patience.Learner
	announcer resilience.Announcer
}

// New returns a limiter that hands out at most burst + perSecond × t tokens in
// any t seconds, give or take the 2ms by which a timer may fire late. PerSecond
// must be finite and above 0, and burst at least 1.
func New(perSecond float64, burst int, opts ...Option) *Limiter {
	c, err := newConfig("New", perSecond, burst, opts)
	if err != nil {
		return &Limiter{err: err}
	}
	return &Limiter{queue: newQueue(c)}
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (l *Limiter) Err() error { return l.err }

// Reconfigure replaces the settings with those that [New] would make of these
// arguments, so an option left out returns to its default. If any is bad, or was in
// [New], it returns that error and changes nothing.
//
// The bucket keeps its tokens, up to the new burst, and gains none. A pause goes
// on. Waiting calls keep their places, but one whose tokens would no longer come
// within the wait that it was allowed is rejected at once.
func (l *Limiter) Reconfigure(perSecond float64, burst int, opts ...Option) error {
	c, err := newConfig("Reconfigure", perSecond, burst, opts)
	if err = cmp.Or(l.err, err); err != nil {
		return err
	}
	l.queue.revise(func(now time.Time) {
		l.queue.config.Store(c)
		l.queue.source.SetRate(now, perSecond, burst)
		l.queue.reviewAt = now // or a waiter that is now too heavy would hold up the rest
	})
	return nil
}

// Pause holds back every call for d, as an answer does under [WithPause]. It
// needs no option, and never shortens a pause.
func (l *Limiter) Pause(d time.Duration) {
	if l.err == nil && d > 0 && l.queue.pause(d, false) {
		l.announcer.Announce(pausedEvent(d, nil))
	}
}

// Wake makes the waiting calls look again. A [Source] calls it when it has new
// tokens or new estimates; nothing else needs to.
func (l *Limiter) Wake() {
	if l.err == nil {
		l.queue.revise(func(time.Time) {})
	}
}

// Announcer carries the event of [Limiter.Pause] to the pipelines that list l.
func (l *Limiter) Announcer() *resilience.Announcer { return &l.announcer }

// Run implements [resilience.Policy].
func (l *Limiter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if l.err != nil {
		return resilience.Reject(l.err)
	}
	if w, ok := ctx.Value(weightKey{l}).(*weight); ok {
		return l.runWeighed(ctx, next, w)
	}
	r, _ := l.run(ctx, next, weightOf(ctx))
	return r
}

// run waits for tokens and runs next. It reports whether the tokens were taken.
func (l *Limiter) run(ctx context.Context, next resilience.Next, tokens int) (r resilience.Result, admitted bool) {
	if err := ctx.Err(); err != nil { // the function would not run, so keep the token
		return resilience.Reject(&waitError{err}), false
	}
	w, err := l.queue.join(tokens, l.learner.Limit(ctx, l.queue.config.Load().patience(ctx)))
	if err != nil {
		return l.reject(ctx, next, err), false
	}
	if w == nil {
		return l.heed(ctx, next, next.Run(ctx)), true
	}
	queued := time.Now()
	if err := l.queue.await(ctx, w); err != nil {
		return l.reject(ctx, next, err), false
	}
	started := time.Now()
	return l.learner.Judge(ctx, queued, started, l.heed(ctx, next, next.Run(ctx))), true
}

// heed starts a pause if r asks for one, or its stream does when it ends. It returns r.
func (l *Limiter) heed(ctx context.Context, next resilience.Next, r resilience.Result) resilience.Result {
	limit := l.queue.config.Load().pauseLimit
	if limit == 0 {
		return r
	}
	if stream := r.Flow(); stream != nil {
		stream.OnEnd(func(end resilience.Result) resilience.Result { return l.heed(ctx, next, end) })
	} else if d := min(r.Verdict().After, limit); d > 0 && r.Ran() && l.queue.pause(d, true) && next.Observed() {
		next.Emit(ctx, pausedEvent(d, r.Err))
	}
	return r
}

func pausedEvent(d time.Duration, cause error) resilience.Event {
	return resilience.Event{
		Name: EventPaused, Level: slog.LevelWarn, Message: "rate limiter paused", Err: cause,
		Attrs: []slog.Attr{slog.Duration("retry_after", d)},
	}
}

func (l *Limiter) reject(ctx context.Context, next resilience.Next, err error) resilience.Result {
	if limited, ok := errors.AsType[*LimitedError](err); ok && next.Observed() {
		c := l.queue.config.Load()
		next.Emit(ctx, resilience.Event{
			Name: EventRejected, Level: slog.LevelWarn, Message: "rate limiter rejected a call", Err: err,
			Attrs: []slog.Attr{
				slog.Float64("per_second", c.perSecond), slog.Int("burst", c.burst),
				slog.Duration("retry_after", limited.wait), slog.String("reason", string(limited.reason)),
			},
		})
	}
	return resilience.Reject(err)
}

// Status implements [resilience.StatusReporter]. A limiter is busy while it has
// no token or is paused, and degraded until its bucket is full again.
func (l *Limiter) Status() resilience.Status {
	if l.err != nil {
		return resilience.Status{}
	}
	tokens := l.queue.level().tokens
	return resilience.Status{Busy: tokens == 0, Degraded: tokens < l.queue.config.Load().burst}
}

// Gauges implements [resilience.GaugeReporter].
func (l *Limiter) Gauges() []resilience.Gauge {
	if l.err != nil {
		return nil
	}
	now := l.queue.level()
	return []resilience.Gauge{{Name: GaugeAvailable, Value: int64(now.tokens)}, {Name: GaugeWaiting, Value: int64(now.waiting)}}
}

// Describe implements [resilience.Describer]. Its state is paused_for, during a pause.
func (l *Limiter) Describe() resilience.Description {
	d := resilience.Description{Kind: "ratelimit"}
	if l.err != nil {
		return d
	}
	c := l.queue.config.Load()
	d.Settings = []slog.Attr{slog.Float64("per_second", c.perSecond), slog.Int("burst", c.burst), slog.Int("max_queue", c.maxQueue)}
	if c.maxWait != defaultRule {
		d.Settings = append(d.Settings, slog.Duration("max_wait", c.maxWait))
	}
	if c.pauseLimit > 0 {
		d.Settings = append(d.Settings, slog.Duration("pause", c.pauseLimit))
	}
	if paused := l.queue.level().paused; paused > 0 {
		d.State = []slog.Attr{slog.Duration("paused_for", paused)}
	}
	return d
}
