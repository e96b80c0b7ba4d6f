//go:build outside

package js_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const (
	firstCall    = "await tools.text__hello();\n"
	firstCallRan = "Calls that had already run:\n1. text__hello (line 1): ok"
)

func TestAScriptThatFloodsFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	limits := tool.Limits{ScriptMemory: 32 * tool.MiB, ScriptCalls: 20, ScriptOutput: 10 * tool.KiB}
	// On a busy machine the default time could run out before the memory does.
	limits.ScriptTimeout = 4 * time.Minute
	node := newScriptNode(t, runtime.Config{Limits: limits})
	gate := nodetest.AddGate(t, node, "slow/wait")
	var bystander sync.WaitGroup
	bystander.Go(func() { wantScript(t, node, `await tools.slow__wait(); return "unharmed"`, "unharmed") })
	testkit.Receive(t, "a script's call", gate.Entered)

	for _, test := range []struct{ code, limit, place string }{
		{`const all = []; for (;;) all.push(new Uint8Array(1 << 22))`, "scriptMemory", "after line 2"},
		{`let list = String(1); for (;;) list = {list}`, "scriptMemory", "after line 2"},
		{`const all = []; for (;;) try { all.push("x".repeat(1 << 20) + all.length) } catch {}`, "scriptMemory", "after line 2"},
		{`for (;;) await tools.text__hello().catch(() => {})`, "scriptCalls", "after line 2"},
		{`for (;;) tools.text__hello()`, "scriptCalls", "after line 2"},
		{`for (;;) try { console.log("more") } catch {}`, "scriptOutput", "after line 2"},
		{`console.log("x".repeat(6000)); return "x".repeat(6000)`, "scriptOutput", ""},
	} {
		_, err := node.RunScript(t.Context(), firstCall+test.code)
		t.Run(test.code, func(t *testing.T) {
			nodetest.WantFailure(t, err, tool.TooLarge, tool.Unknown, "limits."+test.limit, test.place, firstCallRan)
		})
	}
	testkit.WantContains(t, thrownBy(t, node, firstCall+`const f = () => f() + 1; f()`), "RangeError", "at line 2", "1. text__hello {} (line 1): ok")
	if text := thrownBy(t, node, `throw new Error("x".repeat(1 << 20))`); len(text) > 20<<10 || !strings.Contains(text, "at line 1") {
		t.Errorf("a long error gave %d bytes, which end in %q", len(text), text[max(len(text)-100, 0):])
	}
	// Each frame costs the host a search of the script, outside its limits.
	if text := thrownBy(t, node, `throw "\n at <input>:1:1\n-".repeat(100)`); strings.Count(text, "at line 1") > 65 {
		t.Errorf("every forged frame was quoted: %s", text)
	}
	gate.Open()
	bystander.Wait()
}

// untilItBegins runs a script with ever more time, until it has got as far as its first call. On a
// busy machine a short limit can pass sooner.
func untilItBegins(t *testing.T, code string) error {
	for limit := 200 * time.Millisecond; ; limit *= 2 {
		node := newScriptNode(t, runtime.Config{Limits: tool.Limits{ScriptTimeout: limit}})
		nodetest.AddGate(t, node, "slow/wait")
		_, err := node.RunScript(t.Context(), firstCall+code)
		if err == nil || strings.Contains(err.Error(), "after line 2") || limit > 10*time.Second {
			return err
		}
	}
}

func TestAScriptThatNeverEndsIsStoppedAtItsLine(t *testing.T) {
	t.Parallel()
	for _, code := range []string{
		`Date.now(); for (;;) try { for (;;) {} } catch {}`,
		`/^(a+)+$/.test("a".repeat(64) + "b")`,
		`tools.slow__wait(); await tools.text__hello(); for (;;) {}`,
	} {
		err := untilItBegins(t, code)
		nodetest.WantFailure(t, err, tool.Timeout, tool.Unknown, "limits.scriptTimeout", "after line 2", firstCallRan)
	}
}

func TestAScriptsClockCountsSleepAndNotItsWaitsForTools(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	node := newScriptNode(t, runtime.Config{Limits: tool.Limits{ScriptTimeout: limit}})
	// The tool outlasts a script that begins after it, and sleeps until it is stopped.
	nodetest.AddHandler(t, node, "slow/wait", func(context.Context, *tool.Call) (tool.Result, error) {
		_, err := node.RunScript(t.Context(), `await new Promise((r) => setTimeout(r, 1e9))`)
		nodetest.WantFailure(t, err, tool.Timeout, tool.Unknown, "limits.scriptTimeout", "after line 1", "No call had run")
		return tool.Text("waited"), nil
	})
	wantScript(t, node, `return tools.slow__wait()`, "waited")
}

func TestAScriptHasNoWayOutAndLeavesNothing(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	wantScript(t, node, `globalThis.left = 1; undeclared = 2; Array.prototype.left = 3; JSON.stringify = JSON.parse = null
		setTimeout(() => tools.text__hello(), 1e6); return tools.math__add({a: 1, b: 1})`, `{"sum":2}`)
	wantScript(t, node, `return JSON.stringify([typeof left, typeof undeclared, typeof [].left])`, `["undefined","undefined","undefined"]`)
	wantScript(t, node, `return ["fetch", "process", "require", "std", "os", "__meshlite", "native", "hostCall", "startStep"]
		.filter((name) => (0, eval)("typeof " + name) !== "undefined" || eval("typeof " + name) !== "undefined")`, "[]")
	for _, module := range []string{"node:fs", "qjs:std", "meshlite", "bundle.js"} {
		wantScript(t, node, fmt.Sprintf(`return import(%q).then((m) => Object.keys(m), () => [])`, module), "[]")
	}

	seen := map[string]bool{}
	for range 3 {
		seen[nodetest.CallText(t, node, runtime.ScriptAddress, map[string]string{"code": "return Math.random()"})] = true
	}
	if len(seen) != 3 {
		t.Errorf("three scripts drew the random numbers %v", seen)
	}
}

func TestOneCallerCannotTakeEveryInstance(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{Limits: tool.Limits{PluginInstances: 2, SourceCalls: 3}})
	gate := nodetest.AddGate(t, node, "slow/wait")
	ended := make(chan error, 4)
	for range 4 {
		go func() {
			_, err := node.RunScript(t.Context(), `await tools.slow__wait()`)
			ended <- err
		}()
	}
	nodetest.WantFailure(t, testkit.Receive(t, "a refusal", ended), tool.Overloaded, tool.NotRun, "3 scripts in flight")
	testkit.Receive(t, "a script's call", gate.Entered)
	wantScript(t, node, `return "served"`, "served", runtime.As(tool.Local))
	gate.Open()
	for range 3 {
		testkit.Must(t, testkit.Receive(t, "a script's end", ended))
	}
}

func TestAScriptTooLargeForTypeScriptRunsAsJavaScript(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	data := "const data = [" + strings.Repeat("1,", 20_000) + "]\n"
	wantScript(t, node, data+"return data.length", "20000")
	testkit.WantContains(t, thrownBy(t, node, data+"data.a.b"), "TypeError", "at line 2: data.a.b")
	testkit.WantContains(t, thrownBy(t, node, data+"const n: number = 1"), "SyntaxError", "at line 2", "read as JavaScript", "words and symbols")
	_, err := node.RunScript(t.Context(), "return "+strings.Repeat("(", 500_000))
	nodetest.WantFailure(t, err, tool.Crashed, tool.Unknown, "stack overflow")
	_, err = node.RunScript(t.Context(), strings.Repeat(" ", 1<<20+1))
	nodetest.WantFailure(t, err, tool.TooLarge, tool.NotRun, "1 MiB")
}
