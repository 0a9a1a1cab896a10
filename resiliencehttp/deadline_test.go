package resiliencehttp_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

func TestEachAttemptSendsTheTimeThatItHasLeft(t *testing.T) {
	const none = 0
	for name, tt := range map[string]struct {
		callers, whole time.Duration
		opt            resiliencehttp.Option
		want           []string
	}{
		"the timeout's":                {time.Hour, 5 * time.Second, nil, []string{"5000", "3999", "2999"}},
		"the caller's, if shorter":     {1500 * time.Millisecond, time.Hour, nil, []string{"1500", "499"}},
		"never 0":                      {none, time.Microsecond, nil, []string{"1"}},
		"a stream has the caller's":    {time.Minute, time.Second, streaming, []string{"60000"}},
		"a stream may have none":       {none, time.Second, streaming, []string{"the caller's own"}},
		"released, it is the caller's": {time.Minute, time.Second, resiliencehttp.WithReleaseAtHeaders(), []string{"60000"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent []string
			base := newStub(func(w http.ResponseWriter, r *http.Request) {
				sent = append(sent, r.Header.Values("Ms-Left")...)
				time.Sleep(time.Second + time.Microsecond)
				w.WriteHeader(http.StatusServiceUnavailable)
			})
			req := get(t, nowhere)
			if req.Header.Set("Ms-Left", "the caller's own"); tt.callers != none {
				ctx, cancel := context.WithTimeout(t.Context(), tt.callers)
				defer cancel()
				req = req.WithContext(ctx)
			}
			_, _ = send(over(base, chain(timeout.New(tt.whole), retryAtOnce()), resiliencehttp.WithDeadlineHeader("ms-left"), tt.opt), req)
			testkit.Equal(t, name, sent, tt.want)
			testkit.Equal(t, "the caller's request", req.Header.Get("Ms-Left"), "the caller's own")
		})
	}
}

func TestDeadlineHeaderNeedsAValidName(t *testing.T) {
	for _, name := range []string{"", "Ms Left", "Ms-Left:", "a\r\nb"} {
		wantMessage(t, over(newStub(echo), chain(), resiliencehttp.WithDeadlineHeader(name)).Err(), "WithDeadlineHeader(", "must be a header's name")
	}
}
