//go:build outside

package js_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestAModelsScriptGivesItsValueOrTheCure(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	for code, want := range map[string]string{
		"```js \nreturn 1```":                     "1",
		`return new Map([["a", new Set([1n])]])`:  `{"a":[1]}`,
		`return [new Map([[[1], 2]]), 2n ** 64n]`: `[[[[1],2]],"18446744073709551616"]`,
		`return new Map([["a", 1]]).keys()`:       `["a"]`,
		`return new RangeError("far")`:            `{"name":"RangeError","message":"far"}`,
		`return tools.math__add({a: 1n, b: 2n})`:  `{"sum":3}`,
		`return [...new Set<string>(["s"])]`:      `["s"]`,
		`console.table([{a: 1}])`:                 "null\n[ { a: 1 } ]",
	} {
		wantScript(t, node, code, want)
	}
	for code, want := range map[string]string{
		`return tools.my-server__echo({})`:                   "needs brackets",
		`return tools.math.add({})`:                          "needs brackets",
		`const fs = require("fs")`:                           "no modules",
		`export default async function main() {}`:            "no imports or exports",
		`return (await tools.text__hello()).content[0].text`: "not an MCP result",
		`return [1].map((a) => tools.math__add({a, b: 1}))`:  "needs await",
		`await Promise.any([tools.absent()])`:                `unknown tool "absent"`,
		`const m = new Map(); m.set("m", m); return m`:       "circular",
		`const a = {}; a.a = a; return a`:                    "the returned value cannot be JSON",
	} {
		testkit.WantContains(t, thrownBy(t, node, code), want)
	}
	for _, code := range []string{`async function main() { return tools.text__hello() }; main()`, `async () => { return 1 }`} {
		result, err := node.RunScript(t.Context(), code)
		testkit.Must(t, err)
		testkit.WantContains(t, result.Text(), "return await main()")
	}
}

// A countingBundler counts the scripts that reach the parser outside the sandbox.
type countingBundler struct {
	scripting.Toolchain
	stripped atomic.Int32
}

func (b *countingBundler) StripTypes(ctx context.Context, source string) (scripting.Stripped, error) {
	b.stripped.Add(1)
	return b.Toolchain.StripTypes(ctx, source)
}

func TestJavaScriptIsParsedOnlyInTheSandbox(t *testing.T) {
	t.Parallel()
	var cfg runtime.Config
	withScripts(t)(&cfg)
	bundler := &countingBundler{Toolchain: (*scripting.Handle)(js.NewBundler(cfg.JS.Engine)).Toolchain()}
	cfg.JS.Bundler = func(string) *plugins.Bundler { return (*plugins.Bundler)(scripting.NewHandle(bundler)) }
	node := nodetest.New(t, cfg)
	wantScript(t, node, `let n = 0; for (let i=0;i<3;i++) n++; return [n].map(a=>(a<4))`, "[true]")
	testkit.WantContains(t, thrownBy(t, node, `JSON.parse("{")`), "SyntaxError")
	before := bundler.stripped.Load()
	wantScript(t, node, `return 1 as number`, "1")
	if after := bundler.stripped.Load(); before != 0 || after != 1 {
		t.Errorf("%d scripts in JavaScript were stripped, and %d in TypeScript", before, after-before)
	}
}

func TestAStoppedScriptsConsoleReachesOnlyItsCaller(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{Limits: tool.Limits{ScriptMemory: 32 * tool.MiB}})
	const code = "console.log('so far');\n" + firstCall + "const all = []; for (;;) all.push(new Uint8Array(1 << 22))"
	wanted := []string{"limits.scriptMemory", "line 3", "1. text__hello (line 2): ok", "It had printed:\nso far"}
	_, err := node.RunScript(t.Context(), code)
	nodetest.WantFailure(t, err, tool.TooLarge, tool.Unknown, wanted...)
	client := nodetest.DialStream(t, node, nodetest.Modern, "", runtime.StreamOptions{Expose: "code"})
	testkit.WantContains(t, client.Request("tools/call", fmt.Sprintf(`{"name":"run_code","arguments":{"code":%q}}`, code)).Text(), wanted...)

	testkit.Eventually(t, "the journal has the scripts and their calls", func() bool {
		records, err := node.Calls(t.Context(), runtime.CallFilter{})
		testkit.Must(t, err)
		text, _ := json.Marshal(records)
		testkit.WantOmits(t, string(text), "so far")
		return len(records) == 4
	})
}

func TestAScriptsFailureHasOnlyItsOwnLine(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	const after = "\nf(1);\nf(2);\nf(3);\nreturn 4 / 2;"
	for _, first := range []string{`const n = /[\u{1F600}-\u{1F64F}]/u;`, `const n: number = 1 / 2;`} {
		for line, want := range map[string]string{
			`n.absent("` + strings.Repeat("long ", 20) + `");`: "TypeError",
			`JSON.parse("not JSON");`:                          "SyntaxError",
			`JSON.parse("[\n1,\n2,\n?]");`:                     "SyntaxError",
			`/(a/.test("é");`:                                  "invalid regular expression",
			`[1].map((a) => /[b-a]/u.test(a));`:                "invalid regular expression",
			`/日本語日本語日本語日本語/.test(n.a.b);`:                      "TypeError",
		} {
			got := thrownBy(t, node, first+"\n"+line+after)
			testkit.WantContains(t, got, want, "at line 2: "+line)
			testkit.WantOmits(t, got, "line 1:", "line 3:", "line 4:", "at or after")
		}
		for _, line := range []string{`throw "no";`, `if (n) throw{code: 1};`, `await Promise.reject(null);`} {
			got := thrownBy(t, node, first+"\n"+line+"\nif (!n) throw new TypeError();")
			testkit.WantContains(t, got, "perhaps at line 2: "+line)
			testkit.WantOmits(t, got, "line 1:", "line 3:")
		}
		testkit.WantContains(t, thrownBy(t, node, first+"\nn.absent(`a\nb`);"), "at line 2: n.absent")
		testkit.WantOmits(t, thrownBy(t, node, first+"\nif (!n) throw 1; await Promise.withResolvers().promise"), "perhaps")
		wantScript(t, node, first+"\nconst make = () => new Error('shown');\nconsole.log([make()]); return 1",
			"1\n[\n  Error: shown\n      at make (line 2)\n      at line 3\n]")
	}
}
