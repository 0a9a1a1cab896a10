// Package circuit stops calling a dependency that is failing, so that callers
// fail fast and the dependency gets room to recover.
//
//	breaker := circuit.New(circuit.WithAdaptive())
//
// That breaker needs no tuning. It lets through as many calls as the successes
// justify, and is back within a fraction of the outage's length. [WithAdaptive]
// has the rule.
//
// # The classic breaker
//
// Without that option a breaker has thresholds and a fixed wait:
//
//	           too many failures               the wait is over
//	Closed ------------------------> Open ------------------------> HalfOpen
//	   ^                              ^         a probe fails          | |
//	   |                              +--------------------------------+ |
//	   +--------------------------- probes succeed ----------------------+
//
// By default it opens after 5 failures in a row. [WithFailureRate] opens it on
// a share of recent calls instead, which suits a busy dependency that fails in
// part, and [WithSlowCalls] adds slowness as a second cause.
//
// # What counts
//
// Either kind opens at once on a [resilience.TripNow].
//
// Errors are often quicker than answers, so they arrive first when traffic starts.
// A run of failures therefore opens the circuit only if it outnumbers the calls that
// were admitted since it began, and were overtaken by one that failed. A failure rate
// waits for those calls, up to a minute, if their success would bring it under the
// threshold. A classic breaker also counts calls admitted on recovery, or among more
// than 20 that start together when it is new or reset. At most 10,000 count.
//
// Rejections, callers who leave, and attempts that a queue or an enclosing
// timeout left too little time are [resilience.Inconclusive] and do not count.
// They cannot hide a hung dependency for ever: the circuit opens once 20 calls in
// a row, over at least 30s, have reached the function and been cut off.
//
// # Streams
//
// A stream that breaks is one failed call. It is a success when it ends well or its
// reader stops it, or sooner, once it has run twice as long as any broken stream among
// the last ten failures. That is at least 250ms, and at most ten minutes, or one while
// the circuit is not closed. If none of those failures was a broken stream, its first
// item is enough. One such success closes an adaptive circuit, unless it opened within
// 10s of closing.
//
// # Where to put it
//
// List it before a retry. It then counts one outcome for each sequence of
// attempts, and when it is open no attempt is made.
//
// Use one breaker for one thing that fails as a whole. For many hosts or shards
// use package keyed, or the failure of one cuts off the rest. A breaker does
// little for a call made less often than its reset timeout.
//
// # While it runs
//
// [Breaker.Reconfigure] changes the settings and keeps the state.
// [Breaker.ForceOpenFor], [Breaker.ForceClosedFor] and [Breaker.Reset] overrule
// it, and are logged by the pipelines that list it.
package circuit
