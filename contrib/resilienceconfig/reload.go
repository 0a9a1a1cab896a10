package resilienceconfig

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/resilience/resilience"
)

const (
	// EventChanged reports that a reload added, changed or removed a pipeline.
	// Its attribute changes reads like "timeout: 2s -> 1s; +retry; -hedge". A
	// pipeline that is in use also sends it to its observers.
	EventChanged = "config.changed"
	// EventRejected is logged when a reload is refused, with the error.
	EventRejected = "config.rejected"
)

// Reload replaces the settings with those in data, and logs what changed. If it
// returns an error, nothing has changed.
//
// A policy that stays keeps its state, in every instance of a template. One that
// is added, or becomes shared or local, starts afresh. A call that has begun
// keeps its timeouts and its list of policies. A pipeline that the program has
// asked for cannot be removed, nor gain or lose the setting keyed. Nor can one
// that an [Option] names be removed.
func (r *Registry) Reload(data []byte) error {
	err := r.reload(decode(data))
	if err == nil {
		r.endedLine.Store(endsLine(data))
	}
	return err
}

// Apply is [Registry.Reload] for settings that come from elsewhere. It copies them.
func (r *Registry) Apply(s Settings) error { return r.reload(s.clone(), new(faults)) }

// A notice is what a reload did to one pipeline.
type notice struct {
	name    string
	live    *live // nil unless it is in use
	message string
	changes []string
}

func (r *Registry) reload(s Settings, f *faults) error {
	f.validate(s, &r.config)
	notices, err := r.replace(s, f)
	if err != nil {
		r.logRejected(err)
	}
	for _, n := range notices {
		if n.live != nil {
			for _, i := range n.live.instances() {
				i.keepUp()
			}
		}
		r.publish(n)
	}
	return err
}

func (r *Registry) replace(s Settings, f *faults) (notices []notice, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkNeeded(s, f)
	err, discreet := f.errs()
	defer func() { r.settle(err, discreet) }()
	if err != nil {
		return nil, err
	}

	notices = r.compare(s)
	plans := make(map[*live]*plan)
	var changes []change
	for _, n := range notices {
		if n.live == nil {
			continue
		}
		p := r.plan(n.name, s.Pipelines[n.name])
		p.revision = n.live.plan.Load().revision + 1
		prepared, err := n.live.prepare(p)
		if err != nil {
			return nil, err
		}
		plans[n.live], changes = p, append(changes, prepared...)
	}
	if err := applyAll(changes); err != nil {
		return nil, err
	}
	for l, p := range plans {
		l.adopt(p)
	}
	r.settings = s
	return notices, nil
}

// checkNeeded notes what the program needs and s lacks.
func (r *Registry) checkNeeded(s Settings, f *faults) {
	if s.Pipelines == nil { // unreadable, which has been noted
		return
	}
	for _, name := range r.named {
		if _, ok := s.Pipelines[name]; !ok && r.inUse[name] == nil {
			f.addAt(f.lines["pipelines"], pipelinePath(name), "is missing, and the program has options for it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.inUse)) {
		path, template := pipelinePath(name), r.inUse[name].keys != nil
		switch p, ok := s.Pipelines[name]; {
		case !ok:
			f.addAt(f.lines["pipelines"], path, "is missing, and the program uses it; to remove all of its policies, write {}")
		case template && p.Keyed == nil:
			f.add(path, "must have keyed, since the program uses it as a template")
		case !template && p.Keyed != nil:
			f.add(join(path, "keyed"), "must be left out, since the program uses this pipeline without a key")
		}
	}
}

// compare lists the pipelines in which s differs from the settings in force.
func (r *Registry) compare(s Settings) (notices []notice) {
	both := make(map[string]Pipeline)
	maps.Copy(both, r.settings.Pipelines)
	maps.Copy(both, s.Pipelines)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		before, was := r.settings.Pipelines[name]
		after, is := s.Pipelines[name]
		n := notice{name, r.inUse[name], "settings changed", differences(before, after)}
		switch {
		case !was:
			n.message = "pipeline added"
		case !is:
			n.message = "pipeline removed"
		case len(n.changes) == 0:
			continue
		}
		notices = append(notices, n)
	}
	return notices
}

func (r *Registry) publish(n notice) {
	changes := slog.String("changes", strings.Join(n.changes, "; "))
	if n.live != nil {
		n.live.named.Announcer().Announce(resilience.Event{
			Name: EventChanged, Level: slog.LevelInfo, Message: n.message, Attrs: []slog.Attr{changes},
		})
	}
	if n.live == nil || r.logger == nil { // otherwise the pipeline has just logged it
		cmp.Or(r.logger, slog.Default()).Info(n.message, "event", EventChanged, "pipeline", n.name, changes)
	}
}

func (r *Registry) logRejected(err error) {
	cmp.Or(r.logger, slog.Default()).Error("settings refused, and the last good ones stay", "event", EventRejected, "error", err)
}
