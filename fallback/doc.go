// Package fallback gives the caller something else when a call fails or is
// rejected: a cached copy, a default, or the answer of another service.
//
// List it first, so that it covers timeouts and open circuits, runs once after
// all retries, and gets a context that no timeout policy has ended. Wherever it
// is, the verdict stands: a breaker further out still counts the failure.
//
// # When it does not run
//
//   - The caller has left: its context was cancelled or reached its own
//     deadline. To fall back on time, use a timeout policy after the fallback.
//   - The attempt was cancelled because another won a hedge.
//   - The error is an answer, such as not found: see [WithExpectedErrors].
//   - The error matches [resilience.ErrOutcomeUnknown], as when a write times out.
//     The work may have been done, so a stand-in could do it twice or report that
//     it was not.
//   - A stream has already yielded an item.
//   - A predicate of [WithPredicate] says no.
//
// # Types
//
// A fallback has a result type, and other policies have none. So list it beside
// a shared pipeline, in the call, rather than in it. If its type is not
// assignable to the call's, a call that needs it gets an error that names both
// types and matches the original error.
//
// # When not to use it
//
// The caller cannot tell a stand-in from the real thing, unless the value says
// so. Where a stale or empty answer does harm, as in a permission check, return
// the error. And a fallback that calls another service sends it all the traffic
// at the worst moment: give that call a pipeline of its own.
package fallback
