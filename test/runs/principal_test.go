package runs_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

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
		cfg.Access = append(rules, runtime.Rule{Who: []string{"user:*", "token:*"}, Allow: []string{"**"}})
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
