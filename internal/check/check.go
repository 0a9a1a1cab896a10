// Package check applies functional options and words their errors, so that
// every package reports a bad option the same way.
package check

import (
	"errors"
	"fmt"
	"math"
	"reflect"
)

// Problems collects what is wrong with one constructor's arguments.
// A package keeps one in its config.
type Problems struct{ found []optionError }

// An optionError is one bad argument or option.
type optionError struct{ pkg, call, value, want string }

func (e *optionError) Error() string {
	return fmt.Sprintf("%s: %s(%s): must be %s", e.pkg, e.call, e.value, e.want)
}

// BadOption gives the error's parts to code that words it anew, as the settings
// loader does. That is in another module, so the signature must not change.
func (e *optionError) BadOption() (option, value, want string) { return e.call, e.value, e.want }

// Require notes a problem unless ok. The call is written as the user wrote
// it, and want completes the sentence "must be ...".
func Require[V any](p *Problems, ok bool, call string, value V, want string) {
	if !ok {
		p.found = append(p.found, optionError{call: call, value: fmt.Sprint(value), want: want})
	}
}

// NotNil notes a problem if value is nil, and reports whether it is usable.
func NotNil[V any](p *Problems, call string, value V) bool {
	ok := !IsNil(value)
	Require(p, ok, call, "nil", "non-nil")
	return ok
}

// Err joins the problems, each prefixed with pkg. It is nil if there are none.
func Err(pkg string, p *Problems) error {
	all := make([]error, len(p.found))
	for i, problem := range p.found {
		problem.pkg = pkg
		all[i] = &problem
	}
	return errors.Join(all...)
}

// Apply runs the options on c, skipping nil ones.
func Apply[C any, O ~func(*C)](c *C, opts []O) {
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
}

// Finite reports whether f is neither NaN nor an infinity.
func Finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// IsNil reports whether v is nil, or an interface around a nil pointer or func.
func IsNil[V any](v V) bool {
	r := reflect.ValueOf(v)
	return !r.IsValid() || (r.Kind() == reflect.Pointer || r.Kind() == reflect.Func) && r.IsNil()
}
