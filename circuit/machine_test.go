package circuit

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/testkit"
)

var reports = map[string]report{
	"S": succeeded,
	"F": {},
	"I": {Verdict: resilience.Verdict{Outcome: resilience.Ignored}},
	"R": {Verdict: resilience.Verdict{Outcome: resilience.Ignored}, notNow: true},
	"T": {Verdict: resilience.Verdict{Outcome: resilience.TripNow}},
	"N": {Verdict: resilience.Verdict{Outcome: resilience.Inconclusive}},
	"L": {Verdict: resilience.Verdict{Outcome: resilience.Inconclusive}, unanswered: true},
}

// play runs a script on a machine. Its words are:
//
//	S F I T N    a call that ends in Success, Failure, Ignored, TripNow or Inconclusive
//	s f          a slow success or failure
//	L            a call whose caller left
//	R            a call that was told "not now"
//	T:1m         TripNow with that After
//	F*5          that word five times
//	(a  a)S      admit call a; report it. (a*5 admits five, and a)S reports the oldest
//	a~           the oldest a has its first item, and is a stream from then on
//	+30s         time passes
//	x  x:30s     a call is blocked, and for how long
//	open! closed! reset! trip!    manual control, with a duration as in open!:1m
//	=open        the state; =open:reason also checks the latest change
//	same         the latest report or command changed no state
//	credit:3     an adaptive breaker's credit
//	busy  free   what Status would say
//	retune!      replaces the rules with retuned
func play(t *testing.T, m *machine, script string, retuned ...Option) {
	t.Helper()
	var now time.Time
	var last []change // from the latest report or command
	type flight struct {
		ticket
		since  time.Time
		stream bool
	}
	flights := map[string][]flight{}
	finish := func(f flight, word string, after time.Duration) {
		r := reports[strings.ToUpper(word)]
		r.After, r.took, r.stream, f.slow = after, now.Sub(f.since), f.stream, word != strings.ToUpper(word)
		m.changes = nil
		m.record(now, f.ticket, r)
		last = m.changes
	}
	duration := func(s string) time.Duration {
		d, err := time.ParseDuration(s)
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	for i, word := range strings.Fields(script) {
		word, times, _ := strings.Cut(word, "*")
		word, arg, _ := strings.Cut(word, ":")
		n, _ := strconv.Atoi(times)
		admit := func() flight {
			if _, blocked := m.blocked(now); blocked {
				t.Fatalf("word %d, %q: blocked", i, word)
			}
			return flight{ticket: m.admit(now), since: now}
		}
		for range max(n, 1) {
			m.advance(now)
			name, outcome, late := strings.Cut(word, ")")
			switch {
			case word[0] == '+':
				now = now.Add(duration(word[1:]))
			case word[0] == '(':
				flights[word[1:]] = append(flights[word[1:]], admit())
			case strings.HasSuffix(word, "~"):
				all := flights[strings.TrimSuffix(word, "~")]
				f := &all[slices.IndexFunc(all, func(f flight) bool { return !f.stream })]
				f.ticket, f.stream = m.started(now, f.ticket), true
			case late:
				finish(flights[name][0], outcome, 0)
				flights[name] = flights[name][1:]
			case word == "same":
				if len(last) > 0 {
					t.Fatalf("word %d: changed from %v to %v", i, last[0].from, last[0].to)
				}
			case word == "credit":
				if got := strconv.Itoa(m.mode.(*adaptive).credit); got != arg {
					t.Fatalf("word %d: credit %s, want %s", i, got, arg)
				}
			case word == "busy" || word == "free":
				if m.mode.busy(now) != (word == "busy") {
					t.Fatalf("word %d: not %s", i, word)
				}
			case word == "retune!":
				m.reconfigure(now, newConfig(retuned).rules)
			case word[0] == '=':
				if got := m.stateAt(now).String(); got != word[1:] || arg != "" && (len(last) != 1 || last[0].reason.name != arg) {
					t.Fatalf("word %d: %s after %+v, want %s (%s)", i, got, last, word[1:], arg)
				}
			case word == "x":
				if wait, blocked := m.blocked(now); !blocked || arg != "" && wait != duration(arg) {
					t.Fatalf("word %d: blocked %v for %v, want %s", i, blocked, wait, arg)
				}
			case strings.HasSuffix(word, "!"):
				d := duration(cmp.Or(arg, "0s"))
				m.changes = nil
				map[string]func(){
					"open!":   func() { m.command(now, Open, reasonForced, d) },
					"closed!": func() { m.command(now, Closed, reasonForced, d) },
					"reset!":  func() { m.command(now, Closed, reasonManual, 0) },
					"trip!":   func() { m.trip(now, d) },
				}[word]()
				last = m.changes
			default:
				finish(admit(), word, duration(cmp.Or(arg, "0s")))
			}
		}
	}
}

// build returns a machine whose jitter always takes off a tenth.
func build(t *testing.T, opts ...Option) *machine {
	t.Helper()
	c := newConfig(opts)
	testkit.Matches(t, check.Err("circuit", &c.problems), nil)
	return newMachine(c.rules, func() float64 { return 0.5 })
}

func TestClassicMachine(t *testing.T) {
	type opts = []Option
	one := WithFailureThreshold(1)
	half, four := WithFailureRate(0.5), WithMinimumCalls(4)
	for _, tc := range []struct {
		name   string
		opts   opts
		script string
	}{
		{"five in a row", nil, "F*4 =closed F =open:failure_threshold x:30s +29.999s x:1ms +1ms =half_open"},
		{"a success resets the streak", nil, "F*4 S F*4 =closed"},
		{"ignored neither trips nor resets", nil, "F*4 I*9 =closed F =open"},
		{"inconclusive does nothing", nil, "F*4 N*30 +1h N =closed F =open"},
		{"TripNow opens for the cooldown", nil, "T =open:throttled x:2m"},
		{"for a cooldown of its own", opts{WithThrottleCooldown(time.Hour)}, "T x:1h"},
		{"for as long as asked", nil, "T:1ns x:1ns +1ns T:30m x:30m +30m T:9h =open:throttled x:30m"},

		{"a probe closes, and the streak starts again", nil, "F*5 +30s S =closed F*4 =closed"},
		{"an ignored probe closes", opts{one}, "F +30s I =closed"},
		{"a failed probe reopens", opts{one}, "F +30s F =open:probe_failed x:30s"},
		{"one probe at a time", opts{one}, "F +30s (a x a)N =half_open (b x"},
		{"as many successes as probes", opts{one, WithHalfOpenProbes(3)}, "F +30s (a (b (c x a)S b)S =half_open c)S =closed"},
		{"a success threshold", opts{one, WithSuccessThreshold(2)}, "F +30s S F +30s S =half_open S =closed"},
		{"a probe that blocks for ever frees its slot", opts{one}, "F +30s (a x:30s +30s S =closed"},
		{"after at least a second", opts{one, WithResetTimeout(time.Millisecond)}, "F +1ms (a x:1s +1s (b"},
		{"and only once", opts{one}, "F +30s (a +30s (b a)N x"},
		{"but it still counts", opts{one}, "F +30s (a +1h (b a)S =closed b)F =closed"},
		{"a success from before decides nothing", opts{one}, "(a F +30s (p a)S =half_open x p)F =open"},
		{"probes end in any order", opts{one, WithHalfOpenProbes(3)}, "F +30s (a +1s (b +1s (c b)N (d x:28s a)N (e x:30s"},
		{"nor does a failure", opts{one}, "(a (b F a)T x:30s +30s S b)F =closed"},
		{"the wait doubles, less jitter", opts{one, WithResetBackoff(100 * time.Second)}, "F x:30s +1h F x:54s +1h F x:90s +1h F x:90s +1h S F x:30s +1h F x:54s"},
		{"jitter never undercuts the reset timeout", opts{one, WithResetBackoff(30 * time.Second)}, "F +1h F x:30s"},
		{"doubling does not overflow", opts{one, WithResetTimeout(2e6 * time.Hour), WithResetBackoff(math.MaxInt64)}, "F +2000000h F +2000000h x"},

		{"rate mode ignores the threshold", opts{half, one}, "F*19 =closed F =open:failure_rate"},
		{"at the rate", opts{WithFailureRate(0.3), WithMinimumCalls(10)}, "S*7 F*2 =closed F =open"},
		{"below it", opts{half, four}, "S*3 F*2 =closed"},
		{"a success can complete the minimum", opts{half, four}, "F*2 S =closed S =open"},
		{"only successes and failures are samples", opts{half, four}, "F*3 I N L =closed"},
		{"samples expire by the bucket", opts{half, four}, "F +3s F*2 +27s F =closed F =open"},
		{"and not before", opts{half, four}, "F*3 +29.999s F =open"},
		{"a window of its own", opts{half, four, WithWindow(time.Second)}, "F*3 +1s F*3 =closed"},
		{"expiry can raise the rate", opts{half, four}, "S*9 +20s F*3 +10s =closed S =open"},
		{"a probe fails with the window empty", opts{half, four}, "F*4 +1h F =open"},
		{"it closes empty, and probes are not samples", opts{half, four, WithResetTimeout(1)}, "F*4 +1ns S F*3 =closed F =open"},
		{"a count window", opts{half, WithCountWindow(4)}, "F S*3 F +9h S*3 F =closed F =open +30s S F*3 =closed F =open"},
		{"a large count window keeps the minimum of 20", opts{half, WithCountWindow(50)}, "F*19 =closed F =open"},
		{"slow calls", opts{WithSlowCalls(1, 0.5), four}, "s S S =closed f =open:slow_calls"},
		{"slow calls in rate mode", opts{WithFailureRate(1), WithSlowCalls(1, 0.75), WithCountWindow(4)}, "s s S S s s =closed s =open:slow_calls"},
		{"slow calls leave the threshold on", opts{WithSlowCalls(1, 0.5)}, "F*5 =open:failure_threshold"},

		{"calls that a failure overtook are evidence", nil, "F (a*9 F*8 =closed F =open:failure_threshold"},
		{"but not those from before the first failure", nil, "(a*9 F*5 =open"},
		{"nor those admitted after the last", nil, "F (a*4 (b*9 a)F*4 =open"},
		{"nor those that have ended", nil, "F (a*9 F*4 a)N*4 =closed F =open"},
		{"one stuck call does not delay it", nil, "F (a F*4 =open"},
		{"a success clears the evidence", nil, "F (a*9 F S F*5 =open"},
		{"evidence lasts a minute", nil, "F (a*9 F +59.999s F*5 =closed +1ms F =open"},
		{"only a failure overtakes", nil, "(b*4 F (a*9 I N b)F*4 =open"},
		{"after recovery all calls are watched", nil, "F*5 +30s S (a*9 F*9 =closed F =open"},
		{"until one succeeds", nil, "F*5 +30s S S (a*9 F*5 =open"},
		{"a first batch is watched", nil, "(a*20 F*20 =closed F =open"},
		{"if it has 20 calls", nil, "(a*19 F*5 =open"},
		{"and none has succeeded", opts{half, four}, "(a*99 S (a*99 F*3 =open"},
		{"evidence lowers a rate", opts{half, four}, "F (a*9 F*7 =closed F =open:failure_rate"},
		{"and outlasts a success", opts{half, four}, "F (a*20 F*5 a)S F =closed a)S*19 F =closed"},
		{"calls are watched while the rate is high", opts{half, WithMinimumCalls(6)}, "F*3 S (a*9 F*2 =closed"},
		{"endless evidence cannot keep it closed", opts{half, WithCountWindow(4)}, "F (a*9 F*3 (b*9 F a)F*8 =closed a)F =open"},
		{"it waits again in later trouble", opts{half, WithCountWindow(4)}, "S*4 F (a*9 F a)S*9 F (b*9 F =closed"},
		{"it waits on while the rate falls", opts{half, four}, "F (a*5 F*3 (b*9 F a)S a)N*4 F =closed (c*20 F b)N*9 F =open"},

		{"a stream's first item closes it after quick failures", nil, "F*5 +30s (a a~ =closed"},
		{"after broken streams it must outlive them twice over", opts{one}, "(a a~ +3s a)F +30s (b b~ +5.999s =half_open x +1ms =closed"},
		{"by at least 250ms", opts{one}, "(a a~ a)F +30s (b b~ +249ms =half_open +1ms =closed"},
		{"and at most a minute", opts{one}, "(a a~ +50s a)F +30s (b b~ +59s =half_open +1s =closed"},
		{"or end well", opts{one}, "(a a~ +3s a)F +30s (b b~ b)S =closed"},
		{"one that breaks is a failed probe", opts{one}, "(a a~ +3s a)F +30s (b b~ +3s b)F =open:probe_failed"},
		{"one that is dropped frees its slot", opts{one}, "(a a~ +3s a)F +30s (b b~ x b)N (c"},
		{"a stream counts once", opts{one, WithSuccessThreshold(2)}, "F +30s (a a~ a)S =half_open S =closed"},
		{"running streams are samples when a failure comes", opts{half, four}, "(a*4 a~*4 +1s F*3 =closed F =open"},
		{"unless it is a stream that they have not outlived", opts{WithFailureRate(1), four}, "(a*4 a~*4 +9s a)F*4 =open"},
		{"a stream from before a reset is dropped", opts{one}, "(a (b b~ reset! a~ a)F b)F =closed"},
		{"a first item ends the silence", nil, "L*19 +30s (a a~ L =closed"},

		{"20 callers leave over 30s", nil, "L*18 +30s N L =closed L =open:no_answers x:30s"},
		{"but not over less", nil, "+1h L +29.999s L*99 =closed"},
		{"any answer ends the silence", nil, "L*19 +30s I L*30 =closed"},
		{"silence while half-open", opts{one}, "F +30s L*19 +30s L =open:no_answers"},

		{"forced open", nil, "(a open! x:0s +99h a)S x:0s reset! S =closed"},
		{"forced closed", nil, "F*5 closed! F*9 T =closed reset! F*4 =closed F =open"},
		{"reset drops calls in flight", opts{one}, "(a reset! a)F =closed"},
		{"forced open for a time", nil, "open!:1m x:1m +59s x:1s =open +1s =closed (a"},
		{"a later force replaces the time", nil, "open!:1m open! +1h x:0s open!:1s closed! +1h F*9 =closed"},
		{"tripped", nil, "(a trip!:1m =open x:1m a)S trip!:1s same x:1s trip!:0s same =half_open S =closed"},
		{"tripping does not undo a force", nil, "closed! trip!:1m =closed open! trip!:0s x:0s"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			play(t, build(t, tc.opts...), tc.script)
		})
	}
}

func TestCalmMeansThatSuccessesChangeNothing(t *testing.T) {
	rates := []Option{WithFailureRate(0.5), WithSlowCalls(1, 0.5), WithMinimumCalls(4)}
	for script, want := range map[string]bool{
		"S": true, "F S": true, "s": true, "F": false, "L": false, "F*2 S": false, "s*2": false, "T +1h (a": false,
	} {
		m := build(t, rates...)
		play(t, m, script)
		testkit.Equal(t, script, m.calm(), want)
	}
}

func TestReconfiguredMachine(t *testing.T) {
	type opts = []Option
	adapt, half, four := opts{WithAdaptive()}, WithFailureRate(0.5), WithMinimumCalls(4)
	for _, tc := range []struct {
		name          string
		before, after opts
		script        string
	}{
		{"the streak and calls in flight count against a new threshold", nil, opts{WithFailureThreshold(3)}, "F*2 (a retune! =closed a)F =open"},
		{"an option left out returns to its default", opts{WithFailureThreshold(2)}, nil, "retune! F*4 =closed F =open"},
		{"the wait stays", nil, opts{WithResetTimeout(time.Second)}, "F*5 retune! x:30s +30s F x:1s"},
		{"probes count against a new limit", opts{WithHalfOpenProbes(3)}, nil, "F*5 +30s (a*2 retune! x a)N x a)N S =closed"},
		{"a backoff is held to a new limit", opts{WithResetBackoff(time.Hour)}, opts{WithResetBackoff(time.Minute)}, "F*5 +1h F +1h F +1h retune! F x:54s"},
		{"a window of the same length stays", opts{WithFailureRate(1), four}, opts{half, four}, "S F*2 retune! F =open"},
		{"one of another length starts empty", opts{half, four}, opts{half, four, WithWindow(time.Hour)}, "F*3 retune! F*3 =closed F =open"},
		{"as does one of another kind", opts{half, four}, opts{half, WithCountWindow(4)}, "F*3 retune! F*3 =closed F =open"},
		{"a window is made when needed", nil, opts{half, four}, "retune! F*4 =open:failure_rate"},
		{"a force stays", nil, adapt, "open!:1m retune! x:1m"},
		{"open stays open in adaptive mode", nil, adapt, "(a F*5 retune! =open x:30s a)S x:30s +30s S*3 =closed"},
		{"half-open too", nil, adapt, "F*5 +30s (a retune! =half_open a)S credit:0 S*3 =closed"},
		{"a streak becomes lost credit", nil, adapt, "F*4 retune! credit:6"},
		{"but not all of it", opts{WithFailureThreshold(99)}, adapt, "F*50 retune! credit:1"},
		{"open stays open in classic mode", adapt, nil, "F*10 retune! =open x:45ms +45ms F x:30s"},
		{"the other mode's calls are not probes", adapt, nil, "F*10 +1s S (a retune! a)F =half_open S =closed"},
		{"credit stays", adapt, opts{WithAdaptive(), WithResetTimeout(time.Second)}, "F*3 (a retune! a)F credit:6"},
	} {
		t.Run(tc.name, func(t *testing.T) { play(t, build(t, tc.before...), tc.script, tc.after...) })
	}
}

// Calls that never report must not make the lists grow for ever.
func TestPendingCallsAreBounded(t *testing.T) {
	m := build(t, WithFailureThreshold(1_000_000))
	play(t, m, "F (a*6000 F (a*6000")
	testkit.Equal(t, "listed", len(m.pending), maxListed)
	play(t, m, "+1m (a")
	testkit.Equal(t, "a minute later", len(m.pending), 1)
	m = build(t, WithFailureRate(1))
	play(t, m, "S (b*10001 b~*10001")
	testkit.Equal(t, "streams", len(m.streams), maxListed)
}
