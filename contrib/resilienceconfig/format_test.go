package resilienceconfig_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	config "github.com/resilience/resilience/contrib/resilienceconfig"
)

// version1 is what testdata/v1.yaml means, in this and every later release.
func version1() config.Settings {
	const ms, s = time.Millisecond, time.Second
	return config.Settings{Version: 1, Pipelines: map[string]config.Pipeline{
		"payments": {
			DeadlineFloor: new(100 * ms), Timeout: 90 * s, Abandon: true,
			Circuit: &config.Circuit{
				FailureRate: 0.5, CountWindow: 200, MinimumCalls: 30,
				ResetTimeout: 10 * s, ResetBackoff: 300 * s, ThrottleCooldown: 45 * s,
				HalfOpenProbes: 2, SuccessThreshold: 3, Shadow: true,
			},
			Bulkhead: &config.Bulkhead{MaxConcurrent: 32, MaxWait: new(0 * s), MaxQueue: new(0)},
			Retry: &config.Retry{
				MaxAttempts: 4, Backoff: &config.Backoff{Base: 50 * ms, Limit: 2 * s}, MaxRetryAfter: new(15 * s),
				Budget: &config.RetryBudget{Ratio: 0.25, PerSecond: 5, Window: 12 * s},
			},
			Hedge:          &config.Hedge{Delay: 50 * ms, MaxHedges: 2, Budget: &config.HedgeBudget{Ratio: 0.05, Reserve: 4}},
			RateLimit:      &config.RateLimit{PerSecond: 0.5, Burst: 5, MaxWait: new(3 * s), MaxQueue: new(100), Pause: 60 * s},
			AttemptTimeout: 600 * ms, AttemptAbandon: true,
		},
		"hosts": {
			Keyed: &config.Keyed{MaxKeys: 500}, Timeout: 30 * s, Retry: &config.Retry{WithoutBudget: true},
			Circuit:  &config.Circuit{Adaptive: true},
			Bulkhead: &config.Bulkhead{MaxConcurrent: 256, Adaptive: true},
			Hedge:    &config.Hedge{Delay: 80 * ms, Adaptive: true, WithoutBudget: true},
		},
		"polling": {
			Circuit: &config.Circuit{
				FailureThreshold: 7, Window: 20 * s, Shared: true,
				SlowCalls: &config.SlowCalls{SlowerThan: 1500 * ms, Rate: 0.8},
			},
			Retry:     &config.Retry{UnlimitedAttempts: true, ConstantBackoff: new(s)},
			RateLimit: &config.RateLimit{PerSecond: 50, Burst: 10, Shared: true},
		},
		"café":     {Timeout: 2 * s, Retry: &config.Retry{WithoutBudget: true}},
		"defaults": {Keyed: &config.Keyed{}, Circuit: &config.Circuit{}, Retry: &config.Retry{}},
		"nothing":  {},
	}}
}

// withIdle is what testdata/idle.yaml means.
func withIdle() config.Pipeline {
	return config.Pipeline{Timeout: 2 * time.Second, Idle: new(time.Minute), AttemptTimeout: 500 * time.Millisecond, AttemptIdle: new(time.Duration)}
}

func TestVersion1FilesKeepTheirMeaning(t *testing.T) {
	want := version1()
	equal(t, "YAML", must(config.Decode(sample("v1.yaml"))), want)
	delete(want.Pipelines, "payments")
	delete(want.Pipelines, "hosts")
	equal(t, "JSON", must(config.Decode(sample("v1.json"))), want)
	equal(t, "later keys", must(config.Decode(sample("idle.yaml"))).Pipelines["feed"], withIdle())
}

// Each key, left out in turn, must change what its policy says of itself.
func TestEveryKeyReachesItsPolicy(t *testing.T) {
	reached := make(map[string]bool)
	for _, p := range append(slices.Collect(maps.Values(version1().Pipelines)), withIdle()) {
		describe := func() string { return config.Settings{Pipelines: map[string]config.Pipeline{"p": p}}.String() }
		whole := describe()
		var visit func(v reflect.Value)
		visit = func(v reflect.Value) {
			for f, value := range v.Fields() {
				if inner := reflect.Indirect(value); inner.Kind() == reflect.Struct {
					visit(inner)
				}
				name, saved := v.Type().Name()+"."+f.Name, reflect.ValueOf(value.Interface())
				value.SetZero()
				reached[name] = reached[name] || describe() != whole
				value.Set(saved)
			}
		}
		visit(reflect.ValueOf(&p).Elem())
	}
	for name, ok := range reached {
		if !ok {
			t.Errorf("%s is in no sample, or changes nothing", name)
		}
	}
}

func TestEveryOptionIsInTheFileOrIsCodeOnly(t *testing.T) {
	// Options that take code or a shared object, which a file cannot hold.
	codeOnly := []string{
		"circuit.WithOnStateChange", "circuit.WithClock", "retry.WithClock", "ratelimit.WithSource",
		"resilience.WithPolicies", "resilience.WithName", "resilience.WithClassifier", "resilience.WithObserver", "resilience.WithLogger",
	}
	sections := map[string]reflect.Type{
		"": reflect.TypeFor[config.Pipeline](), "/timeout": reflect.TypeFor[config.Pipeline](),
		"/keyed": reflect.TypeFor[config.Keyed](), "/circuit": reflect.TypeFor[config.Circuit](),
		"/bulkhead": reflect.TypeFor[config.Bulkhead](), "/retry": reflect.TypeFor[config.Retry](),
		"/hedge": reflect.TypeFor[config.Hedge](), "/ratelimit": reflect.TypeFor[config.RateLimit](),
	}
	root := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/resilience/resilience").Output())
	for _, dir := range slices.Sorted(maps.Keys(sections)) {
		options := optionsIn(strings.TrimSpace(string(root)) + dir)
		if len(options) == 0 {
			t.Errorf("found no options in %q", dir)
		}
		for _, option := range options {
			_, function, _ := strings.Cut(option, ".")
			_, inFile := sections[dir].FieldByName(regexp.MustCompile(`^With([A-Z])`).ReplaceAllString(function, "$1"))
			if inFile == slices.Contains(codeOnly, option) {
				t.Errorf("%s must be either a field of %v or listed as code only", option, sections[dir])
			}
		}
	}
}

// optionsIn returns the exported functions of a package that return an Option.
func optionsIn(dir string) (options []string) {
	for _, path := range must(filepath.Glob(dir + "/*.go")) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		source := must(parser.ParseFile(token.NewFileSet(), path, nil, 0))
		for _, decl := range source.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Name.IsExported() && fn.Type.Results != nil {
				if result, ok := fn.Type.Results.List[0].Type.(*ast.Ident); ok && result.Name == "Option" {
					options = append(options, source.Name.Name+"."+fn.Name.Name)
				}
			}
		}
	}
	return options
}
