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
)

type exitError int

func (exitError) Error() string { return "exit" }
func (e exitError) Code() int   { return int(e) }

type invoiceError struct{ Number uint16 }

func (invoiceError) Error() string { return "invoice" }

type uncomparableError []string

func (uncomparableError) Error() string { return "uncomparable" }

func TestClassify(t *testing.T) {
	my := func(n uint16) error { return &MySQLError{n} }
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
		"never sent": {resilience.Failure, true, true, []error{
			errRefused, syscall.ECONNREFUSED, &net.DNSError{}, &tls.CertificateVerificationError{Err: errOwn},
			pg("53300"), pg("57P03"), pg("08001"), pg("08004"), my(1040), my(1203), lite(14),
			&ConnectError{err: io.ErrUnexpectedEOF}, &ConnectError{err: pg("57P01")},
			&pgconnError{true, errReset}, &pgconnError{true, context.DeadlineExceeded},
		}},
		"in doubt": {resilience.Failure, true, false, []error{
			errReset, io.EOF, io.ErrUnexpectedEOF, syscall.EPIPE, driver.ErrBadConn, context.DeadlineExceeded,
			pg("08000"), pg("08003"), pg("08006"), pg("08007"), pg("40003"), pg("57P01"), pg("57P02"),
			pg("57014"), pg("25P03"), &pgError{"08P01", "FATAL"}, my(1053), my(1927), my(1969), lite(9),
			errors.New("invalid connection"), errors.New("conn closed"), &pgconnError{false, errReset},
			errors.Join(errRefused, errReset), errors.Join(errReset, errDeadlock),
		}},
		"server in trouble": {resilience.Failure, false, false, []error{
			pg("53100"), pg("58030"), pg("XX001"), my(1021), lite(13), lite(266),
			resiliencesql.ErrOutcomeUnknown, errors.Join(errRefused, resiliencesql.ErrOutcomeUnknown),
		}},
		"cancelled": {resilience.Inconclusive, false, false, []error{context.Canceled}},
		"bad request": {resilience.Ignored, false, false, []error{
			pg("23505"), pg("42601"), pg("22012"), pg("28P01"), pg("08P01"), pg("40002"), pg("25P02"),
			my(1062), my(1064), my(1153), lite(1), lite(2067), &ConnectError{err: pg("28P01")},
			fmt.Errorf("sql: Scan error on column index 0: %w", io.EOF),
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
