//go:build outside

package js_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/tool"
)

// bareModule builds a plugin that has the prelude and none of the kit. Its function serve gets
// the name of the tool, and returns text.
func bareModule(t *testing.T, source string) []byte {
	t.Helper()
	const harness = `
		import "meshlite";
		import { setHandler, startStep } from "meshlite:core/loop.ts";
		import { hostCall } from "meshlite:core/host.ts";
		setHandler(async (operation, input) => operation === 0 ? [2, "{}"] : [0, String(await serve(input.text()))]);
	`
	module, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), writeFiles(t, map[string]string{"index.ts": harness + source}))
	testkit.Must(t, err)
	return module
}

// bareHost returns a host with no node. It needs no bundler for a built module.
func bareHost(t *testing.T, options plugins.Options) *plugins.Host {
	t.Helper()
	options.CacheDir = warmCache(t)
	options.Limits.PluginDiskCache = sharedCacheSize
	host, err := plugins.NewHost(options)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, host.Close()) })
	return host
}

func startBare(t *testing.T, host *plugins.Host, spec plugins.Spec) func(name string) string {
	t.Helper()
	plugin, err := host.NewPlugin("bare", spec)
	testkit.Must(t, err)
	testkit.Must(t, plugin.Start(t.Context()))
	t.Cleanup(func() { testkit.Must(t, plugin.Stop()) })
	return func(name string) string {
		result, err := plugin.Call(t.Context(), &tool.Call{Method: tool.CallTool, Name: name})
		if err != nil {
			return err.Error()
		}
		return result.Text()
	}
}

// meeting serves calls that each end only when all have begun.
type meeting struct{ arrivals *sync.WaitGroup }

func (meeting) List(context.Context, *tool.Caller) []tool.Item { return nil }

func (m meeting) Call(_ context.Context, call *tool.Call) (tool.Result, error) {
	m.arrivals.Done()
	m.arrivals.Wait()
	return tool.Text(call.Name), nil
}

func TestInstancesOfABundle(t *testing.T) {
	t.Parallel()
	log := &testkit.Log{}
	host := bareHost(t, plugins.Options{Log: log.Logger()})

	t.Run("a bundle that reads nothing is loaded once for all", func(t *testing.T) {
		module := bareModule(t, `
			hostCall("log", "info", "loading the pure bundle");
			let calls = 0;
			function serve() { return ++calls + " " + Math.random(); }`)
		seen := map[string]bool{}
		for range 2 {
			call := startBare(t, host, plugins.Spec{Module: module, Fresh: true})
			for range 2 {
				reply := call("x")
				if !strings.HasPrefix(reply, "1 0.") || seen[reply] {
					t.Errorf("a fresh instance gave %q, after %v", reply, seen)
				}
				seen[reply] = true
			}
		}
		if loads := strings.Count(log.String(), "loading the pure bundle"); loads != 1 {
			t.Errorf("the bundle was loaded %d times", loads)
		}
	})

	for what, reading := range map[string]string{
		"its config":      `hostCall("config", "who").text()`,
		"a random number": `Math.random()`,
		"the clock":       `performance.now()`,
	} {
		t.Run("a bundle that reads "+what+" is loaded once for each plugin", func(t *testing.T) {
			module := bareModule(t, "const read = "+reading+"; function serve() { return read; }")
			first := startBare(t, host, plugins.Spec{Module: module, Fresh: true, Config: map[string]string{"who": "first"}})
			second := startBare(t, host, plugins.Spec{Module: module, Fresh: true, Config: map[string]string{"who": "second"}})
			if one, again, other := first("x"), first("x"), second("x"); one != again || one == other {
				t.Errorf("one plugin gave %q and %q, and the other %q", one, again, other)
			}
		})
	}

	t.Run("what a call leaves under way does not reach the next", func(t *testing.T) {
		call := startBare(t, host, plugins.Spec{Module: bareModule(t, `
			let calls = 0;
			function serve(name) {
				if (name === "timer") setTimeout(() => {}, 1e6);
				if (name === "step") startStep("http", "GET", "http://refused.invalid/").catch(() => {});
				return ++calls;
			}`)})
		var replies []string
		for _, name := range []string{"clean", "clean", "timer", "clean", "step", "clean"} {
			replies = append(replies, call(name))
		}
		if got := strings.Join(replies, " "); got != "1 2 3 1 2 1" {
			t.Errorf("the instances counted %s", got)
		}
	})

	t.Run("steps overlap outside a run", func(t *testing.T) {
		tools := meeting{&sync.WaitGroup{}}
		tools.arrivals.Add(3)
		call := startBare(t, host, plugins.Spec{Tools: tools, Module: bareModule(t, `
			async function serve() {
				const replies = await Promise.all(["a/1", "a/2", "a/3"].map((name) => startStep("tools_call", name)));
				return replies.map((reply) => (reply.number(), reply.text()));
			}`)})
		testkit.WantContains(t, call("x"), "a/1,a/2,a/3")
	})

	t.Run("a value cannot make the host hold more than the guest may", func(t *testing.T) {
		call := startBare(t, host, plugins.Spec{Memory: 16 * tool.MiB, Module: bareModule(t, `
			function serve(name) {
				const cycle = []; cycle.push(cycle);
				const getter = Object.defineProperty([0], 0, { get: () => hostCall("log", [getter]) });
				if (name === "flood") for (;;) startStep("http", "GET", "x".repeat(1e5));
				if (name !== "fine") hostCall("log", { wide: Array(1e5).fill("x".repeat(1e6)), cycle, getter }[name]);
				return name;
			}`)})
		testkit.WantContains(t, call("wide"), "too large or too deep", "index.ts")
		testkit.WantContains(t, call("cycle"), "too large or too deep")
		testkit.WantContains(t, call("getter"), "twice at once")
		testkit.WantContains(t, call("flood"), "ran out of memory")
		testkit.WantContains(t, call("fine"), "fine")
	})

	t.Run("a damaged module is refused by name", func(t *testing.T) {
		engine := readEngine(t)
		module := string(bareModule(t, "function serve() {}"))
		section := module[len(engine):]
		for words, damaged := range map[string]string{
			"the JavaScript engine alone": engine,
			"section is damaged":          module[:len(module)-1] + "?",
			"two meshlite.js.v1 sections": module + section,
			"not a plugin":                module[:8] + section,
		} {
			_, err := host.Inspect(t.Context(), plugins.Spec{Module: []byte(damaged)})
			if tool.CodeOf(err) != tool.Invalid || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v, want an invalid module and %q", err, words)
			}
		}
	})
}
