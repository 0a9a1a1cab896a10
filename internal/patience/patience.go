// Package patience decides how long a call may wait to be admitted.
package patience

import (
	"context"
	"time"
)

// Default is a second, or a quarter of the time left to ctx's deadline if that
// is less. A call admitted later would tend to time out, and make a healthy
// dependency look dead.
func Default(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return time.Second
	}
	return max(0, min(time.Second, time.Until(deadline)/4))
}
