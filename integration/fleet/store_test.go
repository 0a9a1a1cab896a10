//go:build unix

package fleet_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

// join makes this process a member, and closes the client when the test ends.
func join(t *testing.T, client redis.UniversalClient, opts ...resiliencefleet.Option) *resiliencefleet.Fleet {
	t.Helper()
	f, err := resiliencefleet.New(client, namespace, opts...)
	must(t, err)
	t.Cleanup(func() { f.Close(); client.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, f.Ready(ctx))
	return f
}

// A journal is a log that a test can read as it is written.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) has(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Contains(j.text.String(), text)
}

func TestEvictionRefillsNoQuotaAndIsNamedInTheLog(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-ttl", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			const perSecond, burst = 5, 40
			s := newServer(t, inMemory+"maxmemory 4mb\nmaxmemory-policy "+policy+"\n")
			var log journal
			f := join(t, redis.NewClient(&redis.Options{Addr: s.addr}), resiliencefleet.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			until(t, "a force is stored", func() bool { return f.ForceOpen(t.Context(), "api", time.Hour) == nil })
			l := f.RateLimit("api", perSecond, burst, ratelimit.WithMaxWait(0))

			start, admitted, writes, filler := time.Now(), 0, 0, strings.Repeat("x", 200_000)
			until(t, "the lost force is logged", func() bool {
				for range 5 {
					if resilience.Do(t.Context(), succeed, l) == nil {
						admitted++
					}
				}
				writes++
				s.client.Set(t.Context(), fmt.Sprint("another tenant's ", writes), filler, 24*time.Hour)
				return writes > 100 && log.has("lost=force")
			})
			equal(t, "the cause is named", log.has("maxmemory-policy"), true)
			allowed := burst + perSecond*time.Since(start).Seconds()
			if log.has(resiliencefleet.EventStoreLost) { // the machine stalled
				allowed += burst
			}
			if float64(admitted) > allowed {
				t.Errorf("admitted %d calls, want at most %.0f", admitted, allowed)
			}
		})
	}
}

// A distantConn adds a round trip to each request.
type distantConn struct{ net.Conn }

const roundTrip = 100 * time.Millisecond

func (c distantConn) Write(request []byte) (int, error) {
	time.Sleep(roundTrip)
	return c.Conn.Write(request)
}

func dialDistant(ctx context.Context, network, addr string) (net.Conn, error) {
	time.Sleep(roundTrip)
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return distantConn{conn}, nil
}

func TestDistantStoreIsReached(t *testing.T) {
	t.Parallel()
	for _, cluster := range []bool{false, true} {
		for _, contextTimeouts := range []bool{false, true} {
			t.Run(fmt.Sprintf("cluster %v, ContextTimeoutEnabled %v", cluster, contextTimeouts), func(t *testing.T) {
				t.Parallel()
				var s *server
				if cluster {
					s = newServer(t, inMemory+"cluster-enabled yes\ncluster-announce-ip 127.0.0.1\ncluster-port "+freePort(t)+"\n")
					s.await("OK", "cluster", "addslotsrange", 0, 16383)
					s.await("cluster_state:ok", "cluster", "info")
				} else {
					s = newServer(t, inMemory)
				}
				f := join(t, redis.NewUniversalClient(&redis.UniversalOptions{
					Addrs: []string{s.addr}, IsClusterMode: cluster, ContextTimeoutEnabled: contextTimeouts, Dialer: dialDistant,
				}))
				until(t, "a force is stored", func() bool { return f.ForceOpen(t.Context(), "api", time.Hour) == nil })
				limiters := []*resiliencefleet.Limiter{f.RateLimit("a", 100, 10), f.RateLimit("b", 100, 10), f.RateLimit("c", 100, 10)}
				inARow := 0
				until(t, "quotas that need a connection each are reached", func() bool {
					var calls sync.WaitGroup
					for _, l := range limiters {
						calls.Go(func() { _ = resilience.Do(t.Context(), succeed, l) })
					}
					calls.Wait()
					if inARow++; slices.ContainsFunc(limiters, func(l *resiliencefleet.Limiter) bool { return !l.StoreReachable() }) {
						inARow = 0
					}
					return inARow == 5
				})
			})
		}
	}
}

func TestClientThatReadsFromReplicasPollsThePrimary(t *testing.T) {
	t.Parallel()
	primaries, replicas := newCluster(t, 1)
	primaries[0].await(replicas[0].port, "cluster", "slots")
	addrs := []string{primaries[0].addr}
	var breakers []*resiliencefleet.Breaker
	for _, options := range []redis.ClusterOptions{{Addrs: addrs, ReadOnly: true}, {Addrs: addrs, RouteRandomly: true}} {
		breakers = append(breakers, join(t, redis.NewClusterClient(&options)).Breaker("api"))
	}
	until(t, "a force is stored", func() bool { return breakers[0].ForceOpenFor(time.Hour) == nil })
	until(t, "it arrives", func() bool { return breakers[1].State() == circuit.Open })
	time.Sleep(time.Second)
	polled := func(s *server) bool {
		return strings.Contains(s.client.Info(t.Context(), "commandstats").Val(), "hmget")
	}
	equal(t, "the primary and the replica were polled", []bool{polled(primaries[0]), polled(replicas[0])}, []bool{true, false})
}

func TestCommandsInTheManualAreAllThatTheFleetNeeds(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/fleet.md")
	must(t, err)
	rule := strings.Fields(regexp.MustCompile("ACL SETUSER fleet [^`]*").FindString(string(manual)))

	used := []string{"+eval", "+evalsha", "+hmget"}
	scripts, err := filepath.Glob("../../contrib/resiliencefleet/lua/*.lua")
	must(t, err)
	for _, path := range scripts {
		text, err := os.ReadFile(path)
		must(t, err)
		for _, m := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllStringSubmatch(string(text), -1) {
			used = append(used, "+"+strings.ToLower(m[1]))
		}
	}
	slices.Sort(used)
	listed := slices.DeleteFunc(slices.Clone(rule), func(word string) bool { return word[0] != '+' })
	equal(t, "the commands", listed, slices.Compact(used))

	s := newServer(t, inMemory)
	var command []any
	for _, word := range rule {
		command = append(command, word)
	}
	must(t, s.client.Do(t.Context(), command...).Err())
	var breakers []*resiliencefleet.Breaker
	var f *resiliencefleet.Fleet
	for range 3 {
		f = join(t, redis.NewClient(&redis.Options{Addr: s.addr, Username: "fleet", Password: "PASSWORD"}))
		breakers = append(breakers, f.Breaker("api", circuit.WithFailureThreshold(1)))
	}
	_, _ = resilience.Do(t.Context(), fail, breakers[0]), resilience.Do(t.Context(), fail, breakers[1])
	until(t, "votes open the circuit", func() bool { return breakers[2].State() == circuit.Open })
	until(t, "a force is stored", func() bool { return f.ForceOpen(t.Context(), "api", time.Hour) == nil })
	until(t, "a reset is stored", func() bool { return f.Reset(t.Context(), "api") == nil })
	tooMany := func(context.Context) error { return resilience.Throttled(os.ErrDeadlineExceeded, time.Minute) }
	_ = resilience.Do(t.Context(), tooMany, f.RateLimit("api", 100, 10, ratelimit.WithPause(time.Minute)))
	s.await("paused", "hgetall", "resilience:1:{shop:api}:rate")
	s.await("paused", "hgetall", "resilience:1:{shop}:board")
	f.Close()
	for _, denial := range s.client.ACLLog(t.Context(), 100).Val() {
		if !strings.HasPrefix(denial.Object, "client") { // go-redis introduces itself, and does not mind a refusal
			t.Errorf("the server denied %s", denial.Object)
		}
	}
}
