package resiliencehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/timeout"
)

// assemble makes one pipeline of p and the policies of the options.
func (c *config) assemble(p resilience.Policy) (*resilience.Pipeline, error) {
	var policies []resilience.Policy
	var name string
	if c.timeout > 0 && !c.hostsHaveTimeout {
		policies = append(policies, timeout.New(c.timeout))
	}
	if !check.IsNil(p) {
		policies = append(policies, p)
		if named, ok := p.(*resilience.Pipeline); ok {
			name = named.Name()
		}
	}
	if c.hosts != nil {
		policies = append(policies, c.hosts)
	}
	check.Require(&c.problems, !check.IsNil(p) || c.hosts != nil, "NewTransport", "nil", "non-nil, unless WithPerHost is given")
	all, err := resilience.New(resilience.WithName(name), resilience.WithPolicies(policies...))
	var listed []resilience.Policy
	for _, r := range c.replicas {
		listed = append(listed, r.balancer)
	}
	balanced, balancersErr := resilience.New(resilience.WithPolicies(listed...))
	if err := errors.Join(check.Err("resiliencehttp", &c.problems), err, balancersErr); err != nil {
		return nil, err
	}
	if c.choose != nil {
		var chosen resilience.Policy = resilience.PolicyFunc(runChosen)
		if c.timeout > 0 {
			chosen = resilience.MustNew(resilience.WithPolicies(timeout.New(c.timeout), chosen))
		}
		all = resilience.MustNew(resilience.WithName(name), resilience.WithPolicies(perRequest{all, chosen}))
	}
	if len(listed) > 0 {
		all = resilience.MustNew(resilience.WithName(name), resilience.WithPolicies(all, balancers{balanced}))
	}
	for _, wrap := range slices.Backward(c.wrappers) {
		if all, err = wrap(all); err != nil || all == nil {
			return nil, fmt.Errorf("resiliencehttp: WithWrapper: %w", cmp.Or(err, errors.New("must return a non-nil pipeline")))
		}
	}
	for _, l := range c.loggers {
		name = cmp.Or(all.Name(), name)
		all = resilience.MustNew(resilience.WithName(name), resilience.WithLogger(l), resilience.WithPolicies(all))
	}
	return all, nil
}

type chosenKey struct{}

// route returns the context to run req's policies with. It carries the request's
// host, replicas and chosen policy, so that one pipeline can serve every request.
func (c *config) route(req *http.Request, r *replicas) context.Context {
	ctx := req.Context()
	// Nil is stored too, or an enclosing transport's value would be used.
	if c.choose != nil {
		ctx = context.WithValue(ctx, chosenKey{}, c.choose(req))
	}
	if len(c.replicas) > 0 {
		ctx = context.WithValue(ctx, replicasKey{}, r)
	}
	if c.hosts != nil {
		ctx = c.hosts.WithKey(ctx, Host(req.URL))
	}
	return ctx
}

// perRequest runs chosen if a policy was chosen for the request, or else its own.
type perRequest struct {
	*resilience.Pipeline
	chosen resilience.Policy // ends with runChosen
}

func (p perRequest) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if !check.IsNil(ctx.Value(chosenKey{})) {
		return p.chosen.Run(ctx, next)
	}
	return p.Pipeline.Run(ctx, next)
}

func runChosen(ctx context.Context, next resilience.Next) resilience.Result {
	return ctx.Value(chosenKey{}).(resilience.Policy).Run(ctx, next)
}
