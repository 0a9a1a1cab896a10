package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

type mood int32

const (
	healthy mood = iota
	flaky
	hung
	down
)

// A server is the dependency: an HTTP server on loopback that misbehaves on demand.
type server struct {
	*httptest.Server
	mood     atomic.Int32
	requests atomic.Int32 // since the mood changed
}

func newServer() *server {
	s := new(server)
	s.Server = httptest.NewServer(s)
	return s
}

func (s *server) become(m mood) {
	s.requests.Store(0)
	s.mood.Store(int32(m))
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n := s.requests.Add(1)
	switch m := mood(s.mood.Load()); {
	case m == flaky && n%3 != 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	case m == hung:
		<-r.Context().Done()
	case m == down:
		panic(http.ErrAbortHandler) // drops the connection
	default:
		fmt.Fprint(w, "hello")
	}
}
