package tasks_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestATaskCanAskForInput(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	for _, handler := range []tool.Handler{nodetest.AsksForName, nodetest.RequiresName} {
		nodetest.AddHandler(t, node, "s/x", handler)
		answerTask(t, node, startTask(t, node, "s/x"))
	}
}

func TestATaskShowsItsLatestProgress(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.New(t, runtime.Config{})
		calls := make(chan *tool.Call)
		nodetest.AddHandler(t, node, "s/slow", func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			calls <- call
			<-ctx.Done()
			return tool.Result{}, ctx.Err()
		})
		started, err := node.StartTask(t.Context(), "s/slow", nil)
		testkit.Must(t, err)
		call := <-calls
		for _, step := range []struct {
			done, total   float64
			message, want string
		}{
			{0, 5, "", "0 of 5"},
			{2.5, 5, "halfway", "halfway"},
			{0, 0, "", "halfway"},
			{3_000_000, 0, "", "3000000 so far"},
		} {
			call.Progress(step.done, step.total, step.message)
			time.Sleep(time.Minute)
			task, err := node.Task(t.Context(), started.ID)
			if err != nil || task.Message != step.want {
				t.Errorf("got %q and %v, want %q", task.Message, err, step.want)
			}
		}
	})
}

func TestHowATaskEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.New(t, runtime.Config{Limits: tool.Limits{CallTimeout: time.Second, Tasks: 1}})
		awaitIdle := func() {
			testkit.Eventually(t, "no task to run", func() bool { return node.Status().Tasks == 0 })
		}
		const odd = `{"z":1234567890123456789, "content":[{"type":"<odd>"}],"isError":true}`
		nodetest.AddHandler(t, node, "s/odd", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
			wantTaskDeadline(t, ctx)
			return tool.Result{JSON: json.RawMessage(odd)}, nil
		})
		nodetest.AddHandler(t, node, "s/refuses", nodetest.Fails(&tool.RPCError{Code: 7, Message: "no"}))
		gate := nodetest.AddGate(t, node, "s/wait")

		task := wantTask(t, node, startTask(t, node, "s/odd"), runtime.TaskCompleted)
		if string(task.Result) != odd || !task.IsError {
			t.Errorf("got the result %s, and IsError %t", task.Result, task.IsError)
		}
		awaitIdle()
		task = wantTask(t, node, startTask(t, node, "s/refuses"), runtime.TaskFailed)
		if task.Error != nil || task.RPCError.Code != 7 {
			t.Errorf("got %+v", task)
		}
		awaitIdle()
		id := startTask(t, node, "s/wait")
		<-gate.Entered
		_, err := node.StartTask(t.Context(), "s/wait", nil)
		nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "limits.tasks")
		testkit.Must(t, node.CancelTask(t.Context(), id))
		<-gate.Left
		awaitIdle()
		wantTask(t, node, id, runtime.TaskCancelled)
		task = wantTask(t, node, startTask(t, node, "s/wait", runtime.WithTimeout(time.Second)), runtime.TaskFailed)
		if task.Error.Code != tool.Timeout {
			t.Errorf("got %v", task.Error)
		}
	})
}

func TestATasksReplyIsThatOfTheCall(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	nodetest.AddHandler(t, node, "s/fails", func(context.Context, *tool.Call) (tool.Result, error) { return tool.Failure("no"), nil })
	nodetest.AddHandler(t, node, "s/refuses", nodetest.Fails(&tool.RPCError{Code: 7, Message: "no"}))
	nodetest.AddHandler(t, node, "s/panics", func(context.Context, *tool.Call) (tool.Result, error) { panic("no") })
	for _, name := range []string{"s/fails", "s/refuses", "s/panics"} {
		want, wantErr := node.Call(t.Context(), name, nil)
		task, err := node.WaitTask(t.Context(), startTask(t, node, name))
		testkit.Must(t, err)
		got, err := task.Reply()
		sameResult := string(got.JSON) == string(want.JSON) && got.IsError == want.IsError
		if !sameResult || fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Errorf("%s gave %s and %v, want %s and %v", name, got.JSON, err, want.JSON, wantErr)
		}
	}

	nodetest.AddGate(t, node, "s/wait")
	task, err := node.StartTask(t.Context(), "s/wait", nil)
	testkit.Must(t, err)
	_, err = task.Reply()
	nodetest.WantFailure(t, err, tool.Conflict, tool.Unknown, "has not finished")
	testkit.Must(t, node.CancelTask(t.Context(), task.ID))
	_, err = wantTask(t, node, task.ID, runtime.TaskCancelled).Reply()
	nodetest.WantFailure(t, err, tool.Cancelled, tool.Unknown, task.ID)
}

func TestATaskBelongsToItsCaller(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{Access: []runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"s/*"}}}})
	nodetest.AddHandler(t, node, "s/x", nodetest.Says("hi"))
	ada := runtime.As("user:ada")
	eve := runtime.As("user:eve")
	id := startTask(t, node, "s/x", ada)
	_, err := node.Task(t.Context(), id, eve)
	nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun)
	nodetest.WantFailure(t, node.CancelTask(t.Context(), id, eve), tool.NotFound, tool.NotRun)
	count := func(who runtime.CallOption) int {
		tasks, err := node.Tasks(t.Context(), who)
		testkit.Must(t, err)
		return len(tasks)
	}
	if count(ada) != 1 || count(eve) != 0 {
		t.Errorf("ada has %d tasks and eve %d", count(ada), count(eve))
	}
	testkit.Must(t, node.SetAccess(nil))
	if count(ada) != 0 {
		t.Error("a task is shown to an owner who may no longer use its tool")
	}
}

func TestTasksAfterARestart(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir()}
	node := nodetest.New(t, cfg)
	testkit.Must(t, node.ConfigureFuncs("one", tool.Settings{Concurrency: 1}))
	nodetest.AddHandler(t, node, "s/quick", nodetest.Says("kept"))
	unsafe := nodetest.AddGate(t, node, "one/x")
	safe := nodetest.AddGate(t, node, "safe/x")
	finished := startTask(t, node, "s/quick")
	interrupted := startTask(t, node, "one/x")
	repeated := startTask(t, node, "safe/x")
	wantTask(t, node, finished, runtime.TaskCompleted)
	<-unsafe.Entered
	<-safe.Entered
	queued := startTask(t, node, "one/x")
	nodetest.StopAtOnce(t, node)

	// The program adds its tools a while after the node has found the tasks.
	node = nodetest.New(t, cfg)
	testkit.Eventually(t, "the tasks to be found", func() bool { return node.Status().Tasks == 3 })
	var runs atomic.Int32
	counted := countRuns(&runs)
	testkit.Must(t, node.ConfigureFuncs("safe", tool.Settings{Retry: []string{"x"}}))
	nodetest.AddHandler(t, node, "one/x", counted)
	nodetest.AddHandler(t, node, "safe/x", counted)

	if task := wantTask(t, node, finished, runtime.TaskCompleted); !strings.Contains(string(task.Result), "kept") {
		t.Errorf("got the result %s", task.Result)
	}
	nodetest.WantFailure(t, wantTask(t, node, interrupted, runtime.TaskFailed).Error, tool.Crashed, tool.Unknown, "one/x")
	wantTask(t, node, repeated, runtime.TaskCompleted)
	wantTask(t, node, queued, runtime.TaskCompleted)
	if runs.Load() != 2 {
		t.Errorf("%d tools ran after the restart, want 2", runs.Load())
	}
}

func TestWhenAClientGetsATask(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	testkit.Must(t, node.ConfigureFuncs("s", tool.Settings{Tasks: map[string]tool.TaskMode{
		"m*":   tool.TaskOptional,
		"must": tool.TaskRequired,
		"asks": tool.TaskRequiredAfterInput,
	}}))
	for _, name := range []string{"plain", "may", "must"} {
		nodetest.AddHandler(t, node, "s/"+name, nodetest.Says("done"))
	}
	nodetest.AddHandler(t, node, "s/asks", nodetest.RequiresName)
	call := func(name string, capabilities json.RawMessage, requestState string) (tool.Result, error) {
		return node.Do(t.Context(), tool.Call{
			Method:         tool.CallTool,
			Name:           name,
			RequestState:   requestState,
			InputResponses: json.RawMessage(`{}`),
			Caller:         tool.Caller{Identity: tool.Local, Capabilities: capabilities},
		})
	}
	for _, c := range []struct {
		tool         string
		capabilities json.RawMessage
		requestState string
		want         tool.ResultType
	}{
		{tool: "s/plain", capabilities: taskCapabilities, want: tool.Final},
		{tool: "s/may", capabilities: taskCapabilities, want: tool.Task},
		{tool: "s/may", want: tool.Final},
		{tool: "s/must", capabilities: taskCapabilities, want: tool.Task},
		{tool: "s/asks", capabilities: taskCapabilities, want: tool.InputRequired},
		{tool: "s/asks", capabilities: taskCapabilities, requestState: "asked", want: tool.Task},
	} {
		result, err := call(c.tool, c.capabilities, c.requestState)
		if err != nil || result.Type != c.want {
			t.Errorf("%s with the capabilities %s gave %s, %v; want the type %v", c.tool, c.capabilities, result.JSON, err, c.want)
		}
	}
	_, err := call("s/must", nil, "")
	if nodetest.RPCError(t, err).Code != -32021 {
		t.Errorf("a client that takes no tasks got %v", err)
	}
	if tasks, err := node.Tasks(t.Context()); err != nil || len(tasks) != 3 {
		t.Errorf("got the tasks %+v, %v", tasks, err)
	}
}

func TestATaskThatWaitsForABusySourceSurvivesARestart(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir(), Limits: tool.Limits{SourceCalls: 1}}
	node := nodetest.New(t, cfg)
	gate := nodetest.AddGate(t, node, "s/x")
	startTask(t, node, "s/x")
	<-gate.Entered
	id := startTask(t, node, "s/x")
	testkit.Eventually(t, "the task to wait", func() bool {
		task, _ := node.Task(t.Context(), id)
		return strings.HasPrefix(task.Message, "waiting")
	})
	nodetest.StopAtOnce(t, node)

	cfg.Limits = tool.Limits{}
	node = nodetest.New(t, cfg)
	nodetest.AddHandler(t, node, "s/x", nodetest.Says("done"))
	wantTask(t, node, id, runtime.TaskCompleted)
}

func TestATaskThatIsRefusedItsSecondRunMayStillHaveRun(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir()}
	node := nodetest.New(t, cfg)
	gate := nodetest.AddGate(t, node, "s/x")
	id := startTask(t, node, "s/x")
	<-gate.Entered
	nodetest.StopAtOnce(t, node)

	node = nodetest.New(t, cfg)
	testkit.Must(t, node.ConfigureFuncs("s", tool.Settings{Retry: []string{"x"}}))
	nodetest.AddHandler(t, node, "s/x", nodetest.Fails(tool.Errorf(tool.Denied, tool.NotRun, "not now")))
	nodetest.WantFailure(t, wantTask(t, node, id, runtime.TaskFailed).Error, tool.Denied, tool.Unknown, "not now")
}

func TestATaskIsOneCallInTheJournal(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	nodetest.AddHandler(t, node, "s/x", nodetest.Says("done"))
	task, err := node.StartTask(t.Context(), "s/x", nil)
	testkit.Must(t, err)
	_, err = node.WaitTask(t.Context(), task.ID)
	testkit.Must(t, err)
	calls, err := node.Calls(t.Context(), runtime.CallFilter{Address: "s/x"})
	if err != nil || len(calls) != 1 || calls[0].Attempts != 1 {
		t.Errorf("the journal has %+v, %v", calls, err)
	}
}

func TestATaskThatWaitedLongStillWaitsForASourceThatIsDown(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.New(t, runtime.Config{})
		began := time.Now()
		nodetest.AddHandler(t, node, "s/x", func(context.Context, *tool.Call) (tool.Result, error) {
			age := time.Since(began)
			switch {
			case age < time.Minute:
				return tool.Result{}, tool.Errorf(tool.Overloaded, tool.NotRun, "busy")
			case age < time.Minute+20*time.Second:
				return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "down")
			}
			return tool.Text("done"), nil
		})
		nodetest.AddHandler(t, node, "s/dead", nodetest.Fails(tool.Errorf(tool.Unavailable, tool.NotRun, "down")))
		id := startTask(t, node, "s/x")
		dead := startTask(t, node, "s/dead")
		time.Sleep(90 * time.Second)
		wantTask(t, node, id, runtime.TaskCompleted)
		nodetest.WantFailure(t, wantTask(t, node, dead, runtime.TaskFailed).Error, tool.Unavailable, tool.NotRun)
	})
}

func TestClosingLeavesBehindATaskThatIgnoresItsContext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		blocks := func(next tool.Handler) tool.Handler {
			return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
				<-stuck
				return next(ctx, call)
			}
		}
		node := nodetest.New(t, runtime.Config{Middleware: []tool.Middleware{blocks}})
		nodetest.AddHandler(t, node, "s/x", nodetest.Says("late"))
		startTask(t, node, "s/x")
		synctest.Wait()
		closed := make(chan error, 1)
		go func() { closed <- node.Close() }()
		select {
		case err := <-closed:
			testkit.Must(t, err)
		case <-time.After(time.Hour):
			t.Error("Close waits for the task")
		}
	})
}
