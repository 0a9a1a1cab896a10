package resiliencehttp

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

const (
	maxEarlyBody   = 64 << 10         // the memory that each queued request may take
	earlyBodyDelay = time.Millisecond // spares a request that is admitted at once
)

// An earlyBody is a request's body that is read while the request is queued. An
// HTTP/1 server notices that a client has left only once the body has been read.
type earlyBody struct {
	io.ReadCloser
	timer *time.Timer
	done  chan struct{} // closed when head and err are final
	head  bytes.Buffer
	err   error
}

// readEarly returns nil if r's body is better left alone. Reading would answer an
// Expect header, and so invite an upload that may then be shed.
func readEarly(r *http.Request) *earlyBody {
	if r.ProtoMajor != 1 || r.Body == nil || r.ContentLength <= 0 || r.ContentLength > maxEarlyBody || r.Header.Get("Expect") != "" {
		return nil
	}
	b := &earlyBody{ReadCloser: r.Body, done: make(chan struct{})}
	b.timer = time.AfterFunc(earlyBodyDelay, func() {
		defer close(b.done)
		_, b.err = io.CopyN(&b.head, b.ReadCloser, maxEarlyBody+1) // middleware may have decompressed it
	})
	return b
}

// stop keeps the reading from starting, and reports whether it is too late for that.
func (b *earlyBody) stop() (started bool) {
	if b == nil || !b.timer.Stop() {
		return b != nil
	}
	close(b.done)
	return false
}

// wait returns when b is not reading, and never will be.
func (b *earlyBody) wait() {
	if b.stop() {
		<-b.done
	}
}

func (b *earlyBody) Read(p []byte) (int, error) {
	switch <-b.done; {
	case b.head.Len() > 0:
		return b.head.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

func (b *earlyBody) Close() error {
	<-b.done
	return b.ReadCloser.Close()
}

// skipUpload keeps a stalled upload from holding up the policies' own response.
// An HTTP/1 server first reads the rest of the body, unless it is to close the
// connection. A request that is shed at once keeps its connection.
func (s *served) skipUpload() {
	closing := s.ctx != nil && s.req.ProtoMajor == 1 && s.req.ContentLength != 0
	if s.early.stop() {
		select {
		case <-s.early.done:
		default:
			closing = true
			_ = http.NewResponseController(s.under).SetReadDeadline(time.Now())
		}
	}
	if closing {
		s.under.Header().Set("Connection", "close")
	}
}
