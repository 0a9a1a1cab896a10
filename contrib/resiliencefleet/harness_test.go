package resiliencefleet_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"math"
	mathrand "math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/internal/testkit"
)

const ms = time.Millisecond

var (
	server  = flag.String("server", testkit.ServerAddress("redis"), "the real Valkey or Redis to test against")
	targets = flag.Bool("targets", false, "hold the real server to the figures too, which takes a quiet machine")

	errBoom = errors.New("boom")
)

func TestMain(m *testing.M) {
	// The parallel tests mostly sleep, so by default more run at once than there are cores.
	_ = flag.Set("test.parallel", "16")
	m.Run()
}

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errBoom }

func tooManyRequests(d time.Duration) func(context.Context) error {
	return func(context.Context) error { return resilience.RetryAfter(errBoom, d) }
}

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// A world is a store, and the network between it and a fleet's members. It is a
// go-redis hook, which counts their commands and can fail or hold them.
type world struct {
	*testing.T
	namespace string
	options   redis.Options
	admin     *redis.Client // not behind the hook
	exact     bool          // time is virtual, or the machine is said to be quiet

	latency  atomic.Int64 // each way
	commands atomic.Int64
	stalled  atomic.Bool // a command was given up on
	killed   atomic.Bool
	thawed   atomic.Pointer[chan struct{}] // nil unless frozen
	refuse   atomic.Pointer[func(redis.Cmder) error]
}

// virtual runs test in virtual time, on a stand-in that runs the same scripts.
func virtual(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		store := miniredis.NewMiniRedis()
		store.ClockTTL(true)
		t.Cleanup(store.Close)
		w := newWorld(t, redis.Options{
			Addr:     "127.0.0.1:0", // never dialled; go-redis would look up a name
			PoolSize: 1000,          // a wait for a connection uses a timer that go-redis shares between bubbles
			Dialer:   func(context.Context, string, string) (net.Conn, error) { return store.Dial() },
		})
		w.exact = true
		w.latency.Store(int64(250 * time.Microsecond))
		test(w)
	})
}

// both runs test in virtual time, and on a real server.
func both(t *testing.T, test func(*world)) {
	t.Run("virtual", func(t *testing.T) { virtual(t, test) })
	t.Run("real", func(t *testing.T) {
		if conn, err := net.Dial("tcp", *server); err == nil {
			conn.Close()
		} else if os.Getenv("CI") == "true" {
			t.Fatalf("Redis is not running: %v", err)
		} else {
			t.Skip("Redis is not running: scripts/databases start redis")
		}
		w := newWorld(t, redis.Options{Addr: *server})
		w.exact = *targets
		test(w)
	})
}

// parallel lets tests that mostly sleep do so together, unless they are measuring.
func parallel(t *testing.T) {
	if !*targets {
		t.Parallel()
	}
}

func newWorld(t *testing.T, options redis.Options) *world {
	w := &world{T: t, namespace: "test-" + rand.Text(), options: options}
	w.admin = w.client()
	t.Cleanup(w.wipe)
	return w
}

func (w *world) client() *redis.Client {
	options := w.options
	client := redis.NewClient(&options)
	w.Cleanup(func() { client.Close() })
	return client
}

func (w *world) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *world) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (w *world) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if name := cmd.Name(); name == "hello" || name == "client" {
			return next(ctx, cmd)
		}
		w.commands.Add(1)
		defer func(start time.Time) {
			if ctx.Err() != nil || time.Since(start) > 100*ms {
				w.stalled.Store(true)
			}
		}(time.Now())
		if thawed := w.thawed.Load(); thawed != nil {
			<-*thawed // deaf to ctx, as go-redis is by default
		}
		if w.killed.Load() {
			return &net.OpError{Op: "dial", Err: errors.New("connection refused")}
		}
		if refuse := w.refuse.Load(); refuse != nil {
			if err := (*refuse)(cmd); err != nil {
				return err
			}
		}
		time.Sleep(time.Duration(w.latency.Load()))
		defer time.Sleep(time.Duration(w.latency.Load()))
		return next(ctx, cmd)
	}
}

func (w *world) freeze() { w.thawed.Store(new(make(chan struct{}))) }

// restore ends a freeze or a death.
func (w *world) restore() {
	w.killed.Store(false)
	if thawed := w.thawed.Swap(nil); thawed != nil {
		close(*thawed)
	}
}

func (w *world) keys() []string {
	keys, err := w.admin.Keys(context.Background(), "*"+w.namespace+"*").Result()
	equal(w, "listing keys", err, nil)
	slices.Sort(keys)
	return keys
}

func (w *world) wipe() {
	for _, key := range w.keys() {
		w.admin.Del(context.Background(), key)
	}
}

func (w *world) board() string { return "resilience:1:{" + w.namespace + "}:board" }

// start adds a member, without waiting for it.
func (w *world) start(namespace string, opts ...resiliencefleet.Option) *resiliencefleet.Fleet {
	client := w.client()
	client.AddHook(w)
	f, err := resiliencefleet.New(client, namespace, opts...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { w.restore(); f.Close() })
	return f
}

// join adds n members whose polls are out of step, and waits until all know of all.
func (w *world) join(n int, opts ...resiliencefleet.Option) (fleets []*resiliencefleet.Fleet) {
	for range n {
		f := w.start(w.namespace, opts...)
		equal(w, "Ready", f.Ready(w.Context()), nil)
		fleets = append(fleets, f)
		time.Sleep(250 * ms / time.Duration(n))
	}
	for _, f := range fleets {
		b := f.Breaker("census")
		w.until("every member is counted", func() bool { return state(b, "members").(int64) >= int64(n) })
	}
	return fleets
}

func state(d resilience.Describer, key string) any {
	for _, a := range d.Describe().State {
		if a.Key == key {
			return a.Value.Any()
		}
	}
	return nil
}

// until returns how long it took for done to be true.
func (w *world) until(what string, done func() bool) time.Duration {
	w.Helper()
	start := time.Now()
	for !done() {
		if time.Since(start) > time.Minute {
			w.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(5 * ms)
	}
	return time.Since(start)
}

// figure logs a measurement. It is held to its range only where time is exact,
// since a loaded machine makes anything late.
func figure[N cmp.Ordered](w *world, what string, got, least, most N) {
	w.Helper()
	if w.Logf("%s: %v", what, got); w.exact && (got < least || got > most) {
		w.Errorf("%s is %v, want from %v to %v", what, got, least, most)
	}
}

// A load is calls arriving at random, and what became of them.
type load struct {
	start time.Time
	wg    sync.WaitGroup
	seeds uint64

	mu       sync.Mutex
	ran      []time.Duration // since start
	offered  int
	rejected int
	slowest  time.Duration
}

func newLoad() *load { return &load{start: time.Now()} }

// offer calls fn through p, perSecond times a second on average, until length after the start.
func (l *load) offer(ctx context.Context, p resilience.Policy, perSecond float64, length time.Duration, fn func(context.Context) error) {
	l.seeds++
	random := mathrand.New(mathrand.NewPCG(l.seeds, 0))
	gap := func() time.Duration { return time.Duration(random.ExpFloat64() / perSecond * 1e9) }
	l.wg.Go(func() {
		for at := time.Since(l.start) + gap(); at < length; at += gap() {
			time.Sleep(at - time.Since(l.start))
			l.wg.Go(func() { l.call(ctx, p, fn) })
		}
	})
}

func (l *load) call(ctx context.Context, p resilience.Policy, fn func(context.Context) error) {
	began, ran := time.Now(), false
	_ = resilience.Do(ctx, func(ctx context.Context) error {
		l.mu.Lock()
		l.ran, ran = append(l.ran, time.Since(l.start)), true
		l.mu.Unlock()
		return fn(ctx)
	}, p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offered, l.slowest = l.offered+1, max(l.slowest, time.Since(began)); !ran {
		l.rejected++
	}
}

func (l *load) wait() *load {
	l.wg.Wait()
	return l
}

func (l *load) rejectedShare() float64 { return float64(l.rejected) / float64(l.offered) }

func (l *load) between(from, to time.Duration) int {
	i, _ := slices.BinarySearch(l.ran, from)
	j, _ := slices.BinarySearch(l.ran, to)
	return j - i
}

// burst returns the most by which any stretch of time had more calls than perSecond allows.
func (l *load) burst(perSecond float64) (most float64) {
	lowest := math.Inf(1)
	for i, at := range l.ran {
		ahead := float64(i) - perSecond*at.Seconds()
		lowest = min(lowest, ahead)
		most = max(most, ahead+1-lowest)
	}
	return math.Round(most*100) / 100
}

// A recorder is an observer that keeps events.
type recorder struct {
	mu     sync.Mutex
	events []resilience.Event
}

func (r *recorder) Observe(_ context.Context, e resilience.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *recorder) around(p resilience.Policy) *resilience.Pipeline {
	return resilience.MustNew(resilience.WithObserver(r), resilience.WithPolicies(p))
}

func (r *recorder) all() []resilience.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

func (r *recorder) names() (names []string) {
	for _, e := range r.all() {
		names = append(names, e.Name)
	}
	return names
}
