package resilience_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

// openContext opens a stream whose value is the function's context.
func openContext(ctx context.Context, t *testing.T, policies ...resilience.Policy) (context.Context, *resilience.Flow) {
	t.Helper()
	own, flow, err := resilience.Open(ctx, func(ctx context.Context) (context.Context, error) { return ctx, nil }, nil, policies...)
	if err != nil {
		t.Fatal(err)
	}
	return own, flow
}

func TestFlowEndsWithItsContextIfNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := new(accountant)
		ctx, cancel := context.WithCancel(t.Context())
		own, _ := openContext(ctx, t, timeout.New(time.Second), a)
		time.Sleep(time.Hour)
		testkit.Equal(t, "after an hour", fmt.Sprint(own.Err(), a.held.Load()), "<nil> 1")
		cancel()
		synctest.Wait()
		a.check(t, resilience.KindAnswer)
	})
}

func TestFlowNamesTheTimeoutThatEndedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := new(accountant)
		own, flow := openContext(t.Context(), t, timeout.New(time.Second), a)
		flow.Waiting()
		<-own.Done()
		testkit.Matches(t, flow.End(errBoom), errBoom, timeout.ErrExceeded)
		synctest.Wait()
		a.check(t, resilience.KindFailure)
	})
}

func TestFlowMayBeCountedOrReleasedEarly(t *testing.T) {
	for held, early := range []func(*resilience.Flow){(*resilience.Flow).Release, (*resilience.Flow).Succeed} {
		synctest.Test(t, func(t *testing.T) {
			a := new(accountant)
			own, flow := openContext(t.Context(), t, timeout.New(time.Second), a)
			early(flow)
			time.Sleep(time.Hour)
			testkit.Equal(t, "before its end", fmt.Sprintf("%v %v %v", a.kinds, own.Err(), a.held.Load()), fmt.Sprint("[answer] <nil> ", held))
			testkit.Equal(t, "error", flow.End(errBoom) == errBoom, true)
			testkit.Matches(t, own.Err(), context.Canceled)
			a.check(t, resilience.KindAnswer)
		})
	}
}

func TestEndOfAStreamPassesOutwards(t *testing.T) {
	outer, inner := new(accountant), new(accountant)
	excuse := then(func(_ context.Context, _ resilience.Next, r resilience.Result) resilience.Result {
		r.Flow().OnEnd(func(r resilience.Result) resilience.Result { return r.WithKind(resilience.KindThrottled) })
		return r
	})
	_, flow := openContext(t.Context(), t, outer, excuse, inner)
	_ = flow.End(errBoom)
	inner.check(t, resilience.KindFailure)
	outer.check(t, resilience.KindThrottled)
}

func TestDiscardedStreamIsInconclusive(t *testing.T) {
	outer, inner := new(accountant), new(accountant)
	discard := then(func(_ context.Context, _ resilience.Next, r resilience.Result) resilience.Result {
		r.Discard()
		return r
	})
	_, err := drain(t, resilience.Stream(t.Context(), counter(2), outer, discard, inner))
	testkit.Equal(t, "refused", err != nil, true)
	inner.check(t, resilience.KindInconclusive)
	outer.check(t, resilience.KindInconclusive)
}

func TestPolicyMayAnswerForAStream(t *testing.T) {
	skip := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { return resilience.Result{} })
	_, flow := openContext(t.Context(), t, skip)
	testkit.Equal(t, "error", flow.End(nil), nil)
}
