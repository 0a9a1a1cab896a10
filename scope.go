package resilience

import (
	"context"
	"log/slog"
	"time"
)

// A scope is what the policies further out have decided for those further in.
// It is immutable, so concurrent attempts can share it.
type scope struct {
	outer    *scope
	pipeline *hooks // of the one that made this scope, or nil

	telemetry
	classification
	execution
}

// telemetry is how events are sent.
type telemetry struct {
	attrs    []slog.Attr // added to each event
	observed bool        // some pipeline has a logger or an observer
}

// classification is how errors are judged (judge.go).
type classification struct {
	floor    time.Duration // of WithDeadlineFloor
	proposal *proposal     // the innermost, or nil
}

// execution is how and where the function runs (attempt.go).
type execution struct {
	standIn standIn         // of WithStandIn, or nil
	abandon context.Context // of WithAbandon, or nil
	branch  *task           // the goroutine of a Race that this runs on, or nil
	spare   bool            // that goroutine started while another was running, as a hedge does
}

// A standIn is the argument of [Next.WithStandIn].
type standIn func(ctx context.Context, fn func(context.Context) error) error

const defaultDeadlineFloor = 250 * time.Millisecond

var emptyScope = scope{classification: classification{floor: defaultDeadlineFloor}}

// child returns a copy of s, for the caller to change before it is shared.
func (s *scope) child() *scope {
	c := *s
	c.outer, c.pipeline = s, nil
	return &c
}

// pipelines yields the hooks of the pipelines that s is inside, innermost first.
func (s *scope) pipelines(yield func(*hooks) bool) {
	for ; s != nil; s = s.outer {
		if s.pipeline != nil && !yield(s.pipeline) {
			return
		}
	}
}

// emit sends e to the pipelines that s is inside. If it is a transition, a change
// of state, loggers never suppress it.
func emit(ctx context.Context, s *scope, e Event, transition bool) {
	e.Attrs = joinAttrs(e.Attrs, s.attrs)
	for p := range s.pipelines {
		p.receive(ctx, e, transition)
	}
}
