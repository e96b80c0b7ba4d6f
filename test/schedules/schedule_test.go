// Package schedules_test tests schedules on real nodes: their configuration, restarts, reloads,
// peers, and crashes. Most of the tests run on a fake clock, which starts at midnight on 1 January.
package schedules_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func inBubble(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

// pass lets time pass, and the nodes do all that is due by then.
func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func everyMinute() map[string]runtime.Schedule {
	return map[string]runtime.Schedule{"poll": {Every: time.Minute, Call: "s/x"}}
}

// addCounter adds the tool s/x, which counts its calls in runs.
func addCounter(t *testing.T, node *runtime.Node, runs *atomic.Int32) {
	nodetest.AddHandler(t, node, "s/x", func(context.Context, *tool.Call) (tool.Result, error) {
		runs.Add(1)
		return tool.Text("done"), nil
	})
}

func wantRuns(t *testing.T, runs *atomic.Int32, want int32) {
	t.Helper()
	synctest.Wait()
	if got := runs.Load(); got != want {
		t.Errorf("the tool ran %d times, want %d", got, want)
	}
}

func readConfig(t *testing.T, text string) (runtime.ConfigFile, error) {
	path := filepath.Join(t.TempDir(), "node.json")
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return runtime.ReadConfig(path, nil)
}

func TestAScheduleFromAFilePassesItsArgumentsUnchanged(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const arguments = `{"z":18446744073709551615,"a":[1.0,-9007199254740993],"s":"<é>"}`
		file, err := readConfig(t, `{"schedules": {"s": {"cron": "5 1 * * *", "timeZone": "Europe/Paris", "call": "s/x", "arguments": `+arguments+`}}}`)
		testkit.Must(t, err)
		node := nodetest.New(t, file.Config)
		calls := make(chan tool.Call, 1)
		nodetest.AddHandler(t, node, "s/x", func(_ context.Context, call *tool.Call) (tool.Result, error) {
			calls <- *call
			return tool.Text("done"), nil
		})
		call := <-calls
		if at := time.Now().UTC().Format(time.TimeOnly); at != "00:05:00" || string(call.Arguments) != arguments || call.Caller.Identity != tool.Program {
			t.Errorf("at %s, %s called with %s", at, call.Caller.Identity, call.Arguments)
		}
	})
}

func TestAWrongScheduleIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string]string{
		`"s": {"call": "a/b",` + "\n" + `"cron": "61 * * * *"}`:                      "node.json:3:1: schedules.s.cron: \"61 * * * *\" is not a cron line: the minute is 61",
		`"s": {"call": "a/b",` + "\n" + `"cron": "0 0 30 2 *"}`:                      "node.json:3:1: schedules.s.cron: \"0 0 30 2 *\" never fires",
		`"s": {"call": "a/b", "cron": "@daily",` + "\n" + `"timeZone": "Mars/Base"}`: "node.json:3:1: schedules.s.timeZone: \"Mars/Base\" is not a known time zone",
		`"s": {"call": "a/b", "every": "1m",` + "\n" + `"timeZone": "UTC"}`:          "node.json:3:1: schedules.s.timeZone is only for",
		`"s": {"call": "a/b", "every": "1m",` + "\n" + `"as": "ci"}`:                 "node.json:3:1: schedules.s.as: \"ci\" is not program",
		`"s": {"call": "a/b", "every": "1m",` + "\n" + `"as": "group:ops"}`:          "node.json:3:1: schedules.s.as:",
		`"s": {"call": "a/b", "every": "1m",` + "\n" + `"arguments": [1]}`:           "node.json:3:1: schedules.s.arguments: the arguments must be a JSON object",
		`"s": {"call": "a/b", "every": "1m",` + "\n" + `"args": {}}`:                 "node.json:3:1: unknown key \"args\"",
		`"s": {"call": "a/b",` + "\n" + `"every": "-1m"}`:                            "node.json:3:1: schedules.s.every: the interval is -1m0s",
		`"s": {"call": "a/b", "every": "1m", "cron": "@daily"}`:                      "node.json:2:1: schedules.s has both",
		`"s": {"call": "a/b"}`:                  "node.json:2:1: schedules.s needs",
		`"s": {"every": "1m"}`:                  "node.json:2:1: schedules.s.call: the address of a tool is missing",
		`"s": {"call": "a/*", "every": "1m"}`:   "schedules.s.call: \"a/*\" is not the address of one tool",
		`"a/b": {"call": "a/b", "every": "1m"}`: "node.json:2:1: schedules.a/b: the name \"a/b\" must not contain",
	} {
		_, err := readConfig(t, "{\"schedules\": {\n"+entry+"}}")
		if err == nil {
			t.Fatalf("%s was accepted", entry)
		}
		testkit.WantContains(t, err.Error(), want)
	}
}

func TestAfterDowntimeAScheduleRunsOnceAndInSilence(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var log testkit.Log
		var runs atomic.Int32
		cfg := runtime.Config{DataDir: filepath.Join(t.TempDir(), "data"), Schedules: everyMinute(), Logger: log.Logger()}
		node := nodetest.New(t, cfg)
		addCounter(t, node, &runs)
		pass(150 * time.Second)
		wantRuns(t, &runs, 2)
		last := node.Status().Schedules[0]
		testkit.Must(t, node.Close())

		pass(72 * time.Hour)
		transient := cfg
		transient.Transient = true
		node = nodetest.New(t, transient)
		addCounter(t, node, &runs)
		pass(2 * time.Minute)
		wantRuns(t, &runs, 2)
		if got := node.Status().Schedules[0]; got.LastTask != last.LastTask || !got.LastTick.Equal(last.LastTick) || got.NextTick.After(time.Now()) {
			t.Errorf("a transient node has the status %+v, after %+v", got, last)
		}
		testkit.Must(t, node.Close())

		node = nodetest.New(t, cfg)
		started := time.Now().UTC().Format(time.RFC3339)
		pass(10 * time.Second)
		testkit.WantContains(t, node.Status().Schedules[0].Error, "held up since "+started, `unknown tool "s/x"`)
		addCounter(t, node, &runs)
		wantRuns(t, &runs, 3)
		pass(time.Minute)
		wantRuns(t, &runs, 4)
		testkit.WantOmits(t, log.String(), "WARN", "ERROR")
	})
}

func TestRulesApplyToAScheduleWithAnIdentity(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var runs atomic.Int32
		node := nodetest.New(t, runtime.Config{})
		addCounter(t, node, &runs)
		testkit.Must(t, node.SetSchedule("ci", runtime.Schedule{Every: time.Minute, Call: "s/x", As: "token:ci"}))
		testkit.Must(t, node.SetAccess([]runtime.Rule{{Who: []string{"token:other"}, Allow: []string{"**"}}}))
		pass(70 * time.Second)
		wantRuns(t, &runs, 0)
		testkit.WantContains(t, node.Status().Schedules[0].Error, "do not allow it to token:ci")

		rule := runtime.Rule{Who: []string{"token:ci"}, Allow: []string{"s/x"}}
		testkit.Must(t, node.SetAccess([]runtime.Rule{rule}))
		wantRuns(t, &runs, 1)
		task, err := node.Task(t.Context(), node.Status().Schedules[0].LastTask)
		if err != nil || task.Caller != "token:ci" {
			t.Errorf("got the task %+v, %v", task, err)
		}

		rule.Confirm = rule.Allow
		testkit.Must(t, node.SetAccess([]runtime.Rule{rule}))
		pass(time.Minute)
		wantRuns(t, &runs, 1)
		testkit.WantContains(t, node.Status().Schedules[0].Error, "given up", "confirm")
	})
}

func TestStatusHasSkippedTicksAndTheLastFailure(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		node := nodetest.New(t, runtime.Config{Schedules: everyMinute()})
		nodetest.AddHandler(t, node, "s/x", nodetest.AsksForName)
		pass(190 * time.Second)
		status := node.Status().Schedules[0]
		if status.Skipped != 2 || status.Error != "" || time.Since(status.LastTick) != 10*time.Second || time.Until(status.NextTick) != 50*time.Second {
			t.Errorf("got %+v", status)
		}
		testkit.Must(t, node.CancelTask(t.Context(), status.LastTask))

		nodetest.AddHandler(t, node, "s/x", func(context.Context, *tool.Call) (tool.Result, error) {
			time.Sleep(time.Second)
			return tool.Failure("the feed is gone"), nil
		})
		pass(time.Minute)
		testkit.WantContains(t, node.Status().Schedules[0].Error, "ended at 2000-01-01T", "the feed is gone")
		nodetest.AddHandler(t, node, "s/x", nodetest.Says("done"))
		pass(time.Minute)
		if got := node.Status().Schedules[0]; got.Error != "" {
			t.Errorf("after a success, got %+v", got)
		}
	})
}

// A flakySource dies when it is told to, and then fails to start until it is mended.
type flakySource struct {
	broken atomic.Bool
	die    chan struct{}
}

func (s *flakySource) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	if !s.broken.Load() {
		publish(&tool.Catalogue{Tools: nodetest.Items("name", `{"name":"x","inputSchema":{"type":"object"}}`)})
		select {
		case <-s.die:
		case <-ctx.Done():
		}
	}
	return errors.New("broken")
}

func (s *flakySource) Call(context.Context, *tool.Call) (tool.Result, error) {
	return tool.Text("done"), nil
}

func TestATickWaitsForASourceThatIsDown(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		node := nodetest.New(t, runtime.Config{Schedules: map[string]runtime.Schedule{"s": {Cron: "1 0 * * *", Call: "s/x"}}})
		source := &flakySource{die: make(chan struct{})}
		testkit.Must(t, node.AddSource(t.Context(), "s", source, tool.Settings{}))
		source.broken.Store(true)
		source.die <- struct{}{}
		pass(10 * time.Minute)
		source.broken.Store(false)
		pass(2 * time.Minute)
		tasks, err := node.Tasks(t.Context())
		if err != nil || len(tasks) != 1 || tasks[0].Status != runtime.TaskCompleted {
			t.Errorf("got the tasks %+v, %v", tasks, err)
		}
	})
}

func TestReloadTouchesOnlyTheSchedulesThatDiffer(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var runs atomic.Int32
		cfg := runtime.Config{Schedules: everyMinute()}
		node := nodetest.New(t, cfg)
		addCounter(t, node, &runs)
		testkit.Must(t, node.SetSchedule("own", runtime.Schedule{Cron: "@yearly", Call: "s/x"}))
		reload := func(want ...string) {
			t.Helper()
			changes, err := node.Reload(t.Context(), cfg)
			if err != nil || !slices.Equal(changes.Schedules, want) {
				t.Errorf("got %+v, %v; want %v", changes, err, want)
			}
		}
		pass(70 * time.Second)
		reload()
		cfg.Schedules["poll"] = runtime.Schedule{Every: time.Minute, Call: "s/x", Arguments: json.RawMessage(`{}`)}
		reload("poll")
		wantRuns(t, &runs, 1)
		pass(time.Minute)
		wantRuns(t, &runs, 2)

		cfg.Schedules = nil
		reload("poll")
		pass(2 * time.Minute)
		wantRuns(t, &runs, 2)
		testkit.Must(t, node.RemoveSchedule(t.Context(), "own"))
		nodetest.WantFailure(t, node.RemoveSchedule(t.Context(), "own"), tool.NotFound, tool.NotRun, `"own"`)
		nodetest.WantFailure(t, node.SetSchedule("own", runtime.Schedule{Call: "s/x"}), tool.Invalid, tool.NotRun, `needs "every"`)
		if got := node.Status().Schedules; got != nil {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAScheduleCallsAPeerThatJoinsLater(t *testing.T) {
	t.Parallel()
	laptop := nodetest.NewMeshNode(t, "laptop")
	hub := nodetest.NewMeshNode(t, "hub")
	gate := nodetest.AddGate(t, hub.Node, "s/x")
	testkit.Must(t, laptop.SetSchedule("report", runtime.Schedule{Every: 100 * time.Millisecond, Call: "hub/s/x"}))
	testkit.Eventually(t, "a tick to wait", func() bool { return laptop.Status().Schedules[0].Error != "" })
	laptop.MustJoin(hub)
	testkit.Receive(t, "the call", gate.Entered)
	testkit.Eventually(t, "a tick to be skipped", func() bool { return laptop.Status().Schedules[0].Skipped > 0 })
	task := laptop.Status().Schedules[0].LastTask
	testkit.Must(t, laptop.RemoveSchedule(t.Context(), "report"))
	gate.Open()
	if ended, err := laptop.WaitTask(t.Context(), task); err != nil || ended.Status != runtime.TaskCompleted {
		t.Errorf("got the task %+v, %v", ended, err)
	}
}
