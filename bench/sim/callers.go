package sim

import (
	"context"
	"sync"
	"time"
)

// callers runs each function on a goroutine, and reuses the goroutines: growing
// a new stack is a third of the cost of a simulated call.
type callers struct {
	idle    chan func()
	running sync.WaitGroup
}

func newCallers() *callers { return &callers{idle: make(chan func())} }

func (c *callers) start(f func()) {
	select {
	case c.idle <- f:
	default:
		c.running.Go(func() {
			f()
			for f := range c.idle {
				f()
			}
		})
	}
}

// wait returns when every function has. None may be started afterwards.
func (c *callers) wait() {
	close(c.idle)
	c.running.Wait()
	// Some libraries leave goroutines asleep, and virtual time stops with the run.
	time.Sleep(24 * time.Hour)
}

// replyAfter returns err after d, or the context's error if that ends first.
func replyAfter(ctx context.Context, d time.Duration, err error) error {
	select {
	case <-time.After(d):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
