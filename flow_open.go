package resilience

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"
)

// openFlow is hold for a stream.
func openFlow[T any](ctx context.Context, fn func(context.Context) (T, error), discard func(T), policies []Policy) (T, *Flow, error) {
	attempt := fn
	if fn != nil {
		attempt = func(own context.Context) (T, error) {
			// The function may notice that the caller has left before its context does.
			defer flowOf(own).parent.endIfDone(ctx)
			return fn(own)
		}
	}
	v, t, err := hold(ctx, attempt, discard, append(slices.Clip(policies), flowStarter{}))
	var f *Flow
	switch {
	case err != nil:
		return v, nil, err
	case t == nil:
		f = newFlow(ctx, ctx, &emptyScope)
	case t.flow == nil: // a policy supplied the value
		f = newFlow(t.ctx, ctx, &emptyScope)
	default:
		f = t.flow.(*Flow)
	}
	f.task, f.chosen = t, true
	if f.idle > 0 {
		f.idleTimer = time.AfterFunc(math.MaxInt64, func() { f.parent.end(context.DeadlineExceeded, f.idleCause) })
		f.idleTimer.Stop()
	}
	return v, f, nil
}

// newFlow returns a flow whose context ends with the attempt's or the caller's.
func newFlow(attempt, caller context.Context, s *scope) *Flow {
	f := &Flow{scope: s}
	f.parent, f.ctx = newUntimed(context.WithValue(attempt, flowKey{}, f), caller)
	f.detachAttempt, f.detachCaller = f.parent.follow(attempt), f.parent.follow(caller)
	return f
}

type flowKey struct{}

func flowOf(attempt context.Context) *Flow { return attempt.Value(flowKey{}).(*Flow) }

// flowStarter is the innermost policy of a stream. It gives each attempt a flow,
// and frees one that succeeds from the timeouts further out.
type flowStarter struct{}

func (flowStarter) Run(attempt context.Context, next Next) Result {
	f := newFlow(attempt, next.call.ctx, next.scope)
	f.call = next.call
	r := next.RunHolding(f.ctx, f.discardUnlessChosen)
	if r.attempt != nil && r.attempt.task != nil {
		r.attempt.task.flow = f
	}
	if f.started = r.Err == nil; f.started {
		f.detachAttempt()
	}
	return r
}

var errStreamDiscarded = errors.New("resilience: the stream was discarded")

func (f *Flow) discardUnlessChosen() {
	if !f.chosen {
		defer f.stop()
		f.counted.Do(func() { f.tell(Result{Err: errStreamDiscarded, bits: ranBit}.WithKind(KindInconclusive)) })
	}
}

// endWithContext ends the flow when its context ends, since nobody may be reading.
func (f *Flow) endWithContext() {
	f.unwatch = context.AfterFunc(f.ctx, func() {
		cleanUpLate(f.ctx, f.scope, nil, func() {
			defer f.free()
			_ = f.count(f.ctx.Err())
		})
	})
}
