package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/timeout"
)

var (
	errNilFunc = errors.New("cache: the function is nil")
	errBadKey  = errors.New("cache: the key does not equal itself, so it could not be found again")
)

// A Cache keeps the last good value of each key. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	config
	pipeline *resilience.Pipeline // what a Get runs through unless its value is fresh
	bound    *timeout.Timeout     // of each fetch
	err      error

	mu      sync.Mutex
	store   store[K, V]
	fetches map[K]*fetch[V] // those that callers may join, and whose result is stored
}

// An Entry is a value and what is known of its freshness.
type Entry[V any] struct {
	Value V
	// Age is the time since the value was fetched.
	Age time.Duration
	// Stale is true if the value is past its TTL, and stands in for a fetch
	// that failed or is still running.
	Stale bool
	// Cause is why a stale value was not refreshed: the error of the key's
	// latest fetch. It is nil if none has failed.
	Cause error
}

// New returns an empty cache. Without [WithTTL] or [WithStaleIfError] it keeps
// nothing, and only lets concurrent callers share a fetch.
func New[K comparable, V any](opts ...Option) *Cache[K, V] {
	c := &Cache[K, V]{config: newConfig(opts), fetches: make(map[K]*fetch[V])}
	c.store.init(c.maxEntries)
	c.bound = timeout.New(c.fetchTimeout, timeout.WithAbandon())
	if c.err = check.Err("cache", &c.problems); c.err == nil {
		c.pipeline, c.err = c.assemble()
	}
	return c
}

// Err reports bad options. If there are any, every call is rejected.
func (c *Cache[K, V]) Err() error { return c.err }

// Get returns the value of key: the stored one if it is fresh, or else what fn
// returns through the policies, or a stale one with a nil error if that fails.
// Only what fn returned is stored, never the stand-in of a fallback policy.
//
// Fn runs on another goroutine, with ctx's values but not its deadline, and may
// outlive the Get that started it. So it must not write to the caller's
// variables, nor Get its own key. Its context is cancelled when the last caller
// has left, unless it is a refresh under [WithStaleIfSlow]. If it panics, every
// caller that is waiting panics with a [*resilience.PanicError].
//
// Once a fetch is 4s old and a caller has given up on it, the next Get also calls
// its own fn, and the first answer serves all. That is repeated each time the fetch's
// age doubles, unless fn is [resilience.NotIdempotent] or has made a call that is.
func (c *Cache[K, V]) Get(ctx context.Context, key K, fn func(context.Context) (V, error), policies ...resilience.Policy) (V, error) {
	e, err := c.GetEntry(ctx, key, fn, policies...)
	return e.Value, err
}

// GetEntry is [Cache.Get] for a caller who needs to know whether the value is
// stale, and its age.
func (c *Cache[K, V]) GetEntry(ctx context.Context, key K, fn func(context.Context) (V, error), policies ...resilience.Policy) (Entry[V], error) {
	switch {
	case ctx.Err() != nil:
		return Entry[V]{}, ctx.Err()
	case c.err != nil:
		return Entry[V]{}, resilience.Reject(c.err).Err
	case fn == nil:
		return Entry[V]{}, resilience.Reject(errNilFunc).Err
	case !check.SelfEqual(key):
		return Entry[V]{}, resilience.Reject(errBadKey).Err
	}
	if e, ok := c.stored(key); ok && !e.Stale {
		return e, nil
	}
	// The caller is a policy so that it can emit events and report the fetch's
	// verdict. It supplies the result itself, and this function never runs.
	unused := func(context.Context) (Entry[V], error) { return Entry[V]{}, nil }
	return resilience.Execute(ctx, unused, c.pipeline, &caller[K, V]{c, key, fn, slices.Clone(policies)})
}

// Forget drops the value of key, as after a write. A fetch that has begun still
// answers the callers who are waiting for it, but its value is not stored and
// later callers do not join it.
func (c *Cache[K, V]) Forget(key K) {
	if !check.SelfEqual(key) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.drop(key)
	if f := c.fetches[key]; f != nil {
		delete(c.fetches, key)
		f.refresh = false
		c.cancelIfUnwanted(key, f)
	}
}

// stored returns the entry of key if it is young enough to be served, fresh or stale.
func (c *Cache[K, V]) stored(key K) (Entry[V], bool) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookUp(key, now)
}

// lookUp is stored for a caller who holds c.mu.
func (c *Cache[K, V]) lookUp(key K, now time.Time) (Entry[V], bool) {
	it := c.store.use(key)
	if it == nil {
		return Entry[V]{}, false
	}
	switch age := max(0, now.Sub(it.fetched)); {
	case age < c.ttl:
		return Entry[V]{Value: it.value, Age: age}, true
	case !c.tooOld(age):
		return Entry[V]{Value: it.value, Age: age, Stale: true, Cause: it.failure}, true
	}
	c.store.drop(key)
	return Entry[V]{}, false
}

// tooOld reports whether a value of that age can no longer be served. It
// subtracts because the sum of the two options may overflow.
func (c *config) tooOld(age time.Duration) bool {
	return age >= c.ttl && (c.staleIfError == 0 || age-c.ttl > c.staleIfError)
}
