package sim

import (
	"context"
	"errors"

	"github.com/resilience/resilience"
)

// A Guard calls fn through the policies under test, of any library.
type Guard func(ctx context.Context, fn func(context.Context) error) error

// Policies returns the guard that runs policies, the first outermost.
func Policies(policies ...resilience.Policy) Guard {
	return func(ctx context.Context, fn func(context.Context) error) error {
		return resilience.Do(ctx, fn, policies...)
	}
}

// Calling returns g in a service that calls another, which has the guard inner.
// As over a network, the context gets there, and only the text of an error gets
// back.
func (g Guard) Calling(inner Guard) Guard {
	return func(ctx context.Context, fn func(context.Context) error) error {
		return g(ctx, func(ctx context.Context) error {
			if err := inner(ctx, fn); err != nil {
				return errors.New(err.Error())
			}
			return nil
		})
	}
}
