// Package cache serves the last good value while a dependency is down.
//
// [Cache.Get] is [resilience.Execute] with a key. Within the TTL it returns the
// stored value without calling. After that, the callers of one key share one
// fetch through the policies. If the fetch fails or is rejected, they get the
// stored value for as long as [WithStaleIfError] allows, and the policies still
// learn of the failure.
//
// # Keys
//
// A key must hold all that the value depends on, the user included. Callers
// with equal keys get the same value, fetched with the function, the policies
// and the context values of whichever came first. A key that leaves out the
// user, the tenant or the language gives one caller another's data.
//
// Values are shared, not copied, so callers must not modify them.
//
// # Which errors are replaced
//
// The rule is that of package fallback. Failures, rejections, contention and
// "not now" get the stale value. An expected error, such as not found, is returned
// and drops the entry. A caller whose own context has ended gets that context's
// error, so list a timeout policy that is shorter than callers' deadlines.
//
// # When not to use it
//
// This is not a general cache: it has one lock, counts entries rather than
// bytes, evicts the least recently used, and lives in one process. To take load
// off a healthy dependency, use a library such as otter or ristretto, or a
// cache server. Where an old answer does harm, as in a permission check, return
// the error.
package cache
