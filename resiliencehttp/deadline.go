package resiliencehttp

import (
	"regexp"
	"strconv"
	"time"

	"github.com/resilience/resilience/internal/check"
)

// fieldName matches the name of a header, which is a token of RFC 9110.
var fieldName = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]+$")

// WithDeadlineHeader sends, in the header name, the whole milliseconds that each
// attempt has left. The server can then stop when its client does, and tell a timeout
// from a cancellation: see [WithDeadlineFromHeader]. There is no standard name.
// Envoy's is X-Envoy-Expected-Rq-Timeout-Ms.
//
// The value is at least 1, since some servers take 0 for no limit. With no deadline
// the request is sent as it is. Under [WithStreaming] and [WithReleaseAtHeaders] the
// body outlasts the timeouts, so only the deadline of the request's context is sent.
func WithDeadlineHeader(name string) Option {
	return func(c *config) {
		check.Require(&c.problems, fieldName.MatchString(name), "WithDeadlineHeader", strconv.Quote(name), "a header's name")
		c.deadlineHeader = name
	}
}

func (a *attempt) setDeadlineHeader() {
	if a.t.deadlineHeader == "" || a.req.Header == nil { // net/http refuses a nil Header
		return
	}
	if deadline, ok := a.ctx.Deadline(); ok {
		a.req.Header.Set(a.t.deadlineHeader, strconv.FormatInt(max(time.Until(deadline).Milliseconds(), 1), 10))
	}
}
