package resilienceconfig

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxNameBytes = 128

// validate notes the faults of s, for a program with the options c.
func (f *faults) validate(s Settings, c *config) {
	f.checkFields(reflect.ValueOf(s), "")
	for _, name := range slices.Sorted(maps.Keys(s.Pipelines)) {
		p, path := s.Pipelines[name], pipelinePath(name)
		if !validName(name) {
			f.add(path, "the name must be 1 to %d bytes of printable text", maxNameBytes)
		}
		f.checkFields(reflect.ValueOf(p), path)
		// The policies have the last word, and alone know which values conflict. A
		// timeout's never do.
		for _, section := range c.plan(name, p).sections {
			if at := join(path, section.key); section.settings != nil && !f.tainted[at] {
				f.checkPolicy(section, at)
			}
		}
	}
}

func validName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

// checkFields applies the tags of the struct v.
func (f *faults) checkFields(v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	has := func(key string) bool {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == key })
		return !v.Field(i).IsZero() || f.tainted[join(path, key)]
	}
	for i, field := range fields {
		at, set, value := join(path, field.key), !v.Field(i).IsZero(), reflect.Indirect(v.Field(i))
		switch {
		case value.Kind() == reflect.Struct:
			f.checkFields(value, at)
		case f.tainted[at] || !value.IsValid():
			continue
		case value.CanInt() || value.CanFloat():
			// Zero stands for the default in a struct, but not in a file.
			given := set || f.lines[at] != 0 || field.is("required") && f.lines == nil
			if given && !field.admits(value) {
				f.add(at, "is %v: must be %s", value, field.allowed())
			}
		}
		if other := field.Tag.Get("needs"); set && other != "" && !has(other) {
			f.add(at, "must be used with %s", other)
		}
		if other := field.Tag.Get("excludes"); set && other != "" && has(other) {
			f.add(at, "must not be used with %s", other)
		}
	}
}

// A badOption is the error of one option that a policy refused.
type badOption interface {
	error
	// BadOption returns the parts of "WithWindow(0s): must be above 0".
	BadOption() (option, value, want string)
}

func (f *faults) checkPolicy(s section, path string) {
	if s.shared && s.share == nil {
		f.add(join(path, "shared"), "must be false, since the program has no source of shared policies for it")
	}
	all := []error{s.local().(interface{ Err() error }).Err()}
	if joined := (interface{ Unwrap() []error })(nil); errors.As(all[0], &joined) {
		all = joined.Unwrap()
	}
	for _, err := range all {
		if bad, ok := errors.AsType[badOption](err); ok {
			option, value, want := bad.BadOption()
			key := s.keyOf(option)
			f.addAt(cmp.Or(f.lines[join(path, key)], f.lines[path]), path, "%s(%s): must be %s", key, value, want)
		} else if err != nil {
			f.add(path, "%v", err)
		}
	}
}

// keyOf returns the key that stands for an option, or else the option's name.
func (s section) keyOf(option string) string {
	for _, f := range fieldsOf(reflect.TypeOf(s.settings).Elem()) {
		if "With"+f.Name == option {
			return f.key
		}
	}
	return option
}
