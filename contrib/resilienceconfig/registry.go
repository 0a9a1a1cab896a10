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

	mu       sync.Mutex // held for a whole reload; calls do not take it
	settings Settings
	inUse    map[string]*live

	refusal atomic.Pointer[refusal] // nil unless the latest reload was refused

	endedLine atomic.Bool // the last good file did
}

// Load reads the YAML or JSON file at path. To follow it, call [Registry.Watch].
func Load(path string, opts ...Option) (*Registry, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	r, err := Parse(data, opts...)
	return r, inFile(path, err)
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
	l, err := r.use(name, false)
	if err != nil {
		return nil, err
	}
	return l.wrapped, nil
}

// Template is [Registry.Pipeline] for a pipeline with the setting keyed.
func (r *Registry) Template(name string) (*Template, error) {
	l, err := r.use(name, true)
	if err != nil {
		return nil, err
	}
	return &Template{l}, nil
}

func (r *Registry) use(name string, template bool) (*live, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, ok := r.settings.Pipelines[name]
	switch {
	case !ok:
		names := slices.Sorted(maps.Keys(r.settings.Pipelines))
		return nil, &Error{Path: pipelinePath(name), Message: "is missing; the settings have " + quote(strings.Join(names, ", "), 200)}
	case template && p.Keyed == nil:
		return nil, &Error{Path: pipelinePath(name), Message: "is asked for as a template, so it must have keyed: {}"}
	case !template && p.Keyed != nil:
		return nil, &Error{Path: pipelinePath(name), Message: "has keyed, so it must be asked for with Registry.Template"}
	}
	if r.inUse[name] == nil {
		l, err := r.newLive(name, p)
		if err != nil {
			return nil, err
		}
		r.inUse[name] = l
	}
	return r.inUse[name], nil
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

// settle records how a reload ended. With nil errors, it was applied.
func (r *Registry) settle(full, discreet error) {
	if full == nil {
		r.refusal.Store(nil)
		return
	}
	first := cmp.Or(r.refusal.Load(), &refusal{since: time.Now()})
	r.refusal.Store(&refusal{first.since, full, cmp.Or(discreet, full)})
}
