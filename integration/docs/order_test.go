package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestRootReadsInTheOrderOfTheArchitecturePage(t *testing.T) {
	_, section, _ := strings.Cut(read(t, ".md")[filepath.Join(root, "docs", "architecture.md")], "## The root")
	table, _, _ := strings.Cut(section, "`Execute` makes")
	order := regexp.MustCompile(`\w+\.go`).FindAllString(table, -1)

	positions := token.NewFileSet()
	var files []*ast.File
	for path, code := range read(t, ".go") {
		if filepath.Dir(path) != root || strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(positions, filepath.Base(path), code, 0)
		if err != nil || !slices.Contains(order, filepath.Base(path)) {
			t.Fatalf("%s is not in the table, or cannot be parsed: %v", path, err)
		}
		files = append(files, file)
	}

	// With no importer the check reports errors, but still resolves the root's own names.
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	own, _ := (&types.Config{Error: func(error) {}}).Check("resilience", positions, files, info)
	across := 0
	for use, object := range info.Uses {
		if object.Pkg() != own {
			continue
		}
		from, to := positions.File(use.Pos()).Name(), positions.File(object.Pos()).Name()
		if slices.Index(order, to) < slices.Index(order, from) {
			t.Errorf("%s uses %s from %s, which comes before it", from, object.Name(), to)
		} else if from != to {
			across++
		}
	}
	if across == 0 || len(files) != len(order) {
		t.Errorf("found %d uses across %d files, and the table has %d", across, len(files), len(order))
	}
}
