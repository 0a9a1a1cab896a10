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
// # Attributes
//
// The first of these that applies is an error's error.type: canceled; what its
// method ErrorType() string returns; deadline_exceeded; or its Go type. A panic's
// is panic. When a retry gives up, the type is that of its last attempt. An HTTP
// status of 400 or above is an error here.
//
// The reason is the event's attribute of that name, which each policy's Event
// constants describe. For a breaker's rejection it is the state, and for an
// injected fault its kind. A transition that no call caused has the reason forced,
// reset or tripped. Shadow is true for a breaker whose rejected calls still ran,
// though circuit.state does not tell it from others. On a span, attributes have
// the prefix "resilience." and durations are in seconds.
//
// # What is counted
//
// A stream is counted when it ends, and its duration is the time to its first item.
// Under [resilience.Hold] the duration ends when the function returns. A cache's
// calls are the gets that found no fresh value. A call whose context is already
// done is not counted, nor is one made with a breaker's Allow. Gauges cover the
// policies inside the pipeline; calls and events also cover those listed after it.
//
// # Limits
//
// A pipeline reports its 64 worst endpoints, and admits 64 error types, 64 pairs of
// event and reason, and 64 pairs of gauge and attributes. Later ones, and values
// that are over 128 bytes or not UTF-8, become _OTHER. The library's own names have
// a separate 128 of each. A key is on span events, and never on a metric.
//
// Do not instrument a pipeline for each key or request: each would stay
// registered until it was stopped. Instrument the one that holds the keyed
// policy, whose gauges are then summed over its keys.
package resilienceotel
