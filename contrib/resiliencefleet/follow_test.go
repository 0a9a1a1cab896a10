package resiliencefleet

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

const (
	sec      = time.Second
	thisPoll = 100
)

var (
	now = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

	closed     = circuit.Snapshot{State: circuit.Closed}
	open       = circuit.Snapshot{State: circuit.Open, RetryAfter: 30 * sec}
	halfOpen   = circuit.Snapshot{State: circuit.HalfOpen}
	forcedOpen = circuit.Snapshot{State: circuit.Open, Forced: true}

	someNews = change{action: actDispute}
	success  = change{action: actSucceed, who: "me", epoch: "7"}
	claim    = change{actClaim, "me", "7", 3 * sec}
)

func at(d time.Duration) time.Time { return now.Add(d) }

func says(s state, until time.Duration) entry {
	return entry{state: s, until: at(until), epoch: "7", wait: 2 * sec, prober: "-"}
}

func (e entry) by(prober string) entry { e.prober = prober; return e }

func read(e entry, local circuit.Snapshot) boardRead {
	return boardRead{entry: e, local: local, poll: thisPoll}
}

// answered says how many polls ago the last answer was, and the last after a lull.
func (in boardRead) answered(ago, lull int64) boardRead {
	in.answeredIn, in.quietIn = thisPoll-ago, thisPoll-lull
	return in
}

func (in boardRead) whileProbing() boardRead { in.probing = true; return in }

func vote(d time.Duration) change { return change{action: actVote, who: "member", span: d} }

func directs(v verb, d time.Duration) effect { return effect{direct: directive{v, d}} }

// A stepCase is one step. Whatever then does not change must stay as it was,
// except that a boardRead's entry has been seen, and that news sets newsAt.
type stepCase struct {
	from machine
	in   input
	then func(*machine)
	want effect
	news change // to be enqueued
}

func checkSteps(t *testing.T, cases map[string]stepCase) {
	for name, tt := range cases {
		t.Run(name, func(t *testing.T) {
			tt.from.voter, tt.from.prober = "member", "me"
			want := tt.from
			if in, ok := tt.in.(boardRead); ok {
				want.seen = in.entry
			}
			if tt.news != (change{}) {
				want.news, want.newsAt, want.newsSent, tt.want.enqueue = tt.news, now, false, true
			}
			if tt.then != nil {
				tt.then(&want)
			}
			got, do := tt.from.step(now, tt.in)
			all := cmp.AllowUnexported(machine{}, entry{}, change{}, effect{}, directive{})
			if diff := cmp.Diff(want, got, all) + cmp.Diff(tt.want, do, all); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func becomes(r role) func(*machine) { return func(m *machine) { m.role = r } }

func follows(claimIn time.Duration) func(*machine) {
	return func(m *machine) { m.role, m.claimAt = follower, at(claimIn) }
}

func TestStepObeysOperators(t *testing.T) {
	force, isReset := says(stateForcedOpen, time.Hour), says(stateReset, 0)
	isForced := func(m *machine) { m.role, m.obeyed = forced, "7" }
	forgets := func(m *machine) { m.role, m.ownUntil, m.news = independent, time.Time{}, change{} }
	checkSteps(t, map[string]stepCase{
		"a force to open":        {in: read(force, closed), then: isForced, want: directs(forceOpen, time.Hour)},
		"a force to close":       {in: read(says(stateForcedClosed, sec), open), then: isForced, want: directs(forceClosed, sec)},
		"once":                   {from: machine{role: forced, obeyed: "7"}, in: read(force, forcedOpen)},
		"not after a reset here": {from: machine{role: forced, obeyed: "7"}, in: read(force, closed)},
		"a newer force":          {from: machine{role: forced, obeyed: "6"}, in: read(force, forcedOpen), then: isForced, want: directs(forceOpen, time.Hour)},
		"a force lapses": {
			from: machine{role: forced, obeyed: "7", ownUntil: now, news: someNews}, in: read(entry{}, forcedOpen),
			then: forgets, want: directs(reset, 0),
		},
		"or has ended by itself":    {from: machine{role: forced, obeyed: "7"}, in: read(entry{}, closed), then: becomes(independent)},
		"it returns with the store": {from: machine{obeyed: "7"}, in: read(force, closed), then: isForced, want: directs(forceOpen, time.Hour)},
		"a force in this process": {
			from: machine{role: forced}, in: forcedHere{directive{forceClosed, sec}}, then: becomes(independent), want: directs(forceClosed, sec),
		},
		"outlasts the store":     {from: machine{obeyed: "7"}, in: read(entry{}, forcedOpen)},
		"and an older force":     {from: machine{obeyed: "7"}, in: read(force, forcedOpen)},
		"and an opening":         {from: machine{role: follower, seen: says(stateOpen, sec)}, in: read(says(stateOpen, sec), forcedOpen), then: becomes(independent)},
		"but not a newer force":  {from: machine{obeyed: "6"}, in: read(force, forcedOpen), then: isForced, want: directs(forceOpen, time.Hour)},
		"a reset is obeyed once": {from: machine{obeyed: "7", ownUntil: at(sec)}, in: read(isReset, open)},
		"a reset forgets failures": {
			from: machine{role: follower, ownUntil: at(sec), news: someNews}, in: read(isReset, open),
			then: func(m *machine) { forgets(m); m.obeyed = "7" }, want: directs(reset, 0),
		},
	})
}

func TestStepFollowsAnOpening(t *testing.T) {
	e, long := says(stateOpen, 5*sec), says(stateOpen, 5*sec)
	long.wait = time.Minute
	knows := machine{seen: e, heldSince: thisPoll - 1}
	shadow := read(e, closed)
	shadow.shadow = true
	checkSteps(t, map[string]stepCase{
		"a member that has not failed probes first": {
			from: machine{votedAt: now, ownUntil: now}, in: read(e, closed), want: directs(trip, 5*sec),
			then: func(m *machine) {
				follows(5 * sec)(m)
				m.heldSince, m.votedAt, m.ownUntil = thisPoll, time.Time{}, time.Time{}
			},
		},
		"then one that has":       {from: machine{seen: e, ownUntil: now, votedAt: now}, in: read(e, open), then: follows(5*sec + sec/2), want: directs(trip, 5*sec+sec/2)},
		"then the last prober":    {from: machine{seen: e, ownUntil: now}, in: read(e.by("me"), open), then: follows(6 * sec), want: directs(trip, 6*sec)},
		"a second apart at most":  {from: machine{seen: e}, in: read(long.by("me"), open), then: follows(7 * sec), want: directs(trip, 7*sec)},
		"not before its own wait": {from: machine{seen: e, ownUntil: at(9 * sec)}, in: read(e, open), then: follows(9 * sec), want: directs(trip, 9*sec)},
		"held past its turn":      {from: knows, in: read(says(stateOpen, -sec), open), then: follows(-sec), want: directs(trip, sec)},
		"while another probes":    {from: knows, in: read(says(stateProbing, 2*sec).by("other"), open), then: follows(2 * sec), want: directs(trip, 2*sec)},
		"not a shadow":            {from: knows, in: shadow},

		"not after a recent answer": {from: knows, in: read(e, closed).answered(2, 99)},
		"after an older one":        {from: knows, in: read(e, closed).answered(3, 99), then: follows(5 * sec), want: directs(trip, 5*sec)},
		"a follower stays one":      {from: machine{role: follower, seen: e}, in: read(e, open).answered(0, 99), then: follows(5 * sec), want: directs(trip, 5*sec)},
		"a quiet member looks back": {from: knows, in: read(e, closed).answered(12, 24)},
		"but only so far":           {from: knows, in: read(e, closed).answered(13, 24), then: follows(5 * sec), want: directs(trip, 5*sec)},
		"and if it is still quiet":  {from: knows, in: read(e, closed).answered(12, 25), then: follows(5 * sec), want: directs(trip, 5*sec)},
		"and is closed":             {from: knows, in: read(e, halfOpen).answered(12, 24), then: follows(5 * sec), want: directs(trip, 5*sec)},
		"and has had no failure": {
			from: knows, in: read(e, circuit.Snapshot{ConsecutiveFailures: 1}).answered(12, 24), then: follows(5 * sec), want: directs(trip, 5*sec),
		},

		"a later answer disputes it":    {from: machine{role: prober, seen: e, newsSent: true}, in: read(e, closed).answered(0, 99), then: becomes(independent), news: change{action: actDispute}},
		"not one from the same poll":    {from: knows, in: read(e, closed).answered(1, 99)},
		"nor with its own circuit open": {from: knows, in: read(e, open).answered(0, 99)},
	})
}

func TestStepTakesAndKeepsTheLease(t *testing.T) {
	mine := func(left time.Duration) entry { return says(stateProbing, left).by("me") }
	holder := machine{role: prober, seen: mine(3 * sec)}
	checkSteps(t, map[string]stepCase{
		"a follower claims at its turn": {
			from: machine{role: follower, seen: says(stateOpen, 0), claimAt: now}, in: callArrived{},
			then: func(m *machine) { m.claiming = true }, want: effect{send: claim},
		},
		"not before":         {from: machine{role: follower, claimAt: at(1)}, in: callArrived{}},
		"one call at a time": {from: machine{role: follower, claiming: true}, in: callArrived{}},
		"only a follower":    {from: holder, in: callArrived{}},
		"not again at once": {
			from: machine{claiming: true}, in: claimEnded{}, then: func(m *machine) { m.claiming, m.claimAt = false, at(25*time.Millisecond) },
		},
		"nor before its next turn": {from: machine{claimAt: at(sec)}, in: claimEnded{}},

		"the lease lets a call probe":  {from: machine{role: follower, seen: says(stateOpen, 0)}, in: read(mine(3*sec), open), then: becomes(prober), want: directs(trip, 0)},
		"it is renewed in a probe":     {from: holder, in: read(mine(3*sec/2-1), halfOpen).whileProbing(), news: claim},
		"once half has gone":           {from: holder, in: read(mine(3*sec/2), halfOpen).whileProbing()},
		"not with no probe":            {from: holder, in: read(mine(sec), halfOpen)},
		"nor over the probe's result":  {from: machine{role: prober, seen: mine(sec), news: success}, in: read(mine(sec), halfOpen).whileProbing()},
		"a probe succeeds as it runs":  {from: holder, in: read(mine(3*sec), closed).whileProbing(), news: success},
		"a lease that ran out is lost": {from: holder, in: read(mine(0), halfOpen), then: follows(sec), want: directs(trip, sec)},
	})
}

func TestStepReleases(t *testing.T) {
	e := says(stateOpen, sec)
	e.epoch = "6"
	held, failed := machine{role: follower, seen: e}, machine{role: follower, seen: e, ownUntil: at(4 * sec)}
	rehearsed, over := failed, failed
	rehearsed.rehearsed, over.ownUntil = true, now
	free := becomes(independent)
	checkSteps(t, map[string]stepCase{
		"a follower closes after a probe": {from: held, in: read(says(stateClosed, 0), open), then: free, want: directs(reset, 0)},
		"and after a dispute":             {from: held, in: read(says(stateDisputed, 0), open), then: free, want: directs(reset, 0)},
		"it probes if the entry goes":     {from: held, in: read(entry{}, open), then: free, want: directs(trip, 0)},
		"one that failed probes for itself": {
			from: failed, in: read(says(stateClosed, 0), open), then: func(m *machine) { free(m); m.ownUntil = now }, want: directs(trip, 0),
		},
		"once":                          {from: machine{seen: says(stateClosed, 0), ownUntil: at(sec)}, in: read(says(stateClosed, 0), open)},
		"the prober is left alone":      {from: machine{role: prober, seen: e}, in: read(says(stateClosed, 0), halfOpen), then: free},
		"a dispute leaves it its wait":  {from: failed, in: read(says(stateDisputed, 0), open), then: free, want: directs(trip, 4*sec)},
		"it votes again for a lost one": {from: failed, in: read(entry{}, open), then: func(m *machine) { free(m); m.votedAt = now }, want: directs(trip, 4*sec), news: vote(4 * sec)},
		"unless it was rehearsing":      {from: rehearsed, in: read(entry{}, open), then: free, want: directs(trip, 4*sec)},
		"or its wait is over":           {from: over, in: read(entry{}, open), then: free, want: directs(trip, 0)},
		"an independent one is left":    {from: machine{ownUntil: at(sec)}, in: read(says(stateDisputed, 0), open)},
	})
}

func TestStepJudgesCalls(t *testing.T) {
	const answer, failure = resilience.KindAnswer, resilience.KindFailure
	holder := machine{role: prober, seen: says(stateProbing, sec), votedAt: now}
	succeeded := holder
	succeeded.news = success
	opens := func(m *machine) { m.ownUntil, m.rehearsed = at(30*sec), false }
	votes := func(m *machine) { opens(m); m.votedAt = now }
	checkSteps(t, map[string]stepCase{
		"an opening votes":      {from: machine{votedAt: at(-sec), rehearsed: true}, in: callEnded{kind: failure, local: open}, then: votes, news: vote(30 * sec)},
		"at most once a second": {from: machine{votedAt: at(1 - sec)}, in: callEnded{kind: failure, local: open}, then: opens},
		"not in a rehearsal":    {in: callEnded{kind: failure, local: open, rehearsed: true}, then: func(m *machine) { opens(m); m.rehearsed = true }},
		"nor in shadow":         {in: callEnded{kind: failure, local: open, shadow: true}},
		"nor when forced":       {in: callEnded{kind: failure, local: forcedOpen}},
		"nor when half open":    {from: machine{role: follower}, in: callEnded{kind: failure, local: halfOpen}},

		"a follower's late failure": {from: machine{role: follower}, in: callEnded{kind: failure, local: open}, then: func(m *machine) { m.ownUntil = now }},
		"keeps an earlier wait":     {from: machine{role: follower, ownUntil: at(sec)}, in: callEnded{kind: failure, local: open}},
		"a late answer":             {from: machine{role: follower}, in: callEnded{kind: answer, local: open}},
		"a late rehearsal":          {from: machine{role: follower}, in: callEnded{kind: failure, local: open, rehearsed: true}},

		"a probe is answered":      {from: holder, in: callEnded{kind: answer, local: halfOpen, probe: true}, news: success},
		"or meets contention":      {from: holder, in: callEnded{kind: resilience.KindContention, local: halfOpen, probe: true}, news: success},
		"or closes the circuit":    {from: holder, in: callEnded{kind: resilience.KindThrottled, local: closed, probe: true}, news: success},
		"not now is no answer":     {from: holder, in: callEnded{kind: resilience.KindThrottled, local: halfOpen, probe: true}},
		"a probe fails":            {from: holder, in: callEnded{kind: failure, local: open, probe: true}, then: opens, news: change{actFail, "me", "7", 30 * sec}},
		"or is too slow":           {from: holder, in: callEnded{kind: answer, local: open, probe: true}, then: opens, news: change{actFail, "me", "7", 30 * sec}},
		"not after one succeeded":  {from: succeeded, in: callEnded{kind: failure, local: open, probe: true}, then: opens},
		"a probe learns nothing":   {from: machine{role: prober}, in: callEnded{kind: resilience.KindInconclusive, local: open, probe: true}, then: opens},
		"a rehearsed probe":        {from: holder, in: callEnded{kind: answer, local: closed, probe: true, rehearsed: true}},
		"another call is no probe": {from: holder, in: callEnded{kind: failure, local: open}, then: opens},
		"a probe with no lease":    {in: callEnded{kind: answer, local: closed, probe: true}},
	})
}

func TestStepPostsNewsWhileItIsTrue(t *testing.T) {
	has := func(c change, age time.Duration) machine { return machine{news: c, newsAt: at(-age)} }
	sent, dropped := func(m *machine) { m.newsSent = true }, func(m *machine) { m.news = change{} }
	checkSteps(t, map[string]stepCase{
		"a vote's wait has run on":    {from: has(vote(5*sec), sec), in: postDue{}, then: sent, want: effect{send: vote(4 * sec)}},
		"and a failed probe's":        {from: has(change{action: actFail, span: 5 * sec}, sec), in: postDue{closed: true}, then: sent, want: effect{send: change{action: actFail, span: 4 * sec}}},
		"but is at least a poll":      {from: has(vote(5*sec), 7*sec), in: postDue{}, then: sent, want: effect{send: vote(sec / 4)}},
		"a lease is whole":            {from: has(claim, sec), in: postDue{}, then: sent, want: effect{send: claim}},
		"old news is dropped":         {from: has(vote(5*sec), 7*sec+1), in: postDue{}, then: dropped},
		"and a closed one's vote":     {from: has(vote(5*sec), 0), in: postDue{closed: true}, then: dropped},
		"stored news is done with":    {from: machine{news: success, newsSent: true}, in: posted{}, then: dropped},
		"unless it has been replaced": {from: machine{news: success}, in: posted{}},
	})
}
