package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/resilience/resilience"
)

// ErrStalled matches the error of a batch that ran out of [WithPatience]. The last
// error of an item matches too.
var ErrStalled = errors.New("batch: stalled")

// ErrUnfinished matches the error of an item that would have run, or run again, if
// the batch had not stopped. It is safe to put in another batch.
var ErrUnfinished = errors.New("batch: stopped before the item was finished")

// stalled is permanent so that an enclosing retry does not repeat the whole batch.
func stalled(patience time.Duration, last error) error {
	return resilience.Permanent(withLast(fmt.Errorf("%w: no item was answered for %v", ErrStalled, patience), last))
}

func unfinished(ended, last error) error {
	return withLast(fmt.Errorf("%w: %w", ErrUnfinished, ended), last)
}

func withLast(err, last error) error {
	if last == nil {
		return err
	}
	return fmt.Errorf("%w; last error: %w", err, last)
}

// whyEnded returns an error that matches both ctx's error and its cause.
func whyEnded(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return context.Cause(ctx)
}

// An Error says which items of a [Map] failed. It matches each of their errors, and
// the reason why the batch stopped, if it did.
type Error struct {
	// Items has the error of each item at its index, or nil if it succeeded.
	Items []error

	stopped error
}

// Error counts the failed items, and gives the error of the first.
func (e *Error) Error() string {
	failed, first := 0, ""
	for i, err := range e.Items {
		if err == nil {
			continue
		}
		if failed++; failed == 1 {
			first = fmt.Sprintf("; item %d: %v", i, err)
		}
	}
	if e.stopped != nil {
		first += "; stopped by: " + e.stopped.Error()
	}
	return fmt.Sprintf("batch: %d of %d items failed%s", failed, len(e.Items), first)
}

// Unwrap returns the errors that e matches.
func (e *Error) Unwrap() []error {
	return slices.DeleteFunc(append([]error{e.stopped}, e.Items...), func(err error) bool { return err == nil })
}
