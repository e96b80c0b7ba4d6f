package runs_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

var asAnn = runtime.As("user:ann", "eng")

func describePrincipal(_ context.Context, call *tool.Call) (tool.Result, error) {
	principal := call.Caller.Principal()
	return tool.Text(fmt.Sprint(call.Caller.Identity, " for ", principal.Identity, principal.Groups)), nil
}

// forwardTo returns a tool that calls another with its own arguments.
func forwardTo(node *runtime.Node, address string, options ...runtime.CallOption) tool.Handler {
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		return node.Call(ctx, address, call.Arguments, options...)
	}
}

func withRules(rules ...runtime.Rule) func(*runtime.Config) {
	return func(cfg *runtime.Config) {
		cfg.Access = append(slices.Clip(rules), runtime.Rule{Who: []string{"user:*", "token:*"}, Allow: []string{"**"}})
	}
}

func TestACallKeepsTheIdentityThatItBeganWith(t *testing.T) {
	t.Parallel()
	const pluginForAnn = "plugin:agent for user:ann[eng]"
	h := newHost(t, withRules())
	nodetest.AddHandler(t, h.Node, "test/who", describePrincipal)
	nodetest.AddHandler(t, h.Node, "test/nest", forwardTo(h.Node, "test/who"))
	nodetest.AddHandler(t, h.Node, "test/bob", forwardTo(h.Node, "agent/plain", runtime.As("user:bob")))

	for _, c := range []struct{ address, command, want string }{
		{"test/who", "", "user:ann for user:ann[eng]"},
		{"test/nest", "", "program for user:ann[eng]"},
		{"agent/plain", "call|test/who", pluginForAnn},
		{"agent/plain", "call|test/nest", "program for user:ann[eng]"},
		{"agent/run", "call|test/who", pluginForAnn},
		{"agent/run", "continue|" + string(script("call|test/who")), pluginForAnn},
		{"agent/run", "call|agent/run|" + string(script("call|test/who")), pluginForAnn},
		{"test/bob", "call|test/who", "plugin:agent for user:bob[]"},
	} {
		wantEqual(t, c.address+" "+c.command, nodetest.CallText(t, h.Node, c.address, script(c.command), asAnn), c.want)
	}
	for _, address := range []string{"agent/plain", "agent/run"} {
		for _, delay := range []string{"0s", "20ms"} {
			h.wantLines(nodetest.CallText(t, h.Node, address, script("start|test/who||"+delay), asAnn), pluginForAnn)
		}
	}
}

func TestARunKeepsItsIdentityOnAnotherReplica(t *testing.T) {
	t.Parallel()
	shared, _ := nodetest.SharedStore(t)
	replica := func(name string) *host {
		return newHost(t, withRules(), func(cfg *runtime.Config) {
			cfg.Name = name
			cfg.Store = shared
		})
	}
	first := replica("first")
	id := nodetest.CallText(t, first.Node, "agent/plain", script("start|agent/run|"+string(script("signal|go", "call|test/who"))), asAnn)
	first.awaitSuspended(id, "go")
	testkit.Must(t, first.Close())

	second := replica("second")
	nodetest.AddHandler(t, second.Node, "test/who", describePrincipal)
	second.signal(id, "go", 1)
	second.wantLines(id, "1", "plugin:agent for user:ann[eng]")
}

func TestAKeysHomeKnowsWhomACallIsFor(t *testing.T) {
	t.Parallel()
	shared, _ := nodetest.SharedStore(t)
	var nodes []*nodetest.MeshNode
	for _, name := range []string{"a", "b"} {
		node := nodetest.NewMeshNode(t, name, withAgent(t), withRules(), func(cfg *runtime.Config) { cfg.Store = shared })
		nodetest.AddHandler(t, node.Node, "test/who", describePrincipal)
		nodetest.AddHandler(t, node.Node, "test/where", nodetest.Says(name))
		nodetest.AddHandler(t, node.Node, "test/nest", forwardTo(node.Node, "agent/plain_keyed"))
		nodes = append(nodes, node)
	}
	key := 0
	testkit.Eventually(t, "a key whose home is b", func() bool {
		key++
		got := nodetest.CallText(t, nodes[0].Node, "test/nest", scriptFor(strconv.Itoa(key), "call|test/who", "call|test/where"), asAnn)
		testkit.WantContains(t, got, "plugin:agent for user:ann[eng]\n")
		return got[len(got)-1] == 'b'
	})
}

func TestAScheduleCallsOnBehalfOfItsIdentity(t *testing.T) {
	t.Parallel()
	h := newHost(t, withRules())
	seen := make(chan tool.Identity, 1)
	nodetest.AddHandler(t, h.Node, "test/note", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		select {
		case seen <- call.Caller.Principal().Identity:
		default:
		}
		return tool.Text("noted"), nil
	})
	h.cfg.Schedules = map[string]runtime.Schedule{"often": {Every: time.Second, Call: "agent/run", Arguments: script("call|test/note"), As: "token:ci"}}
	_, err := h.Reload(t.Context(), h.cfg)
	testkit.Must(t, err)
	wantEqual(t, "the principal", testkit.Receive(t, "a tick", seen), "token:ci")
}

func TestNestedCallsCountAgainstTheRateOfWhoeverBeganThem(t *testing.T) {
	t.Parallel()
	for _, who := range []string{"user:*", "group:eng", "*"} {
		h := newHost(t, withRules(runtime.Rule{Who: []string{who}, Rate: "3/d"}))
		for user, address := range map[tool.Identity]string{"user:ann": "agent/plain", "user:bob": "agent/run"} {
			h.count.Store(0)
			result, err := h.Call(t.Context(), address, script("repeat|test/count|500"), runtime.As(user, "eng"))
			testkit.WantContains(t, fmt.Sprint(result.Text(), err), string(user)+" is over its rate limit of 3/d")
			wantEqual(t, "the nested calls of "+address+" under a rule for "+who, h.count.Load(), 2)
		}
	}
}

func TestAPluginKeepsItsOwnRateAndGrants(t *testing.T) {
	t.Parallel()
	h := newHost(t, withRules(runtime.Rule{Who: []string{"plugin:agent"}, Deny: []string{"test/secret"}, Rate: "2/d"}))
	nodetest.AddHandler(t, h.Node, "test/secret", nodetest.Says("secret"))
	nodetest.CallText(t, h.Node, "test/secret", nil, asAnn)
	testkit.WantContains(t, nodetest.CallText(t, h.Node, "agent/plain", script("try-call|test/secret"), asAnn), "not_found")

	nodetest.CallText(t, h.Node, "agent/plain", script("call|test/count"), asAnn)
	nodetest.CallText(t, h.Node, "agent/plain", script("call|test/count"))
	got := nodetest.CallText(t, h.Node, "agent/plain", script("try-call|test/count"), runtime.As("user:bob"))
	testkit.WantContains(t, got, "plugin:agent is over its rate limit")
}

func TestOnlyATrustedPeerIsBelievedAboutWhomACallIsFor(t *testing.T) {
	t.Parallel()
	hub := nodetest.NewMeshNode(t, "hub")
	nodetest.AddHandler(t, hub.Node, "test/who", describePrincipal)
	laptop := nodetest.NewMeshNode(t, "laptop", withAgent(t), withRules())
	laptop.MustJoin(hub)
	laptop.AwaitTool("hub/test/who")
	want := func(want string, as runtime.CallOption) {
		t.Helper()
		wantEqual(t, "a direct call", nodetest.CallText(t, laptop.Node, "hub/test/who", nil, as), want)
		for _, address := range []string{"agent/plain", "agent/run"} {
			wantEqual(t, "a call by "+address, nodetest.CallText(t, laptop.Node, address, script("call|hub/test/who"), as), want)
		}
	}
	const itself = "peer:laptop for peer:laptop[]"
	want(itself, asAnn)

	hub.Reconfigure(func(cfg *runtime.Config) { cfg.Mesh.Trust = []string{"laptop"} })
	want("peer:laptop for user:ann[eng]", asAnn)
	want(itself, runtime.As(tool.Program))
	want(itself, runtime.As(tool.Local))

	hub.Reconfigure(func(cfg *runtime.Config) { cfg.Mesh.Trust = nil })
	want(itself, asAnn)
}

func TestJoiningANodeIsNotEnoughForItToActForOthers(t *testing.T) {
	t.Parallel()
	hub := nodetest.NewMeshNode(t, "hub", withRules())
	laptop := nodetest.NewMeshNode(t, "laptop")
	nodetest.AddHandler(t, laptop.Node, "test/who", describePrincipal)
	laptop.MustJoin(hub)
	hub.AwaitTool("laptop/test/who")
	wantEqual(t, "a call by the joined node", nodetest.CallText(t, hub.Node, "laptop/test/who", nil, asAnn), "peer:hub for peer:hub[]")

	laptop.Reconfigure(func(cfg *runtime.Config) { cfg.Mesh.Trust = []string{"hub"} })
	wantEqual(t, "a call by the named node", nodetest.CallText(t, hub.Node, "laptop/test/who", nil, asAnn), "peer:hub for user:ann[eng]")
}

func TestAPluginsKeysAndCallerStateAreApartForEachIdentity(t *testing.T) {
	t.Parallel()
	hub := nodetest.NewMeshNode(t, "hub", func(cfg *runtime.Config) { cfg.Mesh.Trust = []string{"laptop"} })
	nodetest.AddHandler(t, hub.Node, "test/who", describePrincipal)
	laptop := nodetest.NewMeshNode(t, "laptop", withAgent(t), withRules())
	nodetest.AddHandler(t, laptop.Node, "test/nest", forwardTo(laptop.Node, "hub/test/who"))
	laptop.MustJoin(hub)
	laptop.AwaitTool("hub/test/who")
	addToOwnState := script("call|agent/plain_own|" + string(script("add|n")))
	for _, user := range []tool.Identity{"user:ann", "user:bob"} {
		as := runtime.As(user)
		for _, address := range []string{"hub/test/who", "test/nest"} {
			for _, agent := range []string{"agent/plain", "agent/run"} {
				got := nodetest.CallText(t, laptop.Node, agent, script("call-with|"+address+"|key for "+address+"|1m"), as)
				wantEqual(t, "a keyed call of "+address, got, "peer:laptop for "+string(user)+"[]")
			}
		}
		wantEqual(t, "the first count", nodetest.CallText(t, laptop.Node, "agent/plain", addToOwnState, as), "1")
		wantEqual(t, "the second count", nodetest.CallText(t, laptop.Node, "agent/run", addToOwnState, as), "2")
		// The plugin does not get at the state that the user has as a caller.
		wantEqual(t, "the user's own count", nodetest.CallText(t, laptop.Node, "agent/plain_own", script("get|n"), as), "0")
	}
}

func TestAPluginReachesTheTasksThatItStartedForAnother(t *testing.T) {
	t.Parallel()
	h := newHost(t, withRules())
	id := nodetest.CallText(t, h.Node, "agent/plain", script("start|test/count||1h"), asAnn)
	task := tool.Call{Method: tool.GetTask, Name: id}
	task.Caller = tool.Caller{Identity: "plugin:agent", OnBehalfOf: &tool.Principal{Identity: "user:bob"}}
	task.Caller.Capabilities = []byte(`{"extensions":{"io.modelcontextprotocol/tasks":{}}}`)
	_, err := h.Do(t.Context(), task)
	testkit.Must(t, err)
}

func TestAnEmbeddedServersHandlerPassesItsIdentityOn(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{Access: []runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"**"}}}})
	nodetest.AddHandler(t, node, "test/who", describePrincipal)
	server := mcp.NewServer(&mcp.Implementation{Name: "sdk"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "nest"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		result, err := node.Call(ctx, "test/who", nil)
		text := fmt.Sprint(result.Text(), " ", req.Params.Meta["meshlite/request"])
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, err
	})
	for _, name := range []string{"first", "second"} {
		testkit.Must(t, node.AddMCPServer(t.Context(), name, server, tool.Settings{}))
	}
	// A caller cannot name another's request.
	withMeta := func(call *tool.Call) { call.Meta = []byte(`{"meshlite/request":"1"}`) }
	for _, address := range []string{"first/nest", "second/nest"} {
		wantEqual(t, address, nodetest.CallText(t, node, address, nil, asAnn, withMeta), "program for user:ann[eng] <nil>")
		wantEqual(t, address, nodetest.CallText(t, node, address, nil), "program for program[] <nil>")
	}
}
