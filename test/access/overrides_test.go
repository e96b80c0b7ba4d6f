package access_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const searchDefinition = `{"name":"search","description":"Searches any repository","inputSchema":{"type":"object",
	"properties":{"repo_name":{"type":"string"},"base":{"$ref":"#/properties/repo_name"},"query":{"type":"string"}},
	"required":["repo_name","query"],"allOf":[{"required":["repo_name"]}]}}`

var searchOverride = tool.Override{Name: "find", Description: "Searches ours", Arguments: json.RawMessage(`{"repo_name":"ours"}`)}

// echoingSource has tools whose text is the name and the arguments that they were called with.
func echoingSource(definitions ...string) tool.Source {
	echo := func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(call.Name + string(call.Arguments)), nil
	}
	return nodetest.FixedSource{Catalogue: tool.Catalogue{Tools: nodetest.Items("name", definitions...)}, Handler: echo}
}

func TestAnOverrideChangesWhatIsListedAndReportsMistakes(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	settings := tool.Settings{Overrides: map[string]tool.Override{
		"search": searchOverride,
		"serch":  {Description: "mistyped"},
		"a":      {Name: "b"},
		"b":      {Name: "a", Arguments: json.RawMessage(`{"x":null}`)},
	}}
	source := echoingSource(searchDefinition, `{"name":"find"}`, `{"name":"a"}`, `{"name":"b","inputSchema":{"properties":{"y":{}}}}`)
	testkit.Must(t, node.AddSource(t.Context(), "s", source, settings))

	tools := node.Tools(t.Context())
	const wantSchema = `{"type":"object","properties":{"base":{"$ref":"#/$defs/fixed-repo_name"},"query":{"type":"string"}},` +
		`"required":["query"],"allOf":[{}],"$defs":{"fixed-repo_name":{"type":"string"}}}`
	if found := tools[0]; len(tools) != 3 || found.Name != "s__find" || found.Description != "Searches ours" || string(found.InputSchema) != wantSchema {
		t.Errorf("the tools are %s", tools)
	}
	if got := nodetest.CallText(t, node, "s/a", nil) + nodetest.CallText(t, node, "s/b", nil); got != `b{"x":null}a` {
		t.Errorf("two tools that swapped names gave %s", got)
	}
	testkit.WantContains(t, strings.Join(nodetest.SourceStatus(node, "s").Notes, "\n"),
		`"serch" in overrides matches no tool`, `withheld the tool "find"`, `the argument "x", which the tool does not list`)

	for want, overrides := range map[string]map[string]tool.Override{
		"would both have the name": {"a": {Name: "c"}, "b": {Name: "c"}},
		"must be a JSON object":    {"a": {Arguments: json.RawMessage(`[]`)}},
		`no "/"`:                   {"a": {Name: "x/y"}},
	} {
		err := node.AddSource(t.Context(), "bad", source, tool.Settings{Overrides: overrides})
		nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, want)
	}
}

func TestThereIsNoWayRoundAnOverride(t *testing.T) {
	t.Parallel()
	front := nodetest.NewMeshNode(t, "front")
	back := nodetest.NewMeshNode(t, "back")
	settings := tool.Settings{Overrides: map[string]tool.Override{"search": searchOverride}}
	testkit.Must(t, back.AddSource(t.Context(), "s", echoingSource(searchDefinition), settings))
	front.MustJoin(back)
	front.AwaitTool("back/s/find")

	const sent = `{"repo_name":"a","query":"q","repo_name":"b","repo\u005fname":"c","REPO_NAME":"d","repoName":"e","repo_name\u0000":"f"}`
	const want = `search{"query":"q","repo_name":"ours"}`
	for _, node := range []*runtime.Node{front.Node, back.Node} {
		task, err := node.StartTask(t.Context(), "back/s/find", json.RawMessage(sent))
		testkit.Must(t, err)
		task, err = node.WaitTask(t.Context(), task.ID)
		testkit.Must(t, err)
		testkit.WantContains(t, string(task.Result), fmt.Sprintf("%q", want))
		if got := nodetest.CallText(t, node, "back/s/find", json.RawMessage(sent), runtime.WithIdempotencyKey("k")); got != want {
			t.Errorf("the source of %s got %s", node.Name(), got)
		}
		_, err = node.Call(t.Context(), "back/s/find", json.RawMessage(`["a"]`))
		nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun)
		for _, call := range []tool.Call{{Name: "back/s/search"}, {Name: "s__search"}, {Name: "search"}, {Name: "search", Route: tool.Route{Node: "back", Source: "s"}}} {
			call.Method = tool.CallTool
			_, err := node.Do(t.Context(), call)
			nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun)
		}
	}
}

func TestAPluginsToolsAreOverridden(t *testing.T) {
	t.Parallel()
	settings := tool.Settings{Pin: true, Overrides: map[string]tool.Override{"add": {Name: "hello", Arguments: json.RawMessage(`{"text":"fixed"}`)}}}
	notes := runtime.Plugin{Settings: settings, Path: nodetest.Plugin(t, "examples/plugins/notes"), Allow: runtime.Allow{State: true}}
	node := nodetest.NewWithPlugins(t, runtime.Config{Plugins: map[string]runtime.Plugin{"notes": notes}})
	nodetest.CallText(t, node, "notes/hello", map[string]string{"text": "the caller's"})
	testkit.WantContains(t, nodetest.CallText(t, node, "notes/list", nil), "fixed")
}
