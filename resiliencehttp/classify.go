package resiliencehttp

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/resilience/resilience"
)

// propose judges an error by the table in the package's documentation. An error
// that is the request's own fault needs no case, because its attempt marks it.
func (s *statusRules) propose(err error, idempotent bool) resilience.Verdict {
	v := resilience.Verdict{Outcome: resilience.Failure, Retry: true}
	var header http.Header
	if e, ok := errors.AsType[*StatusError](err); ok {
		header = e.Header
		v.Outcome, v.Retry = s.judge(e)
	} else if e, ok := errors.AsType[*bodyError](err); ok {
		header = e.header
	} else {
		v.Retry = (idempotent || saysUnsent(err)) && !badCertificate(err)
		return v
	}
	v.Retry = v.Retry && idempotent && !s.toldNotToRetry(header)
	v.After, _ = retryAfter(header)
	return v
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// badCertificate includes a peer that does not speak TLS, and one that refuses
// our certificate.
func badCertificate(err error) bool {
	return refusedOurCertificate(err) || has[*tls.CertificateVerificationError](err) || has[tls.RecordHeaderError](err) ||
		has[x509.UnknownAuthorityError](err) || has[x509.HostnameError](err) ||
		has[x509.CertificateInvalidError](err) || has[x509.SystemRootsError](err)
}

// refusedOurCertificate goes by the text, since crypto/tls does not export its alerts.
func refusedOurCertificate(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}

// requestsFault marks an error that says nothing about the server.
func requestsFault(err error) error {
	return resilience.Mark(err, resilience.Verdict{Outcome: resilience.Inconclusive})
}
