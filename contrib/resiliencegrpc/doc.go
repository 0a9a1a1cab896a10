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
//
// # Errors that gRPC makes on the client
//
// These have the same codes as a server's answers. They are told apart by what the
// call received, so an inner interceptor must pass the call options on.
//
//	What happened                                     Outcome       Retried
//	no connection, or a stream refused unprocessed    Failure       always
//	a broken connection, or a reset stream            Failure       if idempotent
//	an undecodable reply, or a reset with             Failure       no
//	  INADEQUATE_SECURITY or HTTP_1_1_REQUIRED
//	ENHANCE_YOUR_CALM, or a proxy's HTTP 429 or 408   Ignored       if idempotent
//	a proxy's other HTTP 4xx                          Ignored       no
//	the caller's credentials, metadata, codec or      Inconclusive  no
//	  size limit, or an interceptor's plain error
//	Unavailable although the connection is ready,     Inconclusive  always
//	  as from a balancer's drop
//
// # Hedged writes
//
// A hedge of a delete may get NotFound because the first attempt did the work. So
// NotFound, AlreadyExists, Aborted, FailedPrecondition and negative pushback wait
// for the call's other attempts, and give way to one that succeeds. Those statuses
// do not wait if the proto says NO_SIDE_EFFECTS. Aborted is retried if an earlier
// attempt's answer was lost, since that attempt may still be running.
package resiliencegrpc
