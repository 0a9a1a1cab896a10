package proof_test

import (
	"context"
	"iter"
	"runtime"
	"time"

	"github.com/resilience/resilience"
)

// streamEndings are what may follow a stream's first item.
var streamEndings = []string{"end", "break", "panic", "goexit", "reader stops", "reader cancels", "reader panics", "reader exits"}

// open is a stream whose first item is an attempt like any other. A second item
// follows, and then the call's planned ending.
func (w *world) open(ctx context.Context) iter.Seq2[*attempt, error] {
	return func(yield func(*attempt, error) bool) {
		a := w.begin(ctx, false)
		w.locked(func() { a.sourceOpen = true })
		defer w.locked(func() { w.checkLimits(); a.sourceOpen = false })
		if v, err := w.perform(a, a.act); !yield(v, err) || err != nil {
			return
		}

		rest, done := a.call.Rest, ctx.Done()
		if rest.Deaf {
			done = nil
		}
		select {
		case <-time.After(rest.Takes):
		case <-done:
			return // silently, which must not pass for the end of the stream
		}
		switch rest.Then {
		case "break":
			yield(nil, a)
		case "panic":
			w.locked(func() { a.panicked = true })
			panic(errPlanned)
		case "goexit":
			w.locked(func() { a.panicked = true })
			runtime.Goexit()
		default:
			yield(a, nil)
		}
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// read ranges over a stream, and checks what the reader sees.
func (w *world) read(c *call, policies policies) {
	var first *attempt
	items, failed := 0, false
	for v, err := range resilience.Stream(c.ctx, w.open, policies...) {
		w.require(!failed, "a stream went on after its error")
		failed = err != nil
		if items++; items > 1 {
			w.require(failed || v == first, "a stream had items from two attempts")
			continue
		}
		first = v
		w.checkResult(c, v, err)
		if failed {
			continue
		}
		time.Sleep(3 * ms) // longer than some timeouts, and no silence
		w.locked(w.checkLimits)
		switch c.Rest.Then {
		case "reader stops":
			return
		case "reader cancels":
			c.cancel()
		case "reader panics", "reader exits":
			w.blown.Store(true) // it is no panic of an attempt's, which checkCall counts
			if c.Rest.Then == "reader exits" {
				runtime.Goexit()
			}
			panic(errPlanned)
		}
	}
	if supplied := first == nil || !w.ranFunction(c, first); !supplied && !has(w.Policies, "keep") {
		w.require(items > 1, "a stream was cut short with no error")
	}
}

func (w *world) ranFunction(c *call, a *attempt) (ran bool) {
	w.locked(func() {
		for _, run := range c.runs {
			ran = ran || run == a
		}
	})
	return ran
}
