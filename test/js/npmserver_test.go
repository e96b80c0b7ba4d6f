//go:build outside

package js_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const oneEntity = `{"entities":[{"name":"Ada","entityType":"person","observations":["wrote the first program"]}]}`

// newServerNode runs one server, under the name "server".
func newServerNode(t *testing.T, server runtime.Plugin) *runtime.Node {
	t.Helper()
	node := nodetest.NewWithPlugins(t, runtime.Config{
		JS:      warmJS(t),
		Plugins: map[string]runtime.Plugin{"server": server},
	})
	if status := nodetest.SourceStatus(node, "server"); status.Error != "" {
		t.Fatal(status.Error)
	}
	return node
}

func probeServer() runtime.Plugin {
	return runtime.Plugin{Path: filepath.Join("testdata", "servers", "probe.js")}
}

func callProbeServer(t *testing.T, node *runtime.Node, name string, args ...any) string {
	t.Helper()
	return nodetest.CallText(t, node, "server/"+name, map[string]any{"args": append([]any{}, args...)})
}

func TestThePublishedMemoryServerServesAClientWithNoNode(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{"kept/.keep": "", "secret.jsonl": `{"type":"entity","name":"Hidden","entityType":"x","observations":[]}`})
	testkit.Must(t, os.Symlink(filepath.Join(dir, "secret.jsonl"), filepath.Join(dir, "kept", "link.jsonl")))
	program := testkit.Program(t, "cmd/meshlite")
	t.Cleanup(func() { testkit.KillBackgroundNodes(t, program, dir) })
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		cmd.Env = []string{"PATH=" + dir, "HOME=" + dir}
		return cmd
	}

	// The build writes into the package, so it gets a copy.
	published := npmPath(t, "@modelcontextprotocol", "server-memory")
	copied := writeProject(t, nil)
	testkit.Must(t, os.CopyFS(copied, os.DirFS(published)))
	built := filepath.Join(copied, "plugin.wasm")
	server := func(path, file string) runtime.Plugin {
		return runtime.Plugin{
			Path:   path,
			Config: map[string]string{"MEMORY_FILE_PATH": file},
			Allow:  runtime.Allow{Paths: map[string]string{"/data": "rw:./kept"}},
		}
	}
	// With no file named, the server keeps one beside its code.
	besideCode := runtime.Plugin{
		Path:  filepath.Join(published, "dist", "index.js"),
		Allow: runtime.Allow{Paths: map[string]string{"/app/dist": "ro:./kept"}},
	}
	config, err := json.Marshal(map[string]any{
		"js":      runtime.JS{Engine: enginePath(t)},
		"dataDir": warmDataDir(t),
		"limits":  map[string]string{"firstListTimeout": "1m"},
		"plugins": map[string]runtime.Plugin{
			"folder": server(published, "/data/memory.jsonl"),
			"file":   besideCode,
			"built":  server(built, "/data/memory.jsonl"),
			"dots":   server(built, "/data/../secret.jsonl"),
			"link":   server(built, "/data/link.jsonl"),
		},
	})
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "meshlite.json"), config, 0o600))
	if output, err := command("plugin", "build", copied).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	transport := &mcp.CommandTransport{Command: command("serve", "--stdio")}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(t.Context(), transport, nil)
	testkit.Must(t, err)
	defer session.Close()
	_, err = session.ListTools(t.Context(), nil)
	testkit.Must(t, err)
	call := func(name, arguments string) string {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)})
		testkit.Must(t, err)
		return result.Content[0].(*mcp.TextContent).Text
	}

	testkit.WantContains(t, call("folder__create_entities", oneEntity), "Ada")
	for _, name := range []string{"folder", "file", "built"} {
		testkit.WantContains(t, call(name+"__search_nodes", `{"query":"FIRST"}`), "wrote the first program")
	}
	stored, err := os.ReadFile(filepath.Join(dir, "kept", "memory.jsonl"))
	testkit.Must(t, err)
	testkit.WantContains(t, string(stored), `"name":"Ada"`)
	testkit.WantContains(t, call("dots__read_graph", "{}"), "EACCES", "allow.paths")
	testkit.WantContains(t, call("link__read_graph", "{}"), "EPERM")
}

// It reads its version through createRequire, and chalk's build for Node imports modules that a plugin lacks.
func TestThePublishedSequentialThinkingServerRuns(t *testing.T) {
	t.Parallel()
	node := newServerNode(t, runtime.Plugin{Path: npmPath(t, "@modelcontextprotocol", "server-sequential-thinking")})
	for number := 1; number <= 2; number++ {
		thought := map[string]any{"thought": "Hm.", "thoughtNumber": number, "totalThoughts": 2, "nextThoughtNeeded": number < 2}
		testkit.WantContains(t, nodetest.CallText(t, node, "server/sequentialthinking", thought), fmt.Sprintf(`"thoughtHistoryLength": %d`, number))
	}
}

func TestAServerGetsOnlyWhatItWasGranted(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{"secret": "hidden", "data/file": "text", "data2/file": "hidden", "fixed/file": "text"})
	for link, target := range map[string]string{"up": "..", "absolute": filepath.Join(dir, "secret"), "dangling": "../made"} {
		testkit.Must(t, os.Symlink(target, filepath.Join(dir, "data", link)))
	}
	granted := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "has the key: ", r.Header.Get("X-Key") == "never-seen")
	}))
	t.Cleanup(granted.Close)
	other := newEchoServer(t)
	server := probeServer()
	server.Args = []string{"--flag"}
	server.Config = map[string]string{"REGION": "north"}
	server.Secrets = map[string]runtime.Secret{
		"READABLE": {Value: "open-sesame"},
		"BOUND":    {Value: "never-seen", Host: granted.URL, Header: "X-Key"},
	}
	server.Allow = runtime.Allow{
		Hosts: []string{granted.URL},
		Paths: map[string]string{"/data": "rw:" + filepath.Join(dir, "data"), "/fixed": "ro:" + filepath.Join(dir, "fixed")},
	}
	node := newServerNode(t, server)

	settings := callProbeServer(t, node, "settings")
	testkit.WantContains(t, settings, `["node","/app/servers/probe.js","--flag"]`, `"READABLE":"open-sesame"`, `"REGION":"north"`, `"/","file:///app/servers/probe.js"`)
	testkit.WantOmits(t, settings, "BOUND", "PATH")

	for _, test := range []struct {
		want string
		args []any
	}{
		{"done text", []any{"readFile", "/data/file"}},
		{"done text", []any{"readFile", "data/../fixed/file"}},
		{"EACCES", []any{"readFile", "/data/../secret"}},
		{"EACCES", []any{"readFile", filepath.Join(dir, "secret")}},
		{"EACCES", []any{"readFile", "/data2/file"}},
		{"EACCES", []any{"readFile", "/app/servers/probe.js"}},
		{"EACCES", []any{"readdir", "/"}},
		{"EPERM", []any{"readFile", "/data/up/secret"}},
		{"EPERM", []any{"readFile", "/data/absolute"}},
		{"EPERM", []any{"readdir", "/data/up"}},
		{"EPERM", []any{"stat", "/data/absolute"}},
		{"EPERM", []any{"realpath", "/data/absolute"}},
		{"EPERM", []any{"writeFile", "/data/dangling", "x"}},
		{"EPERM", []any{"rename", "/data/file", "/data/up/made"}},
		{"EPERM", []any{"link", "/data/up/secret", "/data/copy"}},
		{"EPERM", []any{"symlink", "file", "/data/new"}},
		{"EINVAL", []any{"readFile", "/data/file\x00"}},
		{"ENAMETOOLONG", []any{"readFile", "/data/" + strings.Repeat("a/", 3000)}},
		{"EXDEV", []any{"rename", "/data/file", "/fixed/moved"}},
		{"EROFS", []any{"writeFile", "/fixed/file", "x"}},
		{"EROFS", []any{"rm", "/fixed/file"}},
		{"EROFS", []any{"mkdir", "/fixed/new"}},
		{"EACCES", []any{"access", "/fixed/file", 2}},
		{"done", []any{"rm", "/data/up", map[string]bool{"recursive": true}}},
	} {
		if got := callProbeServer(t, node, "fs", test.args...); !strings.HasPrefix(got, test.want) {
			t.Errorf("%.100v: got %.100q, want %s", test.args, got, test.want)
		}
	}
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	testkit.Must(t, err)
	if len(left) != 4 {
		t.Errorf("the folder above has %q", left)
	}
	for range 2 { // Closing them makes room again.
		testkit.WantContains(t, callProbeServer(t, node, "open_many", "/data/file"), "128")
	}

	testkit.WantContains(t, callProbeServer(t, node, "fetch", granted.URL), "has the key: true")
	testkit.WantContains(t, callProbeServer(t, node, "fetch", other.URL), "TypeError: fetch failed", "allow.hosts")
}

func TestAServerWhoseRequestsStallStillHearsItsClientAndCanAbortThem(t *testing.T) {
	t.Parallel()
	var waiting, arrived atomic.Int64
	mock := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		arrived.Add(1)
		waiting.Add(1)
		<-r.Context().Done()
		waiting.Add(-1)
	}))
	t.Cleanup(mock.Close)
	server := probeServer()
	server.Allow.Hosts = []string{mock.URL}
	node := newServerNode(t, server)

	// That is more than can be under way at once.
	const requests = 100
	callProbeServer(t, node, "start_requests", mock.URL, requests)
	testkit.Eventually(t, "a request to arrive", func() bool { return waiting.Load() > 0 })
	testkit.WantContains(t, callProbeServer(t, node, "count"), "1")
	testkit.WantContains(t, callProbeServer(t, node, "abort_requests"), "AbortError")
	testkit.Eventually(t, "the connections to close", func() bool { return waiting.Load() == 0 })
	testkit.WantContains(t, callProbeServer(t, node, "count"), "2")
	if arrived.Load() >= requests {
		t.Error("requests were sent after they were aborted")
	}
}

func TestAServerThatExitsThrowsOrHangsIsReportedAndHealed(t *testing.T) {
	t.Parallel()
	node := newServerNode(t, probeServer())
	wantNewInstance := func() {
		t.Helper()
		testkit.Eventually(t, "a new instance", func() bool {
			result, err := node.Call(t.Context(), "server/count", nil)
			return err == nil && result.Text() == "1"
		})
		testkit.WantContains(t, callProbeServer(t, node, "count"), "2")
	}
	wantNewInstance()
	for name, words := range map[string][]string{
		"exit":   {"exited with status 3", "last words"},
		"throw":  {"uncaught exception: from a timer", "probe.js:"},
		"reject": {"unhandled rejection: by nobody handled", "probe.js:"},
	} {
		nodetest.WantFailure(t, nodetest.CallError(t, node, "server/"+name), tool.Crashed, tool.Unknown, words...)
		wantNewInstance()
	}

	nodetest.WantTimeout(t, node, "server/spin", nil, tool.Unknown)
	wantNewInstance()
	testkit.WantContains(t, nodetest.SourceStatus(node, "server").Error, "hung")
}

func TestAProgramEndsWithItsStatusOrItsError(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]string{
		`process.exitCode = 4; setInterval(() => {}, 1e6).unref();`:                    "exited with status 4",
		`try { process.exit(2) } finally { console.log("after") }`:                     "exited with status 2",
		`if (require.main === module) process.exit(5);`:                                "exited with status 5",
		"const name = __dirname;\n  null.name;":                                        "index.js:2:",
		`import { createRequire } from "module"; createRequire(import.meta.url)("os")`: "Cannot find module 'os' from /app/index.js",
		`await fetch("http://127.0.0.1", { redirect: "never" })`:                       `"never" is not a mode`,
	} {
		output, ending := runProgram(t, plugins.Spec{Path: writeFiles(t, map[string]string{"index.js": source})}, "")
		testkit.WantContains(t, ending, want)
		testkit.WantOmits(t, output, "after")
	}
}
