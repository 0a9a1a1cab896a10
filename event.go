package resilience

import (
	"context"
	"log/slog"
	"slices"
)

// An Event is something that a policy did or noticed.
type Event struct {
	// Name is a constant of the policy's package, such as "circuit.opened".
	Name string
	// Pipeline is the name of the pipeline whose observer receives the event.
	Pipeline string
	Level    slog.Level
	// Message is for people, and may change between releases.
	Message string
	// Err is the error that led to the event, or nil.
	Err error
	// Attrs are shared between observers, which must not modify them.
	Attrs []slog.Attr
}

// An Observer receives events. Observe runs inside the call, with no lock held,
// and concurrently for concurrent calls, so it should be quick. An event from an
// [Announcer] has no call, and comes with [context.Background].
type Observer interface {
	Observe(ctx context.Context, e Event)
}

// ObserverFunc makes an [Observer] of a function.
type ObserverFunc func(ctx context.Context, e Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, e Event) { f(ctx, e) }

// joinAttrs leaves no spare capacity, so observers that append do not collide.
func joinAttrs(own, added []slog.Attr) []slog.Attr {
	if len(added) > 0 {
		own = slices.Concat(own, added)
	}
	return slices.Clip(own)
}
