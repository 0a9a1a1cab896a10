package resilience

import (
	"context"
	"fmt"
	"time"
)

// errLostRace is the cause with which losers are cancelled. HTTP/1 returns a
// context's cause as its error, so it matches context.Canceled.
var errLostRace = fmt.Errorf("resilience: another attempt won: %w", context.Canceled)

// A Race runs the rest of a call several times at once. It belongs to the
// function given to [Next.Race], and is not safe for concurrent use.
type Race struct {
	ctx     context.Context
	next    Next
	running map[*task]context.CancelCauseFunc
	ended   chan branchEnding // unbuffered, so that exactly one side owns a result
	over    chan struct{}

	started, latest int
}

type branchEnding struct {
	ending
	branch *task
	number int
}

// Race calls choose, which starts attempts and returns the result of one. When
// it returns, the attempts that it has not waited for are cancelled, count as
// [Inconclusive] if they fail, and are discarded when they end.
func (n Next) Race(ctx context.Context, choose func(*Race) Result) Result {
	r := newRace(ctx, n)
	defer r.end()
	return choose(r)
}

func newRace(ctx context.Context, next Next) *Race {
	return &Race{
		ctx: ctx, next: next,
		running: make(map[*task]context.CancelCauseFunc),
		ended:   make(chan branchEnding),
		over:    make(chan struct{}),
	}
}

// end cancels the losers, which then discard their own results.
func (r *Race) end() {
	for _, cancel := range r.running {
		cancel(errLostRace)
	}
	close(r.over)
}

// Start runs the rest of the call on a new goroutine. If the call is not
// [Next.Idempotent], an attempt started while another is running is rejected
// before it reaches the function.
func (r *Race) Start() { r.StartContext(r.ctx) }

// StartContext is [Race.Start] with a context for this attempt alone, which must be
// derived from the race's.
func (r *Race) StartContext(ctx context.Context) {
	r.started++
	number := r.started
	ctx, cancel := context.WithCancelCause(ctx)
	n := r.next
	branch := n.call.beginGoroutine(n.scope.branch)
	n.scope = n.scope.child()
	n.scope.branch = branch
	n.scope.spare = n.scope.spare || len(r.running) > 0
	r.running[branch] = cancel

	var result Result
	go guard(func() {
		result = n.RunHolding(ctx, func() { cancel(nil); branch.finish() })
	}, func(p *PanicError) {
		select {
		case r.ended <- branchEnding{ending{result, p}, branch, number}:
		case <-r.over:
			cleanUpLate(ctx, n.scope, p, result.Discard)
		}
	})
}

// Wait returns the result of the next attempt to end, or false if stop fires
// first. With a nil stop it waits for as long as that takes, and returns false
// only if no attempt is running. If the attempt panicked, so does Wait.
//
// It does not watch the context: the attempts do, and their results say what
// its end means.
func (r *Race) Wait(stop <-chan time.Time) (Result, bool) {
	if stop == nil && len(r.running) == 0 {
		return Result{}, false
	}
	select {
	case e := <-r.ended:
		delete(r.running, e.branch)
		r.latest = e.number
		return e.resume(), true
	case <-stop:
		return Result{}, false
	}
}

// Latest returns the number of the attempt whose result [Race.Wait] returned
// last. Attempts are numbered from 1 as they start, and 0 means none yet.
func (r *Race) Latest() int { return r.latest }
