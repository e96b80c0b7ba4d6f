package tenants_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func (c customer) export() []byte {
	c.t.Helper()
	var export bytes.Buffer
	testkit.Must(c.t, c.Export(c.t.Context(), &export))
	return export.Bytes()
}

func importCustomer(t *testing.T, node *runtime.Node, name string, export []byte) customer {
	t.Helper()
	tenant, err := node.ImportTenant(t.Context(), name, bytes.NewReader(export), nil)
	testkit.Must(t, err)
	return customer{tenant, t}
}

// writeExport makes an export of pairs of a key and a value, as docs/tenants.md describes it.
func writeExport(keysAndValues ...string) []byte {
	export := []byte("meshlite tenant export 1\n")
	checksum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	checksum.Write(export)
	for pair := range slices.Chunk(append(keysAndValues, "", ""), 2) {
		entry := binary.BigEndian.AppendUint32(nil, uint32(len(pair[0])))
		entry = binary.BigEndian.AppendUint32(entry, uint32(len(pair[1])))
		entry = append(entry, pair[0]+pair[1]...)
		checksum.Write(entry)
		export = checksum.Sum(append(export, entry...))
	}
	return export
}

func TestATenantMovesToAnotherNode(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const secret = "acme's own key"
	encrypted := func(key string) runtime.Config {
		return runtime.Config{DataDir: t.TempDir(), Store: store.Config{EncryptionKey: key}}
	}
	shared := func() runtime.Config {
		settings, _ := nodetest.SharedStore(t)
		return runtime.Config{Store: settings}
	}
	for name, configs := range map[string][2]runtime.Config{
		"between keys":          {encrypted("the key of the first node"), encrypted("the key of the second node")},
		"between shared stores": {shared(), shared()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := nodetest.NewWithPlugins(t, configs[0]), nodetest.NewWithPlugins(t, configs[1])
			nodetest.AddHandler(t, from, "billing/charge", nodetest.Says("charged before"))
			nodetest.AddHandler(t, to, "billing/charge", nodetest.Says("charged after"))
			neighbour := newCustomer(t, from, "acme2")
			neighbour.install("agent", agent(t))
			neighbour.follow("add|the neighbour's key")

			acme := limited(t, from, "acme", runtime.TenantLimits{Tasks: 7})
			plugin := agent(t)
			acme.install("agent", plugin)
			keeper := probe(t, "red")
			keeper.Secrets = map[string]runtime.Secret{"key": {Value: secret}}
			acme.install("keeper", keeper)
			testkit.Must(t, acme.SetAccess(t.Context(), []runtime.Rule{{Who: []string{"token:ci"}, Deny: []string{"keeper/*"}}}))
			token := acme.bearer("ci", "**")
			finished := acme.startRun("add|n")
			acme.reply(finished)
			waiting := acme.startRun("call|billing/charge", "signal|go", "call|billing/charge", "version", "add|n")
			acme.awaitMessage(waiting, "go")
			// Only the waiting run still has the first version.
			plugin.Module = bytes.ReplaceAll(plugin.Module, []byte("version-one"), []byte("version-two"))
			acme.install("agent", plugin)
			testkit.Must(t, acme.SetSchedule(t.Context(), "tick", runtime.Schedule{Every: time.Second, Call: "billing/tick"}))

			testkit.Must(t, acme.Suspend(t.Context()))
			nodetest.WantFailure(t, acme.callError("agent/plain"), tool.Unavailable, tool.NotRun, "suspended")
			before := acme.usage()
			export := acme.export()
			if bytes.Contains(export, []byte("the neighbour's key")) {
				t.Error("the export has another tenant's state")
			}
			ticks := nodetest.AddGate(t, to, "billing/tick")
			moved := importCustomer(t, to, "moved", export)
			testkit.Must(t, acme.Erase(t.Context()))

			testkit.Receive(t, "the schedule to fire, with nobody using the tenant", ticks.Entered)
			if after := moved.usage(); after.Calls <= before.Calls || after.State != before.State || after.Modules != before.Modules {
				t.Errorf("the use was %+v, and is %+v", before, after)
			}
			wantEqual(t, "the quota", must(moved.Options(t.Context())).Limits.Tasks, 7)
			wantEqual(t, "the finished task", moved.reply(finished), "1")
			testkit.Must(t, moved.SignalTask(t.Context(), waiting, "go", 7))
			wantEqual(t, "the run", moved.reply(waiting), "charged before\n7\ncharged after\nversion-one\n2")
			wantEqual(t, "the plugin", moved.follow("version", "add|n"), "version-two\n3")
			wantEqual(t, "the secret", moved.text("keeper/run", steps("secret|key")), secret)
			listed := string(nodetest.DialHTTP(t, moved.serve(), nodetest.Modern, "{}", token...).Request("tools/list", ""))
			if !strings.Contains(listed, "agent__plain") || strings.Contains(listed, "keeper__") {
				t.Errorf("under its rule, the token lists %s", listed)
			}
			for node, want := range map[*runtime.Node]string{from: "[tenant.created tenant.suspended tenant.exported tenant.erased]", to: "[tenant.imported]"} {
				var kinds []string
				for _, event := range must(node.Events(t.Context(), runtime.EventFilter{Kind: "tenant.*"})) {
					if event.Subject != "acme2" {
						kinds = append(kinds, event.Kind)
					}
				}
				wantEqual(t, "the events", fmt.Sprint(kinds), want)
			}
			wantEqual(t, "the neighbour", neighbour.follow("add|the neighbour's key"), "2")
			if dir := configs[1].DataDir; dir != "" && bytes.Contains(must(os.ReadFile(store.Path(dir))), []byte(secret)) {
				t.Error("the secret is in the encrypted store")
			}
		})
	}
}

func TestAnExportOfABusyTenantIsOfOneMoment(t *testing.T) {
	t.Parallel()
	settings, _ := nodetest.SharedStore(t)
	settings.EncryptionKey = "the key of the shared store"
	for name, cfg := range map[string]runtime.Config{"file": {}, "shared": {Store: settings}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := nodetest.NewWithPlugins(t, cfg)
			acme := newCustomer(t, node, "acme")
			acme.install("agent", agent(t))
			// The two counters lie pages apart, and always change together.
			var filler []string
			for i := range 300 {
				filler = append(filler, fmt.Sprint("add|m", i))
			}
			acme.follow(filler...)
			ctx, stop := context.WithCancel(t.Context())
			var writer sync.WaitGroup
			writer.Go(func() {
				for ctx.Err() == nil {
					_, _ = acme.Call(ctx, "agent/plain", script("add|a", "add|z"))
				}
			})
			testkit.Eventually(t, "the writes to begin", func() bool { return acme.follow("get|a") != "0" })
			export := acme.export()
			stop()
			writer.Wait()

			copied := importCustomer(t, node, "copy", export)
			testkit.Must(t, acme.Erase(t.Context()))
			wantEqual(t, "the counters", copied.follow("get|a"), copied.follow("get|z"))
			wantEqual(t, "the copy's modules", len(copied.export()) > len(agent(t).Module), true)
		})
	}
}

func TestASuspendedTenantKeepsItsWorkUntilItIsResumed(t *testing.T) {
	t.Parallel()
	start := newReplicas(t)
	first, second := start(), start()
	acme := newCustomer(t, first, "acme")
	acme.install("agent", agent(t))
	id := acme.startRun("signal|go", "add|n")
	acme.awaitMessage(id, "go")
	elsewhere := openCustomer(t, second, "acme")
	wantEqual(t, "the count", elsewhere.follow("add|n"), "1")

	testkit.Must(t, acme.Suspend(t.Context()))
	if _, err := elsewhere.Call(t.Context(), "agent/plain", script("add|n")); err == nil {
		t.Error("a replica wrote for a suspended tenant")
	}
	testkit.Eventually(t, "the replica to let go", func() bool { return strings.Contains(elsewhere.tryFollow(), `"acme" is suspended`) })
	wantEqual(t, "the tenants", len(must(second.Tenants(t.Context()))), 1)

	testkit.Must(t, elsewhere.Resume(t.Context()))
	testkit.Must(t, acme.SignalTask(t.Context(), id, "go", 7))
	wantEqual(t, "the run", acme.reply(id), "7\n2")
}

func TestATenantThatIsSuspendedWhileItLoadsIsNotTakenForErased(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	node := nodetest.New(t, runtime.Config{Logger: log.Logger()})
	acme := newCustomer(t, node, "acme")
	ctx, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	reading.Go(func() {
		for ctx.Err() == nil {
			if _, err := acme.Access(ctx); tool.CodeOf(err) == tool.NotFound {
				t.Errorf("the tenant exists, and its method says: %v", err)
				return
			}
		}
	})
	for range 50 {
		testkit.Must(t, acme.Suspend(ctx))
		testkit.Must(t, acme.Resume(ctx))
	}
	stop()
	reading.Wait()
	testkit.Must(t, node.Close())
	testkit.WantOmits(t, log.String(), "could not be loaded")
}

// keysOf returns a store's keys, without those that come and go by themselves.
func keysOf(t *testing.T, s store.Store) string {
	keys := slices.Sorted(maps.Keys(storekit.Content(t, s, "")))
	return strings.Join(slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "replica/") }), " ")
}

func TestABadExportIsRefusedAndLeavesNothing(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	settings, shared := nodetest.SharedStore(t)
	node := nodetest.New(t, runtime.Config{Store: settings})
	before := keysOf(t, shared)
	refuse := func(export io.Reader, code tool.Code, words string) {
		t.Helper()
		_, err := node.ImportTenant(t.Context(), "acme", export, nil)
		nodetest.WantFailure(t, err, code, tool.NotRun, words)
		wantEqual(t, "the store's keys", keysOf(t, shared), before)
	}

	small := writeExport("key/config/options", "{}", "key/state/a/k", "v")
	for i := range small {
		refuse(bytes.NewReader(small[:i]), tool.Invalid, "cut short")
		damaged := bytes.Clone(small)
		damaged[i] ^= 0x10
		refuse(bytes.NewReader(damaged), tool.Invalid, "export")
	}
	refuse(bytes.NewReader(slices.Concat(small, small)), tool.Invalid, "more follows its end")
	refuse(strings.NewReader("PK: some other file, and long enough"), tool.Invalid, "not the export of a tenant")

	// These fail after keys and a module have been written.
	plugin := func(more string) string {
		return fmt.Sprintf(`{"plugin":{"sha256":"%x"%s},"size":%d}`, sha256.Sum256([]byte(exitsAtOnce)), more, len(exitsAtOnce))
	}
	module := fmt.Sprintf("module/%x", sha256.Sum256([]byte(exitsAtOnce)))
	begun := []string{"key/config/options", "{}", "key/state/a/large", strings.Repeat("v", 600<<10), "key/config/plugin/a", plugin("")}
	whole := writeExport(append(begun, module, exitsAtOnce)...)
	refuse(bytes.NewReader(whole[:len(whole)-1]), tool.Invalid, "cut short")
	refuse(io.MultiReader(bytes.NewReader(whole[:len(whole)-1]), iotest.ErrReader(errors.New("the link fell"))), tool.Unavailable, "the link fell")
	for words, more := range map[string][]string{
		"lacks 1 of its plugins' modules": nil,
		"has another digest":              {module, wasmHeader},
		"of an unknown kind":              {"tenant/globex", "{}"},
		"cannot have a path":              {"key/config/plugin/b", plugin(`,"path":"b.wasm"`)},
		"allow.paths":                     {"key/config/plugin/b", plugin(`,"allow":{"paths":{"/data":"data"}}`)},
		"access rule 1":                   {"key/config/access", `[{"who":[]}]`},
	} {
		refuse(bytes.NewReader(writeExport(slices.Concat(begun, more)...)), tool.Invalid, words)
	}
	importCustomer(t, node, "acme", whole)
}

func TestAnImportWritesOnlyItsOwnNewTenant(t *testing.T) {
	t.Parallel()
	settings, shared := nodetest.SharedStore(t)
	node := nodetest.New(t, runtime.Config{Store: settings})
	nodetest.AddHandler(t, node, "billing/charge", nodetest.Says("charged"))
	acme := newCustomer(t, node, "acme", "billing/*")
	export := writeExport("key/../acme/config/options", "{}", "key/config/options", `{"share":["**"]}`, "key/token/root", "{}", "secret/../acme/s/i/login", "")

	_, err := node.ImportTenant(t.Context(), "acme", bytes.NewReader(export), nil)
	nodetest.WantFailure(t, err, tool.Conflict, tool.NotRun, "already a tenant")
	_, err = node.ImportTenant(t.Context(), "acme/state", bytes.NewReader(export), nil)
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun)

	before := storekit.Content(t, shared, "")
	imported := customer{must(node.ImportTenant(t.Context(), "acm", bytes.NewReader(export), &runtime.TenantOptions{})), t}
	for key, value := range storekit.Content(t, shared, "") {
		isOwn := strings.HasPrefix(key, "tenantdata/acm/") || strings.HasPrefix(key, "tenant") && strings.HasSuffix(key, "/acm")
		isOwn = isOwn || strings.HasPrefix(key, "secret/caller/acm/")
		if old, found := before[key]; !isOwn && (!found || old != value) {
			t.Errorf("the import wrote %s", key)
		}
	}
	wantEqual(t, "what the importer shares", len(must(imported.Options(t.Context())).Share), 0)
	wantEqual(t, "the other tenant's call", acme.text("billing/charge", nil), "charged")
}

func TestAnImportIsUnseenUntilItEndsAndGoesWithItsNode(t *testing.T) {
	t.Parallel()
	settings, shared := nodetest.SharedStore(t)
	survivor := nodetest.New(t, runtime.Config{Name: "survivor", Store: settings})
	before := keysOf(t, shared)
	importer := nodetest.New(t, runtime.Config{Name: "importer", Store: settings})
	export := writeExport("key/config/options", "{}", "key/state/a/large", strings.Repeat("v", 600<<10))
	stream, sender := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		_, err := importer.ImportTenant(t.Context(), "acme", stream, nil)
		ended <- err
	}()
	must(sender.Write(export[:len(export)-1]))
	testkit.Eventually(t, "a part to be written", func() bool { return strings.Contains(keysOf(t, shared), "tenantdata/acme/") })

	wantEqual(t, "the tenants", len(must(survivor.Tenants(t.Context()))), 0)
	_, err := survivor.OpenTenant(t.Context(), "acme")
	wantNotFound(t, err)
	_, err = survivor.Tenant(t.Context(), "acme", runtime.TenantOptions{})
	nodetest.WantFailure(t, err, tool.Unavailable, tool.NotRun, "being imported")

	// The importer is still reading, so it undoes nothing itself.
	nodetest.StopAtOnce(t, importer)
	testkit.Eventually(t, "the survivor to erase that part", func() bool { return keysOf(t, shared) == before })
	must(sender.Write(export[len(export)-1:]))
	sender.Close()
	if err := testkit.Receive(t, "the import to end", ended); err == nil {
		t.Error("an import that was erased succeeded")
	}
	wantEqual(t, "the store's keys", keysOf(t, shared), before)
}
