package cost

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
)

// BenchmarkBodyRead reads an endless response over loopback, 1 KiB at a time. An
// operation is nearly always one Read. The server is in this process, so its
// time and allocations are in every row.
func BenchmarkBodyRead(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for chunk := make([]byte, 64<<10); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	}))
	defer server.Close()
	base := server.Client()
	guarded := func(opt resiliencehttp.Option) *http.Client {
		return &http.Client{Transport: resiliencehttp.NewTransport(standard.New("body", time.Hour), resiliencehttp.WithBase(base.Transport), opt)}
	}

	for _, c := range []struct {
		lib    string
		client *http.Client
	}{
		{"net-http", base},
		{"resilience", guarded(nil)},
		{"resilience-streaming", guarded(resiliencehttp.WithStreaming())},
	} {
		b.Run("lib="+c.lib, func(b *testing.B) {
			resp, err := c.client.Get(server.URL)
			if err != nil {
				b.Fatal(err)
			}
			defer resp.Body.Close()
			buf := make([]byte, 1<<10)
			b.ReportAllocs()
			b.SetBytes(int64(len(buf)))
			for b.Loop() {
				if _, err := io.ReadFull(resp.Body, buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
