package resilienceconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxFaults bounds the length of an error.
const maxFaults = 100

// An Error is one fault in the settings. The errors of this package join one for
// each, in the order of their lines, up to 100.
type Error struct {
	// Line counts from 1. It is 0 if the fault has no place in a file.
	Line int
	// Path is the key, such as "pipelines.payments.timeout", or empty.
	Path string
	// Message says what is wrong, and what is allowed.
	Message string
}

func (e *Error) Error() string {
	s := "resilienceconfig: "
	if e.Line > 0 {
		s += "line " + strconv.Itoa(e.Line) + ": "
	}
	if e.Path != "" {
		s += e.Path + ": "
	}
	return s + e.Message
}

// faults collects what is wrong with one set of settings.
type faults struct {
	lines   map[string]int  // of the keys that the file has, by path; nil without a file
	tainted map[string]bool // the paths with a fault at or below them
	found   []fault
}

// A fault is an Error in two wordings. The discreet one quotes no text from the
// file, where a secret may have been pasted by mistake.
type fault struct{ full, discreet Error }

// fileText is an argument of a message that the discreet wording leaves out.
type fileText string

// add notes a fault at the line of path.
func (f *faults) add(path, format string, args ...any) { f.addAt(f.lines[path], path, format, args...) }

func (f *faults) addAt(line int, path, format string, args ...any) {
	if f.tainted == nil {
		f.tainted = make(map[string]bool)
	}
	f.tainted[path] = true
	for i, r := range path {
		if r == '.' {
			f.tainted[path[:i]] = true
		}
	}
	full := fmt.Sprintf(format, args...)
	for i, arg := range args {
		if _, ok := arg.(fileText); ok {
			args[i] = `"..."`
		}
	}
	f.found = append(f.found, fault{Error{line, path, full}, Error{line, path, fmt.Sprintf(format, args...)}})
}

// errs joins the faults, in each wording. Both are nil if there are none.
func (f *faults) errs() (full, discreet error) {
	slices.SortStableFunc(f.found, func(a, b fault) int { return cmp.Compare(a.full.Line, b.full.Line) })
	var fulls, discreets []error
	for _, e := range f.found[:min(len(f.found), maxFaults)] {
		fulls, discreets = append(fulls, &e.full), append(discreets, &e.discreet)
	}
	if n := len(f.found) - maxFaults; n > 0 {
		more := &Error{Message: fmt.Sprintf("and %d more faults", n)}
		fulls, discreets = append(fulls, more), append(discreets, more)
	}
	return errors.Join(fulls...), errors.Join(discreets...)
}

// join adds key to a path. It quotes a key that could be misread, so no two keys
// have one path.
func join(path, key string) string {
	unusual := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' }
	if key == "" || len(key) > maxScalarBytes || strings.ContainsFunc(key, unusual) {
		key = quote(key, maxScalarBytes)
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

func pipelinePath(name string) string { return join("pipelines", name) }

// quote makes a user's text safe to print, and cuts it at limit characters.
func quote(text string, limit int) string {
	for i := range text {
		if limit--; limit < 0 {
			return strconv.Quote(text[:i]) + "..."
		}
	}
	return strconv.Quote(text)
}
