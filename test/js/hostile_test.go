//go:build outside

package js_test

// A tenant can upload any engine and any source map in a module.

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/tool"
)

// sized puts the length of content before it, as WASM does for names and sections.
func sized(content string) string {
	return string(binary.AppendUvarint(nil, uint64(len(content)))) + content
}

func withBundle(engine, bundle string) []byte {
	return []byte(engine + "\x00" + sized(sized("meshlite.js.v1")+bundle))
}

func readEngine(t *testing.T) string {
	t.Helper()
	engine, err := os.ReadFile(enginePath(t))
	testkit.Must(t, err)
	return string(engine)
}

// endlessEngine always has one more job to run. Its functions are too short to spend fuel.
func endlessEngine(t *testing.T) string {
	t.Helper()
	const returnsZero, returnsSixteen = "\x00", "\x01"
	exports := map[string]string{"memory": sized("memory") + "\x02\x00"}
	for _, name := range regexp.MustCompile(`(qjs|wasm)_[a-z0-9_]+`).FindAllString(readEngine(t), -1) {
		function := returnsSixteen
		if name == "qjs_init" || strings.HasPrefix(name, "qjs_is_") {
			function = returnsZero
		}
		exports[name] = sized(name) + "\x00" + function
	}
	count := string(binary.AppendUvarint(nil, uint64(len(exports))))
	return "\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x01\x60\x00\x01\x7f") + // one type, which gives an i32
		"\x03" + sized("\x02\x00\x00") + // two functions
		"\x05" + sized("\x01\x00\x01") + // a memory of one page
		"\x07" + sized(count+strings.Join(slices.Sorted(maps.Values(exports)), "")) +
		"\x0a" + sized("\x02"+sized("\x00\x41\x00\x0b")+sized("\x00\x41\x10\x0b"))
}

func TestAnEngineThatKeepsTheHostBusyIsStopped(t *testing.T) {
	t.Parallel()
	host := bareHost(t, plugins.Options{Limits: tool.Limits{PluginCallTimeout: 300 * time.Millisecond}})
	_, err := host.Inspect(t.Context(), plugins.Spec{Module: withBundle(endlessEngine(t), `{"code": ""}`)})
	if tool.CodeOf(err) != tool.Timeout {
		t.Errorf("got %v, want a timeout", err)
	}
}

func TestASourceMapCannotMultiplyItself(t *testing.T) {
	t.Parallel()
	host := bareHost(t, plugins.Options{})
	long := strings.Repeat("x", 3000)
	for _, c := range []struct{ name, members, want string }{
		{"a true map", `"sources": ["a.ts"], "mappings": "AAAA,8+BAAA"`, "a.ts:1:1"},
		{"a root for every source", `"sourceRoot": "` + long + `", "sources": ["a.ts"], "mappings": "AAAA,8+BAAA"`, "a.ts:1:1"},
		{"a long name for every frame", `"sources": ["` + long + `"], "mappings": "AAAA,8+BAAA"`, "x:1:1"},
		{"a record for every byte", `"sources": ["a.ts"], "mappings": "AAAA` + strings.Repeat(",", 200_000) + `8+BAAA"`, "bundle.js:1:"},
	} {
		code := rawjson.Quote(`const { locate } = __meshlite;
			__meshlite.hooks = { load() {}, turn: () => [3, locate("at bundle.js:1:1")] };`)
		bundle := fmt.Sprintf(`{"code": %s, "sourceMap": {"version": 3, %s}}`, code, c.members)
		_, err := host.Inspect(t.Context(), plugins.Spec{Module: withBundle(readEngine(t), bundle)})
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || len(text) > 1000 {
			t.Errorf("%s gave %d bytes: %.200s", c.name, len(text), text)
		}
	}
}

func TestSnapshotsKeepToTheirShareOfMemory(t *testing.T) {
	t.Parallel()
	// A group's snapshots have 8 MiB, which is room for one of these.
	host := bareHost(t, plugins.Options{Limits: tool.Limits{PluginTotalMemory: 128 * tool.MiB}})
	module := bareModule(t, `const kept = [new Uint8Array(3 << 20), Math.random()]; function serve() { return kept[1]; }`)
	hasSnapshot := func(t *testing.T, group *plugins.Group) bool {
		call := startBare(t, host, plugins.Spec{Module: module, Fresh: true, Group: group})
		first, second := call("x"), call("x")
		testkit.WantContains(t, first[:2]+second[:2], "0.0.")
		return first == second
	}
	greedy := host.NewGroup("greedy", nil)
	t.Run("while a plugin has its group's room", func(t *testing.T) {
		got := []bool{hasSnapshot(t, greedy), hasSnapshot(t, greedy), hasSnapshot(t, host.NewGroup("other", nil))}
		if !slices.Equal(got, []bool{true, false, true}) {
			t.Errorf("two plugins of a group and one of another have snapshots: %v", got)
		}
	})
	if !hasSnapshot(t, greedy) {
		t.Error("a plugin that has stopped did not give its room back")
	}
}
