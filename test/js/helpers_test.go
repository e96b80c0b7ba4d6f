//go:build outside

package js_test

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// gcPercent trades memory for the processor time of bundling and compiling, which make much garbage.
const gcPercent = 400

func TestMain(m *testing.M) {
	debug.SetGCPercent(gcPercent)
	nodetest.Main(m)
}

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

// sharedCacheSize is the limit that [nodetest.SharePluginCache] gives the same folder.
const sharedCacheSize = 512 * tool.MiB

var compileEngine sync.Once

// warmCache returns the plugin cache that all suites share, once it has the engine's machine code.
// Parallel tests would otherwise each compile that.
func warmCache(t testing.TB) string {
	t.Helper()
	compileEngine.Do(func() {
		node := nodetest.NewWithPlugins(t, runtime.Config{JS: runtime.JS{Engine: enginePath(t), Bundler: js.NewBundler}})
		_, err := node.RunScript(t.Context(), "")
		testkit.Must(t, err)
	})
	return testkit.CacheDir(t, "test/internal/nodetest")
}

// warmJS returns the settings of a node that can bundle, and finds the engine compiled if it shares the cache.
func warmJS(t testing.TB) runtime.JS {
	t.Helper()
	warmCache(t)
	return runtime.JS{Engine: enginePath(t), Bundler: js.NewBundler}
}

// warmDataDir returns a new data folder whose plugin cache is the shared one.
func warmDataDir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	testkit.Must(t, os.Symlink(warmCache(t), filepath.Join(dir, "plugins")))
	return dir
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
