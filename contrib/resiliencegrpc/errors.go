package resiliencegrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
)

type hasStatus interface {
	error
	GRPCStatus() *status.Status
}

// A statusError gives err a status. Plain wrapping would not do: package status
// replaces the message of a status that it has to unwrap.
type statusError struct {
	err    error
	status *status.Status
}

func (e *statusError) Error() string              { return e.err.Error() }
func (e *statusError) Unwrap() error              { return e.err }
func (e *statusError) GRPCStatus() *status.Status { return e.status }

func (e *statusError) Timeout() bool {
	var t interface{ Timeout() bool }
	return e.status.Code() == codes.DeadlineExceeded || errors.As(e.err, &t) && t.Timeout()
}

// An attemptError takes an attempt's error through the policies, with the rest
// of what the verdict depends on.
type attemptError struct {
	statusError
	pushback   []string
	unanswered bool // the client made it up: nothing came from a server
}

// ErrorType names the error for telemetry: "grpc." and the code.
func (e *attemptError) ErrorType() string { return "grpc." + e.status.Code().String() }

// attemptFailed takes what a client received, or nil on a server.
func attemptFailed(err error, received *outputs) error {
	if err == nil {
		return nil
	}
	e := &attemptError{statusError: statusError{err, statusOf(err)}}
	if received != nil {
		e.pushback, e.unanswered = received.trailer[pushbackKey], len(received.header)+len(received.trailer) == 0
	}
	return e
}

// asAttempt reports whether err is an attempt's, untouched by the policies.
func asAttempt(err error) (*attemptError, bool) {
	a, ok := err.(*attemptError) //nolint:errorlint // one that is wrapped has been touched
	return a, ok
}

// withStatus returns err with a status, and as the attempt gave it if possible.
func withStatus(err error) error {
	if a, ok := asAttempt(err); ok {
		err = a.err
	}
	if err == nil || ownStatus(err) != nil {
		return err
	}
	return &statusError{err, statusOf(err)}
}

// ownStatus returns the status of err itself, or nil. OK is no status for an error.
func ownStatus(err error) *status.Status {
	if e, ok := err.(hasStatus); ok && e.GRPCStatus().Code() != codes.OK { //nolint:errorlint // statusOf looks further in
		return e.GRPCStatus()
	}
	return nil
}

// statusOf returns the status for a non-nil err. A server's stands, unless the
// call was cut short.
func statusOf(err error) *status.Status {
	if st := ownStatus(err); st != nil {
		return st
	}
	inner, _ := errors.AsType[hasStatus](err)
	servers := ownStatus(inner)

	code := codes.Unknown
	switch {
	case errors.Is(err, resilience.ErrPolicyTimeout):
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	case servers != nil:
		return servers
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, bulkhead.ErrFull), errors.Is(err, ratelimit.ErrLimited), errors.Is(err, keyed.ErrFull):
		code = codes.ResourceExhausted
	case isRejection(err):
		code = codes.Unavailable
	}
	if servers == nil {
		return status.New(code, err.Error())
	}
	// Not err's text: a handler's error may say more than it lets its status say.
	p := servers.Proto()
	p.Code, p.Message = int32(code), "resiliencegrpc: cut short: "+p.GetMessage()
	return status.FromProto(p)
}

func isRejection(err error) bool {
	return resilience.Result{Err: err}.Verdict().Outcome == resilience.Inconclusive
}
