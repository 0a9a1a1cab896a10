package resilience

import (
	"context"
	"database/sql"
	"errors"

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
	return &proposer{verdict: propose, err: check.Err("resilience", &problems)}
}

// ProposeKind is [Propose] for an adapter that knows more than a verdict can say:
// a deadlock and a 408 have the same verdict, but only one is [KindContention].
// The kind holds unless a mark or a classifier changes the verdict. With a kind
// of 0, it follows from the verdict as usual.
func ProposeKind(propose func(err error, idempotent bool) (Verdict, Kind)) Policy {
	var problems check.Problems
	check.NotNil(&problems, "ProposeKind", propose)
	return &proposer{verdictAndKind: propose, err: check.Err("resilience", &problems)}
}

// A proposer has one of its two functions. With neither, or if it is nil, it
// proposes the default.
type proposer struct {
	verdict        func(err error, idempotent bool) Verdict
	verdictAndKind func(err error, idempotent bool) (Verdict, Kind)
	err            error
}

func (p *proposer) Err() error { return p.err }

func (p *proposer) Run(ctx context.Context, next Next) Result {
	if p.err != nil {
		return Reject(p.err)
	}
	next.scope = next.scope.child()
	next.scope.proposer = p
	return next.Run(ctx)
}

func (p *proposer) propose(err error, idempotent bool) (Verdict, Kind) {
	switch {
	case p != nil && p.verdictAndKind != nil:
		return p.verdictAndKind(err, idempotent)
	case p != nil && p.verdict != nil:
		return p.verdict(err, idempotent), 0
	case errors.Is(err, sql.ErrNoRows):
		return Verdict{Outcome: Success}, 0
	}
	return Verdict{Outcome: Failure, Retry: idempotent}, 0
}
