package fleet_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
)

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errors.New("boom") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func state(d resilience.Describer, key string) slog.Value {
	for _, a := range d.Describe().State {
		if a.Key == key {
			return a.Value
		}
	}
	return slog.Value{}
}
