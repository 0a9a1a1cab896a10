package circuit

import (
	"cmp"
	"fmt"
	"time"

	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/check"
)

const (
	defaultMinimumCalls = 20
	maxCountWindow      = 1_000_000
	maxThrottle         = 30 * time.Minute
)

// rules is the part of the options that Reconfigure replaces. It is immutable
// once built.
type rules struct {
	adaptive, shadow bool

	failureThreshold int
	failureRate      float64 // 0 in consecutive mode
	window           time.Duration
	countWindow      int // 0 for a window of time
	minimumCalls     int
	slowerThan       time.Duration
	slowRate         float64 // 0 unless slow calls trip
	resetTimeout     time.Duration
	resetLimit       time.Duration // 0 without backoff
	throttleCooldown time.Duration
	probes           int
	successThreshold int
}

// sampled reports whether any way to trip needs a window.
func (r *rules) sampled() bool { return r.failureRate > 0 || r.slowRate > 0 }

// sameWindow reports whether samples taken under old are of use under r.
func (r *rules) sameWindow(old *rules) bool {
	return r.sampled() == old.sampled() && r.countWindow == old.countWindow && (r.countWindow > 0 || r.window == old.window)
}

type config struct {
	*rules
	onChange   []func(from, to State)
	clock      clock.Clock
	problems   check.Problems
	ifAdaptive []func() // each notes an option that only a classic breaker takes
}

// An Option configures a [Breaker]. A nil Option does nothing.
type Option func(*config)

func newConfig(opts []Option) config {
	c := config{clock: clock.System(), rules: &rules{
		failureThreshold: 5,
		window:           30 * time.Second,
		throttleCooldown: 2 * time.Minute,
		probes:           1,
	}}
	check.Apply(&c, opts)
	if c.adaptive {
		c.resetTimeout = cmp.Or(c.resetTimeout, 5*time.Second)
		for _, note := range c.ifAdaptive {
			note()
		}
		return c
	}
	c.resetTimeout = cmp.Or(c.resetTimeout, 30*time.Second)
	c.successThreshold = cmp.Or(c.successThreshold, c.probes)
	c.minimumCalls = cmp.Or(c.minimumCalls, min(defaultMinimumCalls, cmp.Or(c.countWindow, defaultMinimumCalls)))
	check.Require(&c.problems, c.countWindow <= 0 || c.countWindow >= c.minimumCalls,
		"WithCountWindow", c.countWindow, fmt.Sprintf("at least the minimum calls, %d", c.minimumCalls))
	check.Require(&c.problems, c.resetLimit <= 0 || c.resetLimit >= c.resetTimeout,
		"WithResetBackoff", c.resetLimit, fmt.Sprintf("at least the reset timeout, %v", c.resetTimeout))
	return c
}

// option makes an option with one argument, which must be as want says.
func option[V any](name string, value V, ok bool, want string, apply Option) Option {
	return func(c *config) {
		check.Require(&c.problems, ok, name, value, want)
		apply(c)
	}
}

// classicOnly is option for one that is an error beside WithAdaptive.
func classicOnly[V any](name string, value V, ok bool, want string, apply Option) Option {
	return option(name, value, ok, want, func(c *config) {
		const want = "left out with WithAdaptive, which decides that by itself"
		c.ifAdaptive = append(c.ifAdaptive, func() { check.Require(&c.problems, false, name, value, want) })
		apply(c)
	})
}

// WithAdaptive makes a breaker that needs no tuning. It serves what a partly
// failing dependency can serve, sends a dead one almost nothing, and is back
// within a fraction of the outage's length.
//
// It keeps a credit of at most 10. A failure or a "not now" (see
// [resilience.Result.Throttled]) costs 1, and any other answer, even an
// [resilience.Ignored] error, is a success that earns 4. So it rejects nothing
// until about four calls in five fail. From when the credit runs out until it is
// full again, a call must pay 1 to get in, which is refunded unless it fails.
// Traffic so returns fivefold with each round trip.
//
// A call that is still running counts as a success once it has run for twice as long
// as the longest of the last ten failures, and at least 250ms. So long calls return as
// soon as short ones, but a hang among quick errors passes for a success until one times out.
//
// With no credit, one call goes through as a probe after an eighth of the time
// since the last success or the opening: from 50ms (10ms while half-open) to 5s,
// less up to a fifth at random. If its caller leaves, the next probe is due within
// 50ms. If no call comes for 30s after one is due, the credit is full again.
//
// It is [Open] when the credit runs out, [HalfOpen] from the next success, and
// [Closed] when the credit is full. So that an incident is a few changes of state,
// it goes back from half-open to open only after 10s with no success, and if it
// opens within 10s of closing, it next closes only after 10s with no throttling.
//
// [WithResetTimeout] replaces the 5s. The options for thresholds, windows, slow
// calls, backoff and numbers of probes are errors beside this one.
func WithAdaptive() Option { return func(c *config) { c.adaptive = true } }

// WithFailureThreshold opens the circuit after n failures in a row. The default
// is 5, and n must be at least 1.
func WithFailureThreshold(n int) Option {
	return classicOnly("WithFailureThreshold", n, n >= 1, "at least 1", func(c *config) { c.failureThreshold = n })
}

// WithFailureRate opens the circuit when at least this share of the calls in the
// window have failed, and the failure threshold is then ignored. The rate must
// be in (0, 1].
func WithFailureRate(rate float64) Option {
	return classicOnly("WithFailureRate", rate, rate > 0 && rate <= 1, "in (0, 1]", func(c *config) { c.failureRate = rate })
}

// WithWindow measures rates over the last d, which rolls on in ten steps. The
// default is 30s, and d must be above 0. It does nothing without a rate, from
// [WithFailureRate] or [WithSlowCalls].
func WithWindow(d time.Duration) Option {
	return classicOnly("WithWindow", d, d > 0, "above 0", func(c *config) { c.window = d })
}

// WithCountWindow measures rates over the last n calls instead of over time. It
// takes a byte for each. n must be from the minimum calls to 1,000,000. Like
// [WithWindow], it does nothing without a rate.
func WithCountWindow(n int) Option {
	return classicOnly("WithCountWindow", n, n >= 1 && n <= maxCountWindow, "from 1 to 1000000", func(c *config) { c.countWindow = n })
}

// WithMinimumCalls sets how many calls the window must hold before a rate can
// open the circuit. The default is 20, or the count window if that is smaller,
// and n must be at least 1. It does nothing without [WithFailureRate] or [WithSlowCalls].
func WithMinimumCalls(n int) Option {
	return classicOnly("WithMinimumCalls", n, n >= 1, "at least 1", func(c *config) { c.minimumCalls = n })
}

// WithSlowCalls also opens the circuit when at least rate of the calls in the
// window took longer than slowerThan, whether or not they failed. A call's time
// includes the policies further in, such as a retry's sleeps. A stream's ends at its
// first item. slowerThan must be above 0, and rate in (0, 1].
func WithSlowCalls(slowerThan time.Duration, rate float64) Option {
	return classicOnly("WithSlowCalls", slowerThan, slowerThan > 0, "above 0", func(c *config) {
		check.Require(&c.problems, rate > 0 && rate <= 1, "WithSlowCalls rate", rate, "in (0, 1]")
		c.slowerThan, c.slowRate = slowerThan, rate
	})
}

// WithResetTimeout sets how long the circuit stays open before a probe. A probe
// that has not reported in as long, or a second if that is more, gives up its
// slot. The default is 30s, and d must be above 0.
//
// With [WithAdaptive] it is the longest wait between probes, by default 5s.
func WithResetTimeout(d time.Duration) Option {
	return option("WithResetTimeout", d, d > 0, "above 0", func(c *config) { c.resetTimeout = d })
}

// WithResetBackoff doubles the wait after each failed probe, up to limit, and
// takes up to a fifth off at random so that replicas do not probe together.
// limit must be at least the reset timeout.
func WithResetBackoff(limit time.Duration) Option {
	return classicOnly("WithResetBackoff", limit, limit > 0, "above 0", func(c *config) { c.resetLimit = limit })
}

// WithThrottleCooldown sets how long the circuit stays open after a
// [resilience.TripNow]. If the verdict has an After, that is used instead, up to
// 30m. The default is 2m, and d must be above 0.
func WithThrottleCooldown(d time.Duration) Option {
	return option("WithThrottleCooldown", d, d > 0, "above 0", func(c *config) { c.throttleCooldown = d })
}

// WithHalfOpenProbes sets how many probes may run at a time. The default is 1,
// and n must be at least 1.
func WithHalfOpenProbes(n int) Option {
	return classicOnly("WithHalfOpenProbes", n, n >= 1, "at least 1", func(c *config) { c.probes = n })
}

// WithSuccessThreshold sets how many probes must succeed to close the circuit.
// The default is the number of probes, and n must be at least 1.
func WithSuccessThreshold(n int) Option {
	return classicOnly("WithSuccessThreshold", n, n >= 1, "at least 1", func(c *config) { c.successThreshold = n })
}

// WithShadow makes the breaker decide and report as usual but reject nothing,
// to try out its settings on real traffic. Calls that it would have rejected
// are not counted, and its events have the attribute shadow.
func WithShadow() Option { return func(c *config) { c.shadow = true } }

// WithOnStateChange calls fn for each change of state, manual ones included. The
// calls come one at a time and in order, on the goroutine of some user of the
// breaker, with no lock held. Later changes queue behind fn, so it should be
// quick. The option may be repeated.
func WithOnStateChange(fn func(from, to State)) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithOnStateChange", fn)
		c.onChange = append(c.onChange, fn)
	}
}

// WithClock sets the clock for windows, waits and slow calls.
func WithClock(c clock.Clock) Option {
	return func(cfg *config) {
		if check.NotNil(&cfg.problems, "WithClock", c) {
			cfg.clock = c
		}
	}
}
