package resiliencehttp

import (
	"errors"
	"net"
	"slices"
	"strings"
)

// Most of net/http's errors have no type, so they are known by their text.
// Only the start of a message is matched, because the rest can be the server's
// words. If a release rewords one, it is judged as any network error is: a
// failure, and possibly sent.

// A refusal is an error with which net/http declines to send a request as it is
// written or configured. Checking requests here instead would refuse some that
// another base accepts.
type refusal struct {
	prefix string
	quotes bool // the rest of the message holds a header's value or the query
	stage  stage
}

// A stage is the latest part of a request at which a refusal can come.
type stage uint8

const (
	inHeaders stage = iota
	inBody
	inTrailers
)

var refusals = []refusal{
	// The request.
	{prefix: "unsupported protocol scheme"},
	{prefix: "net/http: invalid header"},
	{prefix: "net/http: invalid trailer"},
	{prefix: "net/http: invalid method"},
	{prefix: "net/http: can't write control character in Request.URL"},
	{prefix: "net/http: extended connect not supported by peer"},
	{prefix: "http: nil Request.Header"},
	{prefix: "http: no Host in request URL"},
	{prefix: "http: invalid Host header"},
	{prefix: "http: Request.ContentLength="},
	{prefix: "http: ContentLength=", stage: inBody},
	{prefix: "http2: unsupported scheme"},
	{prefix: "http2: request body larger than specified content length", stage: inBody},
	{prefix: "idna: ", quotes: true},
	{prefix: "request header list larger than peer's advertised limit", stage: inTrailers},
	{prefix: "invalid Host header"},
	{prefix: "invalid HTTP header"},
	{prefix: "invalid HTTP trailer"},
	{prefix: "invalid Trailer key"},
	{prefix: "invalid :protocol header"},
	{prefix: "invalid request :path", quotes: true},
	{prefix: "invalid Connection request header", quotes: true},
	{prefix: "invalid Transfer-Encoding request header", quotes: true},
	{prefix: "invalid Upgrade request header", quotes: true},

	// The base's settings.
	{prefix: "net/http: Transport.Dial"}, // a hook that returned (nil, nil)
	{prefix: "http: Transport does not support unencrypted HTTP/2"},
	{prefix: "http2: unencrypted HTTP/2 not enabled"},
	{prefix: "tls: either ServerName or InsecureSkipVerify"},
	{prefix: "tls: invalid NextProtos value"},
	{prefix: "tls: no supported versions satisfy"},

	// Credentials that an HTTP or SOCKS proxy did not accept.
	{prefix: "Proxy Authentication Required"},
	{prefix: "invalid username/password"},
	{prefix: "username/password authentication failed"},
}

// refusalIn finds the first refusal in the errors, and returns it with its error in
// a form that is fit to be logged. That is nil if they hold none.
func refusalIn(errs ...error) (refusal, error) {
	for _, err := range errs {
		if has[*net.AddrError](err) { // such as a port out of range
			return refusal{}, err
		}
		for e := err; e != nil; e = errors.Unwrap(e) {
			i := slices.IndexFunc(refusals, func(r refusal) bool { return strings.HasPrefix(e.Error(), r.prefix) })
			if i < 0 {
				continue
			}
			if refusals[i].quotes {
				err = &rewordedError{"resiliencehttp: " + strings.TrimSuffix(refusals[i].prefix, ": "), err}
			}
			return refusals[i], err
		}
	}
	return refusal{}, nil
}
