package resilience

import (
	"context"
	"fmt"

	"github.com/resilience/resilience/internal/nested"
)

// invokeOrAbandon runs the function on a new goroutine, and waits for it until
// s.abandon ends. It returns a nil attempt if it gave up waiting.
func invokeOrAbandon(ctx context.Context, c *call, s *scope) (*attempt, error) {
	running := c.beginGoroutine(s.branch)
	// If the function has made a write of its own, a retry must not repeat it.
	watched, writes := nested.WatchWrites(ctx)
	// Unbuffered, so that exactly one side ends up owning the result.
	ended, gone := make(chan ending), make(chan struct{})
	var r Result
	go guard(func() { r.attempt, r.Err = c.invokeThrough(watched, s.standIn) }, func(p *PanicError) {
		select {
		case ended <- ending{r, p}:
		case <-gone:
			cleanUpLate(ctx, s, p, func() {
				defer running.finish()
				c.discardUnkept(r.attempt)
			})
		}
	})

	limit := s.abandon
	select {
	case e := <-ended:
		running.finish()
		r := e.resume()
		c.keep(ctx, s.branch, r.attempt)
		return r.attempt, r.Err
	case <-limit.Done():
		close(gone)
	}
	// Done closes a moment before the contexts derived from limit are cancelled,
	// and the policies further in are about to check theirs. Cause takes the lock
	// under which that happens, and so waits for it.
	_ = context.Cause(limit)
	err := fmt.Errorf("resilience: attempt abandoned: %w", limit.Err())
	if c.notIdempotent.Load() || writes.Any() {
		err = fmt.Errorf("%w: attempt abandoned: %w", ErrOutcomeUnknown, limit.Err())
	}
	return nil, wrapper{err}
}
