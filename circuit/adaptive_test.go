package circuit

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
)

func TestAdaptiveMachine(t *testing.T) {
	for _, tc := range []struct {
		name   string
		opt    Option
		script string
	}{
		{"ten failures open it", nil, "F*9 credit:1 =closed free F credit:0 =open:mostly_failing busy x:45ms"},
		{"a success earns four, up to ten", nil, "F*9 S credit:5 S credit:9 S credit:10"},
		{"four failures in five are free", nil, "F*4 S F*4 S F*4 S credit:10 F*5 S F*5 S credit:8"},
		{"not now costs as a failure does", nil, "R*9 credit:1 R =open:mostly_refusing"},
		{"inconclusive calls are free", nil, "F*9 N*9 L credit:1"},
		{"rare failures among answers of not found do not add up", nil, "F*9 I credit:5 I*2 F*9 =closed"},
		{"late failures run up no debt", nil, "(a*30 a)F*29 same credit:0 x:45ms a)S credit:4 =half_open"},
		{"failed probes announce nothing", nil, "F*10 +45ms =open F same x:45ms +20s F same"},
		{"probes are an eighth of the outage apart", nil, "+1h F*10 +800ms F x:90ms +7.2s F x:900ms +24s F x:3.6s +24s F x:4.5s"},
		{"a probe does not wait for the last", nil, "F*10 +45ms (a x:45ms +44ms x:1ms +1ms (a"},
		{"the reset timeout caps the wait", WithResetTimeout(time.Second), "F*10 +20s F x:900ms"},
		{"even below the least", WithResetTimeout(time.Millisecond), "F*10 x:900us"},
		{"three successes close it", nil, "F*10 +1s S =half_open credit:4 S same credit:8 busy S =closed credit:10 free"},
		{"an ignored probe is good news", nil, "F*10 +1s I =half_open I I =closed"},
		{"calls pay in advance", nil, "F*10 +20s S (a*4 credit:0 x:9ms a)S credit:5 a)F credit:5 a)N credit:6 a)R credit:6"},
		{"a failed probe has paid too", nil, "F*10 +1s (a +200ms S a)F credit:4"},
		{"a call from before has not", nil, "(a*2 F*10 +1s S a)F credit:3 a)N credit:3"},
		{"a refund does not overfill it", nil, "F*10 +1s S (a S S =closed a)N credit:10"},
		{"an inconclusive probe gives up its turn", nil, "F*10 +20s N credit:0 L F x"},
		{"a success starts the waits again", nil, "F*10 +20s S F*4 +800ms F x:90ms"},
		{"it reopens after 10s with no success", nil, "F*10 +1s S F*4 +10s =half_open F =open:mostly_failing"},
		{"and not sooner", nil, "F*10 +1s S F*4 +9.999s F same"},
		{"a relapse closes after 10s of health", nil, "F*10 +1s S*3 +9.999s F*10 =open +1s S*3 =half_open free (a*99 +9.999s S same +1ms S =closed"},
		{"running out meanwhile starts those again", nil, "F*10 +1s S*3 F*10 +1s S*3 +9s F*10 same x:9ms +1s S*3 +9s S same +1s S =closed"},
		{"and it needs full credit", nil, "F*10 +1s S*3 F*10 +1s S*3 +10s F*5 S same S =closed"},
		{"a later outage is not a relapse", nil, "F*10 +1s S*3 F*10 +1s S*3 +10s S +10s F*10 +1s S*3 =closed"},
		{"overtaken calls are evidence", nil, "F (a*12 F*11 =closed credit:0 (b b)F =open"},
		{"which a success clears", nil, "F (a*12 F S F*10 =open"},
		{"a probe that outlives the failures is a success", nil, "F*10 +1s (a +249ms =open +1ms =half_open credit:4"},
		{"which it earns once", nil, "F*10 +1s (a +1s credit:4 a)S credit:4"},
		{"it costs as usual if it fails after all", nil, "F*10 +1s (a +1s a)F credit:3"},
		{"and is refunded once", nil, "F*10 +1s S (a +1s credit:8 a)N credit:8"},
		{"it must run twice as long as the longest", nil, "(a +1s a)F F*9 +1s (b +1.999s =open +1ms =half_open"},
		{"of the last ten", nil, "(a +1s a)F F*9 +1s F +1s (b +250ms =half_open"},
		{"and of the last five minutes", nil, "(a +1m a)F S +5m F (b +250ms credit:10"},
		{"a call that was cut off must be outlived too", nil, "F*10 +1s (a +200ms a)L (b +399ms =open +1ms =half_open"},
		{"impatient callers do not lower the bar", nil, "(a +1s a)F L*15 F*9 +1s (b +1s =open"},
		{"with no failure to outlive a probe must end", nil, "trip!:0s (a +20s =open a)S =half_open"},
		{"old calls do not hold it closed", nil, "(a*9 +30s F +251ms F a)S*9 credit:8 F*8 =open"},
		{"but they earn until new ones could", nil, "(a +30s F*8 +250ms a)S credit:6"},
		{"and if they started with the failures", nil, "(a*3 F*10 +20s a)S*3 =closed"},
		{"a new stream excuses four old ones that break", nil, "(a*20 a~*20 +9s a)F (b*2 a)F*7 credit:9 a)F credit:8"},
		{"but not one from after the trouble began", nil, "F (a*5 a~*5 +9s (b*9 a)F*5 credit:5"},
		{"or an old call among no streams", nil, "(a*10 +9s a)F (b*9 a)F*9 =open"},
		{"one stream that proves itself closes it", nil, "F*10 +1s (a a~ =closed"},
		{"also from half-open", nil, "F*10 +1s S (a a~ =closed"},
		{"or with a slow first item", nil, "F*10 +1s (a +1s credit:4 a~ =closed"},
		{"or after broken streams", nil, "(a*10 a~*10 +4s a)F*10 +1s (b +1s b~ +6.999s =open +1ms =closed"},
		{"after a relapse it earns as any call", nil, "F*10 +1s S*3 F*10 +1s (a a~ credit:4 a)S credit:4 +31s =closed"},
		{"a refund alone does not close it", nil, "F*10 +1s S (a*2 S (b*2 a)S b)N =half_open credit:10 S =closed"},
		{"stale knowledge refuses nobody", nil, "F*10 +30.044s =open busy +1ms =half_open free (a*99 credit:10 =half_open a)S =closed"},
		{"if it is still down, probes stay far apart", nil, "F*10 +1m F*10 same =open x:4.5s"},
		{"TripNow holds it, whatever succeeds", nil, "(a T =open:throttled x:2m a)S x:2m +2m F x:4.5s +5s S =half_open"},
		{"for as long as asked", nil, "T:1s x:1s +1s T:9h same x:30m"},
		{"tripped", nil, "trip!:1s =open x:1s trip!:0s same (a x:45ms a)S =half_open trip!:1s =open credit:0"},
		{"20 callers leave over 30s", nil, "L*18 +30s L =closed L =open:no_answers x +1s L x +1s S L credit:4"},
		{"a probe whose caller leaves is soon followed", nil, "L*19 +30s L +20s L x:50ms +50ms F x:2.255625s"},
		{"unless another is out already", nil, "L*19 +30s L +8s (a +8s (b a)L x:1.8s b)L x:50ms"},
		{"an inconclusive call is still refunded then", nil, "L*19 +30s L +1s N N"},
		{"they take the credit of a half-open one", nil, "F*10 +1s S L*18 +15s L credit:4 +15s L credit:0 =open:no_answers"},
		{"reset forgets a relapse", nil, "F*10 +1s S*3 F*10 reset! credit:10 F*10 +1s S*3 =closed"},
		{"forced", nil, "F*10 closed! F*20 =closed open! +1h x:0s reset! F*9 =closed"},
	} {
		t.Run(tc.name, func(t *testing.T) { play(t, build(t, WithAdaptive(), tc.opt), tc.script) })
	}
}

func TestAdaptiveIsCalmOnlyWithNothingToForget(t *testing.T) {
	for script, want := range map[string]bool{
		"S": true, "F*4 S": true, "F*10 +1s S*3": true,
		"F": false, "F*5 S": false, "L": false, "F*10 +1s S*3 F*10 +1s S*3": false,
	} {
		m := build(t, WithAdaptive())
		play(t, m, script)
		testkit.Equal(t, script, m.calm(), want)
	}
}

// A walk puts an adaptive machine through random traffic, and checks each step.
type walk struct {
	*testing.T
	*machine
	rand     *rand.Rand
	now      time.Time
	inFlight []ticket

	announced State
	changedAt []time.Time
	allowance int       // paid admissions that the answers so far can have earned
	lastProbe time.Time // of a probe that has not given up its turn
}

func TestAdaptiveInvariants(t *testing.T) {
	for seed := range uint64(200) {
		w := walk{T: t, rand: rand.New(rand.NewPCG(seed, 0))}
		w.machine = newMachine(newConfig([]Option{WithAdaptive()}).rules, w.rand.Float64)
		for range 10 {
			failing, pace := w.rand.Float64()*1.3, time.Duration(1)<<w.rand.IntN(33)
			for range 200 {
				w.step(failing, pace)
			}
		}
		if w.recover(); t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}

// pass moves the time on. Calls that it counts as successes add to the allowance.
func (w *walk) pass(d time.Duration) {
	listed := len(w.pending)
	w.now = w.now.Add(d)
	w.advance(w.now)
	w.allowance += 5 * (listed - len(w.pending))
	w.checkChanges()
}

func (w *walk) step(failing float64, pace time.Duration) {
	w.pass(time.Duration(w.rand.Int64N(int64(pace))))
	if len(w.inFlight) == 0 || w.rand.IntN(2) == 0 {
		w.call()
		return
	}
	r := report{Verdict: resilience.Verdict{Outcome: resilience.Success}}
	if w.rand.IntN(10) == 0 {
		r.Outcome, r.unanswered = resilience.Inconclusive, w.rand.IntN(2) == 0
	} else if w.rand.Float64() < failing {
		r.Outcome = resilience.Failure
	}
	w.finish(w.rand.IntN(len(w.inFlight)), r)
}

// call reports whether the call was admitted.
func (w *walk) call() bool {
	if wait, blocked := w.blocked(w.now); blocked {
		w.require(w.state != Closed, "a closed circuit rejected a call")
		w.require(wait > 0 && wait <= 5*time.Second, "the wait is not within 5s")
		return false
	}
	t := w.admit(w.now)
	w.inFlight = append(w.inFlight, t)
	if t.kind == paid {
		w.allowance--
		w.require(w.allowance >= 0, "it admitted more than five calls for each success")
	}
	if t.kind == probe {
		w.require(w.now.Sub(w.lastProbe) >= 8*time.Millisecond, "probes are too close")
		w.lastProbe = w.now
	}
	return true
}

func (w *walk) finish(i int, r report) {
	t, calm, listed := w.inFlight[i], w.calm(), len(w.pending)
	_, uncounted := w.pending.find(t.serial)
	uncounted = uncounted || t.serial == 0
	w.inFlight = slices.Delete(w.inFlight, i, i+1)
	w.record(w.now, t, r)
	w.require(len(w.pending) >= listed-1, "an instant failure let other calls count as successes")
	a := w.mode.(*adaptive)
	w.require(a.credit >= 0 && a.credit <= fullCredit, "the credit is out of range")

	switch {
	case r.Outcome == resilience.Success && uncounted:
		w.allowance += 5
		_, blocked := w.blocked(w.now)
		w.require(!blocked && w.state != Open, "a success left it shut")
		w.require(!calm || w.calm(), "a success changed a calm machine")
	case r.Outcome == resilience.Inconclusive && t.kind == paid && uncounted:
		w.allowance++
	case r.Outcome == resilience.Inconclusive && t.kind == probe:
		w.lastProbe = time.Time{}
	}
	for _, c := range w.changes {
		w.require(c.to == Open || r.Outcome == resilience.Success, "it recovered without a success")
	}
	w.checkChanges()
}

func (w *walk) checkChanges() {
	for _, c := range w.changes {
		w.require(c.from == w.announced && c.to != c.from, "a change was misreported")
		w.announced, w.changedAt = c.to, append(w.changedAt, w.now)
		// At most: the end of one incident, a whole one, and the start of a relapse.
		n := len(w.changedAt)
		w.require(n <= 7 || w.now.Sub(w.changedAt[n-8]) >= settleTime, "the state is flapping")
	}
	w.changes = nil
	w.require(w.announced == w.state, "a change was not reported")
}

// recover requires a healthy dependency to be served again, whatever went before.
func (w *walk) recover() {
	for len(w.inFlight) > 0 {
		w.finish(0, report{})
	}
	for start := w.now; w.state != Closed && !w.Failed(); w.pass(100 * time.Millisecond) {
		if w.call() {
			w.finish(0, report{Verdict: resilience.Verdict{Outcome: resilience.Success}})
		} else {
			w.require(w.now.Sub(start) < 5*time.Second, "it still rejects calls after 5s")
		}
		w.require(w.now.Sub(start) < 16*time.Second, "it has not closed")
	}
}

func (w *walk) require(ok bool, otherwise string) {
	if !ok && !w.Failed() {
		w.Errorf("%s: %+v", otherwise, w.mode)
	}
}
