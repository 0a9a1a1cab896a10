package resiliencesql

import (
	"regexp"
	"strings"
)

// Poolers and proxies put every error of their own under one general SQLSTATE,
// so only the message tells them apart.
var (
	// They had no server for the statement, so it was never forwarded. Only the
	// start is matched, because the server's own messages can quote a user's text.
	poolerRefused = startsWith(
		// PgBouncer
		`no more connections allowed`, `client connections exceeded`, `query_wait_timeout`, `client_login_timeout`,
		`server login has been failing`, `pgbouncer cannot connect to server`,
		`database "[^"]*" is disabled`, `database does not allow connections`, `server shutting down$`, `pooler is shutting down$`,
		`could not get connection from the pool`,                               // PgCat
		`pgpool is not accepting any new connections`,                          // Pgpool-II
		`(\(\w+\) )?[Mm]ax client connections reached`, `\(ECHECKOUTTIMEOUT\)`, // Supavisor
		`Timed-out waiting to acquire database connection`, // RDS Proxy
	)
	// PgBouncer will never accept this client as it is configured.
	poolerDenied = regexp.MustCompile(anyOf(
		`authentication failed`, `login rejected`, `no such (user|database)`,
		`(SSL|TLS connection|TLS client certificate) required`,
		`unsupported startup parameter`, `transaction blocks not allowed`,
	))
)

// onStandby matches how a standby refuses to begin a transaction. lib/pq asks for
// READ WRITE, so it never gets as far as the write.
var onStandby = startsWith(`cannot set transaction read-write mode during recovery`, `cannot use serializable mode in a hot standby`)

// postgresFault returns the fault of err, which has the SQLSTATE state.
func postgresFault(state string, err error) fault {
	// The connection is closed after a fatal error.
	fatal := field(err, "", "Severity").String() == "FATAL" || field(err, "", "SeverityUnlocalized").String() == "FATAL"
	message := field(err, "", "Message").String() // without the driver's prefix
	switch state {
	case "08P01", "08000", "58000", "XX000":
		if poolerRefused.MatchString(message) {
			return refused
		}
	}
	switch state {
	case "":
		return unrecognised
	case "40001", "40P01", "55P03": // serialization, deadlock, lock not available
		return contention
	case "0A000": // not supported
		if field(err, "", "Routine").String() == "RevalidateCachedQuery" || strings.HasPrefix(message, "cached plan must not change") {
			return contention // a migration made a prepared statement stale
		}
		if onStandby.MatchString(message) {
			return readOnly
		}
	case "25006":
		return readOnly
	case "53300", "57P03", "08001", "08004": // too many connections, starting up, cannot connect
		return refused
	case "55000": // when fatal, the database is not accepting connections
		if fatal {
			return refused
		}
	case "57014", "40003", "08007": // statement cancelled, completion unknown
		return interrupted
	case "25P03", "25P04": // the session was ended for holding a transaction too long
		return broken
	case "08P01": // from PostgreSQL, a fault such as the wrong number of parameters
		if fatal && !poolerDenied.MatchString(message) {
			return broken // such as a pooler that lost its own connection
		}
		return badRequest
	case "58000": // PgCat says this only between transactions. PostgreSQL and Supavisor, with 57P01, at any time.
		if message == "terminating connection due to administrator command" {
			return refused
		}
	case "XX000", "53400", "58P01", "58P02": // an extension's error, temp_file_limit, a file that the statement names
		if !fatal {
			return internal
		}
		if strings.HasPrefix(message, "(EDBHANDLEREXITED)") {
			return broken // Supavisor lost its connection to the server
		}
	}
	in := func(class string) bool { return strings.HasPrefix(state, class) }
	switch {
	case in("08"), in("57P"): // connection exception, shutdown
		return broken
	case in("53"), in("58"), in("XX"): // out of resources, system error, corruption
		return unwell
	}
	return badRequest
}
