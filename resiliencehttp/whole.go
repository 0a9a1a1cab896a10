package resiliencehttp

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/errs"
)

// WithWholeBodies reads a response's body within the attempt, so that one which
// breaks off or stalls is a network error: it counts against the breaker, and is
// retried if the request is idempotent. The caller reads it from memory, and the
// timeouts and permits are released at once.
//
// A body of more than limit bytes, after decompression, is passed on whole as a
// stream, as it would be without this option. So are an event stream and an
// upgraded connection. The limit must be above 0.
func WithWholeBodies(limit int64) Option {
	return func(c *config) {
		check.Require(&c.problems, limit > 0, "WithWholeBodies", limit, "above 0")
		c.wholeBodies = min(limit, math.MaxInt64-1) // one byte more is read
	}
}

// WithBodyCheck lets judge fail a response by its body, for APIs that report
// errors with status 200, as GraphQL does. It needs [WithWholeBodies], and judge
// gets each response that has been read whole. It is called concurrently, and
// must not change either argument or read resp.Body.
//
// Policies and classifiers see its error. That is a failure, and is retried if
// the request is idempotent, unless the status is an error with a verdict of its
// own. Marks such as [resilience.Expected] and [resilience.RetryAfter] overrule
// both. As with a status, the caller gets the last response and a nil error.
func WithBodyCheck(judge func(resp *http.Response, body []byte) error) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithBodyCheck", judge)
		c.checkBody = judge
	}
}

// A bodyError is how policies see a response whose body broke off or failed the
// user's check.
type bodyError struct {
	err    error
	broken bool
	code   int
	header http.Header
	status *StatusError // nil if the body is broken, or the status is no error
}

func (e *bodyError) Error() string {
	what := "the body of a " + strconv.Itoa(e.code) + " response: "
	if e.broken {
		what = "reading " + what
	}
	return what + e.err.Error()
}

func (e *bodyError) Unwrap() []error {
	if e.status == nil {
		return []error{e.err}
	}
	return []error{e.err, e.status}
}

func (e *bodyError) Timeout() bool { return errs.Timeout(e.err) }

// A wholeBody is a body that has been read to its end. The original is closed
// when the attempt ends.
type wholeBody struct {
	bytes.Reader
	data     []byte
	original io.Closer
}

func (b *wholeBody) Close() error { return b.original.Close() }

// readWhole replaces the body of a's response with one in memory, if it may and
// it fits. After an error a has no response.
func (a *attempt) readWhole() error {
	resp, limit := a.resp, a.t.wholeBodies
	if limit == 0 || resp.ContentLength > limit && a.req.Method != http.MethodHead || isEndless(resp) {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	switch {
	case err != nil:
		return a.loseBody(err)
	case int64(len(data)) > limit:
		resp.Body = readCloser{io.MultiReader(bytes.NewReader(data), resp.Body), resp.Body}
	default:
		whole := &wholeBody{data: data, original: resp.Body}
		whole.Reset(data)
		resp.Body = whole
	}
	return nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// loseBody gives up a's response, whose body failed with err within the attempt.
func (a *attempt) loseBody(err error) error {
	resp := a.resp
	resp.Body.Close()
	a.resp = nil
	return &bodyError{err: contextsError(a.ctx, err), broken: true, code: resp.StatusCode, header: resp.Header}
}

// isEndless reports whether resp's body is meant to be read as it arrives.
func isEndless(resp *http.Response) bool {
	const events = "text/event-stream"
	kind := resp.Header.Get("Content-Type")
	return isUpgrade(resp) || strings.EqualFold(kind[:min(len(kind), len(events))], events)
}

// checkBody returns the user's objection to a's response, or nil.
func (a *attempt) checkBody(status *StatusError) error {
	whole, ok := a.resp.Body.(*wholeBody)
	if !ok || a.t.checkBody == nil {
		return nil
	}
	if err := a.t.checkBody(a.resp, whole.data); err != nil {
		return &bodyError{err: err, code: a.resp.StatusCode, header: a.resp.Header, status: status}
	}
	return nil
}
