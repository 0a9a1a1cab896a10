package resiliencefleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience"
)

// A Fleet is one process's membership of a group that shares quotas and
// circuits. It is safe for concurrent use, and runs two goroutines until
// [Fleet.Close].
type Fleet struct {
	config
	id     string
	store  store
	board  board
	shares shares
	events herald

	contact atomic.Pointer[contact]
	members atomic.Int64 // the most seen lately, or the expected number
	polls   atomic.Int64 // a coarse clock that costs a call next to nothing
	warnAt  atomic.Int64 // the poll from which a loss of data is worth reporting again

	breakers registry[Breaker]
	limiters registry[Limiter]
	engaged  set[*Breaker] // those that the board is steering
	outbox   set[poster]
	mail     chan struct{} // says that the outbox is not empty

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	loops   sync.WaitGroup
	ready   chan struct{}
	closing sync.Once
}

// New joins the fleet of this namespace, such as the name of a service. It never
// waits for the store: its error is for bad arguments. The client may be for one
// server, Sentinel or a Cluster, and stays the caller's to close.
func New(client redis.UniversalClient, namespace string, opts ...Option) (*Fleet, error) {
	f := &Fleet{config: config{expected: 1}, id: rand.Text(), mail: make(chan struct{}, 1), ready: make(chan struct{})}
	given := reflect.ValueOf(client)
	f.require(given.IsValid() && !given.IsZero(), "New client(nil): must be non-nil")
	f.require(namespace != "", `New namespace(""): must not be empty`)
	for _, opt := range opts {
		if opt != nil {
			opt(&f.config)
		}
	}
	var err error
	f.events.pipeline, err = resilience.New(append(f.reporting, resilience.WithName(namespace), resilience.WithPolicies(&f.events))...)
	if err := errors.Join(append(f.problems, err)...); err != nil {
		return nil, err
	}

	f.store.init(client, namespace)
	f.board.entries, f.board.newer = make(map[string]entry), make(map[string]entry)
	f.shares.byName = make(map[string]*share)
	f.contact.Store(new(contact))
	f.members.Store(int64(f.expected))
	f.polls.Store(3 * quietPolls) // so that an answer in poll 0 is too old to count
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.loops.Go(f.watch)
	f.loops.Go(f.deliver)
	return f, nil
}

// Ready waits until the fleet has heard from the store once, and so knows its
// size and what is open, forced or paused. The policies work without it. If ctx
// ends first, the error also says what was last wrong with the store.
func (f *Fleet) Ready(ctx context.Context) error {
	select {
	case <-f.ready:
	case <-f.ctx.Done():
	case <-ctx.Done():
	}
	select {
	case <-f.ready:
		return nil
	default:
		if f.ctx.Err() != nil {
			return errClosed
		}
		return errors.Join(ctx.Err(), f.contact.Load().err)
	}
}

// ForceOpen opens the circuit of this name for d in every member, those that
// join later included. It applies to this process before it returns, and to the
// others within a second. d must be above 0 and at most 366 days.
//
// A force that could not be stored is an error, which matches [ErrStore]. One
// that was stored lapses while the store is down, and is lost if its data is,
// which [EventDataLost] reports.
func (f *Fleet) ForceOpen(ctx context.Context, name string, d time.Duration) error {
	return f.command(ctx, name, change{action: actForceOpen, span: d})
}

// Reset closes the circuit of this name in every member, whether it was forced
// or opened by itself. Its errors are those of [Fleet.ForceOpen].
func (f *Fleet) Reset(ctx context.Context, name string) error {
	return f.command(ctx, name, change{action: actReset})
}

// command carries out an operator's change.
func (f *Fleet) command(ctx context.Context, name string, c change) error {
	switch {
	case name == "":
		return errNoName
	case c.action != actReset && (c.span <= 0 || c.span > longest):
		return fmt.Errorf("resiliencefleet: a force for %v: must be above 0 and at most 366 days", c.span)
	case f.ctx.Err() != nil:
		return errClosed
	}
	return f.change(ctx, escape(name), c)
}

// change sends c, and has this process's policies act on the outcome.
func (f *Fleet) change(ctx context.Context, name string, c change) error {
	e, err := f.store.change(ctx, name, c, f.size())
	if err != nil {
		return err
	}
	f.board.set(c.field(name), e)
	for _, b := range f.breakers.named(name) {
		b.follow()
	}
	return nil
}

// Close leaves the fleet and waits for its goroutines. Its policies go on
// working, as they do while the store is down. It may be called again, but not
// from an observer or a callback. The error is always nil.
//
// With a Cluster that has stopped answering, it can take as long as the client's
// read timeout.
func (f *Fleet) Close() error {
	f.closing.Do(func() {
		f.cancel()
		f.loops.Wait()
		if f.contact.Swap(&contact{errClosed, time.Now()}).err == nil {
			_ = f.store.heartbeat(context.Background(), f.id, "leave") // or else it is dropped in 10s
		}
		f.store.workers.stop()
		f.board.forget()
		f.steer()
	})
	return nil
}

func (f *Fleet) size() int { return int(f.members.Load()) }

func (f *Fleet) reachable() bool {
	c := f.contact.Load()
	return c.err == nil && !c.since.IsZero()
}

// describe adds to a local policy's description what the fleet knows.
func (f *Fleet) describe(d resilience.Description, reachable bool) resilience.Description {
	d.State = append(d.State, slog.Bool("store_reachable", reachable), slog.Int("members", f.size()))
	return d
}
