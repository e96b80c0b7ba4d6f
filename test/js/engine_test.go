//go:build outside

package js_test

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
)

// withOnlyPrograms gives a test an empty cache, and a PATH that has only these shell scripts.
func withOnlyPrograms(t *testing.T, scripts map[string]string) {
	t.Helper()
	dir := t.TempDir()
	for name, script := range scripts {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	t.Setenv("PATH", dir)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}

// npmThatPacks returns an npm whose archive of the package has this engine.
func npmThatPacks(t *testing.T, engine []byte) map[string]string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "quickjs-wasi-3.7.1.tgz"))
	testkit.Must(t, err)
	zipped := gzip.NewWriter(file)
	archive := tar.NewWriter(zipped)
	testkit.Must(t, archive.WriteHeader(&tar.Header{Name: "package/quickjs.wasm", Size: int64(len(engine))}))
	_, err = archive.Write(engine)
	testkit.Must(t, err)
	testkit.Must(t, archive.Close())
	testkit.Must(t, zipped.Close())
	testkit.Must(t, file.Close())
	return map[string]string{"npm": "/bin/cp '" + file.Name() + "' ."}
}

func bundleWith(t *testing.T, engine string) error {
	t.Helper()
	_, err := js.NewBundler(engine).Bundle(t.Context(), writeFiles(t, map[string]string{"index.ts": "1"}))
	return err
}

func wantBundleError(t *testing.T, engine string, words ...string) {
	t.Helper()
	err := bundleWith(t, engine)
	if err == nil {
		t.Fatal("the bundle was made")
	}
	testkit.WantContains(t, err.Error(), words...)
}

func TestTheEngineIsFetchedOnceAndThenComesFromTheCache(t *testing.T) {
	engine, err := os.ReadFile(enginePath(t))
	testkit.Must(t, err)
	withOnlyPrograms(t, npmThatPacks(t, engine))
	testkit.Must(t, bundleWith(t, ""))

	t.Setenv("PATH", t.TempDir())
	testkit.Must(t, bundleWith(t, ""))
}

func TestAnEngineWithAnotherDigestIsRefused(t *testing.T) {
	engine, err := os.ReadFile(enginePath(t))
	testkit.Must(t, err)
	engine[len(engine)/2]++
	withOnlyPrograms(t, npmThatPacks(t, engine))
	wantBundleError(t, "", "has the sha256")

	dir := writeFiles(t, map[string]string{"quickjs.wasm": string(engine)})
	wantBundleError(t, dir, "js.engine", "quickjs-wasi@3.7.1", "has the sha256")
}

func TestAFailedFetchIsNotRepeatedAtOnceAndAnEngineIsStillFound(t *testing.T) {
	engine := readEngine(t)
	runs := filepath.Join(t.TempDir(), "runs")
	withOnlyPrograms(t, map[string]string{"npm": "echo ran >> '" + runs + "'; echo offline >&2; exit 1"})
	bundler := js.NewBundler("")
	project := writeFiles(t, map[string]string{"index.ts": "1"})
	for range 3 {
		_, err := bundler.Bundle(t.Context(), project)
		testkit.WantContains(t, fmt.Sprint(err), "offline")
	}
	if log, _ := os.ReadFile(runs); string(log) != "ran\n" {
		t.Errorf("npm's runs left %q, want one", log)
	}

	cache, err := os.UserCacheDir()
	testkit.Must(t, err)
	testkit.Must(t, os.CopyFS(cache, os.DirFS(writeFiles(t, map[string]string{"meshlite/quickjs-wasi-3.7.1.wasm": engine}))))
	_, err = bundler.Bundle(t.Context(), project)
	testkit.Must(t, err)
}

func TestWithNoEngineTheErrorSaysWhatToDo(t *testing.T) {
	withOnlyPrograms(t, nil)
	wantBundleError(t, "", "npm", "quickjs-wasi@3.7.1", "beside this program", "js.engine")

	withOnlyPrograms(t, map[string]string{"npm": "echo 'npm error code E404' >&2; exit 1"})
	wantBundleError(t, "", "E404", "js.engine")
}
