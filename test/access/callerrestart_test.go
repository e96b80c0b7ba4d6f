package access_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// restart stops the node without waiting for its work, and starts another on its data.
func (tm *pinnedTeam) restart() {
	ended, cancel := context.WithCancel(tm.t.Context())
	cancel()
	_ = tm.node.Shutdown(ended) // It reports the calls that it cuts short.
	tm.node = nodetest.NewWithPlugins(tm.t, tm.cfg)
}

func TestWorkOnACallersOwnToolGoesOnAfterARestart(t *testing.T) {
	t.Parallel()
	// A private list is not remembered, so the new node knows no tool until the caller's server starts.
	tm := newPinnedTeam(t, "private", nodetest.SharePluginCache(t), func(cfg *runtime.Config) {
		server := cfg.Servers["s"]
		server.Retry = []string{"read"}
		cfg.Servers["s"] = server
		agent := runtime.Plugin{Path: nodetest.Plugin(t, "test/testdata/agent"), Allow: runtime.Allow{Tools: []string{"s/*"}}}
		cfg.Plugins = map[string]runtime.Plugin{"agent": agent}
	})
	tm.give("token:ann", readTool)
	for address, arguments := range map[string]any{
		"s/read":    nil,
		"agent/run": map[string]any{"commands": [][]string{{"call", "s/read"}}},
	} {
		tm.stall.Store(true)
		task, err := tm.node.StartTask(t.Context(), address, arguments, runtime.As("token:ann"))
		testkit.Must(t, err)
		testkit.Eventually(t, "the call to arrive", func() bool { return !tm.stall.Load() })
		tm.restart()

		began := time.Now()
		task, err = tm.node.WaitTask(t.Context(), task.ID)
		testkit.Must(t, err)
		// A node waits 30 seconds for a tool that it does not know.
		if task.Status != runtime.TaskCompleted || task.IsError || time.Since(began) > 25*time.Second {
			t.Errorf("after %s, the task of %s is %+v", time.Since(began), address, task)
		}
	}
}

func TestATasksResultIsCutWhileItsToolIsNotListed(t *testing.T) {
	t.Parallel()
	tm := newPinnedTeam(t, "private", func(cfg *runtime.Config) {
		server := cfg.Servers["s"]
		server.MaxResult = tool.KiB
		cfg.Servers["s"] = server
	})
	tm.give("token:ann", readTool)
	task, err := tm.node.StartTask(t.Context(), "s/read", tool.Text(strings.Repeat("a", 5000)).JSON, runtime.As("token:ann"))
	testkit.Must(t, err)
	_, err = tm.node.WaitTask(t.Context(), task.ID)
	testkit.Must(t, err)
	wantCut := func() {
		t.Helper()
		const acceptsTasks = `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`
		client := nodetest.DialStream(t, tm.node, nodetest.Modern, acceptsTasks, runtime.StreamOptions{Identity: "token:ann"})
		result := client.Request("tasks/get", fmt.Sprintf(`{"taskId":%q}`, task.ID)).At("result", "result")
		if !partURI.MatchString(result) {
			t.Errorf("the result has %d bytes, and is not cut", len(result))
		}
	}
	tm.restart()
	wantCut()
	tm.give("token:ann", poisonedTool)
	heldTools(t, tm.node, "read")
	wantCut()
}
