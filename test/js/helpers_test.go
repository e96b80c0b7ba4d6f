//go:build outside

package js_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// npmPath returns a path in the node_modules that .ci/js installs.
func npmPath(t testing.TB, elements ...string) string {
	t.Helper()
	path := filepath.Join(testkit.Root(t), "test", "js", "testdata", "node_modules", filepath.Join(elements...))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; .ci/js installs it", err)
	}
	return path
}

// enginePath returns the value for js.engine.
func enginePath(t testing.TB) string {
	t.Helper()
	return npmPath(t, "quickjs-wasi", "quickjs.wasm")
}

// writeFiles makes a folder with the given files, whose names have slashes, and returns it.
func writeFiles(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, filepath.FromSlash(name))
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return dir
}

// writeProject is writeFiles for sources that import the installed npm packages.
func writeProject(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := writeFiles(t, files)
	testkit.Must(t, os.Symlink(npmPath(t), filepath.Join(dir, "node_modules")))
	return dir
}
