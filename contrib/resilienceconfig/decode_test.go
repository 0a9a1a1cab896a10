package resilienceconfig_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"

	"github.com/resilience/resilience/contrib/resilienceconfig"
)

func TestEveryFaultIsReportedWithItsLineAndPath(t *testing.T) {
	_, err := resilienceconfig.Parse([]byte(`pipelines:
  payments:
    timeout: 5
    circuit:
      failure_treshold: 5
      failure_rate: 50
    bulkhead: {}
    retry:
    timeout: 2s
  api.example.com:
    circuit: {count_window: 5, minimum_calls: 10}
    ratelimit: {per_second: 5, burst: 0, shared: true}
    hedge: {delay: 1s, max_hedges: 1.5}
`))
	var got []string
	for line := range strings.Lines(err.Error()) {
		line, _, _ = strings.Cut(strings.TrimSpace(line), ", failure_rate")
		got = append(got, strings.TrimPrefix(line, "resilienceconfig: "))
	}
	equal(t, "faults", got, []string{
		`line 3: pipelines.payments.timeout: is "5": must be a duration above 0 with a unit (ms, s, m or h), such as 250ms`,
		`line 5: pipelines.payments.circuit.failure_treshold: unknown key: must be one of adaptive, failure_threshold`,
		`line 6: pipelines.payments.circuit.failure_rate: is 50: must be a number above 0 and at most 1, such as 0.5`,
		`line 7: pipelines.payments.bulkhead.max_concurrent: is missing: must be a whole number above 0, and below 2^31`,
		`line 8: pipelines.payments.retry: is empty: must be a mapping, such as {}`,
		`line 9: pipelines.payments.timeout: repeated key: it is also on line 3`,
		`line 11: pipelines."api.example.com".circuit: count_window(5): must be at least the minimum calls, 10`,
		`line 12: pipelines."api.example.com".ratelimit.burst: is 0: must be a whole number above 0, and below 2^31`,
		`line 13: pipelines."api.example.com".hedge.max_hedges: is "1.5": must be a whole number above 0, and below 2^31`,
	})
	first, _ := errors.AsType[*resilienceconfig.Error](err)
	equal(t, "first", fmt.Sprint(first.Line, " ", first.Path), "3 pipelines.payments.timeout")
}

func TestBadValuesAreRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"timeout: 0s":                        "timeout: is 0s: must be a duration above 0",
		"timeout: -1s":                       "timeout: is -1s",
		"timeout: 1d":                        `timeout: is "1d"`,
		"timeout: [1s]":                      "timeout: is a list",
		"timeout: {after: 1s}":               "timeout: is a mapping",
		"timeout: !env TIMEOUT":              "tags are not supported",
		"abandon: true":                      "abandon: must be used with timeout",
		"abandon: maybe":                     "must be true or false",
		"chaos: {}":                          "chaos: unknown key",
		"x-note: 1":                          "x-note: unknown key",
		"[a]: 1":                             "has a list as a key",
		"<<: 5":                              `merges "5"`,
		"circuit: true":                      `circuit: is "true": must be a mapping`,
		"circuit: {failure_threshold: 0}":    "failure_threshold: is 0",
		"circuit: {failure_threshold: 1e99}": "failure_threshold: is \"1e99\": must be a whole number above 0, and below 2^31",
		"circuit: {failure_rate: 50%}":       `failure_rate: is "50%"`,
		"circuit: {failure_rate: NaN}":       "failure_rate: is NaN",
		"circuit: {adaptive: true, failure_threshold: 3}":   "failure_threshold: must not be used with adaptive",
		"circuit: {shared: true}":                           "circuit.shared: must be false",
		"bulkhead: 32":                                      "such as {max_concurrent: ...}",
		"bulkhead: {max_concurrent: 1, max_queue: -1}":      "max_queue: is -1: must be a whole number of 0 or more",
		"retry: {max_attempts: 2, unlimited_attempts: on}":  "unlimited_attempts: must not be used with max_attempts",
		"retry: {backoff: {base: 2s, limit: 1s}}":           "base <= limit",
		"retry: {budget: {ratio: 0.1}}":                     "budget.window: is missing",
		"ratelimit: {per_second: inf, burst: 1}":            "per_second: is +Inf: must be a number above 0",
		"ratelimit: {per_second: 1, burst: 1, shared: yes}": "ratelimit.shared: must be false",
	} {
		_, err := resilienceconfig.Parse(file(keys))
		mentions(t, err, "line 2: pipelines.p", want)
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	var laughs strings.Builder
	laughs.WriteString("x-0: &a0 {timeout: 1s}\n")
	for i := 1; i < 20; i++ {
		fmt.Fprintf(&laughs, "x-%d: &a%[1]d {<<: [%s]}\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	var manyFaults strings.Builder
	for i := range 150 {
		fmt.Fprintf(&manyFaults, "key%d: 1\n", i)
	}
	for name, tc := range map[string]struct{ text, want string }{
		"empty":                   {"", "the file is empty"},
		"only comments":           {"# nothing\n---\n", "the file is empty"},
		"not a mapping":           {"hello", `line 1: is "hello": must be a mapping with the key pipelines`},
		"no pipelines":            {"version: 1", "line 1: pipelines: is missing"},
		"cut at a colon":          {"pipelines:\n", "line 1: pipelines: is empty"},
		"cut JSON":                {"{\"pipelines\":\n {\"p\": {", "not valid YAML or JSON"},
		"tab":                     {"pipelines:\n\tp: {}", "line 2 has a tab"},
		"no-break space":          {"version:\u00a01\npipelines: {}", "line 1 has a no-break space"},
		"fence":                   {"```yaml\npipelines: {}\n```", "line 1 has a Markdown fence"},
		"JSON comment":            {"// why\n{\n\"pipelines\": {}}", "line 1 has a comment"},
		"trailing comment":        {"{\"pipelines\": {}} // why", "line 1 has a comment"},
		"Latin-1":                 {"pipelines: {}\n# caf\xe9 au lait", "line 2 has bytes that are not UTF-8"},
		"UTF-16 without a mark":   {inUTF16("pipelines: {}")[2:], "line 1 has bytes that are not UTF-8"},
		"half a pair":             {"pipelines:\n  \"\\ud83d\": {}", "line 2: not valid YAML or JSON: found invalid Unicode character escape"},
		"YAML 2":                  {"%YAML 2.0\n---\npipelines: {}", "incompatible YAML"},
		"fault below a directive": {"%YAML 1.2\n---\npipelines: 5", "line 3: pipelines"},
		"two documents":           {"pipelines: {}\n---\npipelines: {}", "line 2: a second document"},
		"repeated name":           {`{"pipelines": {"p": {}, "p": {}}}`, "pipelines.p: repeated key"},
		"version 0":               {"version: 0\npipelines: {}", "version: is 0: must be 1"},
		"later version":           {"version: 2\nnovelty: 1", "line 1: version: is 2, and this release reads only version 1"},
		"bad name":                {`pipelines: {"a\nb": {}}`, `pipelines."a\nb": the name must be`},
		"large":                   {"pipelines: {}\n#" + strings.Repeat(" ", 1<<20), "larger than 1 MiB"},
		"deep":                    {"x-a: " + strings.Repeat("[", 100_000), "depth"},
		"alias bomb":              {laughs.String() + "pipelines: {p: *a19}", "more than 100000 keys once aliases are expanded"},
		"alias cycle":             {"pipelines: {p: &p {<<: *p}}", "merges itself"},
		"huge alias":              {"x-a: &a " + strings.Repeat("k", 1<<19) + "\npipelines: {" + strings.Repeat("*a : *a, ", 20_000) + "}", "must be a short name"},
		"many faults":             {manyFaults.String(), "and 51 more faults"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := resilienceconfig.Decode([]byte(tc.text))
			mentions(t, err, tc.want)
		})
	}
}

func inUTF16(text string) string {
	wide := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	return string(wide)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := string(sample("v1.yaml"))
	for name, text := range map[string]string{
		"CRLF":                                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte order mark":                      "\uFEFF" + clean,
		"UTF-16":                               inUTF16(clean),
		"YAML 1.2":                             "%YAML 1.2\n---\n" + clean + "...\n",
		"YAML 1.2, after a mark and a comment": "\uFEFF# ours\r\n%YAML 1.2\r\n---\r\n" + clean,
		"YAML 1.2 in UTF-16":                   inUTF16("%YAML 1.2\n---\n" + clean),
		"other bases":                          strings.NewReplacer(": 32", ": 0x20", ": 500", ": 0o764").Replace(clean),
		"marshalled":                           string(must(yaml.Marshal(version1()))),
		"trailing spaces":                      strings.ReplaceAll(clean, "\n", "  \n"),
		"no final newline":                     strings.TrimSpace(clean),
		"document markers":                     "---\n" + clean + "---\n",
		"quoted":                               strings.NewReplacer(": 32", `: "32"`, ": true", ": 'True'", ": 2s", `: "2s"`).Replace(clean),
		"other numerals":                       strings.NewReplacer(": 32", ": 032", ": 500", ": 500.0", ": 0.5", ": .5").Replace(clean),
	} {
		got, err := resilienceconfig.Decode([]byte(text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		equal(t, name, got, version1())
	}
}

func TestEscapesAreRead(t *testing.T) {
	for written, name := range map[string]string{
		`"caf\u00e9\/v1"`:                "café/v1",
		`"\ud83d\ude00\uD83D\uDE01a"`:    "😀😁a",
		`"\\ud83d\\ude00\\\ud83d\ude00"`: `\ud83d\ude00\😀`,
		`'\ud83d\ude00'`:                 `\ud83d\ude00`,
	} {
		asJSON := `{"pipelines":{` + written + `:{"timeout":"1s"}}}`
		asYAML := "pipelines:\n  " + written + ": {timeout: 1s}\n"
		for _, text := range []string{asJSON, inUTF16(asJSON), asYAML, "%YAML 1.2\n---\n" + asYAML, asYAML + `  "\ud83d\ude02": {}`} {
			equal(t, written, must(resilienceconfig.Decode([]byte(text))).Pipelines[name].Timeout, time.Second)
		}
	}
}

func TestMarshalledSettingsAreRead(t *testing.T) {
	s := resilienceconfig.Settings{Pipelines: map[string]resilienceconfig.Pipeline{
		"null": {}, "<<": {Retry: &resilienceconfig.Retry{Backoff: &resilienceconfig.Backoff{}}}, "1": {DeadlineFloor: new(time.Duration)},
	}}
	equal(t, "settings", must(resilienceconfig.Decode(must(yaml.Marshal(s)))), s)
}

func TestPolicysRefusalNamesTheKeyAndItsLine(t *testing.T) {
	_, err := resilienceconfig.Parse([]byte(`pipelines:
  p:
    circuit:
      count_window: 1000001
      reset_backoff: 1s
`))
	equal(t, "faults", strings.Split(err.Error(), "\n"), []string{
		"resilienceconfig: line 4: pipelines.p.circuit: count_window(1000001): must be from 1 to 1000000",
		"resilienceconfig: line 5: pipelines.p.circuit: reset_backoff(1s): must be at least the reset timeout, 30s",
	})
}

func TestStructsAreCheckedAsFilesAre(t *testing.T) {
	_, err := resilienceconfig.New(resilienceconfig.Settings{Pipelines: map[string]resilienceconfig.Pipeline{"p": {
		Timeout:   -time.Second,
		Bulkhead:  &resilienceconfig.Bulkhead{},
		RateLimit: &resilienceconfig.RateLimit{PerSecond: math.NaN(), Burst: 1},
	}}})
	mentions(t, err, "resilienceconfig: pipelines.p.timeout: is -1s", "bulkhead.max_concurrent: is 0", "per_second: is NaN")
}

// Whatever is accepted can be built, printed and reloaded.
func FuzzParse(f *testing.F) {
	f.Add(sample("v1.json"))
	f.Add([]byte(strings.ReplaceAll(string(sample("v1.yaml")), "shared: true", "shared: false")))
	f.Add([]byte("pipelines: &a {p: {<<: [*a, {timeout: 1s}]}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := resilienceconfig.Parse(data, resilienceconfig.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			if _, ok := errors.AsType[*resilienceconfig.Error](err); !ok {
				t.Fatalf("%v is no *Error", err)
			}
			return
		}
		s := r.Settings()
		for name, p := range s.Pipelines {
			if p.Keyed == nil {
				must(r.Pipeline(name))
			} else {
				must(r.Template(name))
			}
		}
		if err := errors.Join(r.Apply(s), r.Reload(data)); err != nil {
			t.Fatal(err)
		}
		equal(t, "settings", r.Settings().String(), s.String())
	})
}
