package balance

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

const (
	// EventFailing reports an endpoint that fails enough of its calls to lose its
	// share of them. Like every event from an endpoint's own policy, it has the
	// attribute endpoint: see [WithLabel].
	EventFailing = "balance.failing"
	// EventRecovered reports that such an endpoint is healthy again.
	EventRecovered = "balance.recovered"
	// EventSetAside reports an endpoint that asked for a wait. It also has the
	// attribute retry_after.
	EventSetAside = "balance.set_aside"
)

const (
	// maxAside keeps one absurd Retry-After from removing an endpoint for good.
	maxAside = 5 * time.Minute
	// An attempt that loses to a hedge after this many times the usual latency counts
	// against its endpoint. If lower, ordinary slow calls do. If higher, a hedge
	// hides an endpoint that hangs.
	overdue = 2
)

// An attempt is one use of an endpoint. It is also the context that carries it.
type attempt[E comparable] struct {
	context.Context
	try
	b        *Balancer[E]
	member   *member[E]
	next     resilience.Next
	tried    *tried[E]
	admitted atomic.Bool // by the endpoint's own policy
}

func (a *attempt[E]) Value(key any) any {
	if key == a.b {
		return a
	}
	return a.Context.Value(key)
}

// begin starts an attempt on m, or if that is nil on the best endpoint.
func (b *Balancer[E]) begin(ctx context.Context, next resilience.Next, t *tried[E], m *member[E]) *attempt[E] {
	a, now := &attempt[E]{Context: ctx, b: b, member: m, next: next, tried: t}, time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if m == nil {
		a.member = b.choose(now, t)
	}
	a.member.begin(now, &a.try)
	return a
}

// gate runs after an endpoint's own policy. It tells that policy's rejections,
// which another endpoint may not share, from those of policies further in.
func (b *Balancer[E]) gate(ctx context.Context, next resilience.Next) resilience.Result {
	if a, ok := ctx.Value(b).(*attempt[E]); ok {
		b.mu.Lock()
		a.tried.add(a.member)
		a.member.countAttempt(time.Now())
		a.admitted.Store(true)
		b.mu.Unlock()
	}
	return next.Run(ctx)
}

var panicked = resilience.Result{Err: errors.New("balance: the function panicked")}

// run runs the attempt. Skipped means that the endpoint's policy rejected it.
func (a *attempt[E]) run() (r resilience.Result, skipped bool) {
	if a.next.Observed() {
		a.next = a.next.WithAttrs(a.member.attr())
	}
	returned := false
	defer func() {
		if !returned {
			a.end(panicked)
		}
	}()
	r = a.member.chain.Run(a, a.next)
	returned = true

	if stream := r.Flow(); stream != nil {
		a.b.mu.Lock()
		a.measure(time.Now(), true)
		a.streaming = true
		a.b.mu.Unlock()
		stream.OnEnd(a.end)
		return r, false
	}
	return a.end(r), r.Err != nil && !a.admitted.Load() && a.Err() == nil
}

// end records r, and returns it as the policies further out should see it.
func (a *attempt[E]) end(r resilience.Result) resilience.Result {
	kind, v := r.Kind(), r.Verdict()
	// The function's own call was rejected, as by an HTTP client's breaker for this
	// host. That says nothing about the dependency, but this endpoint cannot serve.
	if kind == resilience.KindInconclusive && r.Ran() && a.Err() == nil &&
		(errors.Is(r.Err, circuit.ErrOpen) || errors.Is(r.Err, resilience.ErrShed)) {
		kind = resilience.KindFailure
	}
	aside, admitted := v.After, a.admitted.Load()
	if !admitted {
		aside = comeBack(r.Err)
	}

	now, m := time.Now(), a.member
	a.b.mu.Lock()
	changed := a.record(now, kind)
	failing := m.reported
	newlyAside := admitted && aside > 0 && !m.asideUntil.After(now)
	if until := now.Add(min(aside, maxAside)); until.After(m.asideUntil) {
		m.asideUntil = until
	}
	wait, hasOther := time.Duration(0), false
	if admitted && (v.After > 0 || v.Outcome == resilience.TripNow) {
		wait, hasOther = a.b.nextFree(now, m)
	}
	a.b.mu.Unlock()

	if a.next.Observed() {
		a.report(r, changed, failing, newlyAside)
	}
	if !hasOther || r.Err == nil {
		return r
	}
	// One endpoint's trouble must not hold up the retry, or open a breaker further
	// out, for longer than it takes another to be free.
	if v.After > wait || v.Outcome == resilience.TripNow && v.After == 0 {
		v.After = wait
	}
	if v.Outcome == resilience.TripNow && wait == 0 {
		v.Outcome = resilience.Success
	}
	return r.WithVerdict(v).WithKind(r.Kind())
}

// record updates the endpoint's health, and reports whether it began or ceased to
// be failing. The caller holds the balancer's lock.
func (a *attempt[E]) record(now time.Time, kind resilience.Kind) (changed bool) {
	m := a.member
	m.end(&a.try)
	if !a.streaming && a.admitted.Load() {
		if kind == resilience.KindInconclusive && a.overtaken(now) {
			kind = resilience.KindFailure
		}
		a.measure(now, kind == resilience.KindAnswer)
	}
	switch kind {
	case resilience.KindAnswer, resilience.KindContention:
		m.succeed(now)
	case resilience.KindFailure, resilience.KindThrottled:
		m.fail(now, now.Sub(a.start))
	case resilience.KindInconclusive:
	}
	was := m.reported
	m.reported = m.failing() || was && m.failures.value >= recoveredShare
	return m.reported != was
}

// overtaken reports whether a hedge on another endpoint ended this attempt, long
// after it should have been answered. No timeout gets to blame such an attempt.
func (a *attempt[E]) overtaken(now time.Time) bool {
	usual, latest := a.b.latency.value, a.tried.members[len(a.tried.members)-1]
	return latest != a.member && usual > 0 && float64(now.Sub(a.start)) > overdue*usual && !a.next.CallerLeft()
}

// measure records how long the attempt took. Without an answer that can only raise
// the latency, or an endpoint that fails quickly would attract the traffic.
func (a *attempt[E]) measure(now time.Time, answered bool) {
	took, own, usual := float64(max(now.Sub(a.start), 1)), &a.member.latency, &a.b.latency
	if answered {
		usual.average(now, took, latencyWeight, forgetTime)
	}
	if answered || usual.value > 0 && took > max(own.value, usual.value) {
		own.average(now, took, latencyWeight, forgetTime)
	}
}

func (a *attempt[E]) report(r resilience.Result, changed, failing, newlyAside bool) {
	switch {
	case changed && failing:
		a.next.Emit(a, resilience.Event{Name: EventFailing, Level: slog.LevelWarn, Message: "endpoint is failing", Err: r.Err})
	case changed:
		a.next.Emit(a, resilience.Event{Name: EventRecovered, Level: slog.LevelInfo, Message: "endpoint recovered"})
	}
	if newlyAside {
		a.next.Emit(a, resilience.Event{
			Name: EventSetAside, Level: slog.LevelInfo, Message: "endpoint set aside: it asked for a wait", Err: r.Err,
			Attrs: []slog.Attr{slog.Duration("retry_after", min(r.Verdict().After, maxAside))},
		})
	}
}
