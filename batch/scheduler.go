package batch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

// An item belongs to a worker during a round, and otherwise to the loop.
type item[In, Out any] struct {
	index int
	in    In
	ctx   context.Context
	setbacks
	failure   error     // of its last failed round
	due       time.Time // when its rest ends
	holdsSlot bool      // while it rests

	// Of the last round:
	serial   int
	out      Out
	err      error
	round    round
	panicked *resilience.PanicError
}

// A scheduler runs a job. Its loop owns the state, so it needs no lock.
type scheduler[In, Out any] struct {
	*job[In, Out]
	done   func(*item[In, Out]) error
	ctx    context.Context
	cancel context.CancelFunc
	group  errgroup.Group

	more              chan bool           // tells run whether to take another item
	asked             bool                // run has yet to act on that
	input             chan In             // nil once it has ended
	toRun, roundEnded chan *item[In, Out] // to and from the workers
	spawned           int                 // workers

	// An item in hand is in a round, or in one of these.
	fresh    []*item[In, Out] // not yet started; at most one
	resting  []*item[In, Out] // soonest due first
	ready    []*item[In, Out] // rested, and waiting for a slot
	finished []*item[In, Out] // waiting for done

	pace          pace
	taken, inHand int
	busy          int // rounds in flight, and resting items that hold a slot
	repeating     int // rounds in flight whose items have failed before
	lastErr       error
	stopped       error // the first reason to stop
	panicked      *resilience.PanicError
	announced     announced
}

func (s *scheduler[In, Out]) loop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		if s.ctx.Err() != nil {
			s.stop(whyEnded(s.ctx))
			s.abandonWaiting()
		}
		switch {
		case len(s.finished) > 0:
			it := pop(&s.finished)
			s.inHand--
			if err := s.done(it); err != nil {
				s.stop(err)
			}
		case s.input == nil && s.inHand == 0:
			close(s.toRun)
			return
		case s.stopped != nil:
			s.await(nil, nil)
		case s.pace.silence >= s.patience:
			s.stop(stalled(s.patience, s.lastErr))
			s.announce(EventStalled, slog.LevelError, "batch stopped: no item is answered", s.stopped)
		default:
			timer.Reset(s.startRounds(time.Now()))
			s.await(timer.C, s.ctx.Done())
		}
	}
}

// startRounds starts all that the pace admits, and returns how long the loop may sleep.
func (s *scheduler[In, Out]) startRounds(now time.Time) time.Duration {
	for len(s.resting) > 0 && !s.resting[0].due.After(now) {
		it := pop(&s.resting)
		if it.holdsSlot {
			s.busy--
		}
		s.ready = append(s.ready, it)
	}
	for len(s.ready)+len(s.fresh) > 0 && s.pace.admits(now, s.busy) {
		s.startRound(pop(s.nextQueue()))
	}
	sleep := s.patience - s.pace.silence
	if len(s.resting) > 0 {
		sleep = min(sleep, s.resting[0].due.Sub(now))
	}
	if pause := s.pace.pausedUntil.Sub(now); pause > 0 {
		sleep = min(sleep, pause)
	}
	return sleep
}

// nextQueue chooses between a fresh item and an older one. The older goes first,
// unless items that have failed fill half of the slots: they may be bad, and slow.
// In an outage a fresh one is the better probe, since it shows whether they are.
func (s *scheduler[In, Out]) nextQueue() *[]*item[In, Out] {
	if len(s.ready) == 0 || len(s.fresh) > 0 && (s.pace.outage() || s.ready[0].failures > 0 && s.repeating >= int(s.pace.limit)/2) {
		return &s.fresh
	}
	return &s.ready
}

// await asks for an item if there is room, and waits for one thing to happen.
func (s *scheduler[In, Out]) await(wake <-chan time.Time, cancelled <-chan struct{}) {
	if !s.asked && (s.stopped != nil || len(s.fresh) == 0 && s.inHand < s.workers) {
		s.asked = true
		s.more <- s.stopped == nil
	}
	began, idle := time.Now(), s.inHand == 0
	var ended *item[In, Out]
	select {
	case <-wake:
	case <-cancelled:
	case ended = <-s.roundEnded:
	case in, ok := <-s.input:
		if !ok {
			s.input = nil
			break
		}
		s.fresh = append(s.fresh, &item[In, Out]{index: s.taken, in: in})
		s.taken, s.inHand, s.asked = s.taken+1, s.inHand+1, false
	}
	now := time.Now()
	if !idle {
		s.pace.silence += now.Sub(began)
	}
	if ended != nil {
		s.busy, s.repeating = s.busy-1, s.repeating-min(ended.failures, 1)
		s.settle(ended, now)
	}
}

// settle tells the pace how a round ended, and finishes its item or lets it rest.
func (s *scheduler[In, Out]) settle(it *item[In, Out], now time.Time) {
	if it.panicked != nil {
		s.stopForPanic(it.panicked)
		it.err, it.round = it.panicked, round{}
	}
	if s.ctx.Err() != nil {
		if it.round.again {
			s.ready = append(s.ready, it) // to be abandoned with the others
		} else {
			s.finished = append(s.finished, it)
		}
		return
	}
	it.round.serial = it.serial
	// Its first failure, or its first refusal before any failure.
	first := it.failures == 0 && (it.refusals == 0 || !it.round.refused)
	s.pace.record(now, it.round, first)
	s.lastErr = it.err
	if !it.round.refused {
		it.failure = it.err
	}
	wait, again := it.after(it.round)
	// When only bad items are left they open the circuit themselves, and their further
	// rounds would be its probes, ever further apart.
	if again && s.input == nil && errors.Is(it.err, circuit.ErrOpen) && s.pace.blamesItem(it.setbacks) {
		it.err, again = it.failure, false
	}
	if again && it.ctx.Err() == nil {
		// A refused item keeps its slot, or instant refusals would pull in the whole
		// input. It does so once, or one that is always refused would block the rest.
		it.due, it.holdsSlot = now.Add(wait), first && it.round.refused
		if it.holdsSlot {
			s.busy++
		}
		i, _ := slices.BinarySearchFunc(s.resting, it.due, func(it *item[In, Out], due time.Time) int { return it.due.Compare(due) })
		s.resting = slices.Insert(s.resting, i, it)
		s.announceWait(now, wait)
	} else {
		s.finished = append(s.finished, it)
	}
	s.announceOutage(now)
}

// stop cancels the rounds in flight. The reason is not their context's cause: it
// may be another item's error, which would then be taken for their own.
func (s *scheduler[In, Out]) stop(reason error) {
	if s.stopped == nil {
		s.stopped = reason
	}
	s.cancel()
}

func (s *scheduler[In, Out]) stopForPanic(p *resilience.PanicError) {
	s.panicked = cmp.Or(s.panicked, p)
	s.stop(p)
}

func (s *scheduler[In, Out]) abandonWaiting() {
	for _, it := range slices.Concat(s.ready, s.resting, s.fresh) {
		it.err = unfinished(s.ctx.Err(), it.err)
		s.finished = append(s.finished, it)
	}
	s.ready, s.resting, s.fresh = nil, nil, nil
}

func pop[T any](queue *[]*T) *T {
	head := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return head
}
