package outage

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilience/resilience/resiliencehttp"
)

// This runs on the real clock. It asserts no speed: a slow machine only makes the
// queue longer, and it would have to be ten times as long to threaten a timeout.
func TestAdaptiveClientServesBurstsAsAPlainOneDoes(t *testing.T) {
	plain := &http.Client{Timeout: 30 * sec, Transport: &http.Transport{MaxIdleConnsPerHost: ceiling}}
	var clients sync.WaitGroup
	for name, client := range map[string]*http.Client{"plain": plain, "adaptive": resiliencehttp.NewAdaptiveClient()} {
		clients.Go(func() {
			defer client.CloseIdleConnections()
			if lost, sent := sendBursts(t, client); lost > 0 {
				t.Errorf("the %s client lost %d requests of %d", name, lost, sent)
			}
		})
	}
	clients.Wait()
}

// sendBursts sends some light traffic and then three bursts to a server with four
// workers of 40ms. Each burst takes 1.2s to serve, so the next meets its queue.
func sendBursts(t *testing.T, client *http.Client) (lost, sent int64) {
	workers := make(chan struct{}, 4)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		workers <- struct{}{}
		defer func() { <-workers }()
		time.Sleep(40 * ms)
	}))
	defer server.Close()

	var requests sync.WaitGroup
	var failed atomic.Int64
	send := func(n int, pause time.Duration) {
		for range n {
			sent++
			requests.Go(func() {
				if err := get(t, client, server.URL); err != nil && failed.Add(1) == 1 {
					t.Log(err)
				}
			})
		}
		time.Sleep(pause)
	}
	for range 20 {
		send(1, 15*ms)
	}
	for range 3 {
		send(120, 700*ms)
	}
	requests.Wait()
	return failed.Load(), sent
}

func get(t *testing.T, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
