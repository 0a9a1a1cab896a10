// Package proof tests the library on random input: the breaker against a model,
// calls and streams through random pipelines, retuned and reloaded as they run,
// against what must hold for any of them, service after random outages, and all
// of the policies under real concurrency.
//
// The seed is fixed, and -thorough draws many more cases from it. To search further:
//
//	go test -race ./proof -rapid.seed=0 -rapid.checks=100000 -run 'Breaker|Pipelines'
//	go test ./proof -outages=1000 -run ComesBack
//	go test -race ./proof -soak=1h -timeout=0 -run Soak
//
// A seed of 0 picks one at random, and a failure prints the one that repeats it.
package proof
