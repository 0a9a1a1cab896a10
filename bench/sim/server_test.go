package sim_test

import (
	"testing"
	"time"

	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/timeout"
)

// once is a load of n calls at 1s, each with 100ms of work for two workers.
func once(server sim.Server, n int) sim.Load {
	return sim.Load{
		Server: server, Length: 2 * time.Second, Stages: []sim.Stage{{Workers: 2, Work: sim.Answers(100 * ms)}},
		Spikes: sim.Spikes{Calls: n, MinGap: time.Second, MaxGap: time.Second},
	}
}

func TestEachServerWithThreeCallsForEveryWorker(t *testing.T) {
	for server, want := range map[sim.Server]struct {
		served int
		last   time.Duration
	}{
		sim.Queueing:  {6, 300 * ms},
		sim.Refusing:  {2, 100 * ms},
		sim.Sharing:   {6, 300 * ms},
		sim.Thrashing: {6, 600 * ms},
		sim.Batching:  {6, 400 * ms},
	} {
		served := sim.RunLoad(t, once(server, 6), unguarded).Served()
		if last := served.P99().Round(ms); len(served) != want.served || last != want.last {
			t.Errorf("%v: %d were served, the last after %v; want %+v", server, len(served), last, want)
		}
	}
}

func TestACallerWhoLeavesFreesItsShareOfTheCores(t *testing.T) {
	load := once(sim.Sharing, 4)
	load.Clients = 2
	patience := []time.Duration{time.Hour, 100 * ms}
	calls := sim.RunLoad(t, load, func() sim.Guard {
		defer func() { patience = patience[1:] }()
		return sim.Policies(timeout.New(patience[0]))
	})
	// Half of the work is done in 100ms. The rest is shared by those who stay.
	stayed := calls.Served()
	if want := 100*ms + time.Duration(max(len(stayed), 2))*25*ms; len(stayed) == len(calls) || stayed.P99().Round(ms) != want {
		t.Errorf("%d of %d stayed and took %v, want %v", len(stayed), len(calls), stayed.P99(), want)
	}
}

func TestAPausedServerStartsNoWork(t *testing.T) {
	for _, server := range []sim.Server{sim.Queueing, sim.Sharing} {
		load := once(server, 1)
		resumed := load.Stages[0]
		resumed.From, load.Stages[0].Paused = 1500*ms, true
		load.Stages = append(load.Stages, resumed)
		if got := sim.RunLoad(t, load, unguarded).Served().P99().Round(ms); got != 600*ms {
			t.Errorf("%v: the call took %v, want 600ms", server, got)
		}
	}
}

func TestLoopersShareTheServerWithNeighbors(t *testing.T) {
	calls := sim.RunLoad(t, sim.Load{
		Server: sim.Sharing, Length: 10 * time.Second, Loopers: 2, Neighbors: 6,
		Stages: []sim.Stage{{Workers: 2, Work: sim.Answers(100 * ms)}},
	}, unguarded)
	near(t, "calls, at a quarter of 20 a second", float64(len(calls)), 50, 2)
}
