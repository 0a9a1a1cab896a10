package resilience

import (
	"context"
	"errors"
	"reflect"

	"github.com/resilience/resilience/internal/nested"
)

var errCalledTwice = errors.New("resilience: a stand-in called the function twice")

// nest returns outer around inner. Either may be nil.
func nest(outer, inner standIn) standIn {
	switch {
	case outer == nil:
		return inner
	case inner == nil:
		return outer
	}
	return func(ctx context.Context, fn func(context.Context) error) error {
		return outer(ctx, func(ctx context.Context) error { return inner(ctx, fn) })
	}
}

// invokeThrough calls the function, by way of in unless that is nil.
func (c *call) invokeThrough(ctx context.Context, in standIn) (*attempt, error) {
	if in == nil {
		return c.typed.invoke(ctx)
	}
	return c.invokeStandIn(ctx, in)
}

// invokeStandIn returns the function's attempt if the stand-in passed on its
// result, and otherwise a blank one.
func (c *call) invokeStandIn(ctx context.Context, in standIn) (result *attempt, err error) {
	var called bool
	var own *attempt
	var ownErr, handed error  // the function's error, and what the stand-in got for it
	var writes *nested.Writes // that the function made itself
	defer func() {            // deferred, in case the stand-in panics after the function ran
		if own != result {
			c.discardUnkept(own)
		}
	}()
	err = in(ctx, func(ctx context.Context) error {
		if called {
			return Reject(errCalledTwice).Err
		}
		called = true
		ctx, writes = nested.WatchWrites(ctx)
		own, ownErr = c.typed.invoke(ctx)
		handed = recognisable(ownErr)
		return handed
	})
	switch {
	case own == nil: // the function did not run
	case err == nil:
		return own, nil
	case err == handed: //nolint:errorlint // passed on untouched
		return own, ownErr
	case errors.Is(err, handed):
		return own, err
	case c.notIdempotent.Load() || writes.Any():
		err = outcomeUnknown(err)
	}
	return c.typed.blank(), err
}

// recognisable returns err in a form that errors.Is can find again, which it
// cannot do for an error of a slice or map type.
func recognisable(err error) error {
	if err == nil || reflect.ValueOf(err).Comparable() {
		return err
	}
	return &wrapper{err}
}
