package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheMissingUserFails(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), story{users: 120, outage: 100 * time.Millisecond, quota: 40}, &screen{out: &out}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"-- the server is down", "-- the server now allows", "user 7: 404 Not Found\n", "120 of 120 done, 1 failed, in "} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestProgress(t *testing.T) {
	draw := func(terminal bool) string {
		var out strings.Builder
		synctest.Test(t, func(*testing.T) {
			s := &screen{out: &out, terminal: terminal}
			p := showProgress(s, 100)
			for range 19 {
				p.count(nil)
			}
			p.count(errors.New("no such user"))
			time.Sleep(4100 * time.Millisecond)
			fmt.Fprintln(s, "a log line")
			p.finish()
		})
		return out.String()
	}
	const counts = "20 of 100 done, 1 failed, "
	if got := draw(false); got != counts+"10/s, 8s left\n"+counts+"0/s, waiting\na log line\n"+counts+"in 4s\n" {
		t.Errorf("to a file: %q", got)
	}
	if got := draw(true); strings.Count(got, "\n") != 2 || !strings.Contains(got, eraseLine+"a log line\n"+eraseLine+counts+"0/s, waiting") {
		t.Errorf("on a terminal: %q", got)
	}
}
