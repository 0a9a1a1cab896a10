package proof_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

type policies = []resilience.Policy

// build makes the policies of specs, and beside them the meters that measure
// their limits. A place is the same for a key that is evicted and comes back.
func (w *world) build(specs []spec, place string) (all policies) {
	for i, s := range specs {
		all = append(all, w.buildOne(s, fmt.Sprint(place, "/", i))...)
	}
	return all
}

func (w *world) buildOne(s spec, place string) policies {
	switch s.Kind {
	case "timeout":
		return policies{timeout.New(cmp.Or(s.D, time.Hour), when(s.Flag, timeout.WithAbandon()))}
	case "circuit":
		return policies{w.breaker(s)}
	case "bulkhead":
		return w.bulkhead(s, place)
	case "ratelimit":
		return w.limiter(s)
	case "retry":
		backoff := retry.WithBackoff(func(int) time.Duration { w.use(inBackoff); return s.D })
		budget := func(wanted bool) retry.Option {
			return when(wanted, retry.WithBudget(retry.NewBudget(0.5, 1, time.Second)))
		}
		r := retry.New(retry.WithMaxAttempts(s.N+1), backoff, budget(s.Flag))
		w.tunable(func(other bool) error {
			return r.Reconfigure(retry.WithMaxAttempts(s.size(other)+1), backoff, budget(s.Flag != other))
		})
		return w.atMost(s.N+1, r)
	case "hedge":
		options := func(other bool) []hedge.Option {
			return []hedge.Option{hedge.WithMaxHedges(s.size(other)), when(s.Flag, hedge.WithBudget(0.1, 2)), when(s.Adaptive != other, hedge.WithAdaptive())}
		}
		h := hedge.New(cmp.Or(s.D, 1), options(false)...)
		w.tunable(func(other bool) error { return h.Reconfigure(cmp.Or(s.D, 1), options(other)...) })
		return w.atMost(s.N+1, h)
	case "chaos":
		return policies{w.injector(s)}
	case "fallback":
		return policies{w.fallback(s)}
	case "keyed":
		return w.keyed(s, place)
	case "balance":
		return w.balancer(s, place)
	case "pipeline":
		return policies{w.pipeline(s, place)}
	case "registry":
		return w.registry(s, place)
	case "not idempotent":
		return policies{resilience.NotIdempotent()}
	case "twice":
		return policies{twice(s.Flag)}
	case "race":
		return policies{resilience.PolicyFunc(race)}
	default:
		return policies{resilience.PolicyFunc(keep)}
	}
}

// size is N, or in a policy's other settings the least that it can be.
func (s spec) size(other bool) int {
	if other {
		return 1
	}
	return s.N
}

func (w *world) injector(s spec) *chaos.Injector {
	i := chaos.New(chaos.WithSeed(uint64(s.N)), chaos.WithLatency(0.5, cmp.Or(s.D, 1)), chaos.WithErrors(0.2, errPlanned), chaos.WithHangs(0.1),
		when(s.Flag, chaos.WithLostAnswers(0.4, errPlanned)))
	i.Enable(20 * ms)
	w.watch(i, func() {})
	return i
}

// breaker has a clock that barely moves, so a leaked probe slot never expires.
func (w *world) breaker(s spec) *circuit.Breaker {
	options := func(other bool) []circuit.Option {
		both := []circuit.Option{circuit.WithResetTimeout(2 * tick), circuit.WithThrottleCooldown(2 * tick)}
		if s.Adaptive != other {
			return append(both, circuit.WithAdaptive())
		}
		return append(both, circuit.WithFailureThreshold(1), circuit.WithHalfOpenProbes(s.N), when(s.Flag, circuit.WithFailureRate(0.5)), circuit.WithMinimumCalls(2))
	}
	last := circuit.Closed
	b := circuit.New(append(options(false), circuit.WithClock(w.clock),
		circuit.WithOnStateChange(func(from, to circuit.State) {
			w.require(from == last, "a change from %v follows one to %v", from, last)
			last = to
			w.use(inStateChange)
		}),
	)...)
	w.tunable(func(other bool) error { return b.Reconfigure(options(other)...) })
	classic := !s.Adaptive && len(w.Retunes) == 0 // an adaptive breaker has no fixed number of probes
	w.watch(b, func() { w.require(!classic || b.Snapshot().Probes <= s.N, "more than %d probes", s.N) })
	return b
}

// A pass is one admission by a bulkhead.
type pass struct {
	place    string
	bulkhead *bulkhead.Bulkhead
}

type passesKey struct{}

func (w *world) bulkhead(s spec, place string) policies {
	options := func(other bool) []bulkhead.Option {
		return []bulkhead.Option{when(s.Flag, bulkhead.WithMaxWait(s.D)), bulkhead.WithMaxQueue(2), when(s.Adaptive != other, bulkhead.WithAdaptive())}
	}
	b := bulkhead.New(s.N, options(false)...)
	w.tunable(func(other bool) error { return b.Reconfigure(s.size(other), options(other)...) })
	w.watch(b, func() {
		held := b.InFlight() // before the count, which can only fall meanwhile
		w.require(w.passesInUse(func(p *pass) bool { return p.bulkhead == b }) <= held, "bulkhead %s freed a permit that is in use", place)
		w.require(w.passesInUse(func(p *pass) bool { return p.place == place }) <= s.N, "bulkhead %s passed its limit", place)
		w.require(b.Waiting() <= 2, "the queue of bulkhead %s passed its limit", place)
	})
	return policies{b, meter(func(ctx context.Context) context.Context { return withPass(ctx, &pass{place, b}) })}
}

func withPass(ctx context.Context, p *pass) context.Context {
	outer, _ := ctx.Value(passesKey{}).([]*pass)
	return context.WithValue(ctx, passesKey{}, append(slices.Clip(outer), p))
}

func (w *world) limiter(s spec) policies {
	const interval = 4 * ms
	const perSecond = float64(time.Second / interval)
	options := []ratelimit.Option{when(s.Flag, ratelimit.WithMaxWait(s.D)), when(s.Adaptive, ratelimit.WithPause(5*ms))}
	l := ratelimit.New(perSecond, s.N, options...)
	w.tunable(func(other bool) error { return l.Reconfigure(perSecond, s.size(other), options...) })
	var admitted []time.Time
	w.watch(l, func() {})
	return policies{l, meter(func(ctx context.Context) context.Context {
		w.mu.Lock()
		defer w.mu.Unlock()
		admitted = append(admitted, time.Now())
		for i, at := range admitted {
			// The microsecond is for the bucket's floating-point arithmetic.
			w.require(len(admitted)-i <= s.N+int((time.Since(at)+time.Microsecond)/interval), "the rate limit was passed")
		}
		return ctx
	})}
}

// atMost checks how often p runs the rest of the call.
func (w *world) atMost(n int, p resilience.Policy) policies {
	type key struct{ resilience.Policy }
	return policies{
		meter(func(ctx context.Context) context.Context { return context.WithValue(ctx, key{p}, new(atomic.Int64)) }),
		p,
		meter(func(ctx context.Context) context.Context {
			w.require(ctx.Value(key{p}).(*atomic.Int64).Add(1) <= int64(n), "%T made more than %d attempts", p, n)
			w.use(inPolicy)
			return ctx
		}),
	}
}

func (w *world) fallback(s spec) resilience.Policy {
	return fallback.New(func(ctx context.Context, _ error) (*attempt, error) {
		w.use(inFallback)
		a := w.begin(ctx, true)
		if s.Flag {
			return w.perform(a, act{Takes: s.D, Then: "fail"})
		}
		return w.perform(a, act{Takes: s.D, Then: "succeed"})
	})
}

func (w *world) keyed(s spec, place string) policies {
	set := keyed.New(func(key int) resilience.Policy {
		w.use(inNewPolicy)
		inner := w.build(s.Inner, fmt.Sprint(place, "/key ", key))
		if len(inner) == 1 {
			return inner[0]
		}
		return resilience.MustNew(resilience.WithPolicies(inner...))
	}, keyed.WithMaxKeys(s.N))
	w.tunable(func(other bool) error { return set.Reconfigure(nil, keyed.WithMaxKeys(s.size(other))) })
	w.watch(set, func() { w.require(len(set.Policies()) <= s.N, "set %s has more than %d keys", place, s.N) })
	return policies{meter(func(ctx context.Context) context.Context { return set.WithKey(ctx, callOf(ctx).Key) }), set}
}

// balancer gives each endpoint the inner policies, and is retuned by replacing an
// endpoint. It must run the rest of the call no more often than they do.
func (w *world) balancer(s spec, place string) policies {
	var made atomic.Int64
	ready := make([]resilience.Policy, 3+len(w.Retunes)) // built now, since building takes w.mu
	for i := range ready {
		ready[i] = resilience.MustNew(resilience.WithPolicies(w.build(s.Inner, fmt.Sprint(place, "/endpoint ", i))...))
	}
	b := balance.New([]int{0, 1, 2}[:s.N+1], when(s.Flag, balance.WithFailover()),
		when(len(s.Inner) > 0, balance.WithEndpointPolicy(func(int) resilience.Policy { return ready[made.Add(1)-1] })))
	var replaced atomic.Int64
	w.tunable(func(bool) error { return b.SetEndpoints([]int{0, 2 + int(replaced.Add(1))}) })
	w.watch(inFlight{b}, func() {})
	if len(s.Inner) > 0 {
		return policies{b}
	}
	return w.atMost(1, b)
}

// inFlight is a balancer that is busy while it counts an attempt as in flight.
type inFlight struct{ *balance.Balancer[int] }

func (b inFlight) Status() resilience.Status {
	return resilience.Status{Busy: slices.ContainsFunc(b.Snapshot(), func(e balance.EndpointSnapshot) bool { return e.InFlight != 0 })}
}

// pipeline has, with Flag, a classifier that calls every error worth retrying.
func (w *world) pipeline(s spec, place string) resilience.Policy {
	return resilience.MustNew(
		resilience.WithPolicies(w.build(s.Inner, place)...),
		resilience.WithObserver(w.observer()),
		resilience.WithClassifier(func(err error, v resilience.Verdict) resilience.Verdict {
			w.use(inClassifier)
			if a, ok := errors.AsType[*attempt](err); ok && s.Flag {
				a.marked.Store(true)
			}
			v.Retry = v.Retry || s.Flag
			return v
		}),
	)
}

func (w *world) observer() resilience.ObserverFunc {
	return func(ctx context.Context, e resilience.Event) {
		if p, ok := errors.AsType[*resilience.PanicError](e.Err); ok {
			callOf(ctx).panics.Store(string(p.Stack), nil)
		}
		w.use(inObserver)
	}
}

// A meter is a policy that sees each passage, and may add to its context.
type meter func(context.Context) context.Context

func (m meter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return next.Run(m(ctx))
}
