package resilienceconfig

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"
	"time"
)

// formatVersion is the newest version of the format that this release reads.
const formatVersion = 1

var durationType = reflect.TypeFor[time.Duration]()

// A field is one key of a settings struct, as its tags describe it. Decoding,
// validation and the schema all work from these, so a key is declared once.
type field struct {
	reflect.StructField
	key string
}

// knownFields saves a file of many pipelines from listing the same fields for each.
var knownFields sync.Map // of reflect.Type to []field

func fieldsOf(t reflect.Type) (fields []field) {
	if known, ok := knownFields.Load(t); ok {
		return known.([]field)
	}
	for f := range t.Fields() {
		fields = append(fields, field{f, strings.TrimSuffix(f.Tag.Get("yaml"), ",omitempty")})
	}
	knownFields.Store(t, fields)
	return fields
}

func (f field) is(what string) bool { return strings.Contains(f.Tag.Get("is"), what) }

// valueType is the field's type without the pointer that makes it optional.
func (f field) valueType() reflect.Type {
	if f.Type.Kind() == reflect.Pointer {
		return f.Type.Elem()
	}
	return f.Type
}

// allowed completes the sentence "must be ...".
func (f field) allowed() string {
	bound := " of 0 or more"
	if f.is("positive") {
		bound = " above 0"
	}
	switch t := f.valueType(); {
	case f.is("version"):
		return fmt.Sprintf("%d, the only version of the format that this release reads", formatVersion)
	case f.is("share"):
		return "a number above 0 and at most 1, such as 0.5"
	case t == durationType:
		return "a duration" + bound + " with a unit (ms, s, m or h), such as 250ms"
	case t.Kind() == reflect.Int:
		return "a whole number" + bound + ", and below 2^31"
	case t.Kind() == reflect.Float64:
		return "a number" + bound
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Map:
		return "a mapping of names to pipelines"
	default:
		return "a mapping, such as " + exampleOf(t)
	}
}

// exampleOf shows the least that a mapping of type t must hold.
func exampleOf(t reflect.Type) string {
	var required []string
	for _, f := range fieldsOf(t) {
		if f.is("required") {
			required = append(required, f.key+": ...")
		}
	}
	return "{" + strings.Join(required, ", ") + "}"
}

// admits reports whether the number v is in the field's range.
func (f field) admits(v reflect.Value) bool {
	n := v.Convert(reflect.TypeFor[float64]()).Float()
	switch {
	case math.IsInf(n, 0), v.Kind() == reflect.Int && n > math.MaxInt32:
		return false
	case f.is("version"):
		return n == formatVersion
	case f.is("share"):
		return n > 0 && n <= 1
	case f.is("positive"):
		return n > 0
	}
	return n >= 0
}

// clone returns a copy of s that shares no pointer with it.
func (s Settings) clone() Settings {
	pipelines := make(map[string]Pipeline, len(s.Pipelines))
	for name, p := range s.Pipelines {
		unshare(reflect.ValueOf(&p).Elem())
		pipelines[name] = p
	}
	return Settings{s.Version, pipelines}
}

// unshare points each pointer inside v at a copy of its value.
func unshare(v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		for _, f := range v.Fields() {
			unshare(f)
		}
	case v.Kind() == reflect.Pointer && !v.IsNil():
		own := reflect.New(v.Type().Elem())
		own.Elem().Set(v.Elem())
		v.Set(own)
		unshare(own.Elem())
	}
}
