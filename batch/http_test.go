package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/resiliencehttp"
)

// A flakyServer answers 503 to a stretch of its requests. Counting requests rather
// than time makes the outage the same on a slow machine.
type flakyServer struct {
	from, to int

	mu       sync.Mutex
	requests int
	seen     map[string]int // by path
}

func (s *flakyServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[r.URL.Path]++
	if s.requests++; s.from <= s.requests && s.requests < s.to {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(w, r.URL.Path)
}

// sendAll sends a request for each of 200 paths through an adaptive client, with no policy.
func (s *flakyServer) sendAll(t *testing.T, method string) (paths, bodies []string, err error) {
	s.seen = map[string]int{}
	server := httptest.NewServer(s)
	defer server.Close()
	client := resiliencehttp.NewAdaptiveClient()
	defer client.CloseIdleConnections()
	for i := range 200 {
		paths = append(paths, "/"+strconv.Itoa(i))
	}
	bodies, err = batch.Map(t.Context(), paths, func(ctx context.Context, path string) (string, error) {
		req, err := http.NewRequestWithContext(ctx, method, server.URL+path, nil)
		if err != nil {
			return "", err
		}
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return "", resilience.RetryAfter(errors.New(resp.Status), 0) // careless for a POST
		}
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}, nil, batch.WithWorkers(24))
	return paths, bodies, err
}

func TestAnAdaptiveClientLosesNoReadToAnOutage(t *testing.T) {
	t.Parallel()
	paths, bodies, err := (&flakyServer{from: 50, to: 110}).sendAll(t, http.MethodGet)
	if err != nil {
		t.Fatal(err)
	}
	for i, path := range paths {
		if bodies[i] != path {
			t.Errorf("got %q for %s", bodies[i], path)
		}
	}
}

func TestAnAdaptiveClientSendsNoPostTwice(t *testing.T) {
	t.Parallel()
	server := &flakyServer{from: 50, to: 64}
	paths, _, err := server.sendAll(t, http.MethodPost)
	e, ok := errors.AsType[*batch.Error](err)
	if !ok || errors.Is(err, batch.ErrUnfinished) {
		t.Fatalf("got %v", err)
	}
	failed := 0
	for i, path := range paths {
		if sent := server.seen[path]; sent > 1 || sent == 0 && e.Items[i] == nil {
			t.Errorf("%s was sent %d times, and reported with %v", path, sent, e.Items[i])
		}
		if e.Items[i] != nil {
			failed++
		}
	}
	if failed != 14 {
		t.Errorf("%d items failed, of which the server failed 14", failed)
	}
}
