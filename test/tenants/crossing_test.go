package tenants_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A crossing is a node on which owner has something that other tries to reach. Both tenants and the
// host have a plugin named "agent". Only owner has "private", and is given "vault/*" by the host.
type crossing struct {
	node         *runtime.Node
	owner, other customer
}

// newCrossingHost returns a node for crossings, one after another. Loading a module takes longer than
// most of them, so a third tenant keeps both modules in the store and in memory.
func newCrossingHost(t *testing.T) *runtime.Node {
	node := nodetest.NewWithPlugins(t, runtime.Config{Name: "host"})
	testkit.Must(t, node.AddPlugin(t.Context(), "agent", agent(t)))
	nodetest.AddHandler(t, node, "vault/open", nodetest.Says("opened"))
	bystander := newCustomer(t, node, "bystander")
	bystander.install("agent", agent(t))
	bystander.install("probe", probe(t, "red"))
	bystander.text("probe/run", steps("tools"))
	return node
}

func newCrossing(t *testing.T, node *runtime.Node, owner, other string) crossing {
	for _, name := range []string{owner, other} {
		if earlier, err := node.OpenTenant(t.Context(), name); err == nil {
			testkit.Must(t, earlier.Erase(t.Context()))
		}
	}
	var count atomic.Int64
	nodetest.AddHandler(t, node, "common/count", counter(&count))
	c := crossing{node, newCustomer(t, node, owner, "vault/*", "common/*"), newCustomer(t, node, other, "common/*")}
	c.owner.install("private", probe(t, "the owner's colour"))
	c.owner.install("agent", agent(t))
	c.other.install("agent", agent(t))
	return c
}

func TestNothingCrossesBetweenTenants(t *testing.T) {
	t.Parallel()
	ways := []struct {
		name  string
		cross func(*testing.T, crossing)
	}{
		{"the journal", crossByJournal}, // It is first, since it reads all of the host's.
		{"calls", crossByCalls},
		{"lists", crossByLists},
		{"search", crossBySearch},
		{"tasks", crossByTasks},
		{"signals and answers", crossBySignals},
		{"idempotency keys", crossByKeys},
		{"request states", crossByRequestStates},
		{"state", crossByState},
		{"resources and prompts", crossByResources},
		{"approvals", crossByApprovals},
		{"schedules", crossBySchedules},
		{"the first token", crossByFirstToken}, // The host has none of its own until the next.
		{"tokens and sessions", crossByHTTP},
		{"erasure", crossByErasure},
		{"from the longer name", crossFromTheLongerName},
		// These leave the host with more than it had.
		{"notices", crossByNotices},
		{"cut results", crossByCutResults},
	}
	node := newCrossingHost(t)
	for _, way := range ways {
		// A scan by the shorter name is the one that could find the other's keys.
		t.Run(way.name, func(t *testing.T) { way.cross(t, newCrossing(t, node, "acme2", "acme")) })
	}
}

func crossFromTheLongerName(t *testing.T, c crossing) {
	c = newCrossing(t, c.node, c.other.Name(), c.owner.Name())
	for _, cross := range []func(*testing.T, crossing){crossByTasks, crossBySignals, crossByCalls, crossByState, crossByHTTP} {
		cross(t, c)
	}
}

func crossByCalls(t *testing.T, c crossing) {
	wantEqual(t, "the owner's call", c.owner.text("private/run", steps("call|vault/open")), "opened")
	owner := c.owner.Name()
	asOwner := func(call *tool.Call) {
		call.Caller = tool.Caller{Identity: tool.Identity("tenant:" + owner), Tenant: owner}
		call.Route = tool.Route{Node: "host", Source: "vault", Hops: 1}
	}
	for _, name := range []string{
		"private/run", "private__run", "host/private/run", owner + "/private/run", "../" + owner + "/private/run",
		"vault/open", "vault__open", "host/vault/open", "open",
	} {
		wantNotFound(t, c.other.callError(name))
		wantNotFound(t, c.other.callError(name, runtime.As(tool.Local)))
		wantNotFound(t, c.other.callError(name, asOwner))
		testkit.WantContains(t, c.other.follow("try-call|"+name), "not_found")
		testkit.WantContains(t, c.other.reply(c.other.startRun("try-call|"+name)), "not_found")
	}
	wantNotFound(t, nodetest.CallError(t, c.node, "private/run"))
	wantNotFound(t, nodetest.CallError(t, c.node, "private/run", func(call *tool.Call) { call.Caller.Tenant = owner }))
	testkit.WantContains(t, nodetest.CallText(t, c.node, "agent/plain", script("try-call|private/run")), "not_found")
}

func crossByLists(t *testing.T, c crossing) {
	testkit.WantContains(t, c.owner.addresses(), "private/run", "vault/open")
	testkit.WantOmits(t, c.other.addresses(), "private", "vault")
	testkit.WantOmits(t, joinAddresses(c.node.Tools(t.Context())), "private", "acme")
	for kind, want := range map[tool.Kind]int{tool.Prompts: 1, tool.Resources: 1} {
		wantEqual(t, "the owner's items", len(must(c.owner.List(t.Context(), kind))), want)
		wantEqual(t, "the other's items", len(must(c.other.List(t.Context(), kind))), 0)
		wantEqual(t, "the host's items", len(c.node.List(t.Context(), kind)), 0)
	}
	testkit.WantOmits(t, fmt.Sprint(must(c.other.Status(t.Context())), must(c.other.Plugins(t.Context()))), "private", "vault")
	testkit.WantOmits(t, fmt.Sprint(c.node.Status().Sources), "private")

	c.other.install("lister", probe(t, "red"))
	testkit.WantOmits(t, c.other.text("lister/run", steps("tools")), "private", "vault")
}

func crossBySearch(t *testing.T, c crossing) {
	url := c.other.serve() + "?expose=search"
	client := nodetest.DialHTTP(t, url, nodetest.Modern, "", c.other.bearer("ci", "**")...)
	for query, address := range map[string]string{"private echo": "private/echo", "vault/open": "vault/open"} {
		testkit.WantContains(t, joinAddresses(must(c.owner.Search(t.Context(), query, 10))), address)
		testkit.WantOmits(t, joinAddresses(must(c.other.Search(t.Context(), query, 10))), address)
		found := client.Request("tools/call", fmt.Sprintf(`{"name":"find_tools","arguments":{"query":%q}}`, query))
		testkit.WantContains(t, found.Text(), `"tools"`)
		testkit.WantOmits(t, found.Text(), "private", "vault")
		for _, name := range []string{"describe_tool", "call_tool"} {
			reply := client.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":{"name":%q}}`, name, address))
			testkit.WantContains(t, reply.Text(), "there is no tool")
		}
	}
	testkit.WantOmits(t, joinAddresses(c.node.Search(t.Context(), "private echo", 10)), "private")
}

func crossByTasks(t *testing.T, c crossing) {
	ctx := t.Context()
	id := c.owner.startRun("signal|go")
	earlier := len(must(c.node.Tasks(ctx)))
	hosts := must(c.node.StartTask(ctx, "agent/run", script("signal|go"))).ID
	for _, foreign := range []string{id, hosts, "../../../" + c.owner.Name() + "/task/record/" + id} {
		_, err := c.other.Task(ctx, foreign)
		wantNotFound(t, err)
		_, err = c.other.WaitTask(ctx, foreign)
		wantNotFound(t, err)
		_, err = c.other.TaskSteps(ctx, foreign)
		wantNotFound(t, err)
		wantNotFound(t, c.other.CancelTask(ctx, foreign))
		_, err = c.other.Do(ctx, tool.Call{Method: tool.GetTask, Name: foreign, Route: tool.Route{Source: "common", Hops: 1}})
		wantNotFound(t, err)
	}
	_, err := c.node.Task(ctx, id)
	wantNotFound(t, err)
	wantEqual(t, "the other's tasks", len(must(c.other.Tasks(ctx))), 0)
	wantEqual(t, "the host's tasks", len(must(c.node.Tasks(ctx))), earlier+1)
	wantEqual(t, "the owner's task", must(c.owner.Tasks(ctx))[0].Status, runtime.TaskWorking)
}

func crossBySignals(t *testing.T, c crossing) {
	ctx := t.Context()
	id := c.owner.startRun("ask|Who?", "signal|go")
	answers := map[string]json.RawMessage{}
	for key := range c.owner.wait(id).Questions {
		answers[key] = json.RawMessage(`{"action":"accept","content":{"answer":"the owner"}}`)
	}
	wantNotFound(t, c.other.AnswerTask(ctx, id, answers))
	wantNotFound(t, c.other.SignalTask(ctx, id, "go", "other"))
	wantNotFound(t, c.node.SignalTask(ctx, id, "go", "host"))
	// A plugin may signal the runs of its own name, which these two have too.
	send := "try-send|" + id + `|go|"a namesake"`
	testkit.WantContains(t, c.other.follow(send), "not_found")
	testkit.WantContains(t, nodetest.CallText(t, c.node, "agent/plain", script(send)), "not_found")

	testkit.Must(t, c.owner.AnswerTask(ctx, id, answers))
	c.owner.follow("send|" + id + `|go|"itself"`)
	wantEqual(t, "the run", c.owner.reply(id), "the owner\n\"itself\"")
}

func crossByKeys(t *testing.T, c crossing) {
	key := runtime.WithIdempotencyKey("once")
	for range 2 {
		wantEqual(t, "the owner's", c.owner.text("common/count", nil, key), "1")
		wantEqual(t, "the other's", c.other.text("common/count", nil, key), "2")
		wantEqual(t, "the host's", nodetest.CallText(t, c.node, "common/count", nil, key), "3")
	}
}

func crossByRequestStates(t *testing.T, c crossing) {
	confirm := []runtime.Rule{{Who: []string{"user:ada"}, Allow: []string{"**"}, Confirm: []string{"**"}}}
	testkit.Must(t, c.owner.SetAccess(t.Context(), confirm))
	testkit.Must(t, c.other.SetAccess(t.Context(), confirm))
	call := tool.Call{Method: tool.CallTool, Name: "common/count"}
	call.Caller = tool.Caller{Identity: "user:ada", Capabilities: tool.CapabilitiesFor(tool.Elicit)}
	call.RequestState = rawjson.GetString(must(c.owner.Do(t.Context(), call)).JSON, "requestState")
	call.InputResponses = json.RawMessage(`{"meshlite/confirm":{"action":"accept"}}`)
	wantEqual(t, "the other's round", must(c.other.Do(t.Context(), call)).Type, tool.InputRequired)
	wantEqual(t, "the owner's round", must(c.owner.Do(t.Context(), call)).Text(), "1")
}

func crossByState(t *testing.T, c crossing) {
	ctx := t.Context()
	forAda := json.RawMessage(`{"user":"ada","commands":[["add","n"]]}`)
	wantEqual(t, "the owner's", c.owner.follow("add|n", "add|n", "cache|c|owner"), "1\n2\n")
	wantEqual(t, "the owner's key", c.owner.text("agent/plain_keyed", forAda), "1")
	var exported strings.Builder
	testkit.Must(t, c.other.ExportPluginState(ctx, "agent", &exported))
	testkit.Must(t, c.node.ExportPluginState(ctx, "agent", &exported))
	wantEqual(t, "the others' exports", exported.String(), "")
	wantEqual(t, "the other's", c.other.follow("add|n", "cache|c|other"), "1\n")
	wantEqual(t, "the other's key", c.other.text("agent/plain_keyed", forAda), "1")
	wantEqual(t, "the host's", nodetest.CallText(t, c.node, "agent/plain", script("get|n", "cache|c|host")), "0\n")

	testkit.Must(t, c.other.ErasePluginState(ctx, "agent"))
	testkit.Must(t, c.node.ErasePluginState(ctx, "agent"))
	wantEqual(t, "the other's, erased", c.other.follow("get|n", "cache|c|"), "0\n")
	wantEqual(t, "the owner's, kept", c.owner.follow("get|n", "cache|c|"), "2\nowner")
	wantEqual(t, "the owner's key, kept", c.owner.text("agent/plain_keyed", forAda), "2")
}

func crossByResources(t *testing.T, c crossing) {
	ctx := t.Context()
	read := func(by customer, uri string) (tool.Result, error) {
		return by.Do(ctx, tool.Call{Method: tool.ReadResource, Name: uri})
	}
	testkit.WantContains(t, string(must(read(c.owner, "probe://colour")).JSON), "the owner's colour")
	for _, uri := range []string{"probe://colour", "private/probe:%2F%2Fcolour", "meshlite://private/probe://colour"} {
		_, err := read(c.other, uri)
		wantNotFound(t, err)
		_, err = c.other.Do(ctx, tool.Call{Method: tool.Subscribe, Name: uri})
		wantNotFound(t, err)
	}
	_, err := c.other.Do(ctx, tool.Call{Method: tool.GetPrompt, Name: "private/greet"})
	wantNotFound(t, err)

	// With the same module under the same name, each has its own.
	c.other.install("private", probe(t, "the other's colour"))
	testkit.WantContains(t, string(must(read(c.other, "probe://colour")).JSON), "the other's colour")
	testkit.WantContains(t, string(must(read(c.owner, "probe://colour")).JSON), "the owner's colour")
}

func crossByCutResults(t *testing.T, c crossing) {
	talker := probe(t, "red")
	talker.MaxResult = 4 * tool.KiB
	c.owner.install("talker", talker)
	c.other.install("talker", talker)
	testkit.Must(t, c.node.AddPlugin(t.Context(), "shared", talker))
	newCustomer(t, c.node, c.owner.Name(), "shared/*")
	newCustomer(t, c.node, c.other.Name(), "shared/*")
	// All three clients are "token:ci".
	owners := nodetest.DialHTTP(t, c.owner.serve(), nodetest.Modern, "", c.owner.bearer("ci", "**")...)
	others := nodetest.DialHTTP(t, c.other.serve(), nodetest.Modern, "", c.other.bearer("ci", "**")...)
	hosts := nodetest.DialHTTP(t, serve(t, c.node.Handler()), nodetest.Modern, "", nodetest.BearerToken(t, c.node, "ci", "**")...)

	for _, name := range []string{"talker__run", "shared__run"} {
		cut := owners.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, steps("say|confidential |1000")))
		link := regexp.MustCompile(`"uri":"([^"]+)"`).FindStringSubmatch(string(cut))
		if link == nil {
			t.Fatalf("the result of %s has no link: %.500s", name, cut)
		}
		read := fmt.Sprintf(`{"uri":%q}`, link[1])
		testkit.WantContains(t, owners.Request("resources/read", read).At("result"), "confidential")
		testkit.WantContains(t, others.Request("resources/read", read).At("error"), "unknown resource")
		testkit.WantContains(t, hosts.Request("resources/read", read).At("error"), "unknown resource")
		_, err := c.other.Do(t.Context(), tool.Call{Method: tool.ReadResource, Name: link[1], Caller: tool.Caller{Identity: "token:ci", Tenant: c.owner.Name()}})
		wantNotFound(t, err)
	}
}

func crossByApprovals(t *testing.T, c crossing) {
	first, second := probe(t, "red"), agent(t)
	first.Pin = true
	second.Pin = true
	for _, tenant := range []customer{c.owner, c.other} {
		tenant.install("pinned", first)
		tenant.install("pinned", second)
	}
	testkit.Must(t, c.other.Approve(t.Context(), must(c.other.HeldTools(t.Context(), "pinned"))...))
	wantEqual(t, "the other's call", c.other.text("pinned/plain", script("version")), "version-one")
	wantEqual(t, "the owner's held tools", len(must(c.owner.HeldTools(t.Context(), "pinned"))), 6)
	testkit.WantOmits(t, c.owner.addresses(), "pinned/")
}

func crossBySchedules(t *testing.T, c crossing) {
	ctx := t.Context()
	nightly := runtime.Schedule{Cron: "@daily", Call: "vault/open"}
	testkit.Must(t, c.owner.SetSchedule(ctx, "nightly", nightly))
	wantNotFound(t, c.other.RemoveSchedule(ctx, "nightly"))
	wantEqual(t, "the other's schedules", len(must(c.other.Schedules(ctx))), 0)
	wantEqual(t, "the host's schedules", len(c.node.Status().Schedules), 0)

	// A schedule calls as the program, which is the tenant's and not the host's.
	testkit.Must(t, c.other.SetSchedule(ctx, "nightly", runtime.Schedule{Every: shortestInterval, Call: "vault/open"}))
	testkit.Eventually(t, "the tick to find no tool", func() bool {
		return strings.Contains(must(c.other.Status(ctx)).Schedules[0].Error, "unknown tool")
	})
	wantEqual(t, "the owner's schedule", must(c.owner.Schedules(ctx))["nightly"].Cron, "@daily")
}

func crossByFirstToken(t *testing.T, c crossing) {
	c.owner.bearer("ci", "**")
	initialize := nodetest.NewClient(t, nodetest.Legacy, "").FormatInitialize()
	wantEqual(t, "a host with no tokens", nodetest.Post(t, serve(t, c.node.Handler()), initialize).StatusCode, http.StatusOK)
}

func crossByHTTP(t *testing.T, c crossing) {
	urls := []string{c.owner.serve(), c.other.serve(), serve(t, c.node.Handler())}
	initialize := nodetest.NewClient(t, nodetest.Legacy, "").FormatInitialize()
	wantEqual(t, "a tenant with no tokens", nodetest.Post(t, urls[0], initialize).StatusCode, http.StatusUnauthorized)
	tokens := [][]string{c.owner.bearer("ci", "**"), c.other.bearer("ci", "**")}
	tokens = append(tokens, nodetest.BearerToken(t, c.node, "ci", "**"))
	for i, url := range urls {
		for j, token := range tokens {
			admitted := nodetest.Post(t, url, initialize, token...).StatusCode == http.StatusOK
			wantEqual(t, fmt.Sprintf("token %d at endpoint %d", j, i), admitted, i == j)
		}
	}

	session := nodetest.Post(t, urls[0], initialize, tokens[0]...).Header.Get("Mcp-Session-Id")
	const list = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	for i, want := range []int{http.StatusOK, http.StatusNotFound, http.StatusNotFound} {
		response := nodetest.Post(t, urls[i], list, append(tokens[i], "Mcp-Session-Id", session)...)
		wantEqual(t, fmt.Sprint("the session at endpoint ", i), response.StatusCode, want)
	}
	testkit.Must(t, c.other.RevokeToken(t.Context(), "ci"))
	wantEqual(t, "a revoked token", nodetest.Post(t, urls[1], initialize, tokens[1]...).StatusCode, http.StatusUnauthorized)
	wantEqual(t, "its namesake", nodetest.Post(t, urls[0], initialize, tokens[0]...).StatusCode, http.StatusOK)
	testkit.Must(t, c.node.RevokeToken(t.Context(), "ci"))
}

func crossByJournal(t *testing.T, c crossing) {
	ctx := t.Context()
	c.owner.text("private/run", steps("call|vault/open"), runtime.As(tool.Local))
	c.other.follow("version")
	all := runtime.CallFilter{}
	testkit.WantContains(t, fmt.Sprint(must(c.owner.Calls(ctx, all))), "private/run", "plugin:private", "vault/open")
	others := fmt.Sprint(must(c.other.Calls(ctx, all)))
	testkit.WantContains(t, others, "agent/plain")
	testkit.WantOmits(t, others, "private", "vault")
	for record, err := range c.other.FollowCalls(ctx, runtime.CallFilter{Address: "*/*", Limit: 1}) {
		testkit.Must(t, err)
		wantEqual(t, "the followed call", record.Address, "agent/plain")
		break
	}
	events := runtime.EventFilter{}
	testkit.WantContains(t, fmt.Sprint(must(c.owner.Events(ctx, events))), "source.installed private")
	testkit.WantOmits(t, fmt.Sprint(must(c.other.Events(ctx, events))), "private")
	metrics := fmt.Sprint(c.node.Metrics().Sources)
	testkit.WantContains(t, metrics, "tenant:* map[ok:3]") // One is the bystander's.
	testkit.WantOmits(t, metrics, "private")
	// The host has only the calls that reached it.
	hosts := must(c.node.Calls(ctx, runtime.CallFilter{Address: "*/*"}))
	if len(hosts) != 1 || hosts[0].Address != "vault/open" || string(hosts[0].Caller) != "tenant:"+c.owner.Name() {
		t.Fatalf("the host's journal has %+v", hosts)
	}
}

func crossByNotices(t *testing.T, c crossing) {
	ctx := t.Context()
	owners := nodetest.DialHTTP(t, c.owner.serve(), nodetest.Legacy, "", c.owner.bearer("ci", "**")...)
	others := nodetest.DialHTTP(t, c.other.serve(), nodetest.Legacy, "", c.other.bearer("ci", "**")...)
	othersChange := must(c.other.Changed(ctx))
	hostsChange := c.node.Changed()
	wantNotice := func(client *nodetest.Client) {
		t.Helper()
		client.Next().Want(t, "method", `"notifications/tools/list_changed"`)
	}

	c.owner.install("more", agent(t))
	wantNotice(owners)
	c.owner.reply(c.owner.startRun("report|working"))
	testkit.Must(t, c.owner.Remove(ctx, "more"))
	wantNotice(owners)
	newCustomer(t, c.node, "third", "**").install("agent", agent(t))
	wantEqual(t, "the host has heard of a change", isClosed(hostsChange), false)

	nodetest.AddHandler(t, c.node, "vault/close", nodetest.Says("closed"))
	wantNotice(owners)
	c.other.addresses() // This reads the host's sources again.
	others.WantQuiet()
	wantEqual(t, "the other has heard of a change", isClosed(othersChange), false)

	nodetest.AddHandler(t, c.node, "common/more", nodetest.Says("more"))
	wantNotice(others)
	testkit.Receive(t, "the change", othersChange)
}

func crossByErasure(t *testing.T, c crossing) {
	id := c.owner.startRun("add|n", "signal|go", "add|n")
	c.owner.awaitMessage(id, "go")
	c.other.follow("add|n")
	testkit.Must(t, c.other.Erase(t.Context()))
	testkit.Must(t, c.owner.SignalTask(t.Context(), id, "go", true))
	wantEqual(t, "the owner's run", c.owner.reply(id), "1\ntrue\n2")
	tenants := must(c.node.Tenants(t.Context()))
	if len(tenants) != 2 || tenants[0].Name() != c.owner.Name() {
		t.Fatalf("the tenants are %v", tenants)
	}
}
