package api

import (
	"bytes"
	"flag"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

var record = flag.String("record", "", "write the API of every public package to this `folder` of testdata, such as v2")

func TestEveryPublicPackageIsRecorded(t *testing.T) {
	newest := newestRelease(t)
	for _, importPath := range publicPackages(t) {
		if _, err := os.Stat(recordPath(newest, importPath)); err != nil {
			t.Errorf("%s has no record in %s, so nothing guards its API: %v", importPath, newest, err)
		}
	}
}

// publicPackages lists the packages that another module can import. Those of test have only tests.
func publicPackages(t *testing.T) []string {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Dir: "../..", Mode: packages.NeedName | packages.NeedFiles}, "./...")
	if err != nil {
		t.Fatal(err)
	}
	var public []string
	for _, pkg := range loaded {
		isInternal := slices.Contains(strings.Split(pkg.PkgPath, "/"), "internal")
		if !isInternal && pkg.Name != "main" && len(pkg.GoFiles) > 0 {
			public = append(public, pkg.PkgPath)
		}
	}
	if len(public) == 0 {
		t.Fatal("found no public package")
	}
	return public
}

// releaseNumber returns N for the folder vN, and otherwise 0, as for the first release's.
func releaseNumber(folder string) int {
	digits, hasPrefix := strings.CutPrefix(folder, "v")
	number, err := strconv.Atoi(digits)
	if !hasPrefix || err != nil {
		return 0
	}
	return number
}

func newestRelease(t *testing.T) string {
	t.Helper()
	folders, err := os.ReadDir("testdata")
	if err != nil || len(folders) == 0 {
		t.Fatalf("no release is recorded: %v", err)
	}
	return slices.MaxFunc(folders, func(a, b os.DirEntry) int { return releaseNumber(a.Name()) - releaseNumber(b.Name()) }).Name()
}

func recordPath(release, importPath string) string {
	name := strings.ReplaceAll(strings.TrimPrefix(importPath, module+"/"), "/", "-")
	return filepath.Join("testdata", release, name+".export")
}

// recordRelease writes what readRecorded reads. It may replace the newest release, which is
// recorded again until it is published, but no earlier one.
func recordRelease(t *testing.T, release string) {
	newest := newestRelease(t)
	if releaseNumber(release) < max(1, releaseNumber(newest)) {
		t.Fatalf("cannot record %q: the name must be v and a number, and the newest release is %s", release, newest)
	}
	files := map[string][]byte{}
	for _, importPath := range publicPackages(t) {
		data := bytes.NewBufferString(importPath + "\n")
		// An empty file set leaves out positions, which would name the folders of this machine.
		if err := gcexportdata.Write(data, token.NewFileSet(), loadCurrent(t, importPath)); err != nil {
			t.Fatalf("%s: %v", importPath, err)
		}
		files[recordPath(release, importPath)] = data.Bytes()
	}
	folder := filepath.Join("testdata", release)
	if err := os.RemoveAll(folder); err != nil {
		t.Fatal(err)
	}
	if err := os.Mkdir(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	for path, data := range files {
		if err := os.WriteFile(path, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
