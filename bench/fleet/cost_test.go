package fleet_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
)

var server = flag.String("server", testkit.ServerAddress("redis"), "the Valkey or Redis to measure on")

// A counter is a go-redis hook that counts commands, or fails them all.
type counter struct {
	commands atomic.Int64
	down     atomic.Bool
}

func (*counter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*counter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *counter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if c.commands.Add(1); c.down.Load() {
			return errors.New("the store is down")
		}
		return next(ctx, cmd)
	}
}

func (c *counter) connect(tb testing.TB) *redis.Client {
	if conn, err := net.Dial("tcp", *server); err == nil {
		conn.Close()
	} else if os.Getenv("CI") == "true" {
		tb.Fatalf("Redis is not running: %v", err)
	} else {
		tb.Skip("Redis is not running: scripts/databases start redis")
	}
	client := redis.NewClient(&redis.Options{Addr: *server})
	client.AddHook(c)
	tb.Cleanup(func() { client.Close() })
	return client
}

func join(tb testing.TB, client *redis.Client, namespace string, opts ...resiliencefleet.Option) *resiliencefleet.Fleet {
	f, err := resiliencefleet.New(client, namespace, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { f.Close() })
	if err := f.Ready(tb.Context()); err != nil {
		tb.Fatal(err)
	}
	return f
}

// A gobreakerStore is the least that gobreaker.SharedDataStore needs: one command a method.
type gobreakerStore struct{ client *redis.Client }

func (s gobreakerStore) Lock(name string) error {
	return s.client.SetArgs(context.Background(), name, 1, redis.SetArgs{Mode: "NX", TTL: time.Minute}).Err()
}

func (s gobreakerStore) Unlock(name string) error {
	return s.client.Del(context.Background(), name).Err()
}

func (s gobreakerStore) GetData(name string) ([]byte, error) {
	return s.client.Get(context.Background(), name).Bytes()
}

func (s gobreakerStore) SetData(name string, data []byte) error {
	return s.client.Set(context.Background(), name, data, time.Minute).Err()
}

// A contender returns a function that makes one healthy call.
type contender func(testing.TB, *redis.Client) func() error

func through(p resilience.Policy) func() error {
	return func() error {
		return resilience.Do(context.Background(), func(context.Context) error { return nil }, p)
	}
}

const ample = 100_000_000 // a quota that no benchmark reaches

func localBreaker(testing.TB, *redis.Client) func() error { return through(circuit.New()) }
func localLimiter(testing.TB, *redis.Client) func() error {
	return through(ratelimit.New(ample, ample))
}

func fleetBreaker(tb testing.TB, client *redis.Client) func() error {
	return through(join(tb, client, rand.Text()).Breaker("api"))
}

func fleetLimiter(tb testing.TB, client *redis.Client) func() error {
	return through(join(tb, client, rand.Text()).RateLimit("api", ample, ample))
}

func distributedGobreaker(tb testing.TB, client *redis.Client) func() error {
	b, err := gobreaker.NewDistributedCircuitBreaker[struct{}](gobreakerStore{client}, gobreaker.Settings{Name: rand.Text()})
	if err != nil {
		tb.Fatal(err)
	}
	return func() error {
		_, err := b.Execute(func() (struct{}, error) { return struct{}{}, nil })
		return err
	}
}

func redisRate(_ testing.TB, client *redis.Client) func() error {
	limiter, key := redis_rate.NewLimiter(client), rand.Text()
	return func() error {
		result, err := limiter.Allow(context.Background(), key, redis_rate.PerSecond(1_000_000))
		if err == nil && result.Allowed == 0 {
			return errors.New("limited")
		}
		return err
	}
}

var contenders = []struct {
	name      string
	build     contender
	needStore bool
}{
	{"breaker/local", localBreaker, false},
	{"breaker/fleet", fleetBreaker, false},
	{"breaker/gobreaker", distributedGobreaker, true},
	{"limiter/local", localLimiter, false},
	{"limiter/fleet", fleetLimiter, false},
	{"limiter/redis_rate", redisRate, true},
}

// There is one caller, which flatters gobreaker: it holds a lock in the store
// for the length of a call, and a second caller sleeps for 500ms.
func BenchmarkHealthyCall(b *testing.B) {
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			var count counter
			call := c.build(b, count.connect(b))
			count.commands.Store(0)
			b.ReportAllocs()
			for b.Loop() {
				if err := call(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(count.commands.Load())/float64(b.N), "commands/op")
		})
	}
}

func TestWhoseCallsFailWithTheStore(t *testing.T) {
	for _, c := range contenders {
		t.Run(c.name, func(t *testing.T) {
			var count counter
			call := c.build(t, count.connect(t))
			if err := call(); err != nil {
				t.Fatal(err)
			}
			count.down.Store(true)
			for range 100 {
				if err := call(); (err != nil) != c.needStore {
					t.Fatalf("with the store down, the error is %v", err)
				}
			}
		})
	}
}
