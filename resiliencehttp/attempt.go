package resiliencehttp

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
)

// An attempt is one run of the function that the policies guard. It embeds what
// it needs by value, so that it is a single allocation.
type attempt struct {
	t    *Transport
	base http.RoundTripper // t's, or its copy for a replica
	ctx  context.Context
	// cancel is nil if ctx is the policies' own context.
	cancel context.CancelCauseFunc

	req        http.Request // a copy of the caller's
	url        url.URL
	idempotent bool
	repeat     bool // an earlier attempt may have reached the server
	trace      trace

	unsent bool // it failed, and the server certainly did not act on it
	resp   *http.Response
	err    error // how policies see resp; nil if it is a plain success
	body   heldBody
}

// begin gives a its context. It derives one only where something must interrupt
// the attempt alone: for a request without a body, closing the response's body
// is enough to interrupt an http.Transport.
func (a *attempt) begin(ctx context.Context, req *http.Request) {
	if a.ctx = ctx; a.t.standard == nil || hasBody(req) {
		a.ctx, a.cancel = context.WithCancelCause(ctx)
	}
}

func (a *attempt) end() {
	if a.cancel != nil {
		a.cancel(nil)
	}
}

// finish ends an attempt whose response, if it has one, nobody will get.
func (a *attempt) finish() {
	if a.resp != nil && a.resp.Body != nil {
		a.resp.Body.Close()
	}
	a.end()
}

// copyRequest makes the request for a to send. It shares nothing that the caller
// may reuse while a hedge's loser or an abandoned attempt is still running,
// except Trailer, which the body fills in as it is read.
func (a *attempt) copyRequest(req *http.Request) {
	a.req = *req.WithContext(httptrace.WithClientTrace(a.ctx, a.hooks()))
	a.url = *req.URL
	a.req.URL, a.req.Header = &a.url, req.Header.Clone()
	dropFalseKeys(a.req.Header, a.idempotent)
}

// send sends the request. With a nil error, a has a response.
func (a *attempt) send() error {
	var watched *upload
	if hasBody(&a.req) && !inMemory(a.req.Body, a.req.ContentLength) {
		watched = &upload{body: a.req.Body, ctx: a.ctx, owed: a.req.ContentLength}
		a.req.Body = watched
		// HTTP/1 does not return, whatever its context, until a Read of the body does.
		defer context.AfterFunc(a.ctx, func() { watched.Close() })()
	}
	a.setDeadlineHeader()
	host := a.t.recent.of(a.url.Host)
	before := host.answers()
	a.closeIfOwed(host)

	resp, err := a.roundTrip(host)
	if err == nil {
		if a.resp = resp; resp == nil {
			return errBaseSilent
		}
		host.answered(resp.ProtoMajor == 1)
		return nil
	}
	if resp != nil && resp.Body != nil {
		resp.Body.Close()
	}
	a.unsent = a.provesUnsent(err)
	ours, err := a.diagnose(err)
	if ours || watched.atFault() {
		return requestsFault(err)
	}
	a.retireIfSilent(err, host, before)
	return err
}

// diagnose returns whether the base's error is the fault of the request or of our
// settings, and the error to report.
func (a *attempt) diagnose(err error) (ours bool, _ error) {
	seen := a.trace.read()
	if seen.stopped {
		return false, errTooManyResends
	}
	err = contextsError(a.ctx, err)
	if has[textproto.ProtocolError](err) { // it quotes the line, which may be a cookie
		return false, &rewordedError{"resiliencehttp: the response has a malformed header", err}
	}
	if _, refused := refusalIn(err, seen.writeErr); refused != nil {
		return true, refused
	}
	return a.proxyFails(seen), err
}

// proxyFails reports whether the base cannot choose a proxy for the request.
// That error is the user's own, so it cannot be recognised by its type or text.
func (a *attempt) proxyFails(seen progress) bool {
	if seen.asked || seen.carriers > 0 || a.ctx.Err() != nil || a.t.standard == nil || a.t.standard.Proxy == nil {
		return false
	}
	_, err := a.t.standard.Proxy(&a.req)
	return err != nil
}
