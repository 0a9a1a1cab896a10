// Package resilience runs a function through policies that keep a failing
// dependency from taking a program down with it.
//
// Build one [Pipeline] for each dependency, and send every call to that
// dependency through it with [Execute], as the package example does. The
// policies are in packages of their own. The recommended order, outermost
// first, is:
//
//   - timeout, which bounds the whole call;
//   - circuit, which stops calling a dependency that keeps failing;
//   - bulkhead, which bounds the calls in flight;
//   - retry, which rides out brief faults.
//
// Packages fallback, hedge, ratelimit and keyed have further policies. For HTTP
// and SQL use resiliencehttp and resiliencesql, which know what is safe to send
// twice.
//
// # Verdicts
//
// What an error means is decided once, when the function returns, and every
// policy reads that [Verdict]. A nil error is a [Success]. For any other:
//
//  1. A [Failure] with retry is proposed. For a [NotIdempotent] call it is
//     without retry, and [database/sql.ErrNoRows] is a Success. An adapter
//     proposes its own instead, with [Propose].
//  2. The outermost [Mark], [Expected], or error with a method
//     Verdict() Verdict replaces that. [Permanent] and [RetryAfter] adjust the
//     verdict beneath them.
//  3. The classifiers of [WithClassifier] have the last word.
//  4. Except that a caller who left says nothing about the dependency: the
//     attempt is [Inconclusive] if its context was cancelled, or if the
//     caller's own deadline ended it within the floor of [WithDeadlineFloor].
//
// So a timeout policy that cuts off an attempt is a Failure, and opens a breaker
// from either side of it. A rejection by a policy is Inconclusive and is not
// retried, also when it comes out of a nested call.
//
// # Events
//
// Policies report what they do as an [Event], to [WithLogger] and
// [WithObserver]. With neither, no event is built.
//
// # Writing a policy
//
// A [Policy] has one method. The built-in ones use only what [Next] and [Result]
// export, so a program can write any of them itself.
//
// Nothing runs in the background, and all of it works inside
// [testing/synctest].
package resilience
