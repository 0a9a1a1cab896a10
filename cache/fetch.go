package cache

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/nested"
)

// backupAfter is the least age at which a fetch gets a backup. If it is shorter, a
// slow dependency gets more calls. If it is longer, one hung call fails its key for longer.
const backupAfter = 4 * time.Second

// A fetch is the call through the policies that the callers of a key share.
//
// Callers who overlap keep a hung fetch alive, though each gives up on it. So once
// one has, a later caller starts a backup call beside it, and another each time
// that the fetch's age doubles. The first call goes on, as it may only be slow.
// There is no backup once a call has made a write that must not be repeated.
type fetch[V any] struct {
	started time.Time
	done    chan struct{} // closed under Cache.mu

	// Guarded by Cache.mu.
	cancels   []context.CancelFunc // one for each call
	writes    []*nested.Writes     // likewise
	waiters   int
	refresh   bool          // it goes on when nobody waits
	deserted  bool          // a caller has given up on it
	backupAge time.Duration // at which the next backup is due

	outcome[V] // set before done is closed
}

func (f *fetch[V]) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *fetch[V]) cancel() {
	for _, cancel := range f.cancels {
		cancel()
	}
}

// ifIdempotent keeps a backup from running a function that is not safe to run twice.
// It is listed last, since a keyed set declares that only when the call reaches it.
var ifIdempotent = resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
	if !next.Idempotent() {
		return resilience.Reject(errors.New("cache: the function is already running"))
	}
	return next.Run(ctx)
})

// start begins f's first call, or a backup, with w's function. The caller holds Cache.mu.
func (w *caller[K, V]) start(ctx context.Context, f *fetch[V]) {
	c, backup := w.cache, len(f.cancels) > 0
	policies := slices.Concat([]resilience.Policy{c.bound}, w.policies)
	if backup {
		policies = append(policies, ifIdempotent)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ctx, writes := nested.WatchWrites(ctx)
	f.cancels, f.writes = append(f.cancels, cancel), append(f.writes, writes)
	go func() {
		var o outcome[V]
		returned := false
		defer func() {
			if !returned {
				o.panicked = asPanicError(recover())
			} else if backup && o.result.Kind() != resilience.KindAnswer {
				return // the first call may yet succeed
			}
			if waiters := c.finish(w.key, f, o); waiters == 0 && o.panicked != nil {
				cmp.Or(c.logger, slog.Default()).ErrorContext(ctx, "a fetch panicked after its callers had gone",
					"event", resilience.EventLatePanic, "pipeline", c.name, "error", o.panicked)
			}
		}()
		o = run(ctx, w.fn, policies)
		returned = true
	}()
}

// finish ends f with o, unless another of its calls has. It stores what was found,
// unless the key was forgotten or every caller left. It returns how many callers get o.
func (c *Cache[K, V]) finish(key K, f *fetch[V], o outcome[V]) (waiters int) {
	now, answered := time.Now(), o.result.Kind() == resilience.KindAnswer
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.ended() {
		return 0
	}
	f.outcome = o
	close(f.done)
	f.cancel()
	if c.fetches[key] != f {
		return f.waiters
	}
	delete(c.fetches, key)
	switch {
	case o.panicked != nil:
		c.store.fail(key, o.panicked)
	case o.fetched != nil:
		if c.ttl > 0 || c.staleIfError > 0 {
			c.store.put(key, *o.fetched, now)
		}
	case answered: // such as not found
		c.store.drop(key)
	case o.result.Err != nil:
		c.store.fail(key, o.result.Err)
	}
	return f.waiters
}

// cancelIfUnwanted ends a fetch that nobody waits for. It also takes it off the
// list, so that no later caller joins it and gets the cancellation. The caller
// holds c.mu.
func (c *Cache[K, V]) cancelIfUnwanted(key K, f *fetch[V]) {
	if f.waiters > 0 || f.refresh {
		return
	}
	if c.fetches[key] == f {
		delete(c.fetches, key)
	}
	f.cancel()
}

// asPanicError takes what recover returned, which is nil after runtime.Goexit.
func asPanicError(recovered any) *resilience.PanicError {
	if p, ok := recovered.(*resilience.PanicError); ok {
		return p
	}
	return &resilience.PanicError{Value: recovered, Stack: debug.Stack()}
}
