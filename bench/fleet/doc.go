// Package fleet measures resiliencefleet on a real server: the cost of a call
// beside gobreaker's distributed breaker and redis_rate, and what a large fleet
// asks of its store. docs/measurements/fleet.md has the commands and the results.
package fleet
