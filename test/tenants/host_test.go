package tenants_test

// These tests are of what a tenant makes its host do and keep.

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestWhatASharedPluginDoesForATenantCountsAgainstItsQuotas(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{}
	nodetest.SharePluginCache(t)(&cfg)
	plugin := agent(t)
	plugin.Model = "fast"
	cfg.Plugins = map[string]runtime.Plugin{"agent": plugin}
	cfg.Models = map[string]runtime.Model{"fast": mockModel(t)}
	node := nodetest.NewWithPlugins(t, cfg)
	gate := nodetest.AddGate(t, node, "billing/charge")
	gate.Open()
	for name, address := range map[string]string{"in-a-call": "agent/plain", "in-a-run": "agent/run"} {
		acme := limited(t, node, name, runtime.TenantLimits{Calls: "3/d"})
		before := len(gate.Entered)
		_, err := acme.Call(t.Context(), address, script("repeat|billing/charge|5"))
		wantContains(t, fmt.Sprint(err), "the tenant is over its rate limit of 3/d")
		wantEqual(t, "the nested calls", len(gate.Entered)-before, 2)
		wantEqual(t, "the calls counted", acme.usage().Calls, 3)
	}

	acme := limited(t, node, "acme", runtime.TenantLimits{Tokens: "70/d"})
	wantContains(t, acme.tryFollow("model|Hi", "model|Hi", "model|Hi"), "budget of 70/d tokens")
	if usage := acme.usage(); usage.Tokens != 80 || usage.PeriodTokens != 80 {
		t.Errorf("the use is %+v", usage)
	}
	wantEqual(t, "the host's own question", nodetest.CallText(t, node, "agent/plain", script("model|Hi")), "Hello")

	// A run of the host's outlasts the tenant's stay in memory.
	late := limited(t, node, "late", runtime.TenantLimits{Tokens: "30/d"})
	late.awaitMessage(late.startRun("signal|later", "model|Hi", "model|Hi"), "later")
	testkit.Must(t, node.Close())
	node = nodetest.NewWithPlugins(t, cfg)
	run := must(node.FindTasks(t.Context(), runtime.TaskFilter{Limit: 1}))[0]
	testkit.Must(t, node.SignalTask(t.Context(), run.ID, "later", 1))
	_, err := must(node.WaitTask(t.Context(), run.ID)).Reply()
	wantContains(t, fmt.Sprint(err), "budget of 30/d tokens")
}

func TestErasureEndsWhatSharedPluginsHaveForTheTenant(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	node := nodetest.NewWithPlugins(t, runtime.Config{})
	testkit.Must(t, node.AddPlugin(ctx, "agent", agent(t)))
	testkit.Must(t, node.AddPlugin(ctx, "agent-gone", agent(t)))
	count := func(c customer) string {
		return c.text("agent/plain_own", script("add|n")) + c.follow(`call|agent/plain_own|{"commands":[["add","n"]]}`)
	}
	nodetest.AddHandler(t, node, "who/owns", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(call.Caller.Owner()), nil
	})
	acme, other := newCustomer(t, node, "acme", "**"), newCustomer(t, node, "acme2", "**")
	for _, c := range []customer{acme, other} {
		count(c)
		c.text("agent-gone/plain_own", script("add|n"))
		c.awaitMessage(c.startRun("signal|go"), "go")
		c.follow("start|agent/plain||24h")
	}
	testkit.Must(t, node.Remove(ctx, "agent-gone"))
	owner := acme.text("who/owns", nil)

	testkit.Must(t, acme.Erase(ctx))
	wantEqual(t, "the host's tasks", len(must(node.Tasks(ctx))), 2)
	for _, plugin := range []string{"agent", "agent-gone"} {
		var state strings.Builder
		testkit.Must(t, node.ExportPluginState(ctx, plugin, &state))
		testkit.WantContains(t, state.String(), `tenant:acme2\u0000`)
		testkit.WantOmits(t, state.String(), `tenant:acme\u0000`, `tenant:acme"`)
	}
	wantEqual(t, "the neighbour's count", count(other), "22")
	namesake := newCustomer(t, node, "acme", "**")
	wantEqual(t, "a namesake's count", count(namesake), "11")
	// Caches and peers go by the owner too, and an erasure does not reach them all.
	wantEqual(t, "the namesake is the same owner", namesake.text("who/owns", nil) == owner, false)
}

func TestErasureDeletesTheKeyedResultsThatASharedPluginGotForTheTenant(t *testing.T) {
	t.Parallel()
	node := nodetest.NewWithPlugins(t, runtime.Config{})
	testkit.Must(t, node.AddPlugin(t.Context(), "agent", agent(t)))
	var orders atomic.Int64
	nodetest.AddHandler(t, node, "shop/order", func(context.Context, *tool.Call) (tool.Result, error) {
		return tool.Text(fmt.Sprint("order ", orders.Add(1))), nil
	})
	const order = "call-with|shop/order|same-key|1m"
	acme, other := newCustomer(t, node, "acme", "agent/*"), newCustomer(t, node, "acme2", "agent/*")
	wantEqual(t, "the tenant's order", acme.follow(order), "order 1")
	wantEqual(t, "the neighbour's order", other.follow(order), "order 2")
	wantEqual(t, "the host's order", nodetest.CallText(t, node, "agent/plain", script(order)), "order 3")
	wantEqual(t, "the tenant's order again", acme.follow(order), "order 1")

	testkit.Must(t, acme.Erase(t.Context()))
	wantEqual(t, "a namesake's order", newCustomer(t, node, "acme", "agent/*").follow(order), "order 4")
	wantEqual(t, "the neighbour's order again", other.follow(order), "order 2")
	wantEqual(t, "the host's order again", nodetest.CallText(t, node, "agent/plain", script(order)), "order 3")
}

func TestTenantsShareTheNodesLimitsOnTasksAndSessions(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{}
	cfg.Limits.Tasks = 8
	cfg.Limits.Sessions = 8
	node := nodetest.New(t, cfg)
	nodetest.AddGate(t, node, "slow/work")
	initialize := nodetest.NewClient(t, nodetest.Legacy, "").FormatInitialize()
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	// take returns how many tasks and sessions a new tenant gets when it asks for the node's limit.
	take := func(name string) (tasks, sessions int) {
		c := newCustomer(t, node, name, "slow/*")
		url, token := c.serve(), c.bearer("ci")
		var ids []string
		for range 8 {
			if _, err := c.StartTask(t.Context(), "slow/work", nil); err == nil {
				tasks++
			} else {
				nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "limits.tasks")
			}
			ids = append(ids, nodetest.Post(t, url, initialize, token...).Header.Get("Mcp-Session-Id"))
		}
		for _, id := range ids {
			if id != "" && nodetest.Post(t, url, ping, append(token, "Mcp-Session-Id", id)...).StatusCode == http.StatusOK {
				sessions++
			}
		}
		return tasks, sessions
	}
	for i, want := range []string{"4 4", "2 2", "1 1", "1 1", "0 0"} {
		wantEqual(t, fmt.Sprint("the share of tenant ", i), fmt.Sprint(take(fmt.Sprint(i))), want)
	}
	must(node.StartTask(t.Context(), "slow/work", nil))
	testkit.Must(t, openCustomer(t, node, "0").Erase(t.Context()))
	wantEqual(t, "the share of what was freed", fmt.Sprint(take("next")), "2 2")
}

func TestCompilingCountsAsProcessorTime(t *testing.T) {
	t.Parallel()
	acme := limited(t, nodetest.New(t, runtime.Config{}), "acme", runtime.TenantLimits{ProcessorTime: "1ns/d"})
	// This is compiled, and then refused before any of it runs.
	upload := runtime.Plugin{Module: []byte(wasmHeader + "\x05\x03\x01\x00\x01" + "\x07\x0a\x01\x06memory\x02\x00")}
	nodetest.WantFailure(t, acme.Install(t.Context(), "crm", upload), tool.Invalid, tool.NotRun)
	nodetest.WantFailure(t, acme.Install(t.Context(), "crm", upload), tool.Overloaded, tool.NotRun, "quota of processor time")
}
