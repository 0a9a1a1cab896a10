// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

var (
	goBlock = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```$")
	link    = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
)

// read returns the text of the repository's files that have the extension.
func read(t *testing.T, ext string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files: %v", len(files), ext, err)
	}
	return files
}

// squeeze drops blank lines, indentation and alignment.
func squeeze(code string) string {
	var b strings.Builder
	b.WriteString("\n")
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			b.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return b.String()
}

func TestCodeInTheManualIsCompiled(t *testing.T) {
	var compiled strings.Builder
	for _, code := range read(t, ".go") {
		compiled.WriteString(squeeze(code))
	}
	blocks := 0
	for path, text := range read(t, ".md") {
		for _, m := range goBlock.FindAllStringSubmatch(text, -1) {
			blocks++
			if !strings.Contains(compiled.String(), squeeze(m[1])) {
				t.Errorf("%s shows code that is in no Go file:\n%s", path, m[1])
			}
		}
	}
	if blocks == 0 {
		t.Error("found no code to check")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for path, text := range read(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), m[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

// The README lists the guides, and the measurements have a README of their own.
func TestEveryPageIsListed(t *testing.T) {
	pages := read(t, ".md")
	for path := range pages {
		index := root
		if filepath.Base(filepath.Dir(path)) == "measurements" && filepath.Base(path) != "README.md" {
			index = filepath.Dir(path)
		}
		name, _ := filepath.Rel(index, path)
		index = filepath.Join(index, "README.md")
		if strings.HasPrefix(path, filepath.Join(root, "docs")) && !strings.Contains(pages[index], "("+filepath.ToSlash(name)+")") {
			t.Errorf("%s does not link to %s", index, name)
		}
	}
}
