package resilienceconfig_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/resilience/resilience/contrib/resilienceconfig"
)

func TestCheckingAFileTakesMemoryThatGoesWithItsSize(t *testing.T) {
	const pipelines, mostForEach = 500, 50 << 10
	text := []byte("x-c: &c {failure_rate: 0.5, count_window: 1000000}\npipelines:\n")
	for n := range pipelines {
		text = fmt.Appendf(text, "  p%d: {circuit: {<<: *c, minimum_calls: %d}}\n", n, n+1)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_ = must(resilienceconfig.Parse(text)).Settings().String()
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / pipelines; each > mostForEach {
		t.Errorf("allocated %d bytes for each pipeline", each)
	}
}
