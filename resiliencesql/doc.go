// Package resiliencesql runs database calls through policies, and repeats only
// those that are safe to repeat.
//
// Choose by what the function does:
//
//   - [Read] changes nothing, so it may be retried and hedged freely.
//   - [Exec] is one statement, retried only if it certainly was not applied.
//     [Write] is the same for a function, as native pgx and ORMs need.
//   - [Tx] is a transaction, run again from the start if it was rolled back by
//     contention or lost its connection before the commit. [DoTx] has no value,
//     and [Transact] is for native pgx.
//
// A write or commit that may or may not have been applied returns an error that
// matches [ErrOutcomeUnknown], and nothing repeats it, whatever marks and
// classifiers say. A hedge in an enclosing call starts before there is an error,
// so list [resilience.NotIdempotent] there.
//
// Refused and broken connections, timeouts, a read-only node and a server in
// trouble count against a breaker. Contention, no rows, errors in the request and
// the program's own errors do not. [Classify] has the rules. An unrecognised error
// counts as a timeout once the attempt's deadline has passed. An error that chaos
// injects counts as the database's, and in a transaction as one before the commit.
//
// It knows the errors of pgx, lib/pq, go-sql-driver/mysql, modernc.org/sqlite and
// mattn/go-sqlite3 by their shape, and imports none of them. With another driver
// it knows network and context errors, and a method SQLState() string. Wrap errors
// with %w, or they cannot be recognised.
//
// The function's context may end when it returns, so scan rows inside it. Do not
// use Read or Write for a statement inside a transaction: after most faults the
// transaction is gone, and only the whole of it can be run again.
package resiliencesql
