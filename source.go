package resilience

import "iter"

// An item is what a source yields. At its end, ok is false.
type item[T any] struct {
	value T
	err   error
	ok    bool
}

// A source gives a sequence's items one at a time, and never reads ahead.
//
// It is normally a coroutine from iter.Pull2, which is cheap. But a coroutine
// cannot be abandoned, and one made on a hedge's goroutine kills the process if a
// reader that is locked to its thread resumes it. There it is a goroutine instead.
type source[T any] struct {
	empty     bool // it ended with no item
	abandoned bool // next gave up waiting for it

	pull     func() (T, error, bool) // nil for a goroutine
	stopPull func()

	wanted   chan bool    // whether to produce another item, or to stop
	items    chan item[T] // closed when the goroutine has ended
	panicked *PanicError
}

func newSource[T any](items iter.Seq2[T, error], s *scope) *source[T] {
	src := new(source[T])
	if s.branch == nil && s.abandon == nil {
		src.pull, src.stopPull = iter.Pull2(items)
		return src
	}
	src.wanted, src.items = make(chan bool, 1), make(chan item[T])
	go guard(func() {
		<-src.wanted
		for v, err := range items {
			if src.items <- (item[T]{v, err, true}); !<-src.wanted {
				return
			}
		}
	}, func(p *PanicError) {
		src.panicked = p
		close(src.items)
	})
	return src
}

// next waits for an item, or until abandon is closed.
func (s *source[T]) next(abandon <-chan struct{}) (it item[T]) {
	if s.pull != nil {
		it.value, it.err, it.ok = s.pull()
		return it
	}
	s.wanted <- true
	select {
	case it = <-s.items:
		if !it.ok {
			s.resumePanic()
		}
	case <-abandon:
		s.abandoned = true
	}
	return it
}

// stop ends the sequence, and waits until it has returned. It is called once.
func (s *source[T]) stop() {
	if s.pull != nil {
		s.stopPull()
		return
	}
	close(s.wanted)
	for range s.items { // drops the item that an abandoned source was producing
	}
	s.resumePanic()
}

func (s *source[T]) resumePanic() {
	p := s.panicked
	s.panicked = nil
	ending{panicked: p}.resume()
}
