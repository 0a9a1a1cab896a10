package resiliencehttp

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"sync/atomic"
)

// An attempt is one trip through the base transport.
type attempt struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// unlink stops the policies' context from ending ctx. It is nil unless the
	// transport releases at the headers.
	unlink func() bool
	url    url.URL

	// When HTTP/1 refuses a request halfway through writing it, it closes the
	// connection, and may report that instead. Only a trace always has the reason.
	trace    httptrace.ClientTrace
	writeErr atomic.Pointer[error]

	resp   *http.Response
	status *StatusError // nil if the status is no error
}

func newAttempt(ctx context.Context, detachable bool) *attempt {
	a := new(attempt)
	if !detachable {
		a.ctx, a.cancel = context.WithCancelCause(ctx)
		return a
	}
	a.ctx, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	a.unlink = a.endWith(ctx)
	return a
}

func (a *attempt) endWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { a.cancel(context.Cause(ctx)) })
}

func (a *attempt) end() {
	if a.unlink != nil {
		a.unlink()
	}
	a.cancel(nil)
}

// copyOf returns the request for a to send. It shares nothing that the caller
// may reuse while a hedge's loser or an abandoned attempt is still running,
// except Trailer, which the body fills in as it is read.
func (a *attempt) copyOf(req *http.Request) *http.Request {
	a.trace.WroteRequest = func(info httptrace.WroteRequestInfo) {
		if info.Err != nil {
			a.writeErr.Store(new(info.Err))
		}
	}
	out := req.WithContext(httptrace.WithClientTrace(a.ctx, &a.trace))
	a.url = *req.URL
	out.URL, out.Header = &a.url, req.Header.Clone()
	return out
}

// send sends out. With a nil error, a has a response.
func (a *attempt) send(base http.RoundTripper, out *http.Request) error {
	var watched *upload
	if hasBody(out) && !inMemory(out.Body, out.ContentLength) {
		watched = &upload{body: out.Body, ctx: a.ctx, owed: out.ContentLength}
		out.Body = watched
		// HTTP/1 does not return, whatever its context, until a Read of the body does.
		defer context.AfterFunc(a.ctx, func() { watched.Close() })()
	}
	resp, err := base.RoundTrip(out)
	if err == nil {
		if a.resp = resp; resp == nil {
			return errBaseSilent
		}
		return nil
	}
	if resp != nil && resp.Body != nil {
		resp.Body.Close()
	}
	err = withDeadlineCause(a.ctx, err)
	if has[textproto.ProtocolError](err) { // it quotes the line, which may be a cookie
		err = &rewordedError{"resiliencehttp: the response has a malformed header", err}
	}
	if refusal := malformed(err); refusal != nil {
		return requestsFault(refusal)
	}
	if writeErr := a.writeErr.Load(); writeErr != nil {
		if refusal := malformed(*writeErr); refusal != nil {
			return requestsFault(refusal)
		}
	}
	if watched.atFault() {
		return requestsFault(err)
	}
	return err
}
