package resiliencehttp

import (
	"cmp"
	"context"
	"errors"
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
	if c.timeout > 0 {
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
	if err := errors.Join(check.Err("resiliencehttp", &c.problems), err); err != nil {
		return nil, err
	}
	if c.choose != nil {
		all = resilience.MustNew(resilience.WithName(name), resilience.WithPolicies(perRequest{all}))
	}
	for _, wrap := range slices.Backward(c.wrappers) {
		if all, err = wrap(all); err != nil || all == nil {
			return nil, wrapperError(err)
		}
	}
	for _, l := range c.loggers {
		name = cmp.Or(all.Name(), name)
		all = resilience.MustNew(resilience.WithName(name), resilience.WithLogger(l), resilience.WithPolicies(all))
	}
	return all, nil
}

func wrapperError(err error) error {
	const prefix = "resiliencehttp: WithWrapper: "
	if err == nil {
		return errors.New(prefix + "must return a non-nil pipeline")
	}
	return &rewordedError{prefix + err.Error(), err}
}

type chosenKey struct{}

// route returns the context to run req's policies with. It carries the request's
// host and chosen policy, so that one pipeline can serve every request.
func (c *config) route(req *http.Request) context.Context {
	ctx := req.Context()
	if c.choose != nil {
		// A nil choice is stored too, or an enclosing transport's would be used.
		ctx = context.WithValue(ctx, chosenKey{}, c.choose(req))
	}
	if c.hosts != nil {
		ctx = c.hosts.WithKey(ctx, Host(req.URL))
	}
	return ctx
}

// perRequest runs the policy that was chosen for the request, or else its own.
type perRequest struct{ *resilience.Pipeline }

func (p perRequest) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if chosen, _ := ctx.Value(chosenKey{}).(resilience.Policy); !check.IsNil(chosen) {
		return chosen.Run(ctx, next)
	}
	return p.Pipeline.Run(ctx, next)
}
