package keyed

import (
	"cmp"
	"context"
	"sync"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

const (
	// EventEvicted reports a key that made way for a new one. Its attributes
	// are key, the one that went, and degraded.
	EventEvicted = "keyed.evicted"
	// EventRejected reports an [ErrFull]. Its attributes are key and max_keys.
	EventRejected = "keyed.rejected"
)

// A Set is a policy that runs each call through the policy of its key. It is
// safe for concurrent use.
//
// Events from that policy and from those further in carry the attribute key. If
// keys are secret, give K a method LogValue, as in [log/slog.LogValuer]. Errors
// never include the key.
type Set[K comparable] struct {
	err       error
	announcer resilience.Announcer

	mu        sync.Mutex
	maxKeys   int
	newPolicy func(K) resilience.Policy
	entries   map[K]*entry[K]
	idle      [classes]queue[K] // the entries with no call in flight
	ended     uint64            // counts the times that a key fell idle, to order them
}

type config struct {
	maxKeys  int
	problems check.Problems
}

// An Option configures a [Set]. A nil Option does nothing.
type Option func(*config)

var defaults = config{maxKeys: 10_000}

// WithMaxKeys sets how many keys are kept. The default is 10,000, and n must be
// at least 1.
func WithMaxKeys(n int) Option {
	return func(c *config) {
		check.Require(&c.problems, n >= 1, "WithMaxKeys", n, "at least 1")
		c.maxKeys = n
	}
}

// New returns an empty Set. It calls newPolicy when a key is first used, and
// again if the key comes back after being evicted. Other calls with that key
// wait for it, so newPolicy must not make one itself.
//
// If newPolicy returns nil, or a policy with bad options, the call is rejected
// with an error that says so, and the next call tries again.
func New[K comparable](newPolicy func(key K) resilience.Policy, opts ...Option) *Set[K] {
	c := defaults
	check.NotNil(&c.problems, "New", newPolicy)
	check.Apply(&c, opts)
	s := &Set[K]{maxKeys: c.maxKeys, newPolicy: newPolicy, entries: make(map[K]*entry[K]), err: check.Err("keyed", &c.problems)}
	for c := range s.idle {
		s.idle[c].init()
	}
	return s
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (s *Set[K]) Err() error { return s.err }

// Reconfigure replaces the settings. Keys keep the policies that they have, so
// retune those through [Set.All]; newPolicy makes the policies of later keys, and
// nil keeps the function that s has. Keys past a lower limit are evicted at once,
// or if they are busy, when a later key arrives. With a bad option, here or in
// [New], it changes nothing.
func (s *Set[K]) Reconfigure(newPolicy func(key K) resilience.Policy, opts ...Option) error {
	c := defaults
	check.Apply(&c, opts)
	if err := cmp.Or(s.err, check.Err("keyed", &c.problems)); err != nil {
		return err
	}
	s.mu.Lock()
	s.maxKeys = c.maxKeys
	if newPolicy != nil {
		s.newPolicy = newPolicy
	}
	s.mu.Unlock()
	if s.evictIfOver() {
		s.rank(busy) // those that have recovered go before any degraded key
		s.trim()
	}
	return nil
}

// settings returns what Reconfigure may change.
func (s *Set[K]) settings() (newPolicy func(K) resilience.Policy, maxKeys int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newPolicy, s.maxKeys
}

// For returns a policy that runs calls through the policy of key. It looks the
// key up on each call, so it may be kept. A key that does not equal itself, such
// as NaN or an interface around a slice, has its calls rejected.
func (s *Set[K]) For(key K) resilience.Policy { return &bound[K]{s, key} }

type bound[K comparable] struct {
	set *Set[K]
	key K
}

func (b *bound[K]) Err() error { return b.set.err }

func (b *bound[K]) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return b.set.run(ctx, next, b.key)
}

type contextKey[K comparable] struct{ set *Set[K] }

// WithKey returns a context whose calls have the given key in s. Other Sets do
// not see it.
func (s *Set[K]) WithKey(ctx context.Context, key K) context.Context {
	return context.WithValue(ctx, contextKey[K]{s}, &key)
}

// Run implements [resilience.Policy], with the key from [Set.WithKey]. A call
// that has none is rejected.
func (s *Set[K]) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if key, ok := ctx.Value(contextKey[K]{s}).(*K); ok {
		return s.run(ctx, next, *key)
	}
	if s.err != nil {
		return resilience.Reject(s.err)
	}
	return resilience.Reject(errNoKey)
}

func (s *Set[K]) run(ctx context.Context, next resilience.Next, key K) resilience.Result {
	if s.err != nil {
		return resilience.Reject(s.err)
	}
	if !check.SelfEqual(key) {
		return resilience.Reject(errBadKey)
	}
	e, err := s.enter(ctx, next, key)
	if err != nil {
		return resilience.Reject(err)
	}
	return e.pipeline.Run(ctx, next)
}
