package resiliencegrpc

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

// grpc-go gives its own errors the codes that servers use, and no types. This
// file tells them apart by what the attempt received, and only then by their
// text, since a server may pass on the text of an error that it got itself.

var (
	callersFault = diagnosis{verdict: resilience.Verdict{Outcome: resilience.Inconclusive}, unsent: true}
	unreachable  = diagnosis{verdict: resilience.Verdict{Outcome: resilience.Failure, Retry: true}, unsent: true}
	broken       = diagnosis{verdict: resilience.Verdict{Outcome: resilience.Failure, Retry: true}, lost: true}
)

// diagnose judges a client's error. cc may be nil.
func diagnose(err error, received *outputs, cc *grpc.ClientConn) diagnosis {
	st := statusOf(err)
	hasHeader, hasTrailer := len(received.header) > 0, len(received.trailer) > 0
	var d diagnosis
	var known bool
	switch {
	case !received.finished.Load():
		// An inner interceptor did not call gRPC. Unless it named a status to
		// be judged by, its error is a local one, such as a missing token.
		d, known = callersFault, ownStatus(err) == nil && st.Code() == codes.Unknown
	case received.peer.Addr == nil:
		d, known = diagnoseUnopened(st, received, cc), true
	case hasHeader && startsWithAny(st, unreadableReply):
		d, known = diagnoseReply(st), true
	case !hasTrailer:
		d, known = diagnoseUnanswered(st, hasHeader)
	}
	if known {
		return d
	}

	d = diagnoseAnswer(st, received.trailer)
	switch st.Code() {
	case codes.Canceled, codes.DeadlineExceeded:
		// Whichever side says so, the handler may have finished its work.
		d.lost = true
	case codes.Unavailable, codes.Internal, codes.Unknown, codes.ResourceExhausted:
		// A status that follows a header and has no trailer of its own looks
		// just like a broken connection, so it gets the safer reading.
		d.lost = !hasTrailer && len(st.Details()) == 0
	default:
	}
	return d
}

// diagnoseUnopened is for a call that never got a stream on any connection.
func diagnoseUnopened(st *status.Status, received *outputs, cc *grpc.ClientConn) diagnosis {
	switch code := st.Code(); {
	case received.noCredentials.Load(), code != codes.Unavailable && code != codes.DeadlineExceeded:
		return callersFault // its credentials, metadata, codec or compressor, or its leaving
	case code == codes.Unavailable && !strings.Contains(st.Message(), "connection error") &&
		cc != nil && cc.GetState() == connectivity.Ready:
		// The server can be reached, so the refusal is the client's own: the
		// connection's per-RPC credentials, a bad authority, or a balancer's drop.
		d := callersFault
		d.verdict.Retry = true
		return d
	}
	return unreachable
}

// diagnoseReply is for a reply that came and could not be read.
func diagnoseReply(st *status.Status) diagnosis {
	d := diagnosis{lost: true}
	// The limit on its size and the type to read it into are the caller's.
	if st.Code() == codes.ResourceExhausted || strings.Contains(st.Message(), "want proto.Message") {
		d.verdict.Outcome = resilience.Inconclusive
	}
	return d
}

// diagnoseUnanswered is for a stream that ended with no trailer.
func diagnoseUnanswered(st *status.Status, hasHeader bool) (diagnosis, bool) {
	reset, wasReset := strings.CutPrefix(st.Message(), "stream terminated by RST_STREAM with error code: ")
	switch {
	case !hasHeader && startsWithAny(st, unsendableRequest):
		return callersFault, true
	case !hasHeader && (reset == "REFUSED_STREAM" && wasReset || startsWithAny(st, unprocessed)):
		return unreachable, true
	case wasReset && reset == "ENHANCE_YOUR_CALM":
		return diagnosis{verdict: resilience.Verdict{Outcome: resilience.Ignored, Retry: true}, lost: true, throttled: true}, true
	case wasReset && (reset == "INADEQUATE_SECURITY" || reset == "HTTP_1_1_REQUIRED"):
		return diagnosis{lost: true}, true // the next attempt would meet the same
	case wasReset && st.Code() != codes.DeadlineExceeded, startsWithAny(st, truncated):
		return broken, true
	}
	return diagnoseProxy(st)
}

// diagnoseProxy is for a plain HTTP response in the 400s. grpc-go calls some of
// those Internal or Unavailable, but none says that the service is down.
func diagnoseProxy(st *status.Status) (d diagnosis, ok bool) {
	var code int
	if _, err := fmt.Sscanf(st.Message(), "unexpected HTTP status code received from server: %d", &code); err != nil || code/100 != 4 {
		return d, false
	}
	d.throttled = code == http.StatusTooManyRequests
	d.verdict = resilience.Verdict{Outcome: resilience.Ignored, Retry: d.throttled || code == http.StatusRequestTimeout}
	return d, true
}

// How grpc-go's messages begin.
var (
	unsendableRequest = []string{
		"grpc: error while marshaling",
		"grpc: error while compressing",
		"grpc: message too large",
		"trying to send message larger than max",
	}
	unreadableReply = []string{
		"grpc: received message larger than max",
		"grpc: received message after decompression larger than max",
		"grpc: message after decompression larger than max",
		"grpc: failed to unmarshal the received message",
		"grpc: failed to decompress",
		"grpc: failed to read decompressed data",
		"grpc: Decompressor is not installed",
		"grpc: no decompressor available",
		"grpc: peer compressed the response",
		"grpc: compressed flag set",
		"grpc: received unexpected payload format",
		"cardinality violation",
	}
	unprocessed = []string{"the stream is rejected because server is draining the connection"}
	truncated   = []string{"server closed the stream without sending trailers", "unexpected EOF"}
)

func startsWithAny(st *status.Status, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(st.Message(), prefix) })
}
