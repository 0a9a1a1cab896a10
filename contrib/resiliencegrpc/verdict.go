package resiliencegrpc

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

// pushbackKey is the trailer of gRPC proposal A6.
const pushbackKey = "grpc-retry-pushback-ms"

var verdicts = resilience.Propose(propose)

func propose(err error, idempotent bool) resilience.Verdict {
	if malformed(err) {
		return resilience.Verdict{Outcome: resilience.Inconclusive}
	}
	st := statusOf(err)
	var v resilience.Verdict
	switch st.Code() {
	case codes.Canceled:
		return resilience.Verdict{Outcome: resilience.Inconclusive}
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated:
		return resilience.Verdict{Outcome: resilience.Ignored}
	case codes.ResourceExhausted, codes.Aborted:
		// Without a hint the same request is unlikely to help: the message
		// may be too large, or the caller's whole transaction must start over.
		v.Outcome = resilience.Ignored
	case codes.Unavailable, codes.DeadlineExceeded:
		v.Retry = true
	default:
	}

	if wait, ok := retryInfo(st); ok {
		v.Retry, v.After = true, wait
	}
	if a, ok := asAttempt(err); ok && len(a.pushback) > 0 {
		wait, ok := parsePushback(a.pushback)
		v.Retry, v.After = ok, max(v.After, wait)
	}
	// No status proves that the server did nothing.
	v.Retry = v.Retry && idempotent
	return v
}

// refusals are how grpc-go begins the Internal status of a request that it will
// not send. It has no types for them.
var refusals = []string{
	"grpc: error while marshaling",
	"grpc: Compressor is not installed",
	"no codec registered",
	"header key ",
	"there is an empty key in the header",
}

// malformed keeps one user's bad input from opening a breaker for all.
func malformed(err error) bool {
	a, ok := asAttempt(err)
	return ok && a.unanswered && a.status.Code() == codes.Internal &&
		slices.ContainsFunc(refusals, func(text string) bool { return strings.HasPrefix(a.status.Message(), text) })
}

func retryInfo(st *status.Status) (time.Duration, bool) {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return max(info.GetRetryDelay().AsDuration(), 0), true
		}
	}
	return 0, false
}

// parsePushback returns false if the trailer's values forbid a retry.
func parsePushback(values []string) (time.Duration, bool) {
	if len(values) != 1 {
		return 0, false
	}
	ms, err := strconv.ParseInt(values[0], 10, 32)
	if err != nil || ms < 0 {
		return 0, false
	}
	return time.Duration(ms) * time.Millisecond, true
}

// formatPushback rounds up, so that a client does not come back too soon.
func formatPushback(wait time.Duration) string {
	wait = min(wait, math.MaxInt32*time.Millisecond)
	return strconv.FormatInt((wait + time.Millisecond - 1).Milliseconds(), 10)
}
