package resiliencehttp

import (
	"context"
	"net/http"

	"github.com/resilience/resilience"
)

type idempotentKey struct{}

// Idempotent returns a context whose requests may be retried and hedged whatever
// their method, such as a POST that only searches. A body still needs GetBody.
// It covers every request made with the context, so derive it for just that one.
func Idempotent(ctx context.Context) context.Context {
	return context.WithValue(ctx, idempotentKey{}, true)
}

// NotIdempotent returns a context whose requests are treated as a plain POST is,
// whatever their method and headers: they are not hedged, and are retried only
// if they were never sent or a classifier says so.
//
// It does not reach into [http.Transport], which by itself sends a GET, or a
// request with an idempotency key, again if a reused connection breaks.
func NotIdempotent(ctx context.Context) context.Context {
	return context.WithValue(ctx, idempotentKey{}, false)
}

func isIdempotent(req *http.Request) bool {
	if said, ok := req.Context().Value(idempotentKey{}).(bool); ok {
		return said
	}
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	// By presence, as in net/http: a nil value is not sent, and still counts.
	_, key := req.Header["Idempotency-Key"]
	_, xKey := req.Header["X-Idempotency-Key"]
	return key || xKey
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// neverAgain is the innermost policy of a request whose body cannot be replayed.
// There it overrules classifiers too. Even an attempt that sent nothing has
// closed the body.
func neverAgain(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.Run(ctx)
	v := r.Verdict()
	v.Retry = false
	return r.WithVerdict(v)
}
