// Package resiliencehttp runs HTTP requests through resilience policies, and
// knows which of them are safe to send twice.
//
// [NewAdaptiveClient] is the one-line way in. [NewClient] has fixed limits
// instead, and [NewTransport] takes a policy of your own. [WithBalancer] spreads
// requests over replicas. [NewHandler] protects a server.
//
// # What is retried and what trips
//
//	Answer                              Outcome       Retried
//	1xx, 2xx, 3xx, 4xx                  Success       408
//	429, or 403 that asks for a wait    Success       yes
//	5xx                                 Failure       502, 503, 504, 529
//	network error, timeout              Failure       yes
//	certificate error                   Failure       no
//	malformed request or broken upload  Inconclusive  no
//
// A retry waits for Retry-After-Ms, X-Ms-Retry-After-Ms, X-Amz-Retry-After or else
// Retry-After. A request is retried or hedged only if it is idempotent and has no
// body or a GetBody; a body is never buffered. Idempotent means GET, HEAD, OPTIONS,
// TRACE, QUERY, PUT or DELETE, a header Idempotency-Key or X-Idempotency-Key that is
// not blank, or a context from [Idempotent]. A request that certainly was not sent is
// retried whatever its method: it got no connection, the connection had closed before
// it was written, or an HTTP/2 server declined it with REFUSED_STREAM or GOAWAY.
//
// # Errors
//
// An error that matches a rejection, such as [circuit.ErrOpen] or
// [resilience.ErrShed], means that nothing was sent that is unsafe to send again.
// After any other a write may have been applied: [WithUnknownOutcomes] says when.
//
// # Responses
//
// A status is not an error. Policies and classifiers see a [*StatusError], but
// the caller gets the last response, unread, with a nil error.
//
// The outcome is counted when the headers arrive. The timeout and the permits
// last until the body is read to its end or closed, so close it as usual. For
// downloads and event streams see [WithStreaming]. To retry a body that is
// cut short see [WithWholeBodies], and for an error that arrives with status 200
// [WithBodyCheck].
//
// # When not to use it
//
// Do not put it under a client library that retries by itself, since the
// attempts multiply.
package resiliencehttp
