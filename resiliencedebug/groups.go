package resiliencedebug

import (
	"cmp"
	"hash/maphash"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
)

// A group is the policies of one key, or those of a pipeline that are outside
// any keyed set. A balancer is a keyed set whose keys are its endpoints.
type group struct {
	key   string // not yet cleaned
	keyed bool
	set   *keyedSet // the one that has this key, or nil
	nodes []node

	endpoint balance.EndpointSnapshot // zero if the key is not one
	refusal  *settingsError           // of a settings file; only in the pipeline's own group
}

// A keyedSet is where the walk met a keyed set.
type keyedSet struct {
	in        *group
	shared    bool                       // other groups list it too
	endpoints []balance.EndpointSnapshot // of a balancer: those that the walk has yet to reach
}

type node struct {
	policy   resilience.Policy
	pipeline *resilience.Pipeline // the innermost named one around it, or nil
}

// groups returns the pipeline's own group first, and then one for each key.
func (e entry) groups() []*group {
	type place struct {
		group *group
		set   *keyedSet // if the policy is one
	}
	all := []*group{{}}
	path := []place{{group: all[0]}} // path[d] is the composite around depth d
	sets := make(map[resilience.Policy]*keyedSet)
	for n := range resilience.Walk(e.policy) {
		outer := path[n.Depth]
		here := place{group: outer.group}
		if outer.set != nil {
			here.group = &group{key: valueText(n.Keys[len(n.Keys)-1]), keyed: true, set: outer.set, nodes: make([]node, 0, 4)}
			all = append(all, here.group)
			if i := slices.IndexFunc(outer.set.endpoints, func(e balance.EndpointSnapshot) bool { return e.Label == here.group.key }); i >= 0 {
				here.group.endpoint, outer.set.endpoints = outer.set.endpoints[i], outer.set.endpoints[i+1:]
			}
		}
		here.group.add(n)
		if file, ok := n.Policy.(settingsReporter); ok && all[0].refusal == nil {
			if since, err := file.SettingsError(); err != nil {
				all[0].refusal = &settingsError{since.UTC(), cleanLines(err.Error())}
			}
		}
		if _, ok := n.Policy.(resilience.KeyedComposite); ok {
			here.set = &keyedSet{in: here.group}
			if b, ok := n.Policy.(balancer); ok && !n.Repeat {
				here.set.endpoints = b.Snapshot()
			}
			if isPointer(n.Policy) {
				first := cmp.Or(sets[n.Policy], here.set)
				first.shared = first.shared || first.in != here.group
				sets[n.Policy] = first
			}
		}
		path = append(path[:n.Depth+1], here)
	}
	for _, g := range all[1:] { // a set inside one key takes that key as a prefix
		if g.set.in.keyed && !g.set.shared {
			g.key = g.set.in.key + keySeparator + g.key
		}
	}
	return all
}

// add lists a policy once, even if the group has it in several places.
func (g *group) add(n resilience.Node) {
	listed := n.Repeat && isPointer(n.Policy) && slices.ContainsFunc(g.nodes, func(other node) bool { return other.policy == n.Policy })
	if !listed && worthShowing(n.Policy) {
		g.nodes = append(g.nodes, node{n.Policy, n.Pipeline})
	}
}

// isPointer reports whether p has an identity. Only then is == safe, and useful.
func isPointer(p resilience.Policy) bool { return reflect.TypeOf(p).Kind() == reflect.Pointer }

// worthShowing leaves out what only holds other policies, or has not even a type
// of its own to be named by.
func worthShowing(p resilience.Policy) bool {
	switch p.(type) {
	case *resilience.Pipeline, *history, resilience.PolicyFunc:
		return false
	case resilience.Describer, resilience.GaugeReporter:
		return true
	case resilience.Composite:
		return false
	}
	return true
}

// id names a policy of a key to the page and its controls. The key cannot do that
// alone: LogValue may give many keys the same text. It is empty if p cannot be
// compared. With a nil p, it names the key or the pipeline.
func (h *Handler) id(e entry, key string, p resilience.Policy) string {
	if p != nil && !reflect.ValueOf(p).Comparable() {
		return ""
	}
	type identity struct {
		name, key string
		policy    resilience.Policy
	}
	return strconv.FormatUint(maphash.Comparable(h.seed, identity{e.name, key, p}), 36)
}

// groupID stays the same from one refresh to the next, so that a key that the
// reader has unfolded stays so.
func (h *Handler) groupID(e entry, g *group) string {
	ids := []string{g.key}
	for _, n := range g.nodes {
		if isPointer(n.policy) {
			ids = append(ids, h.id(e, g.key, n.policy))
		}
	}
	return h.id(e, strings.Join(ids, " "), nil)
}
