// Package project creates and builds the source folders of plugins: see [New] and [Build].
package project

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/meshlite/meshlite/plugins"
)

// A Language is one that there is a guest kit for.
type Language string

// The languages.
const (
	Go   Language = "go"
	Rust Language = "rust"
	C    Language = "c"
	// TypeScript stands for JavaScript too.
	TypeScript Language = "ts"
)

// ErrLanguage is in the chain of the error for a language that has no kit.
var ErrLanguage = errors.New("the languages are go, ts, rust and c")

// kitDir is the folder of a project that holds its copy of the kit.
const kitDir = "kit"

//go:embed all:templates
var templates embed.FS

// files maps slash-separated paths to their contents.
type files map[string][]byte

// New writes a project with a "hello" tool into dir, which may exist. If any of the
// project's files is there already, it writes nothing.
func New(dir string, language Language) error {
	project, err := kit(language)
	if err != nil {
		return err
	}
	data := templateData{Name: nameOf(dir), Language: language}
	if err := project.render(path.Join("templates", string(language)), data); err != nil {
		return err
	}
	for name := range project {
		if file := filepath.Join(dir, name); exists(file) {
			return fmt.Errorf("%s exists already; choose another folder", file)
		}
	}
	optional := files{} // a fresh repository often has these
	if err := optional.render("templates/all", data); err != nil {
		return err
	}
	maps.DeleteFunc(optional, func(name string, _ []byte) bool { return exists(filepath.Join(dir, name)) })
	maps.Copy(project, optional)
	return project.write(dir)
}

// kit returns a language's kit, under the paths that it has in a project.
func kit(language Language) (files, error) {
	var patterns []string
	switch language {
	case Go:
		patterns = []string{"*.go", "sdkhttp/*.go"}
	case Rust:
		patterns = []string{"rust/Cargo.toml", "rust/src/*"}
	case C:
		patterns = []string{"c/*"}
	case TypeScript:
		return typeScriptKit()
	default:
		return nil, fmt.Errorf("there is no kit for %q: %w", language, ErrLanguage)
	}
	found := files{}
	for _, pattern := range patterns {
		names, _ := fs.Glob(plugins.Kits(), pattern) // the patterns are well-formed
		for _, name := range slices.DeleteFunc(names, isGoTest) {
			data, err := fs.ReadFile(plugins.Kits(), name)
			if err != nil {
				return nil, err
			}
			if language == Go {
				name = "plugins/sdk/" + name // so that it keeps its import path
			}
			found[path.Join(kitDir, strings.TrimPrefix(name, string(language)+"/"))] = data
		}
	}
	return found, nil
}

func isGoTest(name string) bool { return strings.HasSuffix(name, "_test.go") }

type templateData struct {
	Name     string
	Language Language
}

// render adds the files made from the templates under root.
func (f files) render(root string, data templateData) error {
	return fs.WalkDir(templates, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		parsed, err := template.ParseFS(templates, name)
		if err != nil {
			return err
		}
		var text bytes.Buffer
		err = parsed.Execute(&text, data)
		f[strings.TrimSuffix(strings.TrimPrefix(name, root+"/"), ".tmpl")] = text.Bytes()
		return err
	})
}

func (f files) write(dir string) error {
	for name, data := range f {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(file, data, 0o666); err != nil {
			return err
		}
	}
	return nil
}

// nameOf reduces a folder's name to one that suits a Go module, a crate and a source.
func nameOf(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	words := regexp.MustCompile(`[a-z][a-z0-9]*`).FindAllString(strings.ToLower(filepath.Base(dir)), -1)
	if len(words) == 0 {
		return "hello"
	}
	return strings.Join(words, "-")
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
