package resilience

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/resilience/resilience/internal/errs"
)

// judge decides what the error of an attempt means. Allowed is the time that the
// attempt had: from its start to the deadline of the context given to Execute.
func judge(ctx context.Context, c *call, s *scope, err error, allowed time.Duration) Result {
	awaitOverdue(ctx)
	// Read before the classifiers run, since a caller who leaves meanwhile did not cause err.
	ended := ctx.Err()
	excused := errors.Is(ended, context.Canceled) || ended != nil && allowed <= s.floor && cutShort(ctx, c.ctx, allowed)

	write := c.notIdempotent.Load()
	r := classify(s, err, !write)
	// An adapter, which lists Propose, has its own rules for unknown outcomes.
	if write && s.proposal == nil && c.started.Load() && unanswered(r, ended != nil) {
		r.Err = outcomeUnknown(err)
	}
	if excused {
		return r.WithKind(KindInconclusive)
	}
	return r
}

// classify returns the result of a function that returned err, as the proposal,
// the marks and the classifiers read it.
func classify(s *scope, err error, idempotent bool) Result {
	proposed, declared := s.proposal.read(err, idempotent)
	v, _ := applyMarks(err, proposed)
	for p := range s.pipelines {
		for _, classify := range p.classifiers {
			v = classify(err, v)
		}
	}
	unchanged := v == proposed
	v = v.validFor(err)
	r := Result{Err: err, bits: ranBit}.with(v, kindOf(err, v))
	if unchanged {
		return r.WithKind(declared)
	}
	return r
}

// unanswered reports whether r is a write that may have been applied although no
// answer came, because its context ended or its connection was lost.
func unanswered(r Result, contextEnded bool) bool {
	if k := r.Kind(); k != KindFailure && k != KindInconclusive || r.Verdict().Retry {
		return false
	}
	if r.Err == io.EOF { //nolint:errorlint // callers compare a bare EOF with ==, so it is never wrapped
		return false
	}
	op, onNetwork := errors.AsType[*net.OpError](r.Err)
	if _, lookup := errors.AsType[*net.DNSError](r.Err); lookup || onNetwork && (op.Op == "dial" || op.Op == "proxyconnect") {
		return false
	}
	return contextEnded || onNetwork || errs.Timeout(r.Err) || slices.ContainsFunc(lostConnection, func(lost error) bool { return errors.Is(r.Err, lost) })
}

var lostConnection = []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE}

// cutShort reports whether ctx ended at a deadline that says nothing about the
// dependency. That is one that came with callers, the context given to Execute:
// either the caller's own, or the timeout of an enclosing call that was more than
// half spent before the attempt began.
func cutShort(ctx, callers context.Context, allowed time.Duration) bool {
	deadline, _ := ctx.Deadline()
	if inherited, ok := callers.Deadline(); !ok || !deadline.Equal(inherited) {
		return false
	}
	if !policyTimedOut(ctx) {
		return true
	}
	var timeout interface{ Limit() time.Duration }
	return errors.As(context.Cause(ctx), &timeout) && allowed < timeout.Limit()/2
}

// policyTimedOut reports whether a timeout policy ended ctx. The cause alone is
// not enough: errgroup cancels with a sibling's error, which may be a timeout.
func policyTimedOut(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(context.Cause(ctx), ErrPolicyTimeout)
}

// awaitOverdue waits for ctx to end, if its deadline has already passed. Dialers
// and drivers set the deadline on their sockets, and can fail a moment before
// the context's own timer fires. The wait is bounded for contexts that report a
// deadline and do not enforce it.
func awaitOverdue(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); !ok || ctx.Err() != nil || time.Until(deadline) > 0 {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(100 * time.Millisecond):
	}
}
