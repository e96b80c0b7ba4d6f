//go:build outside

package js_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestAPluginHasNodesModulesAndARunHasNoFolders(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{"data/file": "text", "index.js": `
		import { tool } from "meshlite";
		import { open, readFile } from "node:fs/promises";

		Math.random();
		const openedAtLoad = await open("/data/file").catch(() => {});
		const read = () => readFile("/data/file", "utf8").catch((error) => error.message);
		tool("read", {}, read);
		tool("read_in_run", { durable: true }, read);
		tool("env", { durable: true }, () => ["REGION", "READABLE", "BOUND", "PATH"].map((name) => process.env[name]).join());
		tool("exit", {}, () => process.exit(7));
		tool("fresh", {}, async () => {
			setTimeout(() => {}, 1e6); // The instance is not used again.
			await open("/data/file");
			return Math.random() + " " + (await openedAtLoad.readFile("utf8").catch((error) => error.code));
		});`})
	node := nodetest.NewWithPlugins(t, runtime.Config{
		JS: warmJS(t),
		Plugins: map[string]runtime.Plugin{"p": {
			Path:    dir,
			Config:  map[string]string{"REGION": "north"},
			Secrets: map[string]runtime.Secret{"READABLE": {Value: "open-sesame"}, "BOUND": {Value: "never-seen", Host: "http://127.0.0.1:1", Header: "X-Key"}},
			Allow:   runtime.Allow{Hosts: []string{"http://127.0.0.1:1"}, Paths: map[string]string{"/data": filepath.Join(dir, "data")}},
		}},
	})
	for name, want := range map[string]string{
		"read":        "text",
		"read_in_run": "EACCES: a durable tool has no folders, open '/data/file'",
		"env":         "north,open-sesame,,",
	} {
		if got := nodetest.CallText(t, node, "p/"+name, nil); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	nodetest.WantFailure(t, nodetest.CallError(t, node, "p/exit"), tool.Crashed, tool.Unknown, "exited with status 7")

	// These instances are copies of one that had drawn a number and opened a file.
	numbers := map[string]bool{}
	for range 3 {
		number, file, _ := strings.Cut(nodetest.CallText(t, node, "p/fresh", nil), " ")
		numbers[number] = true
		testkit.WantContains(t, file, "EBADF")
	}
	if len(numbers) != 3 {
		t.Errorf("Math.random repeats itself: %v", numbers)
	}
}
