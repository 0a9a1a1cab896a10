package resilience

import (
	"context"

	"github.com/resilience/resilience/internal/check"
)

// Propose returns a policy with which an adapter, which knows the errors of a
// protocol, replaces the verdict that is first proposed for an error. Marks and
// classifiers then apply as usual, and the error is not wrapped. If several are
// listed, the innermost proposes.
//
// When idempotent is false, propose must set Retry only if the attempt
// certainly had no effect. It is then also up to the adapter to say which errors
// match [ErrOutcomeUnknown].
func Propose(propose func(err error, idempotent bool) Verdict) Policy {
	var problems check.Problems
	check.NotNil(&problems, "Propose", propose)
	return &proposer{proposal{verdict: propose}, check.Err("resilience", &problems)}
}

// ProposeKind is [Propose] for an adapter that knows more than a verdict can say:
// a deadlock and a 408 have the same verdict, but only one is [KindContention].
// The kind holds unless a mark or a classifier changes the verdict. With a kind
// of 0, it follows from the verdict as usual.
func ProposeKind(propose func(err error, idempotent bool) (Verdict, Kind)) Policy {
	var problems check.Problems
	check.NotNil(&problems, "ProposeKind", propose)
	return &proposer{proposal{verdictAndKind: propose}, check.Err("resilience", &problems)}
}

type proposer struct {
	proposal
	err error
}

func (p *proposer) Err() error { return p.err }

func (p *proposer) Run(ctx context.Context, next Next) Result {
	if p.err != nil {
		return Reject(p.err)
	}
	next.scope = next.scope.child()
	next.scope.proposal = &p.proposal
	return next.Run(ctx)
}
