package resiliencehttp

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"

	"github.com/resilience/resilience"
)

// propose is the table in the package's documentation, but for its last row:
// attempts mark the errors that are the request's own fault.
func (t *Transport) propose(err error, idempotent bool) resilience.Verdict {
	if e, ok := errors.AsType[*StatusError](err); ok {
		return resilience.Verdict{
			Outcome: t.statuses.outcome(e.StatusCode),
			Retry:   idempotent && t.statuses.retried(e.StatusCode),
			After:   retryAfter(e.Header),
		}
	}
	return resilience.Verdict{Outcome: resilience.Failure, Retry: !badCertificate(err) && (idempotent || neverSent(err))}
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// badCertificate includes a peer that does not speak TLS, and one that refuses
// our certificate, for which crypto/tls has only an unexported alert.
func badCertificate(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return strings.Contains(op.Err.Error(), "certificate")
	}
	return has[*tls.CertificateVerificationError](err) || has[tls.RecordHeaderError](err) ||
		has[x509.UnknownAuthorityError](err) || has[x509.HostnameError](err) ||
		has[x509.CertificateInvalidError](err) || has[x509.SystemRootsError](err)
}

func neverSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect") || has[*net.DNSError](err)
}

// refusals are how net/http's errors begin when it will not send a request. They
// have no type, and checking requests here instead would refuse some that
// another base accepts. Only the start is matched, because the rest of a message
// can be the server's words.
var refusals = []struct {
	prefix string
	quotes bool // the rest holds a header's value or the query
}{
	{"unsupported protocol scheme", false},
	{"net/http: invalid header", false},
	{"net/http: invalid trailer", false},
	{"net/http: invalid method", false},
	{"net/http: can't write control character in Request.URL", false},
	{"http: nil Request.Header", false},
	{"http: no Host in request URL", false},
	{"http: invalid Host header", false},
	{"http: ContentLength=", false},
	{"http: Request.ContentLength=", false},
	{"http2: request body larger than specified content length", false},
	{"request header list larger than peer's advertised limit", false},
	{"invalid Host header", false},
	{"invalid Trailer key", false},
	{"invalid :protocol header", false},
	{"invalid request :path", true},
	{"invalid Connection request header", true},
	{"invalid Transfer-Encoding request header", true},
	{"invalid Upgrade request header", true},
}

// malformed returns err, fit to be logged, if it says that the request cannot be
// sent as it is written. Otherwise it returns nil.
func malformed(err error) error {
	if has[*net.AddrError](err) { // such as a port out of range
		return err
	}
	for e := err; e != nil; e = errors.Unwrap(e) {
		message := e.Error()
		for _, r := range refusals {
			if !strings.HasPrefix(message, r.prefix) {
				continue
			}
			if r.quotes {
				return &rewordedError{"resiliencehttp: " + r.prefix, err}
			}
			return err
		}
	}
	return nil
}

// requestsFault marks an error that says nothing about the server.
func requestsFault(err error) error {
	return resilience.Mark(err, resilience.Verdict{Outcome: resilience.Inconclusive})
}
