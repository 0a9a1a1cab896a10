package batch

import (
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// A batch's events go to the logger and observers of its policy, if that is a
// [resilience.Pipeline]. Otherwise they are dropped: to see them, list the policy,
// or none, in a pipeline. Each has the attributes done, in_hand and limit.
const (
	// EventWaiting reports an item that will run again, at most every 10s. Its Err is
	// the item's, and it has the attribute wait.
	EventWaiting = "batch.waiting"
	// EventPaused reports that items get no answers, so that the batch runs one at a
	// time. It repeats every 10s or more while that lasts, with the attribute silence.
	EventPaused = "batch.paused"
	// EventResumed reports the first answer after an EventPaused.
	EventResumed = "batch.resumed"
	// EventStalled reports that the batch stops with [ErrStalled].
	EventStalled = "batch.stalled"
)

// eventGap is the least time between repeats of an event. Loggers do not suppress
// these, so less would flood a log, and more would leave a waiting job unexplained.
const eventGap = 10 * time.Second

// announced is what a batch has said so far.
type announced struct {
	waitingAt, pausedAt time.Time
	paused              bool // and not yet resumed
}

func (s *scheduler[In, Out]) announceWait(now time.Time, wait time.Duration) {
	if now.Sub(s.announced.waitingAt) >= eventGap {
		s.announced.waitingAt = now
		s.announce(EventWaiting, slog.LevelInfo, "an item waits to run again", s.lastErr, slog.Duration("wait", wait))
	}
}

func (s *scheduler[In, Out]) announceOutage(now time.Time) {
	switch a := &s.announced; {
	case s.pace.outage() && now.Sub(a.pausedAt) >= eventGap:
		a.pausedAt, a.paused = now, true
		s.announce(EventPaused, slog.LevelWarn, "batch paused: trying one item at a time", s.lastErr, slog.Duration("silence", s.pace.silence))
	case !s.pace.outage() && a.paused:
		a.paused = false
		s.announce(EventResumed, slog.LevelInfo, "batch resumed", nil)
	}
}

func (s *scheduler[In, Out]) announce(name string, level slog.Level, message string, err error, attrs ...slog.Attr) {
	if p, ok := s.policy.(*resilience.Pipeline); ok {
		attrs = append(attrs, slog.Int("done", s.taken-s.inHand), slog.Int("in_hand", s.inHand), slog.Int("limit", int(s.pace.limit)))
		p.Announcer().Announce(resilience.Event{Name: name, Level: level, Message: message, Err: err, Attrs: attrs})
	}
}
