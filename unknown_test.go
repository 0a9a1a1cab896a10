package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

func TestUnknownOutcomeThatAPolicyFindsIsNotRetried(t *testing.T) {
	runs := 0
	translate := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		r.Err = errors.Join(resilience.ErrOutcomeUnknown, r.Err)
		return r
	})
	err := resilience.Do(t.Context(), func(context.Context) error { runs++; return testkit.ErrBoom }, quickRetry(), translate)
	testkit.Matches(t, err, resilience.ErrOutcomeUnknown)
	testkit.Equal(t, "runs", runs, 1)
}

func TestAbandonedAttemptThatHoldsAWriteIsNotRetried(t *testing.T) {
	type function = func(context.Context) error
	nest := func(fn function, policies ...resilience.Policy) function {
		return func(ctx context.Context) error { return resilience.Do(ctx, fn, policies...) }
	}
	for name, tc := range map[string]struct {
		middle, inner resilience.Policy
		runs          int64
	}{
		"a read":              {pipe(), pipe(), 3},
		"a write":             {pipe(), resilience.NotIdempotent(), 1},
		"in a pipeline":       {pipe(), pipe(resilience.NotIdempotent()), 1},
		"under another limit": {timeout.New(time.Hour, timeout.WithAbandon()), resilience.NotIdempotent(), 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs atomic.Int64
				stall := func(ctx context.Context) error { runs.Add(1); time.Sleep(time.Minute); return ctx.Err() }
				// The middle call outlives its context too, so that its error cannot speak.
				middle := func(ctx context.Context) error {
					defer time.Sleep(time.Minute)
					return nest(nest(stall, tc.inner), tc.middle)(ctx)
				}
				err := resilience.Do(t.Context(), middle, quickRetry(), timeout.New(time.Second, timeout.WithAbandon()))
				time.Sleep(time.Hour)
				testkit.Equal(t, "unknown", errors.Is(err, resilience.ErrOutcomeUnknown), tc.runs == 1)
				testkit.Equal(t, "runs", runs.Load(), tc.runs)
			})
		})
	}
}

func TestWriteWithNoAnswerIsUnknown(t *testing.T) {
	reset := &net.OpError{Op: "read", Err: syscall.ECONNRESET}
	after := func(err error) func(context.Context) error {
		return func(ctx context.Context) error { <-ctx.Done(); return err }
	}
	injected := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		return next.WithStandIn(func(context.Context, func(context.Context) error) error { return reset }).Run(ctx)
	})
	for name, tc := range map[string]struct {
		fn      func(context.Context) error
		inner   resilience.Policy
		unknown bool
	}{
		"a timeout":                   {testkit.Hang, pipe(), true},
		"one that its error hides":    {after(errBoom), pipe(), true},
		"a wrapped EOF":               {testkit.Return(fmt.Errorf("post: %w", io.EOF)), pipe(), true},
		"an unexpected EOF":           {testkit.Return(io.ErrUnexpectedEOF), pipe(), true},
		"a reset":                     {testkit.Return(reset), pipe(), true},
		"a network timeout":           {testkit.Return(os.ErrDeadlineExceeded), pipe(), true},
		"one marked permanent":        {testkit.Return(resilience.Permanent(reset)), pipe(), true},
		"a bare EOF":                  {testkit.Return(io.EOF), pipe(), false},
		"a failed dial":               {testkit.Return(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}), pipe(), false},
		"a dial that timed out":       {after(&net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}), pipe(), false},
		"a failed lookup":             {testkit.Return(&net.DNSError{IsTimeout: true}), pipe(), false},
		"an error of its own":         {testkit.Fail, pipe(), false},
		"marked safe to retry":        {testkit.Return(resilience.RetryAfter(reset, 0)), pipe(), false},
		"classified as safe to retry": {testkit.Return(reset), always(retryable), false},
		"an answer":                   {after(resilience.Expected(errBoom)), pipe(), false},
		"under an adapter":            {testkit.Return(reset), resilience.Propose(func(error, bool) resilience.Verdict { return failure }), false},
		"injected before it ran":      {testkit.Succeed, injected, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := resilience.Do(t.Context(), tc.fn, timeout.New(time.Second), resilience.NotIdempotent(), tc.inner)
				testkit.Equal(t, fmt.Sprint(err, " is unknown"), errors.Is(err, resilience.ErrOutcomeUnknown), tc.unknown)
				if name != "injected before it ran" {
					err = resilience.Do(t.Context(), tc.fn, timeout.New(time.Second), tc.inner)
					testkit.MatchesNone(t, err, resilience.ErrOutcomeUnknown)
				}
			})
		})
	}
}

func TestChargeThatLostItsAnswerIsNotMadeAgainElsewhere(t *testing.T) {
	for name, lose := range map[string]func(http.ResponseWriter, *http.Request, context.CancelFunc){
		"a dropped connection": func(http.ResponseWriter, *http.Request, context.CancelFunc) { panic(http.ErrAbortHandler) },
		"a timeout":            func(_ http.ResponseWriter, r *http.Request, _ context.CancelFunc) { <-r.Context().Done() },
		"a caller who left":    func(_ http.ResponseWriter, r *http.Request, leave context.CancelFunc) { leave(); <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { lose(w, r, leave) }))
			defer server.Close()
			second := fallback.Do(func(context.Context, error) error { t.Error("charged twice"); return nil })
			err := resilience.Do(ctx, func(ctx context.Context) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
				_, err := server.Client().Do(req) //nolint:bodyclose // there is no response
				return err
			}, second, timeout.New(time.Second/2), quickRetry(), resilience.NotIdempotent())
			testkit.Matches(t, err, resilience.ErrOutcomeUnknown)
		})
	}
}

func TestHandlerThatTimesOutIsNotUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, err := resilience.Serve(t.Context(), func(ctx context.Context) (int, error) { return 0, testkit.Hang(ctx) }, timeout.New(time.Second))
		testkit.Matches(t, err, timeout.ErrExceeded)
		testkit.MatchesNone(t, err, resilience.ErrOutcomeUnknown)
	})
}
