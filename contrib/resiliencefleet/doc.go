// Package resiliencefleet gives the replicas of a service one quota and one
// circuit, through Valkey or Redis.
//
// Make one [Fleet] in each process, with the same namespace. Its
// [Fleet.RateLimit] and [Fleet.Breaker] are policies like those of packages
// ratelimit and circuit, with the same options, errors, events and gauges.
// Policies of one name are shared by every member of the fleet.
//
// Decisions stay in the process, and the store only informs them. A call through
// a closed breaker sends no command, and a busy limiter fetches its tokens in
// batches. No command is waited for longer than 250ms. While the store is down,
// each breaker carries on alone and each limiter keeps to its share of the quota.
// A fleet of over 25 members then polls less often, so its members may come back
// over as much as 5s.
//
// # When not to use it
//
// To protect the process itself, or when a few replicas get even traffic, the
// local policies do as well and need no store. The quota is kept for the
// dependency's sake, not for billing: it can be exceeded when only some members
// lose the store. And there is no shared limit on concurrency: use an adaptive
// bulkhead.
package resiliencefleet
