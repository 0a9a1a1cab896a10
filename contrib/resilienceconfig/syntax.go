package resilienceconfig

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// document parses data, which must hold exactly one.
func (d *decoder) document(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		d.add("", "the file is larger than 1 MiB")
		return nil
	}
	text := textOf(data)
	documents, err := parse(text)
	if err != nil {
		documents, err = parse(asYAML11(text))
		for i := range documents {
			restorePairs(&documents[i])
		}
	}
	if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
		d.addAt(syntax.Mark.Line, "", "not valid YAML or JSON: %s%s", describeSyntax(syntax), likelyCause(text))
		return nil
	} else if err != nil {
		d.add("", "not valid YAML or JSON: %v", err)
		return nil
	}
	// A stray "---" makes an empty document.
	documents = slices.DeleteFunc(documents, func(n yaml.Node) bool { return len(n.Content) == 0 || isNull(n.Content[0]) })
	switch len(documents) {
	case 0:
		d.add("", "the file is empty: it must have the key pipelines")
	case 1:
		return documents[0].Content[0]
	default:
		d.addAt(documents[1].Line, "", "a second document: the file must have only one")
	}
	return nil
}

// textOf returns data as UTF-8, which it is already unless it has the byte order
// mark of UTF-16.
func textOf(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // neither of them fails
	return text
}

func parse(text []byte) (documents []yaml.Node, err error) {
	err = yaml.Load(text, &documents, yaml.WithAllDocuments(), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	return documents, err
}

var (
	versionDirective = regexp.MustCompile(`(?m)^%YAML[ \t]+1\.\d+`)
	// An escaped backslash matches too, so that its second half starts no pair.
	surrogatePair = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)
	hiddenPair    = regexp.MustCompile(`(` + hiddenBackslash + `u[[:xdigit:]]{4}){2}`)
)

// hiddenBackslash is a noncharacter, which Unicode reserves for a program's own use.
const hiddenBackslash = "\ufdd0"

// asYAML11 respells, on the same lines, what YAML 1.2 and JSON allow and the parser
// refuses. It only hides surrogate pairs, since their meaning depends on the quotes.
func asYAML11(text []byte) []byte {
	text = versionDirective.ReplaceAllLiteral(text, []byte("%YAML 1.1"))
	return surrogatePair.ReplaceAllFunc(text, func(escapes []byte) []byte {
		return bytes.ReplaceAll(escapes, []byte(`\u`), []byte(hiddenBackslash+"u"))
	})
}

// restorePairs decodes the pairs that asYAML11 hid in double quotes. Elsewhere a
// backslash stands for itself, so it puts them back as they were written.
func restorePairs(n *yaml.Node) {
	n.Value = hiddenPair.ReplaceAllStringFunc(n.Value, func(hidden string) string {
		var high, low rune
		written := strings.ReplaceAll(hidden, hiddenBackslash, `\`)
		if _, err := fmt.Sscanf(written, `\u%x\u%x`, &high, &low); err != nil || n.Style&yaml.DoubleQuotedStyle == 0 {
			return written
		}
		return string(utf16.DecodeRune(high, low))
	})
	for _, child := range n.Content {
		restorePairs(child)
	}
}

func describeSyntax(e *yaml.LoadError) string {
	if e.ContextMsg == "" || e.ContextMark.Line == 0 {
		return e.Message
	}
	return e.Message + ", " + e.ContextMsg + " that began on line " + strconv.Itoa(e.ContextMark.Line)
}

// suspects are what pasting or saving leaves in a file, and the parser's messages do not name.
var suspects = []struct {
	pattern *regexp.Regexp
	name    string
}{
	{regexp.MustCompile("[\x00\ufffd]"), "bytes that are not UTF-8: save the file as UTF-8"}, // regexp reads those as U+FFFD
	{regexp.MustCompile("\u00a0"), "a no-break space, which must be an ordinary one"},
	{regexp.MustCompile("(?m)^```"), "a Markdown fence"},
	{regexp.MustCompile(`(?m)^[^#\n]*\B/[/*]\s|^[ \t]*/[/*]`), "a comment that must start with #"},
	{regexp.MustCompile(`(?m)^ *\t\s*\w`), "a tab, and YAML must be indented with spaces"},
}

func likelyCause(data []byte) string {
	for _, s := range suspects {
		if at := s.pattern.FindIndex(data); at != nil {
			return fmt.Sprintf(" (line %d has %s)", 1+bytes.Count(data[:at[0]], []byte("\n")), s.name)
		}
	}
	return ""
}
