package outage

import (
	"runtime"
	"runtime/debug"
	"testing"
)

// A simulation runs one goroutine at a time, so a second thread only adds the cost
// of waking it. And each collection shrinks stacks that the next calls grow again.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)
	m.Run()
}
