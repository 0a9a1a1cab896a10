package resiliencehttp

import (
	"errors"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resilience/resilience"
)

// A StatusError is how policies and classifiers see a response whose status is
// 400 or above, or is listed as failing or retried. Find it with [errors.As].
//
// The caller gets the response instead, unless that was lost: discarded for a
// retry that was then interrupted or rejected, or for a fallback that failed, or
// cut off by the end of its context.
type StatusError struct {
	// Method is the request's, and Host is that of its URL. Both are empty under [MarkStatus].
	Method, Host string
	StatusCode   int
	// Header is the response's own, and must not be modified.
	Header http.Header
}

// Error has the method, host and status, and nothing from Header.
func (e *StatusError) Error() string {
	return strings.TrimSpace(describe(e.Method, e.Host) + strconv.Itoa(e.StatusCode) + " " + http.StatusText(e.StatusCode))
}

// Is makes a 429, or a 403 that asks for a wait, match [resilience.ErrThrottled],
// also when it is not retried.
func (e *StatusError) Is(target error) bool {
	return target == resilience.ErrThrottled && (e.StatusCode == http.StatusTooManyRequests || e.isRateLimit403())
}

// isRateLimit403 recognises the 403 that some APIs, such as GitHub's, send for a 429.
func (e *StatusError) isRateLimit403() bool {
	if e.StatusCode != http.StatusForbidden {
		return false
	}
	_, asked := retryAfter(e.Header)
	return asked
}

// ErrorType names the error for telemetry: the status code, such as "503".
func (e *StatusError) ErrorType() string { return strconv.Itoa(e.StatusCode) }

// MarkStatus gives err, an SDK's error for a response, the meaning that
// [NewAdaptiveClient] gives that response: a 404 is an answer, a 429 is "not now" and
// a 503 is a failure. Wait headers are obeyed. Idempotent says whether the request is
// safe to send again: if not, it is never retried.
//
// Like [resilience.Mark] it keeps err's message, lets [errors.Is] and [errors.As]
// through, and returns nil for nil. Header may be nil. With a status below 400, err is
// returned as it is: there was no response, or the error came later, as in mid-stream.
func MarkStatus(err error, status int, header http.Header, idempotent bool) error {
	if err == nil || status < http.StatusBadRequest {
		return err
	}
	rules, response := defaultStatusRules(), &StatusError{StatusCode: status, Header: header}
	rules.obeyShouldRetry = true
	return resilience.Mark(&rewordedError{err.Error(), errors.Join(err, response)}, rules.propose(response, idempotent))
}

// statusRules say what each status means.
type statusRules struct {
	failing, retried func(code int) bool
	usersRetried     bool // the user has replaced retried
	tripOnThrottle   bool
	obeyShouldRetry  bool
}

// statusOverloaded is not in the standard. Some APIs send it for a 503.
const statusOverloaded = 529

func defaultStatusRules() statusRules {
	return statusRules{
		failing: func(code int) bool { return code >= http.StatusInternalServerError },
		retried: oneOf(http.StatusRequestTimeout, http.StatusTooManyRequests,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, statusOverloaded),
	}
}

func oneOf(codes ...int) func(int) bool {
	return func(code int) bool { return slices.Contains(codes, code) }
}

func (s *statusRules) isError(code int) bool {
	return code >= http.StatusBadRequest || s.failing(code) || s.retried(code)
}

func (s *statusRules) outcome(code int) resilience.Outcome {
	switch {
	case s.tripOnThrottle && code == http.StatusTooManyRequests:
		return resilience.TripNow
	case s.failing(code):
		return resilience.Failure
	case s.tripOnThrottle && code/100 == 4:
		return resilience.Ignored
	}
	return resilience.Success
}

// judge returns the outcome of a response, and whether a retry may help.
func (s *statusRules) judge(e *StatusError) (_ resilience.Outcome, retry bool) {
	outcome := s.outcome(e.StatusCode)
	if s.usersRetried || !e.isRateLimit403() {
		return outcome, s.retried(e.StatusCode)
	}
	if outcome == resilience.Ignored { // as under WithTripOnThrottle
		outcome = resilience.TripNow
	}
	return outcome, true
}

// isAnswer reports whether a response, for which policies see err, is one that no
// retry would change, such as a 200 or a 404.
func (s *statusRules) isAnswer(err error) bool {
	if e, ok := errors.AsType[*StatusError](err); ok {
		outcome, retry := s.judge(e)
		return !retry && outcome != resilience.Failure && !e.Is(resilience.ErrThrottled)
	}
	return err == nil
}

// toldNotToRetry reports whether h forbids a retry, and the transport obeys that.
func (s *statusRules) toldNotToRetry(h http.Header) bool {
	isFalse := func(name string) bool { return strings.EqualFold(strings.TrimSpace(h.Get(name)), "false") }
	return s.obeyShouldRetry && (isFalse("X-Should-Retry") || isFalse("Stripe-Should-Retry"))
}

// waitHeaders ask for a wait. The SDKs of OpenAI, Anthropic, Azure and AWS obey those
// in milliseconds, which come first because they are more exact.
var waitHeaders = [...]struct{ name, unit string }{
	{"Retry-After-Ms", "ms"}, {"X-Ms-Retry-After-Ms", "ms"}, {"X-Amz-Retry-After", "ms"}, {"Retry-After", "s"},
}

// decimal allows a fraction, which RFC 9110 does not but many servers send.
var decimal = regexp.MustCompile(`^([0-9]+\.?[0-9]*|\.[0-9]+)$`)

// retryAfter returns the wait that h asks for, and whether it asks for one that makes
// sense. A wait too long for a Duration saturates.
func retryAfter(h http.Header) (_ time.Duration, asked bool) {
	for _, header := range waitHeaders {
		if value := strings.TrimSpace(h.Get(header.name)); decimal.MatchString(value) {
			wait, err := time.ParseDuration(value + header.unit)
			if err != nil {
				wait = math.MaxInt64
			}
			if asked = true; wait > 0 {
				return wait, true
			}
		}
	}
	until, err := http.ParseTime(strings.TrimSpace(h.Get("Retry-After")))
	if err != nil {
		return 0, asked
	}
	// The server's clock wrote the date, and may not agree with ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0), true
}
