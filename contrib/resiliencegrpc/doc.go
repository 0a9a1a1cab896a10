// Package resiliencegrpc runs gRPC calls through resilience policies.
//
// [New] returns [Interceptors] for clients and servers. They turn status codes
// into verdicts, honour a server's pushback, and repeat a request that was sent
// only if it is known to be idempotent: a method with an idempotency_level in its
// proto, or one given to [WithIdempotent].
//
//	Status                        Outcome       Retried, if idempotent
//	Unavailable, DeadlineExceeded Failure       yes
//	Internal, Unknown, DataLoss   Failure       on the server's hint
//	ResourceExhausted, Aborted    Ignored       on the server's hint
//	Canceled                      Inconclusive  no
//	any other                     Ignored       no
//
// A hint is a RetryInfo detail or the trailer grpc-retry-pushback-ms, and sets
// the least wait. A pushback that is negative, malformed or repeated forbids the
// retry.
//
// That is for a server's answer. Of the errors that gRPC makes on the client, a
// failure to connect is a Failure and is retried whatever the method, a broken
// connection or reset stream is a Failure and is retried if idempotent, and a
// fault of the caller's own (credentials, encoding, size) is Inconclusive.
// [WithUnknownOutcomes] marks the writes whose answer was lost.
//
// For streams, [WithStreaming] makes a timeout bound each wait for a message, and
// a stream that breaks count as a failure.
//
// An error from a policy carries a status and still matches the policy's own,
// such as circuit.ErrOpen. Events carry the attribute method.
//
// Do not use a retry policy here for a method that also has a retryPolicy in its
// gRPC service config: the attempts multiply. Nor is a breaker here a way to
// route around one bad backend. It sees a whole connection, and would cut off
// the healthy ones too; use gRPC's outlier detection for that.
package resiliencegrpc
