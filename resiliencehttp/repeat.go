package resiliencehttp

import (
	"context"
	"net/http"
	"slices"
	"strings"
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
// It cannot stop [http.Transport] from sending a GET, or a request with an
// idempotency key, again by itself when a reused connection breaks.
func NotIdempotent(ctx context.Context) context.Context {
	return context.WithValue(ctx, idempotentKey{}, false)
}

func isIdempotent(req *http.Request) bool {
	if said, ok := req.Context().Value(idempotentKey{}).(bool); ok {
		return said
	}
	return isSafe(req.Method) || req.Method == http.MethodPut || req.Method == http.MethodDelete || hasKey(req.Header)
}

// isSafe reports whether the method only reads.
func isSafe(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

var keyHeaders = [...]string{"Idempotency-Key", "X-Idempotency-Key"}

// hasKey reports whether h has an idempotency key. A header with no values
// counts, as in net/http, where it opts in without being sent.
func hasKey(h http.Header) bool {
	for _, name := range keyHeaders {
		if values, ok := h[name]; ok && len(values) == 0 {
			return true
		}
	}
	return sendsKey(h)
}

// sendsKey reports whether h has a key by which a server can recognise a repeat.
func sendsKey(h http.Header) bool {
	return slices.ContainsFunc(keyHeaders[:], func(name string) bool { return !isBlank(h[name]) })
}

func isBlank(values []string) bool { return strings.TrimSpace(strings.Join(values, "")) == "" }

// dropFalseKeys removes the keys that protect nothing, since net/http resends a
// request that has the header at all.
func dropFalseKeys(h http.Header, idempotent bool) {
	for _, name := range keyHeaders {
		if values, ok := h[name]; ok && isBlank(values) && (len(values) > 0 || !idempotent) {
			delete(h, name)
		}
	}
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// renewBody replaces a body that an earlier attempt has had.
func renewBody(req *http.Request) (err error) {
	if req.GetBody == nil {
		return errBodySpent
	}
	if req.Body, err = req.GetBody(); err == nil && req.Body == nil {
		err = errNoBody
	}
	return err
}
