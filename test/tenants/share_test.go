package tenants_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestTheHostSeesOnlyTheTenant(t *testing.T) {
	node := parallelOnCommonHost(t)
	nodetest.AddHandler(t, node, "who/am", describesCaller)
	nodetest.AddHandler(t, node, "who/relayed", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		return node.Call(ctx, "who/am", nil)
	})
	acme := newCustomer(t, node, "acme", "who/*")
	acme.install("agent", agent(t))
	testkit.Must(t, acme.SetAccess(t.Context(), []runtime.Rule{{Who: []string{"group:admins"}, Allow: []string{"**"}}}))
	admin := runtime.As("user:ada", "admins")
	forAnother := func(call *tool.Call) { call.Caller.OnBehalfOf = &tool.Principal{Identity: "user:root"} }
	const want = "tenant:acme of acme [] for tenant:acme"

	wantEqual(t, "the program", acme.text("who/am", nil), want)
	wantEqual(t, "a user", acme.text("who/am", nil, admin), want)
	wantEqual(t, "a claim", acme.text("who/am", nil, forAnother), want)
	wantEqual(t, "a plugin", acme.text("agent/plain", script("call|who/am"), admin), want)
	wantEqual(t, "a run", acme.text("agent/run", script("call|who/am"), admin), want)
	wantEqual(t, "a task", acme.reply(must(acme.StartTask(t.Context(), "who/am", nil, admin)).ID), want)
	nodetest.DialHTTP(t, acme.serve(), nodetest.Modern, "", acme.bearer("ci", "who/*")...).CallTool("who__am").WantText(t, want)
	wantEqual(t, "the host's nested call", acme.text("who/relayed", nil), "program of  [] for tenant:acme")

	// Nor does one of the host's identities enter a tenant by a call that is nested in its own.
	nodetest.AddHandler(t, node, "portal/enter", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		return acme.Call(ctx, "agent/plain", script("call|who/am"))
	})
	wantEqual(t, "the portal", nodetest.CallText(t, node, "portal/enter", nil, runtime.As(tool.Local)), want)
	testkit.WantOmits(t, fmt.Sprint(must(acme.Calls(t.Context(), runtime.CallFilter{}))), "local", "user:root")
}

func TestTheHostRecordsWhatItsRulesDenyATenant(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{Access: []runtime.Rule{{Who: []string{"tenant:*"}, Deny: []string{"billing/refund"}}}})
	for _, address := range []string{"billing/charge", "billing/refund", "vault/open"} {
		nodetest.AddHandler(t, node, address, nodetest.Says("done"))
	}
	acme := newCustomer(t, node, "acme", "billing/*")
	for _, name := range []string{"billing/refund", "billing__refund", "billing/typo", "vault/open"} {
		wantNotFound(t, acme.callError(name, runtime.As(tool.Local)))
	}
	summary := func(records []runtime.CallRecord) string {
		var lines []string
		for _, record := range records {
			lines = append(lines, fmt.Sprint(record.Caller, " ", record.Address, " ", record.Status))
		}
		return strings.Join(lines, ", ")
	}
	wantEqual(t, "the host's journal", summary(must(node.Calls(t.Context(), runtime.CallFilter{}))),
		"tenant:acme billing/refund denied, tenant:acme billing/refund denied")
	wantEqual(t, "the tenant's journal", summary(must(acme.Calls(t.Context(), runtime.CallFilter{}))),
		"local billing/refund not_found, local billing__refund not_found, local billing/typo not_found, local vault/open not_found")
}

func TestWhatIsSharedFollowsTheHost(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	node := nodetest.New(t, runtime.Config{})
	acme := newCustomer(t, node, "acme", "billing/c*", "agent/version")
	wantEqual(t, "at first", acme.addresses(), "")
	for _, address := range []string{"billing/charge", "billing/credit", "billing/refund", "agent/version"} {
		nodetest.AddHandler(t, node, address, nodetest.Says("the host's"))
	}
	wantEqual(t, "a call at once", acme.text("billing__charge", nil), "the host's")
	wantEqual(t, "the tools", acme.addresses(), "billing/charge billing/credit agent/version")

	testkit.Must(t, node.SetAccess([]runtime.Rule{{Who: []string{"tenant:*"}, Allow: []string{"**"}, Deny: []string{"*/credit"}, Rate: "2/d"}}))
	wantEqual(t, "under the host's rule", acme.addresses(), "billing/charge agent/version")
	wantNotFound(t, acme.callError("billing/credit"))
	acme.text("billing/charge", nil)
	acme.text("billing/charge", nil)
	nodetest.WantFailure(t, acme.callError("billing/charge"), tool.Overloaded, tool.NotRun, "2/d")
	testkit.Must(t, node.SetAccess(nil))

	// A plugin of the tenant's own hides the host's source of that name, and only from this tenant.
	acme.install("agent", tiny())
	wantNotFound(t, acme.callError("agent/version"))
	wantEqual(t, "the host's call", nodetest.CallText(t, node, "agent/version", nil), "the host's")
	testkit.Must(t, acme.Remove(ctx, "agent"))
	wantEqual(t, "without the plugin", acme.text("agent/version", nil), "the host's")

	newCustomer(t, node, "acme", "billing/refund")
	wantEqual(t, "with other options", acme.addresses(), "billing/refund")
	wantNotFound(t, acme.callError("billing/charge"))
	_, err := node.Tenant(ctx, "acme", runtime.TenantOptions{Share: []string{"billing"}})
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, "share", "matches no address")
	_, err = node.Tenant(ctx, "acme/x", runtime.TenantOptions{})
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, "must not contain")

	// An identity that only looks like a tenant's is allowed nothing.
	wantNotFound(t, nodetest.CallError(t, node, "billing/refund", runtime.As("tenant:acme")))
}

func TestOnlySharedResourcesCanBeRead(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	testkit.Must(t, node.AddSource(t.Context(), "files", nodetest.FixedSource{
		Catalogue: tool.Catalogue{Resources: nodetest.Items("uri", `{"uri":"file:///public/a","name":"a"}`, `{"uri":"file:///secret","name":"s"}`)},
		Handler: func(_ context.Context, call *tool.Call) (tool.Result, error) {
			return tool.Result{JSON: fmt.Appendf(nil, `{"contents":[{"uri":%q,"text":"read"}]}`, call.Name)}, nil
		},
	}, tool.Settings{}))
	watched := nodetest.AddWatched(t, node)
	acme := newCustomer(t, node, "acme", "files/file:///public/*", "watched/mem://a")
	for uri, shared := range map[string]bool{
		"file:///public/a": true, "file:///public/unlisted": true,
		"file:///secret": false, "file:///unlisted": false, "file:///public/../secret": false, "mem://b": false,
	} {
		_, err := acme.Do(t.Context(), tool.Call{Method: tool.ReadResource, Name: uri})
		if shared && err != nil || !shared && tool.CodeOf(err) != tool.NotFound {
			t.Errorf("reading %s gave %v", uri, err)
		}
	}

	client := nodetest.DialHTTP(t, acme.serve(), nodetest.Legacy, "", acme.bearer("ci", "**")...)
	client.Request("resources/subscribe", `{"uri":"mem://a"}`).Want(t, "result", "{}")
	subscription := testkit.Receive(t, "the subscription", watched.Began)
	subscription.Notify(tool.Updated, []byte(`{"uri":"mem://a"}`))
	client.Next().Want(t, "params uri", `"mem://a"`)

	// What is taken away is gone, for a subscription too.
	newCustomer(t, node, "acme", "files/file:///public/*")
	subscription.Notify(tool.Updated, []byte(`{"uri":"mem://a"}`))
	client.Next().Want(t, "method", `"notifications/resources/list_changed"`)
	client.WantQuiet()
}

func TestASharedToolAsksAndRunsAsATask(t *testing.T) {
	node := parallelOnCommonHost(t)
	ctx := t.Context()
	nodetest.AddHandler(t, node, "ask/blocks", nodetest.AsksForName)
	nodetest.AddHandler(t, node, "ask/rounds", nodetest.RequiresName)
	hosts := agent(t)
	hosts.Tasks = map[string]tool.TaskMode{"plain": tool.TaskRequired}
	testkit.Must(t, node.AddPlugin(ctx, "agent", hosts))
	acme := newCustomer(t, node, "asks", "ask/*", "agent/*")
	answers := runtime.WithAnswers(func(context.Context, tool.Method, json.RawMessage) (json.RawMessage, error) {
		return json.RawMessage(`{"action":"accept"}`), nil
	})
	for _, name := range []string{"ask/blocks", "ask/rounds"} {
		wantEqual(t, name, acme.text(name, nil, answers), `{"action":"accept"}`)
	}
	wantEqual(t, "a tool that must be a task", acme.follow("version"), "version-one")
	wantEqual(t, "a call of a durable tool", acme.text("agent/run", script("version")), "version-one")

	id := acme.startRun("signal|go")
	wantNotFound(t, newCustomer(t, node, "asks2", "agent/*").SignalTask(ctx, id, "go", 0))
	testkit.Must(t, acme.SignalTask(ctx, id, "go", 1))
	wantEqual(t, "the host's run", acme.reply(id), "1")

	acme.install("crm", agent(t))
	id = must(acme.StartTask(ctx, "crm/run", script(`call|agent/run|{"commands":[["ask","Who?"]]}`))).ID
	for key := range acme.wait(id).Questions {
		answer := json.RawMessage(`{"action":"accept","content":{"answer":"Ada"}}`)
		testkit.Must(t, acme.AnswerTask(ctx, id, map[string]json.RawMessage{key: answer}))
	}
	testkit.Eventually(t, "the answer to be taken", func() bool { return acme.wait(id).Status == runtime.TaskCompleted })
	wantEqual(t, "a run that waits for the host's", acme.reply(id), "Ada")
}

func TestPeersAndTenants(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	hub := nodetest.NewMeshNode(t, "hub", nodetest.SharePluginCache(t), func(cfg *runtime.Config) { cfg.Mesh.Export = []string{"**"} })
	far := nodetest.NewMeshNode(t, "far", nodetest.SharePluginCache(t), func(cfg *runtime.Config) { cfg.Mesh.Export = []string{"**"} })
	testkit.Must(t, far.AddPlugin(t.Context(), "agent", agent(t)))
	nodetest.AddHandler(t, far.Node, "other/tool", nodetest.Says("not shared"))
	acme := newCustomer(t, hub.Node, "acme", "far/agent/*")
	acme.install("crm", agent(t))
	nodetest.AddHandler(t, hub.Node, "marker/tool", nodetest.Says(""))
	far.MustJoin(hub)
	far.AwaitTool("hub/marker/tool")
	hub.AwaitTool("far/other/tool")

	testkit.WantOmits(t, fmt.Sprint(far.Addresses(), far.Status().Sources), "crm", "acme")
	wantNotFound(t, far.CallError("hub/crm/plain"))
	wantNotFound(t, acme.callError("far/other/tool"))
	wantEqual(t, "a shared peer's tool", acme.text("crm/run", script(`call|far/agent/plain|{"commands":[["version"]]}`)), "version-one")

	id := must(acme.StartTask(t.Context(), "far/agent/run", script("signal|go"))).ID
	testkit.Must(t, acme.SignalTask(t.Context(), id, "go", 1))
	wantEqual(t, "the peer's run", acme.reply(id), "1")
}

func TestMiddlewareSeesEachCallOfATenantOnce(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	var mu sync.Mutex
	var seen []string
	record := func(next tool.Handler) tool.Handler {
		return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			mu.Lock()
			seen = append(seen, fmt.Sprint(call.Caller.Tenant, " ", call.Caller.Identity, " ", call.Route.Address))
			mu.Unlock()
			return next(ctx, call)
		}
	}
	node := nodetest.NewWithPlugins(t, runtime.Config{Middleware: []tool.Middleware{record}})
	nodetest.AddHandler(t, node, "billing/charge", nodetest.Says("charged"))
	acme := newCustomer(t, node, "acme", "billing/*")
	acme.install("agent", agent(t))

	session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), acme.Transport(), nil))
	defer session.Close()
	result := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "agent__plain", Arguments: script("call|billing/charge")}))
	wantEqual(t, "the result", result.Content[0].(*mcp.TextContent).Text, "charged")
	wantEqual(t, "the calls", fmt.Sprint(seen), "[acme program agent/plain acme tenant:acme billing/charge]")
}

func TestAReloadReachesTheEndpointsOfTenants(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	acme := newCustomer(t, node, "acme")
	token := acme.bearer("ci", "**")
	client := nodetest.DialHTTP(t, acme.serve(), nodetest.Modern, "", token...)
	client.Request("tools/list", "{}").Want(t, "result tools", "[]")
	origin := append(slices.Clip(token), "Origin", "https://mcp.example.com")
	wantEqual(t, "another origin", nodetest.Post(t, client.URL, "{}", origin...).StatusCode, http.StatusForbidden)

	must(node.Reload(t.Context(), runtime.Config{Expose: "search", PublicURL: "https://mcp.example.com"}))
	testkit.WantContains(t, client.Request("tools/list", "{}").At("result", "tools"), "find_tools")
	wantEqual(t, "the public origin", nodetest.Post(t, client.URL, "{}", origin...).StatusCode, http.StatusBadRequest)
}

func TestSecretsOfTenantsAreEncrypted(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	cfg := runtime.Config{}
	cfg.Store.EncryptionKey = strings.Repeat("0123456789abcdef", 4)
	nodetest.SharePluginCache(t)(&cfg)
	node := nodetest.New(t, cfg)
	acme := newCustomer(t, node, "acme")
	acme.install("keeper", probe(t, "red"))
	const secret = "only acme knows this"
	testkit.Must(t, acme.SetSecret(t.Context(), "keeper", "key", runtime.Secret{Value: secret}))
	wantEqual(t, "the secret", acme.text("keeper/run", steps("secret|key")), secret)
	var backup bytes.Buffer
	testkit.Must(t, node.Backup(t.Context(), &backup))
	testkit.Must(t, node.Close())
	for what, data := range map[string][]byte{"backup": backup.Bytes(), "store": must(os.ReadFile(store.Path(cfg.DataDir)))} {
		wantEqual(t, "the secret is in the "+what, bytes.Contains(data, []byte(secret)), false)
	}
}
