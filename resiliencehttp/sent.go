package resiliencehttp

import (
	"errors"
	"net"
	"net/http/httptrace"
	"regexp"
	"sync"
)

// This file answers one question: can the server have acted on a request that
// failed? A write is retried only if it cannot, so "no" takes evidence.

// provesUnsent reports whether the server certainly did not act on a's request,
// for which the base returned err.
func (a *attempt) provesUnsent(err error) bool {
	seen := a.trace.read()
	switch {
	case seen.stopped:
		return false
	case seen.asked && seen.carriers == 0: // it never got a connection
		return true
	case a.ctx.Err() != nil: // err may be the context's cause, which can say anything
		return false
	case seen.carriers > 1 || seen.carriers == 1 && seen.conn == nil: // err is about only the last of several sends
		return false
	}
	if r, refused := refusalIn(err, seen.writeErr); refused != nil {
		return r.stage == inHeaders || r.stage == inTrailers && len(a.req.Trailer) == 0
	}
	if seen.carriers == 0 { // the base fires no hooks, or stopped before it asked
		return failedToConnect(err) || isRejection(err) || a.proxyFails(seen)
	}
	return declined(err) || closedText.MatchString(err.Error()) || refusedOurCertificate(err)
}

// failedToConnect reports whether err's type says that no connection was made.
func failedToConnect(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect") || has[*net.DNSError](err)
}

// declinedText matches the errors for which net/http would have resent the
// request, safely, if it could have got its body again.
var declinedText = regexp.MustCompile(`^(http2: Transport: cannot retry err \[)?(` +
	`stream error: stream ID \d+; REFUSED_STREAM|` +
	`http2: Transport received Server's graceful shutdown GOAWAY|` +
	`http2: client conn not usable|` +
	`net/http: cannot rewind body after connection loss)`)

func declined(err error) bool { return declinedText.MatchString(err.Error()) }

// closedText matches the errors of a connection that ended before the request
// reached it, for which net/http does not resend a write.
var closedText = regexp.MustCompile(`^(` +
	`http: server closed idle connection|` +
	`readLoopPeekFailLocked: |` +
	`http2: client conn could not be established|` +
	`http2: Transport received GOAWAY from server ErrCode)`)

// A tracedError carries the result of provesUnsent to propose, which sees only the
// error. It is needed only where the error's own type would mislead.
type tracedError struct {
	rewordedError
	unsent bool
}

// saysUnsent reports whether err stands for a request that was not sent.
func saysUnsent(err error) bool {
	if traced, ok := errors.AsType[*tracedError](err); ok {
		return traced.unsent
	}
	return failedToConnect(err)
}

// A trace follows an attempt through the base transport, whose errors seldom say
// whether the request was sent. The base may try several connections.
type trace struct {
	hooks httptrace.ClientTrace

	mu sync.Mutex
	progress
}

// progress is what a trace has seen. For a base that fires no hooks it stays
// zero, which proves nothing.
type progress struct {
	asked    bool     // the base asked for a connection
	conn     net.Conn // the latest that it got
	reused   bool     // conn had carried another request before
	written  bool     // the request, or a part of it, was written to conn
	carriers int      // connections that may have brought the request to a handler
	resends  int      // moves to another HTTP/2 connection after being written
	stopped  bool     // there were too many resends

	// When HTTP/1 refuses a request halfway through writing it, it closes the
	// connection, and may report that instead. Only a trace always has the reason.
	writeErr  error
	uploading chan struct{} // closed when the body has been written; nil if none is being
}

func (t *trace) read() progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress
}

func (a *attempt) hooks() *httptrace.ClientTrace {
	h := &a.trace.hooks
	h.GetConn, h.GotConn, h.WroteRequest = a.getConn, a.gotConn, a.wroteRequest
	if a.t.standard == nil {
		h.GotFirstResponseByte = a.gotAnswer
	}
	return h
}

func (a *attempt) getConn(string) {
	a.trace.mu.Lock()
	defer a.trace.mu.Unlock()
	a.trace.asked = true
	a.leaveConn()
}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	t := &a.trace
	t.mu.Lock()
	defer t.mu.Unlock()
	a.leaveConn()
	if t.conn != nil && t.written && !same(t.conn, info.Conn) && a.t.isHTTP2(info.Conn) {
		a.countResend()
	}
	t.conn, t.reused, t.written = info.Conn, info.Reused, false
	t.carriers++
	if t.uploading == nil && hasBody(&a.req) {
		t.uploading = make(chan struct{})
	}
}

// leaveConn notes that the base is looking for another connection. The last one no
// longer counts as a carrier if the base leaves it only when the server cannot have
// acted: HTTP/2 when it cannot get the body again, and HTTP/1 for a plain write.
func (a *attempt) leaveConn() {
	t := &a.trace
	if t.conn == nil || a.t.standard == nil {
		return
	}
	unprocessed := !isSafe(a.req.Method) && !hasKey(a.req.Header)
	if a.t.isHTTP2(t.conn) {
		unprocessed = hasBody(&a.req) && a.req.GetBody == nil
	}
	if unprocessed {
		t.conn = nil
		t.carriers--
	}
}

func (a *attempt) wroteRequest(info httptrace.WroteRequestInfo) {
	t := &a.trace
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written = true
	if info.Err != nil {
		t.writeErr = info.Err
	}
	if t.uploading != nil {
		close(t.uploading)
		t.uploading = nil
	}
}

// gotAnswer is for a base that makes several requests of its own, as one that
// logs in does. A connection that follows an answer is no resend.
func (a *attempt) gotAnswer() {
	a.trace.mu.Lock()
	defer a.trace.mu.Unlock()
	a.trace.conn = nil
}
