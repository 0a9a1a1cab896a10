package resiliencehttp

import (
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/resilience/resilience/clock"
)

// net/http resends a request by itself when an HTTP/2 server declines it, by
// GOAWAY or REFUSED_STREAM, which is safe. But it also resends, whatever the
// method and without end, on a reset with PROTOCOL_ERROR, which may come after
// the server has acted. This file keeps the first kind and stops the second.

// maxResends is the most moves to another HTTP/2 connection in one attempt, where
// the two kinds cannot be told apart.
const maxResends = 10

// resendWaits are the pauses before each resend of a write that was declined.
var resendWaits = []time.Duration{0, 50 * time.Millisecond, 250 * time.Millisecond, time.Second}

// unsendable is a URL's Opaque that both protocols refuse to write.
const unsendable = "\x00"

// roundTrip calls the base. Where it can, it hides GetBody from it: net/http then
// fails with an error that gives its reason to resend, and the choice is ours.
func (a *attempt) roundTrip(host hostRecord) (*http.Response, error) {
	if !a.canTakeOverResends(host) {
		return a.base.RoundTrip(&a.req)
	}
	getBody := a.req.GetBody
	a.req.GetBody = nil
	resp, err := a.base.RoundTrip(&a.req)
	for _, wait := range resendWaits {
		if err == nil || a.ctx.Err() != nil || !declined(err) || clock.System().Sleep(a.ctx, wait) != nil {
			break
		}
		again := a.req
		if again.Body, _ = getBody(); again.Body == nil {
			break
		}
		resp, err = a.base.RoundTrip(&again)
	}
	return resp, err
}

// canTakeOverResends reports whether GetBody can be hidden at no loss. A base of
// another type may need it, to sign the body. So does HTTP/1, to leave a stale
// connection. And without it HTTP/2 may reuse a body that it has closed, which
// only a body in memory survives.
func (a *attempt) canTakeOverResends(host hostRecord) bool {
	return !a.idempotent && a.t.standard != nil && a.req.GetBody != nil && inMemory(a.req.Body, a.req.ContentLength) &&
		(a.url.Scheme == "https" && !host.speaksHTTP1() || speaksPlainHTTP2(a.t.standard))
}

// countResend counts one of net/http's resends, and stops the attempt before it is
// written if there have been too many. The trace's lock is held.
//
// A busy server may decline a request on one connection after another, but seldom
// declines the first request on a new one. So if a write that was already resent is
// turned away from a new connection, it is taken to have been reset, and goes no further.
func (a *attempt) countResend() {
	a.trace.resends++
	wasReset := !a.idempotent && a.trace.resends > 1 && !a.trace.reused
	if !wasReset && a.trace.resends <= maxResends {
		return
	}
	a.trace.stopped = true
	if a.cancel != nil {
		a.cancel(errTooManyResends)
	} else {
		a.url.Opaque = unsendable
	}
}

func (t *Transport) isHTTP2(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	return conn != nil && speaksPlainHTTP2(t.standard)
}

// speaksPlainHTTP2 reports whether base, which may be nil, uses HTTP/2 without TLS.
func speaksPlainHTTP2(base *http.Transport) bool {
	return base != nil && base.Protocols != nil && base.Protocols.UnencryptedHTTP2() && !base.Protocols.HTTP1()
}
