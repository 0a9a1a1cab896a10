package balance_test

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/standard"
)

// provide yields n items, gap apart. If stalls, it goes silent after five.
func provide(ctx context.Context, n int, gap time.Duration, stalls bool) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for i := range n {
			if i == 5 && stalls {
				gap = time.Hour
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(gap):
			}
			if !yield(i, nil) {
				return
			}
		}
	}
}

func TestStreamsMoveOffAProviderThatStalls(t *testing.T) {
	for _, tc := range []struct {
		items int
		gap   time.Duration
	}{{20, 50 * time.Millisecond}, {100, 100 * time.Millisecond}, {20, 500 * time.Millisecond}, {10, time.Second}, {60, time.Second}} {
		t.Run(fmt.Sprint(tc.items, " items ", tc.gap, " apart"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const streams = 1200 // ten a second for two minutes
				b := balance.New(abc[:2], balance.WithFailover())
				p := standard.New("", 5*time.Second, resilience.WithPolicies(b))
				var whole atomic.Int64
				var readers sync.WaitGroup
				for range streams {
					readers.Go(func() {
						for _, err := range resilience.Stream(t.Context(), func(ctx context.Context) iter.Seq2[int, error] {
							return provide(ctx, tc.items, tc.gap, b.Endpoint(ctx) == "a")
						}, p) {
							if err != nil {
								return
							}
						}
						whole.Add(1)
					})
					time.Sleep(100 * time.Millisecond)
				}
				readers.Wait()
				t.Logf("%d of %d arrived whole", whole.Load(), streams)
				if whole.Load() < streams*9/10 {
					t.Fail()
				}
			})
		})
	}
}

func TestEndlessStreamProvesItsEndpointOnlyByOutlivingFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		b := balance.New(abc[:2], balance.WithFailover())
		p := standard.New("", 5*time.Second, resilience.WithPolicies(b))
		watch := func(stalls bool) (endpoint string) {
			chosen := make(chan string, 1)
			go func() {
				for _, err := range resilience.Stream(ctx, func(ctx context.Context) iter.Seq2[int, error] {
					chosen <- b.Endpoint(ctx)
					return provide(ctx, 1<<30, time.Second, stalls)
				}, p) {
					if err != nil && !stalls && ctx.Err() == nil {
						t.Errorf("a healthy watch broke: %v", err)
					}
				}
			}()
			return <-chosen
		}
		got := watch(true) // which breaks after 10s
		time.Sleep(time.Minute)
		for range 4 {
			got += watch(false)
			time.Sleep(8 * time.Second)
		}
		testkit.Equal(t, "endpoints", got, "aabba")
		testkit.Equal(t, "state", b.Snapshot()[0].State, balance.Healthy)
	})
}
