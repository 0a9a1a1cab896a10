//go:build unix

// This file and helpers_test.go are also compiled against the last release, by
// deploy_test.go, so they use only what that has.

package fleet_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

const (
	memberVariable = "FLEET_TEST_MEMBER"
	namespace      = "shop"
	quota, burst   = 100, 40
	probeEvery     = time.Second
)

// TestMain also lets the test binary be a member of a fleet.
func TestMain(m *testing.M) {
	if text := os.Getenv(memberVariable); text != "" {
		var s store
		if err := json.Unmarshal([]byte(text), &s); err != nil {
			log.Fatal(err)
		}
		beMember(s)
	}
	// The parallel tests mostly sleep, so by default more run at once than there are cores.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

// A store says how to reach a server, a Cluster or a Sentinel.
type store struct {
	Addrs   []string
	Primary string
}

// connect leaves go-redis's defaults as they are.
func (s store) connect() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.Addrs, MasterName: s.Primary})
}

// A report is what a member says of itself, 20 times a second.
type report struct {
	At       time.Time
	Admitted int64 // of calls that alone would use the whole quota
	Failed   int64 // of calls well within its share, and those that got another error than ErrLimited
	Slowest  time.Duration
	Lag      time.Duration // the longest that the machine has kept it waiting

	Members   int64
	Reachable bool
	Outages   int           // of the scarce quota
	Offline   time.Duration // in all of those

	Circuit circuit.State // of the watched breaker
	Forced  bool
	Ran     int // calls through it
}

// The lines that a member obeys. The first three say how its calls through the
// watched breaker end; at first it makes none.
const (
	sayIdle, saySucceed, sayFail = "idle", "succeed", "fail"
	sayForce, sayReset           = "force", "reset"
)

// beMember makes calls and prints reports until its input is closed.
func beMember(s store) {
	logging.Disable() // go-redis would print each failed dial
	fleet, err := resiliencefleet.New(s.connect(), namespace)
	if err == nil {
		err = fleet.Ready(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
	scarce, ample := fleet.RateLimit("scarce", quota, burst), fleet.RateLimit("ample", 3000, 300)
	breaker, watched := fleet.Breaker("ample"), fleet.Breaker("watched", circuit.WithResetTimeout(probeEvery))

	var mu sync.Mutex
	var r report
	mode := sayIdle
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			switch line := lines.Text(); line {
			case sayForce:
				for fleet.ForceOpen(context.Background(), "watched", time.Hour) != nil {
				}
			case sayReset:
				for fleet.Reset(context.Background(), "watched") != nil {
				}
			default:
				mu.Lock()
				mode = line
				mu.Unlock()
			}
		}
		fleet.Close()
		os.Exit(0)
	}()
	call := func() {
		start := time.Now()
		ampleErr := resilience.Do(context.Background(), succeed, breaker, ample)
		took := time.Since(start)
		scarceErr := resilience.Do(context.Background(), succeed, scarce)
		mu.Lock()
		defer mu.Unlock()
		if r.Slowest = max(r.Slowest, took); scarceErr == nil {
			r.Admitted++
		}
		if ampleErr != nil || scarceErr != nil && !errors.Is(scarceErr, ratelimit.ErrLimited) {
			r.Failed++
		}
	}
	callWatched := func(fn func(context.Context) error) {
		_ = resilience.Do(context.Background(), func(ctx context.Context) error {
			mu.Lock()
			defer mu.Unlock()
			r.Ran++
			return fn(ctx)
		}, watched)
	}

	const tick = 50 * time.Millisecond
	r.At = time.Now()
	for reports, wasOffline := json.NewEncoder(os.Stdout), false; ; time.Sleep(tick) {
		for range quota * tick / time.Second {
			go call()
		}
		mu.Lock()
		if fn, ok := map[string]func(context.Context) error{saySucceed: succeed, sayFail: fail}[mode]; ok {
			go callWatched(fn)
		}
		gap, offline := time.Since(r.At), !state(scarce, "store_reachable").Bool()
		if offline || wasOffline {
			r.Offline += gap
		}
		if offline && !wasOffline {
			r.Outages++
		}
		r.At, r.Lag, wasOffline = time.Now(), max(r.Lag, gap-tick), offline
		r.Members, r.Reachable = state(scarce, "members").Int64(), !offline && state(ample, "store_reachable").Bool()
		r.Circuit, r.Forced = watched.State(), watched.Snapshot().Forced
		_ = reports.Encode(r)
		mu.Unlock()
	}
}

// A member is a process, with its latest report.
type member struct {
	atomic.Pointer[report]
	input io.Writer
}

type members []*member

// startMembers starts n copies of program, which is this test binary or one like it.
func startMembers(t *testing.T, program string, s store, n int) (all members) {
	text, err := json.Marshal(s)
	must(t, err)
	for range n {
		cmd := exec.Command(program)
		cmd.Env = append(os.Environ(), memberVariable+"="+string(text))
		cmd.Stderr = os.Stderr // or a race in a member would show only as its exit status
		in, err := cmd.StdinPipe()
		must(t, err)
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		latest := &member{input: in}
		latest.Store(new(report))
		all = append(all, latest)
		go func() {
			for reports, r := json.NewDecoder(out), new(report); reports.Decode(r) == nil; r = new(report) {
				latest.Store(r)
			}
		}()
		t.Cleanup(func() {
			in.Close()
			defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
			if err := cmd.Wait(); err != nil {
				t.Errorf("a member did not end cleanly: %v", err)
			}
		})
	}
	return all
}

func (ms members) await(t *testing.T, what string, ok func(report) bool) {
	t.Helper()
	for _, m := range ms {
		until(t, what, func() bool { return ok(*m.Load()) })
	}
}

func (ms members) say(t *testing.T, line string) {
	for _, m := range ms {
		_, err := io.WriteString(m.input, line+"\n")
		must(t, err)
	}
}

// reports waits for a report from each member that was made after the call.
func (ms members) reports(t *testing.T) (all []report) {
	now := time.Now()
	ms.await(t, "the members report", func(r report) bool { return r.At.After(now) })
	for _, m := range ms {
		all = append(all, *m.Load())
	}
	return all
}

// keptTheQuota checks the documented bound between two rounds of reports: the rate
// and the burst, another burst for each outage, and the share of a member for as
// long as it was without the store and another was not. It returns the share of
// the rate that was used.
func keptTheQuota(t *testing.T, before, after []report) float64 {
	t.Helper()
	var admitted, outages float64
	var offline []float64
	from, to := before[0].At, after[0].At
	for i, r := range after {
		admitted, outages = admitted+float64(r.Admitted-before[i].Admitted), max(outages, float64(r.Outages-before[i].Outages))
		offline = append(offline, (r.Offline - before[i].Offline).Seconds())
		if before[i].At.Before(from) {
			from = before[i].At
		}
		if r.At.After(to) {
			to = r.At
		}
	}
	earned := quota * to.Sub(from).Seconds()
	allowed := earned + (1+outages)*burst
	for _, seconds := range offline {
		allowed += (seconds - slices.Min(offline)) * quota / float64(len(after))
	}
	if t.Logf("admitted %.0f where the rate earns %.0f and the bound is %.0f", admitted, earned, allowed); admitted > allowed {
		t.Error("the fleet exceeded its quota")
	}
	return admitted / earned
}
