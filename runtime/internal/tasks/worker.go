package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// SourceWait is how long a task waits for a source that is down, or not there yet.
const SourceWait = 30 * time.Second

// errReturnedToCaller ends a task whose first round went back to the call that was making it.
var errReturnedToCaller = errors.New("the round went back to the caller")

// A worker does this node's work on one task. It is also the [tool.Back] of the task's call.
type worker struct {
	manager *Manager
	taskID  string
	ctx     context.Context // ends at the task's deadline, on cancellation, and on release
	cancel  context.CancelFunc
	early   *earlyInput // nil unless the tool may ask before its caller has the task

	startRecorded  bool       // this worker has set Record.Started
	startedEarlier bool       // Record.Started was set when this worker took the task over
	rounds         int        // begun so far
	becameRun      bool       // a plugin of this node has made the task a run
	route          tool.Route // where the latest attempt went

	progress atomic.Pointer[string] // the latest message, or nil
	replaced atomic.Bool            // the task was taken away, and has come back to a new worker

	openQuestions map[string]chan json.RawMessage // by key; guarded by manager.mu
}

// addWorker counts a task as running on this node, unless it is bounded and there is no room.
// The caller must run or release the worker.
func (m *Manager) addWorker(record *Record, bounded bool) (*worker, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
	}
	if bounded && !m.cfg.Slots.HasRoom(len(m.workers)) {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "the tenant has %d running tasks, its share of the node's limit (limits.tasks)", len(m.workers))
	}
	if bounded && len(m.workers) >= m.cfg.Limits.Tasks {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "the node has %d unfinished tasks, its limit (limits.tasks)", len(m.workers))
	}
	w := &worker{manager: m, taskID: record.ID, openQuestions: map[string]chan json.RawMessage{}}
	w.ctx, w.cancel = context.WithDeadline(m.ctx, record.Deadline)
	if m.workers[w.taskID] == nil {
		m.cfg.Slots.Add(1)
	}
	m.workers[w.taskID] = w
	m.goroutines.Add(1)
	return w, nil
}

// isFull reports whether addWorker would refuse a new task.
func (m *Manager) isFull() bool {
	running := m.Running()
	return running >= m.cfg.Limits.Tasks || !m.cfg.Slots.HasRoom(running)
}

func (m *Manager) hasWorker(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.workers[id] != nil
}

// release undoes addWorker.
func (w *worker) release() {
	m := w.manager
	m.mu.Lock()
	if m.workers[w.taskID] == w {
		delete(m.workers, w.taskID)
		m.cfg.Slots.Add(-1)
	}
	m.mu.Unlock()
	w.cancel()
	m.goroutines.Done()
}

// updateRecord changes the task's record, or returns ErrGone if the task is no longer this worker's.
func (w *worker) updateRecord(ctx context.Context, change func(*Record, *store.Batch)) error {
	_, err := w.manager.updateTask(ctx, w.taskID, func(record *Record, batch *store.Batch) error {
		if record.Incarnation != w.manager.cfg.Incarnation || w.replaced.Load() || record.Run != nil {
			return ErrGone
		}
		change(record, batch)
		return nil
	})
	return err
}

// run makes the task's call, stores how it ended, and releases the worker.
func (w *worker) run(call *tool.Call) {
	defer w.release()
	dispatcher := w.manager.dispatcher
	call.Back = w
	call.WantProgress = true
	result, err := dispatcher.CallAllRoundsWith(w.ctx, call, w.serveRound)
	if failure, ok := errors.AsType[*tool.Error](err); ok && w.startedEarlier {
		failure.Outcome = tool.Unknown
	}

	code := tool.CodeOf(err)
	interrupted := code == tool.Unavailable || code == tool.Overloaded || code == tool.Cancelled
	switch {
	case errors.Is(err, errReturnedToCaller):
		w.deleteTask()
	case w.becameRun:
		// Package runs works on the task from here on.
	case err == nil && result.Type == tool.Task:
		if adopted, err := newAdoptedTask(w.route, result); err == nil {
			w.adopt(adopted)
		} else {
			w.storeResult(tool.Result{}, err)
		}
	case interrupted && dispatcher.Draining():
		// The task stays open. The incarnation that takes it over runs it, or fails it.
	default:
		w.storeResult(result, err)
	}
}

// serveRound makes one round of the task's call, and tries again while the tool has not run.
// It waits for a busy source until the task's deadline, and for one that is down for SourceWait.
func (w *worker) serveRound(ctx context.Context, call *tool.Call) (tool.Result, error) {
	dispatcher := w.manager.dispatcher
	w.rounds++
	var downSince time.Time
	delays := backoff.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		attempt := *call
		result, err := dispatcher.CallForTask(ctx, &attempt, w.recordStart)
		w.route = attempt.Route
		if result.Type == tool.InputRequired && w.early != nil && w.rounds == 1 {
			select {
			case w.early.inputRequired <- result:
				return tool.Result{}, errReturnedToCaller
			case <-w.early.closed:
			}
		}
		failure, _ := errors.AsType[*tool.Error](err)
		if failure == nil || failure.Outcome != tool.NotRun {
			return result, err
		}
		w.undoRecordStart(ctx)

		switch failure.Code {
		case tool.Overloaded:
			downSince = time.Time{}
		case tool.Unavailable:
			if downSince.IsZero() {
				downSince = time.Now()
			}
			if time.Since(downSince) >= SourceWait {
				return result, err
			}
		default:
			return result, err
		}
		if dispatcher.Draining() {
			return result, err
		}
		w.progress.Store(new("waiting: " + failure.Message))
		if !backoff.Sleep(ctx, max(delays.Next(), failure.RetryAfter)) {
			return result, err
		}
	}
}

// recordStart stores that the tool may have run. The dispatcher calls it just before the tool can.
func (w *worker) recordStart(_ *tool.Call, to dispatch.Destination) error {
	// A local run begins with one write to this record, which cannot happen twice.
	startsLocalRun := to.StartsRun
	if w.startRecorded || startsLocalRun {
		return nil
	}
	if w.manager.dispatcher.Draining() {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
	}
	err := w.updateRecord(w.ctx, func(record *Record, _ *store.Batch) { record.Started = true })
	if errors.Is(err, ErrGone) {
		return tool.Errorf(tool.Cancelled, tool.NotRun, "the task was cancelled, or another replica took it over")
	}
	if err != nil {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the start of the task could not be recorded: %w", err)
	}
	w.startRecorded = true
	w.progress.Store(nil)
	return nil
}

// undoRecordStart clears Record.Started after an attempt that did not run, unless the tool may
// have run in an earlier round or incarnation.
func (w *worker) undoRecordStart(ctx context.Context) {
	if !w.startRecorded || w.rounds != 1 || w.startedEarlier {
		return
	}
	// After an error the write may still have happened, so the next attempt records its start either way.
	_ = w.updateRecord(ctx, func(record *Record, _ *store.Batch) { record.Started = false })
	w.startRecorded = false
}

// storeResult stores how the task ended. Since a result that was produced must not be lost, it
// tries until that works or the manager closes.
func (w *worker) storeResult(result tool.Result, callErr error) {
	m := w.manager
	result, callErr = m.checkResult(result, callErr)
	err := w.persist(func(record *Record, batch *store.Batch) { m.markEnded(record, batch, result, callErr) })
	if isUnstorable(err) {
		_ = w.persist(func(record *Record, batch *store.Batch) { m.markFailed(record, batch, unstorableError(err)) }) // This one is small.
	}
}

// checkResult turns a result that is not valid into an error.
func (m *Manager) checkResult(result tool.Result, callErr error) (tool.Result, error) {
	if callErr != nil {
		return tool.Result{}, callErr
	}
	result, err := rawjson.Result(result.JSON, m.cfg.Limits.Nesting)
	if err != nil {
		return tool.Result{}, tool.Errorf(tool.Protocol, tool.Unknown, "the tool's result: %w", err)
	}
	return result, nil
}

func unstorableError(err error) error {
	return tool.Errorf(tool.CodeOf(err), tool.Unknown, "the task ended, but the store cannot hold its result: %w", err)
}

// persist is updateRecord for the task's last change.
func (w *worker) persist(change func(*Record, *store.Batch)) error {
	return w.manager.retryWrite(w.taskID, func(ctx context.Context) error { return w.updateRecord(ctx, change) })
}

// retryWrite tries the write that ends a task until it works, cannot work, or the manager closes.
func (m *Manager) retryWrite(id string, write func(context.Context) error) error {
	delays := backoff.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second}
	for {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), storeTimeout)
		err := write(ctx)
		cancel()
		if err == nil || errors.Is(err, ErrGone) || isUnstorable(err) {
			return err
		}
		m.cfg.Log.Error("the end of a task could not be stored", "task", id, "error", err)
		if !delays.Wait(m.ctx) {
			return err
		}
	}
}

// deleteTask removes a task whose id no caller has been given.
func (w *worker) deleteTask() {
	m := w.manager
	keys := []string{recordPrefix + w.taskID, requestPrefix + w.taskID, openPrefix + w.taskID}
	if _, err := m.cfg.Store.Apply(m.ctx, store.Batch{Delete: keys}); err != nil {
		m.cfg.Log.Warn("an unused task could not be removed", "task", w.taskID, "error", err)
	}
}

// Notify implements [tool.Back]. It keeps the latest progress, which shows as the task's status message.
func (w *worker) Notify(method tool.Method, params json.RawMessage) {
	w.manager.Notify(w.taskID, method, params)
	if message := ProgressText(method, params); message != "" {
		w.progress.Store(&message)
	}
}
