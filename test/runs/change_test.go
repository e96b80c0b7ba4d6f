package runs_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func TestARunFinishesOnItsOwnModuleAndContinuesOnTheNewest(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) {
		plugin := cfg.Plugins["agent"]
		plugin.Config = map[string]string{"colour": "red"}
		cfg.Plugins["agent"] = plugin
	})
	stays := h.start("config|colour", "signal|go", "version", "config|colour")
	continues := h.start("signal|go", "continue|"+string(script("version")))
	h.awaitSuspended(stays, "signal")
	h.awaitSuspended(continues, "signal")

	newer := newerPlugin(t)
	newer.Config = map[string]string{"colour": "blue"}
	testkit.Must(t, h.AddPlugin(t.Context(), "agent", newer))
	h.signal(stays, "go", nil)
	h.signal(continues, "go", nil)
	h.wantLines(stays, "red", "null", "version-one", "blue")
	h.wantLines(continues, "version-two")
}

func TestARunUsesTheGrantsAndBoundSecretsOfTheMoment(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, len(r.Header.Get("Authorization")))
	}))
	defer web.Close()
	h := newHost(t)
	replace := func(secret string, allow runtime.Allow) {
		plugin := agentPlugin(t)
		plugin.Allow = allow
		plugin.Secrets = map[string]runtime.Secret{"key": {Value: secret, Host: "127.0.0.1", Header: "Authorization"}}
		testkit.Must(t, h.AddPlugin(t.Context(), "agent", plugin))
	}
	replace("eight ch", everyGrant)
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	request := "http|GET|" + web.URL
	id := h.start(request, "add|n", "signal|go", request, "call|test/slow", "try-"+request, "try-call|test/count", "try-add|n")
	h.awaitSuspended(id, "signal")
	replace("now twelve c", everyGrant)
	h.signal(id, "go", nil)

	// This time the run has its instance when the grants go.
	testkit.Receive(t, "the step", gate.Entered)
	replace("unused", runtime.Allow{})
	gate.Open()
	lines := h.lines(id)
	wantEqual(t, "the first lines", strings.Join(lines[:5], ","), "8,1,null,12,released")
	for i, grant := range []string{"allow.hosts", "allow.tools", "allow.state"} {
		testkit.WantContains(t, lines[5+i], "denied notRun=true", grant)
	}
	wantEqual(t, "the calls", h.count.Load(), 0)
}

func TestARunWhosePluginIsAbsentDoesNothingUntilItIsBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	waiting := h.start("signal|go", "call|test/count")
	h.awaitSuspended(waiting, "signal")
	busy := h.start("call|test/slow", "call|test/count")
	testkit.Receive(t, "the step", gate.Entered)

	testkit.Must(t, h.Remove(t.Context(), "agent"))
	h.signal(waiting, "go", nil)
	gate.Open()
	h.awaitSuspended(busy, "waiting for its plugin")
	wantEqual(t, "the calls", h.count.Load(), 0)

	testkit.Must(t, h.AddPlugin(t.Context(), "agent", agentPlugin(t)))
	wantEqual(t, "the first's signal", h.lines(waiting)[0], "null")
	wantEqual(t, "the second's result", h.lines(busy)[0], "released")
	wantEqual(t, "the calls", h.count.Load(), 2)
}

// restored returns a data folder with a backup of a node, which is also what a crash would leave.
func restored(t *testing.T, node *runtime.Node) (dataDir string) {
	var image bytes.Buffer
	testkit.Must(t, node.Backup(t.Context(), &image))
	backup := filepath.Join(t.TempDir(), "backup.db")
	testkit.Must(t, os.WriteFile(backup, image.Bytes(), 0o600))
	dataDir = t.TempDir()
	_, err := store.Restore(t.Context(), backup, store.Path(dataDir), store.RestoreOptions{})
	testkit.Must(t, err)
	return dataDir
}

func TestARunSurvivesBackupAndRestoreWithItsModule(t *testing.T) {
	t.Parallel()
	// No cache has this module, since a section of its own makes it another.
	module, err := os.ReadFile(agentPlugin(t).Path)
	testkit.Must(t, err)
	module = append(module, "\x00\x02\x01x"...)
	original := newHost(t, func(cfg *runtime.Config) {
		cfg.Plugins["agent"] = runtime.Plugin{Module: module, Allow: everyGrant}
	})
	nodetest.AddHandler(t, original.Node, "test/large", nodetest.Says(strings.Repeat("x", 2<<20)))
	id := original.start("size|test/large", "add|n", "ask|Well?", "version", "add|n")
	original.awaitSuspended(id, "waiting for an answer")

	dataDir := restored(t, original.Node)
	testkit.Must(t, original.Close())
	copies, _ := filepath.Glob(filepath.Join(original.cfg.DataDir, "plugins", fmt.Sprintf("module-%x*", sha256.Sum256(module))))
	wantEqual(t, "the cached copies of the module", len(copies), 1)
	testkit.Must(t, os.RemoveAll(copies[0]))

	h := newHost(t, func(cfg *runtime.Config) {
		cfg.DataDir = dataDir
		nodetest.SharePluginCache(t)(cfg)
		cfg.Plugins["agent"] = newerPlugin(t)
	})
	h.answer(id, "yes")
	h.wantLines(id, "2097152", "1", "yes", "version-one", "2")
}

func TestAStepInDoubtEndsBeforeATimerThatRanOutMeanwhile(t *testing.T) {
	t.Parallel()
	var entered atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		entered.Store(true)
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	h := newHost(t)
	var id, dataDir string
	// On a busy machine the timer may beat the backup, and a longer one is tried.
	for wait, inTime := time.Second, false; !inTime; wait *= 2 {
		id = h.start("try-within|" + wait.String() + "|" + string(script("http|POST|"+server.URL)))
		testkit.Eventually(t, "the request or the timer", func() bool { return entered.Load() || len(h.stepNames(id)) > 1 })
		logged := h.stepNames(id)
		dataDir = restored(t, h.Node)
		inTime = len(h.stepNames(id)) == 1 && len(logged) == 1
		h.wait(id)
		entered.Store(false)
	}

	h = newHost(t, func(cfg *runtime.Config) { cfg.DataDir = dataDir })
	h.wait(id)
	steps, err := h.TaskSteps(t.Context(), id)
	testkit.Must(t, err)
	testkit.WantContains(t, fmt.Sprint(steps[0]), "is not safe to repeat")
}

func TestARemovedPluginsRunsWriteNothingAfterAnErasure(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// An old version with a call in flight must not take the runs back.
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	h.startAt("agent/plain", script("call|test/slow"))
	testkit.Receive(t, "the old version's call", gate.Entered)
	testkit.Must(t, h.AddPlugin(t.Context(), "agent", agentPlugin(t)))

	// This guest holds the state's lock, and never comes to a step.
	computing := h.start("add|n", "commit", "add|n", "report|computing", "spin")
	waiting := h.start("signal|go", "add|m")
	h.awaitSuspended(computing, "computing")
	h.awaitSuspended(waiting, "signal")

	testkit.Must(t, h.Remove(t.Context(), "agent"))
	h.signal(waiting, "go", nil)
	testkit.Must(t, h.ErasePluginState(t.Context(), "agent"))
	h.awaitSuspended(computing, "waiting for its plugin")
	var state bytes.Buffer
	testkit.Must(t, h.ExportPluginState(t.Context(), "agent", &state))
	wantEqual(t, "the state", state.String(), "")

	testkit.Must(t, h.CancelTask(t.Context(), computing))
	testkit.Must(t, h.AddPlugin(t.Context(), "agent", agentPlugin(t)))
	h.wantLines(waiting, "null", "1")
	wantEqual(t, "the erased counter", h.state("n"), "0")
}

func TestTheJournalRecordsAPluginsNewModule(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "agent.wasm")
	put := func(plugin runtime.Plugin) (digest string) {
		module, err := os.ReadFile(plugin.Path)
		testkit.Must(t, errors.Join(err, os.WriteFile(path+".new", module, 0o600), os.Rename(path+".new", path)))
		return fmt.Sprintf("%x", sha256.Sum256(module))
	}
	put(agentPlugin(t))
	h := newHost(t, func(cfg *runtime.Config) { cfg.Plugins["agent"] = runtime.Plugin{Path: path} })
	digest := put(newerPlugin(t))
	testkit.Eventually(t, "the event", func() bool {
		events, err := h.Events(t.Context(), runtime.EventFilter{Kind: "source.reloaded", Subject: "agent"})
		return err == nil && len(events) == 1 && strings.Contains(events[0].Detail, digest)
	})
}
