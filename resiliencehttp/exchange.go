package resiliencehttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/resilience/resilience"
)

// An exchange is one RoundTrip. Its attempts may run at the same time, and may
// outlive it.
type exchange struct {
	t            *Transport
	req          *http.Request // read by attempts only under mu, and until over
	method, host string
	replicas     *replicas       // nil unless the host is balanced
	replayable   bool            // it has no body, or a GetBody
	cutoff       time.Time       // when a write must end, to get ahead of http.Client.Timeout; or zero
	call         resilience.Next // only to ask whether a policy has listed NotIdempotent

	mu         sync.Mutex
	idempotent bool // it may turn false as an attempt starts
	over       bool
	body       io.ReadCloser // the request's own, until an attempt takes it
	begun      bool          // an attempt has started, so first is taken
	sent       int           // attempts that may have reached the server
	contenders int           // attempts that are running, or have succeeded
	answered   []*attempt    // those with a response that has not been discarded
	lastErr    error         // of the latest attempt that got no response

	first attempt
	room  [1]*attempt // backs answered
}

func newExchange(t *Transport, req *http.Request) *exchange {
	x := &exchange{
		t: t, req: req, method: cmp.Or(req.Method, http.MethodGet), host: req.URL.Host, body: req.Body,
		idempotent: isIdempotent(req), replayable: !hasBody(req) || req.GetBody != nil, replicas: t.replicasFor(req.URL),
	}
	x.answered, x.cutoff = x.room[:0], t.cutoffFor(req)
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

// A lease is what the policies hold for a response until its body is done.
type lease struct {
	release func()           // may be called again, and concurrently
	flow    *resilience.Flow // nil unless the policies follow the body as a stream
}

// hold runs the attempts through the policies.
func (x *exchange) hold(policies []resilience.Policy) (resp *http.Response, held lease, err error) {
	ctx, cancel := x.aheadOfClientTimeout(x.t.route(x.req, x.replicas))
	if x.t.streaming || x.t.releaseAtHeaders {
		var flow *resilience.Flow
		resp, flow, err = resilience.Open(ctx, x.try, x.discard, policies...)
		held = lease{func() { _ = flow.End(nil) }, flow}
	} else {
		resp, held.release, err = resilience.Hold(ctx, x.try, x.discard, policies...)
	}
	if release := held.release; cancel != nil {
		held.release = func() { release(); cancel() }
		if err != nil {
			cancel()
		}
	}
	return resp, held, err
}

// Run is the outermost policy. It labels the events, says how errors are judged,
// and turns a status back from an error into a response.
func (x *exchange) Run(ctx context.Context, next resilience.Next) resilience.Result {
	x.call = next
	r := x.t.proposer.Run(ctx, next.WithAttrs(slog.String("method", x.method), slog.String("host", x.host)))
	if r.Err != nil && r.Ran() && x.canAnswer(r.Err) {
		r.Err = nil
	}
	return r
}

// canAnswer reports whether err stands for a response that the caller can still read.
func (x *exchange) canAnswer(err error) bool {
	x.mu.Lock()
	answered := slices.Clone(x.answered)
	x.mu.Unlock()
	return slices.ContainsFunc(answered, func(a *attempt) bool {
		// Once the attempt's context has ended its body cannot be read. If a policy
		// has added to the error, as a timeout does, the caller is better off with that.
		return a.err != nil && errors.Is(err, a.err) && (a.ctx.Err() == nil || same(err, a.err))
	})
}

// try is the function that the policies run.
func (x *exchange) try(ctx context.Context) (*http.Response, error) {
	a := x.newAttempt(ctx)
	if a == nil {
		return nil, requestsFault(errRequestIsOver)
	}
	kept := false
	defer func() { // also if the base or the user's check panics
		if !kept {
			a.finish()
		}
	}()
	err := x.fetch(a)
	x.record(a, err)
	switch {
	case err == nil:
		kept = true
		return a.resp, a.err
	case x.t.unknownOutcomes && !a.idempotent && !a.unsent:
		return nil, unknown(err)
	case !a.idempotent && a.unsent != saysUnsent(err):
		return nil, &tracedError{rewordedError{err.Error(), err}, a.unsent}
	}
	return nil, err
}

// newAttempt returns nil if the exchange is over.
func (x *exchange) newAttempt(ctx context.Context) *attempt {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.over {
		return nil
	}
	a := &x.first
	if x.begun {
		a = new(attempt)
	}
	// Only now has the call passed the policies that are chosen by host or by key.
	if x.replayable && !x.call.Idempotent() {
		x.idempotent = false
	}
	a.t, a.base, a.idempotent = x.t, x.t.base, x.idempotent
	a.repeat = x.sent > 0 || !isSafe(x.method) && isRepeat(x.req.Context())
	a.begin(ctx, x.req)
	a.copyRequest(x.req)
	x.begun, x.body = true, nil
	x.sent++
	x.contenders++
	return a
}

// fetch gets a's response and sets a.err. It returns an error if there is no response.
func (x *exchange) fetch(a *attempt) error {
	if a != &x.first && hasBody(&a.req) {
		if err := renewBody(&a.req); err != nil {
			a.unsent = true
			return requestsFault(err)
		}
	}
	var err error
	if x.replicas != nil {
		err = a.sendToReplica(x.replicas)
	} else {
		err = a.send()
	}
	if err != nil {
		return err
	}
	if a.resp.Body == nil {
		a.resp.Body = http.NoBody
	}
	header := a.resp.Header
	if err = a.readWhole(); err == nil {
		a.err = x.objection(a)
	}
	if err == nil && a.err == nil && x.t.streaming {
		err = a.awaitFirstByte()
	}
	if x.t.rules.toldNotToRetry(header) && (err != nil || !x.t.rules.isAnswer(a.err)) {
		resilience.GiveUp(a.ctx)
	}
	return err
}

// objection returns the error that policies see for a's response, or nil.
func (x *exchange) objection(a *attempt) error {
	var status *StatusError
	if x.t.rules.isError(a.resp.StatusCode) {
		status = &StatusError{x.method, x.host, a.resp.StatusCode, a.resp.Header}
	}
	if err := a.checkBody(status); err != nil || status == nil {
		return err
	}
	return status
}

// record notes that a has ended: with a response, or else with err.
func (x *exchange) record(a *attempt, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil || a.err != nil {
		x.contenders--
	}
	if err != nil {
		x.lastErr = err
		if a.unsent {
			x.sent--
		}
		return
	}
	if a.err != nil {
		a.err = a.allowForTwin(x.contenders > 0)
	}
	x.answered = append(x.answered, a)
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
func (x *exchange) deliver(resp *http.Response, held lease) *http.Response {
	a := x.take(resp)
	if a == nil {
		return x.deliverSupplied(resp, lease{release: held.release})
	}
	switch {
	case x.t.releaseAtHeaders:
		held.flow.Release()
		held.flow = nil
	case x.t.streaming && isUpgrade(resp):
		held.flow.Succeed()
		held.flow = nil
	}
	if resp.Request = x.req; !a.idempotent && resp.StatusCode/100 == 3 {
		resp.Request = x.req.WithContext(NotIdempotent(x.req.Context())) // for redirectedWrite
	}
	a.holdUntilRead(x.method, held)
	return resp
}

// deliverSupplied is deliver for a fallback's response. It is not released at
// the headers, because it may need the context that the fallback was given.
func (x *exchange) deliverSupplied(resp *http.Response, held lease) *http.Response {
	// One that was written by hand may be shared between requests. One that was
	// received must not be copied: net/http adds the trailers to the original.
	if resp.Request == nil {
		own := *resp
		own.Request, own.Header = x.req, resp.Header.Clone()
		if resp = &own; resp.Header == nil {
			resp.Header = http.Header{}
		}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	supplied := &attempt{ctx: x.req.Context(), resp: resp}
	supplied.holdUntilRead(x.method, held)
	return resp
}
