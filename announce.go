package resilience

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"weak"
)

// An Announcer carries events that no call causes, such as an operator forcing a
// circuit open, from a policy to the pipelines that list it. The policy keeps
// one, and returns it from a method Announcer() *Announcer.
//
// The zero value is ready and safe for concurrent use. It must not be copied,
// and does not keep a pipeline from being garbage collected.
type Announcer struct {
	pipeline *hooks // set if this is a pipeline's own announcer

	mu     sync.Mutex
	relays []relay
}

// A relay points to the announcer of a composite that lists the policy, with the
// attributes that events gain on their way there.
type relay struct {
	to    weak.Pointer[Announcer]
	attrs []slog.Attr
}

// Announce sends e, once, to each pipeline that lists the policy at any depth.
// Loggers never suppress it. Observers run before it returns, so hold no lock.
func (a *Announcer) Announce(e Event) {
	var route []stop
	a.trace(nil, make(map[*Announcer]bool), &route)
	own := e.Attrs
	for _, s := range route {
		e.Attrs = joinAttrs(own, s.attrs)
		s.pipeline.receive(context.Background(), e, true)
	}
}

// A stop is a pipeline that an announcement reaches, with the attributes of the
// relays on its path.
type stop struct {
	pipeline *hooks
	attrs    []slog.Attr
}

// trace follows the relays outwards from a, and adds each pipeline to route.
// Attrs are what the event has gained on its way to a.
//
// In a call, a pipeline inside a keyed set sees its key on every event, though
// the set is further out. To match that, trace returns attrs together with those
// of the first outward path that adds any, and a's own pipeline gets them all.
func (a *Announcer) trace(attrs []slog.Attr, seen map[*Announcer]bool, route *[]stop) []slog.Attr {
	seen[a] = true
	place := len(*route)
	if a.pipeline != nil {
		*route = append(*route, stop{pipeline: a.pipeline})
	}
	a.mu.Lock()
	relays := slices.Clone(a.relays)
	a.mu.Unlock()

	all := attrs
	for _, r := range relays {
		if to := r.to.Value(); to != nil && !seen[to] {
			if path := to.trace(slices.Concat(r.attrs, attrs), seen, route); len(all) == len(attrs) {
				all = path
			}
		}
	}
	if a.pipeline != nil {
		(*route)[place].attrs = all
	}
	return all
}

func (a *Announcer) add(r relay) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// A program may build a pipeline for each request around one breaker. When the
	// slice is full, drop the relays to pipelines that were garbage collected, and
	// leave it half empty so that the next sweep is a long way off.
	if len(a.relays) == cap(a.relays) {
		a.relays = slices.DeleteFunc(a.relays, func(r relay) bool { return r.to.Value() == nil })
		a.relays = slices.Grow(a.relays, len(a.relays))
	}
	a.relays = append(a.relays, r)
}
