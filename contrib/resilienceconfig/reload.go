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
	drops   bool // one of the changes removes a setting
}

func (r *Registry) reload(s Settings, f *faults) error {
	f.validate(s, &r.config)
	notices, err := r.replace(s, f)
	if err != nil {
		_, discreet := f.errs()
		r.refuse(err, discreet)
		return err
	}
	r.refusal.Store(nil)
	for _, n := range notices {
		if n.live != nil {
			n.live.finishReload()
		}
		r.publish(n)
	}
	return nil
}

// replace puts s in force. It prepares the changes with no lock held, so the
// program may meanwhile ask for a pipeline, or reload. Hence the second review.
func (r *Registry) replace(s Settings, f *faults) ([]notice, error) {
	plans := make(map[*live]*plan)
	r.mu.Lock()
	notices, err := r.review(s, f, plans)
	r.mu.Unlock()
	if err != nil {
		return nil, err
	}
	var changes []change
	for l, p := range plans {
		for _, i := range l.instances() {
			c, err := i.prepare(i.lineup.Load(), p)
			if err != nil {
				return nil, err
			}
			changes = append(changes, c)
		}
	}

	r.retuning.Lock()
	defer r.retuning.Unlock()
	err = applyAll(changes, func() (err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if notices, err = r.review(s, f, plans); err == nil {
			r.settings = s
		}
		for l, p := range plans {
			p.revision = l.plan.Load().revision + 1
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for l, p := range plans { // last, or calls would begin to catch up by themselves
		l.plan.Store(p)
	}
	return notices, nil
}

// review returns what s would change, or its faults. It adds to plans one for each
// changed pipeline that is in use. The caller holds r.mu.
func (r *Registry) review(s Settings, f *faults, plans map[*live]*plan) ([]notice, error) {
	r.checkNeeded(s, f)
	if err, _ := f.errs(); err != nil {
		return nil, err
	}
	notices := r.compare(s)
	for _, n := range notices {
		if n.live != nil && plans[n.live] == nil {
			plans[n.live] = r.plan(n.name, s.Pipelines[n.name])
		}
	}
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
		n := notice{name: name, live: r.inUse[name], message: "settings changed"}
		n.changes, n.drops = differences(before, after)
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
	var pipeline *resilience.Pipeline
	if n.live != nil {
		pipeline = n.live.named.Load()
	}
	if pipeline != nil {
		pipeline.Announcer().Announce(resilience.Event{
			Name: EventChanged, Level: slog.LevelInfo, Message: n.message, Attrs: []slog.Attr{changes},
		})
	}
	if pipeline == nil || r.logger == nil { // otherwise the pipeline has just logged it
		cmp.Or(r.logger, slog.Default()).Info(n.message, "event", EventChanged, "pipeline", n.name, changes)
	}
}

func (r *Registry) logRejected(err error) {
	cmp.Or(r.logger, slog.Default()).Error("settings refused, and the last good ones stay", "event", EventRejected, "error", err)
}
