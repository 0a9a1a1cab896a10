package resilienceconfig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

const (
	pollInterval = 250 * time.Millisecond
	// How many polls in a row must find the same contents before they are used.
	pollsToSettle       = 3
	pollsToSettleIfLess = 21
)

// Watch reloads the file at path whenever its contents change, until ctx ends.
// Run it on a goroutine of its own. A file that is bad, empty or missing is
// logged and reported by [Registry.Err], and the last good settings stay.
//
// It reads the file by name four times a second, so it follows editors that
// rename and Kubernetes' swap of a symlink. Kubernetes never updates a file that
// is mounted with subPath.
//
// Half of a YAML file is often valid, so new contents must stand for half a second,
// or for five if they drop a setting or the final newline. A writer that may stall
// for longer must use JSON, or write another file and rename it.
func (r *Registry) Watch(ctx context.Context, path string) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var seen reading
	var polls, needed int
	for {
		var now reading
		if now.data, now.err = readFile(path); polls == 0 || !now.equal(seen) {
			seen, polls, needed = now, 0, pollsToSettle
			if r.mayBeCutShort(now.data) {
				needed = pollsToSettleIfLess
			}
		}
		if polls++; polls == needed && seen.err != nil {
			r.refuse(seen.err, nil)
		} else if polls == needed {
			_ = r.Reload(seen.data) // it logs a refusal
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// A reading is what one look at the file found.
type reading struct {
	data []byte
	err  error
}

func (a reading) equal(b reading) bool {
	return bytes.Equal(a.data, b.data) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
}

// mayBeCutShort reports whether data is valid, yet looks like the start of a
// file that is still being written.
func (r *Registry) mayBeCutShort(data []byte) bool {
	s, f := decode(data)
	if f.validate(s, &r.config); len(f.found) > 0 {
		return false
	}
	if r.endedLine.Load() && !endsLine(data) {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.compare(s), func(n notice) bool { return n.drops })
}

func endsLine(data []byte) bool { return bytes.HasSuffix(textOf(data), []byte("\n")) }

// readFile stops one byte past the limit, which decode then reports.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("resilienceconfig: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("resilienceconfig: %w", err)
	}
	return data, nil
}
