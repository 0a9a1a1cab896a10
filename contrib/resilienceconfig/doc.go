// Package resilienceconfig builds named pipelines from a YAML or JSON file, and
// retunes them while they run.
//
//	pipelines:
//	  payments:
//	    timeout: 2s
//	    circuit: {failure_threshold: 5}
//	    bulkhead: {max_concurrent: 32}
//	    retry: {}
//
// [Load] or [Parse] makes a [Registry], and [Registry.Pipeline] gives a pipeline
// that follows every later reload. The keys are those of [Settings], which a
// program can also fill in itself and give to [New]. Options add what a file
// cannot hold: loggers, classifiers, telemetry and the program's own policies.
//
// An edit can add a retry or a hedge to any pipeline. So for a function that must
// not run twice, list [resilience.NotIdempotent] in code, where no edit undoes it.
//
// # Reloads
//
// [Registry.Reload] and [Registry.Watch] apply all of a file or none of it. A
// policy that stays is retuned, not replaced: an open or forced circuit stays
// so, calls in flight count against a new limit, and a budget keeps its balance.
//
// # The format
//
// This is version 1 of the format. Later releases may add keys, and will read
// every valid version 1 file with the same meaning. A file may be at most 1 MiB,
// nested 32 deep, and have 100,000 keys once its aliases are expanded. It is
// UTF-8, or UTF-16 with a byte order mark.
package resilienceconfig
