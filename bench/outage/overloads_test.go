package outage

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var (
	overloadsTo = flag.String("overloads", "", "run every limiter through the overloads, and write the figures as JSON to this `file`")
	tuneLimiter = flag.Bool("tune-limiter", false, "try tunings of failsafe-go's adaptive limiter, and log how each does")
)

// check reports each figure of o to log, and returns how many miss their target,
// or 0 if only as many seeds did as may be unlucky.
func (o overload) check(t *testing.T, n int, l limiter, log func(string, ...any)) (missed int) {
	unlucky := map[uint64]bool{}
	for i, samples := range o.play(t, n, l) {
		p := o.periods[i]
		for _, f := range p.figures {
			if f.target == "" {
				continue
			}
			v, verdict := f.worstOf(samples), "ok"
			if !f.meets(v) {
				missed, verdict = missed+1, "MISSED"
			}
			for _, s := range samples {
				if !f.meets(f.of(s)) {
					unlucky[s.load.Seed] = true
				}
			}
			log("%s: %s: %s is %.2f, want %s", verdict, p.title, f.title, v, f.target)
		}
	}
	if len(unlucky) > 0 {
		log("%d seeds of %d missed a target", len(unlucky), n)
	}
	if n == o.seeds && len(unlucky) <= o.unlucky {
		return 0
	}
	return missed
}

func overloadNamed(name string) overload {
	return overloads[slices.IndexFunc(overloads, func(o overload) bool { return o.name == name })]
}

func quiet(string, ...any) {}

func TestAdaptiveBulkheadHandlesEveryOverload(t *testing.T) {
	n := testSeeds(t)
	for _, o := range overloads {
		t.Run(o.name, func(t *testing.T) {
			n := n
			if *thorough {
				n = cmp.Or(o.seeds, n)
			} else if o.long {
				t.Skip("a long simulation: run it with -thorough")
			}
			if o.check(t, n, adaptiveBulkhead, t.Logf) > 0 {
				t.Fail()
			}
		})
	}
}

// A target that any pipeline meets would show nothing.
func TestOverloadTargetsCanBeMissed(t *testing.T) {
	testSeeds(t)
	for name, l := range map[string]limiter{"4": noLimiter, "cold": defaultFailsafeLimiter} {
		if overloadNamed(name).check(t, 1, l, quiet) == 0 {
			t.Errorf("%s met the targets of %q", l.name, name)
		}
	}
}

func TestAdaptiveBulkheadInsideARetryHarmsNoIncident(t *testing.T) {
	checkIncidents(t, func(d time.Duration) sim.Guard {
		return sim.Policies(timeout.New(d), circuit.New(circuit.WithAdaptive()), retry.New(), bulkhead.New(10*ceiling, bulkhead.WithAdaptive()))
	})
}

// TestReportOverloads is a test only because virtual time needs a *testing.T.
func TestReportOverloads(t *testing.T) {
	if *overloadsTo == "" {
		t.Skip("a report rather than a check: run it with -overloads")
	}
	data, err := json.Marshal(reportOverloads(t))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(*overloadsTo, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestTuneFailsafeLimiter(t *testing.T) {
	if !*tuneLimiter {
		t.Skip("a report rather than a check: run it with -tune-limiter -v")
	}
	for _, tuning := range []limiterTuning{
		{20, sec, 250 * ms}, {100, sec, 0}, {400, sec, 0}, {100, 250 * ms, 0}, {100, 250 * ms, 250 * ms}, {400, 250 * ms, 250 * ms},
	} {
		missed := 0
		for _, o := range overloads {
			if !o.long {
				missed += o.check(t, 1, failsafeLimiter("", tuning.apply), quiet)
			}
		}
		t.Logf("initial limit %d, window %v, wait %v: %d targets missed", tuning.initial, tuning.window, tuning.wait, missed)
	}
}
