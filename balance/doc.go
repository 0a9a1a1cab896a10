// Package balance spreads calls over a dependency's replicas, or fails over from
// one provider to the next.
//
//	replicas := balance.New([]*sql.DB{a, b, c})
//	reads := standard.New("users", time.Second, resilience.WithPolicies(replicas))
//
//	user, err := resilience.Execute(ctx, func(ctx context.Context) (User, error) {
//		return findUser(ctx, replicas.Endpoint(ctx), id)
//	}, reads)
//
// A [Balancer] chooses an endpoint for each attempt, and never runs the function
// again itself. So list it inside the retry and the hedge, whose later attempts
// then prefer endpoints that the call has not tried.
//
// # How it chooses
//
// Of three endpoints drawn at random, it takes the one with the least latency,
// fewest calls in flight and fewest recent failures. What it knows of an idle
// endpoint fades in a few seconds, which is how one that was slow or failing gets
// tried again. [WithFailover] takes them in order instead.
//
// Each endpoint has an adaptive circuit breaker. One that rejects the call is
// skipped at no cost, even for a write, since the function has not run. If all
// do, the error matches the rejection that ends soonest, such as
// [circuit.ErrOpen], and has its RetryAfter method.
//
// An endpoint that asks for a wait, as with Retry-After, is set aside for that
// long. The retry waits for it only if no other endpoint is free.
package balance
