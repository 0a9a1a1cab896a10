package testkit

import (
	"time"

	"github.com/resilience/resilience/clock"
)

// A CountingClock counts how often it is read, by one goroutine.
type CountingClock struct {
	clock.Clock
	Readings int
}

// Now implements [clock.Clock].
func (c *CountingClock) Now() time.Time {
	c.Readings++
	return c.Clock.Now()
}
