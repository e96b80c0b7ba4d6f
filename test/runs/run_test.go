package runs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestARunGoesOnWhereItWasAfterEachRestart(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Method) }))
	defer web.Close()
	h := newHost(t)
	id := h.start("call|test/count", "add|n", "http|POST|"+web.URL+"/secret?path", "ask|Who?", "add|n", "signal|go", "sleep|1s", "call|test/count", "id")

	key, message := h.question(id)
	wantEqual(t, "the question", message, "Who?")
	h.restart()
	keyAfter, _ := h.question(id)
	wantEqual(t, "the question's key", keyAfter, key)
	h.answer(id, "Ada")
	h.awaitSuspended(id, "waiting for the signal go")
	h.restart()
	h.signal(id, "go", []int{1})

	h.wantLines(id, "1", "1", "POST", "Ada", "2", "[1]", "slept true", "2", id)
	wantEqual(t, "the state", h.state("n"), "2")
	want := "tool test/count,http POST " + web.Listener.Addr().String() + ",question Who?,signal go,sleep,tool test/count"
	wantEqual(t, "the steps", strings.Join(h.stepNames(id), ","), want)
}

func TestAGuestCanSleepUntilATime(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const realTime, monotonic, unknownClock = "sleep-until|0|", "sleep-until|1|", "sleep-until|9|"
	const slept = "slept true, events 1, intact true"
	for _, command := range []string{realTime + "50ms", monotonic + "50ms", realTime + "-1h"} {
		wantEqual(t, command, nodetest.CallText(t, h.Node, "agent/plain", script(command)), slept)
	}
	result, err := h.Call(t.Context(), "agent/plain", script(unknownClock+"50ms"))
	testkit.Must(t, err)
	testkit.WantContains(t, result.Text(), "poll_oneoff gave the error 58")

	id := h.start(realTime+"600ms", monotonic+"600ms", "signal|go")
	h.awaitSuspended(id, "waiting for the signal go")
	h.restart()
	h.signal(id, "go", 1)
	h.wantLines(id, slept, slept, "1")
	wantEqual(t, "the steps", strings.Join(h.stepNames(id), ","), "sleep,sleep,signal go")
}

func TestWaitingRunsHoldNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) {
		cfg.Limits.PluginInstances = 2
		cfg.Limits.Tasks = 3
	})
	h.state("n")
	instancesBefore := h.Metrics().Plugins.Instances
	var ids []string
	for i := range 12 {
		ids = append(ids, h.startAt("agent/run", script("add|n", []string{"ask|Well?", "signal|go", "sleep|2000h"}[i%3])))
	}
	for i, id := range ids {
		h.awaitSuspended(id, []string{"waiting for an answer", "waiting for the signal", "sleeping until"}[i%3])
	}
	testkit.Eventually(t, "the node to hold nothing", func() bool {
		return h.Status().Tasks == 0 && h.Metrics().Plugins.Instances == instancesBefore
	})
	wantEqual(t, "the state, whose lock is free", h.state("n"), "12")
}

func TestStepsOverlap(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	first := nodetest.AddGate(t, h.Node, "test/first")
	second := nodetest.AddGate(t, h.Node, "test/second")
	id := h.start(parallel("call|test/first", "call|test/second", "ask|Well?", "sleep|1s", "signal|go"))
	testkit.Receive(t, "the first step", first.Entered)
	testkit.Receive(t, "the second step", second.Entered)
	h.answer(id, "yes")
	h.signal(id, "go", nil)
	second.Open()
	first.Open()
	h.wantLines(id, "released", "released", "yes", "slept true", "null")
}

func TestMoreStepsThanMayOverlapTakeTurns(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.start(parallel(slices.Repeat([]string{"call|test/count"}, 150)...))
	wantEqual(t, "the results", len(h.lines(id)), 150)
	wantEqual(t, "the calls", h.count.Load(), 150)
}

func TestASlowStepLeavesItsInstanceToOthers(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) { cfg.Limits.PluginInstances = 1 })
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	ids := []string{h.start("add|n", "call|test/slow"), h.start("add|n", "call|test/slow"), h.start("add|n", "call|test/slow")}
	for range ids {
		testkit.Receive(t, "a step", gate.Entered)
	}
	gate.Open()
	for _, id := range ids {
		wantEqual(t, "the result", h.lines(id)[1], "released")
	}
	wantEqual(t, "the calls that were made again", len(gate.Entered), 0)
}

func TestSignalsComeEarlyInOrderAndOutlastAContinue(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.start("signal|first", "add|n", "signal|a", "continue|"+string(script("signal|a", "signal|b", "signal|a", "signal|a|1ms", "id")))
	for i, name := range []string{"a", "a", "a", "b", "never taken", "first"} {
		h.signal(id, name, i)
	}
	h.wantLines(id, "1", "3", "2", "no signal", id)
	wantEqual(t, "the state from before the Continue", h.state("n"), "1")
	wantEqual(t, "the steps since it", len(h.stepNames(id)), 4)
}

func TestOneToolSignalsAnothersRun(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.start("signal|go")
	nodetest.CallText(t, h.Node, "agent/plain", script("send|"+id+"|go|7"))
	h.wantLines(id, "7")

	started := h.lines(h.start("start|agent/run|" + string(script("signal|go"))))[0]
	h.wantLines(h.start("send|"+started+"|go|8"), "sent")
	h.wantLines(started, "8")
}

func TestATaskStartsAtItsTimeAcrossARestart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	lines := h.lines(h.start("now", "start|agent/run|"+string(script("now", "signal|early"))+"|1s", "start|test/count||1s", "start|test/count||1000h"))
	h.signal(lines[1], "early", true)
	h.restart()
	later := h.lines(lines[1])
	began, _ := strconv.Atoi(lines[0])
	woke, _ := strconv.Atoi(later[0])
	if woke-began < 1000 || later[1] != "true" {
		t.Errorf("the task ran %d ms after it was started, and gave %q", woke-began, later)
	}
	h.wantLines(lines[2], "1")
	testkit.WantContains(t, h.task(lines[3]).Message, "starts at")
	testkit.Must(t, h.CancelTask(t.Context(), lines[3]))
	wantEqual(t, "the status", h.task(lines[3]).Status, runtime.TaskCancelled)
}

func TestARunWaitsForAnotherAndPassesItsQuestionsOn(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.start("call|agent/run|" + string(script("ask|Inner?", "call|test/count")))
	_, message := h.question(id)
	wantEqual(t, "the question", message, "Inner?")
	testkit.Eventually(t, "both runs to be suspended", func() bool { return h.Status().Tasks == 0 })
	h.restart()
	h.answer(id, "yes")
	h.wantLines(id, "yes", "1")
}

func TestTheQuestionsOfAStepsToolReachTheRunsCaller(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	nodetest.AddHandler(t, h.Node, "test/blocks", nodetest.AsksForName)
	nodetest.AddHandler(t, h.Node, "test/rounds", nodetest.RequiresName)
	id := h.start("call|test/blocks", "call|test/rounds")
	h.answer(id, "Ada")
	h.awaitSuspended(id, "waiting for an answer")
	key, _ := h.question(id)
	h.restart()
	nodetest.AddHandler(t, h.Node, "test/rounds", nodetest.RequiresName)
	testkit.Must(t, h.AnswerTask(t.Context(), id, map[string]json.RawMessage{key: accepted("Grace")}))
	lines := h.lines(id)
	testkit.WantContains(t, lines[0], "Ada")
	testkit.WantContains(t, lines[1], "Grace")
}

func TestAConfirmationKeepsItsKeyAcrossARestart(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) {
		cfg.Access = []runtime.Rule{{Who: []string{"plugin:agent"}, Confirm: []string{"test/count"}}}
	})
	id := h.start("call|test/count", "try-call|test/count")
	key, message := h.question(id)
	testkit.WantContains(t, message, "Allow test/count?")
	h.restart()
	wantEqual(t, "the calls before the answer", h.count.Load(), 0)
	testkit.Must(t, h.AnswerTask(t.Context(), id, map[string]json.RawMessage{key: accepted("")}))
	key, _ = h.question(id)
	testkit.Must(t, h.AnswerTask(t.Context(), id, map[string]json.RawMessage{key: []byte(`{"action":"decline"}`)}))
	h.wantLines(id, "1", "denied notRun=true: test: the user did not confirm the call")
}

func TestAQuestionAndACallCanTimeOut(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	nodetest.AddGate(t, h.Node, "test/slow")
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer web.Close()
	for _, address := range []string{"agent/run", "agent/plain"} {
		never := runtime.WithAnswers(func(ctx context.Context, _ tool.Method, _ json.RawMessage) (json.RawMessage, error) {
			<-ctx.Done()
			return nil, tool.Interrupted(ctx, tool.Unknown)
		})
		text := nodetest.CallText(t, h.Node, address, script("try-ask|Well?|20ms", "try-call-with|test/slow||20ms", "try-http|GET|"+web.URL+"|20ms"), never)
		wantEqual(t, "the timeouts in "+text, strings.Count(text, "timeout notRun="), 3)
	}
}

func TestAnIdempotencyKeyJoinsThePluginsCalls(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.wantLines(h.start("call-with|test/count|k", "call-with|test/count|k", "call-with|test/count|other"), "1", "1", "2")
	wantEqual(t, "an ordinary call", nodetest.CallText(t, h.Node, "agent/plain", script("call-with|test/count|k")), "1")
}

func TestACallerWithoutTasksWaitsForTheResult(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	progress := make(chan string, 10)
	options := []runtime.CallOption{
		nodetest.Answers(string(accepted("Ada"))),
		runtime.WithProgress(func(_, _ float64, message string) { progress <- message }),
	}
	text := nodetest.CallText(t, h.Node, "agent/run", script("ask|Who?", "report|half", "ask|Again?"), options...)
	wantEqual(t, "the result", text, "Ada\nreported\nAda")
	wantEqual(t, "the reports, which a replay does not repeat", len(progress), 1)

	calls, err := h.Calls(t.Context(), runtime.CallFilter{Address: "agent/run"})
	testkit.Must(t, err)
	testkit.Eventually(t, "the run to be in the journal", func() bool {
		calls, _ = h.Calls(t.Context(), runtime.CallFilter{Address: "agent/run"})
		return len(calls) > 0
	})
	if len(calls) != 1 || calls[0].Status != "ok" || calls[0].Source != "agent" {
		t.Errorf("the journal has %+v", calls)
	}
}

// taskIn returns the id in the error of a caller that has stopped waiting.
func taskIn(t *testing.T, err error) string {
	t.Helper()
	found := regexp.MustCompile(`goes on as task (\w+)`).FindStringSubmatch(fmt.Sprint(err))
	if found == nil {
		t.Fatalf("the error gives no task: %v", err)
	}
	return found[1]
}

func TestACallerWhoseDeadlinePassesIsGivenTheTask(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var err error
	// On a busy machine the deadline can pass before the run is stored.
	for timeout := 100 * time.Millisecond; !strings.Contains(fmt.Sprint(err), "goes on") && timeout < testkit.Patience; timeout *= 2 {
		_, err = h.Call(t.Context(), "agent/run", script("signal|go"), runtime.WithTimeout(timeout))
	}
	nodetest.WantFailure(t, err, tool.Timeout, tool.Unknown)
	id := taskIn(t, err)
	h.signal(id, "go", 1)
	h.wantLines(id, "1")
}

func TestNoStopWaitsForARunOrItsCaller(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) { cfg.Limits.DrainTimeout = time.Hour })
	failed := make(chan error, 1)
	node := h.Node
	go func() {
		_, err := node.Call(t.Context(), "agent/run", script("signal|go"), runtime.WithIdempotencyKey("k"))
		failed <- err
	}()
	testkit.Eventually(t, "the run to wait", func() bool {
		tasks, _ := h.Tasks(t.Context())
		return len(tasks) == 1 && tasks[0].Message != ""
	})
	h.restart()
	h.signal(taskIn(t, <-failed), "go", 1)
	wantEqual(t, "the call with the same key", nodetest.CallText(t, h.Node, "agent/run", script("signal|go"), runtime.WithIdempotencyKey("k")), "1")
}

func TestAStopLetsAStepEndAndKeepsItsResult(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	id := h.start("call|test/slow", "call|test/count")
	testkit.Receive(t, "the step", gate.Entered)
	node := h.Node
	go func() {
		testkit.Eventually(t, "the drain", node.Draining)
		gate.Open()
	}()
	h.restart()
	h.wantLines(id, "released", "1")
}

func TestAnMCPClientGetsATaskOnlyIfItAcceptsOne(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	url := nodetest.Serve(t, h.Node)
	params := `{"name":"agent__run","arguments":` + string(script("signal|go|1ms")) + `}`
	nodetest.DialHTTP(t, url, nodetest.Legacy, `{}`).Request("tools/call", params).WantText(t, "no signal")

	client := nodetest.DialHTTP(t, url, nodetest.Modern, `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`)
	handle := client.Request("tools/call", strings.Replace(params, `,"1ms"`, "", 1))
	handle.Want(t, "result ttlMs", "null")
	id := strings.Trim(handle.At("result", "taskId"), `"`)
	client.Request("tasks/update", `{"taskId":"`+id+`","inputResponses":{"meshlite/signal/go":{"n":1}}}`).Want(t, "result resultType", `"complete"`)
	h.wantLines(id, `{"n":1}`)
}

func TestCancellingReachesTheStepUnderWay(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	for _, command := range []string{"call|test/slow", "call-with|test/slow|key", "call|agent/run|" + string(script("call|test/slow"))} {
		id := h.start(command, "call|test/count")
		testkit.Receive(t, "the step", gate.Entered)
		testkit.Must(t, h.CancelTask(t.Context(), id))
		wantEqual(t, command, testkit.Receive(t, "the step's end", gate.Left), context.Canceled)
		wantEqual(t, "the status", h.task(id).Status, runtime.TaskCancelled)
	}
	wantEqual(t, "the later steps", h.count.Load(), 0)
}

func TestAFailureDropsOnlyTheWritesSinceTheLastStep(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	task := h.wait(h.start("add|n", "call|test/count", "add|n", "commit", "add|n", "fail|now"))
	if task.Status != runtime.TaskCompleted || !task.IsError {
		t.Fatalf("the task is %+v", task)
	}
	wantEqual(t, "the state", h.state("n"), "2")
}

func TestKeyedRunsShareTheirKeysState(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.wantLines(h.startAt("agent/keyed", scriptFor("ada", "add|n", "cache|c|ada's", "signal|none|1ms", "add|n")), "1", "", "no signal", "2")
	h.wantLines(h.startAt("agent/keyed", scriptFor("bob", "add|n", "cache|c|")), "1", "")
	wantEqual(t, "ada's", nodetest.CallText(t, h.Node, "agent/plain_keyed", scriptFor("ada", "get|n", "cache|c|")), "2\nada's")
	wantEqual(t, "the one space", nodetest.CallText(t, h.Node, "agent/plain", script("get|n", "cache|c|")), "0\n")
}

func TestOneSlowKeyHoldsOnlyItsShareOfInstances(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) { cfg.Limits.PluginInstances = 2 })
	gate := nodetest.AddGate(t, h.Node, "test/slow")
	var slow sync.WaitGroup
	for range 4 {
		slow.Go(func() {
			nodetest.CallText(t, h.Node, "agent/plain_keyed", scriptFor("slow", "add|n", "call|test/slow"))
		})
	}
	testkit.Receive(t, "the slow call", gate.Entered)
	testkit.Eventually(t, "the others to wait", func() bool { return nodetest.SourceStatus(h.Node, "agent").InFlight == 4 })
	wantEqual(t, "another key's call", nodetest.CallText(t, h.Node, "agent/plain_keyed", scriptFor("quick", "add|n")), "1")
	gate.Open()
	slow.Wait()
}

func TestAReplayPrintsAndLogsNothing(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	h := newHost(t, func(cfg *runtime.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	id := h.start("report|a", "ask|Well?", "report|b", "sleep|1100ms", "report|c")
	h.awaitSuspended(id, "waiting for an answer")
	h.answer(id, "yes")
	h.lines(id)
	for _, line := range []string{"logged a", "printed a", "logged b", "printed b", "logged c", "printed c"} {
		wantEqual(t, line, strings.Count(log.String(), line), 1)
	}
	testkit.WantOmits(t, log.String(), "WARN", "ERROR")
}

func TestBadInputGetsANamedError(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(folder, "file"), nil, 0o600))
	h := newHost(t, func(cfg *runtime.Config) {
		cfg.Limits.RunSteps = 5
		cfg.Limits.RunLog = 64 * tool.KiB
		plugin := cfg.Plugins["agent"]
		plugin.Memory = 32 * tool.MiB
		plugin.Allow.Paths = map[string]string{"/data": folder}
		cfg.Plugins["agent"] = plugin
	})
	ctx := t.Context()
	nodetest.AddHandler(t, h.Node, "test/large", nodetest.Says(strings.Repeat("x", 40_000)))

	nodetest.WantFailure(t, h.failure(h.start("repeat|test/count|6")), tool.TooLarge, tool.Unknown, "5 steps (limits.runSteps)", "Continue")
	wantEqual(t, "the calls", h.count.Load(), 5)
	nodetest.WantFailure(t, h.failure(h.start("size|test/large")), tool.TooLarge, tool.Unknown, "64 KiB (limits.runLog)")
	nodetest.WantFailure(t, h.failure(h.start("signal|none|1ms", "block")), tool.Crashed, tool.Unknown, "blocked for ever")
	nodetest.WantFailure(t, h.failure(h.start("call|test/count", "panic|out of tea")), tool.Crashed, tool.Unknown, "out of tea")
	nodetest.WantFailure(t, h.failure(h.start("hog|64")), tool.Crashed, tool.Unknown, "ran out of memory")
	nodetest.WantFailure(t, h.failure(h.startAt("agent/run", script("signal|never"), runtime.WithTimeout(time.Second))), tool.Timeout, tool.Unknown, "deadline")
	wantEqual(t, "a run that reads a folder fails", h.wait(h.start("read|/data/file")).IsError, true)
	testkit.WantContains(t, nodetest.CallText(t, h.Node, "agent/plain", script("read|/data/file", "try-signal|go")), "only a durable tool can wait for a signal")
	_, err := h.Call(ctx, "agent/plain", script("continue"))
	nodetest.WantFailure(t, err, tool.Protocol, tool.Unknown, "only a durable tool")

	for _, address := range []string{"agent/keyed", "agent/plain_keyed"} {
		for arguments, words := range map[string]string{`{}`: "is missing", `{"user":""}`: "is empty", `{"user":[1]}`: "string or a number"} {
			_, err = h.Call(ctx, address, json.RawMessage(arguments))
			nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, `key argument "user"`, words)
		}
	}
	_, err = h.StartTask(ctx, "agent/keyed", nil)
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, `key argument "user"`)

	id := h.start("ask|Well?")
	key, _ := h.question(id)
	err = h.AnswerTask(ctx, id, map[string]json.RawMessage{key: accepted("a"), "nope": accepted("b")})
	nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun, `"nope"`, key)
	nodetest.WantFailure(t, h.SignalTask(ctx, id, "", nil), tool.Invalid, tool.NotRun, "name of a signal")
	nodetest.WantFailure(t, h.SignalTask(ctx, id, "big", strings.Repeat("x", 300_000)), tool.TooLarge, tool.NotRun, "256 KiB")
	h.answer(id, "c")
	h.wantLines(id, "c")
	nodetest.WantFailure(t, h.SignalTask(ctx, id, "late", nil), tool.Conflict, tool.NotRun, "has finished")

	nodetest.AddGate(t, h.Node, "test/slow")
	ordinary := h.startAt("test/slow", nil)
	nodetest.WantFailure(t, h.SignalTask(ctx, ordinary, "go", nil), tool.Invalid, tool.NotRun, "not a run")
	_, err = h.TaskSteps(ctx, ordinary)
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, "not a run")
}

func TestTheTimeoutBoundsOnlyComputing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.start("signal|go", "spin")
	h.awaitSuspended(id, "signal")
	plugin := agentPlugin(t)
	plugin.Timeout = 500 * time.Millisecond
	testkit.Must(t, h.AddPlugin(t.Context(), "agent", plugin))
	h.signal(id, "go", nil)
	nodetest.WantFailure(t, h.failure(id), tool.Timeout, tool.Unknown, "computed for more than 500ms")
}

func TestWaitingTasksAreBounded(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *runtime.Config) { cfg.Limits.WaitingTasks = 2 })
	for range 4 {
		h.lines(h.start("version"))
	}
	ids := []string{h.start("signal|go"), h.start("signal|go")}
	for _, id := range ids {
		h.awaitSuspended(id, "signal")
	}
	h.restart()
	_, err := h.StartTask(t.Context(), "agent/run", script("version"))
	nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "limits.waitingTasks")
}
