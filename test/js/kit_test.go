//go:build outside

package js_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// kitFile returns the path of one of the sources that test the kit.
func kitFile(t testing.TB, name string) string {
	return filepath.Join(testkit.Root(t), "test", "js", "testdata", "kit", name)
}

// newKitNode starts a node that can bundle, and has the tool test/echo, which gives its arguments back.
func newKitNode(t *testing.T, cfg runtime.Config) *runtime.Node {
	t.Helper()
	cfg.JS = warmJS(t)
	node := nodetest.NewWithPlugins(t, cfg)
	nodetest.AddHandler(t, node, "test/echo", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(string(call.Arguments)), nil
	})
	return node
}

func kitProbe(t *testing.T) runtime.Plugin {
	return runtime.Plugin{
		Path:    kitFile(t, "probe.ts"),
		Allow:   runtime.Allow{State: true, Tools: []string{"test/*", "probe/child"}},
		Config:  map[string]string{"region": "north"},
		Secrets: map[string]runtime.Secret{"token": {Value: "hidden"}},
	}
}

func newProbeNode(t *testing.T) *runtime.Node {
	t.Helper()
	node := newKitNode(t, runtime.Config{})
	testkit.Must(t, node.AddPlugin(t.Context(), "probe", kitProbe(t)))
	return node
}

// outcomeOf returns a call's text, after "failed: " if the tool failed, or after the code of an error.
func outcomeOf(t *testing.T, node *runtime.Node, address, arguments string, options ...runtime.CallOption) string {
	t.Helper()
	result, err := node.Call(t.Context(), address, json.RawMessage(arguments), options...)
	switch {
	case err != nil:
		return fmt.Sprintf("%s: %v", tool.CodeOf(err), err)
	case result.IsError:
		return "failed: " + result.Text()
	default:
		return result.Text()
	}
}

// wantOutcome checks the first line of an outcome, since a stack may follow.
func wantOutcome(t *testing.T, node *runtime.Node, address, arguments, want string, options ...runtime.CallOption) {
	t.Helper()
	got := outcomeOf(t, node, address, arguments, options...)
	if firstLine, _, _ := strings.Cut(got, "\n"); firstLine != want {
		t.Errorf("%s %s gave %q, want %q", address, arguments, got, want)
	}
}

func TestTheKitListsAndServesTools(t *testing.T) {
	t.Parallel()
	node := newProbeNode(t)
	definitions := map[string]nodetest.Message{}
	for _, listed := range node.Tools(t.Context()) {
		definitions[listed.Address] = nodetest.Message(listed.Definition)
	}
	add := definitions["probe/add"]
	add.Want(t, "title", `"Addition"`)
	add.Want(t, "annotations", `{"readOnlyHint":true,"openWorldHint":false}`)
	add.Want(t, "inputSchema required", `["terms"]`)
	add.Want(t, "outputSchema required", `["sum"]`)
	add.Want(t, "_meta example.com/cost", `1`)
	definitions["probe/converse"].Want(t, "_meta", `{"meshlite/durable":true,"meshlite/keyedByCaller":true}`)

	for name, want := range map[string]string{
		"add":     `{"sum":3}`,
		"picture": `[{"type":"text","text":"A dot"},{"type":"image","data":"AQID","mimeType":"image/png"}]`,
	} {
		result, err := node.Call(t.Context(), "probe/"+name, json.RawMessage(`{"terms":[1,2]}`))
		testkit.Must(t, err)
		testkit.WantContains(t, string(result.JSON), `ontent":`+want)
	}
	wantOutcome(t, node, "probe/nothing", `{}`, "")
	wantOutcome(t, node, "probe/add", `{"terms":[1,"2"]}`, "failed: invalid arguments: terms[1]: must be of type number")
	wantOutcome(t, node, "probe/add", `{"terms":[101]}`, "failed: the tool's result does not fit its output schema: sum: must be at most 100")
}

// fake.test.ts expects the same of a Fake.
func TestTheKitsStateCommitsAndKeepsToItsKey(t *testing.T) {
	t.Parallel()
	node := newProbeNode(t)
	for _, call := range [][3]string{
		{"count", `{}`, "1"},
		{"count", `{"end":"throw"}`, "failed: as asked"},
		{"count", `{"end":"fail"}`, "failed: as asked"},
		{"count", `{}`, "2"},
		{"count", `{"end":"commit"}`, "failed: as asked"},
		{"count", `{}`, "4"},
		{"count_user", `{"user":7}`, "1"},
		{"count_user", `{"user":"7"}`, "2"},
		{"count_user", `{"user":"b"}`, "1"},
		{"count_mine", `{}`, "1"},
		{"storage", `{}`, `[["big/a","big/b","big/é"],["big/b"],[{"key":"small","value":null}],0,true,{"a":1},true]`},
		{"settings", `{}`, `["north",true,"hidden","program",true]`},
	} {
		wantOutcome(t, node, "probe/"+call[0], call[1], call[2])
	}
	wantOutcome(t, node, "probe/count_mine", `{}`, "1", runtime.As("local"))
}

func TestTheKitCallsOtherTools(t *testing.T) {
	t.Parallel()
	node := newProbeNode(t)
	// Neither call returns until both have come.
	var arrived sync.WaitGroup
	arrived.Add(2)
	nodetest.AddHandler(t, node, "test/meet", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		arrived.Done()
		arrived.Wait()
		return tool.Text(string(call.Arguments)), nil
	})
	nodetest.AddHandler(t, node, "test/refuse", func(context.Context, *tool.Call) (tool.Result, error) {
		return tool.Result{JSON: []byte(`{"content":[{"type":"text","text":"no"}],"isError":true}`), IsError: true}, nil
	})
	nodetest.AddHandler(t, node, "private/tool", nodetest.Says("private"))

	for range 2 { // A third call of test/meet would panic.
		wantOutcome(t, node, "probe/relay", `{"to":"test/meet"}`, `[{"n":1},{"n":2}]`)
	}
	wantOutcome(t, node, "probe/relay", `{"to":"test/refuse"}`, "it said no")
	wantOutcome(t, node, "probe/granted", `{}`, `["probe/child","test/echo","test/meet","test/refuse"]`)
	_, err := node.Call(t.Context(), "probe/relay", map[string]string{"to": "private/tool"})
	nodetest.WantFailure(t, err, tool.Denied, tool.Unknown, "the relay failed", "allow.tools")
}

func TestTheKitTalksToItsClient(t *testing.T) {
	t.Parallel()
	client := nodetest.DialStream(t, newProbeNode(t), nodetest.Legacy, `{"elicitation":{},"sampling":{}}`, runtime.StreamOptions{})
	answer := func(question nodetest.Message, result string) nodetest.Message {
		client.Send(`{"jsonrpc":"2.0","id":` + question.At("id") + `,"result":` + result + `}`)
		return client.Next()
	}
	for form, want := range map[string]string{
		`{"action":"accept","content":{"age":36}}`:    "Ada is 36",
		`{"action":"decline"}`:                        "Ada is undefined",
		`{"action":"accept","content":{"age":"old"}}`: "the answer does not fit the form: age: must be of type integer",
	} {
		second := answer(client.CallTool("probe__interview"), `{"action":"accept","content":{"answer":"Ada"}}`)
		second.Want(t, "params requestedSchema required", `["age"]`)
		testkit.WantContains(t, answer(second, form).Text(), want)
	}

	sampling := client.CallTool("probe__complete")
	sampling.Want(t, "params systemPrompt", `"Be brief."`)
	answer(sampling, `{"role":"assistant","model":"m","content":{"type":"text","text":"Hello"}}`).WantText(t, "Hello")

	client.Request("logging/setLevel", `{"level":"info"}`)
	progress := client.Request("tools/call", `{"name":"probe__settings","_meta":{"progressToken":1}}`)
	progress.Want(t, "params total", "2")
	client.Next().Want(t, "params data", `"careful"`)
}

func TestTheKitServesPromptsResourcesAndCompletion(t *testing.T) {
	t.Parallel()
	client := nodetest.DialStream(t, newProbeNode(t), nodetest.Legacy, "", runtime.StreamOptions{})
	const template = `"probe://users/{user}/{+path}{?version}"`
	for _, exchange := range [][3]string{
		{"prompts/list", `{}`, `"arguments":[{"name":"language","required":true},{"name":"tone"}]`},
		{"prompts/get", `{"name":"probe__review","arguments":{"language":"Go"}}`, `{"role":"assistant","content":{"type":"text","text":"I will be kind"}}`},
		{"prompts/get", `{"name":"probe__review"}`, "language: is required"},
		{"resources/list", `{}`, `"name":"readme"`},
		{"resources/read", `{"uri":"probe://readme"}`, `"mimeType":"text/plain","text":"Read me"`},
		{"resources/read", `{"uri":"probe://logo"}`, `"blob":"AQID"`},
		{"resources/templates/list", `{}`, template},
		{"resources/read", `{"uri":"probe://users/a%20b/c/d?version=2"}`, `"text":"a b c/d 2"`},
		{"resources/read", `{"uri":"probe://users/nobody/c"}`, "there is no resource"},
		{
			"completion/complete", `{"ref":{"type":"ref/prompt","name":"probe__review"},"argument":{"name":"language","value":"g"}}`,
			`"values":["Go","Gleam"]`,
		},
		{
			"completion/complete",
			`{"ref":{"type":"ref/resource","uri":` + template + `},"argument":{"name":"path","value":"x"},"context":{"arguments":{"user":"ada"}}}`,
			`"values":["ada/x.txt"]`,
		},
	} {
		testkit.WantContains(t, string(client.Request(exchange[0], exchange[1])), exchange[2])
	}
}

func TestATypeScriptRunContinuesStartsTasksAndHearsSignals(t *testing.T) {
	t.Parallel()
	node := newProbeNode(t)
	wantOutcome(t, node, "probe/countdown", `{"from":2}`, "counted 3")
	wantOutcome(t, node, "probe/parent", `{}`, `[true,{"by":"child"}]`)
}

func TestATypeScriptRunSeesTheSameInAReplay(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	reports := make(chan string, 8)
	start := func() *runtime.Node {
		node := newKitNode(t, runtime.Config{DataDir: dataDir})
		nodetest.AddHandler(t, node, "test/report", func(_ context.Context, call *tool.Call) (tool.Result, error) {
			reports <- string(call.Arguments)
			return tool.Text(""), nil
		})
		testkit.Must(t, node.AddPlugin(t.Context(), "probe", kitProbe(t)))
		return node
	}
	node := start()
	task, err := node.StartTask(t.Context(), "probe/wander", nil)
	testkit.Must(t, err)
	var seen []string
	for range 2 {
		seen = append(seen, testkit.Receive(t, "a report", reports))
		testkit.Eventually(t, "the run to wait", func() bool {
			waiting, _ := node.Task(t.Context(), task.ID)
			return strings.Contains(waiting.Message, "signal")
		})
		testkit.Must(t, node.Close())
		node = start()
		testkit.Must(t, node.SignalTask(t.Context(), task.ID, "next", nil))
	}
	task, err = node.WaitTask(t.Context(), task.ID)
	testkit.Must(t, err)
	result, err := task.Reply()
	testkit.Must(t, err)
	if result.Text() != seen[1] || !strings.HasPrefix(seen[1], strings.TrimSuffix(seen[0], "]}")) {
		t.Errorf("the run reported %q, and in the end had seen %s", seen, result.Text())
	}
}

func TestTheKitsLoopLetsAModelUseTools(t *testing.T) {
	t.Parallel()
	// The model asks for a tool twice at once, and then says how many messages it has, and what the last held.
	var requests atomic.Int64
	model := nodetest.FixedSource{
		Catalogue: tool.Catalogue{Tools: nodetest.Items("name", `{"name":"chat","inputSchema":{"type":"object"},"_meta":{"meshlite/model":true}}`)},
		Handler: func(_ context.Context, call *tool.Call) (tool.Result, error) {
			var request struct{ Messages []json.RawMessage }
			if err := json.Unmarshal(call.Arguments, &request); err != nil {
				return tool.Result{}, err
			}
			content := `[{"type":"tool_use","id":"a","name":"test__echo","input":{"n":1}},{"type":"tool_use","id":"b","name":"test__echo","input":{"n":2}}]`
			if requests.Add(1)%2 == 0 {
				last := request.Messages[len(request.Messages)-1]
				content = fmt.Sprintf(`{"type":"text","text":%s}`, rawjson.Quote(fmt.Sprintf("%d messages: %s", len(request.Messages), last)))
			}
			return tool.Result{JSON: []byte(`{"content":[],"structuredContent":{"role":"assistant","content":` + content + `}}`)}, nil
		},
	}
	node := newKitNode(t, runtime.Config{})
	testkit.Must(t, node.AddSource(t.Context(), "mock", model, tool.Settings{}))
	plugin := kitProbe(t)
	plugin.Allow.Tools = append(plugin.Allow.Tools, "mock/chat")
	testkit.Must(t, node.AddPlugin(t.Context(), "probe", plugin))

	const results = `{"role":"user","content":[` +
		`{"type":"tool_result","toolUseId":"a","content":[{"type":"text","text":"{\"n\":1}"}]},` +
		`{"type":"tool_result","toolUseId":"b","content":[{"type":"text","text":"{\"n\":2}"}]}]}`
	wantOutcome(t, node, "probe/converse", `{"text":"Hello"}`, "3 messages: "+results)
	wantOutcome(t, node, "probe/converse", `{"text":"Again"}`, "7 messages: "+results)
	wantOutcome(t, node, "probe/converse", `{"text":"Hello"}`, "3 messages: "+results, runtime.As("local"))
}

func TestInspectShowsWhatATypeScriptPluginNeeds(t *testing.T) {
	t.Parallel()
	node := newKitNode(t, runtime.Config{})
	unnamed := []string{"*"}
	for _, test := range []struct {
		handler, declarations string
		want                  plugins.Needs
	}{
		{handler: `kit.config("a"), kit.askModel("b"), kit.log("info", "c")`},
		{handler: `((fetch) => fetch())(() => ({fetch: 1}).fetch)`},
		{handler: `kit.cache.get("a")`, want: plugins.Needs{State: true}},
		{handler: `fetch("/")`, want: plugins.Needs{Hosts: unnamed}},
		{handler: `kit.secret("a"), new kit.Loop()`, want: plugins.Needs{Tools: unnamed, Secrets: unnamed}},
		{handler: `kit.startTask("a/b"), globalThis.fetch("/")`, want: plugins.Needs{Tools: unnamed, Hosts: unnamed}},
		{
			handler:      `fetch(kit.secret("a"))`,
			declarations: `kit.need({hosts: ["a.example"], paths: ["/data"]}); kit.need({hosts: ["b.example"], config: ["region"]});`,
			want:         plugins.Needs{Hosts: []string{"a.example", "b.example"}, Paths: []string{"/data"}, Config: []string{"region"}, Secrets: unnamed},
		},
	} {
		source := `import * as kit from "meshlite";
			function unused() { kit.state.get("a"); fetch("/"); }
			kit.tool("t", {}, () => [` + test.handler + `]);` + test.declarations
		inspection, err := node.InspectPlugin(t.Context(), runtime.Plugin{Path: writeFiles(t, map[string]string{"index.ts": source})})
		testkit.Must(t, err)
		if !reflect.DeepEqual(inspection.Needs, test.want) {
			t.Errorf("%s needs %+v, want %+v", test.handler, inspection.Needs, test.want)
		}
	}
}
