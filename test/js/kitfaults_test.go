//go:build outside

package js_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func newFaultsNode(t *testing.T) *runtime.Node {
	t.Helper()
	node := newKitNode(t, runtime.Config{Limits: tool.Limits{Message: tool.MiB}})
	plugin := runtime.Plugin{Path: kitFile(t, "faults.ts"), Memory: 16 * tool.MiB, Allow: runtime.Allow{Tools: []string{"faults/*"}}}
	plugin.Timeout = 5 * testkit.Patience // On a busy machine, a flood would pass the default before it has filled the memory.
	testkit.Must(t, node.AddPlugin(t.Context(), "faults", plugin))
	return node
}

// markedLine returns the place of the line in faults.ts that ends with a comment.
func markedLine(t *testing.T, comment string) string {
	t.Helper()
	source, err := os.ReadFile(kitFile(t, "faults.ts"))
	testkit.Must(t, err)
	before, _, found := strings.Cut(string(source), "// "+comment+"\n")
	if !found {
		t.Fatalf("faults.ts has no line marked %q", comment)
	}
	return fmt.Sprintf("faults.ts:%d:", strings.Count(before, "\n")+1)
}

func TestAFailedCallPointsAtTheAuthorsLine(t *testing.T) {
	t.Parallel()
	node := newFaultsNode(t)
	for name, want := range map[string]string{
		"throw":           "RangeError: out of range",
		"throw_text":      "only a text",
		"null":            "TypeError: cannot read property 'member' of undefined",
		"unhandled":       "unhandled rejection: nobody waits",
		"timer":           "uncaught exception: SyntaxError",
		"stuck":           "a promise that can never settle",
		"stuck_resolvers": "a promise that can never settle",
		"stuck_run":       "a promise that can never settle",
		"bad_output":      "id: is required",
		"not_json":        "BigInt",
		"callee":          "ToolError: faults/throw_text: only a text",
		"late":            "register it while the plugin loads",
	} {
		got := outcomeOf(t, node, "faults/"+name, `{}`)
		testkit.WantContains(t, got, "failed: ", want, markedLine(t, name))
		testkit.WantOmits(t, got, "bundle.js", "meshlite:")
		wantOutcome(t, node, "faults/ping", `{}`, "pong")
	}
}

func TestAPluginThatCannotLoadPointsAtTheAuthorsLine(t *testing.T) {
	t.Parallel()
	node := newKitNode(t, runtime.Config{})
	for line, want := range map[string]string{
		`const a: = 1;`:                                      `Unexpected "="`,
		`import "left-pad";`:                                 `Could not resolve "left-pad"`,
		`import "./absent.ts";`:                              `Could not resolve "./absent.ts"`,
		`import { tol } from "meshlite"; tol();`:             `"tol"`,
		`console.log(/[b-a]/u, 1 / 2);`:                      "invalid regular expression",
		`throw new Error("not today");`:                      "not today",
		`Promise.reject(new Error("ignored"));`:              "unhandled rejection: ignored",
		`await new Promise(() => {});`:                       "can never settle",
		`tool("first", {}, () => "");`:                       "registered twice",
		`tool("b", () => "");`:                               "takes a name, an object of options, and a function",
		`tool("b", { input: { type: "string" } }, () => 1);`: "its input must be an object",
	} {
		dir := writeFiles(t, map[string]string{
			"index.ts":    `import "./lib/more.ts";`,
			"lib/more.ts": "import { tool } from \"meshlite\";\ntool(\"first\", {}, (): string => \"é\");\n" + line + "\n",
		})
		err := node.AddPlugin(t.Context(), "broken", runtime.Plugin{Path: dir})
		testkit.WantContains(t, fmt.Sprint(line, " gave ", err), want, "lib/more.ts:3:")
	}
}

func TestLettersBeyondASCIIDoNotMoveAnErrorsPlace(t *testing.T) {
	t.Parallel()
	letters := strings.Repeat("日本語😀", 5)
	for _, literal := range []string{"/" + letters + "/", "String.raw`" + letters + "`"} {
		source := "console.log(" + literal + ");\n  throw new Error();" + strings.Repeat("\nconsole.log(1);", 9)
		output, ending := runProgram(t, plugins.Spec{Path: writeFiles(t, map[string]string{"index.js": source})}, "")
		testkit.WantContains(t, output+ending, "index.js:2:")
	}
}

func TestARunawayToolFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	node := newFaultsNode(t)
	wantOthersServed := func() {
		t.Helper()
		wantOutcome(t, node, "faults/ping", `{}`, "pong")
		wantOutcome(t, node, "test/echo", `{}`, "{}")
	}
	for _, name := range []string{"spin", "spin_async", "backtrack", "flood_output"} {
		var running sync.WaitGroup
		running.Go(func() { nodetest.WantTimeout(t, node, "faults/"+name, nil, tool.Unknown) })
		wantOthersServed()
		running.Wait()
		wantOthersServed()
	}
	for name, want := range map[string][]string{
		"hog":         {"memory limit"},
		"flood_calls": {"memory limit"},
		"recurse":     {"Maximum call stack size exceeded", markedLine(t, "recurse")},
		"nested_json": {"stack"},
		"huge_result": {"too_large"},
	} {
		testkit.WantContains(t, name+" gave "+outcomeOf(t, node, "faults/"+name, `{}`), want...)
		wantOthersServed()
	}

	wantOutcome(t, node, "faults/leave_behind", `{}`, "left")
	wantOutcome(t, node, "faults/pause", `{}`, "paused")
}

func TestATypeScriptPluginIsLoadedAgainWhenItsSourcesChange(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.ts": `import { tool } from "meshlite"; import { word } from "./word"; tool("say", {}, () => word);`,
		"word.ts":  `export const word: string = "one";`,
	})
	node := newKitNode(t, runtime.Config{})
	testkit.Must(t, node.AddPlugin(t.Context(), "words", runtime.Plugin{Path: dir}))
	wantOutcome(t, node, "words/say", `{}`, "one")

	testkit.Must(t, os.WriteFile(filepath.Join(dir, "word.ts"), []byte("\nexport const word: string = ;"), 0o600))
	testkit.Eventually(t, "the status to show the fault", func() bool {
		return strings.Contains(fmt.Sprint(nodetest.SourceStatus(node, "words")), "word.ts:2:")
	})
	wantOutcome(t, node, "words/say", `{}`, "one")

	testkit.Must(t, os.WriteFile(filepath.Join(dir, "word.ts"), []byte(`export const word = "two";`), 0o600))
	testkit.Eventually(t, "the new version", func() bool { return outcomeOf(t, node, "words/say", `{}`) == "two" })
}

func TestAPluginIsLoadedAgainWhenWhatItImportsAppears(t *testing.T) {
	t.Parallel()
	node := newKitNode(t, runtime.Config{})
	for name, missing := range map[string]struct{ imported, file string }{
		"relative": {"./lib/word", "src/lib/word.ts"},
		"aliased":  {"@/word", "shared/word.ts"},
		"package":  {"word", "node_modules/word/index.js"},
	} {
		dir := writeFiles(t, map[string]string{
			"package.json":    `{"name": "words"}`,
			"tsconfig.json":   `{"compilerOptions": {"paths": {"@/*": ["./shared/*"]}}}`,
			"src/index.ts":    `import { tool } from "meshlite"; import { word } from "./word"; tool("say", {}, () => word);`,
			"src/word.ts":     `export const word = "one";`,
			"src/lib/note.md": "",
			"shared/note.md":  "",
		})
		testkit.Must(t, node.AddPlugin(t.Context(), name, runtime.Plugin{Path: filepath.Join(dir, "src", "index.ts")}))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, "src", "word.ts"), fmt.Appendf(nil, "export * from %q;", missing.imported), 0o600))
		testkit.Eventually(t, "the status to show the fault", func() bool {
			return strings.Contains(fmt.Sprint(nodetest.SourceStatus(node, name)), "Could not resolve")
		})

		file := filepath.Join(dir, filepath.FromSlash(missing.file))
		testkit.Must(t, os.MkdirAll(filepath.Dir(file), 0o700))
		testkit.Must(t, os.WriteFile(file, []byte(`export const word = "two";`), 0o600))
		testkit.Eventually(t, "the new version of "+name, func() bool { return outcomeOf(t, node, name+"/say", `{}`) == "two" })
	}
}
