//go:build outside

package e2e_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
)

// scriptedAgentSite has the fixture server as "fx", the plugin that follows scripts as "agent", and any further keys.
func scriptedAgentSite(t *testing.T, keys string) *site {
	s := pluginSite(t, "test/testdata/agent", `{`+keys+`
		"mcpServers": {"fx": {"command": `+quote(testkit.Program(t, "cmd/meshlite/testdata/fixture"))+`}},
		"plugins": {"agent": {"path": "${PLUGIN}", "allow": {"state": true, "tools": ["fx/*"]}}}
	}`)
	s.serve()
	s.awaitTool("agent/run")
	s.awaitTool("fx/hold")
	return s
}

func TestDashboardShowsAndCancelsTheRightTasks(t *testing.T) {
	t.Parallel()
	s := scriptedAgentSite(t, "")
	start := func(args ...string) string { return s.run(append([]string{"call", "--detach"}, args...)...) }
	oldest := start("fx/hold")
	toolError := start("fx/fail")
	failed := start("fx/fail", `{"rpc":true}`)
	starts := strings.Repeat(`["start", "fx/echo", "{}"],`, 204)
	s.run("call", "agent/run", `{"commands": [`+starts+`["now"]]}`)
	testkit.Eventually(t, "one task to be left", func() bool { return len(runJSON[[]runtime.Task](s, "tasks", "--status", "working")) == 1 })

	tab := s.openDashboard()
	tab.check("tasks.js#reachAll", 208, oldest)
	tab.check("tasks.js#failures", failed, toolError)

	target := start("fx/hold")
	tab.check("tasks.js#pointAtCancel", target)
	newcomer := start("fx/hold")
	tab.check("tasks.js#clickWhereThePointerIs", target, newcomer)
	for id, want := range map[string]runtime.TaskStatus{oldest: runtime.TaskWorking, target: runtime.TaskCancelled, newcomer: runtime.TaskWorking} {
		if got := runJSON[runtime.Task](s, "tasks", "get", id).Status; got != want {
			t.Errorf("task %s is %s, want %s", id, got, want)
		}
	}

	tab.check("tasks.js#showOnAPhone", oldest)
	s.write("release", "")
	tab.check("tasks.js#completesInView")
}

func TestDashboardRefusesATapOnlyOnARowThatJustMoved(t *testing.T) {
	t.Parallel()
	s := fixtureSite(t, `"name": "phone"`)
	s.serve()
	s.awaitTool("fx/hold")
	start := func() string { return s.run("call", "--detach", "fx/hold") }
	start()
	middle := start()
	target := start()
	tab := s.openTab("open with touch")
	tab.check("tasks.js#listOnAPhone", target)

	const movedAt = 1e6
	tab.check("tasks.js#stopTheClock", movedAt)
	newcomer := start()
	tab.check("tasks.js#tapARowThatMoved", newcomer)

	// A second later, only rows below the target move.
	tab.check("tasks.js#stopTheClock", movedAt+1000)
	s.run("tasks", "cancel", middle)
	tab.check("tasks.js#tapARowThatStayed", target, middle)
	for id, want := range map[string]runtime.TaskStatus{target: runtime.TaskCancelled, newcomer: runtime.TaskWorking} {
		if got := runJSON[runtime.Task](s, "tasks", "get", id).Status; got != want {
			t.Errorf("task %s is %s, want %s", id, got, want)
		}
	}
	s.write("release", "")
}

func TestDashboardDrivesARun(t *testing.T) {
	t.Parallel()
	s := scriptedAgentSite(t, `"schedules": {
		"beat": {"every": "1s", "call": "fx/echo"},
		"nightly": {"cron": "0 3 * * *", "call": "fx/echo"},
		"wrong": {"every": "1s", "call": "fx/fail"}
	},`)
	id := s.run("call", "--detach", "agent/run", `{"commands": [
		["call", "fx/echo", "{}"], ["try-call", "fx/fail", "{\"rpc\":true}"], ["ask", "Post <b>it</b>?"], ["signal", "approved"]
	]}`)
	tab := s.openDashboard()
	tab.check("tasks.js#answerAndSignal", id)
	if result := s.run("tasks", "wait", id); !strings.HasSuffix(result, "yes\n"+`{"n":1234567890123456789}`) {
		t.Errorf("the run gave %q", result)
	}
	tab.check("tasks.js#startAndCancelARun")
	if cancelled := runJSON[[]runtime.Task](s, "tasks", "--status", "cancelled"); len(cancelled) != 1 {
		t.Errorf("the cancelled tasks are %+v, want the run that the form started", cancelled)
	}
	tab.check("tasks.js#schedules")
}

func TestDashboardGivesTheTruePercentile(t *testing.T) {
	t.Parallel()
	s := scriptedAgentSite(t, "")
	tab := s.openDashboard()
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { s.try("call", "agent/plain", `{"commands": [["sleep", "1.1s"]]}`) })
	}
	calls.Wait()

	// The 95th percentile of five calls is the slowest, however busy the machine is.
	var records []runtime.CallRecord
	testkit.Eventually(t, "five calls in the journal", func() bool {
		records = runJSON[[]runtime.CallRecord](s, "calls", "--status", "ok")
		return len(records) == 5
	})
	var slowest time.Duration
	for _, record := range records {
		slowest = max(slowest, record.Duration)
	}
	tab.check("overview.js#percentile", slowest.Seconds())
}
