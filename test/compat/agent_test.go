package compat_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func startAgentNode(t *testing.T, dataDir string) *runtime.Node {
	node := nodetest.New(t, runtime.Config{
		Name:      "agents",
		DataDir:   dataDir,
		Limits:    lastingLimits,
		Schedules: map[string]runtime.Schedule{"leap": {Cron: "0 0 29 2 *", Call: "clock/time"}},
	})
	nodetest.AddHandler(t, node, "clock/time", nodetest.Says("noon"))
	allow := runtime.Allow{State: true, Tools: []string{"clock/time"}}
	testkit.Must(t, node.AddPlugin(t.Context(), "agent", runtime.Plugin{Path: "testdata/agent.wasm", Allow: allow}))
	return node
}

// makeAgentStore returns a data folder with a run that waits for the signal "go".
func makeAgentStore(t *testing.T) string {
	dataDir := t.TempDir()
	node := startAgentNode(t, dataDir)
	task, err := node.StartTask(t.Context(), "agent/run", json.RawMessage(`{"user":"ada"}`))
	testkit.Must(t, err)
	testkit.Must(t, node.SignalTask(t.Context(), task.ID, "never taken", time.Time{}))
	testkit.Must(t, node.SignalTask(t.Context(), task.ID, "early", 1))
	testkit.Eventually(t, "the run to wait", func() bool {
		task, _ = node.Task(t.Context(), task.ID)
		return strings.Contains(task.Message, "the signal go")
	})
	testkit.Must(t, node.Close())
	return dataDir
}

func TestARecordedRunGoesOn(t *testing.T) {
	if mustRecord("testdata/agent.wasm") {
		recordPlugin(t, "agent")
	}
	if mustRecord("testdata/agents.db.gz") {
		packStore(t, makeAgentStore(t), "agents")
	}
	t.Parallel()
	documented := documentedKeys(t, "Keys")
	maps.Copy(documented, documentedKeys(t, "Keys that the first release lacks"))
	maps.Copy(documented, documentedKeys(t, "Keys of agents"))
	for what, dataDir := range map[string]string{"the recorded store": unpackStore(t, "agents"), "the store made today": makeAgentStore(t)} {
		for key := range storeContent(t, dataDir, "") {
			describes := func(pattern *regexp.Regexp) bool { return pattern.MatchString(key) }
			if !slices.ContainsFunc(slices.Collect(maps.Values(documented)), describes) {
				t.Errorf("%s has the key %q, which docs/store.md does not describe", what, key)
			}
		}

		node := startAgentNode(t, dataDir)
		tasks, err := node.FindTasks(t.Context(), runtime.TaskFilter{Address: "agent/run"})
		if err != nil || len(tasks) != 1 {
			t.Fatalf("%s has the runs %v, %v", what, tasks, err)
		}
		testkit.Must(t, node.SignalTask(t.Context(), tasks[0].ID, "go", nil))
		result, err := awaitTask(t, node, tasks[0].ID).Reply()
		testkit.Must(t, err)
		wantEqual(t, what+": the run's result", result.Text(), "kept")
		steps, err := node.TaskSteps(t.Context(), tasks[0].ID)
		testkit.Must(t, err)
		wantEqual(t, what+": its steps, of which one is a sleep", len(steps), 5)
	}
}
