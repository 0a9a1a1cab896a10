package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"
)

// A story is what the server does: an outage after a quarter of the users, and a
// quota after half of them.
type story struct {
	users  int
	outage time.Duration
	quota  int // requests a second
}

const (
	workers      = 20
	workTime     = 25 * time.Millisecond
	missingEvery = 1000 // one user in this many does not exist
)

type server struct {
	story
	out  io.Writer
	busy chan struct{}

	mu        sync.Mutex
	accepted  int
	downUntil time.Time
	window    time.Time // the start of the quota's current second
	used      int
}

func startServer(s story, out io.Writer) *httptest.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /scores/{id}", &server{story: s, out: out, busy: make(chan struct{}, workers)})
	return httptest.NewServer(mux)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := s.admit(time.Now()); status != http.StatusOK {
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(status)
		return
	}
	s.busy <- struct{}{}
	time.Sleep(workTime)
	<-s.busy
	id, err := strconv.Atoi(r.PathValue("id"))
	if err != nil || id%missingEvery == 7 {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	fmt.Fprint(w, id%100)
}

func (s *server) admit(now time.Time) (status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.downUntil) {
		return http.StatusServiceUnavailable
	}
	if s.accepted >= s.users/2 {
		if now.Sub(s.window) >= time.Second {
			s.window, s.used = now, 0
		}
		if s.used++; s.used > s.quota {
			return http.StatusTooManyRequests
		}
	}
	switch s.accepted++; s.accepted {
	case s.users / 4:
		s.downUntil = now.Add(s.outage)
		fmt.Fprintf(s.out, "-- the server is down for %v\n", s.outage)
	case s.users / 2:
		fmt.Fprintf(s.out, "-- the server now allows %d requests a second\n", s.quota)
	}
	return http.StatusOK
}
