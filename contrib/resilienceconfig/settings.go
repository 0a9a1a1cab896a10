package resilienceconfig

import "time"

// Settings are the contents of a file. In all of these structs a field left at
// zero takes the policy's default, and is a pointer if zero is also a setting.
// A YAML library marshals them to a file that [Parse] reads.
//
// The tag "yaml" has a field's key, and "is" the values allowed. "needs" and
// "excludes" name another key that must, or must not, be set beside it.
type Settings struct {
	// Version is that of the file's format, which is 1.
	Version int `yaml:"version,omitempty" is:"version"`
	// Pipelines are the pipelines and templates, by name.
	Pipelines map[string]Pipeline `yaml:"pipelines" is:"required"`
}

// A Pipeline lists the policies for one dependency. They run in the order of
// these fields, whatever the order in a file, except that an adaptive bulkhead
// comes after the rate limit.
type Pipeline struct {
	// Keyed makes this a template, with an instance for each key or host.
	Keyed *Keyed `yaml:"keyed,omitempty"`
	// DeadlineFloor is how long the dependency may fairly take. An attempt that
	// the caller's own deadline ends sooner is not held against it.
	DeadlineFloor *time.Duration `yaml:"deadline_floor,omitempty" is:"nonnegative"`
	// Timeout bounds the whole call: queues, attempts and sleeps.
	Timeout time.Duration `yaml:"timeout,omitempty" is:"positive"`
	// Abandon returns at the timeout even if the function ignores its context.
	// The function must be safe to leave running.
	Abandon bool `yaml:"abandon,omitempty" needs:"timeout"`
	// Idle is the longest wait for a stream's later items, if it should differ
	// from the timeout. With 0 there is no limit.
	Idle *time.Duration `yaml:"idle,omitempty" is:"nonnegative" needs:"timeout"`
	// Circuit stops calls to a dependency that is failing.
	Circuit *Circuit `yaml:"circuit,omitempty"`
	// Bulkhead bounds how many calls run at once.
	Bulkhead *Bulkhead `yaml:"bulkhead,omitempty"`
	// Retry runs a failed attempt again.
	Retry *Retry `yaml:"retry,omitempty"`
	// Hedge starts another attempt when one is slow.
	Hedge *Hedge `yaml:"hedge,omitempty"`
	// RateLimit keeps attempts within a quota.
	RateLimit *RateLimit `yaml:"ratelimit,omitempty"`
	// AttemptTimeout bounds each attempt, so that a hung one is retried.
	AttemptTimeout time.Duration `yaml:"attempt_timeout,omitempty" is:"positive"`
	// AttemptAbandon is abandon for the attempt's timeout.
	AttemptAbandon bool `yaml:"attempt_abandon,omitempty" needs:"attempt_timeout"`
	// AttemptIdle is idle for the attempt's timeout.
	AttemptIdle *time.Duration `yaml:"attempt_idle,omitempty" is:"nonnegative" needs:"attempt_timeout"`
}

// Keyed holds the options of package keyed.
type Keyed struct {
	// MaxKeys is how many keys keep an instance.
	MaxKeys int `yaml:"max_keys,omitempty" is:"positive"`
}

// Circuit holds the options of package circuit.
type Circuit struct {
	// Adaptive serves whatever a failing dependency can, and needs no numbers.
	Adaptive bool `yaml:"adaptive,omitempty"`
	// FailureThreshold opens the circuit after this many failures in a row.
	FailureThreshold int `yaml:"failure_threshold,omitempty" is:"positive" excludes:"adaptive"`
	// FailureRate opens it instead when this share of the window has failed.
	FailureRate float64 `yaml:"failure_rate,omitempty" is:"share" excludes:"adaptive"`
	// Window is the time over which rates are measured.
	Window time.Duration `yaml:"window,omitempty" is:"positive" excludes:"adaptive"`
	// CountWindow measures rates over this many calls instead.
	CountWindow int `yaml:"count_window,omitempty" is:"positive" excludes:"adaptive"`
	// MinimumCalls is how many calls the window must hold before a rate counts.
	MinimumCalls int `yaml:"minimum_calls,omitempty" is:"positive" excludes:"adaptive"`
	// SlowCalls also opens the circuit when too many calls are slow.
	SlowCalls *SlowCalls `yaml:"slow_calls,omitempty" excludes:"adaptive"`
	// ResetTimeout is how long the circuit stays open before a probe.
	ResetTimeout time.Duration `yaml:"reset_timeout,omitempty" is:"positive"`
	// ResetBackoff doubles that wait after each failed probe, up to this limit.
	ResetBackoff time.Duration `yaml:"reset_backoff,omitempty" is:"positive" excludes:"adaptive"`
	// ThrottleCooldown is how long it stays open when told to back off.
	ThrottleCooldown time.Duration `yaml:"throttle_cooldown,omitempty" is:"positive"`
	// HalfOpenProbes is how many probes may run at a time.
	HalfOpenProbes int `yaml:"half_open_probes,omitempty" is:"positive" excludes:"adaptive"`
	// SuccessThreshold is how many probes must succeed to close the circuit.
	SuccessThreshold int `yaml:"success_threshold,omitempty" is:"positive" excludes:"adaptive"`
	// Shadow decides and reports as usual, but rejects nothing.
	Shadow bool `yaml:"shadow,omitempty"`
	// Shared takes the breaker from the program's source of shared ones.
	Shared bool `yaml:"shared,omitempty"`
}

// SlowCalls holds the arguments of circuit.WithSlowCalls.
type SlowCalls struct {
	// SlowerThan is the time above which a call is slow.
	SlowerThan time.Duration `yaml:"slower_than" is:"required,positive"`
	// Rate is the share of slow calls that opens the circuit.
	Rate float64 `yaml:"rate" is:"required,share"`
}

// Bulkhead holds the options of package bulkhead.
type Bulkhead struct {
	// MaxConcurrent is how many calls may run at once.
	MaxConcurrent int `yaml:"max_concurrent" is:"required,positive"`
	// Adaptive finds the limit by itself, with max_concurrent as the ceiling.
	Adaptive bool `yaml:"adaptive,omitempty"`
	// MaxWait is how long a call may wait for a permit.
	MaxWait *time.Duration `yaml:"max_wait,omitempty" is:"nonnegative"`
	// MaxQueue is how many calls may wait.
	MaxQueue *int `yaml:"max_queue,omitempty" is:"nonnegative"`
}

// Retry holds the options of package retry.
type Retry struct {
	// MaxAttempts is how often the function may run, the first time included.
	MaxAttempts int `yaml:"max_attempts,omitempty" is:"positive"`
	// UnlimitedAttempts retries until the context ends.
	UnlimitedAttempts bool `yaml:"unlimited_attempts,omitempty" excludes:"max_attempts"`
	// Backoff waits a random time below a ceiling that doubles.
	Backoff *Backoff `yaml:"backoff,omitempty"`
	// ConstantBackoff always waits this long instead.
	ConstantBackoff *time.Duration `yaml:"constant_backoff,omitempty" is:"nonnegative" excludes:"backoff"`
	// MaxRetryAfter is the longest wait that the dependency may ask for.
	MaxRetryAfter *time.Duration `yaml:"max_retry_after,omitempty" is:"nonnegative"`
	// Budget bounds retries to a share of recent calls.
	Budget *RetryBudget `yaml:"budget,omitempty"`
	// WithoutBudget lets every call use all of its attempts.
	WithoutBudget bool `yaml:"without_budget,omitempty" excludes:"budget"`
}

// Backoff holds the arguments of retry.Exponential.
type Backoff struct {
	// Base is the first ceiling.
	Base time.Duration `yaml:"base" is:"required,nonnegative"`
	// Limit is the highest ceiling, and at least the base.
	Limit time.Duration `yaml:"limit" is:"required,nonnegative"`
}

// RetryBudget holds the arguments of retry.NewBudget.
type RetryBudget struct {
	// Ratio is the retries allowed for each call in the window.
	Ratio float64 `yaml:"ratio" is:"required,nonnegative"`
	// PerSecond is the retries allowed on top, so that a quiet program has some.
	PerSecond float64 `yaml:"per_second" is:"required,nonnegative"`
	// Window is the time over which calls and retries are counted.
	Window time.Duration `yaml:"window" is:"required,positive"`
}

// Hedge holds the options of package hedge.
type Hedge struct {
	// Delay is how long an attempt runs before another is started.
	Delay time.Duration `yaml:"delay" is:"required,positive"`
	// Adaptive follows the 95th percentile of latency, once that is known.
	Adaptive bool `yaml:"adaptive,omitempty"`
	// MaxHedges is how many attempts may follow the first.
	MaxHedges int `yaml:"max_hedges,omitempty" is:"positive"`
	// Budget bounds hedges to a share of calls.
	Budget *HedgeBudget `yaml:"budget,omitempty"`
	// WithoutBudget hedges every slow call.
	WithoutBudget bool `yaml:"without_budget,omitempty" excludes:"budget"`
}

// HedgeBudget holds the arguments of hedge.WithBudget.
type HedgeBudget struct {
	// Ratio is the share of a hedge that each call earns.
	Ratio float64 `yaml:"ratio" is:"required,nonnegative"`
	// Reserve is how many hedges are in hand at the start.
	Reserve int `yaml:"reserve" is:"required,positive"`
}

// RateLimit holds the options of package ratelimit.
type RateLimit struct {
	// PerSecond is the rate at which tokens are handed out.
	PerSecond float64 `yaml:"per_second" is:"required,positive"`
	// Burst is how many tokens can be saved up.
	Burst int `yaml:"burst" is:"required,positive"`
	// MaxWait is how long a call may wait for a token.
	MaxWait *time.Duration `yaml:"max_wait,omitempty" is:"nonnegative"`
	// MaxQueue is how many calls may wait.
	MaxQueue *int `yaml:"max_queue,omitempty" is:"nonnegative"`
	// Pause holds back every call when an answer asks for a wait, up to this limit.
	Pause time.Duration `yaml:"pause,omitempty" is:"positive"`
	// Shared takes the limiter from the program's source of shared ones.
	Shared bool `yaml:"shared,omitempty"`
}
