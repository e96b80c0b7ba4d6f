package testkit

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Snippet returns the first block of code in a language on a page under docs/.
func Snippet(t testing.TB, page, language string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(t), "docs", page))
	_, rest, _ := strings.Cut(string(text), "```"+language+"\n")
	code, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("docs/%s has no %s (%v)", page, language, err)
	}
	return code
}
