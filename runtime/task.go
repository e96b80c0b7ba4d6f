package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/runs"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/tool"
)

// TaskStatus is where a task is in its life.
type TaskStatus string

// The statuses. A tool that fails by its own account has still completed.
const (
	TaskWorking       TaskStatus = "working"
	TaskInputRequired TaskStatus = "input_required"
	TaskCompleted     TaskStatus = "completed"
	TaskFailed        TaskStatus = "failed"
	TaskCancelled     TaskStatus = "cancelled"
)

// A Task is a call that goes on in the background, and outlives a restart of the node.
type Task struct {
	ID      string        `json:"id"`
	Address string        `json:"address"`
	Caller  tool.Identity `json:"caller"`
	Status  TaskStatus    `json:"status"`
	// Durable says that the task is a run, which has steps and takes signals.
	Durable bool `json:"durable,omitempty"`
	// Message is the tool's latest word on its progress, what a run waits for, or why the task failed.
	Message string    `json:"message,omitempty"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`

	// Questions await [Node.AnswerTask], by key.
	Questions map[string]Question `json:"questions,omitempty"`
	// Result is the tool's MCP result, once the task has completed.
	Result json.RawMessage `json:"result,omitempty"`
	// IsError says that Result is the tool's own report of a failure.
	IsError bool `json:"isError,omitempty"`
	// One of these is set once it has failed: a failure of the mesh, or the tool's own error.
	Error    *tool.Error    `json:"error,omitempty"`
	RPCError *tool.RPCError `json:"rpcError,omitempty"`
}

// Reply returns what [Node.Call] would have returned. Before the task has finished, the
// error's code is [tool.Conflict].
func (t Task) Reply() (tool.Result, error) {
	switch {
	case t.Error != nil:
		return tool.Result{}, t.Error
	case t.RPCError != nil:
		return tool.Result{}, t.RPCError
	case t.Result != nil:
		return tool.Result{JSON: t.Result, IsError: t.IsError}, nil
	case t.Status == TaskCancelled:
		return tool.Result{}, tool.Errorf(tool.Cancelled, tool.Unknown, "task %s was cancelled", t.ID)
	case t.Status == TaskWorking || t.Status == TaskInputRequired:
		return tool.Result{}, tool.Errorf(tool.Conflict, tool.Unknown, "task %s has not finished: its status is %s", t.ID, t.Status)
	default:
		return tool.Result{}, tool.Errorf(tool.NotFound, tool.Unknown, "the reply of task %s is not in a listing; get it with Node.Task", t.ID)
	}
}

// A Question is a task's request for input.
type Question struct {
	Method tool.Method     `json:"method"`
	Params json.RawMessage `json:"params,omitempty"`
}

func (n *Node) newTaskManager() *tasks.Manager {
	cfg := tasks.Config{
		Store: n.shared, Incarnation: n.incarnation, Alive: n.alive, ReplicasChanged: n.root().shared.Watch(n.ctx, keyspace.ReplicaPrefix),
		Limits: n.limits, Log: n.log,
	}
	if n.tenant != nil {
		cfg.Slots = n.root().tenants.taskSlots
	}
	return tasks.New(cfg)
}

func (n *Node) newRunEngine() *runs.Engine {
	return runs.New(runs.Config{
		Node: n.name, Store: n.shared, State: n.state, Tasks: n.tasks, Dispatcher: n.dispatch,
		Limits: n.limits, Log: n.log,
	})
}

func (n *Node) startTasks() error {
	if n.cfg.Transient {
		n.tasks.StartTransient()
	} else {
		n.tasks.Start()
		n.runs.StartSweeping()
	}
	n.onClose(func(ctx context.Context) error {
		if n.tenant != nil && n.tenant.isFenced(ctx) {
			// Its runs can store nothing, and would keep trying for as long as they were given.
			ended, cancel := context.WithCancel(ctx)
			cancel()
			n.runs.Close(ended)
			n.tasks.Close(ctx)
			n.runs.Close(ctx) // This waits for their goroutines.
			return nil
		}
		n.runs.Close(ctx)
		n.tasks.Close(ctx)
		return nil
	})
	return nil
}

// StartTask is [Node.Call] in the background, for any tool. The task is on disk when it returns.
// It may ask for elicitation; answer it with [Node.AnswerTask]. With [WithAnswers], that function
// answers instead, for as long as this node runs.
func (n *Node) StartTask(ctx context.Context, name string, args any, options ...CallOption) (Task, error) {
	call := newCall(name, options)
	if err := encodeArguments(&call, args); err != nil {
		return Task{}, err
	}
	follower := call
	call.Route.Detached = true
	if call.Caller.Capabilities == nil {
		call.Caller.Capabilities = tool.CapabilitiesFor(tool.Elicit)
	}
	handle, err := n.dispatch.CallAllRounds(ctx, &call)
	if err != nil {
		return Task{}, err
	}
	if handle.Type != tool.Task {
		return Task{}, tool.Errorf(tool.Conflict, tool.NotRun, "the idempotency key was used for a call that was not a task")
	}
	id := rawjson.GetString(handle.JSON, "taskId")
	if follower.Back != nil {
		n.tasks.Follow(id, &follower)
	}
	return n.readStartedTask(ctx, id, options)
}

// readStartedTask reads a task that has just been started, even if ctx has been cancelled since.
// A failure names the task, which goes on.
func (n *Node) readStartedTask(ctx context.Context, id string, options []CallOption) (Task, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(n.limits.CallTimeout)
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	task, err := n.Task(ctx, id, options...)
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return Task{}, tool.Errorf(failure.Code, tool.Unknown, "task %s was started, and could not be read: %s", id, failure.Message)
	}
	return task, err
}

// Task returns a task as it is now. The program sees every task; with [As], an identity sees its own.
func (n *Node) Task(ctx context.Context, id string, options ...CallOption) (Task, error) {
	record, err := n.tasks.Find(ctx, callerOf(options), id)
	if err != nil {
		return Task{}, err
	}
	// The record has what never changes. The rest comes from tasks/get, since a source may hold the task.
	current, err := n.tasks.Get(ctx, newTaskCall(tool.GetTask, id, options))
	if err != nil {
		return Task{}, err
	}
	task := summarizeTask(record)
	task.Status = TaskStatus(current.Status)
	task.Message = current.StatusMessage
	task.Result = current.Result
	task.IsError = current.IsError()
	task.Error = current.Failure()
	if task.Error == nil {
		task.RPCError = current.Error
	}
	if updated, err := time.Parse(time.RFC3339, current.LastUpdatedAt); err == nil {
		task.Updated = updated
	}
	if len(current.InputRequests) > 0 {
		task.Questions = map[string]Question{}
		for key, question := range current.InputRequests {
			task.Questions[key] = Question(question)
		}
	}
	return task, nil
}

func summarizeTask(r *tasks.Record) Task {
	return Task{
		ID:      r.ID,
		Address: r.Address,
		Caller:  r.Caller.Identity,
		Status:  TaskStatus(r.Status),
		Durable: r.Durable || r.Adopted != nil && r.Adopted.Unlimited,
		Message: r.Message,
		Created: r.Created,
		Updated: r.Updated,
		IsError: r.IsError,
	}
}

// newTaskCall returns a call of tasks/get, tasks/update or tasks/cancel. It goes straight to the task
// manager, so that looking at a task is not itself counted, and works while the node drains.
func newTaskCall(method tool.Method, id string, options []CallOption) *tool.Call {
	call := new(newCall(id, options))
	call.Method = method
	return call
}

// A TaskFilter picks tasks. The zero value picks all of them.
type TaskFilter struct {
	// Address and Caller are patterns.
	Address string `json:"address,omitempty"`
	Caller  string `json:"caller,omitempty"`
	// Statuses are those that a task may have. Empty means any.
	Statuses []TaskStatus `json:"statuses,omitempty"`
	// Since is the earliest time at which a task was created.
	Since time.Time `json:"since,omitzero"`
	// Limit is how many of the newest matches are returned. Zero means all.
	Limit int `json:"limit,omitempty"`
}

func (f *TaskFilter) matches(record *tasks.Record) bool {
	if f.Address != "" && !tool.Match(f.Address, record.Address) {
		return false
	}
	if f.Caller != "" && !tool.Match(f.Caller, string(record.Caller.Identity)) {
		return false
	}
	if len(f.Statuses) > 0 && !slices.Contains(f.Statuses, TaskStatus(record.Status)) {
		return false
	}
	return !record.Created.Before(f.Since)
}

// Tasks lists tasks, the newest first, without their questions, results and errors.
func (n *Node) Tasks(ctx context.Context, options ...CallOption) ([]Task, error) {
	return n.FindTasks(ctx, TaskFilter{}, options...)
}

// FindTasks is [Node.Tasks] for those that fit a filter.
func (n *Node) FindTasks(ctx context.Context, filter TaskFilter, options ...CallOption) ([]Task, error) {
	records, err := n.tasks.List(ctx, callerOf(options), filter.matches, filter.Limit)
	list := make([]Task, len(records))
	for i, record := range records {
		list[i] = summarizeTask(record)
	}
	return list, err
}

// WaitTask returns a task once it has finished or requires input that no function of
// [WithAnswers] is giving. A run that sleeps or waits for a signal is still working.
func (n *Node) WaitTask(ctx context.Context, id string, options ...CallOption) (Task, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := n.tasks.Watch(ctx, id)
	for {
		task, err := n.Task(ctx, id, options...)
		if err != nil || task.Status != TaskWorking && !n.isBeingAnswered(task) {
			return task, err
		}
		select {
		case <-changed:
		case <-time.After(tasks.PollInterval):
			// A task that a source holds changes without any signal.
		case <-ctx.Done():
			return task, tool.Interrupted(ctx, tool.Unknown)
		}
	}
}

func (n *Node) isBeingAnswered(task Task) bool {
	for _, question := range task.Questions {
		if !n.tasks.IsAnswering(task.ID, question.Method) {
			return false
		}
	}
	return len(task.Questions) > 0
}

// AnswerTask gives MCP's results for some of a task's questions, by their keys. If a key is not
// that of an open question, the error's code is [tool.NotFound], and no answer is given.
func (n *Node) AnswerTask(ctx context.Context, id string, answers map[string]json.RawMessage, options ...CallOption) (err error) {
	call := newTaskCall(tool.UpdateTask, id, options)
	call.InputResponses, err = rawjson.Marshal(answers)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "an answer is not JSON: %w", err)
	}
	_, err = n.tasks.Serve(ctx, call)
	return err
}

// CancelTask cancels a task and its tool, wherever that runs. A finished task stays as it is.
func (n *Node) CancelTask(ctx context.Context, id string, options ...CallOption) error {
	_, err := n.tasks.Serve(ctx, newTaskCall(tool.CancelTask, id, options))
	return err
}
