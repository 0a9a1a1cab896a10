package keyed_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/timeout"
)

type statusFunc func() resilience.Status

func (f statusFunc) Status() resilience.Status { return f() }

func (statusFunc) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return next.Run(ctx)
}

// A fleet is a full Set. Key i has the status that states[i] says: 'b' for busy,
// 'd' for degraded. Any other key is healthy.
type fleet struct {
	*keyed.Set[int]
	states []byte
	asked  int
}

func newFleet(t *testing.T, states []byte) *fleet {
	f := &fleet{states: states}
	f.Set = keyed.New(func(key int) resilience.Policy {
		return statusFunc(func() resilience.Status {
			if f.asked++; key >= len(states) {
				return resilience.Status{}
			}
			return resilience.Status{Busy: states[key] == 'b', Degraded: states[key] != 'h'}
		})
	}, keyed.WithMaxKeys(len(states)))
	f.useAll(t)
	return f
}

func (f *fleet) useAll(t *testing.T) {
	for key := range f.states {
		mustCall(t, f.For(key))
	}
}

func TestWhichKeyIsEvicted(t *testing.T) {
	for name, tt := range map[string]struct {
		states string
		reuse  int
		want   string
	}{
		"the least recently used":          {"hhh", 0, "key=1 degraded=false"},
		"healthy before older degraded":    {"ddh", 2, "key=2 degraded=false"},
		"degraded before older busy":       {"bbd", 2, "key=2 degraded=true"},
		"the least recently used degraded": {"dddb", 0, "key=1 degraded=true"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, []byte(tt.states))
			mustCall(t, f.For(tt.reuse))
			var rec testkit.Recorder
			mustCall(t, rec.Around(f.For(99)))
			testkit.Equal(t, "events", rec.Lines(), []string{"DEBUG keyed.evicted " + tt.want})
			testkit.Equal(t, "keys", len(keys(f.Set)), len(tt.states))
		})
	}
}

func TestNewKeyIsRejectedWhenAllAreBusy(t *testing.T) {
	f := newFleet(t, []byte("bb"))
	var rec testkit.Recorder
	err := resilience.Do(t.Context(), testkit.Fail, rec.Around(f.For(7)))
	testkit.Matches(t, err, keyed.ErrFull)
	testkit.Equal(t, "message", err.Error(), "keyed: full: all 2 keys are busy")
	testkit.Equal(t, "type", err.(interface{ ErrorType() string }).ErrorType(), "keyed.full")
	testkit.Equal(t, "events", rec.Lines(), []string{"WARN keyed.rejected key=7 max_keys=2"})
	_ = resilience.Do(t.Context(), testkit.Return(err), &rec) // as out of a nested call
	testkit.Equal(t, "verdicts", rec.Verdicts(), slices.Repeat([]resilience.Verdict{{Outcome: resilience.Inconclusive}}, 2))
	f.useAll(t)
}

func TestBusyKeysAtTheOldEndDoNotBlockEviction(t *testing.T) {
	f := newFleet(t, append(slices.Repeat([]byte("bd"), 500), 'h'))
	for key := range 100 {
		mustCall(t, f.For(2000+key))
	}
	testkit.Equal(t, "the last keys", keys(f.Set)[999:], []int{999, 2099})
}

func TestFullSetDoesNotAskEveryKeyEachTime(t *testing.T) {
	f := newFleet(t, slices.Repeat([]byte("b"), 1000))
	_ = call(f.For(5000))
	for range 3 {
		f.useAll(t)
		f.asked = 0
		testkit.Matches(t, call(f.For(5000)), keyed.ErrFull)
		testkit.Equal(t, "keys asked", f.asked, 33)
	}
}

func TestRecoveredKeyIsNoticed(t *testing.T) {
	for _, recovered := range []int{0, 170, 329} {
		f := newFleet(t, slices.Repeat([]byte("b"), 330))
		_ = call(f.For(5000))
		f.states[recovered] = 'h'
		for tries := 1; call(f.For(5000)) != nil; tries++ {
			if tries == 10 {
				t.Fatalf("key %d was not noticed in a whole round", recovered)
			}
		}
		testkit.Equal(t, "still there", slices.Contains(keys(f.Set), recovered), false)
	}
}

func TestRecoveredKeysDoNotCrowdOutNewOnes(t *testing.T) {
	f := newFleet(t, []byte("bbddh"))
	mustCall(t, f.For(10))
	copy(f.states, "hhhh")
	for key := 11; key <= 14; key++ {
		mustCall(t, f.For(key))
	}
	testkit.Equal(t, "keys", keys(f.Set), []int{10, 11, 12, 13, 14})
}

func TestFloodOfKeysClosesNoCircuitAndResetsNoBulkhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := keyed.New(func(int) resilience.Policy {
			return resilience.MustNew(resilience.WithPolicies(breaker(0), bulkhead.New(1, bulkhead.WithMaxWait(0))))
		}, keyed.WithMaxKeys(4))
		trip(s.For(0))
		go func() { _ = resilience.Do(t.Context(), testkit.Hang, s.For(1)) }()
		synctest.Wait()
		_ = resilience.Do(t.Context(), testkit.Fail, s.For(2))
		for key := range 1000 {
			mustCall(t, s.For(3+key))
		}
		testkit.Matches(t, call(s.For(0)), circuit.ErrOpen)
		testkit.Matches(t, call(s.For(1)), bulkhead.ErrFull)
		testkit.Equal(t, "keys", keys(s), []int{0, 1, 2, 1002})
	})
}

func TestKeyStaysWhileWorkOutlivesItsCall(t *testing.T) {
	stubborn := func(context.Context) error { time.Sleep(time.Minute); return nil }
	for name, start := range map[string]func(context.Context, resilience.Policy){
		"held": func(ctx context.Context, p resilience.Policy) {
			_, release, _ := resilience.Hold(ctx, func(context.Context) (int, error) { return 1, nil }, nil, p)
			time.AfterFunc(time.Minute, release)
		},
		"abandoned": func(ctx context.Context, p resilience.Policy) {
			_ = resilience.Do(ctx, stubborn, timeout.New(time.Second, timeout.WithAbandon()), p)
		},
		"a hedge's loser": func(ctx context.Context, p resilience.Policy) {
			var second atomic.Bool
			_ = resilience.Do(ctx, func(ctx context.Context) error {
				if second.Swap(true) {
					return nil
				}
				return stubborn(ctx)
			}, p, hedge.New(time.Second))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := keyed.New(plain[int], keyed.WithMaxKeys(1))
				start(t.Context(), s.For(1))
				testkit.Matches(t, call(s.For(2)), keyed.ErrFull)
				time.Sleep(2 * time.Minute)
				mustCall(t, s.For(2))
			})
		})
	}
}

func TestStatusThatPanicsBlocksNothing(t *testing.T) {
	s := keyed.New(func(key int) resilience.Policy {
		if key == 0 {
			return statusFunc(func() resilience.Status { panic("in Status") })
		}
		return passThrough
	}, keyed.WithMaxKeys(2))
	mustCall(t, s.For(0))
	mustCall(t, s.For(1))
	value, _ := testkit.Panic(func() { _ = call(s.For(2)) })
	testkit.Equal(t, "panic", value, "in Status")
	mustCall(t, s.For(2))
	testkit.Equal(t, "keys", keys(s), []int{0, 2})
}

func TestKeyUsedSinceItsStatusWasReadIsNotEvicted(t *testing.T) {
	var s *keyed.Set[int]
	s = keyed.New(func(key int) resilience.Policy {
		return statusFunc(func() resilience.Status {
			mustCall(t, s.For(key))
			return resilience.Status{}
		})
	}, keyed.WithMaxKeys(1))
	mustCall(t, s.For(1))
	testkit.Matches(t, call(s.For(2)), keyed.ErrFull)
	testkit.Equal(t, "keys", keys(s), []int{1})
}

func TestSearchSurvivesItsCandidatesBeingTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *keyed.Set[int]
		s = keyed.New(func(int) resilience.Policy {
			return statusFunc(func() resilience.Status {
				go func() { _ = resilience.Do(t.Context(), testkit.Hang, s.For(2)) }()
				synctest.Wait()
				return resilience.Status{Degraded: true}
			})
		}, keyed.WithMaxKeys(2))
		mustCall(t, s.For(1))
		mustCall(t, s.For(2))
		mustCall(t, s.For(3))
		testkit.Equal(t, "keys", keys(s), []int{2, 3})
	})
}

func TestChurnNeverGivesAKeyTwoPolicies(t *testing.T) {
	const workers, distinct, maxKeys = 8, 24, 16
	s := keyed.New(func(int) resilience.Policy { return bulkhead.New(1, bulkhead.WithMaxWait(0)) }, keyed.WithMaxKeys(maxKeys))
	var inside [distinct]atomic.Int64
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := range 1000 {
				key := i * (2*w + 1) % distinct
				err := resilience.Do(t.Context(), func(context.Context) error {
					defer inside[key].Add(-1)
					if inside[key].Add(1) > 1 {
						return errors.New("two calls hold one key's only permit")
					}
					runtime.Gosched()
					return nil
				}, s.For(key))
				if err != nil && !errors.Is(err, bulkhead.ErrFull) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	testkit.Equal(t, "keys", len(keys(s)), maxKeys)
	testkit.Equal(t, "status", s.Status(), resilience.Status{})
}

func TestLowerLimitEvictsWhatItCanAndTheRestLater(t *testing.T) {
	f := newFleet(t, []byte("hbdbb"))
	testkit.Equal(t, "error", fmt.Sprint(f.Reconfigure(nil, keyed.WithMaxKeys(0))), "keyed: WithMaxKeys(0): must be at least 1")
	testkit.Equal(t, "keys after that", keys(f.Set), []int{0, 1, 2, 3, 4})

	testkit.Matches(t, f.Reconfigure(nil, keyed.WithMaxKeys(2)), nil)
	testkit.Equal(t, "keys", keys(f.Set), []int{1, 3, 4})
	testkit.Equal(t, "description", fmt.Sprint(f.For(1).(resilience.Describer).Describe()), "{keyed [max_keys=2] []}")
	testkit.Matches(t, call(f.For(9)), keyed.ErrFull, resilience.ErrShed)
	copy(f.states, "hhhhb")
	mustCall(t, f.For(9))
	testkit.Equal(t, "keys once some have recovered", keys(f.Set), []int{4, 9})
}

func TestCuttingTheLimitAsksEachKeyOnlyAFewTimes(t *testing.T) {
	const keys = 2000
	f := newFleet(t, slices.Repeat([]byte("d"), keys))
	testkit.Matches(t, f.Reconfigure(nil, keyed.WithMaxKeys(2)), nil)
	var left []int
	for key := range f.All() {
		left = append(left, key)
	}
	slices.Sort(left)
	testkit.Equal(t, "the most recently used", left, []int{keys - 2, keys - 1})
	if f.asked > 3*keys {
		t.Errorf("asked %d times for a status", f.asked)
	}
}

func TestCuttingTheLimitEvictsRecoveredKeysBeforeDegradedOnes(t *testing.T) {
	f := newFleet(t, append(slices.Repeat([]byte("b"), 200), 'd', 'd'))
	mustCall(t, f.For(1000)) // which sets every key aside, and evicts one that is degraded
	f.states[150], f.states[199] = 'h', 'h'
	testkit.Matches(t, f.Reconfigure(nil, keyed.WithMaxKeys(199)), nil)
	_, kept := f.Get(201)
	testkit.Equal(t, "the degraded key is kept", kept, true)
}

func TestReconfigureMakesOnlyLaterKeysAnew(t *testing.T) {
	s := keyed.New(breaker[int])
	trip(s.For(1))
	testkit.Matches(t, s.Reconfigure(plain[int]), nil)
	trip(s.For(2))
	testkit.Matches(t, call(s.For(1)), circuit.ErrOpen)
	mustCall(t, s.For(2))
}

func TestHalfDrainedLimiterIsEvictedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := keyed.New(func(int) resilience.Policy { return ratelimit.New(1, 10) }, keyed.WithMaxKeys(3))
		for range 8 {
			mustCall(t, s.For(0))
		}
		for key := 1; key <= 6; key++ {
			mustCall(t, s.For(key))
			time.Sleep(time.Second) // which refills this key's limiter
		}
		testkit.Equal(t, "the tenant is kept", keys(s)[0], 0)
	})
}

func TestPipelineSeesTheOpenCircuitOfAKey(t *testing.T) {
	s := keyed.New(breaker[int])
	trip(s.For(1))
	mustCall(t, s.For(2))
	for key, want := range map[int]bool{1: true, 2: false, 3: false} {
		testkit.Equal(t, fmt.Sprint("busy for ", key), resilience.MustNew(resilience.WithPolicies(s.For(key))).Status().Busy, want)
	}
}
