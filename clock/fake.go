package clock

import (
	"context"
	"sync"
	"time"
)

// A Fake is a [Clock] that moves only when told to. It is safe for concurrent
// use.
type Fake struct {
	mu       sync.Mutex
	now      time.Time
	sleepers map[chan struct{}]time.Time // closed at that time
	arrival  chan struct{}               // closed when a sleeper arrives; nil if nobody asked
}

// NewFake returns a clock that stands at start.
func NewFake(start time.Time) *Fake { return &Fake{now: start} }

// Now returns the time that the clock stands at.
func (f *Fake) Now() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.now
}

// Advance moves the clock by d and wakes the sleepers whose time has come.
// A negative d steps it back.
func (f *Fake) Advance(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.now = f.now.Add(d)
	for wake, at := range f.sleepers {
		if !at.After(f.now) {
			close(wake)
			delete(f.sleepers, wake)
		}
	}
}

// Sleep blocks until the clock has been advanced by d, or ctx is done.
func (f *Fake) Sleep(ctx context.Context, d time.Duration) error {
	if err := ctx.Err(); err != nil || d <= 0 {
		return err
	}
	wake := make(chan struct{})
	f.mu.Lock()
	if f.sleepers == nil {
		f.sleepers = make(map[chan struct{}]time.Time)
	}
	f.sleepers[wake] = f.now.Add(d)
	if f.arrival != nil {
		close(f.arrival)
		f.arrival = nil
	}
	f.mu.Unlock()

	select {
	case <-wake:
		return nil
	case <-ctx.Done():
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.sleepers, wake)
		return ctx.Err()
	}
}

// WaitForSleepers blocks until at least n goroutines are in [Fake.Sleep], or
// ctx is done. Call it before [Fake.Advance], which would otherwise race with
// the sleep that it is meant to end.
func (f *Fake) WaitForSleepers(ctx context.Context, n int) error {
	for {
		f.mu.Lock()
		if len(f.sleepers) >= n {
			f.mu.Unlock()
			return nil
		}
		if f.arrival == nil {
			f.arrival = make(chan struct{})
		}
		arrival := f.arrival
		f.mu.Unlock()

		select {
		case <-arrival:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
