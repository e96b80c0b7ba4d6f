//go:build outside

package interop_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// usesOfRealTools has well-typed uses, and ill-typed ones that tsc must refuse.
const usesOfRealTools = `
async function script() {
  await tools.memory__create_entities({ entities: [{ name: "a", entityType: "b", observations: ["c"] }] });
  const graph = await tools.memory__read_graph();
  const names: string[] = graph.entities.map((entity) => entity.name);
  const sum: string = await tools["everything__get-sum"]({ a: 1, b: 2 });
  const listed = await tools.files__list_directory_with_sizes({ path: ".", sortBy: "size" });
  // @ts-expect-error: a property is missing.
  await tools.memory__create_entities({ entities: [{ name: "a" }] });
  // @ts-expect-error: the result has no such property.
  graph.entities[0].age;
  // @ts-expect-error: a number is not a string.
  await tools["everything__get-sum"]({ a: "1", b: 2 });
  // @ts-expect-error: the value is not among those of the enum.
  await tools.files__list_directory_with_sizes({ path: ".", sortBy: "colour" });
  // @ts-expect-error: an optional property is misspelt.
  await tools.files__read_text_file({ path: "a", haed: 1 });
  // @ts-expect-error: there is no such tool.
  await tools.memory__forget({});
  return [names, sum, listed.content];
}
`

func TestTheDeclarationsOfRealServersCompile(t *testing.T) {
	t.Parallel()
	n := serve(t, "solo", object{"plugins": notesPlugin(t), "mcpServers": object{
		"everything": everythingServer(t),
		"files":      object{"command": installed(t, "mcp-server-filesystem"), "args": []string{t.TempDir()}},
		"memory":     object{"command": installed(t, "mcp-server-memory")},
		"fixture":    object{"command": installed(t, "everything-server")},
		"basic":      object{"command": installed(t, "mcp-server-basic-vanillajs"), "args": []string{"--stdio"}},
		"monitor":    object{"command": installed(t, "mcp-system-monitor-server"), "args": []string{"--stdio"}},
	}})
	n.awaitTools("notes__add", "everything__echo", "files__read_file", "memory__read_graph", "fixture__test_simple_text", "basic__get-time", "monitor__get-system-info")

	var source strings.Builder
	codeView := connect(t, n.url+"?expose=code", nodetest.Modern)
	for listed, err := range connect(t, n.url, nodetest.Modern).Tools(t.Context(), nil) {
		testkit.Must(t, err)
		source.WriteString(call(t, codeView, "describe_tool", object{"name": listed.Name}))
	}
	testkit.WantOmits(t, source.String(), "too large to show")
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "script.ts"), []byte(source.String()+usesOfRealTools), 0o600))
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "tsconfig.json"), []byte(`{"compilerOptions":{"strict":true,"noEmit":true,"lib":["es2022"],"types":[]}}`), 0o600))
	run(t, nil, "tsc", "--project", dir)
}
