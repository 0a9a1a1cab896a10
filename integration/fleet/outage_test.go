//go:build unix

package fleet_test

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resiliencefleet"
)

// current is this test binary, which has today's code.
func current(t *testing.T) string {
	program, err := os.Executable()
	must(t, err)
	return program
}

// survive runs three member processes through an outage. The outage calls
// noticed while the store is down, and leaves it recovering.
func survive(t *testing.T, s store, outage func(noticed func())) {
	ms := startMembers(t, current(t), s, 3)
	ms.await(t, "the members have met", func(r report) bool { return r.Reachable && r.Members == 3 && r.Admitted > 0 })
	progress := func() {
		for i, before := range ms.reports(t) {
			until(t, "a member gets tokens", func() bool { return ms[i].Load().Admitted > before.Admitted+quota/3 })
		}
	}
	progress()
	before := ms.reports(t)

	outage(func() {
		ms.await(t, "the members lose the store", func(r report) bool { return !r.Reachable })
		progress()
	})
	ms.await(t, "the members regain the store", func(r report) bool { return r.Reachable })
	progress()

	ms[:1].say(t, sayForce)
	ms.await(t, "a force arrives", func(r report) bool { return r.Forced })

	after := ms.reports(t)
	keptTheQuota(t, before, after)
	for _, r := range after {
		equal(t, "calls that failed", r.Failed, 0)
		if r.Slowest > 300*time.Millisecond+2*r.Lag {
			t.Errorf("a call waited for %v, with a lag of %v", r.Slowest, r.Lag)
		}
	}
}

func TestStoreIsKilledAndRestartedEmpty(t *testing.T) {
	t.Parallel()
	s := newServer(t, inMemory)
	survive(t, store{Addrs: []string{s.addr}}, func(noticed func()) { s.kill(); noticed(); s.start() })
}

func TestStoreIsFrozen(t *testing.T) {
	t.Parallel()
	s := newServer(t, inMemory)
	survive(t, store{Addrs: []string{s.addr}}, func(noticed func()) { s.freeze(); noticed(); s.thaw() })
}

func TestScriptsAreFlushed(t *testing.T) {
	t.Parallel()
	s := newServer(t, inMemory)
	survive(t, store{Addrs: []string{s.addr}}, func(func()) {
		for range 10 {
			s.await("OK", "script", "flush")
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func TestStoreRunsOutOfMemory(t *testing.T) {
	t.Parallel()
	s := newServer(t, inMemory)
	survive(t, store{Addrs: []string{s.addr}}, func(noticed func()) {
		s.await("OK", "config", "set", "maxmemory", 1)
		noticed()
		s.await("OK", "config", "set", "maxmemory", 0)
	})
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	sentinel, primary := newSentinel(t)
	survive(t, store{[]string{sentinel.addr}, "main"}, func(noticed func()) { primary.kill(); noticed() })
}

func TestClusterFailsOver(t *testing.T) {
	t.Parallel()
	for shard, key := range map[string]string{"the board's": "resilience:1:{shop}:board", "a quota's": "resilience:1:{shop:scarce}:rate"} {
		t.Run(shard+" shard", func(t *testing.T) {
			t.Parallel()
			primaries, replicas := newCluster(t, 3)
			var s store
			for _, node := range append(replicas, primaries...) {
				s.Addrs = append(s.Addrs, node.addr)
			}
			owner := primaries[(primaries[0].client.ClusterKeySlot(t.Context(), key).Val()*3+2)/16384]
			survive(t, s, func(noticed func()) { owner.kill(); noticed() })
		})
	}
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	s := newServer(t, inMemory)
	client := redis.NewClient(&redis.Options{Addr: s.addr, ReadTimeout: -1}) // would wait for ever
	defer client.Close()
	fleet, err := resiliencefleet.New(client, namespace)
	must(t, err)
	must(t, fleet.Ready(t.Context()))
	s.freeze()
	must(t, resilience.Do(t.Context(), succeed, fleet.Breaker("api"), fleet.RateLimit("api", 100, 10)))
	must(t, fleet.Close())
	until(t, "the goroutines have gone", func() bool {
		stacks := make([]byte, 1<<20)
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "contrib/resiliencefleet.")
	})
}

// With AUTH and HELLO renamed, the server's error quotes the password.
func TestPasswordStaysOutOfErrors(t *testing.T) {
	const password = "hunter2"
	for _, config := range []string{"requirepass other\n", "rename-command AUTH \"\"\nrename-command HELLO \"\"\n"} {
		client := redis.NewClient(&redis.Options{Addr: newServer(t, inMemory+config).addr, Password: password})
		defer client.Close()
		fleet, err := resiliencefleet.New(client, namespace)
		must(t, err)
		defer fleet.Close()
		if err := fleet.Reset(t.Context(), "api"); !errors.Is(err, resiliencefleet.ErrStore) || strings.Contains(err.Error(), password) {
			t.Errorf("the error is %v", err)
		}
	}
}
