package resiliencehttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/resilience/resilience"
)

// An exchange is one RoundTrip. Its attempts may run at the same time, and may
// outlive it.
type exchange struct {
	t            *Transport
	req          *http.Request // read by attempts only under mu, and until over
	method, host string

	mu       sync.Mutex
	over     bool
	body     io.ReadCloser // the request's own, until an attempt takes it
	answered []*attempt    // those with a response that has not been discarded
	lastErr  error         // of the latest attempt that got no response
	room     [1]*attempt   // for answered
}

func newExchange(t *Transport, req *http.Request) *exchange {
	x := &exchange{t: t, req: req, method: cmp.Or(req.Method, http.MethodGet), host: req.URL.Host, body: req.Body}
	x.answered = x.room[:0]
	return x
}

// end closes the request's body if no attempt has taken it over.
func (x *exchange) end() {
	x.mu.Lock()
	body := x.body
	x.over, x.body = true, nil
	x.mu.Unlock()
	if body != nil {
		body.Close()
	}
}

// Run is the outermost policy. It labels the events, and turns a status back
// from an error into a response.
func (x *exchange) Run(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.WithAttrs(slog.String("method", x.method), slog.String("host", x.host)).Run(ctx)
	if r.Err == nil || !r.Ran() {
		return r
	}
	x.mu.Lock()
	answered := slices.Clone(x.answered)
	x.mu.Unlock()
	for _, a := range answered {
		// If its context has ended the body is unreadable, and an error that
		// says more than the status serves the caller better.
		if a.status != nil && errors.Is(r.Err, a.status) && (a.ctx.Err() == nil || same(r.Err, a.status)) {
			r.Err = nil
			break
		}
	}
	return r
}

// try is the function that the policies run.
func (x *exchange) try(ctx context.Context) (*http.Response, error) {
	a := newAttempt(ctx, x.t.releaseAtHeaders)
	defer func() {
		if a.resp == nil {
			a.end()
		}
	}()
	out, err := x.prepare(a)
	if err != nil {
		return nil, requestsFault(err)
	}
	err = a.send(x.t.base, out)

	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		x.lastErr = err
		return nil, err
	}
	x.answered = append(x.answered, a)
	if !x.t.statuses.isError(a.resp.StatusCode) {
		return a.resp, nil
	}
	a.status = &StatusError{x.method, x.host, a.resp.StatusCode, a.resp.Header}
	return a.resp, a.status
}

// prepare returns a's request, with a body that is a's alone.
func (x *exchange) prepare(a *attempt) (out *http.Request, err error) {
	x.mu.Lock()
	first := x.body != nil
	if !x.over {
		out, x.body = a.copyOf(x.req), nil
	}
	x.mu.Unlock()

	switch {
	case out == nil:
		return nil, errRequestIsOver
	case first || !hasBody(out):
		return out, nil
	case out.GetBody == nil:
		return nil, errBodySpent
	}
	if out.Body, err = out.GetBody(); err == nil && out.Body == nil {
		err = errNoBody
	}
	return out, err
}

// take removes the attempt that got resp. It is nil if a policy supplied resp.
func (x *exchange) take(resp *http.Response) *attempt {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i, a := range x.answered {
		if a.resp == resp {
			x.answered = slices.Delete(x.answered, i, i+1)
			return a
		}
	}
	return nil
}

func (x *exchange) discard(resp *http.Response) {
	end := func() {}
	if a := x.take(resp); a != nil {
		end = a.end
	}
	defer end()
	drain(resp, end)
}

// deliver readies the chosen response for the caller.
func (x *exchange) deliver(resp *http.Response, release func()) *http.Response {
	a := x.take(resp)
	if a == nil {
		return x.deliverSupplied(resp, release)
	}
	if a.unlink != nil {
		a.unlink()
		release()
		stop := a.endWith(x.req.Context())
		release = func() { stop() }
	}
	resp.Request = x.req
	holdUntilRead(a.ctx, resp, x.method, func() { a.end(); release() })
	return resp
}

// deliverSupplied is deliver for a fallback's response. It is not released at
// the headers, because it may need the context that the fallback was given.
func (x *exchange) deliverSupplied(resp *http.Response, release func()) *http.Response {
	// One that was written by hand may be shared between requests. One that was
	// received must not be copied: net/http adds the trailers to the original.
	if resp.Request == nil {
		own := *resp
		own.Request, own.Header = x.req, resp.Header.Clone()
		if resp = &own; resp.Header == nil {
			resp.Header = http.Header{}
		}
	}
	holdUntilRead(x.req.Context(), resp, x.method, release)
	return resp
}

// explain adds the method and host to an error that a policy made or changed.
// Any other stays as net/http would return it: http.Client, for one, recognises
// a tls.RecordHeaderError only if nothing wraps it.
func (x *exchange) explain(err error) error {
	x.mu.Lock()
	last := x.lastErr
	x.mu.Unlock()
	if same(err, last) || same(err, x.req.Context().Err()) || has[*StatusError](err) {
		return err
	}
	return &rewordedError{describe(x.method, x.host) + err.Error(), err}
}

// same is == without its panic on a type that is not comparable.
func same(err, other error) bool {
	return reflect.ValueOf(err).Comparable() && err == other //nolint:errorlint // identity is the question
}
