//go:build outside

package js_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// An author runs meshlite in a folder, with no other program on PATH and an empty cache.
type author struct {
	t         *testing.T
	dir, home string
}

// newAuthor adds a configuration that names the engine.
func newAuthor(t *testing.T, dir string) author {
	a := author{t: t, dir: dir, home: t.TempDir()}
	a.write("meshlite.json", `{"js": {"engine": `+string(rawjson.Quote(enginePath(t)))+`}}`)
	return a
}

func (a author) write(name, text string) {
	a.t.Helper()
	testkit.Must(a.t, os.WriteFile(filepath.Join(a.dir, name), []byte(text), 0o600))
}

func (a author) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(a.t.Context(), testkit.Program(a.t, "cmd/meshlite"), args...)
	cmd.Dir = a.dir
	cmd.Env = []string{"PATH=" + a.home, "HOME=" + a.home, "GOGC=" + strconv.Itoa(gcPercent)}
	return cmd
}

// want runs a command, and checks its exit status and what it prints.
func (a author) want(status int, line string, parts ...string) {
	a.t.Helper()
	cmd := a.command(strings.Fields(line)...)
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		a.t.Fatalf("meshlite %s exited with %d, want %d:\n%s", line, got, status, output)
	}
	testkit.WantContains(a.t, string(output), parts...)
}

func (a author) typeCheck(project string) ([]byte, error) {
	return exec.CommandContext(a.t.Context(), npmPath(a.t, ".bin", "tsc"), "--project", filepath.Join(a.dir, project)).CombinedOutput()
}

func TestANewTypeScriptProjectBuildsAndPassesItsTests(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, t.TempDir())
	a.want(0, "plugin new greeter --lang ts")
	a.want(0, "plugin test greeter", "ok    greeter/index.test.ts: hello greets by name", "2 passed")
	a.want(0, "call --plugin greeter hello name=Ada --data-dir "+warmDataDir(t), "Hello, Ada!")
	a.want(0, "plugin build greeter", filepath.Join("greeter", "plugin.wasm"))

	if output, err := a.typeCheck("greeter"); err != nil {
		t.Errorf("tsc: %v\n%s", err, output)
	}
	a.write("greeter/more.ts", `import { tool } from "meshlite"; tool("a", { input: { type: "object", properties: {} } }, (input) => input.name);`)
	output, _ := a.typeCheck("greeter")
	testkit.WantContains(t, string(output), "Property 'name' does not exist")

	// A failed build leaves the last module, which needs no engine beside it.
	a.write("greeter/index.ts", "\nlet = = 1")
	a.want(1, "plugin build greeter", "index.ts:2:")
	a.write("meshlite.json", "{}")
	a.want(0, "plugin inspect greeter/plugin.wasm", "javascript", "Greet someone", "It asks for no grants.")
	a.want(0, "call --plugin greeter/plugin.wasm hello name=Ada", "Hello, Ada!")
}

func TestATypeScriptPluginIsPushedAndRunsWhereThereIsNoEngine(t *testing.T) {
	t.Parallel()
	registry := nodetest.StartRegistry(t)
	reference := "oci://" + registry.Address + "/team/greeter:1.0"
	a := newAuthor(t, t.TempDir())
	testkit.Must(t, os.Mkdir(filepath.Join(a.home, ".docker"), 0o700))
	testkit.Must(t, os.WriteFile(filepath.Join(a.home, ".docker", "config.json"), []byte(registry.DockerConfig()), 0o600))
	a.want(0, "plugin new greeter --lang ts")
	a.want(1, "plugin push greeter "+reference, "greeter has no plugin.wasm", "meshlite plugin build")
	a.want(1, "plugin push greeter/index.ts "+reference, "WebAssembly")
	a.want(0, "plugin build greeter")
	a.want(0, "plugin push greeter "+reference, "@sha256:")

	testkit.Must(t, os.RemoveAll(filepath.Join(a.dir, "greeter")))
	a.write("meshlite.json", "{}")
	a.want(0, "call --plugin "+reference+" hello name=Ada --data-dir "+warmDataDir(t), "Hello, Ada!")
}

func TestPluginTestReportsEachFailure(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, writeFiles(t, map[string]string{
		"a.test.ts": `import { assert, test } from "meshlite/testing";
			test("wrong", () => assert.equal({ n: 1 }, { n: 2 }));
			test("right", () => console.log("printed"));`,
		"deep/b.test.ts":           "\nimport 'absent';",
		"c.test.ts":                `import { tool } from "meshlite"; tool("0", {}, () => "");`,
		"node_modules/p/d.test.ts": "not a test",
		"empty/notes.txt":          "",
	}))
	a.want(1, "plugin test", "FAIL  a.test.ts: wrong", `got {"n": 1}, want {"n": 2}`, "a.test.ts:2:", "printed", "ok    a.test.ts: right",
		"b.test.ts:2:", "it has no tests", "3 failed, 1 passed")
	a.want(0, "plugin test a.test.ts --run ^r", "1 passed")
	a.want(1, "plugin test empty", "has no file named *.test.ts")
}

func TestTheKitPassesItsOwnTests(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, t.TempDir())
	testkit.Must(t, os.Symlink(kitFile(t, ""), filepath.Join(a.dir, "kit")))
	a.want(0, "plugin test kit", "ok    kit/fake.test.ts", "ok    kit/loop.test.ts", "ok    kit/schema.test.ts")
}

func TestTheManualsTypeScriptCompilesAndPassesItsTest(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testkit.Root(t), "docs", "typescript.md"))
	testkit.Must(t, err)
	aboutTheKit, _, _ := strings.Cut(string(page), "\n## Building\n")
	var source strings.Builder
	for _, rest := range strings.Split(aboutTheKit, "```ts\n")[1:] {
		block, _, _ := strings.Cut(rest, "```")
		source.WriteString(block)
	}
	a := newAuthor(t, writeProject(t, map[string]string{"manual.test.ts": source.String()}))
	a.want(0, "plugin new . --lang ts")
	a.want(0, "plugin test manual.test.ts", "1 passed")
	if output, err := a.typeCheck("."); err != nil {
		t.Errorf("tsc: %v\n%s", err, output)
	}
}

func TestALoneFileIsAPluginHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const source = "import { tool } from 'meshlite';\r\ntool('hello', {}, (input: { name?: string }) => `Grüß dich, ${input.name}`);\r\n"
	inUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(source)
	testkit.Must(t, err)
	a := newAuthor(t, writeFiles(t, map[string]string{
		"marked.ts": "\ufeff" + source,
		"WIDE.TS":   inUTF16,
		"latin.ts":  "\n// Gr\xfc\xdf\n",
		"bare.ts":   "export default () => 1",
	}))
	a.want(0, "call --plugin marked.ts marked/hello name=Ada --data-dir "+warmDataDir(t), "Grüß dich, Ada")
	a.want(1, "plugin inspect bare.ts", `does not import "meshlite"`)
	a.want(1, "plugin build latin.ts", "latin.ts:2:1: this line is not in UTF-8")
	a.want(0, "plugin build WIDE.TS", "plugin.wasm")
	a.want(0, "call --plugin plugin.wasm hello name=Ada --data-dir "+warmDataDir(t), "Grüß dich, Ada")
}

func TestTheMarkdownExampleServesARealClientWithNoNode(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, writeProject(t, nil))
	for _, name := range []string{"package.json", "index.ts", "index.test.ts"} {
		source, err := os.ReadFile(filepath.Join(testkit.Root(t), "examples", "plugins", "markdown", name))
		testkit.Must(t, err)
		a.write(name, string(source))
	}
	a.want(0, "plugin test", "4 passed")
	a.want(0, "plugin build")

	// Neither the packages nor the engine are needed from here on.
	testkit.Must(t, os.Remove(filepath.Join(a.dir, "node_modules")))
	a.write("meshlite.json", `{"plugins": {"markdown": {"path": "plugin.wasm", "allow": {"state": true}}}}`)
	server := a.command("serve", "--stdio", "--data-dir", warmDataDir(t))
	var serverLog bytes.Buffer
	server.Stderr = &serverLog
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, &serverLog)
	}
	defer session.Close()
	wantJSON := func(got any, err error, parts ...string) {
		t.Helper()
		testkit.Must(t, err)
		encoded, err := rawjson.Marshal(got)
		testkit.Must(t, err)
		testkit.WantContains(t, string(encoded), parts...)
	}
	call := func(name, arguments string) (*mcp.CallToolResult, error) {
		return session.CallTool(t.Context(), &mcp.CallToolParams{Name: "markdown__" + name, Arguments: json.RawMessage(arguments)})
	}

	tools, err := session.ListTools(t.Context(), nil)
	wantJSON(tools, err, `"required":["markdown"]`, `"required":["headings"]`, "the document's name")
	rendered, err := call("render", `{"markdown": "# Grüße"}`)
	testkit.Must(t, err)
	testkit.WantContains(t, rendered.Content[0].(*mcp.TextContent).Text, "<h1>Grüße</h1>")
	saved, err := call("save", `{"name": "guide", "markdown": "# One\n\n## Two"}`)
	wantJSON(saved, err, `"structuredContent":{"headings":[{"level":1,"text":"One"},{"level":2,"text":"Two"}]}`)
	refused, err := call("save", `{"name": "a b", "markdown": ""}`)
	wantJSON(refused, err, `"isError":true`, "invalid arguments: name:")
	read, err := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "markdown://guide"})
	wantJSON(read, err, `"text":"# One\n\n## Two"`)
}
