//go:build outside

package declarations

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

// .ci/js runs this, with tsc on PATH.
func TestTheDeclarationsOfAnySchemasCompileTogether(t *testing.T) {
	t.Parallel()
	var all strings.Builder
	for seed := range uint64(1000) {
		all.WriteString(Of(randomTool(t, seed)))
	}
	for name, vast := range vastSchemas() {
		all.WriteString(Of(name, []byte(`{"inputSchema":`+vast.schema+`}`)))
	}
	all.WriteString(Of("plant", []byte(treeTool)))
	all.WriteString(`
tools.plant({ root: { children: [{ id: 1, children: [] }] }, at: [1], again: { root: {} } });
// @ts-expect-error
tools.plant({ root: { children: [{ children: [{ id: 2 }] }] } });
// @ts-expect-error
tools.plant({ root: {}, kind: "ash" });
`)
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "all.ts"), []byte(all.String()), 0o600))
	tsc := exec.CommandContext(t.Context(), "tsc", "--strict", "--noEmit", "--lib", "es2022", "all.ts")
	tsc.Dir = dir
	if out, err := tsc.CombinedOutput(); err != nil {
		t.Errorf("tsc: %v\n%.4000s", err, out)
	}
}
