package sim

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// A Server is a kind of dependency: it decides what happens when a [Load] has
// more attempts in progress than its stage has Workers.
type Server uint8

const (
	// Queueing keeps them in a first-in, first-out queue. As most servers do, the
	// workers go on with an attempt whose caller has left.
	Queueing Server = iota
	// Refusing fails them at once.
	Refusing
	// Sharing runs all n of them, each at Workers/n of full speed, as shared cores
	// do. A caller who leaves frees its share.
	Sharing
	// Thrashing is Sharing that loses capacity: it has half left at three times Workers.
	Thrashing
	// Batching runs all n of them, and each takes 1 + n/Workers times as long. So
	// it slows down from the first attempt on, while its throughput still rises.
	Batching
)

func (s Server) String() string {
	return [...]string{"queueing", "refusing", "sharing", "thrashing", "batching"}[s]
}

// speed is the share of full speed at which each of n attempts runs, on a server with no queue.
func (s Server) speed(n float64, stage Stage) float64 {
	workers := float64(stage.Workers)
	switch {
	case stage.Paused:
		return 0
	case workers == 0 || n <= workers && s != Batching:
		return 1
	case s == Batching:
		return 1 / (1 + n/workers)
	case s == Thrashing:
		return workers / n / (1 + (n-workers)/(2*workers))
	}
	return workers / n
}

// A dependency works on an attempt, and returns when it is done or ctx ends.
type dependency interface {
	serve(ctx context.Context, work time.Duration) error
}

// newDependency starts l's first stage.
func newDependency(l Load) dependency {
	if l.Server == Queueing || l.Server == Refusing {
		return &workers{Load: l, start: time.Now()}
	}
	c := &cores{Load: l, start: time.Now()}
	c.timer = time.AfterFunc(0, func() { c.update(func() {}) })
	for _, s := range l.Stages {
		time.AfterFunc(s.From, func() { c.update(func() {}) })
	}
	return c
}

// workers is a dependency that runs each attempt at full speed, or not yet.
type workers struct {
	Load
	start time.Time

	mu     sync.Mutex
	freeAt []time.Duration // when each worker will have done all that it was given
}

func (w *workers) serve(ctx context.Context, work time.Duration) error {
	now := time.Since(w.start)
	end, ok := w.assign(now, work)
	if !ok {
		return errUnavailable
	}
	return replyAfter(ctx, end-now, nil)
}

// assign gives an attempt to the worker that can start it first, and returns
// when it will end. A worker that a later stage removes or pauses first finishes
// the attempt that it is on.
func (w *workers) assign(now, work time.Duration) (end time.Duration, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, s := range w.Stages {
		last := i == len(w.Stages)-1
		if s.Paused || !last && w.Stages[i+1].From <= now {
			continue
		}
		start := max(now, s.From)
		if s.Workers == 0 {
			return start + work, true
		}
		w.freeAt = append(w.freeAt, make([]time.Duration, max(0, s.Workers-len(w.freeAt)))...)
		first := slices.Index(w.freeAt, slices.Min(w.freeAt[:s.Workers]))
		if w.Server == Refusing && w.freeAt[first] > start {
			return 0, false
		}
		if start = max(start, w.freeAt[first]); last || start < w.Stages[i+1].From {
			w.freeAt[first] = start + work
			return start + work, true
		}
	}
	return 0, false // the last stage is paused
}

// cores is a dependency that runs all its attempts at once, equally fast. So one
// number, the progress, says how much work each has had.
type cores struct {
	Load
	start time.Time
	timer *time.Timer // for the end of the first job

	mu       sync.Mutex
	jobs     []*job // in the order in which they will end
	progress time.Duration
	speed    float64
	updated  time.Duration
}

type job struct {
	endsAt time.Duration // the progress at which it is done
	done   chan struct{}
}

func (c *cores) serve(ctx context.Context, work time.Duration) error {
	j := &job{done: make(chan struct{})}
	c.update(func() {
		j.endsAt = c.progress + work
		i, _ := slices.BinarySearchFunc(c.jobs, j, func(a, b *job) int { return cmp.Compare(a.endsAt, b.endsAt) })
		c.jobs = slices.Insert(c.jobs, i, j)
	})
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		c.update(func() { c.jobs = slices.DeleteFunc(c.jobs, func(other *job) bool { return other == j }) })
		return ctx.Err()
	}
}

// update brings the progress up to date, applies a change to the jobs, ends
// those that are done, and sets the speed of the rest.
func (c *cores) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.start)
	c.progress += time.Duration(c.speed * float64(now-c.updated))
	c.updated = now
	change()
	for len(c.jobs) > 0 && c.jobs[0].endsAt <= c.progress {
		close(c.jobs[0].done)
		c.jobs = c.jobs[1:]
	}
	c.speed = c.Server.speed(float64(len(c.jobs)), c.StageAt(now))
	if len(c.jobs) > 0 && c.speed > 0 {
		// The extra nanosecond of work makes up for rounding down.
		c.timer.Reset(time.Duration(float64(c.jobs[0].endsAt-c.progress+1) / c.speed))
	}
}
