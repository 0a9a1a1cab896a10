package resilienceconfig

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/keyed"
)

// String lists each pipeline's policies in the order in which they run, with the
// defaults filled in. It is for people, and may change between releases.
func (s Settings) String() string {
	var b strings.Builder
	line := func(key string, attrs ...slog.Attr) {
		fmt.Fprintf(&b, "  %-16s%s\n", key, format(attrs))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Pipelines)) {
		p := s.Pipelines[name]
		fmt.Fprintln(&b, join("", name))
		if p.Keyed != nil {
			line("keyed", keyed.New(func(string) resilience.Policy { return nil }, p.Keyed.options()...).Describe().Settings...)
		}
		if p.DeadlineFloor != nil {
			line("deadline_floor", slog.Duration("deadline_floor", *p.DeadlineFloor))
		}
		for _, section := range new(config).plan(name, p).sections {
			attrs := section.local().(resilience.Describer).Describe().Settings
			if section.key == "retry" {
				attrs = append(attrs, p.Retry.describeBackoff())
			}
			if section.shared {
				attrs = append(attrs, slog.Bool("shared", true))
			}
			line(section.key, attrs...)
		}
	}
	return b.String()
}

func format(attrs []slog.Attr) string {
	words := make([]string, len(attrs))
	for i, a := range attrs {
		if words[i] = a.Key + ": " + a.Value.String(); a.Value.Kind() == slog.KindGroup {
			words[i] = a.Key + ": {" + format(a.Value.Group()) + "}"
		}
	}
	return strings.Join(words, ", ")
}

// describeBackoff says what a retry cannot, since to it a backoff is a function.
func (s *Retry) describeBackoff() slog.Attr {
	switch {
	case s.Backoff != nil:
		return slog.Group("backoff", "base", s.Backoff.Base, "limit", s.Backoff.Limit)
	case s.ConstantBackoff != nil:
		return slog.Duration("constant_backoff", *s.ConstantBackoff)
	}
	return slog.Group("backoff", "base", 100*time.Millisecond, "limit", 5*time.Second) // retry's documented default
}

// A setting is a key of a pipeline that is set. A section has no value.
type setting struct{ path, value string }

func (s setting) String() string { return strings.TrimSuffix(s.path+": "+s.value, ": ") }

// flatten lists what is set in the struct v, in the order of its fields.
func flatten(v reflect.Value, path string) (all []setting) {
	for i, f := range fieldsOf(v.Type()) {
		if v.Field(i).IsZero() && !f.is("required") {
			continue
		}
		at := join(path, f.key)
		if value := reflect.Indirect(v.Field(i)); value.Kind() == reflect.Struct {
			all = append(append(all, setting{path: at}), flatten(value, at)...)
		} else {
			all = append(all, setting{at, fmt.Sprint(value)})
		}
	}
	return all
}

// differences words each one as "+added", "-removed" or "changed: old -> new".
// It also reports whether any is a removal.
func differences(before, after Pipeline) (all []string, drops bool) {
	old := flatten(reflect.ValueOf(before), "")
	for _, s := range flatten(reflect.ValueOf(after), "") {
		i := slices.IndexFunc(old, func(o setting) bool { return o.path == s.path })
		if i < 0 {
			all = append(all, "+"+s.String())
			continue
		}
		if old[i] != s {
			all = append(all, old[i].String()+" -> "+s.value)
		}
		old = slices.Delete(old, i, i+1)
	}
	for _, s := range old {
		all = append(all, "-"+s.String())
	}
	return all, len(old) > 0
}
