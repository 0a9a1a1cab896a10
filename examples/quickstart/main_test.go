package main

import (
	"strings"
	"testing"
)

func TestTimelineTellsTheWholeStory(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	rest := out.String()
	for _, want := range []string{
		"call 1 ok: hello", "retry.scheduled", "call 2 ok", "timeout.exceeded", "call 3 failed",
		"retry.giving_up", "circuit.opened", "circuit.rejected", "circuit.half_open", "circuit.closed", "call 9 ok",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
}
