// Package batches compares package batch with an errgroup and cenkalti/backoff, on
// a simulated dependency in virtual time. Its tests hold the targets, and
//
//	go test ./bench/batches -run Report -v -thorough
//
// prints the table in docs/measurements/batches.md.
package batches
