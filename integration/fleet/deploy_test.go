//go:build unix

package fleet_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/ratelimit"
)

const release = "15f7660"

func run(t *testing.T, input []byte, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Env = bytes.NewReader(input), append(os.Environ(), "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

// releasedTree returns the release's source. It is kept in the user's cache
// directory, since Go compiles a package again if its path changes.
func releasedTree(t *testing.T) string {
	cache, err := os.UserCacheDir()
	must(t, err)
	tree := filepath.Join(cache, "resilience-"+release)
	if _, err := os.Stat(tree); err == nil {
		return tree
	}
	archive, err := exec.Command("git", "-C", "../..", "archive", release).Output()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("commit %s is needed: git fetch --unshallow", release)
	}
	must(t, os.MkdirAll(cache, 0o700))
	partial, err := os.MkdirTemp(cache, "resilience-")
	must(t, err)
	defer os.RemoveAll(partial)
	run(t, archive, "tar", "-x", "-C", partial)
	if err := os.Rename(partial, tree); !errors.Is(err, fs.ErrExist) { // another run may have been quicker
		must(t, err)
	}
	return tree
}

// released builds the member program with the library as it was released.
func released(t *testing.T) string {
	here, err := os.Getwd()
	must(t, err)
	program := filepath.Join(t.TempDir(), "member")
	run(t, nil, "go", "-C", filepath.Join(releasedTree(t), "contrib", "resiliencefleet"), "test", "-c", "-vet=off", "-ldflags=-s -w",
		"-o", program, filepath.Join(here, "member_test.go"), filepath.Join(here, "helpers_test.go"))
	return program
}

func TestRollingDeploySharesAQuotaAndACircuit(t *testing.T) {
	t.Parallel()
	s := store{Addrs: []string{newServer(t, inMemory).addr}}
	old, fresh := startMembers(t, released(t), s, 2), startMembers(t, current(t), s, 2)
	all := slices.Concat(old, fresh)
	all.await(t, "the members have met", func(r report) bool { return r.Reachable && r.Members == 4 })
	in := func(want circuit.State) func(report) bool { return func(r report) bool { return r.Circuit == want } }
	before := all.reports(t)

	for _, side := range []struct{ voters, followers members }{{old, fresh}, {fresh, old}} {
		side.voters.say(t, sayFail)
		all.await(t, "all follow the votes", in(circuit.Open))

		all.say(t, sayFail)
		start, opened := time.Now(), all.reports(t)
		time.Sleep(2*probeEvery + probeEvery/2)
		probes := 0
		for i, r := range all.reports(t) {
			probes += r.Ran - opened[i].Ran
			if r.Outages > opened[i].Outages {
				probes -= r.Ran - opened[i].Ran // it stalled, and may have probed alone
			}
		}
		if most := int(time.Since(start)/probeEvery) + 1; probes > most {
			t.Errorf("%d probes, want at most %d for the whole fleet", probes, most)
		}

		side.voters.say(t, sayIdle)
		side.followers.say(t, saySucceed)
		side.followers.await(t, "the other release probes", in(circuit.Closed))
		side.voters.say(t, saySucceed)
		all.await(t, "all are closed", in(circuit.Closed))
		all.say(t, sayIdle)

		side.voters[:1].say(t, sayForce)
		all.await(t, "all are forced", func(r report) bool { return r.Forced })
		side.followers[:1].say(t, sayReset)
		all.await(t, "all are reset", func(r report) bool { return !r.Forced })
	}

	after := all.reports(t)
	if used := keptTheQuota(t, before, after); used < 0.8 {
		t.Errorf("the fleet used %.2f of its quota", used)
	}
	for i, r := range after {
		if got := r.Admitted - before[i].Admitted; float64(got) < quota/4/2*r.At.Sub(before[i].At).Seconds() {
			t.Errorf("member %d got %d tokens, under half of its share", i, got)
		}
	}

	// The release knows nothing of settling, and still pays the debt.
	l := join(t, s.connect()).RateLimit("scarce", quota, burst, ratelimit.WithMaxWait(time.Minute))
	ctx := l.Weigh(t.Context(), 1)
	must(t, resilience.Do(ctx, succeed, l))
	l.Settle(ctx, 3600*quota)
	until(t, "a second passes with no call admitted", func() bool {
		from := old.reports(t)
		time.Sleep(time.Second)
		return slices.EqualFunc(from, old.reports(t), func(a, b report) bool { return a.Admitted == b.Admitted })
	})
}
