package bulkhead

import (
	"cmp"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/resilience/resilience/internal/testkit"
)

const (
	ms      = time.Millisecond
	sec     = time.Second
	present = 100 * sec
)

var approx = cmpopts.EquateApprox(1e-3, 0)

// known returns a controller in the phase p that has seen a dependency answer
// 500 calls a second in 100ms, changed by edits.
func known(p phase, limit float64, edits ...func(*controller)) *controller {
	c := &controller{
		ceiling: 1000, started: true, now: present, phase: p, limit: limit, waryRoom: limit, forgetAt: present + 10*sec,
		unloaded: 0.1, recent: 0.1, throughput: 500, usual: usual{watched: 20, rate: 500, throughput: 500, spread: 0.06},
		flight: flight{since: present}, lastAnswer: present - 100*ms,
	}
	if c.overloaded() {
		c.episode = episode{trusted: 0.1, nextDip: time.Hour, calmAt: present - sec}
	}
	for _, edit := range edits {
		edit(c)
	}
	return c
}

// within gives calls that many seconds to their deadline.
func within(budget float64) func(*controller) { return func(c *controller) { c.budget = budget } }

func tallyOf(calls, stuck, latency, spread float64) tally {
	return tally{calls, stuck, calls * latency, calls * latency * latency * (1 + spread), latency}
}

// A summary is what a test expects of a controller. Unloaded 0 stands for 100ms.
type summary struct {
	Phase      phase
	Limit, Dip int
	Unloaded   float64
}

func expect(t *testing.T, c *controller, want summary) {
	t.Helper()
	want.Unloaded = cmp.Or(want.Unloaded, 0.1)
	testkit.Equal(t, "controller", summary{c.phase, c.steadyLimit(), c.dip.limit, c.unloaded}, want, approx)
}

func TestWhichCallsAreMeasured(t *testing.T) {
	const no, yes, stuck = 0, 1, 2
	for _, tc := range []struct {
		name       string
		phase      phase
		how        ending
		took       time.Duration
		lastAnswer time.Duration // how long ago the newest answered call started
		want       float64
	}{
		{"an answer", open, answered, 100 * ms, sec, yes},
		{"an error", open, unmeasured, 100 * ms, sec, no},
		{"a slow answer in its turn", open, answered, 5 * sec, 3 * sec, yes},
		{"a slow answer that was overtaken", open, answered, sec, 100 * ms, yes},
		{"a long poll", open, answered, 5 * sec, 2 * sec, no},
		{"a timeout in the queue", open, timedOut, sec, 500 * ms, stuck},
		{"a timeout that was overtaken", open, timedOut, sec, 499 * ms, yes},
		{"a long poll that timed out", open, timedOut, 5 * sec, 100 * ms, no},
		{"too short a deadline", open, timedOut, 100 * ms, sec, no},
		{"a short deadline when nothing is answered", open, timedOut, 100 * ms, 2 * sec, stuck},
		{"a hang-up with no sign of trouble", open, canceled, sec, 2 * sec, no},
		{"a hang-up once calls have slowed down", wary, canceled, sec, sec, stuck},
		{"a hang-up after a later call was answered", wary, canceled, sec, 999 * ms, no},
		{"a quick hang-up", wary, canceled, 250 * ms, sec, no},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := known(tc.phase, 100)
			c.lastAnswer = present - tc.lastAnswer
			c.measure(ticket{start: present - tc.took}, tc.how, 0)
			testkit.Equal(t, "measured", c.window.calls+c.window.stuck, tc.want)
		})
	}
}

func TestAnOutageEndsWithTheFirstPromptAnswer(t *testing.T) {
	for _, tc := range []struct {
		unloaded float64
		took     time.Duration
		want     phase
	}{{0.1, 149 * ms, open}, {0.1, 151 * ms, shedding}, {0, sec, open}} {
		c := known(shedding, 1)
		c.unloaded, c.episode.outage = tc.unloaded, true
		c.measure(ticket{start: present - tc.took}, answered, 0)
		testkit.Equal(t, "phase", c.phase, tc.want)
		testkit.Equal(t, "the next stall may be an outage", c.outageAt <= present, tc.want != open)
	}
}

func TestTroubleIsForgotten(t *testing.T) {
	for _, tc := range []struct {
		phase  phase
		recent float64
		lasts  time.Duration // after a refusal
	}{{shedding, 0.1, 30 * sec}, {shedding, 6, time.Minute}, {easing, 0.1, 10 * sec}, {wary, 0.1, 10 * sec}} {
		c := known(tc.phase, 64)
		c.recent = tc.recent
		c.admit(present)
		c.startDip(12, 0)
		c.refuse(present)
		c.advance(present + tc.lasts - 1)
		expect(t, c, summary{Phase: tc.phase, Limit: 64, Dip: 12})
		c.advance(present + tc.lasts)
		expect(t, c, summary{Phase: open, Limit: 1000})
	}
}

func TestAnIdleSecondEndsASuspicionButNotAnOverload(t *testing.T) {
	for _, tc := range []struct {
		from, to phase
		idle     time.Duration
	}{{wary, wary, sec - 1}, {wary, open, sec}, {easing, easing, sec}} {
		c := known(tc.from, 64)
		c.advance(present + tc.idle)
		testkit.Equal(t, "phase", c.phase, tc.to)
	}
}

func TestLongPollsStopCounting(t *testing.T) {
	c := known(shedding, 2)
	poll, other := c.admit(present), c.admit(present)
	for _, step := range []struct {
		after time.Duration
		room  bool
	}{{999 * ms, false}, {sec, false}, {1999 * ms, false}, {2 * sec, true}} {
		c.refuse(present + step.after)
		testkit.Equal(t, "room after "+step.after.String(), c.hasRoom(), step.room)
	}
	later := c.admit(present + 2*sec)
	c.finish(present+2*sec, poll, unmeasured, 0)
	c.finish(present+2*sec, other, unmeasured, 0)
	testkit.Equal(t, "running", c.flight.count(), 1)
	c.refuse(present + 3*sec)
	c.finish(present+3*sec, later, unmeasured, 0)
	testkit.Equal(t, "running at the end", c.flight.count(), 0)
}

func TestTimeNeverGoesBack(t *testing.T) {
	var c controller
	c.ceiling = 10
	c.admit(-time.Hour) // as for a bulkhead made outside a synctest bubble
	c.advance(-time.Hour + 2*sec)
	c.advance(-time.Hour + sec)
	testkit.Equal(t, "now", c.now, -time.Hour+2*sec)
	testkit.Equal(t, "area", c.window.area, 2)
}

func TestAWindowWaitsForTheLimitToTakeEffect(t *testing.T) {
	for name, tc := range map[string]struct {
		phase    phase
		running  int
		refilled time.Duration
		restarts bool
	}{
		"at the limit":     {shedding, 64, present, false},
		"after a cut":      {shedding, 65, present, true},
		"just after a dip": {shedding, 64, present + 1, true},
		"while wary, when the next window may raise it": {wary, 65, 0, false},
	} {
		c := known(tc.phase, 64)
		c.flight.newer, c.episode.refilled, c.window.span = tc.running, tc.refilled, 0.001
		c.finish(present, ticket{}, unmeasured, 0)
		testkit.Equal(t, name, c.window.span == 0, tc.restarts)
	}
}

func TestWhenTheNewestGoFirst(t *testing.T) {
	for p, want := range map[phase][2]bool{open: {false, false}, wary: {false, true}, shedding: {true, true}, easing: {false, true}} {
		c := known(p, 64)
		before := c.newestFirst()
		c.refuse(present)
		testkit.Equal(t, "before and after a refusal", [2]bool{before, c.newestFirst()}, want)
	}
}

func TestFinishedCallsMakeAWindow(t *testing.T) {
	c := &controller{ceiling: 10}
	var tickets []ticket
	for range 10 {
		tickets = append(tickets, c.admit(present))
	}
	for i, ticket := range tickets {
		c.finish(present+time.Duration(50+i/5*100)*ms, ticket, answered, 0)
	}
	testkit.Equal(t, "unloaded, spread, throughput", []float64{c.unloaded, c.usual.spread, c.throughput}, []float64{0.1, 0.25, 10 / 0.15}, approx)
}

func TestATallyKnowsItsQuickestCall(t *testing.T) {
	var got tally
	for _, took := range []float64{3, 2, 4} {
		got.add(took, false)
	}
	testkit.Equal(t, "quickest", got.quickest, 2)
}

func TestAnOvertakenTimeoutIsStuckIfAnswersAreLateToo(t *testing.T) {
	for answers, want := range map[float64]float64{0.3: 0, 0.4: 1} {
		c := known(open, 0)
		c.recent = answers
		c.measure(ticket{start: present - sec}, timedOut, sec)
		testkit.Equal(t, "stuck", c.window.stuck, want)
	}
}

func TestTheBudgetIsTheDeadlineOrWhenCallsAreCutOff(t *testing.T) {
	for name, tc := range map[string]struct {
		how      ending
		deadline time.Duration
		want     float64
	}{
		"a deadline":           {answered, 30 * sec, 30},
		"none":                 {answered, 0, 0},
		"a timeout further in": {timedOut, 0, 1},
		"a caller hangs up":    {canceled, 30 * sec, 1},
	} {
		c := known(wary, 100)
		c.lastAnswer = present - 2*sec
		c.measure(ticket{start: present - sec}, tc.how, tc.deadline)
		testkit.Equal(t, name, c.budget, tc.want)
	}
}

func TestOnlyAnswersToRecentCallsWriteOffOldOnes(t *testing.T) {
	for cohort, want := range []int{5, 0} {
		c := known(open, 0)
		c.flight = flight{older: 5, cohort: 1, since: present - sec}
		c.measure(ticket{start: present - 100*ms, cohort: uint32(cohort)}, answered, 0)
		testkit.Equal(t, "running", c.flight.count(), want)
	}
}

func TestOpeningStartsANewWindow(t *testing.T) {
	c := known(wary, 64)
	c.refuse(present)
	c.advance(present + sec)
	testkit.Equal(t, "refused", c.window.refused, false)
}
