package resiliencehttp

import (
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
	// Method is the request's, and Host is that of its URL.
	Method, Host string
	StatusCode   int
	// Header is the response's own, and must not be modified.
	Header http.Header
}

// Error has the method, host and status, and nothing from Header.
func (e *StatusError) Error() string {
	return strings.TrimSpace(describe(e.Method, e.Host) + strconv.Itoa(e.StatusCode) + " " + http.StatusText(e.StatusCode))
}

// Is makes a 429 match [resilience.ErrThrottled], also when it is not retried.
func (e *StatusError) Is(target error) bool {
	return target == resilience.ErrThrottled && e.StatusCode == http.StatusTooManyRequests
}

// ErrorType names the error for telemetry: the status code, such as "503".
func (e *StatusError) ErrorType() string { return strconv.Itoa(e.StatusCode) }

// statusRules say what each status means.
type statusRules struct {
	failing, retried func(code int) bool
	tripOnThrottle   bool
	obeyShouldRetry  bool
}

func defaultStatusRules() statusRules {
	return statusRules{
		failing: func(code int) bool { return code >= http.StatusInternalServerError },
		retried: oneOf(http.StatusRequestTimeout, http.StatusTooManyRequests,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout),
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

// seconds allows a fraction, which RFC 9110 does not but many servers send.
var seconds = regexp.MustCompile(`^([0-9]+\.?[0-9]*|\.[0-9]+)$`)

// retryAfter returns the wait that h asks for, or 0 if it asks for none that
// makes sense. A wait too long for a Duration saturates.
func retryAfter(h http.Header) time.Duration {
	value := strings.TrimSpace(h.Get("Retry-After"))
	if value == "" {
		return 0
	}
	if seconds.MatchString(value) {
		wait, err := time.ParseDuration(value + "s")
		if err != nil {
			return math.MaxInt64
		}
		return wait
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The server's clock wrote the date, and may not agree with ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
