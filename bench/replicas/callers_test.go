package replicas

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/standard"
)

const hedgeDelay = 50 * time.Millisecond

func balanced(s scenario) caller {
	endpoints := make([]int, s.replicas)
	for i := range endpoints {
		endpoints[i] = i
	}
	var policies []resilience.Policy
	var order balance.Option
	if s.write {
		policies = append(policies, resilience.NotIdempotent())
	}
	if s.hedged {
		policies = append(policies, hedge.New(hedgeDelay))
	}
	if s.failover {
		order = balance.WithFailover()
	}
	b := balance.New(endpoints, order)
	p := standard.New("replicas", time.Second, resilience.WithPolicies(append(policies, b)...))
	return func(ctx context.Context, attempt func(context.Context, int) error) error {
		return resilience.Do(ctx, func(ctx context.Context) error { return attempt(ctx, b.Endpoint(ctx)) }, p)
	}
}

// loop is what people write by hand: a second for up to three attempts with no
// pause, or one for a write. Run makes an attempt on a replica not yet tried.
func loop(s scenario, run func(tried []int, attempt func(replica int) error) error) caller {
	return func(ctx context.Context, attempt func(context.Context, int) error) (err error) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var tried []int
		for range 3 {
			err = run(tried, func(replica int) error { tried = append(tried, replica); return attempt(ctx, replica) })
			if err == nil || s.write || ctx.Err() != nil {
				break
			}
		}
		return err
	}
}

// inTurn takes the replicas in turn, or for failover in order.
func inTurn(s scenario) caller {
	var turn atomic.Int64
	return loop(s, func(tried []int, attempt func(int) error) error {
		switch {
		case len(tried) > 0:
			return attempt((tried[len(tried)-1] + 1) % s.replicas)
		case s.failover:
			return attempt(0)
		}
		return attempt(int(turn.Add(1)) % s.replicas)
	})
}

func leastInFlight(s scenario) caller {
	var mu sync.Mutex
	inFlight := make([]int, s.replicas)
	return loop(s, func(tried []int, attempt func(int) error) error {
		mu.Lock()
		best := -1
		for _, i := range rand.Perm(s.replicas) {
			if !slices.Contains(tried, i) && (best < 0 || inFlight[i] < inFlight[best]) {
				best = i
			}
		}
		inFlight[best]++
		mu.Unlock()
		defer func() { mu.Lock(); inFlight[best]--; mu.Unlock() }()
		return attempt(best)
	})
}
