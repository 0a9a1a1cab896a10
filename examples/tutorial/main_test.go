package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/standard"
)

var (
	outputBlock = regexp.MustCompile("(?ms)^```text\n(.*?)^```$")
	number      = regexp.MustCompile(`[0-9][0-9.]*(ms|s)?`)
)

// The tutorial's steps are taken in virtual time. Only the numbers may differ.
func TestTutorialShowsRealOutput(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	out, err := os.Create("out")
	if err := errors.Join(err, os.WriteFile("stock.txt", []byte("42\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	defer func(stdout *os.File) { os.Stdout = stdout; log.SetOutput(os.Stderr) }(os.Stdout)
	os.Stdout = out
	log.SetOutput(out)

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(time.Second, func() { _ = os.Rename("stock.txt", "gone.txt") })
		time.AfterFunc(30*time.Second, func() { _ = os.Rename("gone.txt", "stock.txt") })
		watch(ctx, standard.New("stock", time.Second, resilience.WithLogger(slog.Default())))
	})

	printed, _ := os.ReadFile("out")
	blocks := outputBlock.FindAllStringSubmatch(string(page), -1)
	if len(blocks) == 0 {
		t.Error("the tutorial shows no output")
	}
	for _, block := range blocks {
		for line := range strings.Lines(block[1]) {
			if !strings.Contains(number.ReplaceAllString(string(printed), "N"), number.ReplaceAllString(line, "N")) {
				t.Errorf("the program did not print %q", line)
			}
		}
	}
}
