// The race detector makes this ten times slower, and it has one goroutine.

//go:build !race

package keyed_test

import (
	"flag"
	"runtime"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
)

var thorough = flag.Bool("thorough", false, "measure memory with a million keys")

func TestManyKeysLeaveMemoryFlat(t *testing.T) {
	s := keyed.New(plain[int])
	if *thorough {
		wantFlatMemory(t, s, 100_000, 1_000_000, 1<<20) // a leak of two bytes a key would show
	} else {
		wantFlatMemory(t, s, 40_000, 140_000, 1<<20) // one of eleven bytes would
	}
	testkit.Equal(t, "keys", len(keys(s)), 10_000)
}

func TestPolicyThatKeysShareKeepsNothingOfEvictedOnes(t *testing.T) {
	plan := resilience.MustNew()
	wantFlatMemory(t, keyed.New(func(int) resilience.Policy { return plan }, keyed.WithMaxKeys(10)), 10_000, 100_000, 4<<20)
}

// wantFlatMemory compares the heap after few keys with that after many.
func wantFlatMemory(t *testing.T, s *keyed.Set[int], few, many int, slack int64) {
	t.Helper()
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
	empty, early, late := heapAfter(0), heapAfter(few), heapAfter(many)
	t.Logf("%d bytes after %d keys, %d after %d", early-empty, few, late-empty, many)
	if late-early > slack {
		t.Errorf("the heap grew by %d bytes", late-early)
	}
	runtime.KeepAlive(s)
}
