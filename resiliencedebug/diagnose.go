package resiliencedebug

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// An action is something that a policy does about trouble, known by its event.
type action struct{ event, format, noun string }

const actionRetry = 0

var actions = [...]action{
	actionRetry: {retry.EventScheduled, "retried %s", "attempt"},
	{timeout.EventExceeded, "timed out %s", "call"},
	{circuit.EventRejected, "rejected %s at the circuit", "call"},
	{bulkhead.EventRejected, "shed %s at the bulkhead", "call"},
	{ratelimit.EventRejected, "shed %s at the rate limit", "call"},
	{keyed.EventRejected, "shed %s for want of room for keys", "call"},
	{hedge.EventStarted, "hedged %s", "attempt"},
	{fallback.EventUsed, "answered %s with a fallback", "call"},
	{cache.EventStale, "answered %s with a stale value", "call"},
	{chaos.EventInjected, "injected %s", "fault"},
}

// minBad keeps a stray failure among many calls from counting as trouble.
const minBad = 3

// diagnose answers the reader's three questions: is it in trouble, since when,
// and what is being done. The keys come worst first.
func (v *pipelineView) diagnose(in inspector, traffic *trafficReport, own *condition, keys []*condition) {
	calls, span := traffic.latest()
	v.Health, v.Summary = healthOf(calls), summarise(calls, span)
	if v.Streams > 0 {
		v.Summary += " That counts " + quantity(v.Streams, "open stream") + "."
	}
	if v.Health.Troubled() {
		v.began(traffic.spells.start(max(v.Health, own.grave)))
	}
	v.Health, v.Rehearsal = max(v.Health, own.grave), own.rehearsal
	v.began(own.since)
	v.Actions = append([]string{}, own.notes...)
	v.diagnoseKeys(keys)
	if own.storeLost || slices.ContainsFunc(keys, func(c *condition) bool { return c.storeLost }) {
		v.Health = max(v.Health, degraded)
		v.Actions = append(v.Actions, "The fleet's store cannot be reached: this process decides alone.")
	}

	since := v.Since
	if past := traffic.spells.past; !v.Health.Troubled() && in.now.Sub(past.until) < window {
		since, v.Recovered = past.since, past.until
		v.Actions = append(v.Actions, "Recovered after "+durationText(max(past.until.Sub(since).Round(time.Second), time.Second))+" of trouble.")
	}
	if !v.Rehearsal && in.history.rehearsal.explains(since, in.now) {
		v.Rehearsal = true
		v.Actions = append(v.Actions, "The trouble came from faults that a rehearsal injected.")
	}

	var done []string
	for i, n := range calls.actions {
		if n > 0 {
			done = append(done, fmt.Sprintf(actions[i].format, quantity(n, actions[i].noun)))
		}
	}
	if done != nil {
		v.Actions = append(v.Actions, fmt.Sprintf("In the last %s: %s.", durationText(span), strings.Join(done, ", ")))
	}
	if len(v.Actions) == 0 && v.Health.Troubled() {
		v.Actions = append(v.Actions, "No policy has reported stepping in.")
	}
}

// diagnoseKeys names the keys whose policies are out of the ordinary. They make
// the pipeline degraded, or failing if every key is.
func (v *pipelineView) diagnoseKeys(keys []*condition) {
	const named = 3
	var grave, down int
	for _, c := range keys {
		if !c.grave.Troubled() {
			continue
		}
		if c.grave == failing {
			down++
		}
		v.Health, v.Rehearsal = max(v.Health, degraded), v.Rehearsal || c.rehearsal
		v.began(c.since)
		if grave++; grave <= named {
			v.Actions = append(v.Actions, clean(c.key)+" — "+strings.Join(c.notes, " "))
		}
	}
	if grave == 0 && v.Health.Troubled() && len(keys) > 0 && keys[0].setbacks > 0 {
		v.Summary += " The worst " + v.Keys.Noun() + " is " + clean(keys[0].key) + "."
	}
	if grave > named {
		v.Actions = append(v.Actions, fmt.Sprintf("And %s in trouble.", quantity(grave-named, "more "+v.Keys.Noun())))
	}
	if down > 0 && down == len(keys) {
		v.Health = failing
	}
}

// began moves Since back to t, if that is known and earlier.
func (v *pipelineView) began(t time.Time) {
	if !t.IsZero() && (v.Since.IsZero() || t.Before(v.Since)) {
		v.Since = t
	}
}

func healthOf(t tally) health {
	switch {
	case t.mostlyBad():
		return failing
	case t.someBad() && (t.bad() >= minBad || t.bad()*10 >= t.judged()),
		t.oftenRetried() && t.actions[actionRetry] >= minBad,
		t.calls[inconclusive] >= minBad && t.calls[inconclusive] > t.judged(): // as when it hangs, with no timeout
		return degraded
	case t.judged()+t.calls[inconclusive] > 0:
		return healthy
	}
	return idle
}

func summarise(t tally, span time.Duration) string {
	total, period := t.judged()+t.calls[inconclusive], durationText(span)
	switch total {
	case 0:
		return "No calls in the last " + period + "."
	case t.calls[served]:
		if t.oftenRetried() {
			return fmt.Sprintf("%s in the last %s, all served, some only by retrying.", quantity(total, "call"), period)
		}
		return fmt.Sprintf("%s in the last %s, all served.", quantity(total, "call"), period)
	}
	// The commonest ending takes up the rounding, so that the shares add up to 100.
	var percents [endings]int64
	commonest, rest := slices.Index(t.calls[:], slices.Max(t.calls[:])), int64(100)
	for e, n := range t.calls {
		percents[e] = (n*100 + total/2) / total
		rest -= percents[e]
	}
	percents[commonest] += rest
	var shares []string
	for _, e := range []ending{failed, rejected, inconclusive, served} {
		if n := t.calls[e]; n > 0 {
			shares = append(shares, percent(percents[e], n == total)+" "+e.String())
		}
	}
	return fmt.Sprintf("%s, of %s in the last %s.", strings.Join(shares, ", "), quantity(total, "call"), period)
}

// percent writes a rounded share, but never some as none or as all.
func percent(rounded int64, all bool) string {
	switch {
	case rounded == 0:
		return "<1%"
	case rounded == 100 && !all:
		return ">99%"
	}
	return number(rounded) + "%"
}
