package database_test

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A cut is what a proxy does, once, to the request that contains a word.
type cut struct {
	word string
	// deliver lets the server have the request, and loses its answer instead.
	deliver bool
	// reset ends the connection with RST rather than FIN.
	reset bool
	// stall, if set, is called instead of ending the connection.
	stall func()
}

// proxy returns the address of a proxy to d's server. The test fails unless the
// cut was made.
func (d database) proxy(t *testing.T, c cut) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	var made atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", d.addr)
			if err != nil {
				t.Error(err)
				client.Close()
				continue
			}
			wg.Go(func() { c.relay(t.Context().Done(), client.(*net.TCPConn), server, &made) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		wg.Wait()
		if !made.Load() {
			t.Errorf("no request contained %q", c.word)
		}
	})
	return listener.Addr().String()
}

func (c cut) relay(done <-chan struct{}, client *net.TCPConn, server net.Conn, made *atomic.Bool) {
	var doomed atomic.Bool
	ended := make(chan struct{}, 2)
	// The requests are small enough for pass to see each in one piece.
	pipe := func(from, to net.Conn, pass func([]byte) bool) {
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				break
			}
			if pass(buf[:n]) {
				to.Write(buf[:n]) //nolint:errcheck // the other direction notices
				continue
			}
			if c.stall == nil {
				break
			}
			c.stall()
		}
		ended <- struct{}{}
	}
	go pipe(client, server, func(request []byte) bool {
		if bytes.Contains(bytes.ToLower(request), []byte(c.word)) && made.CompareAndSwap(false, true) {
			doomed.Store(true)
			return c.deliver
		}
		return true
	})
	go pipe(server, client, func([]byte) bool { return !doomed.Load() })
	select {
	case <-ended:
	case <-done:
	}
	if c.reset && doomed.Load() {
		client.SetLinger(0) //nolint:errcheck // it is still open
	}
	client.Close()
	server.Close()
}
