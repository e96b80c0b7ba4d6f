// Package api holds the Go API to that of each release. It is a module of its own, so that
// apidiff stays out of the main one.
//
// A folder in testdata is a release, and has a file for each public package. record_test.go writes them.
package api

import (
	"bufio"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/meshlite/meshlite"

func TestTheReleasedAPIStillWorks(t *testing.T) {
	if *record != "" {
		recordRelease(t, *record)
	}
	files, err := filepath.Glob("testdata/*/*.export")
	if err != nil || len(files) == 0 {
		t.Fatalf("no release is recorded: %v", err)
	}
	for _, file := range files {
		released := readRecorded(t, file)
		for _, change := range incompatibleChanges(released, loadCurrent(t, released.Path())) {
			t.Errorf("%s, since %s: %s", released.Path(), filepath.Base(filepath.Dir(file)), change)
		}
	}
}

func TestTheGuardTellsAMoveFromABreak(t *testing.T) {
	const (
		released = `package old; type T struct{ A int }; func (T) M() {}; func F(T) {}`
		aliased  = `package old; import "` + module + `/home"; type T = home.T; func F(T) {}`
	)
	for _, test := range []struct{ name, current, home, want string }{
		{"moved", aliased, `type T struct{ A, B int }; func (T) M() {}`, ""},
		{"moved without a field", aliased, `type T struct{ B int }; func (T) M() {}`, "T.A: removed"},
		{"moved without a method", aliased, `type T struct{ A int }`, "T.M: removed"},
		{"a function removed", `package old; type T struct{ A int }; func (T) M() {}`, "", "F: removed"},
	} {
		home := typeCheck(t, "home", "package home; "+test.home, nil)
		changes := incompatibleChanges(typeCheck(t, "old", released, nil), typeCheck(t, "old", test.current, home))
		if got := strings.Join(changes, "; "); got != test.want {
			t.Errorf("%s: the guard reports %q, want %q", test.name, got, test.want)
		}
	}
}

func incompatibleChanges(released, current *types.Package) []string {
	for _, pkg := range slices.Concat(released.Imports(), current.Imports(), []*types.Package{released, current}) {
		adoptAliasedTypes(pkg)
	}
	var messages []string
	for _, change := range apidiff.Changes(released, current).Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

// adoptAliasedTypes treats a type of ours that pkg names through an alias as pkg's own.
// Otherwise apidiff calls every move between packages a break, and compares none of the
// moved type's fields and methods.
func adoptAliasedTypes(pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		alias, ok := pkg.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.IsAlias() || !alias.Exported() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.Obj().Pkg() != nil && strings.HasPrefix(named.Obj().Pkg().Path(), module+"/") {
			*named.Obj() = *types.NewTypeName(token.NoPos, pkg, name, named)
		}
	}
}

// readRecorded reads a line with the package's path, and then its export data.
func readRecorded(t *testing.T, path string) *types.Package {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader := bufio.NewReader(file)
	importPath, err := reader.ReadString('\n')
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	pkg, err := gcexportdata.Read(reader, token.NewFileSet(), map[string]*types.Package{}, strings.TrimSpace(importPath))
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return pkg
}

// loadCurrent loads one package by itself, because adoptAliasedTypes edits those that it imports.
func loadCurrent(t *testing.T, importPath string) *types.Package {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Dir: "../..", Mode: packages.NeedName | packages.NeedTypes}, importPath)
	if err != nil {
		t.Fatal(err)
	}
	if len(loaded[0].Errors) > 0 {
		t.Fatalf("%s: %v", importPath, loaded[0].Errors)
	}
	return loaded[0].Types
}

// onlyImport is an importer that knows one package.
type onlyImport struct{ pkg *types.Package }

func (o onlyImport) Import(string) (*types.Package, error) { return o.pkg, nil }

func typeCheck(t *testing.T, name, source string, imported *types.Package) *types.Package {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name+".go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	config := types.Config{Importer: onlyImport{imported}}
	pkg, err := config.Check(module+"/"+name, positions, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return pkg
}
