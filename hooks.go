package resilience

import "context"

// hooks are the user's code that a pipeline runs for the calls inside it.
type hooks struct {
	name        string
	classifiers []func(err error, proposed Verdict) Verdict
	observers   []Observer
	log         *eventLog
}

func (h *hooks) receive(ctx context.Context, e Event, transition bool) {
	e.Pipeline = h.name
	if h.log != nil {
		h.log.write(ctx, e, transition)
	}
	for _, o := range h.observers {
		o.Observe(ctx, e)
	}
}
