package resiliencehttp

import (
	"bufio"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"time"
)

const (
	maxEarlyBody   = 64 << 10         // the memory that each queued request may take
	earlyBodyDelay = time.Millisecond // so that a request which is not queued needs no goroutine
)

// plainBody is the type of an HTTP/1 request's body that nothing has wrapped.
var plainBody = func() reflect.Type {
	r, _ := http.ReadRequest(bufio.NewReader(strings.NewReader("PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\n")))
	return reflect.TypeOf(r.Body)
}()

// An earlyBody is a request's body that is read while the request is queued. An
// HTTP/1 server notices that a client has left only once the body has been read.
//
// If the upload stalls, the last Read cannot be interrupted without ending the
// request. So it is left pending, and net/http ends it after the response.
type earlyBody struct {
	io.ReadCloser
	timer   *time.Timer
	stopped atomic.Bool
	done    chan struct{} // closed when the early reading is over, and err is set
	err     error

	head   []byte
	filled atomic.Int64 // how much of head has arrived
	taken  int64        // how much of that the handler has read
}

// readEarly returns nil unless r has a small, plain body, since only that is safe to
// read beside the handler and after it. A wrapper may use the response: that of
// [http.MaxBytesReader] sets a header, and that for Expect invites the upload.
func readEarly(r *http.Request) *earlyBody {
	size := r.ContentLength
	if size <= 0 || size > maxEarlyBody || reflect.TypeOf(r.Body) != plainBody || r.Header.Get("Upgrade") != "" {
		return nil
	}
	b := &earlyBody{ReadCloser: r.Body, done: make(chan struct{})}
	b.timer = time.AfterFunc(earlyBodyDelay, func() {
		defer close(b.done)
		b.head = make([]byte, size)
		for n := 0; b.err == nil && b.filled.Load() < size && !b.stopped.Load(); b.filled.Add(int64(n)) {
			n, b.err = b.ReadCloser.Read(b.head[b.filled.Load():])
		}
	})
	return b
}

// stop lets no further early Read begin, and reports whether any may have begun.
func (b *earlyBody) stop() (started bool) {
	if b == nil {
		return false
	}
	if b.stopped.Store(true); b.timer.Stop() {
		close(b.done)
		return false
	}
	return true
}

// Read is called after stop, so it waits only for the next bytes of the upload.
func (b *earlyBody) Read(p []byte) (int, error) {
	if b.taken == b.filled.Load() {
		<-b.done
	}
	switch filled := b.filled.Load(); {
	case b.taken < filled:
		n := copy(p, b.head[b.taken:filled])
		b.taken += int64(n)
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

// skipUpload keeps a stalled upload from holding up the policies' own response.
// An HTTP/1 server first reads the rest of the body, unless it is to close the
// connection. A request that is shed at once keeps its connection.
func (s *served) skipUpload() {
	closing := s.ctx != nil && s.req.ProtoMajor == 1 && s.req.ContentLength != 0
	if s.early.stop() && s.early.filled.Load() < s.req.ContentLength {
		closing = true
	}
	if closing {
		s.under.Header().Set("Connection", "close")
	}
}
