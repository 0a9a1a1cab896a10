package resilience

import (
	"iter"
	"log/slog"
	"reflect"
	"slices"
	"weak"

	"github.com/resilience/resilience/internal/check"
)

// A Composite is a policy made of others, as a [Pipeline] is. [Walk] enters it.
type Composite interface {
	Policies() []Policy
}

// A KeyedComposite is a [Composite] with a policy for each of its keys, as a
// keyed set is. If it is a [StatusReporter], its status must cover them all.
type KeyedComposite interface {
	Composite
	// Keyed yields each policy with its key, in the form that logs show: a key
	// with a LogValue method has been resolved.
	Keyed() iter.Seq2[slog.Value, Policy]
}

// A Node is a policy and where [Walk] found it.
type Node struct {
	Policy Policy
	// Pipeline is the innermost named pipeline around it, or nil.
	Pipeline *Pipeline
	// Keys has its key in each keyed composite around it, outermost first.
	Keys []slog.Value
	// Depth is the number of composites around it.
	Depth int
	// Repeat is set if the policy has come before, in another place. Skip such
	// nodes when adding up gauges.
	Repeat bool
}

// Walk yields p and the policies inside it, each composite before its members. A
// policy that is listed in several places comes once for each. A [KeyedComposite]
// is entered only the first time, and no composite is entered from inside itself.
func Walk(p Policy) iter.Seq[Node] {
	return func(yield func(Node) bool) {
		more := true
		walk(p, func(n Node) bool {
			more = more && yield(n)
			return more
		})
	}
}

// walk visits p, and enters the composites for which visit returns true.
func walk(p Policy, visit func(Node) bool) {
	walker{visit, make(map[Policy]bool)}.walk(Node{Policy: p})
}

type walker struct {
	visit func(Node) bool
	// inside has each policy so far, and is true while the walk is inside it.
	inside map[Policy]bool
}

// walk visits n and its members. A policy that cannot be a map's key, such as a
// func, keeps the Repeat that n arrives with: that of the composite around it.
func (w walker) walk(n Node) {
	if check.IsNil(n.Policy) {
		return
	}
	var holdsItself bool
	if v := reflect.ValueOf(n.Policy); v.Kind() == reflect.Pointer || v.Comparable() { // Comparable allocates
		if holdsItself, n.Repeat = w.inside[n.Policy]; !holdsItself {
			w.inside[n.Policy] = true
			defer func(p Policy) { w.inside[p] = false }(n.Policy)
		}
	}
	if w.visit(n) && !holdsItself {
		w.walkMembers(n)
	}
}

func (w walker) walkMembers(n Node) {
	if p, ok := n.Policy.(*Pipeline); ok && p.name != "" {
		n.Pipeline = p
	}
	switch c := n.Policy.(type) {
	case KeyedComposite:
		// Once only, or 10,000 keys that share a set of 10,000 would multiply.
		if !n.Repeat {
			w.walkKeys(n, c)
		}
	case Composite:
		for _, member := range c.Policies() {
			w.walk(Node{member, n.Pipeline, n.Keys, n.Depth + 1, n.Repeat})
		}
	}
}

func (w walker) walkKeys(n Node, c KeyedComposite) {
	for key, member := range c.Keyed() {
		w.walk(Node{member, n.Pipeline, slices.Clip(append(n.Keys, key)), n.Depth + 1, false})
	}
}

// StatusOf combines the statuses of p and of the policies inside it.
func StatusOf(p Policy) (all Status) {
	walk(p, func(n Node) bool {
		if n.Repeat {
			return false
		}
		r, ok := n.Policy.(StatusReporter)
		if _, isPipeline := r.(*Pipeline); !ok || isPipeline {
			return true
		}
		s := r.Status()
		all = Status{Busy: all.Busy || s.Busy, Degraded: all.Degraded || s.Degraded}
		_, hasKeys := r.(KeyedComposite)
		return !hasKeys // a keyed set has just asked all of its keys
	})
	return all
}

// Status combines the statuses of the pipeline's policies, as [StatusOf] does.
func (p *Pipeline) Status() Status { return StatusOf(p) }

// Relay makes a pass on what from, and the policies inside it, announce, with
// attrs added. A [Composite] whose members change has an Announcer, and calls
// Relay for each new member. One whose members are fixed needs neither.
func (a *Announcer) Relay(from Policy, attrs ...slog.Attr) {
	// Most policies need no walk, and a keyed set comes here for every new key.
	if _, isComposite := from.(Composite); !a.attach(from, attrs) && isComposite {
		walk(from, func(n Node) bool { return !n.Repeat && !a.attach(n.Policy, attrs) })
	}
}

// attach relays from p, and reports true, if p has an Announcer. Such a policy
// relays for its own members.
func (a *Announcer) attach(p Policy, attrs []slog.Attr) bool {
	source, ok := p.(interface{ Announcer() *Announcer })
	if ok && !check.IsNil(p) {
		source.Announcer().add(relay{weak.Make(a), slices.Clone(attrs)})
	}
	return ok
}
