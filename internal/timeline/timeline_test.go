package timeline_test

import (
	"testing"
	"time"

	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/internal/timeline"
)

func TestOnlyForwardStepsCount(t *testing.T) {
	var line timeline.Timeline
	fake := clock.NewFake(time.Unix(1000, 0))
	start := line.Advance(line.Read(fake))
	elapsed := func() time.Duration { return line.Advance(line.Read(fake)).Sub(start) }

	overtaken := line.Read(fake)
	fake.Advance(time.Second)
	testkit.Equal(t, "forward", elapsed(), time.Second)
	line.Advance(overtaken)
	testkit.Equal(t, "after an old reading", elapsed(), time.Second)
	fake.Advance(-time.Hour)
	testkit.Equal(t, "back", elapsed(), time.Second)
	fake.Advance(time.Second)
	testkit.Equal(t, "and on from there", elapsed(), 2*time.Second)
	testkit.Equal(t, "in the clock's terms", line.Clock(start), fake.Now().Add(-2*time.Second))
}
