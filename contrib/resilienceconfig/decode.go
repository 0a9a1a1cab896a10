package resilienceconfig

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

const (
	maxFileBytes = 1 << 20
	maxDepth     = 32
	maxKeys      = 100_000
	// No key or value needs more, and aliases could repeat a huge one.
	maxScalarBytes = 256
	maxQuoted      = 40 // characters of a bad value that an error repeats
)

// A decoder fills the settings structs from YAML's tree. The library's own
// decoding would neither give a key's path nor say what is allowed.
type decoder struct {
	*faults
	visited int
}

// decode returns as much of the settings as it could read.
func decode(data []byte) (Settings, *faults) {
	d := decoder{faults: &faults{lines: make(map[string]int)}}
	var s Settings
	if root := d.document(data); root != nil {
		d.lines[""] = root.Line
		d.value(root, reflect.ValueOf(&s).Elem(), "", "a mapping with the key pipelines")
	}
	switch {
	case d.visited > maxKeys:
		return Settings{}, only(0, "", "more than %d keys once aliases are expanded", maxKeys)
	case s.Version > formatVersion: // its other keys may be right for that version
		return Settings{}, only(d.lines["version"], "version", "is %d, and this release reads only version %d of the format", s.Version, formatVersion)
	}
	return s, d.faults
}

// only returns faults that have just this one.
func only(line int, path, format string, args ...any) *faults {
	f := new(faults)
	f.addAt(line, path, format, args...)
	return f
}

// value decodes n into v. Allowed completes the sentence "must be ...".
func (d *decoder) value(n *yaml.Node, v reflect.Value, path, allowed string) {
	n = resolve(n)
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case !strings.HasPrefix(n.ShortTag(), "!!"):
		d.add(path, "has the tag %s: tags are not supported", fileText(quote(n.Tag, maxQuoted)))
	case v.Kind() == reflect.Struct && n.Kind == yaml.MappingNode:
		d.structure(n, v, path)
	case v.Kind() == reflect.Map && n.Kind == yaml.MappingNode:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range d.entries(n, path, 0) {
			p := reflect.New(v.Type().Elem()).Elem()
			d.lines[e.path] = e.line
			d.value(e.value, p, e.path, "a mapping of policies, such as {timeout: 2s}")
			v.SetMapIndex(reflect.ValueOf(e.key), p)
		}
	case n.Kind != yaml.ScalarNode || !setScalar(v, n.Value):
		d.add(path, "is %s: must be %s", describe(n), allowed)
	}
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	for _, e := range d.entries(n, path, 0) {
		d.lines[e.path] = e.line
		if i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.key }); i >= 0 {
			d.value(e.value, v.Field(i), e.path, fields[i].allowed())
		} else if path != "" || e.key != "$schema" && !strings.HasPrefix(e.key, "x-") {
			d.add(e.path, "unknown key: must be one of %s", keysOf(fields))
		}
	}
	for _, f := range fields {
		if at := join(path, f.key); f.is("required") && d.lines[at] == 0 {
			d.addAt(d.lines[path], at, "is missing: must be %s", f.allowed())
		}
	}
}

func keysOf(fields []field) string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return strings.Join(keys, ", ")
}

type entry struct {
	key, path string
	line      int
	value     *yaml.Node
}

// entries lists the keys of the mapping n, followed by those that it merges in
// with "<<" and does not override.
func (d *decoder) entries(n *yaml.Node, path string, depth int) []entry {
	var all, merged []entry
	lines := make(map[string]int)
	for pair := range slices.Chunk(n.Content, 2) {
		if d.visited++; d.visited > maxKeys {
			return nil
		}
		key := resolve(pair[0])
		if key.Kind != yaml.ScalarNode || len(key.Value) > maxScalarBytes {
			d.addAt(pair[0].Line, path, "has %s as a key: must be a short name", describe(key))
			continue
		}
		e := entry{key.Value, join(path, key.Value), pair[0].Line, pair[1]}
		switch {
		case lines[e.key] != 0:
			d.addAt(e.line, e.path, "repeated key: it is also on line %d", lines[e.key])
			continue
		case key.ShortTag() == "!!merge":
			merged = d.merge(e, path, depth)
		default:
			all = append(all, e)
		}
		lines[e.key] = e.line
	}
	for _, e := range merged {
		if lines[e.key] == 0 {
			all, lines[e.key] = append(all, e), e.line
		}
	}
	return all
}

// merge lists the entries of the mapping, or list of mappings, after a "<<".
func (d *decoder) merge(e entry, path string, depth int) (merged []entry) {
	sources := []*yaml.Node{e.value}
	if list := resolve(e.value); list.Kind == yaml.SequenceNode {
		sources = list.Content
	}
	for _, source := range sources {
		if d.visited++; d.visited > maxKeys {
			return nil
		}
		switch source = resolve(source); {
		case source.Kind != yaml.MappingNode:
			d.addAt(e.line, path, "merges %s: must be a mapping", describe(source))
		case depth >= maxDepth:
			d.addAt(e.line, path, "merges itself, or more than %d deep", maxDepth)
		default:
			merged = append(merged, d.entries(source, path, depth+1)...)
		}
	}
	return merged
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// setScalar reads text by the type of v, so quotes, which templating tools add,
// make no difference, and 010 is ten.
func setScalar(v reflect.Value, text string) (ok bool) {
	if len(text) > maxScalarBytes {
		return false
	}
	number, err := strconv.ParseFloat(text, 64)
	if whole, notWhole := strconv.ParseInt(text, 0, 64); err != nil && notWhole == nil {
		number, err = float64(whole), nil // 0x20 or 0o40
	}
	switch {
	case v.Type() == durationType:
		d, err := time.ParseDuration(text)
		v.SetInt(int64(d))
		return err == nil
	case v.Kind() == reflect.Bool:
		b, ok := booleans[strings.ToLower(text)]
		v.SetBool(b)
		return ok
	case err != nil:
	case v.Kind() == reflect.Float64:
		v.SetFloat(number)
		return true
	case v.Kind() == reflect.Int && number == math.Trunc(number) && math.Abs(number) <= math.MaxInt32:
		v.SetInt(int64(number))
		return true
	}
	return false
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// describe returns an argument for a message: the kind of n, or its fileText.
func describe(n *yaml.Node) any {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "empty"
	}
	return fileText(quote(n.Value, maxQuoted))
}
