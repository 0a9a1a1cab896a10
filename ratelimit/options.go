package ratelimit

import (
	"context"
	"time"

	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/patience"
)

const defaultRule = -1 // as maxWait: patience.Default decides

// A config is immutable once newConfig has returned it.
type config struct {
	perSecond  float64
	burst      int
	maxWait    time.Duration
	maxQueue   int
	pauseLimit time.Duration // 0 without WithPause
	source     Source        // nil without WithSource
	problems   check.Problems
}

// An Option configures a [Limiter]. A nil Option does nothing.
type Option func(*config)

// newConfig names caller, the function that the user called, in its error.
func newConfig(caller string, perSecond float64, burst int, opts []Option) (*config, error) {
	c := &config{perSecond: perSecond, burst: burst, maxWait: defaultRule, maxQueue: 10_000}
	check.Require(&c.problems, check.Finite(perSecond) && perSecond > 0, caller+" perSecond", perSecond, "finite, and above 0")
	check.Require(&c.problems, burst >= 1, caller+" burst", burst, "at least 1")
	check.Apply(c, opts)
	return c, check.Err("ratelimit", &c.problems)
}

// patience returns how long a call with this context may wait.
func (c *config) patience(ctx context.Context) time.Duration {
	if c.maxWait == defaultRule {
		return patience.Default(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		return min(c.maxWait, max(time.Until(deadline), 1)-1)
	}
	return c.maxWait
}

// WithMaxWait lets a call wait up to d for its token, instead of by the default
// rule. It is still rejected at once if the token would come too near its
// deadline, leaving less time than calls have been needing. With 0 no call waits.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, d >= 0, "WithMaxWait", d, "0 or more")
		c.maxWait = d
	}
}

// WithMaxQueue sets how many calls may wait for a token. The default is 10,000,
// and n must be 0 or more.
func WithMaxQueue(n int) Option {
	return func(c *config) {
		check.Require(&c.problems, n >= 0, "WithMaxQueue", n, "0 or more")
		c.maxQueue = n
	}
}

// WithPause holds back every call when one's verdict has an After, as it does
// for an answer with Retry-After. The pause lasts that long, but at most limit,
// which must be above 0. Calls wait for its end if they may wait so long, and
// are otherwise rejected. By default nothing pauses.
func WithPause(limit time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, limit > 0, "WithPause", limit, "above 0")
		c.pauseLimit = limit
	}
}

// WithSource takes tokens from s instead of a bucket in memory. The source
// stays for the limiter's life: [Limiter.Reconfigure] ignores this option.
func WithSource(s Source) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithSource", s)
		c.source = s
	}
}
