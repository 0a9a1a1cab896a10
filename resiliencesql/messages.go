package resiliencesql

import (
	"regexp"
	"strings"
)

// messages has the errors of database/sql and the drivers that have no code.
// Without importing the drivers, they can be known only by how their text
// starts. What such an error wraps is not looked at: an EOF inside a Scan error
// comes from a Scanner, not from the connection. So a pattern must be too specific
// to match a program's own wrapper, such as "cannot scan user: %w".
var messages = []struct {
	fault fault
	start *regexp.Regexp
}{
	{broken, startsWith(
		`invalid connection$`, `malformed packet$`, `commands out of sync\. You can't`, // go-sql-driver/mysql
		`conn closed$`, // pgx
	)},
	{refused, startsWith(
		`session is (not )?read-only$`, `server is (not )?in hot standby mode$`, // lib/pq's target_session_attrs
		`pq: SSL is not enabled on the server`, `TLS requested but server does not support TLS`,
	)},
	{badRequest, startsWith(
		`conn busy$`, `commit unexpectedly resulted in rollback$`, // pgx
		`pq: [Cc]ould not complete operation in a failed transaction`,
	)},
	{unsendable, startsWith(
		// database/sql
		`sql: converting argument`, `sql: expected \d+ arguments`, `sql: driver does not support`, `sql: database is closed`,
		// pgx
		`failed to encode args\[`, `unable to encode .* format for `, `expected \d+ arguments, got \d+$`, `mismatched param and argument count`,
		`extended protocol limited to`, `unsupported isolation: `, `closed pool$`, "cannot parse `",
		// lib/pq
		`pq: got \d+ parameters but`, `pq: isolation level not supported`,
		// go-sql-driver/mysql
		`packet for query is too large`, `mysql: unsupported isolation level`, `mysql: driver does not support`,
		`this user requires .*authentication`, `this authentication plugin is not supported`,
		// SQLite
		`missing (named )?argument (with index|")`, `not enough args to execute query`,
	)},
	{unreadable, startsWith(
		// database/sql
		`sql: Scan (error|called)`, `sql: expected \d+ destination arguments`, `sql: RawBytes isn't allowed`, `sql: Rows are closed`,
		`LastInsertId is not supported`, `no (LastInsertId|RowsAffected) available`,
		// pgx
		`can't scan into dest\[`, `cannot scan into \*pgtype`, `too many rows in result set`, `number of field descriptions must equal`, `convert field \d+ failed`,
		`got \d+ values, but dst struct`, `cannot find field .* in returned row`, `struct doesn't have corresponding row field`,
		// sqlx
		`missing destination name`, `scannable dest type`,
	)},
}

func messageFault(message string) fault {
	for _, m := range messages {
		if m.start.MatchString(message) {
			return m.fault
		}
	}
	return unrecognised
}

func anyOf(patterns ...string) string { return "(?:" + strings.Join(patterns, "|") + ")" }

func startsWith(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile("^" + anyOf(patterns...))
}
