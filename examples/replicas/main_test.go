package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestNoCallFailsWhileAReplicaIsKilledAndRestored(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	if err := run(ctx, &out); err != nil {
		t.Fatal(err, "\n", &out)
	}
	rows := strings.Split(strings.TrimSpace(out.String()), "\n")[3:]
	for _, row := range rows {
		var a, b, c, failed int
		if _, err := fmt.Sscan(row, &a, &b, &c, &failed); err != nil || failed > 0 || strings.Contains(row, "is down") && b > 0 {
			t.Errorf("unexpected row %q in:\n%s", row, &out)
		}
	}
	if len(rows) < 4 {
		t.Errorf("too few rows in:\n%s", &out)
	}
}
