package resilience

import (
	"database/sql"
	"errors"
	"strconv"
)

// A Kind says which of five things a result is. It is decided with the
// [Verdict], and every policy reads the same one from [Result.Kind].
type Kind uint8

const (
	// KindAnswer is the final answer of a healthy dependency: a value, or an
	// error such as not found.
	KindAnswer Kind = iota + 1
	// KindContention is work that lost to other work, as in a deadlock. The
	// dependency is healthy, and has not asked for less load. No verdict implies
	// it, so an adapter declares it with [ProposeKind].
	KindContention
	// KindThrottled is a dependency that said "not now", as with HTTP's 429.
	// [Result.Throttled] lists the verdicts that mean this.
	KindThrottled
	// KindFailure is a dependency that is not healthy, as with a 503 or a timeout.
	KindFailure
	// KindInconclusive is a call from which nothing was learned: it was
	// rejected, or its caller left.
	KindInconclusive
)

var kindNames = map[Kind]string{
	KindAnswer: "answer", KindContention: "contention", KindThrottled: "throttled",
	KindFailure: "failure", KindInconclusive: "inconclusive",
}

// String returns the kind in lower case, such as "contention".
func (k Kind) String() string {
	if name, ok := kindNames[k]; ok {
		return name
	}
	return "Kind(" + strconv.Itoa(int(k)) + ")"
}

// kindOf returns the kind of a result with the error err and the verdict v.
func kindOf(err error, v Verdict) Kind {
	switch v.Outcome {
	case Success, Ignored:
	case TripNow:
		return KindThrottled
	case Inconclusive:
		return KindInconclusive
	default:
		return KindFailure
	}
	if err == nil {
		return KindAnswer
	}
	source, _ := errors.AsType[judged](err)
	// An error that stands for a nested call, as a retry's does, knows its kind.
	if k, ok := source.(interface{ Kind() Kind }); ok && k.Kind() == KindContention && source.Verdict() == v {
		return KindContention
	}
	// Ignored from a classifier or from Expected is final, whatever the error wraps.
	_, byHand := source.(*marked)
	final := v.Outcome == Ignored && (source == nil || byHand)
	if v.Retry || v.After > 0 || !final && errors.Is(err, ErrThrottled) {
		return KindThrottled
	}
	return KindAnswer
}

// A proposal is the first reading of an error, from Propose or ProposeKind. With
// neither function, or if it is nil, it gives the default.
type proposal struct {
	verdict        func(err error, idempotent bool) Verdict
	verdictAndKind func(err error, idempotent bool) (Verdict, Kind)
}

func (p *proposal) read(err error, idempotent bool) (Verdict, Kind) {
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
