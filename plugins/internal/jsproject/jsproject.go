// Package jsproject recognises JavaScript and TypeScript sources, and finds a project's first file.
package jsproject

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	extensions     = []string{".ts", ".mts", ".cts", ".js", ".mjs", ".cjs"}
	defaultEntries = []string{"index.ts", "src/index.ts", "index.js", "src/index.js", "index.mjs"}
)

// Is reports whether path is a source file, or a folder with a project and no Go files.
func Is(path string) bool {
	if !isFolder(path) {
		return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
	}
	goFiles, _ := fs.Glob(os.DirFS(path), "*.go") // The pattern is well formed.
	return len(goFiles) == 0 && firstFile(path, append([]string{"package.json"}, defaultEntries...)) != ""
}

// Entry returns the file that a source file or a project starts at. A package's program comes
// before its library, since that is what starts a server.
func Entry(path string) (string, error) {
	if !isFolder(path) {
		return path, nil
	}
	var manifest struct {
		Bin  json.RawMessage
		Main string
	}
	data, err := ReadText(filepath.Join(path, "package.json"))
	if err == nil {
		err = json.Unmarshal(data, &manifest)
	}
	if err != nil && !os.IsNotExist(err) {
		return "", fmt.Errorf("%s: %w", filepath.Join(path, "package.json"), err)
	}
	candidates := slices.Concat(programs(manifest.Bin), []string{manifest.Main}, defaultEntries)
	if entry := firstFile(path, candidates); entry != "" {
		return entry, nil
	}
	return "", fmt.Errorf(`%s has no file to start at: add index.ts, or name one as "main" in its package.json`, path)
}

// ReadText returns a file as UTF-8, whichever byte order mark it has.
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// programs returns the files of a "bin", which is one file, or an object of them by name.
func programs(bin json.RawMessage) []string {
	var file string
	if json.Unmarshal(bin, &file) == nil {
		return []string{file}
	}
	var byName map[string]string
	_ = json.Unmarshal(bin, &byName) // Anything else names no program.
	return slices.Sorted(maps.Values(byName))
}

func firstFile(folder string, names []string) string {
	for _, name := range names {
		path := filepath.Join(folder, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
