package resiliencehttp

import (
	"bytes"
	"context"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
)

// An upload watches a request's body, to tell a sender who broke off or stalled
// from a server that failed. A nil upload is a body that can do neither.
type upload struct {
	body                    io.ReadCloser
	ctx                     context.Context // the attempt's
	owed                    int64           // of ContentLength; HTTP/2 sends a short body, and lets the server object
	reading, closed, faulty atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	u.reading.Store(true)
	defer u.reading.Store(false)
	n, err := u.body.Read(p)
	// After Close, the error is the echo of the transport giving up.
	if u.owed -= int64(n); err != nil && (err != io.EOF || u.owed > 0) && !u.closed.Load() {
		u.faulty.Store(true)
	}
	return n, err
}

func (u *upload) Close() error {
	// Before closed is set, so that atFault always sees one or the other.
	if u.stalled() {
		u.faulty.Store(true)
	}
	if u.closed.Swap(true) {
		return nil
	}
	return u.body.Close()
}

// stalled reports whether the attempt ended while it waited for the sender.
func (u *upload) stalled() bool { return u.ctx.Err() != nil && u.reading.Load() && !u.closed.Load() }

func (u *upload) atFault() bool { return u != nil && (u.stalled() || u.faulty.Load()) }

var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// inMemory recognises the bodies that net/http does. If long enough they cannot
// fail, and if they were wrapped HTTP/1 would send the headers in a packet of their own.
func inMemory(body io.ReadCloser, length int64) bool {
	if reflect.TypeOf(body) != nopCloser {
		return false
	}
	switch r := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return int64(r.(interface{ Len() int }).Len()) >= length
	}
	return false
}
