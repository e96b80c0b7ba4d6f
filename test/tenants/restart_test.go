package tenants_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// startWork gives a node two tenants, each with work that waits for a tool which the node lacks.
// One has a schedule, and the other a run. It returns the run's id.
func startWork(t *testing.T, node *runtime.Node) string {
	ticks := newCustomer(t, node, "ticks", "report/tick")
	ticks.install("agent", agent(t))
	every := runtime.Schedule{Every: shortestInterval, Call: "agent/plain", Arguments: script("call|report/tick")}
	testkit.Must(t, ticks.SetSchedule(t.Context(), "often", every))

	runs := newCustomer(t, node, "runs", "report/run", "first/gate")
	runs.install("agent", agent(t))
	gate := nodetest.AddGate(t, node, "first/gate")
	id := runs.startRun("add|n", "try-call|first/gate", "call|report/run", "add|n")
	testkit.Receive(t, "the run's step", gate.Entered)
	return id
}

// wantWorkToGoOn checks that the work of startWork reaches a node, which is not asked about any tenant until it has.
func wantWorkToGoOn(t *testing.T, node *runtime.Node, id string, stopFirst func()) {
	var ticks, runs atomic.Int64
	nodetest.AddHandler(t, node, "first/gate", nodetest.Says("again"))
	nodetest.AddHandler(t, node, "report/tick", counter(&ticks))
	nodetest.AddHandler(t, node, "report/run", counter(&runs))
	stopFirst()
	testkit.Eventually(t, "the schedule and the run to go on", func() bool { return ticks.Load() >= 2 && runs.Load() == 1 })

	lines := strings.Split(openCustomer(t, node, "runs").reply(id), "\n")
	if len(lines) != 4 || lines[0] != "1" || lines[3] != "2" || !strings.Contains(lines[1], "notRun=false") {
		t.Errorf("the run gave %q", lines)
	}
}

// victimVariable names the data folder of the process that TestTenantsAreBackAfterAKill starts.
const victimVariable = "MESHLITE_TEST_VICTIM"

func TestTenantsAreBackAfterAKill(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	cfg := runtime.Config{DataDir: os.Getenv(victimVariable)}
	isVictim := cfg.DataDir != ""
	nodetest.SharePluginCache(t)(&cfg)
	if isVictim {
		fmt.Println("run", startWork(t, nodetest.New(t, cfg)))
		_, _ = io.Copy(io.Discard, os.Stdin) // This ends only if the test itself dies.
		return
	}

	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimVariable+"="+cfg.DataDir)
	stdin := must(victim.StdinPipe())
	defer stdin.Close()
	output := bufio.NewReader(must(victim.StdoutPipe()))
	testkit.Must(t, victim.Start())
	line, _ := output.ReadString('\n')
	id, started := strings.CutPrefix(strings.TrimSpace(line), "run ")
	if !started {
		t.Fatalf("the process said %s%s", line, must(io.ReadAll(output)))
	}
	testkit.Must(t, victim.Process.Kill())
	_ = victim.Wait() // It reports the kill.

	wantWorkToGoOn(t, nodetest.New(t, cfg), id, func() {})
}

func TestADrainedRunWakesItsTenantAfterARestart(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{}
	nodetest.SharePluginCache(t)(&cfg)
	node := nodetest.New(t, cfg)
	gate := nodetest.AddGate(t, node, "report/gate")
	acme := newCustomer(t, node, "acme", "report/*")
	acme.install("agent", agent(t))
	id := acme.startRun("call|report/gate", "call|report/run")
	// The step ends while the node drains, so the run takes the next one after the restart.
	testkit.Receive(t, "the run's step", gate.Entered)
	closed := make(chan error, 1)
	go func() { closed <- node.Close() }()
	testkit.Eventually(t, "the drain", node.Draining)
	gate.Open()
	testkit.Must(t, testkit.Receive(t, "the node's end", closed))

	node = nodetest.New(t, cfg)
	var calls atomic.Int64
	nodetest.AddHandler(t, node, "report/run", counter(&calls))
	testkit.Eventually(t, "the run to go on", func() bool { return calls.Load() == 1 })
	wantEqual(t, "the run", openCustomer(t, node, "acme").reply(id), "released\n1")
}

// A mortalStore is one replica's connection, which takes a number of writes and then none.
type mortalStore struct {
	*storekit.Shared
	writes atomic.Int64
}

func newMortalStore(shared *storekit.Shared) *mortalStore {
	s := &mortalStore{Shared: shared}
	s.writes.Store(1 << 40)
	return s
}

func (s *mortalStore) Apply(ctx context.Context, batch store.Batch) (uint64, error) {
	if s.writes.Add(-1) < 0 {
		return 0, tool.Errorf(tool.Unavailable, tool.Unknown, "the node was killed")
	}
	return s.Shared.Apply(ctx, batch)
}

func TestAReplicaTakesOverTheTenantsOfOneThatDies(t *testing.T) {
	t.Parallel()
	_, shared := nodetest.SharedStore(t)
	mortal := newMortalStore(shared)
	first := nodetest.NewWithPlugins(t, runtime.Config{Name: "first", Store: nodetest.StoreConfig(mortal)})
	var registration string
	for key := range storekit.Content(t, shared, keyspace.ReplicaPrefix) {
		registration = key
	}
	id := startWork(t, first)

	second := nodetest.NewWithPlugins(t, runtime.Config{Name: "second", Store: nodetest.StoreConfig(shared)})
	wantWorkToGoOn(t, second, id, func() {
		mortal.writes.Store(0)
		nodetest.StopAtOnce(t, first)
		shared.Expire(registration)
	})
}

func TestAChangeOnOneReplicaReachesTheOthers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	settings, _ := nodetest.SharedStore(t)
	first := nodetest.NewWithPlugins(t, runtime.Config{Name: "first", Store: settings})
	second := nodetest.NewWithPlugins(t, runtime.Config{Name: "second", Store: settings})
	for _, node := range []*runtime.Node{first, second} {
		nodetest.AddHandler(t, node, "ask/name", nodetest.AsksForName)
	}
	here := newCustomer(t, first, "acme")
	token := here.bearer("ci", "**")
	there := openCustomer(t, second, "acme")
	url := there.serve()
	listener := nodetest.DialHTTP(t, url, nodetest.Legacy, "", token...)

	here.install("agent", agent(t))
	wantEqual(t, "a call at once", there.follow("add|n", "cache|c|kept"), "1\n")
	listener.Next().Want(t, "method", `"notifications/tools/list_changed"`)
	wantEqual(t, "the state", here.follow("add|n"), "2")
	id := here.startRun("signal|go")
	testkit.Must(t, there.SignalTask(ctx, id, "go", 1))
	wantEqual(t, "the run", here.reply(id), "1")
	testkit.Must(t, here.ErasePluginState(ctx, "agent"))
	testkit.Eventually(t, "the cache to be emptied", func() bool { return there.follow("get|n", "cache|c|kept") == "0\n" })

	// A question that one replica has asked can be answered on the other.
	newCustomer(t, first, "acme", "ask/*")
	round := nodetest.DialHTTP(t, here.serve(), nodetest.Modern, nodetest.CanElicit, token...).CallTool("ask__name")
	var key string
	testkit.Must(t, rawjson.Members([]byte(round.At("result", "inputRequests")), 10, func(name string, _ []byte) { key = name }))
	answer := fmt.Sprintf(`{"name":"ask__name","requestState":%s,"inputResponses":{%q:{"action":"accept"}}}`, round.At("result", "requestState"), key)
	nodetest.DialHTTP(t, url, nodetest.Modern, nodetest.CanElicit, token...).Request("tools/call", answer).WantText(t, `{"action":"accept"}`)

	withoutState := agent(t)
	withoutState.Allow.State = false
	here.install("agent", withoutState)
	testkit.Eventually(t, "the grant to be withdrawn", func() bool { return strings.HasPrefix(there.follow("try-get|n"), "denied") })
	testkit.Must(t, here.Remove(ctx, "agent"))
	wantEqual(t, "the tools", there.addresses(), "ask/name")

	testkit.Must(t, here.Erase(ctx))
	listener.AwaitStreamsEnd()
	wantNotFound(t, there.callError("ask/name"))
	wantEqual(t, "the endpoint", nodetest.Post(t, url, "{}", token...).StatusCode, http.StatusNotFound)
	newCustomer(t, first, "acme")
	wantEqual(t, "the journal of a new tenant", len(must(there.Calls(ctx, runtime.CallFilter{Address: "*/*"}))), 0)
	wantEqual(t, "an old token", nodetest.Post(t, url, "{}", token...).StatusCode, http.StatusUnauthorized)
}

func TestAPluginIsFetchedFromTheStoreWhenTheCacheLacksIt(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir()}
	node := nodetest.New(t, cfg)
	newCustomer(t, node, "acme").install("agent", tiny())
	digest := must(openCustomer(t, node, "acme").Plugins(t.Context()))[0].Plugin.SHA256
	cached := filepath.Join(cfg.DataDir, "plugins", "module-"+digest+".cache", "module.wasm")

	for _, spoil := range []func() error{
		func() error { return os.Remove(cached) },
		func() error { return os.WriteFile(cached, []byte("damaged"), 0o600) },
	} {
		testkit.Must(t, node.Close())
		testkit.Must(t, spoil())
		node = nodetest.New(t, cfg)
		wantEqual(t, "the call", openCustomer(t, node, "acme").follow(), "tiny")
	}
}

// tenantKeys returns the keys that a store has because of tenants.
func tenantKeys(t *testing.T, s store.Store) (keys []string) {
	for _, prefix := range []string{"tenant", "blob/", "node/tenant/"} {
		for key := range storekit.Content(t, s, prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

func TestErasureEndsEverythingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cfg := runtime.Config{}
	nodetest.SharePluginCache(t)(&cfg)
	node := nodetest.New(t, cfg)
	gate := nodetest.AddGate(t, node, "slow/gate")
	acme := newCustomer(t, node, "acme", "slow/*")
	acme.install("agent", agent(t))
	acme.bearer("ci")
	testkit.Must(t, acme.SetSchedule(ctx, "often", runtime.Schedule{Every: shortestInterval, Call: "agent/run", Arguments: script("add|n")}))
	acme.awaitMessage(acme.startRun("add|n", "signal|go"), "go")
	ended := make(chan error, 1)
	go func() { ended <- acme.callError("slow/gate") }()
	testkit.Receive(t, "the call", gate.Entered)
	changed := must(acme.Changed(ctx))

	testkit.Must(t, acme.Erase(ctx))
	nodetest.WantFailure(t, testkit.Receive(t, "the call's end", ended), tool.Unavailable, tool.Unknown, "tenant")
	testkit.Receive(t, "the change", changed)
	wantNotFound(t, acme.Erase(ctx))
	wantNotFound(t, acme.Install(ctx, "agent", agent(t)))
	testkit.Must(t, node.Close())
	if left := tenantKeys(t, storekit.Open(t, store.Path(cfg.DataDir))); len(left) > 0 {
		t.Fatalf("the store still has %q", left)
	}
}

func TestAnErasureThatIsCutShortIsFinished(t *testing.T) {
	t.Parallel()
	for writes, finished := int64(1), false; !finished; writes++ {
		synctest.Test(t, func(t *testing.T) {
			_, shared := nodetest.SharedStore(t)
			mortal := newMortalStore(shared)
			first := nodetest.New(t, runtime.Config{Store: nodetest.StoreConfig(mortal)})
			acme := newCustomer(t, first, "acme")
			testkit.Must(t, acme.SetSchedule(t.Context(), "daily", runtime.Schedule{Cron: "@daily", Call: "a/b"}))
			synctest.Wait()
			mortal.writes.Store(writes)
			finished = acme.Erase(t.Context()) == nil
			mortal.writes.Store(0)
			testkit.Must(t, first.Close())

			second := nodetest.New(t, runtime.Config{Store: nodetest.StoreConfig(shared)})
			synctest.Wait()
			wantEqual(t, "the tenants", len(must(second.Tenants(t.Context()))), 0)
			wantEqual(t, fmt.Sprint("the keys after ", writes, " writes"), fmt.Sprint(tenantKeys(t, shared)), "[]")
		})
	}
}

// This test is not parallel, since it counts the goroutines of all bubbles.
func TestAnIdleTenantLeavesMemoryAndWakesForItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pass := func(d time.Duration) int {
			time.Sleep(d)
			synctest.Wait()
			return goroutinesInBubble()
		}
		cfg := runtime.Config{DataDir: t.TempDir()}
		cfg.Limits.Retention = time.Hour
		var ticks atomic.Int64
		start := func() *runtime.Node {
			node := nodetest.New(t, cfg)
			nodetest.AddHandler(t, node, "report/tick", counter(&ticks))
			return node
		}
		node := start()
		bare := pass(2 * time.Minute)
		for _, name := range []string{"a", "b", "c"} {
			tenant := newCustomer(t, node, name, "report/*")
			testkit.Must(t, tenant.SetSchedule(t.Context(), "s", runtime.Schedule{Cron: "0 3,9 * * *", Call: "report/tick"}))
		}
		if loaded := pass(time.Second); loaded <= bare {
			t.Fatalf("three tenants in memory have no goroutines: %d and %d", loaded, bare)
		}
		wantEqual(t, "the goroutines when idle", pass(2*time.Minute), bare)
		wantEqual(t, "the goroutines after a tick", pass(3*time.Hour), bare)
		wantEqual(t, "the ticks", ticks.Load(), 3)
		wantEqual(t, "the tasks", len(must(openCustomer(t, node, "a").Tasks(t.Context()))), 1)

		testkit.Must(t, node.Close())
		node = start()
		wantEqual(t, "the goroutines after a restart", pass(2*time.Minute), bare)
		pass(7*time.Hour + 30*time.Minute)
		wantEqual(t, "the ticks", ticks.Load(), 6)
		testkit.Must(t, node.Close())
		// Each tenant was loaded once more, to remove the task that had expired.
		wantEqual(t, "the stored tasks", len(storekit.Content(t, storekit.Open(t, store.Path(cfg.DataDir)), "tenantdata/b/task/")), 0)
	})
}

func goroutinesInBubble() int {
	stacks := make([]byte, 1<<22)
	return strings.Count(string(stacks[:goruntime.Stack(stacks, true)]), ", synctest bubble ")
}

func TestAModuleThatACrashLeftBehindIsReleased(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		settings, shared := nodetest.SharedStore(t)
		acme := newCustomer(t, nodetest.New(t, runtime.Config{Store: settings}), "acme")
		// These are the keys of an installation that has stored its module, and not yet its record.
		id := rawjson.GetString(storekit.Get(t, shared, "tenant/acme").Value, "id")
		holder := fmt.Sprintf("tenant/%s/%016x-NONCE", id, time.Now().UnixMilli())
		for _, key := range []string{"head/0", "piece/0/0000", "holder/0/" + holder, "held/" + holder + "/0"} {
			storekit.Put(t, shared, "blob/"+key, "")
		}
		// At first it could still be under way on another replica.
		for _, left := range []int{4, 0} {
			acme.addresses()
			time.Sleep(2 * time.Hour)
			wantEqual(t, "the module's keys", len(storekit.Content(t, shared, "blob/")), left)
		}
	})
}
