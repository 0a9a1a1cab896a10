// Package circuit stops calling a dependency that is failing, so that callers
// fail fast and the dependency gets room to recover.
//
//	           too many failures               the wait is over
//	Closed ------------------------> Open ------------------------> HalfOpen
//	   ^                              ^         a probe fails          | |
//	   |                              +--------------------------------+ |
//	   +--------------------------- probes succeed ----------------------+
//
// By default it opens after 5 failures in a row. [WithFailureRate] opens it on
// a share of recent calls instead, which suits a busy dependency that fails in
// part, and [WithSlowCalls] adds slowness as a second cause. It opens at once
// on a [resilience.TripNow].
//
// List it before a retry. It then counts one outcome for each sequence of
// attempts, and when it is open no attempt is made.
//
// Rejections and callers who leave are [resilience.Inconclusive] and do not
// count. They cannot hide a hung dependency for ever: the circuit opens once 20
// calls in a row, over at least 30s, have reached the function and ended only
// because their caller left.
//
// Use one breaker for one thing that fails as a whole. For many hosts or shards
// use package keyed, or the failure of one cuts off the rest. A breaker does
// little for a call made less often than its reset timeout.
package circuit
