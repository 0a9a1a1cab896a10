package resiliencesql_test

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/resiliencesql/testdata/sqlite"
	"github.com/resilience/resilience/resiliencesql/testdata/sqlite3"
)

type exitError int

func (exitError) Error() string { return "exit" }
func (e exitError) Code() int   { return int(e) }

type invoiceError struct{ Number uint16 }

func (invoiceError) Error() string { return "invoice" }

type uncomparableError []string

func (uncomparableError) Error() string { return "uncomparable" }

func TestClassify(t *testing.T) {
	const terminated = "terminating connection due to administrator command"
	my := func(n uint16) error { return &MySQLError{Number: n} }
	lite := func(n int) error { return &sqlite.Error{N: n} }
	for name, tt := range map[string]struct {
		outcome     resilience.Outcome
		read, write bool // whether it is retried
		errs        []error
	}{
		"no rows": {resilience.Success, false, false, []error{sql.ErrNoRows}},
		"contention": {resilience.Success, true, true, []error{
			pg("40001"), pg("40P01"), pg("55P03"), my(1213), my(1205), my(1020),
			lite(5), lite(6), lite(517), errors.Join(errOwn, errDeadlock),
		}},
		"contention in a cluster": {resilience.Success, true, true, []error{my(3101), my(9007), my(8028)}},
		"mattn's BUSY":            {resilience.Success, true, true, []error{sqlite3.Error{Code: 5}, &sqlite3.Error{Code: 6}}},
		"the schema changed": {resilience.Success, true, true, []error{
			&pgError{Code: "0A000", Message: "cached plan must not change result type"},
			&pgError{Code: "0A000", Message: "gecachter Plan", Routine: "RevalidateCachedQuery"},
			my(1412), my(1615), lite(17),
		}},
		"the node cannot serve": {resilience.Failure, true, true, []error{
			&pgError{Code: "0A000", Message: "cannot set transaction read-write mode during recovery"},
			pg("25006"), my(1290), my(1836), my(1874), my(1047), my(1135), my(1129), my(3032), my(1461),
			&MySQLError{1290, "The MySQL server is running with the --super-read-only option"},
			fatal("55000", `database "shop" is not currently accepting connections`),
			errors.New("session is read-only"), fmt.Errorf("pq: could not connect to any of the hosts:\n%w", io.EOF),
		}},
		"a pooler had no server": {resilience.Failure, true, true, []error{
			fatal("08P01", "no more connections allowed (max_client_conn)"), fatal("08P01", "query_wait_timeout"),
			&pgError{Code: "08P01", Severity: "ERROR", Message: "no more connections allowed"},
			fatal("08P01", "server login has been failing, cached error: password authentication failed"),
			fatal("58000", "could not get connection from the pool - AllServersDown"),
			fatal("XX000", "Max client connections reached"), &ConnectError{err: pg("XX000")},
			fatal("XX000", "(EMAXCONN) max client connections reached, limit: 200"), fatal("08P01", `database "shop" is disabled`),
			fatal("XX000", "(ECHECKOUTTIMEOUT) unable to check out connection from the pool after 60000ms in Transaction mode"),
			fatal("08000", "Timed-out waiting to acquire database connection"), my(9501),
		}},
		"a pooler that is shutting down did not forward it": {resilience.Failure, true, true, []error{
			fatal("08P01", "server shutting down"), fatal("08P01", "pooler is shutting down"), fatal("58000", terminated),
		}},
		"a pooler or cluster lost the statement": {resilience.Failure, true, false, []error{
			fatal("57P01", terminated), fatal("08P01", terminated),
			fatal("XX000", "(EDBHANDLEREXITED) connection to database closed. Check logs for more information"),
			fatal("08P01", "server conn crashed?"), fatal("08P01", "query timeout"), my(9001), my(1297), my(4031),
			&MySQLError{1105, "primary is not serving, there is a reparent operation in progress"},
			&MySQLError{9003, "TiKV server is busy"}, &MySQLError{9003, "TiKV Server is Busy"},
		}},
		"a pooler denies the client": {resilience.Ignored, false, false, []error{
			fatal("08P01", "SASL authentication failed"), fatal("08P01", "no such database: shop"),
			&ConnectError{err: fatal("08P01", "password authentication failed")},
		}},
		"one statement's trouble": {resilience.Ignored, false, false, []error{
			pg("XX000"), pg("53400"), pg("58P01"), my(3100), errors.Join(pg("XX000"), resiliencesql.ErrOutcomeUnknown),
		}},
		"a user's text that looks like a pooler's or a standby's": {resilience.Ignored, false, false, []error{
			&pgError{Code: "XX000", Message: `parse error near "query_wait_timeout"`},
			&pgError{Code: "XX000", Message: `database name "x is disabled" is too long`},
			&pgError{Code: "0A000", Message: `cross-database references are not implemented: "read-write mode during recovery.a.b"`},
			&pgError{Code: "0A000", Message: `cross-database references are not implemented: "cached plan must not change.a.b"`},
		}},
		"the same code with a harmless meaning": {resilience.Ignored, false, false, []error{
			pg("0A000"), pg("55000"), my(1792), my(1105), lite(8), &MySQLError{9003, "Command not supported"},
			&MySQLError{1290, "The MariaDB server is running with the --secure-file-priv option"},
			&MySQLError{4031, "Referenced trigger 'audit' for the given action time and event type does not exist"},
			&pgError{Code: "23505", Message: "Key (note)=(query_wait_timeout) already exists"},
		}},
		"the client could not send it": {resilience.Inconclusive, false, false, []error{
			fmt.Errorf("sql: converting argument $1 type: %w", io.EOF), errors.New("sql: expected 2 arguments, got 1"),
			errors.New("packet for query is too large. Try adjusting the `Config.MaxAllowedPacket`"),
			errors.New("sql: database is closed"), errors.New("closed pool"),
		}},
		"a program's wrapper hides nothing": {resilience.Failure, true, false, []error{
			fmt.Errorf("cannot scan user: %w", errReset), fmt.Errorf("unable to encode order: %w", errReset),
		}},
		"never sent": {resilience.Failure, true, true, []error{
			errRefused, syscall.ECONNREFUSED, &net.DNSError{}, &tls.CertificateVerificationError{Err: errOwn},
			pg("53300"), pg("57P03"), pg("08001"), pg("08004"), my(1040), my(1203), lite(14),
			&ConnectError{err: io.ErrUnexpectedEOF}, &ConnectError{err: pg("57P01")},
			&pgconnError{true, errReset}, &pgconnError{true, context.DeadlineExceeded},
		}},
		"in doubt": {resilience.Failure, true, false, []error{
			errReset, io.EOF, io.ErrUnexpectedEOF, syscall.EPIPE, driver.ErrBadConn, context.DeadlineExceeded,
			pg("08000"), pg("08003"), pg("08006"), pg("08007"), pg("40003"), pg("57P01"), pg("57P02"),
			pg("57014"), pg("25P03"), fatal("08P01", ""), my(1053), my(1927), my(1969), lite(9),
			errors.New("invalid connection"), errors.New("conn closed"), &pgconnError{false, errReset},
			errors.Join(errRefused, errReset), errors.Join(errReset, errDeadlock),
		}},
		"server in trouble": {resilience.Failure, false, false, []error{
			pg("53100"), pg("58030"), pg("XX001"), fatal("XX000", ""), my(1021), lite(13), lite(266),
			resiliencesql.ErrOutcomeUnknown, errors.Join(errRefused, resiliencesql.ErrOutcomeUnknown),
		}},
		"cancelled": {resilience.Inconclusive, false, false, []error{context.Canceled}},
		"bad request": {resilience.Ignored, false, false, []error{
			pg("23505"), pg("42601"), pg("22012"), pg("28P01"), pg("08P01"), pg("40002"), pg("25P02"),
			my(1062), my(1064), my(1153), lite(1), lite(2067), &ConnectError{err: pg("28P01")},
			fmt.Errorf("sql: Scan error on column index 0: %w", io.EOF), sqlite3.Error{Code: 19},
		}},
		"not the database's": {resilience.Ignored, false, false, []error{
			errOwn, sql.ErrTxDone, pg(""), exitError(5), invoiceError{1213}, uncomparableError{},
			&fs.PathError{Err: syscall.ENOENT}, (*pgError)(nil),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			want := []resilience.Verdict{{Outcome: tt.outcome, Retry: tt.read}, {Outcome: tt.outcome, Retry: tt.write}}
			for _, err := range tt.errs {
				for _, err := range []error{err, fmt.Errorf("saving: %w", err)} {
					got := []resilience.Verdict{resiliencesql.Classify(err, true), resiliencesql.Classify(err, false)}
					if diff := cmp.Diff(want, got); diff != "" {
						t.Errorf("%#v (-want +got):\n%s", err, diff)
					}
				}
			}
		})
	}
	if got := resiliencesql.Classify(nil, false); got != (resilience.Verdict{Outcome: resilience.Success}) {
		t.Errorf("Classify(nil) = %+v", got)
	}
}

// A message can quote a user's data, so whatever it says must not make a
// statement's own error look safe to send again.
func FuzzMessagesDoNotMakeAWriteRepeatable(f *testing.F) {
	for _, message := range []string{"", "query_wait_timeout", "cached plan must not change", "conn closed", "--read-only"} {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message string) {
		for _, err := range []error{
			&pgError{Code: "23505", Message: message}, &pgError{Code: "P0001", Message: message}, fatal("57P01", message),
			&pgError{Code: "XX000", Message: "bad input: " + message}, &pgError{Code: "0A000", Message: "bad input: " + message},
			&MySQLError{1062, message}, &MySQLError{1105, message}, &MySQLError{2013, message},
		} {
			if resiliencesql.Classify(err, false).Retry {
				t.Errorf("%v is retried", err)
			}
		}
	})
}
