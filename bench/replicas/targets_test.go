package replicas

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience/circuit"
)

var thorough = flag.Bool("thorough", false, "run ten seeds of each scenario, and the report")

// A target is what every seed of a scenario must meet. A 0 sets no bound.
type target struct {
	scenario
	served, attempts, p99 float64
	also                  func(outcome) error
}

var targets = []target{
	{scenario{name: "none"}, 1, 1, 1.1, evenSpread},
	{scenario{name: "one refuses at once", fault: failing(1, 1)}, 0.999, 1.02, 1.3, regainsShare},
	{scenario{name: "two refuse", fault: failing(2, 1)}, 0.999, 1.03, 0, regainsShare},
	{scenario{name: "one fails 70% of writes", fault: failing(1, 0.7), write: true}, 0.99, 1, 0, regainsShare},
	{scenario{name: "one takes 400ms", fault: taking(1, 400*time.Millisecond)}, 1, 0, 1.3, regainsShare},
	{scenario{name: "one hangs", fault: taking(1, time.Hour)}, 0.995, 0, 0, regainsShare},
	{scenario{name: `one says "not now" for 5s`, fault: notNow}, 0.999, 0, 1.3, regainsShare},
	{scenario{name: "2, 4 and 8 workers; 540 calls a second", workers: []int{2, 4, 8}, rate: 540}, 0.999, 0, 2.5, nil},
	{scenario{name: "all refuse", fault: failing(3, 1)}, 0, 0.1, 0, saysWhenToComeBack},
	{scenario{name: "failover: the first refuses", fault: failing(1, 1), failover: true}, 0.999, 1.02, 0, regainsAll},
	{scenario{name: "failover: the first fails half of writes", fault: failing(1, 0.5), failover: true, write: true}, 0.98, 1, 0, regainsAll},

	{scenario{name: "10 of 100 refuse", fault: failing(10, 1), replicas: 100}, 0.999, 1.02, 0, nil},
	{scenario{name: "10 of 100 hang", fault: taking(10, time.Hour), replicas: 100}, 0.99, 0, 0, nil},
	{scenario{name: "90 of 100 refuse", fault: failing(90, 1), replicas: 100}, 0.97, 1.2, 0, nil},
	{scenario{name: "one refuses; a call a second", fault: failing(1, 1), rate: 1}, 1, 1.4, 0, nil},
	{scenario{name: "one hangs, with a hedge", fault: taking(1, time.Hour), hedged: true}, 0.999, 1.03, 1.3, regainsShare},
	{scenario{name: "all fail 5%", fault: failing(3, 0.05)}, 0.999, 1.07, 0, evenSpread},
	{scenario{name: "failover: all fail 5%", fault: failing(3, 0.05), failover: true}, 0.999, 1.07, 0, staysWithTheFirst},
}

func evenSpread(o outcome) error {
	return require(slices.Min(o.shares) >= 0.3, "shares of %.2f", o.shares)
}

func regainsShare(o outcome) error {
	return require(slices.Min(o.sharesAfter) >= 0.25, "shares of %.2f after the fault", o.sharesAfter)
}

func regainsAll(o outcome) error {
	return require(o.sharesAfter[0] == 1, "shares of %.2f after the fault", o.sharesAfter)
}

func staysWithTheFirst(o outcome) error {
	return require(o.shares[0] >= 0.8, "shares of %.2f", o.shares)
}

func saysWhenToComeBack(o outcome) error {
	open, ok := errors.AsType[*circuit.OpenError](o.lastErr)
	if ok {
		_, ok = open.RetryAfter()
	}
	return require(ok, "the error %q", o.lastErr)
}

func require[V any](ok bool, format string, v V) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, v)
}

func seeds() uint64 {
	if *thorough {
		return 10
	}
	return 1
}

func TestTargets(t *testing.T) {
	for _, want := range targets {
		t.Run(want.name, func(t *testing.T) {
			t.Parallel()
			for seed := range seeds() {
				o := want.run(t, seed, balanced)
				err := errors.Join(
					require(o.served >= want.served, "served %.4f", o.served),
					require(want.attempts == 0 || o.attempts <= want.attempts, "%.3f attempts a call", o.attempts),
					require(want.p99 == 0 || o.p99 <= want.p99, "p99 of %.2f×", o.p99))
				if want.also != nil {
					err = errors.Join(err, want.also(o))
				}
				t.Logf("%s, seed %d: %s", want.name, seed, o)
				if err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
		})
	}
}

func (o outcome) String() string {
	if o.served == 0 {
		return fmt.Sprintf("0%%, %.3f", o.attempts)
	}
	return fmt.Sprintf("%.2f%%, %.3f, %.1f×", 100*o.served, o.attempts, o.p99)
}

// TestReport prints each figure's worst over the seeds.
func TestReport(t *testing.T) {
	if !*thorough {
		t.Skip("needs -thorough")
	}
	table := "| Fault | `balance` | In turn | Least in flight |\n|---|---|---|---|\n"
	for _, s := range targets {
		table += "| " + s.name + " |"
		for i, newCaller := range []func(scenario) caller{balanced, inTurn, leastInFlight} {
			if s.failover && i == 2 {
				table += " |" // it has no order of preference
				continue
			}
			worst := outcome{served: 1}
			for seed := range seeds() {
				o := s.run(t, seed, newCaller)
				worst = outcome{served: min(worst.served, o.served), attempts: max(worst.attempts, o.attempts), p99: max(worst.p99, o.p99)}
			}
			table += fmt.Sprintf(" %s |", worst)
		}
		table += "\n"
	}
	fmt.Print(table)
}
