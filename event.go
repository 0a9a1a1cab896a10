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
// and concurrently for concurrent calls, so it should be quick.
type Observer interface {
	Observe(ctx context.Context, e Event)
}

// ObserverFunc makes an [Observer] of a function.
type ObserverFunc func(ctx context.Context, e Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, e Event) { f(ctx, e) }

// Observed reports whether any observer or logger would get an event. Ask
// before building one.
func (n Next) Observed() bool { return n.scope.observed }

// Emit sends e to the pipelines that the policy is inside, innermost first.
func (n Next) Emit(ctx context.Context, e Event) { n.emit(ctx, e, false) }

// EmitTransition is [Next.Emit] for a change of state, which loggers never
// suppress.
func (n Next) EmitTransition(ctx context.Context, e Event) { n.emit(ctx, e, true) }

func (n Next) emit(ctx context.Context, e Event, transition bool) {
	if len(n.scope.attrs) > 0 {
		e.Attrs = slices.Concat(e.Attrs, n.scope.attrs)
	}
	e.Attrs = slices.Clip(e.Attrs)
	for p := range n.scope.pipelines {
		e.Pipeline = p.name
		if p.log != nil {
			p.log.write(ctx, e, transition)
		}
		for _, o := range p.observers {
			o.Observe(ctx, e)
		}
	}
}

// WithAttrs returns n changed so that events from further in carry attrs.
func (n Next) WithAttrs(attrs ...slog.Attr) Next {
	n = n.enter()
	n.scope.attrs = slices.Concat(n.scope.attrs, attrs)
	return n
}
