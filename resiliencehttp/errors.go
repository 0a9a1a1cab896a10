package resiliencehttp

import (
	"context"
	"errors"

	"github.com/resilience/resilience/internal/errs"
)

var (
	errNilURL        = errors.New("resiliencehttp: the request has no URL")
	errBodySpent     = errors.New("resiliencehttp: the request's body is spent, and it has no GetBody")
	errNoBody        = errors.New("resiliencehttp: the request's GetBody returned no body")
	errBaseSilent    = errors.New("resiliencehttp: the base transport returned neither a response nor an error")
	errNoResponse    = errors.New("a policy returned neither a response nor an error")
	errRequestIsOver = errors.New("resiliencehttp: the request has already returned")
)

// describe begins a message about a request, with the parts that hold no secret.
func describe(method, host string) string { return "resiliencehttp: " + method + " " + host + ": " }

// A rewordedError is err with another message.
type rewordedError struct {
	message string
	err     error
}

func (e *rewordedError) Error() string { return e.message }
func (e *rewordedError) Unwrap() error { return e.err }
func (e *rewordedError) Timeout() bool { return errs.Timeout(e.err) }

// withDeadlineCause makes HTTP/2, which reports only that ctx ended, say which
// timeout ended it, as HTTP/1 does.
func withDeadlineCause(ctx context.Context, err error) error {
	if err != ctx.Err() { //nolint:errorlint // an error that wraps it has more to say
		return err
	}
	if cause := context.Cause(ctx); errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return err
}
