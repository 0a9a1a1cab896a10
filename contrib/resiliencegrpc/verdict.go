package resiliencegrpc

import (
	"errors"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

const (
	// pushbackKey is the trailer of gRPC proposal A6.
	pushbackKey = "grpc-retry-pushback-ms"
	// replicaOnlyKey is a trailer that says that a RetryInfo is about one replica,
	// so a client need not wait before it tries the next.
	replicaOnlyKey = "resilience-replica-only"
)

var verdicts = resilience.ProposeKind(propose)

func propose(err error, idempotent bool) (resilience.Verdict, resilience.Kind) {
	var d diagnosis
	if a, ok := errors.AsType[*attemptError](err); ok {
		d = a.diagnosis
	} else {
		d = diagnoseAnswer(statusOf(injected(err)), nil)
	}
	v := d.verdict
	v.Retry = v.Retry && (idempotent || d.unsent)
	if d.throttled && v.Outcome == resilience.Ignored {
		return v, resilience.KindThrottled // which a verdict with no retry and no wait cannot say
	}
	return v, 0
}

// A diagnosis is what is known about an attempt that failed.
type diagnosis struct {
	verdict   resilience.Verdict // as it would be for an idempotent method
	unsent    bool               // no handler can have seen the request
	lost      bool               // one may have, and its answer did not arrive
	throttled bool               // the server said "not now"
	troubled  bool               // its status is a failure or overload, and not a final answer
	forbidden bool               // the server said not to retry
}

// diagnoseAnswer judges a server's status and trailer.
func diagnoseAnswer(st *status.Status, trailer metadata.MD) (d diagnosis) {
	v := &d.verdict
	switch st.Code() {
	case codes.Canceled:
		v.Outcome = resilience.Inconclusive
		return d
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated:
		v.Outcome = resilience.Ignored
		return d
	case codes.ResourceExhausted, codes.Aborted:
		// Without a hint the same request is unlikely to help: the message
		// may be too large, or the caller's whole transaction must start over.
		v.Outcome = resilience.Ignored
	case codes.Unavailable, codes.DeadlineExceeded:
		v.Retry = true
	default:
	}

	wait, hinted := retryInfo(st)
	v.Retry = v.Retry || hinted
	if len(trailer[replicaOnlyKey]) == 0 {
		v.After = wait
	}
	d.troubled = v.Retry || v.Outcome == resilience.Failure || st.Code() == codes.ResourceExhausted
	if pushback := trailer[pushbackKey]; len(pushback) > 0 {
		wait, allowed := parsePushback(pushback)
		v.Retry, v.After = allowed, max(v.After, wait)
		hinted, d.forbidden = hinted || allowed, !allowed
	}
	d.throttled = hinted && st.Code() == codes.ResourceExhausted
	return d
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
