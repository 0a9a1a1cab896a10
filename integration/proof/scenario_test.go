package proof_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/resilience/resilience/bulkhead"
)

const ms = time.Millisecond

// A scenario is a list of policies and the calls that go through it.
type scenario struct {
	Policies []spec
	Calls    []plan
	Retunes  []time.Duration  // when every policy is given its other settings
	Fuses    map[callback]int // which use of a callback panics
}

type callback string

const (
	inClassifier  callback = "classifier"
	inObserver    callback = "observer"
	inDiscard     callback = "discard"
	inStateChange callback = "state change"
	inFallback    callback = "fallback"
	inNewPolicy   callback = "new policy"
	inBackoff     callback = "backoff"
	inPolicy      callback = "policy"
)

// A spec describes a policy. What N, D and Flag mean to each kind is in build.
type spec struct {
	Kind     string
	N        int
	D        time.Duration
	Flag     bool
	Adaptive bool
	Inner    []spec
}

// A plan describes a call. Zero durations other than Start mean never.
type plan struct {
	Via                    via
	Key                    int
	Priority               bulkhead.Priority
	Start, Deadline, Leave time.Duration
	Attempts               []act // the last is repeated
	Rest                   act   // what a stream does after its first item
}

type via string

const (
	viaExecute      via = "Execute"
	viaRelease      via = "Hold, release"
	viaReleaseTwice via = "Hold, release twice"
	viaContext      via = "Hold, end the context"
	viaStream       via = "Stream"
)

// holds reports whether the call is made with Hold.
func (v via) holds() bool { return v != viaExecute && v != viaStream }

// An act is what the function does in one attempt.
type act struct {
	Takes time.Duration
	Deaf  bool // it ignores its context
	Then  string
}

// The durations are few, so that things often happen at the same instant.
func drawScenario(t *rapid.T) scenario {
	callbacks := []callback{inDiscard, inObserver, inClassifier, inStateChange, inFallback, inNewPolicy, inBackoff, inPolicy}
	s := scenario{
		Policies: rapid.SliceOfN(specs(2), 1, 6).Draw(t, "policies"),
		Calls:    rapid.SliceOfN(rapid.Custom(drawPlan), 1, 10).Draw(t, "calls"),
		Retunes:  rapid.SliceOfN(rapid.SampledFrom([]time.Duration{ms, 2 * ms, 3 * ms, 5 * ms, 11 * ms}), 0, 3).Draw(t, "retunes"),
	}
	if rapid.Bool().Draw(t, "callbacks panic") {
		s.Fuses = rapid.MapOfN(rapid.SampledFrom(callbacks), rapid.IntRange(1, 6), 1, 4).Draw(t, "fuses")
	}
	return s
}

func specs(depth int) *rapid.Generator[spec] {
	kinds := []string{"bulkhead", "retry", "hedge", "timeout", "circuit", "not idempotent", "fallback", "ratelimit", "twice", "race", "keep", "chaos"}
	if depth > 0 {
		kinds = append(kinds, "pipeline", "pipeline", "keyed", "keyed", "registry", "registry", "balance", "balance")
	}
	return specsOf(kinds, depth)
}

func specsOf(kinds []string, depth int) *rapid.Generator[spec] {
	return rapid.Custom(func(t *rapid.T) spec {
		s := spec{
			Kind:     rapid.Permutation(kinds).Draw(t, "kind")[0], // more even than SampledFrom
			N:        pick(t, "n", 1, 2),
			D:        pick(t, "d", 2*ms, ms, 5*ms, 0),
			Flag:     rapid.Bool().Draw(t, "flag"),
			Adaptive: rapid.Bool().Draw(t, "adaptive"),
		}
		switch s.Kind {
		case "pipeline", "keyed", "balance":
			s.Inner = rapid.SliceOfN(specs(depth-1), 0, 3).Draw(t, "inner")
		case "registry":
			s.Inner = rapid.SliceOfN(specsOf(registryKinds, 0), 1, 6).Draw(t, "inner")
		}
		return s
	})
}

func drawPlan(t *rapid.T) plan {
	return plan{
		Via:      pick(t, "via", viaStream, viaRelease, viaExecute, viaContext, viaReleaseTwice),
		Key:      pick(t, "key", 0, 1, 2),
		Priority: pick(t, "priority", bulkhead.Normal, bulkhead.High, bulkhead.Low),
		Start:    pick(t, "start", 0, ms, 3*ms, 10*ms, 30*ms),
		Deadline: pick(t, "deadline", 0, 0, 0, 5*ms, 0, 20*ms, -ms),
		Leave:    pick(t, "leave", 0, 0, 0, 2*ms, 0, 5*ms),
		Attempts: rapid.SliceOfN(rapid.Custom(drawAct), 1, 4).Draw(t, "attempts"),
		Rest: act{
			Takes: pick(t, "gap", ms, 0, 2*ms, time.Second),
			Deaf:  rapid.Bool().Draw(t, "deaf later"),
			Then:  rapid.Permutation(streamEndings).Draw(t, "ending")[0],
		},
	}
}

func drawAct(t *rapid.T) act {
	return act{
		Takes: pick(t, "takes", 3*ms, 0, ms, 2*ms, 5*ms, time.Second),
		Deaf:  rapid.Bool().Draw(t, "deaf"),
		Then:  pick(t, "then", "succeed", "fail", "retry after", "fail", "fail empty", "panic", "permanent", "expected", "trip", "unknown", "goexit"),
	}
}

func has(specs []spec, kind string) bool {
	for _, s := range specs {
		if s.Kind == kind || has(s.Inner, kind) {
			return true
		}
	}
	return false
}
