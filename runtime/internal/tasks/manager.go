// Package tasks serves a call as a task that outlives its caller and the node, or once for
// each idempotency key.
//
// Both are records in the store. A record names the incarnation (one lifetime of a node's
// process) that works on it, and every write is conditional on the record's version, so replicas
// can share the records and take over from each other.
//
// A task whose tool is durable is a run. Its record is here, and package runs does its work.
//
// Start reading at ServeTaskOrKeyed, in manager.go. Then:
//
//	start.go      makes a task
//	worker.go     makes a task's call, and stores how it ended
//	questions.go  carries a task's questions to its caller, and the answers back
//	methods.go    serves tasks/get, tasks/update and tasks/cancel
//	adopt.go      leads to a task that a source made
//	follow.go     stays with a task for a caller that waits or answers in person
//	keyed.go      serves calls with an idempotency key
//	run.go        makes and ends runs
//	suspend.go    keeps waiting tasks in the store alone, and resumes them when they are due
//	quota.go      bounds a tenant's unfinished tasks
//	notice.go     tells a task's worker, on any replica, that the record has changed
//	upkeep.go     runs the background loop, and removes what has expired
//	takeover.go   continues the tasks of an incarnation that has ended
//	erase.go      ends and removes the tasks of a tenant that is being erased
//	record.go     has a task's stored form
package tasks

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// storeTimeout bounds a write that must go on after its call has ended.
const storeTimeout = 10 * time.Second

// Config is what a manager is made from. Every field but Slots is required.
type Config struct {
	Store store.Store
	// Incarnation identifies this incarnation of this node.
	Incarnation string
	// Alive reports whether an incarnation is still running.
	Alive func(ctx context.Context, incarnation string) (bool, error)
	// ReplicasChanged signals when another incarnation may have ended.
	ReplicasChanged <-chan struct{}
	Limits          tool.Limits
	// Slots bound the workers of this manager and others together.
	Slots *quota.Slots
	Log   *slog.Logger
}

// A Manager manages a node's tasks and keyed calls. It implements [dispatch.TaskManager].
type Manager struct {
	cfg        Config
	dispatcher *dispatch.Dispatcher
	runs       Runs // nil on a node that has none

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup // the workers and the upkeep

	mu         sync.Mutex
	workers    map[string]*worker       // by task id
	lockedKeys map[string]chan struct{} // by the id of a key's record; closed on unlocking
	orphans    map[string]orphanedKey   // by nonce

	quota     taskQuota
	suspended map[string]*suspendedCount // by queue
	// ownTasks is nil unless the node is transient. It then has the only tasks that may be resumed.
	ownTasks map[string]bool

	followersMu sync.RWMutex           // taken after mu
	followers   map[string][]*follower // by task id

	orphanAdded chan struct{} // wakes the upkeep
	lookAgain   chan struct{} // wakes the loop that resumes tasks
	draining    chan struct{} // closed by Drain
}

// New returns a manager, which serves calls once it is attached to its dispatcher.
func New(cfg Config) *Manager {
	ctx, cancel := context.WithCancel(context.Background())
	return &Manager{
		cfg:         cfg,
		ctx:         ctx,
		cancel:      cancel,
		workers:     map[string]*worker{},
		lockedKeys:  map[string]chan struct{}{},
		orphans:     map[string]orphanedKey{},
		followers:   map[string][]*follower{},
		suspended:   map[string]*suspendedCount{},
		quota:       taskQuota{counting: make(chan struct{}, 1)},
		orphanAdded: make(chan struct{}, 1),
		lookAgain:   make(chan struct{}, 1),
		draining:    make(chan struct{}),
	}
}

// Attach gives the manager the dispatcher through which tasks do their work, and what executes runs.
func (m *Manager) Attach(dispatcher *dispatch.Dispatcher, runs Runs) {
	m.dispatcher = dispatcher
	m.runs = runs
}

// Drain lets go of the callers that wait for a run, once it is suspended. Call it once.
func (m *Manager) Drain() { close(m.draining) }

// Close stops the work of tasks, and waits for it until ctx ends. Their records stay for
// another incarnation to take over.
func (m *Manager) Close(ctx context.Context) {
	// Under the lock, so that addWorker adds no goroutine after the wait has begun.
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		m.goroutines.Wait()
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
		m.cfg.Log.Warn("tasks that did not stop were left behind", "tasks", m.Running())
	}
}

// spawn starts a goroutine, which Close waits for unless it has begun already.
func (m *Manager) spawn(run func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		go run()
		return
	}
	m.goroutines.Go(run)
}

// Running returns the number of unfinished tasks that this node works on.
func (m *Manager) Running() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.workers)
}

// ServeTaskOrKeyed implements [dispatch.TaskManager]. A call can be both keyed and a task: the
// result that is stored under its key is then the task's handle.
func (m *Manager) ServeTaskOrKeyed(ctx context.Context, call *tool.Call, target dispatch.TaskTarget, deliver tool.Handler) (result tool.Result, err error) {
	askedForTask := call.Route.Detached && call.Route.Hops == 0
	wantsHandle := askedForTask || ((target.Mode != "" || target.StartsRun) && acceptsTasks(&call.Caller))
	taskRequired := strings.HasPrefix(string(target.Mode), string(tool.TaskRequired))
	// A plugin makes the task of its own run, unless the task must first exist under a given id or until a time.
	sourceMakesTask := target.StartsRun && durable.StartFrom(ctx) == durable.Start{}

	serve := deliver
	switch {
	case wantsHandle && !sourceMakesTask:
		serve = func(ctx context.Context, call *tool.Call) (tool.Result, error) { return m.startTask(ctx, call, target) }
	case taskRequired && !wantsHandle && call.Caller.Identity != tool.Program: // the program can simply wait
		return tool.Result{}, missingExtensionError()
	}
	if call.IdempotencyKey != "" {
		result, err = m.serveKeyed(ctx, call, serve)
	} else {
		result, err = serve(ctx, call)
	}
	if err == nil && result.Type == tool.Task && target.StartsRun && !wantsHandle {
		return m.awaitRun(ctx, call, rawjson.GetString(result.JSON, "taskId"))
	}
	return result, err
}

// acceptsTasks reports whether a caller has declared the tasks extension.
func acceptsTasks(caller *tool.Caller) bool {
	extensions := rawjson.Get(caller.Capabilities, "extensions")
	return rawjson.Get(extensions, dispatch.TasksExtension) != nil
}

func withoutTasksExtension(capabilities []byte) []byte {
	extensions := rawjson.Get(capabilities, "extensions")
	if extensions == nil {
		return capabilities
	}
	extensions = rawjson.Delete(extensions, dispatch.TasksExtension)
	return rawjson.Set(capabilities, "extensions", extensions)
}

func missingExtensionError() error {
	return &tool.RPCError{
		Code:    tool.RPCMissingCapability,
		Message: "this call needs a client with the " + dispatch.TasksExtension + " extension",
		Data:    []byte(`{"requiredCapabilities":{"extensions":{"` + dispatch.TasksExtension + `":{}}}}`),
	}
}
