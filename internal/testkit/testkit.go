// Package testkit holds what the tests of several packages share.
package testkit

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
)

// ErrBoom is an ordinary failure.
var ErrBoom = errors.New("boom")

// Succeed is a function that succeeds.
func Succeed(context.Context) error { return nil }

// Fail is a function that returns [ErrBoom].
func Fail(context.Context) error { return ErrBoom }

// Return makes a function that returns err.
func Return(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

// Hang is a function that returns only when its context ends.
func Hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// Equal reports a difference between got and want.
func Equal[V any](t testing.TB, what string, got, want V, opts ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, opts...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Matches reports each target that err does not match.
func Matches(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("error %q does not match %q", err, target)
		}
	}
}

// MatchesNone reports each target that err matches.
func MatchesNone(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if errors.Is(err, target) {
			t.Errorf("error %q matches %q", err, target)
		}
	}
}

// ErrorType returns what err calls itself for telemetry, or "".
func ErrorType(err error) string {
	var typed interface{ ErrorType() string }
	if errors.As(err, &typed) {
		return typed.ErrorType()
	}
	return ""
}

// Panic runs fn on a goroutine of its own. It returns what fn panicked with,
// and whether it returned, which is false after runtime.Goexit too.
func Panic(fn func()) (value any, returned bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { value = recover() }()
		fn()
		returned = true
	}()
	<-done
	return value, returned
}

// A Recorder is an observer that keeps every event, and a policy that keeps the
// verdict of every result that passes through it.
type Recorder struct {
	mu       sync.Mutex
	events   []resilience.Event
	verdicts []resilience.Verdict
	around   []*resilience.Pipeline // kept, since one that is collected hears no more announcements
}

// Around returns a pipeline of the policies that r observes. It also records
// the verdict of each call.
func (r *Recorder) Around(policies ...resilience.Policy) *resilience.Pipeline {
	p := resilience.MustNew(resilience.WithObserver(r), resilience.WithPolicies(r), resilience.WithPolicies(policies...))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.around = append(r.around, p)
	return p
}

// Observe implements [resilience.Observer].
func (r *Recorder) Observe(_ context.Context, e resilience.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// Run implements [resilience.Policy].
func (r *Recorder) Run(ctx context.Context, next resilience.Next) resilience.Result {
	result := next.Run(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verdicts = append(r.verdicts, result.Verdict())
	return result
}

// Events returns the events so far.
func (r *Recorder) Events() []resilience.Event {
	return collect(r, &r.events, func(e resilience.Event) resilience.Event { return e })
}

// Names returns the names of the events so far.
func (r *Recorder) Names() []string {
	return collect(r, &r.events, func(e resilience.Event) string { return e.Name })
}

// Lines returns the events so far as "LEVEL name key=value ...".
func (r *Recorder) Lines() []string {
	return collect(r, &r.events, func(e resilience.Event) string {
		words := []string{e.Level.String(), e.Name}
		for _, a := range e.Attrs {
			words = append(words, a.String())
		}
		return strings.Join(words, " ")
	})
}

// Verdicts returns the verdicts so far.
func (r *Recorder) Verdicts() []resilience.Verdict {
	return collect(r, &r.verdicts, func(v resilience.Verdict) resilience.Verdict { return v })
}

// Outcomes returns the outcomes of the verdicts so far.
func (r *Recorder) Outcomes() []resilience.Outcome {
	return collect(r, &r.verdicts, func(v resilience.Verdict) resilience.Outcome { return v.Outcome })
}

func collect[From, To any](r *Recorder, from *[]From, convert func(From) To) (to []To) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range *from {
		to = append(to, convert(v))
	}
	return to
}
