// Package bulkhead bounds how many calls run at once, so that one slow
// dependency cannot take all of a program's goroutines, connections and memory,
// and is not sent more than it can work on.
//
// Give [New] the number if you know it, such as the size of a connection pool.
// If not, add [WithAdaptive] and give it a generous ceiling.
//
// A bulkhead limits concurrency, not rate: for a quota use package ratelimit.
// A call that runs the same bulkhead again further in needs a second permit.
//
// # Waiting
//
// Calls past the limit wait their turn: by [Priority], and then first come,
// first served. By default they wait a second, or a quarter of the time left to
// their deadline if that is less. A call that is admitted too late to finish
// wastes its turn and makes a healthy dependency look dead. So a wait also ends
// early enough to leave the time that recent calls have needed, and an attempt
// that the wait cut short does not count against a circuit breaker. In an
// overload that lasts, a fixed bulkhead cuts long waits to the shortest among its
// callers. Otherwise calls with short deadlines would always give up first.
//
// # The adaptive limit
//
// The limit stays at the ceiling until calls take half as long again as usual.
// It then lets only as many pile up as the dependency can finish in a third of the
// time to their deadlines. If that makes it refuse calls, it falls to a quarter
// above what the dependency can work on at once: its throughput times its unloaded
// latency. While it is shedding load it serves the newest waiters first, and every
// 8 seconds it lowers the limit for a moment to measure that latency again.
//
// It measures a call until the rest of the pipeline returns, and a stream until
// its first item. A permit that is kept after that counts only against the
// ceiling. Errors and "not now" answers are not measured.
//
// # Where to list it
//
// List it after the timeout, so that it sees the deadline, and before a retry, as
// package standard does: one permit then covers all the attempts. An adaptive one
// works as well after the retry. List it after a rate limiter that makes calls
// wait, or it takes those waits for the dependency's latency.
package bulkhead
