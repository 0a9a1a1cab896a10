package resilienceconfig

import (
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// A plan is one pipeline's settings, turned into calls of the policies' packages.
type plan struct {
	settings Pipeline
	sections []section // outermost first
	revision int       // 1, plus the reloads that have changed the pipeline
}

// A section says how to make and retune one policy.
type section struct {
	key      string
	settings any // a pointer to its struct, or nil for a timeout
	shared   bool

	local  func() resilience.Policy
	share  func(name string) resilience.Policy // nil if the program supplies none
	retune func(resilience.Policy) error       // nil for a policy with no state
}

// plan takes the program's additions from c.
func (c *config) plan(name string, p Pipeline) *plan {
	var all []section
	if p.Timeout != 0 {
		all = append(all, timeoutSection("timeout", p.Timeout, p.Abandon, p.Idle))
	}
	if p.Circuit != nil {
		all = append(all, p.Circuit.section(c.circuitOptions.of(name), c.newBreaker))
	}
	if p.Bulkhead != nil && !p.Bulkhead.Adaptive {
		all = append(all, p.Bulkhead.section())
	}
	if p.Retry != nil {
		all = append(all, p.Retry.section(c.retryOptions.of(name)))
	}
	if p.Hedge != nil {
		all = append(all, p.Hedge.section())
	}
	if p.RateLimit != nil {
		all = append(all, p.RateLimit.section(c.newLimiter))
	}
	// An adaptive bulkhead times what is inside it, and would take a backoff or
	// the wait for a token for the dependency's latency.
	if p.Bulkhead != nil && p.Bulkhead.Adaptive {
		all = append(all, p.Bulkhead.section())
	}
	if p.AttemptTimeout != 0 {
		all = append(all, timeoutSection("attempt_timeout", p.AttemptTimeout, p.AttemptAbandon, p.AttemptIdle))
	}
	return &plan{settings: p, sections: all, revision: 1}
}

func (p *plan) sharesAny() bool {
	return slices.ContainsFunc(p.sections, func(s section) bool { return s.shared })
}

func timeoutSection(key string, d time.Duration, abandon bool, idle *time.Duration) section {
	opts := []timeout.Option{flag(abandon, timeout.WithAbandon), present(idle, timeout.WithIdle)}
	return section{key: key, local: func() resilience.Policy { return timeout.New(d, opts...) }}
}

func (s *Keyed) options() []keyed.Option { return []keyed.Option{given(s.MaxKeys, keyed.WithMaxKeys)} }

func (s *Circuit) section(fromCode []circuit.Option, share func(string, ...circuit.Option) SharedBreaker) section {
	opts := slices.Concat(fromCode, []circuit.Option{
		flag(s.Adaptive, circuit.WithAdaptive),
		given(s.FailureThreshold, circuit.WithFailureThreshold),
		given(s.FailureRate, circuit.WithFailureRate),
		given(s.Window, circuit.WithWindow),
		given(s.CountWindow, circuit.WithCountWindow),
		given(s.MinimumCalls, circuit.WithMinimumCalls),
		present(s.SlowCalls, func(c SlowCalls) circuit.Option { return circuit.WithSlowCalls(c.SlowerThan, c.Rate) }),
		given(s.ResetTimeout, circuit.WithResetTimeout),
		given(s.ResetBackoff, circuit.WithResetBackoff),
		given(s.ThrottleCooldown, circuit.WithThrottleCooldown),
		given(s.HalfOpenProbes, circuit.WithHalfOpenProbes),
		given(s.SuccessThreshold, circuit.WithSuccessThreshold),
		flag(s.Shadow, circuit.WithShadow),
	})
	section := section{
		key: "circuit", settings: s, shared: s.Shared,
		local:  func() resilience.Policy { return circuit.New(opts...) },
		retune: func(p resilience.Policy) error { return p.(SharedBreaker).Reconfigure(opts...) },
	}
	if share != nil {
		section.share = func(name string) resilience.Policy { return share(name, opts...) }
	}
	return section
}

func (s *Bulkhead) section() section {
	opts := []bulkhead.Option{
		flag(s.Adaptive, bulkhead.WithAdaptive),
		present(s.MaxWait, bulkhead.WithMaxWait),
		present(s.MaxQueue, bulkhead.WithMaxQueue),
	}
	return section{
		key: "bulkhead", settings: s,
		local:  func() resilience.Policy { return bulkhead.New(s.MaxConcurrent, opts...) },
		retune: func(p resilience.Policy) error { return p.(*bulkhead.Bulkhead).Reconfigure(s.MaxConcurrent, opts...) },
	}
}

func (s *Retry) section(fromCode []retry.Option) section {
	opts := func() []retry.Option { // a function, since each instance needs a budget of its own
		return slices.Concat(fromCode, []retry.Option{
			given(s.MaxAttempts, retry.WithMaxAttempts),
			flag(s.UnlimitedAttempts, retry.WithUnlimitedAttempts),
			present(s.Backoff, func(b Backoff) retry.Option { return retry.WithBackoff(retry.Exponential(b.Base, b.Limit)) }),
			present(s.ConstantBackoff, func(d time.Duration) retry.Option { return retry.WithBackoff(retry.Constant(d)) }),
			present(s.MaxRetryAfter, retry.WithMaxRetryAfter),
			present(s.Budget, func(b RetryBudget) retry.Option {
				return retry.WithBudget(retry.NewBudget(b.Ratio, b.PerSecond, b.Window))
			}),
			flag(s.WithoutBudget, retry.WithoutBudget),
		})
	}
	return section{
		key: "retry", settings: s,
		local:  func() resilience.Policy { return retry.New(opts()...) },
		retune: func(p resilience.Policy) error { return p.(*retry.Retry).Reconfigure(opts()...) },
	}
}

func (s *Hedge) section() section {
	opts := []hedge.Option{
		flag(s.Adaptive, hedge.WithAdaptive),
		given(s.MaxHedges, hedge.WithMaxHedges),
		present(s.Budget, func(b HedgeBudget) hedge.Option { return hedge.WithBudget(b.Ratio, b.Reserve) }),
		flag(s.WithoutBudget, hedge.WithoutBudget),
	}
	return section{
		key: "hedge", settings: s,
		local:  func() resilience.Policy { return hedge.New(s.Delay, opts...) },
		retune: func(p resilience.Policy) error { return p.(*hedge.Hedge).Reconfigure(s.Delay, opts...) },
	}
}

func (s *RateLimit) section(share func(string, float64, int, ...ratelimit.Option) SharedLimiter) section {
	opts := []ratelimit.Option{
		present(s.MaxWait, ratelimit.WithMaxWait),
		present(s.MaxQueue, ratelimit.WithMaxQueue),
		given(s.Pause, ratelimit.WithPause),
	}
	section := section{
		key: "ratelimit", settings: s, shared: s.Shared,
		local:  func() resilience.Policy { return ratelimit.New(s.PerSecond, s.Burst, opts...) },
		retune: func(p resilience.Policy) error { return p.(SharedLimiter).Reconfigure(s.PerSecond, s.Burst, opts...) },
	}
	if share != nil {
		section.share = func(name string) resilience.Policy { return share(name, s.PerSecond, s.Burst, opts...) }
	}
	return section
}

// given, present and flag return the option for a field that is set, and
// otherwise the nil option, which does nothing.
func given[V comparable, O any](v V, with func(V) O) (option O) {
	if v != *new(V) {
		return with(v)
	}
	return option
}

func present[V, O any](v *V, with func(V) O) (option O) {
	if v != nil {
		return with(*v)
	}
	return option
}

func flag[O any](on bool, with func() O) (option O) {
	if on {
		return with()
	}
	return option
}
