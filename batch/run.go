package batch

import (
	"context"
	"iter"
	"runtime"
	"runtime/debug"

	"github.com/resilience/resilience"
)

// run starts a scheduler, and feeds it from the caller's goroutine. An item is taken
// only when the scheduler asks, so none is left over when the batch stops.
func (j *job[In, Out]) run(ctx context.Context, items iter.Seq[In], done func(*item[In, Out]) error) (err error) {
	input := make(chan In)
	s := &scheduler[In, Out]{
		job: j, done: done, pace: newPace(j.workers),
		more: make(chan bool, 1), input: input,
		toRun: make(chan *item[In, Out]), roundEnded: make(chan *item[In, Out]),
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer s.cancel()
	s.startLoop()

	inputPanicked := true
	defer func() {
		if inputPanicked {
			s.cancel()
		}
		close(input)
		err = s.group.Wait()
		switch {
		case inputPanicked || s.panicked == nil:
		case s.panicked.Value == nil:
			runtime.Goexit()
		default:
			panic(s.panicked)
		}
	}()
	if <-s.more {
		for in := range items {
			if input <- in; !<-s.more {
				break
			}
		}
	}
	inputPanicked = false
	return nil
}

// startLoop runs the scheduler's loop. If done or an observer panics there, a new
// loop reports the items in hand, so the state must be whole when those are called.
func (s *scheduler[In, Out]) startLoop() {
	s.group.Go(func() error {
		guard(s.loop, func(p *resilience.PanicError) {
			if p != nil {
				s.stopForPanic(p)
				s.startLoop()
			}
		})
		return s.stopped
	})
}

// startRound hands it to a worker. Workers are kept until the batch ends, because a
// new goroutine would spend as long growing its stack as the policies take.
func (s *scheduler[In, Out]) startRound(it *item[In, Out]) {
	s.pace.begun++
	it.serial = s.pace.begun
	s.repeating += min(it.failures, 1)
	if s.busy++; s.busy > s.spawned {
		s.spawned++
		s.group.Go(s.work)
	}
	s.toRun <- it
}

func (s *scheduler[In, Out]) work() error {
	for it := range s.toRun {
		guard(func() {
			if it.ctx == nil {
				it.ctx = s.itemContext(s.ctx, it.in)
			}
			it.out, it.round, it.err = runRound(it.ctx, func(ctx context.Context) (Out, error) { return s.fn(ctx, it.in) }, s.policy)
		}, func(p *resilience.PanicError) {
			it.panicked = p
			s.roundEnded <- it
		})
	}
	return nil
}

// guard runs work and then end, which gets the panic or Goexit if there was one.
func guard(work func(), end func(*resilience.PanicError)) {
	returned := false
	defer func() {
		value := recover()
		p, wrapped := value.(*resilience.PanicError)
		if !returned && !wrapped {
			p = &resilience.PanicError{Value: value, Stack: debug.Stack()}
		}
		end(p)
	}()
	work()
	returned = true
}
