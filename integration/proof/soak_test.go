package proof_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceconfig"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs, at least")

const (
	soakCallers = 24
	soakCalls   = 200 // by each caller in a round
	soakRounds  = 6   // at least, however slow the machine
	sharedLimit = 12
	hotKeys     = 4
	keyLimit    = 3
	// heapSlack is for the runtime's own caches. Over the fewest rounds it comes
	// to about 16 bytes a call.
	heapSlack = 384 << 10
)

// TestSoak runs on real time and real threads. It asserts nothing that depends
// on how fast they are.
func TestSoak(t *testing.T) {
	s := newSoak(t)
	goroutines := runtime.NumGoroutine()
	var warm, heap int64
	rounds := 0
	for end := time.Now().Add(*soakFor); (rounds < soakRounds || time.Now().Before(end)) && !t.Failed(); rounds++ {
		s.round()
		eventually(t, "goroutines are left", func() bool { return runtime.NumGoroutine() <= goroutines })
		eventually(t, "values were neither returned nor discarded", func() bool { return s.open.Load() == 0 })
		eventually(t, "permits are held", func() bool { return s.shared.InFlight() == 0 && s.shared.Waiting() == 0 })
		if heap = liveHeap(); rounds == 0 {
			warm = heap
		}
		if heap > warm+heapSlack {
			t.Errorf("the heap grew from %d to %d bytes in %d rounds", warm, heap, rounds)
		}
	}
	for _, name := range []string{circuit.EventOpened, circuit.EventRejected, retry.EventScheduled, keyed.EventEvicted, circuit.EventForcedOpen, chaos.EventInjected, resilienceconfig.EventChanged} {
		if _, ok := s.events.Load(name); !ok {
			t.Errorf("the load never caused %s", name)
		}
	}
	t.Logf("%d calls; the heap went from %d to %d bytes", rounds*soakCallers*soakCalls, warm, heap)
}

func eventually(t *testing.T, otherwise string, ok func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !ok(); time.Sleep(ms) {
		if time.Now().After(end) {
			t.Fatal(otherwise)
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only ages what is in a sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

type soak struct {
	t         *testing.T
	breaker   *circuit.Breaker
	shared    *bulkhead.Bulkhead
	keys      *keyed.Set[int]
	pipelines []*resilience.Pipeline
	retune    func(other bool) error
	cache     *cache.Cache[int, *body]

	running       atomic.Int64
	runningForKey [hotKeys]atomic.Int64
	open          atomic.Int64 // values made under Hold and not yet closed
	events        sync.Map
}

type body struct{ closed atomic.Bool }

func newSoak(t *testing.T) *soak {
	s := &soak{t: t, shared: bulkhead.New(sharedLimit, bulkhead.WithMaxQueue(4))}
	last := circuit.Closed // unguarded: the race detector checks that callbacks come one at a time
	s.breaker = circuit.New(
		circuit.WithFailureRate(0.6), circuit.WithWindow(50*ms), circuit.WithResetTimeout(ms/5), circuit.WithHalfOpenProbes(3),
		circuit.WithOnStateChange(func(from, to circuit.State) {
			if from != last {
				t.Errorf("a change from %v follows one to %v", from, last)
			}
			last = to
		}),
	)
	s.keys = keyed.New(func(int) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(
			circuit.New(circuit.WithFailureThreshold(3), circuit.WithResetTimeout(ms)), bulkhead.New(keyLimit)))
	}, keyed.WithMaxKeys(16))

	var (
		retries = retry.New(retry.WithBackoff(retry.Exponential(ms/10, ms)))
		hedges  = hedge.New(ms/2, hedge.WithBudget(0.3, 10))
		limiter = ratelimit.New(5000, 10, ratelimit.WithMaxWait(ms))
		abandon = timeout.New(2*ms, timeout.WithAbandon())
		overall = timeout.New(time.Hour) // a timer that is not stopped shows in the heap
		standIn = fallback.New(func(context.Context, error) (*body, error) { return nil, nil })
	)
	adaptive, faults := circuit.New(circuit.WithAdaptive(), circuit.WithResetTimeout(ms)), chaos.New(chaos.WithErrors(0.1, errPlanned), chaos.WithLatency(0.1, ms))
	s.cache = cache.New[int, *body](cache.WithTTL(ms), cache.WithStaleIfError(time.Second), cache.WithStaleIfSlow(ms), cache.WithMaxEntries(16))
	registry := must(resilienceconfig.Parse(soakSettings(), resilienceconfig.WithLogger(slog.New(slog.DiscardHandler))))
	fromFile, template := must(registry.Pipeline("plain")), must(registry.Template("keys"))
	anyKey := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return template.For(strconv.Itoa(rand.N(20))).Run(ctx, next)
	})
	s.retune = func(other bool) error {
		faults.Enable(5 * ms)
		return errors.Join(
			s.shared.Reconfigure(1+rand.N(sharedLimit), bulkhead.WithMaxQueue(4), when(other, bulkhead.WithAdaptive())),
			adaptive.Reconfigure(when(!other, circuit.WithAdaptive()), circuit.WithResetTimeout(ms)),
			retries.Reconfigure(retry.WithBackoff(retry.Exponential(ms/10, ms))),
			hedges.Reconfigure(ms/2, hedge.WithBudget(0.3, 10), when(other, hedge.WithAdaptive())),
			limiter.Reconfigure(float64(4000+rand.N(2000)), 10, ratelimit.WithMaxWait(ms)),
			s.keys.Reconfigure(nil, keyed.WithMaxKeys(12+rand.N(5))),
			adaptive.ForceOpenFor(ms),
			registry.Reload(soakSettings()),
		)
	}
	for _, list := range []policies{
		{overall, s.breaker, s.shared, retries, s.keys},
		{standIn, abandon, retries, hedges, limiter, s.keys, s.shared, s.breaker},
		{s.keys, s.shared, hedges, overall, s.breaker, retries, abandon},
		{overall, adaptive, retries, s.keys, s.shared, faults},
		{fromFile, anyKey, s.keys, s.shared},
	} {
		s.pipelines = append(s.pipelines, resilience.MustNew(
			resilience.WithPolicies(list...),
			resilience.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil))),
			resilience.WithObserver(resilience.ObserverFunc(func(_ context.Context, e resilience.Event) { s.events.LoadOrStore(e.Name, nil) })),
		))
	}
	return s
}

// soakSettings draws a file in which policies come, go and change their kind.
func soakSettings() []byte {
	draw := func() string {
		keys := fmt.Sprintf("bulkhead: {max_concurrent: %d, max_wait: 1ms, adaptive: %t}", 1+rand.N(sharedLimit), rand.N(2) == 0)
		for _, optional := range []string{
			"timeout: 1h", "retry: {constant_backoff: 100us}", "hedge: {delay: 500us}", "attempt_timeout: 2ms, attempt_abandon: true",
			"ratelimit: {per_second: 5000, burst: 10, max_wait: 1ms}", fmt.Sprintf("circuit: {reset_timeout: 1ms, adaptive: %t}", rand.N(2) == 0),
		} {
			keys += when(rand.N(3) > 0, ", "+optional)
		}
		return keys
	}
	return fmt.Appendf(nil, "pipelines: {plain: {%s}, keys: {keyed: {max_keys: %d}, %s}}", draw(), 4+rand.N(5), draw())
}

func (s *soak) round() {
	var callers sync.WaitGroup
	for range soakCallers {
		callers.Go(func() {
			for range soakCalls {
				s.call()
				s.operate()
			}
		})
	}
	callers.Wait()
}

func (s *soak) call() {
	defer func() {
		if p := recover(); p != nil {
			if err, _ := p.(error); !errors.Is(err, errPlanned) {
				s.t.Errorf("an unplanned panic: %v", p)
			}
		}
	}()
	key, which := rand.N(hotKeys), rand.N(len(s.pipelines))
	if rand.N(4) == 0 {
		key = rand.Int()
	}
	// The test's context lives on, so that whatever stays attached to it shows.
	ctx := s.keys.WithKey(s.t.Context(), key)
	if rand.N(4) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(2*ms))
		defer cancel()
	}
	ctx = bulkhead.Prioritize(ctx, bulkhead.Priority(rand.N(3)-1))
	hold := rand.N(2) == 0
	fn := func(ctx context.Context) (*body, error) {
		// The third pipeline runs several attempts at once under one permit.
		if which != 2 {
			defer s.enter(&s.running, sharedLimit)()
			if key < hotKeys {
				defer s.enter(&s.runningForKey[key], keyLimit)()
			}
		}
		err := work(ctx)
		if hold {
			s.open.Add(1)
		}
		return new(body), err
	}
	if !hold && rand.N(4) == 0 {
		_, _ = s.cache.Get(ctx, key, fn, s.pipelines[which])
		return
	}
	if !hold {
		_, _ = resilience.Execute(ctx, fn, s.pipelines[which])
		return
	}
	v, release, _ := resilience.Hold(ctx, fn, s.close, s.pipelines[which])
	defer release()
	if v != nil {
		s.close(v)
	}
}

func (s *soak) enter(running *atomic.Int64, limit int64) (leave func()) {
	if n := running.Add(1); n > limit {
		s.t.Errorf("%d calls are running under a limit of %d", n, limit)
	}
	return func() { running.Add(-1) }
}

func (s *soak) close(b *body) {
	if b.closed.Swap(true) {
		s.t.Error("a value was handed over twice")
	}
	s.open.Add(-1)
}

func work(ctx context.Context) error {
	switch n := rand.N(100); {
	case n < 1:
		panic(errPlanned)
	case n < 4:
		time.Sleep(3 * ms)
	case n < 10:
		select {
		case <-time.After(3 * ms):
		case <-ctx.Done():
			return ctx.Err()
		}
	case n < 45:
		return errPlanned
	}
	return nil
}

// operate does, now and then, what an operator or a health page would.
func (s *soak) operate() {
	switch n := rand.N(1000); {
	case n < 1:
		s.breaker.ForceOpen()
		s.breaker.Reset()
	case n < 10:
		if err := s.retune(n%2 == 0); err != nil {
			s.t.Error(err)
		}
	case n < 20:
		s.pipelines[1].Status()
	case n < 500:
		ctx, cancel := context.WithTimeout(s.t.Context(), ms)
		defer cancel()
		_ = s.breaker.Wait(ctx) // which also keeps rejections from using up the round
	}
}
