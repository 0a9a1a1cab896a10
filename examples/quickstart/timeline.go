package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

// A timeline prints what happens, and when.
type timeline struct {
	start time.Time
	busy  atomic.Bool // under traffic, only the circuit's changes are printed
	open  atomic.Bool // the circuit has opened, and not yet closed

	mu  sync.Mutex
	out io.Writer
}

func (t *timeline) printf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "%6.2fs  %s\n", time.Since(t.start).Seconds(), fmt.Sprintf(format, args...))
}

func (t *timeline) heading(text string) {
	fmt.Fprintln(t.out)
	t.printf("%s", text)
}

func (t *timeline) result(greeting string, err error) {
	if err != nil {
		t.printf("  call failed: %v", err)
	} else {
		t.printf("  call ok: %s", greeting)
	}
}

// traffic makes 50 calls over a second, and prints how they ended.
func (t *timeline) traffic(call func() (string, error)) {
	t.busy.Store(true)
	defer t.busy.Store(false)
	var served, failed, rejected atomic.Int32
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() {
			switch _, err := call(); {
			case err == nil:
				served.Add(1)
			case errors.Is(err, circuit.ErrOpen):
				rejected.Add(1)
			default:
				failed.Add(1)
			}
		})
		time.Sleep(20 * time.Millisecond)
	}
	calls.Wait()
	t.printf("  50 calls: %d served, %d failed, %d rejected at once", served.Load(), failed.Load(), rejected.Load())
}

// Observe implements [resilience.Observer].
func (t *timeline) Observe(_ context.Context, e resilience.Event) {
	if e.Name == circuit.EventOpened || e.Name == circuit.EventClosed {
		t.open.Store(e.Name == circuit.EventOpened)
	}
	if t.busy.Load() && (!strings.HasPrefix(e.Name, "circuit.") || e.Name == circuit.EventRejected) {
		return
	}
	words := []string{e.Name}
	for _, a := range e.Attrs {
		if a.Value.Kind() == slog.KindDuration {
			a = slog.Duration(a.Key, a.Value.Duration().Round(time.Millisecond))
		}
		words = append(words, a.String())
	}
	t.printf("    %s", strings.Join(words, " "))
}
