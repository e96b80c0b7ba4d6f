package tenants_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const wasmHeader = "\x00asm\x01\x00\x00\x00"

// exitsAtOnce is a valid WASI command, with one page of memory and a _start that does nothing.
const exitsAtOnce = wasmHeader + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06memory\x02\x00\x06_start\x00\x00" + "\x0a\x04\x01\x02\x00\x0b"

func TestATenantIsBackAfterARestart(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	cfg := runtime.Config{}
	nodetest.SharePluginCache(t)(&cfg)
	node := nodetest.New(t, cfg)
	acme := newCustomer(t, node, "acme", "billing/*")
	plugin := agent(t)
	keeper := probe(t, "red")
	keeper.Secrets = map[string]runtime.Secret{"key": {Value: "acme's own key"}}
	acme.install("keeper", keeper)
	acme.install("agent", plugin)
	acme.install("gone", plugin)
	testkit.Must(t, acme.Remove(t.Context(), "gone"))
	testkit.Must(t, acme.SetAccess(t.Context(), []runtime.Rule{{Who: []string{"user:ada"}, Allow: []string{"agent/plain"}}}))
	wantEqual(t, "the count", acme.follow("add|n"), "1")
	testkit.Must(t, node.Close())
	nodetest.WantFailure(t, acme.callError("agent/plain"), tool.Unavailable, tool.NotRun, "stopping")

	node = nodetest.New(t, cfg)
	nodetest.AddHandler(t, node, "billing/charge", nodetest.Says("charged"))
	acme = openCustomer(t, node, "acme")
	wantEqual(t, "the script", acme.follow("add|n", "call|billing/charge"), "2\ncharged")
	wantEqual(t, "the secret", acme.text("keeper/run", steps("secret|key")), "acme's own key")
	wantEqual(t, "ada's tools", acme.addresses(runtime.As("user:ada")), "agent/plain")
	wantEqual(t, "the share", fmt.Sprint(must(acme.Options(t.Context())).Share), "[billing/*]")
	wantEqual(t, "the rules", len(must(acme.Access(t.Context()))), 1)
	wantEqual(t, "the journal", len(must(acme.Calls(t.Context(), runtime.CallFilter{Address: "agent/*"}))), 2)
	installed := must(acme.Plugins(t.Context()))
	if len(installed) != 2 || installed[0].Size != tool.Size(len(plugin.Module)) || installed[1].Plugin.Secrets["key"].Value != "" {
		t.Fatalf("the plugins are %+v", installed)
	}
	wantNotFound(t, acme.Remove(t.Context(), "gone"))
	_, err := node.OpenTenant(t.Context(), "acm")
	wantNotFound(t, err)
}

func TestWhatIsNotAPluginIsInvalidAndLeavesNothing(t *testing.T) {
	t.Parallel()
	settings, shared := nodetest.SharedStore(t)
	dataDir := t.TempDir()
	acme := newCustomer(t, nodetest.New(t, runtime.Config{Store: settings, DataDir: dataDir}), "acme")
	wantEqual(t, "the tools", acme.addresses(), "") // The first use writes the key that signs request states.
	before := fmt.Sprint(storekit.Content(t, shared, ""))
	for name, module := range map[string]string{
		"nothing":              "",
		"text":                 "hello",
		"a header":             wasmHeader,
		"a header and rubbish": wasmHeader + "\x01\xff\xff",
		"a program that exits": exitsAtOnce,
	} {
		err := acme.Install(t.Context(), "crm", runtime.Plugin{Module: []byte(module)})
		if tool.CodeOf(err) != tool.Invalid {
			t.Errorf("installing %s gave %v", name, err)
		}
		if cached, _ := os.ReadDir(filepath.Join(dataDir, "plugins")); len(cached) > 0 {
			t.Fatalf("%s left %v in the disk cache", name, cached)
		}
	}
	wantEqual(t, "the store", fmt.Sprint(storekit.Content(t, shared, "")), before)
	wantEqual(t, "the sources", len(must(acme.Status(t.Context())).Sources), 0)
}

func TestAPluginGetsNothingOfTheHost(t *testing.T) {
	t.Parallel()
	acme := newCustomer(t, nodetest.New(t, runtime.Config{}), "acme")
	for words, change := range map[string]func(*runtime.Plugin){
		"cannot have a path": func(p *runtime.Plugin) { p.Path = t.TempDir() },
		"allow.paths":        func(p *runtime.Plugin) { p.Allow.Paths = map[string]string{"/data": t.TempDir()} },
		"pool":               func(p *runtime.Plugin) { p.Pool = true },
		"forwardHeaders":     func(p *runtime.Plugin) { p.ForwardHeaders = []string{"cookie"} },
		"at most":            func(p *runtime.Plugin) { p.Memory = 3 * tool.GiB },
		"pinned":             func(p *runtime.Plugin) { p.SHA256 = strings.Repeat("0", 64) },
		"allow.tools":        func(p *runtime.Plugin) { p.Allow.Tools = []string{"billing"} },
		"UTF-8":              func(p *runtime.Plugin) { p.Config = map[string]string{"key": "\xff"} },
	} {
		plugin := runtime.Plugin{Module: []byte(exitsAtOnce)}
		change(&plugin)
		nodetest.WantFailure(t, acme.Install(t.Context(), "crm", plugin), tool.Invalid, tool.NotRun, words)
	}
	nodetest.WantFailure(t, acme.Install(t.Context(), "../crm", runtime.Plugin{}), tool.Invalid, tool.NotRun, "must not contain")
}

func TestReplacingAPlugin(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	settings, shared := nodetest.SharedStore(t)
	node := nodetest.NewWithPlugins(t, runtime.Config{Store: settings})
	acme := newCustomer(t, node, "acme")
	plugin := agent(t)
	acme.install("agent", plugin)
	wantEqual(t, "the first version", acme.follow("version", "add|n"), "version-one\n1")

	err := acme.Install(t.Context(), "agent", runtime.Plugin{Module: plugin.Module[:len(plugin.Module)/2]})
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun)
	wantEqual(t, "after a failure", acme.follow("version", "add|n"), "version-one\n2")

	plugin.Module = bytes.ReplaceAll(plugin.Module, []byte("version-one"), []byte("version-two"))
	acme.install("agent", plugin)
	wantEqual(t, "the second version", acme.follow("version", "add|n"), "version-two\n3")

	acme.install("keeper", probe(t, "red"))
	var setting sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		setting.Go(func() {
			if err := acme.SetSecret(t.Context(), "keeper", name, runtime.Secret{Value: "secret " + name}); err != nil {
				t.Error(err)
			}
		})
	}
	setting.Wait()
	testkit.Must(t, acme.RemoveSecret(t.Context(), "keeper", "b"))
	secrets := acme.text("keeper/run", steps("secret|a", "secret|c", "try-secret|b"))
	testkit.WantContains(t, secrets, "secret a\nsecret c\nerror", `no secret "b"`)
	wantNotFound(t, acme.RemoveSecret(t.Context(), "keeper", "b"))
	testkit.Must(t, acme.Remove(t.Context(), "keeper"))

	// Two tenants have one copy of a module, which goes with the last of them.
	other := newCustomer(t, node, "other")
	other.install("agent", plugin)
	wantEqual(t, "the modules", len(storekit.Content(t, shared, "blob/head/")), 1)
	testkit.Must(t, acme.Remove(t.Context(), "agent"))
	wantNotFound(t, acme.callError("agent/plain"))
	wantEqual(t, "the modules", len(storekit.Content(t, shared, "blob/head/")), 1)

	plugin.Disabled = true
	other.install("agent", plugin)
	testkit.Eventually(t, "the plugin to be disabled", func() bool { return other.addresses() == "" })
	testkit.Must(t, other.Remove(t.Context(), "agent"))
	wantEqual(t, "the keys of modules", len(storekit.Content(t, shared, "blob/")), 0)
}

func TestATenantsEventsAreInItsOwnJournalAndItsHosts(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	acme, other := newCustomer(t, node, "acme"), newCustomer(t, node, "acme2")
	describe := func(events []runtime.Event, err error) string {
		testkit.Must(t, err)
		var words []string
		for _, e := range events {
			words = append(words, e.Tenant+" "+e.Kind+" "+e.Subject)
		}
		return strings.Join(words, ", ")
	}
	acme.install("crm", tiny())
	acme.bearer("ci")
	testkit.Must(t, acme.Remove(t.Context(), "crm"))
	const ofAcme = "acme source.installed crm, acme token.created ci, acme source.removed crm"
	wantEqual(t, "acme's events", describe(acme.Events(t.Context(), runtime.EventFilter{})), ofAcme)
	wantEqual(t, "the other's events", describe(other.Events(t.Context(), runtime.EventFilter{})), "")

	var export bytes.Buffer
	testkit.Must(t, other.Export(t.Context(), &export))
	must(node.ImportTenant(t.Context(), "copy", &export, nil))
	testkit.Must(t, acme.Erase(t.Context()))
	want := "acme tenant.created acme, acme2 tenant.created acme2, " + ofAcme +
		", acme2 tenant.exported acme2, copy tenant.imported copy, acme tenant.erased acme"
	wantEqual(t, "the host's events", describe(node.Events(t.Context(), runtime.EventFilter{})), want)
}
