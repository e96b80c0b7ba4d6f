//go:build outside

package runs_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// .ci/js installs the engine, and runs this.
func TestATypeScriptRunSurvivesAKillAtEveryWrite(t *testing.T) {
	t.Parallel()
	testdata := filepath.Join(testkit.Root(t), "test", "js", "testdata")
	bundler := js.NewBundler(filepath.Join(testdata, "node_modules", "quickjs-wasi"))
	module, err := bundler.Bundle(t.Context(), filepath.Join(testdata, "kit", "agent.ts"))
	testkit.Must(t, err)
	path := filepath.Join(t.TempDir(), "agent.wasm")
	testkit.Must(t, os.WriteFile(path, module, 0o600))
	killAtEveryWrite(t, runtime.Plugin{Path: nodetest.Precompile(t, path), Allow: everyGrant})
}
