// Package cost benchmarks what a call costs, in this library and its peers.
//
// Names end in /lib=NAME, so that benchstat -col /lib compares the libraries.
// Each benchmark checks the result of every call, and fails if the function did
// not run as often as its name implies.
package cost
