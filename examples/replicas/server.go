package main

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// A server is one replica. It can be killed, and started again at the same address.
type server struct {
	address string
	http    *http.Server
	served  atomic.Int64
}

func (s *server) start() error {
	listener, err := net.Listen("tcp", cmp.Or(s.address, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	s.address, s.http = listener.Addr().String(), &http.Server{Handler: s}
	go s.http.Serve(listener) //nolint:errcheck // it returns when the server is killed
	return nil
}

// kill drops the server's connections, with the requests that are on them.
func (s *server) kill() { s.http.Close() }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case <-time.After(20 * time.Millisecond):
		s.served.Add(1)
		fmt.Fprint(w, "Ada")
	case <-r.Context().Done():
	}
}
