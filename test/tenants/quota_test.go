package tenants_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// limited makes a tenant with quotas that may use all of its host, or changes the quotas of one.
func limited(t *testing.T, node *runtime.Node, name string, limits runtime.TenantLimits) customer {
	t.Helper()
	tenant, err := node.Tenant(t.Context(), name, runtime.TenantOptions{Share: []string{"**"}, Limits: limits})
	testkit.Must(t, err)
	return customer{tenant, t}
}

func (c customer) usage() runtime.TenantUsage {
	c.t.Helper()
	usage, err := c.Usage(c.t.Context())
	testkit.Must(c.t, err)
	return usage
}

// tryFollow is follow for a script that fails. It returns the failure or the tool's own error, as text.
func (c customer) tryFollow(commands ...string) string {
	result, err := c.Call(c.t.Context(), "agent/plain", script(commands...))
	if err != nil {
		return err.Error()
	}
	return result.Text()
}

func wantContains(t *testing.T, text, words string) {
	t.Helper()
	if !strings.Contains(text, words) {
		t.Fatalf("%q does not say %q", text, words)
	}
}

// newReplicas returns a function that starts one more node on the same shared store.
func newReplicas(t *testing.T) (start func() *runtime.Node) {
	settings, _ := nodetest.SharedStore(t)
	started := 0
	return func() *runtime.Node {
		started++
		return nodetest.NewWithPlugins(t, runtime.Config{Name: fmt.Sprint("replica-", started), Store: settings})
	}
}

// mockModel describes a model that says "Hello" for 40 tokens.
func mockModel(t *testing.T) runtime.Model {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"choices":[{"finish_reason":"stop","message":{"content":"Hello"}}],"usage":{"prompt_tokens":30,"completion_tokens":10}}`)
	}))
	t.Cleanup(provider.Close)
	return runtime.Model{API: "openai", URL: provider.URL, Model: "m"}
}

func TestBadQuotasAreRefused(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	for words, limits := range map[string]runtime.TenantLimits{
		`the rate "many"`:          {Calls: "many"},
		`budget of tokens "5/y"`:   {Tokens: "5/y"},
		`processor time "90/h"`:    {ProcessorTime: "90/h"},
		"limits.state must not be": {State: -1},
	} {
		_, err := node.Tenant(t.Context(), "acme", runtime.TenantOptions{Limits: limits})
		nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, words)
	}
	wantEqual(t, "the tenants", len(must(node.Tenants(t.Context()))), 0)
}

func TestNestedCallsCountAgainstTheQuota(t *testing.T) {
	node := parallelOnCommonHost(t)
	gate := nodetest.AddGate(t, node, "billing/charge")
	gate.Open()
	// A day's quota does not refill while a busy machine runs the test.
	for name, address := range map[string]string{"in-a-call": "agent/plain", "in-a-run": "agent/run"} {
		acme := limited(t, node, name, runtime.TenantLimits{Calls: "3/d"})
		acme.install("agent", agent(t))
		before := len(gate.Entered)
		_, err := acme.Call(t.Context(), address, script("repeat|billing/charge|500"))
		nodetest.WantFailure(t, err, tool.Overloaded, tool.Unknown, "the tenant is over its rate limit of 3/d")
		wantEqual(t, "the nested calls", len(gate.Entered)-before, 2)
		wantEqual(t, "the calls counted", acme.usage().Calls, 3)
		nodetest.WantFailure(t, acme.callError("billing/charge"), tool.Overloaded, tool.NotRun, "3/d")
	}

	brief := limited(t, node, "brief", runtime.TenantLimits{Calls: "3/m"})
	brief.install("agent", agent(t))
	wantContains(t, brief.tryFollow("repeat|billing/charge|500"), "3/m")
	wantEqual(t, "the host's own call", nodetest.CallText(t, node, "billing/charge", nil), "released")
}

func TestCallsAndTokensAreCountedAcrossReplicasAndRestarts(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	model := mockModel(t)
	startReplica := newReplicas(t)
	start := func() (*runtime.Node, customer) {
		node := startReplica()
		testkit.Must(t, node.AddModel(t.Context(), "fast", model))
		nodetest.AddHandler(t, node, "billing/charge", nodetest.Says("charged"))
		return node, limited(t, node, "acme", runtime.TenantLimits{Calls: "6/d", Tokens: "70/d"})
	}
	hi := map[string]any{"messages": []map[string]string{{"role": "user", "content": "Hi"}}}

	first, acme := start()
	second, elsewhere := start()
	plugin := agent(t)
	plugin.Model = "fast"
	acme.install("agent", plugin)
	wantEqual(t, "the plugin's question", acme.follow("model|Hi"), "Hello")
	wantEqual(t, "the program's", elsewhere.text("fast/chat", hi), "Hello")
	testkit.Must(t, errors.Join(first.Close(), second.Close()))

	node, acme := start()
	if usage := acme.usage(); usage.Calls != 3 || usage.Tokens != 80 || usage.PeriodTokens != 80 || usage.ProcessorTime == 0 {
		t.Fatalf("the use is %+v", usage)
	}
	_, err := acme.Call(t.Context(), "fast/chat", hi)
	nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "budget of 70/d tokens")
	acme.text("billing/charge", nil)
	acme.text("billing/charge", nil)
	nodetest.WantFailure(t, acme.callError("billing/charge"), tool.Overloaded, tool.NotRun, "6/d")
	wantEqual(t, "another tenant's question", limited(t, node, "acme2", runtime.TenantLimits{Tokens: "70/d"}).text("fast/chat", hi), "Hello")
}

func TestProcessorTimeIsBoundedAcrossRestarts(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	start := newReplicas(t)
	node := start()
	acme := limited(t, node, "acme", runtime.TenantLimits{})
	acme.install("agent", agent(t))
	testkit.Must(t, node.Close())

	node = start()
	limited(t, node, "acme", runtime.TenantLimits{ProcessorTime: "200ms/d"})
	wantContains(t, openCustomer(t, node, "acme").tryFollow("spin"), "quota of processor time, 200ms/d")
	testkit.Must(t, node.Close())

	node = start()
	acme = openCustomer(t, node, "acme")
	if usage := acme.usage(); usage.PeriodProcessorTime < 200*time.Millisecond || usage.ProcessorTime < usage.PeriodProcessorTime {
		t.Fatalf("the use is %+v", usage)
	}
	err := acme.callError("agent/plain")
	nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "200ms/d")
	if failure, _ := errors.AsType[*tool.Error](err); failure.RetryAfter < 23*time.Hour {
		t.Errorf("the refusal says to wait for %s", failure.RetryAfter)
	}

	// A run waits for the next period, and is not lost.
	acme.awaitMessage(acme.startRun("add|n"), "processor time")
	brief := limited(t, node, "brief", runtime.TenantLimits{})
	brief.install("agent", agent(t))
	limited(t, node, "brief", runtime.TenantLimits{ProcessorTime: "100ms/s"})
	wantContains(t, brief.tryFollow("spin"), "100ms/s")
	wantEqual(t, "the run", brief.reply(brief.startRun("add|n")), "1")
}

func TestInstancesAndMemoryAreBoundedForAllOfATenantsPlugins(t *testing.T) {
	node := parallelOnCommonHost(t)
	gate := nodetest.AddGate(t, node, "slow/instance")
	acme := limited(t, node, "one-instance", runtime.TenantLimits{Instances: 1, Memory: 48 * tool.MiB})
	globex := limited(t, node, "globex", runtime.TenantLimits{})
	acme.install("agent", agent(t))
	acme.install("second", agent(t))
	globex.install("agent", agent(t))

	held := make(chan string, 1)
	go func() { held <- acme.tryFollow("call|slow/instance") }()
	testkit.Receive(t, "the first call to hold the instance", gate.Entered)
	nodetest.WantFailure(t, acme.callError("second/plain", runtime.WithTimeout(200*time.Millisecond)), tool.Timeout, tool.NotRun)
	wantEqual(t, "the neighbour's call", globex.follow("hog|64"), fmt.Sprint(64<<20))
	if usage := acme.usage(); usage.Instances != 1 || usage.Memory == 0 || usage.Memory > 48*tool.MiB {
		t.Fatalf("the use is %+v", usage)
	}
	gate.Open()
	wantEqual(t, "the first call", testkit.Receive(t, "the first call to end", held), "released")

	wantContains(t, acme.tryFollow("hog|64"), "quota of memory is 48 MiB")
	wantEqual(t, "the next call", acme.text("second/plain", script("add|n")), "1")
}

func TestStateIsBoundedForAllOfATenantsPlugins(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	cfg := runtime.Config{}
	nodetest.SharePluginCache(t)(&cfg)
	node := nodetest.New(t, cfg)
	acme := limited(t, node, "acme", runtime.TenantLimits{State: 1000})
	large := "add|" + strings.Repeat("k", 399)
	for _, name := range []string{"a", "a-b"} {
		acme.install(name, agent(t))
		acme.text(name+"/plain", script(large))
		testkit.Must(t, acme.Remove(t.Context(), name))
	}
	testkit.Must(t, node.Close())

	acme = openCustomer(t, nodetest.New(t, cfg), "acme")
	wantEqual(t, "the state of removed plugins", acme.usage().State, 800)
	acme.install("agent", agent(t))
	wantContains(t, acme.tryFollow(large), "would grow to 1200 B, over its quota of 1000 B")
	wantEqual(t, "a small write", acme.follow("add|n"), "1")
	testkit.Must(t, acme.ErasePluginState(t.Context(), "a"))
	wantEqual(t, "the large write", acme.follow(large), "1")
	wantEqual(t, "the state", acme.usage().State, 802)
}

func TestUnfinishedTasksAreBounded(t *testing.T) {
	node := parallelOnCommonHost(t)
	gate := nodetest.AddGate(t, node, "slower/task")
	acme := limited(t, node, "three-tasks", runtime.TenantLimits{Tasks: 3})
	acme.install("agent", agent(t))
	waiting := acme.startRun("signal|go")
	acme.awaitMessage(waiting, "go")
	acme.follow("start|slower/task||24h")

	var starters sync.WaitGroup
	var started atomic.Int32
	for range 10 {
		starters.Go(func() {
			if _, err := acme.StartTask(t.Context(), "slower/task", nil); err == nil {
				started.Add(1)
			}
		})
	}
	starters.Wait()
	wantEqual(t, "the tasks that started", started.Load(), 1)
	testkit.Receive(t, "the task to run", gate.Entered)
	wantEqual(t, "the tasks counted", acme.usage().Tasks, 3)
	nodetest.WantFailure(t, acme.callError("agent/run"), tool.Overloaded, tool.NotRun, "quota of 3 unfinished tasks")

	testkit.Must(t, acme.SignalTask(t.Context(), waiting, "go", 1))
	acme.reply(waiting)
	wantEqual(t, "the next run", acme.reply(acme.startRun("add|n")), "1")
}

func TestPluginsModulesAndSchedulesAreBounded(t *testing.T) {
	t.Parallel()
	start := newReplicas(t)
	plugin := tiny()
	size := tool.Size(len(plugin.Module))
	nodes := []*runtime.Node{start(), start()}
	acme := limited(t, nodes[0], "acme", runtime.TenantLimits{Plugins: 2, Schedules: 2})
	daily := runtime.Schedule{Every: 24 * time.Hour, Call: "agent/plain"}

	var adders sync.WaitGroup
	for i := range 6 {
		tenant := openCustomer(t, nodes[i%2], "acme")
		adders.Go(func() {
			name := fmt.Sprint("n", i)
			for _, err := range []error{tenant.SetSchedule(t.Context(), name, daily), tenant.Install(t.Context(), name, plugin)} {
				if err != nil && (tool.CodeOf(err) != tool.TooLarge || !strings.Contains(err.Error(), "quota of 2")) {
					t.Error(err)
				}
			}
		})
	}
	adders.Wait()
	if usage := acme.usage(); usage.Plugins != 2 || usage.Modules != 2*size || usage.Schedules != 2 {
		t.Fatalf("the use is %+v", usage)
	}

	// What is there can still be replaced, also under a quota that has been lowered.
	limited(t, nodes[0], "acme", runtime.TenantLimits{Modules: size, Schedules: 1})
	acme.install(must(acme.Plugins(t.Context()))[0].Name, plugin)
	for name := range must(acme.Schedules(t.Context())) {
		testkit.Must(t, acme.SetSchedule(t.Context(), name, daily))
	}
	nodetest.WantFailure(t, acme.Install(t.Context(), "more", plugin), tool.TooLarge, tool.NotRun, "modules would grow")
}
