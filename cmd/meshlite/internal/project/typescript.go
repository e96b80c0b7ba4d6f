package project

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
)

// typesDir is the folder of a TypeScript project that holds the kit, which only editors and tsc read.
const typesDir = "types"

var relativeImport = regexp.MustCompile(`"(\.\.?/[^"]+\.ts)";`)

// typeScriptKit returns the files that a plugin and its tests can import, and those that they import.
func typeScriptKit() (files, error) {
	found := files{}
	for wanted := []string{"kit/index.ts", "testing/index.ts"}; len(wanted) > 0; wanted = wanted[1:] {
		name := wanted[0]
		if found[path.Join(typesDir, name)] != nil {
			continue
		}
		source, err := fs.ReadFile(js.Kit(), name)
		if err != nil {
			return nil, err
		}
		found[path.Join(typesDir, name)] = source
		for line := range strings.Lines(string(source)) {
			if match := relativeImport.FindStringSubmatch(line); match != nil && !strings.HasPrefix(line, "//") {
				wanted = append(wanted, path.Join(path.Dir(name), match[1]))
			}
		}
	}
	return found, nil
}

func (b build) bundle(ctx context.Context, bundler *plugins.Bundler, source string) error {
	module, err := bundler.Bundle(ctx, source)
	if err != nil {
		return err
	}
	return os.WriteFile(b.out, module, 0o666)
}

var testFileName = regexp.MustCompile(`\.test\.m?[jt]s$`)

// TestFiles returns the files of TypeScript tests in and beneath a folder, or else source itself.
func TestFiles(source string) ([]string, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{source}, nil
	}
	var found []string
	err = fs.WalkDir(os.DirFS(source), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		isSkipped := entry.Name() == "node_modules" || entry.Name()[0] == '.'
		switch {
		case isSkipped && entry.IsDir():
			return fs.SkipDir
		case !isSkipped && !entry.IsDir() && testFileName.MatchString(name):
			found = append(found, filepath.Join(source, name))
		}
		return nil
	})
	if err == nil && len(found) == 0 {
		err = fmt.Errorf(`%s has no file named *.test.ts; a plugin in Go or Rust is tested with "go test" or "cargo test"`, source)
	}
	return found, err
}
