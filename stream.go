package resilience

import (
	"context"
	"errors"
	"fmt"
	"iter"
)

var (
	errNilSequence    = errors.New("resilience: the function returned a nil sequence")
	errSourcePanicked = errors.New("resilience: the stream's source panicked")
)

// stream is one range over a Stream.
func stream[T any](ctx context.Context, open func(context.Context) iter.Seq2[T, error], policies []Policy, yield func(T, error) bool) {
	var attempt func(context.Context) (T, error)
	if open != nil {
		attempt = func(ctx context.Context) (T, error) { return firstItem(ctx, open) }
	}
	v, f, err := openFlow(ctx, attempt, nil, policies)
	if err == nil {
		v, err = passItems(f, v, yield)
	}
	if err != nil {
		yield(v, err)
	}
}

// firstItem is one attempt at a stream. It leaves the source with the attempt's
// flow, which stops it whether or not the attempt is chosen.
func firstItem[T any](ctx context.Context, open func(context.Context) iter.Seq2[T, error]) (v T, err error) {
	items := open(ctx)
	if items == nil {
		return v, Reject(errNilSequence).Err
	}
	f := flowOf(ctx)
	s := newSource(items, f.scope)
	f.source = s
	first := s.next(nil)
	if s.empty = !first.ok; first.err != nil {
		return v, first.err
	}
	// A source may end silently when its context does. An item that comes so late
	// fails too, since the stream cannot go on, and another attempt still can.
	return first.value, ctx.Err()
}

// passItems yields first and the later items, and ends f. It returns the stream's
// error, for the caller to yield once the permits are free.
func passItems[T any](f *Flow, first T, yield func(T, error) bool) (_ T, err error) {
	var s *source[T] // stays nil if a policy supplied first, or cleared its error
	if f.started {
		s, _ = f.source.(*source[T])
	}
	it, inSource := item[T]{value: first, ok: s == nil || !s.empty}, false
	defer func() {
		if inSource {
			f.counted.Do(func() { f.tell(Result{Err: errSourcePanicked, bits: ranBit}.WithKind(KindFailure)) })
		}
		if s == nil || !s.abandoned {
			err = f.End(err)
			return
		}
		// The permits are held until the source really returns.
		defer func() { go cleanUpLate(f.ctx, f.scope, nil, f.free) }()
		err = f.count(err)
	}()

	var abandon <-chan struct{}
	if f.scope.abandon != nil {
		abandon = f.ctx.Done()
	}
	for it.ok && yield(it.value, nil) && s != nil {
		f.Waiting()
		if it = (item[T]{}); f.ctx.Err() == nil {
			inSource = true
			it = s.next(abandon)
			inSource = false
		}
		switch {
		case it.err != nil:
			return it.value, it.err
		case s.abandoned:
			return it.value, wrapper{fmt.Errorf("resilience: stream abandoned: %w", f.ctx.Err())}
		case !it.ok: // a stream that its context cut short must not look whole
			return it.value, f.ctx.Err()
		}
		f.Received()
	}
	return it.value, nil
}
