package resiliencedebug

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/resilience/resilience/balance"
)

// A view is all that the page shows. The template and the JSON are both made
// from it. Its text has been through clean.
type view struct {
	Time      time.Time      `json:"time"`
	Controls  bool           `json:"controls"`
	Query     string         `json:"query,omitempty"`
	Pipelines []pipelineView `json:"pipelines"` // the worst first

	SettingsErrors []settingsError `json:"settings_errors,omitempty"` // one for each file
}

// A settingsError says why the latest version of a settings file was refused.
type settingsError struct {
	Since time.Time `json:"since"`
	Cause string    `json:"cause"`
}

type pipelineView struct {
	Name      string    `json:"name"`
	Health    health    `json:"health"`
	Since     time.Time `json:"since,omitzero"`
	Recovered time.Time `json:"recovered,omitzero"` // when its trouble ended, if that was lately
	Rehearsal bool      `json:"rehearsal"`
	Summary   string    `json:"summary"` // how its calls are faring
	Actions   []string  `json:"actions"` // what is being done, the gravest first

	Streams  int64        `json:"open_streams"`
	Errors   []errorCount `json:"errors"`
	Calls    chartView    `json:"calls"`
	Policies []policyView `json:"policies"`
	Keys     *keysView    `json:"keys,omitempty"`
	Events   []eventView  `json:"events"`

	ID      string `json:"-"`
	refusal *settingsError
}

type errorCount struct {
	Type  string `json:"type"`
	Calls int64  `json:"calls"`
}

type policyView struct {
	Kind      string   `json:"kind"`
	Pipeline  string   `json:"pipeline,omitempty"` // the named one that it is nested in
	Health    health   `json:"health,omitzero"`
	Status    string   `json:"status,omitempty"` // a word or two, such as "forced open"
	Settings  fields   `json:"settings"`
	State     fields   `json:"state"`
	Target    string   `json:"target,omitempty"`     // names the policy to a control
	Controls  []string `json:"controls,omitempty"`   // the actions that it takes
	Fleet     bool     `json:"fleet,omitempty"`      // it is shared with other processes
	StoreLost bool     `json:"store_lost,omitempty"` // but cannot reach them now
}

type keysView struct {
	Total     int       `json:"total"`
	Troubled  int       `json:"troubled"`
	Matching  int       `json:"matching"`
	Endpoints int       `json:"endpoints,omitempty"` // how many of Total are a balancer's
	Listed    []keyView `json:"listed"`              // the worst that match the query
}

type keyView struct {
	Key      string       `json:"key"`
	Health   health       `json:"health"`
	Since    time.Time    `json:"since,omitzero"`
	Summary  string       `json:"summary,omitempty"`
	Policies []policyView `json:"policies"`
	Endpoint endpointView `json:"endpoint,omitzero"`

	ID string `json:"-"`
}

// An endpointView is a [balance.EndpointSnapshot], with names for JSON.
type endpointView struct {
	Label       string        `json:"-"`
	State       balance.State `json:"state"`
	Share       float64       `json:"share"`
	Latency     time.Duration `json:"latency_ns"`
	FailureRate float64       `json:"failure_rate"`
	InFlight    int           `json:"in_flight"`
}

// Noun is what the page calls one of the keys.
func (k *keysView) Noun() string {
	if k.Endpoints == k.Total {
		return "endpoint"
	}
	return "key"
}

// An eventView is an event, or a run of like ones with the attributes of the last.
type eventView struct {
	Name    string     `json:"name"`
	Level   slog.Level `json:"level"`
	Message string     `json:"message"`
	Key     string     `json:"key,omitempty"`
	Error   string     `json:"error_type,omitempty"`
	Attrs   fields     `json:"attrs"`
	Count   int64      `json:"count"`
	First   time.Time  `json:"first"`
	Last    time.Time  `json:"last"`

	AtEndpoint bool `json:"-"` // Key ends with the label of one
}

// A health is higher the more it needs attention.
type health int

const (
	idle health = iota
	healthy
	degraded
	failing
)

func (h health) String() string { return [...]string{"idle", "healthy", "degraded", "failing"}[h] }

// MarshalText implements [encoding.TextMarshaler].
func (h health) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Troubled is exported for the template.
func (h health) Troubled() bool { return h >= degraded }

// Troubled returns the pipelines that need attention.
func (v *view) Troubled() []pipelineView {
	return slices.DeleteFunc(slices.Clone(v.Pipelines), func(p pipelineView) bool { return !p.Health.Troubled() })
}

// Recovered returns the pipelines that needed attention a short while ago.
func (v *view) Recovered() []pipelineView {
	return slices.DeleteFunc(slices.Clone(v.Pipelines), func(p pipelineView) bool { return p.Recovered.IsZero() })
}

// OnlyRehearsing reports whether none of the trouble is real.
func (v *view) OnlyRehearsing() bool {
	return !slices.ContainsFunc(v.Troubled(), func(p pipelineView) bool { return !p.Rehearsal })
}

func (h *Handler) view(query string, keep []string) *view {
	v := &view{Time: time.Now().UTC(), Controls: h.audit != nil, Query: query, Pipelines: []pipelineView{}}
	query = strings.ToLower(query)
	for _, e := range h.all() {
		in := inspector{handler: h, entry: e, now: v.Time, query: query, keep: keep[:min(len(keep), listedKeys)]}
		if contains(e.name, query) {
			in.query = "" // all its keys match
		}
		p := in.pipeline()
		if in.query == "" || p.Keys != nil && p.Keys.Matching > 0 {
			v.Pipelines = append(v.Pipelines, p)
		}
		if p.refusal != nil && !slices.Contains(v.SettingsErrors, *p.refusal) {
			v.SettingsErrors = append(v.SettingsErrors, *p.refusal)
		}
	}
	slices.SortFunc(v.SettingsErrors, func(a, b settingsError) int { return a.Since.Compare(b.Since) })
	slices.SortFunc(v.Pipelines, func(a, b pipelineView) int {
		if a.Health == b.Health && a.Health.Troubled() && a.Rehearsal != b.Rehearsal { // real trouble comes first
			if a.Rehearsal {
				return 1
			}
			return -1
		}
		return cmp.Or(cmp.Compare(b.Health, a.Health), b.Recovered.Compare(a.Recovered), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return v
}

func contains(s, lowerQuery string) bool {
	return lowerQuery == "" || strings.Contains(strings.ToLower(s), lowerQuery)
}
