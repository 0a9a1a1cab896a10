package resilienceconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
)

// A Registry holds the settings in force, and the pipelines made from them. It
// is safe for concurrent use.
type Registry struct {
	config

	retuning sync.Mutex // held while policies in use are changed; taken before mu

	mu       sync.Mutex // none of the program's code runs under it
	settings Settings   // replaced, never modified
	inUse    map[string]*live

	refusal   atomic.Pointer[refusal] // nil unless the latest reload was refused
	endedLine atomic.Bool             // the last good file ended with a newline
}

// Load reads the YAML or JSON file at path. To follow it, call [Registry.Watch].
func Load(path string, opts ...Option) (*Registry, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	r, err := Parse(data, opts...)
	if err != nil {
		return nil, fmt.Errorf("%s:\n%w", path, err)
	}
	return r, nil
}

// Parse makes a registry of YAML or JSON. Its error joins an [*Error] for each
// fault in the settings.
func Parse(data []byte, opts ...Option) (*Registry, error) {
	s, f := decode(data)
	r, err := newRegistry(s, f, opts)
	if err == nil {
		r.endedLine.Store(endsLine(data))
	}
	return r, err
}

// New is [Parse] for settings that come from elsewhere. It copies them.
func New(s Settings, opts ...Option) (*Registry, error) {
	return newRegistry(s.clone(), new(faults), opts)
}

func newRegistry(s Settings, f *faults, opts []Option) (*Registry, error) {
	r := &Registry{settings: s, inUse: make(map[string]*live)}
	for _, opt := range opts {
		if opt != nil {
			opt(&r.config)
		}
	}
	f.validate(s, &r.config)
	r.checkNeeded(s, f)
	inSettings, _ := f.errs()
	all := []error{r.err, inSettings}
	for _, name := range append([]string{All}, r.named...) {
		if _, err := r.surround(name); err != nil {
			all = append(all, fmt.Errorf("resilienceconfig: the program's options for %q: %w", name, err))
			break
		}
	}
	if err := errors.Join(all...); err != nil {
		return nil, err
	}
	return r, nil
}

// Pipeline returns the pipeline of that name, the same one each time. It follows
// every reload, and from now on a reload that lacks it is refused.
func (r *Registry) Pipeline(name string) (*resilience.Pipeline, error) {
	_, p, err := r.use(name, false)
	return p, err
}

// Template is [Registry.Pipeline] for a pipeline with the setting keyed.
func (r *Registry) Template(name string) (*Template, error) {
	l, p, err := r.use(name, true)
	if err != nil {
		return nil, err
	}
	return &Template{l, p}, nil
}

// use builds and wraps the pipeline of that name, unless that has been done.
func (r *Registry) use(name string, template bool) (l *live, wrapped *resilience.Pipeline, err error) {
	l, first, err := r.claim(name, template)
	if err != nil {
		return nil, nil, err
	}
	// Making a shared breaker may run a callback that asks for this very pipeline.
	// So only the first to ask makes those here, and others do on their first call.
	if !template && (first || !l.plan.Load().sharesAny()) {
		err = l.single.catchUp()
	}
	if err == nil {
		wrapped, err = l.wrapped()
	}
	if err != nil && first {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.inUse, name)
	}
	return l, wrapped, err
}

// claim puts the pipeline in use, and reports whether it was not before.
func (r *Registry) claim(name string, template bool) (l *live, first bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var problem string
	switch p, ok := r.settings.Pipelines[name]; {
	case !ok:
		names := slices.Sorted(maps.Keys(r.settings.Pipelines))
		problem = "is missing; the settings have " + quote(strings.Join(names, ", "), 200)
	case template && p.Keyed == nil:
		problem = "is asked for as a template, so it must have keyed: {}"
	case !template && p.Keyed != nil:
		problem = "has keyed, so it must be asked for with Registry.Template"
	default:
		if first = r.inUse[name] == nil; first {
			r.inUse[name] = r.newLive(name, p)
		}
		return r.inUse[name], first, nil
	}
	return nil, false, &Error{Path: pipelinePath(name), Message: problem}
}

// Settings returns a copy of the settings in force.
func (r *Registry) Settings() Settings {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings.clone()
}

// Err returns why the latest reload was refused, or nil if it was applied. Alert
// on it: the program is then running on settings that a restart would not load.
func (r *Registry) Err() error {
	if refused := r.refusal.Load(); refused != nil {
		return refused.full
	}
	return nil
}

// A refusal is why the settings in force are not the latest ones.
type refusal struct {
	since          time.Time // of the first of the refusals in a row
	full, discreet error
}

// refuse records and logs why a reload failed. Discreet may be nil if the error
// quotes nothing from the file.
func (r *Registry) refuse(full, discreet error) {
	first := cmp.Or(r.refusal.Load(), &refusal{since: time.Now()})
	r.refusal.Store(&refusal{first.since, full, cmp.Or(discreet, full)})
	r.logRejected(full)
}
