package resilienceconfig

import (
	"encoding/json"
	goflag "flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"math"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"
)

var update = goflag.Bool("update", false, "rewrite schema.json from the structs")

type object = map[string]any

// fieldDocs returns the comments in settings.go, by "Type.Field".
func fieldDocs(t *testing.T) map[string]string {
	source, err := parser.ParseFile(token.NewFileSet(), "settings.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	docs := make(map[string]string)
	for n := range ast.Preorder(source) {
		if spec, ok := n.(*ast.TypeSpec); ok {
			for _, f := range spec.Type.(*ast.StructType).Fields.List {
				docs[spec.Name.Name+"."+f.Names[0].Name] = strings.Join(strings.Fields(f.Doc.Text())[1:], " ")
			}
		}
	}
	return docs
}

// These patterns are for values in quotes, which the loader reads as it does bare ones.
const (
	decimal     = `([0-9]+\.?[0-9]*|\.[0-9]+)`
	duration    = `(0|(` + decimal + `(ns|us|µs|μs|ms|s|m|h))+)`
	hasNonZero  = `^[^1-9eE]*[1-9]`
	truePattern = `[tT][rR][uU][eE]|[yY][eE][sS]|[oO][nN]`
	boolPattern = truePattern + `|[fF][aA][lL][sS][eE]|[nN][oO]|[oO][fF][fF]`
)

// maxCountWindow is package circuit's limit.
const maxCountWindow = 1_000_000

// upTo returns a pattern for the digits of the numbers from 0 to n.
func upTo(n int) string {
	digits := strconv.Itoa(n)
	choices := []string{digits}
	for i, digit := range digits {
		if digit > '0' {
			choices = append(choices, fmt.Sprintf("%s[0-%c][0-9]{%d}", digits[:i], digit-1, len(digits)-i-1))
		}
	}
	return fmt.Sprintf("([0-9]{1,%d}|%s)", len(digits)-1, strings.Join(choices, "|"))
}

func whole(pattern string) string { return "^(" + pattern + ")$" }

// definitions are the kinds of value, which the keys refer to.
func definitions() object {
	number := func(kind, pattern string, bounds object) object {
		bounds["type"], bounds["pattern"] = []string{kind, "string"}, whole(`\+?`+pattern)
		return bounds
	}
	integer := func(most int) object {
		return number("integer", "0*"+upTo(most)+`(\.0*)?`, object{"minimum": 0, "maximum": most})
	}
	return object{
		"version":      number("integer", `0*1(\.0*)?`, object{"minimum": formatVersion, "maximum": formatVersion}),
		"duration":     number("integer", duration, object{"minimum": 0, "maximum": 0}),
		"integer":      integer(math.MaxInt32),
		"count_window": integer(maxCountWindow),
		"number":       number("number", decimal+`([eE][-+]?[0-9]+)?`, object{"minimum": 0}),
		"share":        number("number", `0*(0\.?|\.[0-9]+|1(\.0*)?)`, object{"minimum": 0, "maximum": 1}),
		"positive":     object{"exclusiveMinimum": 0, "pattern": hasNonZero},
		"boolean":      object{"type": []string{"boolean", "string"}, "pattern": whole(boolPattern)},
		"true":         object{"not": object{"const": false}, "pattern": whole(truePattern)},
	}
}

func ref(name string) object { return object{"$ref": "#/definitions/" + name} }

func structSchema(t reflect.Type, docs map[string]string) object {
	fields := fieldsOf(t)
	isSet := func(key string) object {
		s := object{"required": []string{key}}
		if slices.ContainsFunc(fields, func(f field) bool { return f.key == key && f.Type.Kind() == reflect.Bool }) {
			s["properties"] = object{key: ref("true")}
		}
		return s
	}
	properties, required, rules := object{}, []string{}, []object{}
	for _, f := range fields {
		s := fieldSchema(f, docs)
		s["description"] = f.key + " " + docs[t.Name()+"."+f.Name]
		if properties[f.key] = s; f.is("required") {
			required = append(required, f.key)
		}
		if other := f.Tag.Get("needs"); other != "" {
			rules = append(rules, object{"if": isSet(f.key), "then": isSet(other)})
		}
		if other := f.Tag.Get("excludes"); other != "" {
			rules = append(rules, object{"if": isSet(other), "then": object{"not": isSet(f.key)}})
		}
	}
	s := object{"type": "object", "properties": properties, "additionalProperties": false}
	if len(required) > 0 {
		s["required"] = required
	}
	if len(rules) > 0 {
		s["allOf"] = rules
	}
	return s
}

func fieldSchema(f field, docs map[string]string) object {
	var kind string
	switch t := f.valueType(); {
	case f.is("version"), f.key == "count_window":
		kind = f.key
	case f.is("share"):
		kind = "share"
	case t == durationType:
		kind = "duration"
	case t.Kind() == reflect.Int:
		kind = "integer"
	case t.Kind() == reflect.Float64:
		kind = "number"
	case t.Kind() == reflect.Bool:
		kind = "boolean"
	case t.Kind() == reflect.Map:
		// The last are the spaces and invisible characters that pasting brings in.
		names := object{"minLength": 1, "maxLength": maxNameBytes, "pattern": "^[^\x00-\x1f\x7f-\u00a0\u00ad\u2000-\u200f\u2028-\u202f\u3000\ufeff]*$"}
		return object{"type": "object", "propertyNames": names, "additionalProperties": structSchema(t.Elem(), docs)}
	default:
		return structSchema(t, docs)
	}
	all := []object{ref(kind)}
	if f.is("positive") || f.is("share") {
		all = append(all, ref("positive"))
	}
	return object{"allOf": all}
}

func TestSchemaMatchesTheStructs(t *testing.T) {
	s := structSchema(reflect.TypeFor[Settings](), fieldDocs(t))
	s["$schema"], s["title"] = "http://json-schema.org/draft-07/schema#", "resilience settings"
	s["patternProperties"] = object{`^(x-|\$schema$)`: true}
	s["definitions"] = definitions()
	want, err := json.MarshalIndent(s, "", "  ")
	if want = append(want, '\n'); err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile("schema.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if Schema() != string(want) {
		t.Error("schema.json is out of date: run go test -run SchemaMatches -update")
	}
}

func TestSchemaAndDecodeAgree(t *testing.T) {
	var s jsonschema.Schema
	if err := json.Unmarshal([]byte(Schema()), &s); err != nil {
		t.Fatal(err)
	}
	validator, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	agree := func(text string) (valid bool) {
		t.Helper()
		var tree any
		if err := yaml.Load([]byte(text), &tree); err != nil {
			t.Fatal(err)
		}
		_, byDecode := Decode([]byte(text))
		if bySchema := validator.Validate(tree); (bySchema == nil) != (byDecode == nil) {
			t.Errorf("%s\nthe schema says %v, and Decode %v", text, bySchema, byDecode)
		}
		return byDecode == nil
	}
	for _, name := range []string{"testdata/v1.yaml", "testdata/v1.json"} {
		if data, err := os.ReadFile(name); err != nil || !agree(string(data)) {
			t.Errorf("%s is refused, or %v", name, err)
		}
	}
	for _, name := range []string{"p", "", "a b", "café/😀", `a\nb`, `a\u00a0`, `\u200bp`, strings.Repeat("n", 128), strings.Repeat("n", 129)} {
		agree(`pipelines: {"` + name + `": {}}`)
	}
	for _, keys := range []string{"retries: {}", "bulkhead: {}", "retry: ", "circuit: true", "abandon: true", "abandon: 'No'", "attempt_abandon: 'on'"} {
		agree("pipelines: {p: {" + keys + "}}")
	}

	// Every key with every value, bare and in quotes, beside the keys that it needs.
	values := strings.Fields(`0 1 2 -1 +1 1.0 0.5 1.5 1000000 1000001 2147483647 2147483648
		0s 0m0s -1s +1s 1m30s .5s 1µs 1μs 1d true false Yes OFF maybe`)
	for _, value := range values {
		agree("{pipelines: {}, version: '" + value + "'}")
	}
	var visit func(of reflect.Type, around string)
	visit = func(of reflect.Type, around string) {
		for _, f := range fieldsOf(of) {
			within := func(value, beside string) string {
				return fmt.Sprintf(around, leastOf(of, f.key)+beside+f.key+": "+value)
			}
			for _, other := range fieldsOf(of) { // which of them conflict
				if other.key != f.key && !other.is("required") {
					agree(within(sampleOf(f), other.key+": "+sampleOf(other)+", "))
				}
			}
			if f.valueType().Kind() == reflect.Struct {
				visit(f.valueType(), within("{%s}", ""))
				continue
			}
			for _, value := range values {
				if value == "0" || !slices.Contains(comparedWithOthers, f.key) {
					agree(within(value, ""))
					agree(within("'"+value+"'", ""))
				}
			}
		}
	}
	visit(reflect.TypeFor[Pipeline](), "pipelines: {p: {%s}}")
}

// comparedWithOthers are the keys with a bound that a schema cannot state, since
// it is another key's value.
var comparedWithOthers = []string{"base", "reset_backoff"}

// sampleOf returns a valid value of f.
func sampleOf(f field) string {
	switch t := f.valueType(); {
	case f.key == "base":
		return "0s"
	case t == durationType:
		return "1m"
	case t.Kind() == reflect.Bool:
		return "true"
	case t.Kind() == reflect.Struct:
		return "{" + leastOf(t, "") + "}"
	}
	return "1"
}

// leastOf returns the required keys of t, except one.
func leastOf(t reflect.Type, except string) (keys string) {
	for _, f := range fieldsOf(t) {
		if f.is("required") && f.key != except {
			keys += f.key + ": " + sampleOf(f) + ", "
		}
	}
	return keys
}
