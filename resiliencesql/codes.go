package resiliencesql

import "strings"

// messageFaults has the drivers' sentinel errors, which without importing them
// can be known only by their text.
var messageFaults = map[string]fault{
	// go-sql-driver/mysql
	"invalid connection": broken,
	"malformed packet":   broken,
	"commands out of sync. You can't run this command now": broken,
	// pgx
	"conn closed": broken,
	"conn busy":   badRequest,
	"commit unexpectedly resulted in rollback": badRequest,
	// lib/pq
	"pq: could not complete operation in a failed transaction": badRequest,
}

func postgresFault(state string) fault {
	switch state {
	case "":
		return unrecognised
	case "40001", "40P01", "55P03": // serialization, deadlock, lock not available
		return contention
	case "53300", "57P03", "08001", "08004": // too many connections, starting up, cannot connect
		return refused
	case "57014", "40003", "08007": // statement cancelled, completion unknown
		return interrupted
	case "25P03", "25P04": // the session was ended for holding a transaction too long
		return broken
	case "08P01": // such as the wrong number of parameters
		return badRequest
	}
	in := func(class string) bool { return strings.HasPrefix(state, class) }
	switch {
	case in("08"), in("57P"): // connection exception, shutdown
		return broken
	case in("53"), in("58"), in("XX"): // out of resources, system error, internal error
		return unwell
	}
	return badRequest
}

// mysqlFault goes by number, since most errors share the SQLSTATE HY000.
func mysqlFault(number uint64) fault {
	switch number {
	case 1213, 1205, 1020, 3572: // deadlock, lock wait timeout, row changed since read, NOWAIT
		return contention
	case 1040, 1203, 1226: // limits of the server and of the account
		return refused
	case 1317, 1969, 3024: // statement killed, or out of time
		return interrupted
	case 1053, 1927, 4031, // shutdown, connection killed, idle too long
		1152, 1158, 1159, 1160, 1161, 2006, 2013: // network errors, a proxy's included
		return broken
	case 1021, 1114, 1030, 1037, 1041, 1180: // full, engine error, out of memory, error in commit
		return unwell
	}
	return badRequest
}

func sqliteFault(code int) fault {
	switch code & 0xff { // the rest extends the code
	case 5, 6: // BUSY, LOCKED
		return contention
	case 14: // CANTOPEN
		return refused
	case 9: // INTERRUPT
		return interrupted
	case 7, 10, 11, 13, 26: // NOMEM, IOERR, CORRUPT, FULL, NOTADB
		return unwell
	}
	return badRequest
}
