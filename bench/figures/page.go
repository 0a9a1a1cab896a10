package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// rewrite puts each section between its markers in a page of docs/measurements.
func rewrite(page string, sections map[string]string) error {
	path := filepath.Join(*docs, "measurements", page)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text := string(data)
	for name, body := range sections {
		if text, err = splice(text, name, body); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

func splice(text, name, body string) (string, error) {
	begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(text, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("no %s followed by %s", begin, end)
	}
	return before + begin + "\n\n" + body + "\n\n" + end + after, nil
}
