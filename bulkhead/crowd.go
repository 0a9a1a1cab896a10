package bulkhead

import "time"

// lasting is how long a queue must stand to be taken for an overload. With less,
// a burst's waits are cut short. With more, short deadlines starve for longer.
const lasting = 2 * time.Second

// A crowd is what is known of one priority's waiters since there were last none.
//
// In an overload a first-come, first-served queue grows until even the longest
// waits run out, so a call with a short deadline never reaches its head. Once
// waits of some length are running out anyway, they are cut to the shortest wait
// among the callers. That shortens the queue, and as many calls are served.
type crowd struct {
	since    time.Time
	shortest time.Duration // of their waits
	exceeded time.Duration // the longest wait that ran out after the queue had lasted
}

// join returns how long a newcomer with the given patience may wait.
func (c *crowd) join(now time.Time, patience time.Duration) time.Duration {
	if c.since.IsZero() {
		*c = crowd{since: now, shortest: patience}
	}
	c.shortest = min(c.shortest, patience)
	if patience-patience/10 <= c.exceeded { // equal timeouts leave slightly unequal times
		return c.shortest
	}
	return patience
}

// giveUp records that a waiter's time ran out.
func (c *crowd) giveUp(now time.Time, patience time.Duration) {
	if now.Sub(c.since) >= lasting {
		c.exceeded = max(c.exceeded, patience)
	}
}
