package retry

import (
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/resilience/resilience/internal/check"
)

// A Backoff returns the wait after an attempt; 1 is the first. Calls share it,
// so it must be safe for concurrent use. A negative wait counts as none.
//
// [WithBackoff] reports bad arguments to [Exponential] and [Constant]. Wrapped in
// a Backoff of yours, where it cannot see them, they wait as the default does.
type Backoff func(attempt int) time.Duration

// Exponential waits a random time between 0 and a ceiling that starts at base
// and doubles up to limit. The randomness keeps callers who failed together from
// coming back together. [WithBackoff] requires 0 <= base <= limit.
func Exponential(base, limit time.Duration) Backoff {
	if base < 0 || limit < base {
		return badExponential
	}
	return func(attempt int) time.Duration {
		ceiling := limit
		if doublings := max(attempt, 1) - 1; base <= limit>>doublings {
			ceiling = base << doublings
		}
		return time.Duration(rand.Uint64N(uint64(ceiling) + 1))
	}
}

// Constant always waits d. [WithBackoff] requires it to be 0 or more.
func Constant(d time.Duration) Backoff {
	if d < 0 {
		return badConstant
	}
	return func(int) time.Duration { return d }
}

func defaultBackoff() Backoff { return Exponential(100*time.Millisecond, 5*time.Second) }

// badExponential and badConstant are returned for bad arguments, since a Backoff
// cannot hold an error. They wait, so that a retry that wraps one does not spin.
func badExponential(attempt int) time.Duration { return defaultBackoff()(attempt) }
func badConstant(attempt int) time.Duration    { return defaultBackoff()(attempt) }

// checkBackoff reports those two. It never calls b, which may be a user's and have state.
func checkBackoff(problems *check.Problems, b Backoff) {
	is := func(f Backoff) bool { return reflect.ValueOf(b).Pointer() == reflect.ValueOf(f).Pointer() }
	check.Require(problems, !is(badExponential), "WithBackoff", "Exponential(base, limit)", "0 <= base <= limit")
	check.Require(problems, !is(badConstant), "WithBackoff", "Constant(d)", "0 or more")
}
