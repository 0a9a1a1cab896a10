package resilienceconfig_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resilienceconfig"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func write(path string, data []byte) error { return os.WriteFile(path, data, 0o600) }

func (f *fixture) timeout() time.Duration { return f.Settings().Pipelines["p"].Timeout }

// watch runs test in virtual time, on a real file that is laid out as Kubernetes
// mounts one: settings.yaml -> ..data/settings.yaml, and ..data -> first.
func watch(t *testing.T, keys string, test func(t *testing.T, f *fixture, path string)) {
	t.Chdir(t.TempDir())
	const path = "settings.yaml"
	check(t, os.Mkdir("first", 0o700), write("first/"+path, file(keys)), os.Symlink("first", "..data"), os.Symlink("..data/"+path, path))
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, keys)
		go f.Watch(t.Context(), path)
		time.Sleep(1100 * time.Millisecond)
		test(t, f, path)
	})
}

func TestWatchFollowsEveryWayOfSaving(t *testing.T) {
	data := file("timeout: 2s") // as long as the first, so only the contents tell
	for name, save := range map[string]func(t *testing.T, path string){
		"in place": func(t *testing.T, path string) { check(t, write(path, data)) },
		"rename":   func(t *testing.T, path string) { check(t, write("new", data), os.Rename("new", path)) },
		"backup first": func(t *testing.T, path string) {
			check(t, os.Rename(path, path+"~"))
			time.Sleep(300 * time.Millisecond)
			check(t, write(path, data))
		},
		"symlink swap": func(t *testing.T, path string) {
			check(t, os.Mkdir("second", 0o700), write("second/"+path, data), os.Symlink("second", "..new"), os.Rename("..new", "..data"), os.RemoveAll("first"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			watch(t, "timeout: 1s", func(t *testing.T, f *fixture, path string) {
				save(t, path)
				time.Sleep(time.Second)
				equal(t, "timeout", f.timeout(), 2*time.Second)
				equal(t, "refusals", f.logged(resilienceconfig.EventRejected), nil)
			})
		})
	}
}

func TestWatchKeepsTheLastGoodSettings(t *testing.T) {
	for want, spoil := range map[string]func(path string) error{
		"the file is empty": func(path string) error { return write(path, nil) },
		"not valid YAML":    func(path string) error { return write(path, []byte("pipelines: {p: {time")) },
		"larger than":       func(path string) error { return write(path, make([]byte, 2<<20)) },
		"no such file":      os.Remove,
	} {
		t.Run(want, func(t *testing.T) {
			watch(t, "timeout: 1s", func(t *testing.T, f *fixture, path string) {
				check(t, spoil(path))
				time.Sleep(10 * time.Second)
				mentions(t, f.Err(), want)
				equal(t, "timeout", f.timeout(), time.Second)
				equal(t, "refusals", len(f.logged(resilienceconfig.EventRejected)), 1)

				check(t, write(path, file("timeout: 2s")))
				time.Sleep(time.Second)
				check(t, f.Err())
				equal(t, "timeout once mended", f.timeout(), 2*time.Second)
			})
		})
	}
}

// A settingsReporter is what the debug page looks for among a pipeline's policies.
type settingsReporter interface {
	resilience.Policy
	SettingsError() (since time.Time, err error)
}

func TestPipelinesReportARefusedFileUntilAGoodOneLoads(t *testing.T) {
	for name, tc := range map[string]struct {
		keys   string
		policy func(*fixture) resilience.Policy
	}{
		"pipeline":            {"", func(f *fixture) resilience.Policy { return must(f.Pipeline("p")) }},
		"template, no keys":   {"keyed: {},", func(f *fixture) resilience.Policy { return must(f.Template("p")).Instances() }},
		"one key of template": {"keyed: {},", func(f *fixture) resilience.Policy { return must(f.Template("p")).For("k") }},
	} {
		t.Run(name, func(t *testing.T) {
			watch(t, tc.keys, func(t *testing.T, f *fixture, path string) {
				reporters := find[settingsReporter](tc.policy(f))
				if len(reporters) != 1 {
					t.Fatalf("found %d policies with the method", len(reporters))
				}
				saved := time.Now()
				check(t, write(path, file(tc.keys+"timeout: hunter2")))
				time.Sleep(time.Minute)
				since, err := reporters[0].SettingsError()
				mentions(t, err, "line 2: pipelines.p.timeout", "must be a duration")
				mentions(t, f.Err(), "hunter2")
				if strings.Contains(err.Error(), "hunter2") || since.Before(saved) || since.Sub(saved) > time.Second {
					t.Errorf("got %v, since %v after the save", err, since.Sub(saved))
				}

				check(t, os.Remove(path))
				time.Sleep(time.Minute)
				still, err := reporters[0].SettingsError()
				mentions(t, err, "no such file")
				equal(t, "since, after a second refusal", still, since)

				check(t, write(path, file(tc.keys)))
				time.Sleep(time.Second)
				since, err = reporters[0].SettingsError()
				check(t, err)
				equal(t, "since, once mended", since, time.Time{})
			})
		})
	}
}

func TestWatchIgnoresAFileCutAtAnyByte(t *testing.T) {
	whole := []byte("pipelines:\n  p:\n    timeout: 1s\n    circuit: {}\n    bulkhead:\n      max_concurrent: 32\n")
	watch(t, "timeout: 1s, circuit: {}, bulkhead: {max_concurrent: 32}", func(t *testing.T, f *fixture, path string) {
		for n := range len(whole) + 1 {
			check(t, write(path, whole[:n]))
			time.Sleep(4 * time.Second)
		}
		equal(t, "changes", f.logged(resilienceconfig.EventChanged), nil)
	})
}

func TestWatchAppliesARemovalThatStands(t *testing.T) {
	watch(t, "timeout: 1s", func(t *testing.T, f *fixture, path string) {
		check(t, write(path, file("")))
		time.Sleep(6 * time.Second)
		equal(t, "timeout", f.timeout(), 0)
	})
}

func TestLoadNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "settings.yaml")
	_, err := resilienceconfig.Load(path)
	mentions(t, err, path)
	_, err = resilienceconfig.Load(dir)
	mentions(t, err, dir)
	check(t, write(path, file("timeout: 5")))
	_, err = resilienceconfig.Load(path)
	mentions(t, err, path, "line 2")
}
