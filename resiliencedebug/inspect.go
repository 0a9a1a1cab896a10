package resiliencedebug

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
)

const (
	listedKeys   = 20
	listedErrors = 3
)

// An inspector reads one entry for one request.
type inspector struct {
	handler *Handler
	entry
	now   time.Time
	query string   // in lower case
	keep  []string // keys that the reader has unfolded, to list even if they are not the worst
}

func (in inspector) pipeline() pipelineView {
	traffic := in.history.traffic.report(in.now)
	groups := in.groups()
	own := in.examine(groups[0], in.history.keys.get(""))
	v := pipelineView{
		Name: clean(in.name), ID: in.handler.id(in.entry, "", nil), refusal: own.refusal,
		Streams: traffic.streams, Calls: chartOf(traffic), Errors: append([]errorCount{}, traffic.errors[:min(len(traffic.errors), listedErrors)]...),
		Policies: in.policies(own), Events: append([]eventView{}, in.history.events.report()...),
	}
	keys := in.rank(groups[1:])
	if len(keys) > 0 {
		v.Keys = in.list(keys)
	}
	v.diagnose(in, traffic, own, keys)
	return v
}

// rank examines every key, and puts the worst first.
func (in inspector) rank(groups []*group) []*condition {
	uses := make(map[string]int, len(groups))
	for _, g := range groups {
		uses[g.key]++
	}
	keys := make([]*condition, len(groups))
	for i, g := range groups {
		var record keyRecord
		if uses[g.key] == 1 { // events cannot tell apart keys that read the same
			record = in.history.keys.get(clean(g.key))
		}
		keys[i] = in.examine(g, record)
	}
	slices.SortFunc(keys, func(a, b *condition) int {
		worse := cmp.Or(int(b.health-a.health), int(b.grave-a.grave), cmp.Compare(b.setbacks, a.setbacks))
		if len(keys) > listedKeys { // a list that is shown whole would only be shuffled by these
			worse = cmp.Or(worse, cmp.Compare(b.endpoint.FailureRate, a.endpoint.FailureRate), cmp.Compare(b.endpoint.Latency, a.endpoint.Latency))
		}
		return cmp.Or(worse, strings.Compare(a.key, b.key))
	})
	return keys
}

func (in inspector) list(keys []*condition) *keysView {
	v := &keysView{Total: len(keys), Listed: []keyView{}}
	for _, c := range keys {
		if c.health.Troubled() {
			v.Troubled++
		}
		if c.endpoint.State != "" {
			v.Endpoints++
		}
		if !contains(c.key, in.query) {
			continue
		}
		kept := len(in.keep) > 0 && len(v.Listed) < 2*listedKeys && slices.Contains(in.keep, clean(c.key))
		if v.Matching++; v.Matching <= listedKeys || kept {
			v.Listed = append(v.Listed, keyView{
				Key: clean(c.key), ID: in.handler.groupID(in.entry, c.group), Health: c.health, Since: c.since,
				Summary: strings.Join(c.notes, " "), Policies: in.policies(c), Endpoint: endpointView(c.endpoint),
			})
		}
	}
	return v
}

func (in inspector) policies(g *condition) []policyView {
	views := make([]policyView, len(g.nodes))
	for i, n := range g.nodes {
		v := describe(n.policy)
		if n.pipeline != nil && n.pipeline.Name() != in.name && !g.keyed {
			v.Pipeline = clean(n.pipeline.Name())
		}
		if f := in.find(n.policy, g.record); f.status != "" {
			v.Health, v.Status = f.health, f.status
		}
		if m, ok := n.policy.(fleetMember); ok {
			v.Fleet, v.StoreLost = true, !m.StoreReachable()
		}
		if in.handler.audit != nil {
			for _, c := range controlsOf(n.policy) {
				v.Controls = append(v.Controls, c.action)
			}
			if v.Controls != nil {
				v.Target = in.handler.id(in.entry, g.key, n.policy)
			}
		}
		views[i] = v
	}
	return views
}

// describe reads what a policy says of itself.
func describe(p resilience.Policy) policyView {
	var d resilience.Description
	if describer, ok := p.(resilience.Describer); ok {
		d = describer.Describe()
	}
	kind := cmp.Or(d.Kind, strings.TrimPrefix(fmt.Sprintf("%T", p), "*"))
	var state []slog.Attr
	if reporter, ok := p.(resilience.GaugeReporter); ok {
		for _, g := range reporter.Gauges() {
			if g.Name == circuit.GaugeState || g.Name == chaos.GaugeEnabled || g.Name == balance.GaugeEndpoints { // shown in other ways
				continue
			}
			name := strings.TrimPrefix(g.Name, kind+".")
			if len(g.Attrs) > 0 {
				name += " " + valueText(slog.GroupValue(g.Attrs...))
			}
			state = append(state, slog.Int64(name, g.Value))
		}
	}
	return policyView{Kind: clean(kind), Settings: fieldsOf(d.Settings), State: fieldsOf(append(state, d.State...))}
}
