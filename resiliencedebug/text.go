package resiliencedebug

import (
	"context"
	"encoding/json"
	"fmt"
	"go/token"
	"io"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/retry"
)

const (
	maxText      = 200 // characters
	maxLines     = 5
	maxFields    = 32
	keySeparator = " / " // between the keys of nested sets
)

// clean cuts s short and spells out what is not printable, such as a character
// that reverses the text after it. Escaping for HTML is the template's job.
func clean(s string) string {
	var b strings.Builder
	b.Grow(min(len(s), maxText))
	for n := 0; s != ""; n++ {
		if n == maxText {
			return b.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// cleanLines is clean for the first few lines of s.
func cleanLines(s string) string {
	lines := strings.Split(s, "\n")
	if more := len(lines) - maxLines; more > 0 {
		lines = append(lines[:maxLines], "and "+quantity(more, "more line"))
	}
	for i := range lines {
		lines[i] = clean(lines[i])
	}
	return strings.Join(lines, "\n")
}

// valueText is v as a log would show it, except that an error shows only its type.
func valueText(v slog.Value) string {
	switch v = v.Resolve(); v.Kind() {
	case slog.KindDuration:
		return durationText(v.Duration())
	case slog.KindTime:
		return v.Time().UTC().Format(time.RFC3339)
	case slog.KindGroup:
		var words []string
		for _, a := range v.Group() {
			words = append(words, a.Key+"="+valueText(a.Value))
		}
		return strings.Join(words, " ")
	case slog.KindAny:
		if err, ok := v.Any().(error); ok {
			return errorType(err)
		}
	default:
	}
	return v.String()
}

// durationText keeps about three digits, and drops the zeros of "1h0m0s".
func durationText(d time.Duration) string {
	unit := time.Duration(1)
	for unit < time.Second && d.Abs()/unit >= 1000 {
		unit *= 10
	}
	if d.Abs() >= time.Minute {
		unit = time.Second
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(unit).String())
}

// A field is a named value, as text.
type field struct {
	Name, Value string
	literal     bool // Value is a JSON number or boolean
}

// fields are in the order that the policy gave. In JSON they are an object.
type fields []field

func fieldsOf(attrs []slog.Attr) fields {
	all := make(fields, min(len(attrs), maxFields))
	for i := range all {
		v := attrs[i].Value.Resolve()
		all[i] = field{Name: clean(attrs[i].Key), Value: clean(valueText(v))}
		switch v.Kind() {
		case slog.KindBool, slog.KindInt64, slog.KindUint64:
			all[i].literal = true
		case slog.KindFloat64:
			if f := v.Float64(); check.Finite(f) {
				all[i].literal = true
				if f != math.Trunc(f) {
					all[i].Value = strconv.FormatFloat(f, 'g', 4, 64)
				}
			}
		default:
		}
	}
	return all
}

// MarshalJSON implements [json.Marshaler].
func (fs fields) MarshalJSON() ([]byte, error) {
	object := make(map[string]any, len(fs))
	for _, f := range fs {
		name := f.Name
		for n := 2; object[name] != nil; n++ {
			name = f.Name + "_" + strconv.Itoa(n)
		}
		if object[name] = f.Value; f.literal {
			object[name] = json.RawMessage(f.Value)
		}
	}
	return json.Marshal(object)
}

// errorType names err and its causes, as in "*net.OpError › connection refused",
// without using a message that could hold a secret.
func errorType(err error) string {
	const maxNames, maxErrors = 4, 32
	var names []string
	var innermost error
	for todo, n := []error{err}, 0; len(todo) > 0 && len(names) < maxNames && n < maxErrors; n++ {
		if err, todo = todo[0], todo[1:]; check.IsNil(err) {
			continue
		}
		if name := ownType(err); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
		innermost, todo = err, slices.Concat(causes(err), todo)
	}
	if names == nil && innermost != nil {
		names = append(names, fmt.Sprintf("%T", innermost))
	}
	return clean(strings.Join(names, " › "))
}

// ownType is empty for an unexported type, which would tell the reader nothing.
//
//nolint:errorlint // errorType does the unwrapping
func ownType(err error) string {
	switch e := err.(type) {
	case *retry.Error: // why it gave up is in its event, and would split one cause into several
		return ""
	case interface{ ErrorType() string }:
		return e.ErrorType()
	case syscall.Errno: // its message is the system's, and constant
		return e.Error()
	}
	switch err {
	case context.Canceled:
		return "canceled"
	case context.DeadlineExceeded:
		return "deadline_exceeded"
	case io.EOF, io.ErrUnexpectedEOF:
		return err.Error()
	}
	name := reflect.TypeOf(err).String()
	if _, local, _ := strings.Cut(name, "."); token.IsExported(local) {
		return name
	}
	return ""
}

// causes returns what err wraps.
func causes(err error) []error {
	switch e := err.(type) { //nolint:errorlint // this is the walk
	case interface{ Unwrap() error }:
		return []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return nil
}

// number writes a count with commas between thousands.
func number[N int | int64](n N) string {
	s := strconv.FormatInt(int64(n), 10)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// quantity writes "1 call" or "2 calls".
func quantity[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}
