package balance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

// A Balancer is a policy that chooses an endpoint for each attempt. E is whatever
// the function needs to reach one, such as an address or a *sql.DB. It is safe for
// concurrent use.
type Balancer[E comparable] struct {
	failover  bool
	newPolicy func(E) resilience.Policy
	label     func(E) string
	err       error
	announcer resilience.Announcer

	setting sync.Mutex // held by SetEndpoints, which builds policies without mu
	added   int        // endpoints so far, to number them

	mu      sync.Mutex
	members []*member[E] // replaced, never changed in place
	latency fading       // of every endpoint's answers
}

// A member is an endpoint, with its policy and what is known about it.
type member[E comparable] struct {
	endpoint E
	label    string
	policy   resilience.Policy
	chain    *resilience.Pipeline // policy, and then the balancer's gate

	health // guarded by the balancer's mu
}

func (m *member[E]) attr() slog.Attr { return slog.String("endpoint", m.label) }

var errNoEndpoints = errors.New("balance: the list of endpoints is empty")

// New returns a balancer over endpoints, of which there must be at least one. An
// endpoint that is repeated counts once, at its first place: it gets no more weight.
func New[E comparable](endpoints []E, opts ...Option) *Balancer[E] {
	var c config
	check.Apply(&c, opts)
	b := &Balancer[E]{
		failover:  c.failover,
		newPolicy: typedOption(&c, "WithEndpointPolicy", c.newPolicy, newBreaker[E]),
		label:     typedOption(&c, "WithLabel", c.label, addressOf[E]),
	}
	b.err = check.Err("balance", &c.problems)
	b.err = b.SetEndpoints(endpoints)
	return b
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (b *Balancer[E]) Err() error { return b.err }

// SetEndpoints replaces the endpoints. Those that stay keep their state, and
// attempts in flight finish where they are. With an error, as for an empty list,
// it changes nothing: a lookup that came back empty should not stop all calls.
func (b *Balancer[E]) SetEndpoints(endpoints []E) error {
	if b.err != nil || len(endpoints) == 0 {
		return cmp.Or(b.err, errNoEndpoints)
	}
	b.setting.Lock()
	defer b.setting.Unlock()
	old, labels := make(map[E]*member[E]), make(map[string]bool)
	for _, m := range b.current() {
		old[m.endpoint], labels[m.label] = m, true
	}
	members, listed := make([]*member[E], 0, len(endpoints)), make(map[E]bool, len(endpoints))
	for i, e := range endpoints {
		if !check.SelfEqual(e) {
			return fmt.Errorf("balance: the endpoint at index %d, a %T, cannot be compared: list a pointer to it", i, e)
		}
		if listed[e] {
			continue
		}
		m := old[e]
		if m == nil {
			var err error
			if m, err = b.newMember(e, labels); err != nil {
				return err
			}
		}
		members, listed[e] = append(members, m), true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members = members
	return nil
}

func (b *Balancer[E]) current() []*member[E] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.members
}

// newMember gives e a label that is not in taken, and adds it there.
func (b *Balancer[E]) newMember(e E, taken map[string]bool) (m *member[E], err error) {
	b.added++
	m = &member[E]{endpoint: e, label: b.label(e), policy: b.newPolicy(e)}
	if m.label == "" || taken[m.label] {
		m.label += "#" + strconv.Itoa(b.added)
	}
	taken[m.label] = true
	m.failures.at = time.Now() // it starts with a clean record, which one failure does not undo
	if m.chain, err = resilience.New(resilience.WithPolicies(m.policy, resilience.PolicyFunc(b.gate))); err != nil {
		return nil, fmt.Errorf("balance: the policy of endpoint %s: %w", m.label, err)
	}
	b.announcer.Relay(m.policy, m.attr())
	return m, nil
}

// Endpoint returns the endpoint that was chosen for the attempt that got ctx. It
// panics if ctx did not come through b, which is a mistake in the program.
func (b *Balancer[E]) Endpoint(ctx context.Context) E {
	a, ok := ctx.Value(b).(*attempt[E])
	if !ok {
		panic("balance: Endpoint was called outside an attempt: list the balancer among the call's policies, and pass the context that your function is given")
	}
	return a.member.endpoint
}

// Run implements [resilience.Policy].
func (b *Balancer[E]) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if b.err != nil {
		return resilience.Reject(b.err)
	}
	t := resilience.CallState[tried[E]](next, b)
	first := b.begin(ctx, next, t, nil)
	r, skipped := first.run()
	if !skipped {
		return r
	}

	b.mu.Lock()
	others := b.ranked(time.Now(), t, first.member)
	b.mu.Unlock()
	soonest := r
	for _, c := range others {
		if r, skipped = b.begin(ctx, next, t, c.member).run(); !skipped {
			return r
		}
		if wait, known := comeBack(r.Err), comeBack(soonest.Err); wait > 0 && (known == 0 || wait < known) {
			soonest = r
		}
	}
	soonest.Err = fmt.Errorf("balance: every endpoint rejected the call: %w", soonest.Err)
	return soonest
}

// comeBack returns the wait that a rejection asks for, or 0.
func comeBack(err error) time.Duration {
	var hint interface{ RetryAfter() (time.Duration, bool) }
	if errors.As(err, &hint) {
		if wait, ok := hint.RetryAfter(); ok {
			return wait
		}
	}
	return 0
}
