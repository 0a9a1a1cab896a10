//go:build !race

package resiliencehttp_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

// The race detector makes sync.Pool drop items at random, hence the build tag.
func TestGetAllocatesLittleMoreThanAClientWithATimeout(t *testing.T) {
	s := protocol(1).serve(t, answer(200, "ok"))
	allocations := func(client *http.Client) float64 {
		return testing.AllocsPerRun(200, func() {
			resp, err := client.Get(s.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			_, _ = io.Copy(io.Discard, resp.Body)
		})
	}
	plain := allocations(&http.Client{Transport: s.base, Timeout: time.Hour})
	guarded := allocations(&http.Client{Transport: s.transport(chain(
		timeout.New(time.Hour), circuit.New(), bulkhead.New(32), retry.New(),
	))})
	t.Logf("%v allocations against %v", guarded, plain)
	if guarded > plain+16 {
		t.Errorf("a GET makes %v allocations more than with only a timeout, want at most 16", guarded-plain)
	}
}

func TestReadingABodyAllocatesNothing(t *testing.T) {
	base := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(rand.NewChaCha8([32]byte{}))}, nil
	})
	for name, opt := range map[string]resiliencehttp.Option{"held": nil, "a stream": streaming, "released": resiliencehttp.WithReleaseAtHeaders()} {
		body, buf := open(t, over(base, standard.New("api", time.Hour), opt), get(t, nowhere)).Body, make([]byte, 512)
		testkit.Equal(t, name, testing.AllocsPerRun(100, func() {
			if _, err := body.Read(buf); err != nil {
				t.Fatal(err)
			}
		}), 0)
	}
}
