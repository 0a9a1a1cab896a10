package resiliencefleet_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path"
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
	server = flag.String("server", testkit.ServerAddress("redis"), "the real Valkey or Redis to test against")

	thorough = flag.Bool("thorough", false, "run the real server's tests one at a time, and for longer")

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
	real      bool          // the clock is, and so is the store

	missed []string     // what a run on the real clock got wrong
	lag    atomic.Int64 // the longest that the machine has kept such a run waiting

	latency  atomic.Int64 // each way
	commands atomic.Int64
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
		w.latency.Store(int64(250 * time.Microsecond))
		test(w)
	})
}

// A run on the real clock that misses a bound is repeated only if the machine
// lagged by more than noticeable. After stall, a member may have lost the store.
const noticeable, stall = 10 * ms, 150 * ms

// both runs test in virtual time, and then holds a real server to the same bounds.
func both(t *testing.T, test func(*world)) { bothEach(t, map[string]func(*world){"": test}) }

// bothEach is both for several cases. Virtual time keeps the processor busy, so all
// of it runs before any test starts on the real clock. Those mostly sleep, together.
func bothEach(t *testing.T, cases map[string]func(*world)) {
	parallel := func(t *testing.T) {
		if !*thorough {
			t.Parallel()
		}
	}
	for name, test := range cases {
		t.Run(path.Join("virtual", name), func(t *testing.T) { virtual(t, test) })
	}
	parallel(t)
	for name, test := range cases {
		t.Run(path.Join("real", name), func(t *testing.T) { parallel(t); onServer(t, test) })
	}
}

func onServer(t *testing.T, test func(*world)) {
	if conn, err := net.Dial("tcp", *server); err == nil {
		conn.Close()
	} else if os.Getenv("CI") == "true" {
		t.Fatalf("Redis is not running: %v", err)
	} else {
		t.Skip("Redis is not running: scripts/databases start redis")
	}
	var w *world
	stalled := false
	for range 3 {
		t.Run("run", func(t *testing.T) {
			w = newWorld(t, redis.Options{Addr: *server})
			w.real = true
			go w.watchLag()
			test(w)
		})
		if w == nil || len(w.missed) == 0 {
			return
		}
		if t.Logf("missed with a lag of %v: %q", w.late(), w.missed); w.late() < noticeable {
			t.FailNow()
		}
		stalled = stalled || w.late() > stall
	}
	if stalled && !*thorough {
		t.Skip("the machine is too busy to measure on")
	}
	t.Fail()
}

func (w *world) watchLag() {
	for ctx := w.Context(); ctx.Err() == nil; {
		due := time.Now().Add(5 * ms)
		time.Sleep(5 * ms)
		w.noteLag(time.Since(due))
	}
}

func (w *world) noteLag(d time.Duration) {
	for old := w.lag.Load(); w.real && int64(d) > old && !w.lag.CompareAndSwap(old, int64(d)); {
		old = w.lag.Load()
	}
}

// late is 0 in virtual time.
func (w *world) late() time.Duration { return time.Duration(w.lag.Load()) }

// Errorf leaves it to onServer to judge a run on the real clock.
func (w *world) Errorf(format string, args ...any) {
	if w.Helper(); w.real {
		w.missed = append(w.missed, fmt.Sprintf(format, args...))
	} else {
		w.T.Errorf(format, args...)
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
		defer func(start time.Time) { w.noteLag(time.Since(start)) }(time.Now())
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
		if time.Since(start) > 15*time.Second || len(w.missed) > 0 {
			w.Errorf("gave up waiting until %s", what)
			w.SkipNow() // the run has failed, or onServer will judge it
		}
		time.Sleep(5 * ms)
	}
	return time.Since(start)
}

// figure logs a measurement, and holds it to its range.
func figure[N cmp.Ordered](w *world, what string, got, least, most N) {
	w.Helper()
	if w.Logf("%s: %v", what, got); got < least || got > most {
		w.Errorf("%s is %v, want from %v to %v", what, got, least, most)
	}
}

// within is figure for a time, to which the machine's lag may have added.
func within(w *world, what string, got, most time.Duration) {
	w.Helper()
	figure(w, what, max(got, 0), 0, most+2*w.late())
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
