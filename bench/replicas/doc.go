// Package replicas compares package balance with the loops that people write by
// hand, on simulated replicas in virtual time. Its tests hold the targets, and
//
//	go test ./bench/replicas -run Report -v -thorough
//
// prints the table in docs/measurements/replicas.md.
package replicas
