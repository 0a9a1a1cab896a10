// Package resilienceotel reports what a pipeline does to OpenTelemetry.
//
// [Instrument] wraps a pipeline, and [Wrapper] does so for an adapter or a cache.
// Its calls and events become metrics, the state of its policies is read when
// metrics are collected, and each event is added to the caller's span if there is
// one. It starts no spans, and uses only the OpenTelemetry API: the program brings
// the SDK and an exporter.
//
//	resilience.calls                by outcome and error.type
//	resilience.call.duration        likewise
//	resilience.retries
//	resilience.rejections           by policy and reason
//	resilience.circuit.transitions  by state and reason
//	resilience.events               all other events, manual changes too, by name and reason
//	resilience.circuit.state        breakers in each state
//	resilience.bulkhead.in_flight   and likewise each gauge of a built-in policy
//	resilience.balance.share        by endpoint, as are .latency and .failure_rate
//	resilience.gauge                the gauges of other policies, by name
//
// A stream is counted when it ends, and its duration is the time to its first item.
//
// The number of series is bounded whatever the policies report. The key of a
// keyed policy is on span events, and never on a metric.
//
// Do not instrument a pipeline for each key or request: each would stay
// registered until it was stopped. Instrument the one that holds the keyed
// policy, whose gauges are then summed over its keys.
package resilienceotel
