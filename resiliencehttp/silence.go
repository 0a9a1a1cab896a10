package resiliencehttp

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/resilience/resilience/internal/errs"
)

// retireTime bounds the retiring of a connection that cannot even be written to.
const retireTime = 100 * time.Millisecond

// retireIfSilent takes an HTTP/2 connection out of use if the attempt timed out on it,
// and the host answered no other request meanwhile. Before is the host's count of
// answers when the attempt began.
//
// net/http leaves a dead HTTP/2 connection only once hundreds of requests have
// hung on it. Behind an open breaker that takes hours, with every probe lost.
func (a *attempt) retireIfSilent(err error, host hostRecord, before uint64) {
	if a.req.Close || !errs.Timeout(err) || !a.t.isHTTP2(a.trace.read().conn) || !host.claimSilence(before) {
		return
	}
	if a.t.standard != nil {
		a.retire()
	} else {
		// A base that signs, counts or rewrites requests must see only real ones.
		host.oweClose()
	}
}

// closeIfOwed sets Close on a's request, which retires the connection that it gets, if
// an earlier attempt timed out on a silent one. A request with a Connection header,
// such as an upgrade, is left alone.
func (a *attempt) closeIfOwed(host hostRecord) {
	if a.t.standard == nil && a.req.Header["Connection"] == nil && host.takeOwedClose() {
		a.req.Close = true
	}
}

// retire makes the base dial anew for the next request to a's host, and lets those
// in flight finish. net/http has no call for that, but it does so on taking up a
// request with Close, even one that it then refuses to write.
func (a *attempt) retire() {
	// The base's Proxy and dialer may go by the context's values or the headers.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.ctx), retireTime)
	defer cancel()
	req := &http.Request{
		Method: http.MethodOptions,
		URL:    &url.URL{Scheme: a.url.Scheme, Host: a.url.Host, Opaque: unsendable},
		Header: a.req.Header,
		Close:  true,
	}
	if resp, _ := a.base.RoundTrip(req.WithContext(ctx)); resp != nil && resp.Body != nil {
		resp.Body.Close()
	}
}
