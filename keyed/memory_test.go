// The race detector makes this ten times slower, and it has one goroutine.

//go:build !race

package keyed_test

import (
	"runtime"
	"testing"

	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
)

func TestMillionKeysLeaveMemoryFlat(t *testing.T) {
	s := keyed.New(plain[int])
	key := 0
	heapAfter := func(total int) int64 {
		for ; key < total; key++ {
			if err := call(s.For(key)); err != nil {
				t.Fatal(err)
			}
		}
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	empty, early, late := heapAfter(0), heapAfter(100_000), heapAfter(1_000_000)
	t.Logf("%d bytes after 100,000 keys, %d after a million", early-empty, late-empty)
	// A leak of two bytes a key would show.
	if late-early > 1<<20 {
		t.Errorf("the heap grew by %d bytes", late-early)
	}
	testkit.Equal(t, "keys", len(keys(s)), 10_000)
}
