package bulkhead

import (
	"testing"
	"time"

	"github.com/resilience/resilience/internal/testkit"
)

func TestWhatADipDoes(t *testing.T) {
	for _, tc := range []struct {
		name    string
		dip     dip
		want    summary
		trusted float64
	}{
		{"it agrees", dip{tally: tallyOf(25, 0, 0.13, 0)}, summary{shedding, 73, 0, 0.115}, 0.115},
		{"it errs on the high side", dip{tally: tallyOf(25, 0, 0.1, 0.25)}, summary{shedding, 67, 0, 0.105}, 0.105},
		{"much slower", dip{tally: tallyOf(25, 0, 0.15, 0)}, summary{shedding, 95, 0, 0.15}, 0.15},
		{"much quicker", dip{tally: tallyOf(25, 0, 0.07, 0)}, summary{shedding, 45, 0, 0.07}, 0.07},
		{"nothing measured", dip{}, summary{shedding, 64, 0, 0}, 0.1},
		{"stalled", dip{tally: tallyOf(10, 6, 1, 0)}, summary{shedding, 64, 0, 0}, 0.1},

		{"opening, and it agrees", dip{tally: tallyOf(25, 0, 0.13, 0), tries: 5}, summary{shedding, 73, 0, 0.115}, 0.1},
		{"opening, and slower", dip{tally: tallyOf(25, 0, 0.3, 0), tries: 2}, summary{shedding, 50, 20, 0.3}, 0.1},
		{"opening, and quicker", dip{tally: tallyOf(25, 0, 0.045, 0), tries: 2}, summary{shedding, 50, 13, 0.045}, 0.045},
		{"opening, with a call stuck", dip{tally: tallyOf(25, 1, 0.1, 0), tries: 2}, summary{shedding, 50, 20, 0}, 0.1},
		{"opening, for the last time", dip{tally: tallyOf(25, 0, 0.3, 0), tries: 1}, summary{shedding, 189, 0, 0.3}, 0.1},
		{"opening, and stalled", dip{tally: tallyOf(10, 6, 1, 0), tries: 1}, summary{shedding, 50, 10, 0}, 0.1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := known(shedding, 50)
			tc.dip.limit = 20
			c.dip = tc.dip
			c.endDip(tc.dip)
			expect(t, c, tc.want)
			testkit.Equal(t, "trusted", c.episode.trusted, tc.trusted, approx)
		})
	}
}

func TestAnEstimateThatMayHaveAQueueInItMakesNoDipShallowOrRare(t *testing.T) {
	c := known(shedding, 64)
	c.unloaded = 0.9
	testkit.Equal(t, "limit", c.dipLimit(), 30, approx)
	c.endDip(dip{tally: tallyOf(25, 0, 0.9, 0), tries: 1})
	testkit.Equal(t, "next dip", c.episode.nextDip, 104*sec)
}

func TestDipsFallOnRoundTimesOfTheWallClock(t *testing.T) {
	for _, tc := range []struct{ offset, atLeast, want time.Duration }{
		{0, sec, 104 * sec},
		{3 * sec, sec, 101 * sec},
		{4 * sec, sec, 108 * sec},
		{0, 8 * sec, 104 * sec},
		{0, 9 * sec, 128 * sec},
	} {
		c := known(shedding, 64)
		c.wallOffset = tc.offset
		c.scheduleDip(tc.atLeast)
		testkit.Equal(t, "next dip", c.episode.nextDip, tc.want)
	}
}

func TestADipMeasuresTheCallsOfItsFirstMoments(t *testing.T) {
	c := known(shedding, 64)
	testkit.Equal(t, "before", c.admit(present).dip, 0)
	c.startDip(12, 0)
	for _, step := range []struct {
		after time.Duration
		want  uint32
	}{{sec, 1}, {1300 * ms, 1}, {1301 * ms, 0}} {
		testkit.Equal(t, step.after.String(), c.admit(present+step.after).dip, step.want)
	}
	testkit.Equal(t, "pending", c.dip.pending, 2)
}

func TestWhenADipEnds(t *testing.T) {
	for _, tc := range []struct {
		name    string
		late    time.Duration
		pending int
		want    summary
	}{
		{"still taking calls", -1, 0, summary{shedding, 1, 10, 0}},
		{"all finished", 0, 0, summary{shedding, 64, 0, 0}},
		{"a few are running", 299 * ms, 5, summary{shedding, 1, 10, 0}},
		{"a few run on, and count as slow", 300 * ms, 5, summary{shedding, 125, 0, 0.198}},
		{"most run on", 2999 * ms, 21, summary{shedding, 1, 10, 0}},
		{"most run far too long", 3 * sec, 21, summary{shedding, 1189, 0, 1.9005}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := known(shedding, 1)
			c.ceiling = 2000
			c.dip = dip{tally: tallyOf(20, 0, 0.1, 0), limit: 10, until: present - tc.late, pending: tc.pending}
			c.reviewDip()
			expect(t, c, tc.want)
		})
	}
}

func TestADipFromStartToEnd(t *testing.T) {
	c := known(shedding, 64)
	before := c.admit(present)
	c.startDip(12, 0)
	measured := c.admit(present + sec)
	c.finish(present+1050*ms, before, answered, 0)
	c.finish(present+1100*ms, measured, timedOut, 0) // too short a deadline to count
	measured = c.admit(present + 1200*ms)
	c.finish(present+1320*ms, measured, answered, 0)

	expect(t, c, summary{shedding, 70, 0, 0.11})
	testkit.Equal(t, "window's span", c.window.span, 0)
	e := c.episode
	testkit.Equal(t, "settled, refilled, next dip",
		[]float64{e.settled, (e.refilled - c.now).Seconds(), e.nextDip.Seconds()}, []float64{70.75, 0.11, 104}, approx)
}

func TestADipIsDueOnce(t *testing.T) {
	c := known(shedding, 64)
	c.episode.nextDip, c.recent = present, 0.2
	testkit.Equal(t, "due", c.dipIfDue(), true)
	c.dip.limit = 0
	testkit.Equal(t, "due again", c.dipIfDue(), false)
}
