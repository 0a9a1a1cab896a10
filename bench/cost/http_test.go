package cost

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/resiliencehttp"
)

// BenchmarkGet fetches 1 KiB over loopback. The server is in this process, so
// its time and allocations are in every row.
func BenchmarkGet(b *testing.B) {
	body := strings.Repeat("x", 1024)
	var requests atomic.Int64
	var failNext atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		if failNext.Swap(false) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	base := server.Client()

	retryable := retryablehttp.NewClient()
	retryable.HTTPClient, retryable.Logger, retryable.RetryMax = base, nil, settings.Attempts-1
	retryable.RetryWaitMin = 0 // only the check below ever waits
	timed := &http.Client{Transport: base.Transport, Timeout: settings.Timeout}
	guarded := &http.Client{Transport: resiliencehttp.NewTransport(pipeline(nil), resiliencehttp.WithBase(base.Transport))}

	for _, c := range []struct {
		lib      string
		get      func(url string) (*http.Response, error)
		after503 int
	}{
		{"net-http", base.Get, http.StatusServiceUnavailable},
		{"net-http-timeout", timed.Get, http.StatusServiceUnavailable},
		{"resilience", guarded.Get, http.StatusOK},
		{"go-retryablehttp", retryable.Get, http.StatusOK},
	} {
		b.Run("lib="+c.lib, func(b *testing.B) {
			fetch := func(want int) {
				resp, err := c.get(server.URL)
				if err != nil {
					b.Fatal(err)
				}
				defer resp.Body.Close()
				if n, err := io.Copy(io.Discard, resp.Body); err != nil || n != int64(len(body)) || resp.StatusCode != want {
					b.Fatalf("status %d, %d bytes, %v", resp.StatusCode, n, err)
				}
			}
			failNext.Store(true)
			fetch(c.after503)

			b.ReportAllocs()
			requests.Store(0)
			for b.Loop() {
				fetch(http.StatusOK)
			}
			if n := requests.Load(); n != int64(b.N) {
				b.Fatalf("%d calls made %d requests", b.N, n)
			}
		})
	}
}
