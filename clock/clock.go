// Package clock lets a test control the time that policies see.
//
// A clock governs a breaker's windows and cooldowns, and a retry's sleeps and
// budget. It does not govern context deadlines, which are always real time:
// test timeouts with [testing/synctest], where [System] is already virtual and
// no [Fake] is needed.
package clock

import (
	"context"
	"time"
)

// A Clock tells the time and waits. It must be safe for concurrent use.
type Clock interface {
	Now() time.Time
	// Sleep returns nil after d, or ctx's error as soon as ctx is done.
	Sleep(ctx context.Context, d time.Duration) error
}

// System returns the clock of package time.
func System() Clock { return system{} }

type system struct{}

func (system) Now() time.Time { return time.Now() }

func (system) Sleep(ctx context.Context, d time.Duration) error {
	if err := ctx.Err(); err != nil || d <= 0 {
		return err
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
