package cache

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/nested"
)

// A caller is one Get that found no fresh value.
type caller[K comparable, V any] struct {
	cache    *Cache[K, V]
	key      K
	fn       func(context.Context) (V, error)
	policies []resilience.Policy
}

// Run waits for the key's fetch, and supplies its result or the stale value.
// The verdict stays the fetch's, so telemetry sees how the dependency fared.
func (w *caller[K, V]) Run(ctx context.Context, next resilience.Next) resilience.Result {
	supply := func(r resilience.Result, e Entry[V], err error) resilience.Result {
		return resilience.Supply(ctx, next, r, func(context.Context) (Entry[V], error) { return e, err })
	}
	// Without waiting for a fetch, the verdict is that of the key's latest one.
	supplyStored := func(e Entry[V]) resilience.Result {
		latest := resilience.Result{Err: e.Cause}
		return supply(latest.WithVerdict(latest.Verdict()), e, nil)
	}
	f, e, slowOK := w.join(ctx)
	if f == nil {
		return supplyStored(e)
	}
	if slowOK && !f.wait(ctx, w.cache.slowAfter) && ctx.Err() == nil {
		// The entry may have been forgotten, or grown too old, during the wait.
		if w.cache.slowAfter > 0 {
			e, slowOK = w.cache.stored(w.key)
		}
		if slowOK && w.leave(ctx, f) {
			w.reportStale(ctx, next, e, reasonSlow)
			return supplyStored(e)
		}
	}
	select {
	case <-f.done:
	case <-ctx.Done():
	}

	r, value, replaceable := resilience.Reject(ctx.Err()), *new(V), false
	if w.leave(ctx, f) {
		// An enclosing call's timeout is a failure, not a caller who left.
		replaceable = !next.CallerLeft() && errors.Is(ctx.Err(), context.DeadlineExceeded)
		r.Err = ctx.Err()
	} else {
		f.resumePanic()
		if f.gaveUp {
			resilience.GiveUp(ctx)
		}
		r, value, replaceable = f.result, f.value, f.replaceable
	}
	if replaceable {
		if e, ok := w.cache.stored(w.key); ok {
			if e.Stale {
				e.Cause = r.Err
			}
			w.reportStale(ctx, next, e, reasonFailed)
			return supply(r, e, nil)
		}
	}
	return supply(r, Entry[V]{Value: value}, r.Err)
}

// join makes w a waiter of the key's fetch, which it starts if there is none.
// It also returns the stored entry, and whether that may be served if the fetch
// is slow. The fetch is nil if another has just left a fresh value.
func (w *caller[K, V]) join(ctx context.Context) (f *fetch[V], e Entry[V], slowOK bool) {
	c := w.cache
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	e, found := c.lookUp(w.key, now)
	if found && !e.Stale {
		return nil, e, false
	}
	if f = c.fetches[w.key]; f == nil {
		f = &fetch[V]{started: now, done: make(chan struct{}), backupAge: backupAfter}
		c.fetches[w.key] = f
		w.start(ctx, f)
	} else if age := now.Sub(f.started); f.deserted && age >= f.backupAge && !slices.ContainsFunc(f.writes, (*nested.Writes).Any) {
		f.backupAge = 2 * age
		w.start(ctx, f)
	}
	slowOK = found && c.staleIfSlow
	f.waiters++
	f.refresh = f.refresh || slowOK
	return f, e, slowOK
}

// leave stops waiting for f, unless it has ended: its result, which may be a
// panic that nobody else would see, is then the caller's.
func (w *caller[K, V]) leave(ctx context.Context, f *fetch[V]) (left bool) {
	c, gaveUp := w.cache, ctx.Err() != nil
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.ended() {
		return false
	}
	f.waiters--
	f.deserted = f.deserted || gaveUp
	c.cancelIfUnwanted(w.key, f)
	return true
}

// wait reports whether f ended within d, and before ctx did.
func (f *fetch[V]) wait(ctx context.Context, d time.Duration) bool {
	if d == 0 {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-f.done:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// resumePanic continues a panic or runtime.Goexit of f on this goroutine.
func (f *fetch[V]) resumePanic() {
	switch {
	case f.panicked == nil:
	case f.panicked.Value == nil:
		runtime.Goexit()
	default:
		panic(f.panicked)
	}
}
