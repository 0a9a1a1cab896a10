// Package resiliencehttp runs HTTP requests through resilience policies, and
// knows which of them are safe to send twice.
//
// [NewClient] is the one-line way in. [NewTransport] takes a policy of your own.
//
// # What is retried and what trips
//
//	Answer                              Outcome       Retried
//	1xx, 2xx, 3xx, 4xx                  Success       408
//	429                                 Success       yes
//	5xx                                 Failure       502, 503, 504
//	network error, timeout              Failure       yes
//	certificate error                   Failure       no
//	malformed request or broken upload  Inconclusive  no
//
// A retry waits for Retry-After. A request is retried or hedged only if it is
// idempotent and has no body or a GetBody; a body is never buffered. Idempotent
// means GET, HEAD, OPTIONS, TRACE, PUT or DELETE, a header Idempotency-Key or
// X-Idempotency-Key, or a context from [Idempotent]. A request whose connection
// could not be dialled was never sent, and is retried whatever its method.
//
// # Responses
//
// A status is not an error. Policies and classifiers see a [*StatusError], but
// the caller gets the last response, unread, with a nil error.
//
// The outcome is counted when the headers arrive. The timeout and the permits
// last until the body is read to its end or closed, so close it as usual. For
// downloads and event streams see [WithReleaseAtHeaders].
//
// # When not to use it
//
// Do not put it under a client library that retries by itself, since the
// attempts multiply. And it does not judge bodies: to retry one that is cut
// short, or an error that arrives with status 200, read the body in the base
// transport, as the example of [WithBase] does.
package resiliencehttp
