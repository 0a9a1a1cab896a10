package resilience

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// A Result is how the rest of a call ended. Beside Err it carries the verdict
// and the function's value, so a policy changes a Result rather than build a
// new one. Changing Err leaves the verdict as it was.
//
// In a Result made from scratch, a nil Err is a [Success], and any other is a
// [Failure] without retry unless it is marked.
type Result struct {
	Err error

	attempt *attempt
	// bits has the verdict, the kind and Ran, or is 0 if Err alone decides. They
	// are packed so that a Result is four words, which Go returns in registers
	// rather than copy at every policy.
	bits uint64
}

const (
	readingMask = 1<<3 - 1 // an index into readings
	retryBit    = 1 << 3
	ranBit      = 1 << 4
	afterShift  = 5 // After plus one, so that the bits of a verdict are never 0

	succeeded = ranBit | 1<<afterShift // a successful answer, with no wait
)

// A reading is an outcome and a kind that can go together.
type reading struct {
	outcome Outcome
	kind    Kind
}

// The first reading of each kind has its usual outcome.
var readings = [readingMask + 1]reading{
	{Success, KindAnswer}, {Ignored, KindAnswer},
	{Success, KindContention},
	{Success, KindThrottled}, {Ignored, KindThrottled}, {TripNow, KindThrottled},
	{Failure, KindFailure},
	{Inconclusive, KindInconclusive},
}

// Reject returns the result of a call that a policy did not let through. It is
// [Inconclusive] and is not retried, here or in an enclosing call, unless err
// has a Verdict method that says otherwise.
func Reject(err error) Result {
	if err == nil {
		err = errors.New("resilience: rejected")
	}
	//nolint:errorlint // the verdict of an error that err wraps is about another call
	if _, ok := err.(judged); !ok {
		err = Mark(err, Verdict{Outcome: Inconclusive})
	}
	v := VerdictOf(err)
	return Result{Err: err}.with(v, kindOf(err, v))
}

// with returns r with the verdict v and the kind k. If they do not go together,
// the outcome becomes k's usual one.
func (r Result) with(v Verdict, k Kind) Result {
	i := slices.Index(readings[:], reading{v.Outcome, k})
	if i < 0 {
		i = slices.IndexFunc(readings[:], func(r reading) bool { return r.kind == k })
	}
	r.bits = r.bits&ranBit | uint64(i) | uint64(min(v.After, maxAfter)+1)<<afterShift
	if v.Retry {
		r.bits |= retryBit
	}
	return r
}

// Verdict returns what the result means.
func (r Result) Verdict() Verdict {
	if r.bits == succeeded { // the common case, kept small enough to inline
		return Verdict{Outcome: Success}
	}
	return r.unpack()
}

func (r Result) unpack() Verdict {
	if r.bits == 0 {
		return VerdictOf(r.Err)
	}
	// A policy may have replaced Err with an unknown outcome since bits were set.
	v := Verdict{readings[r.bits&readingMask].outcome, r.bits&retryBit != 0, time.Duration(r.bits>>afterShift) - 1}
	return v.validFor(r.Err)
}

// WithVerdict returns r with the verdict v. If that is a change, the kind follows
// from v. Retry stays false for an error that matches [ErrOutcomeUnknown]. An
// undefined outcome reads back as [Failure], a negative After as 0, and one above
// 18 years as the largest duration.
func (r Result) WithVerdict(v Verdict) Result {
	old, v := r.Verdict(), v.validFor(r.Err)
	// Once a value has been supplied, no error is left from which to tell the kind.
	if v == old || r.Err == nil && v.Outcome == old.Outcome {
		return r.with(v, r.Kind())
	}
	return r.with(v, kindOf(r.Err, v))
}

// Kind returns which of the five kinds the result is. Like the verdict, it stays
// if a value is supplied in the error's place.
func (r Result) Kind() Kind {
	if r.bits == 0 || r.bits == succeeded && r.Err != nil { // a policy may have set Err on a success
		return kindOf(r.Err, r.Verdict())
	}
	return readings[r.bits&readingMask].kind
}

// WithKind returns r with the kind k. It is for a policy that changes the verdict
// but not what happened, as a retry does when it gives up. An outcome that does
// not go with k is replaced by one that does. An undefined k changes nothing.
func (r Result) WithKind(k Kind) Result {
	if k < KindAnswer || k > KindInconclusive {
		return r
	}
	return r.with(r.Verdict(), k)
}

// Ran reports whether the function was started for this result. It is false
// for a rejection, and stays so if a value is supplied in its place.
//
// A policy that has several results must not return a rejection if any of them
// ran, so that a caller who sees a rejection knows that nothing happened.
func (r Result) Ran() bool { return r.bits&ranBit != 0 }

// Throttled reports whether the kind is [KindThrottled]: the dependency said "not
// now", as with HTTP's 429, rather than fail or give a final answer. Unless an
// adapter has declared contention, that is so for an error
//
//   - whose outcome is [TripNow];
//   - whose outcome is [Success] or [Ignored], but which is worth retrying or asks
//     for a wait, also after a retry has given up on it;
//   - whose outcome is Success, and which matches [ErrThrottled].
//
// It stays true if a value is supplied in the error's place.
func (r Result) Throttled() bool { return r.Kind() == KindThrottled }

// Discard gives up the result's value: under [Hold] it goes to the discard
// function, and the attempt's context and permits are released. Err and the
// verdict can still be returned. A result that is dropped without Discard is
// discarded when the call ends.
func (r Result) Discard() {
	if r.attempt != nil && r.attempt.task != nil {
		r.attempt.task.discard()
	}
}

func wrongType(got, want reflect.Type) error {
	return Reject(fmt.Errorf("resilience: a policy supplies %v, but the call returns %v", got, want)).Err
}
