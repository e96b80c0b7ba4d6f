package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// PollInterval is how often a client is asked to look at a task.
const PollInterval = 500 * time.Millisecond

// FailureKey is where, in the data of a failed task's error, a failure of the mesh is described.
const FailureKey = "meshlite/error"

// StepsKey asks for the steps of a run, in the _meta of tasks/get. The result has them under that key.
const StepsKey = "meshlite/steps"

// maxIDLength bounds how much of a caller's task id is looked up. Real ids are shorter.
const maxIDLength = 64

// ServeTaskMethod implements [dispatch.TaskManager]. It is Serve for a caller that must have
// declared the tasks extension, unless it is the embedding program.
func (m *Manager) ServeTaskMethod(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if call.Caller.Identity != tool.Program && !acceptsTasks(&call.Caller) {
		return tool.Result{}, missingExtensionError()
	}
	const strict = false
	return m.serve(ctx, call, strict)
}

// Serve answers tasks/get, tasks/update and tasks/cancel for the node's own API, to which an
// answer under an unknown key is an error.
func (m *Manager) Serve(ctx context.Context, call *tool.Call) (tool.Result, error) {
	const strict = true
	return m.serve(ctx, call, strict)
}

func (m *Manager) serve(ctx context.Context, call *tool.Call, strict bool) (tool.Result, error) {
	record, err := m.Find(ctx, &call.Caller, call.Name)
	if err != nil {
		return tool.Result{}, err
	}
	call.Route.Address = record.Address
	switch {
	case record.Adopted != nil && call.Method == tool.UpdateTask && strict:
		err = m.checkAdoptedKeys(ctx, record, call)
		if err == nil {
			return m.forwardToSource(ctx, record, call)
		}
	case record.Adopted != nil:
		return m.forwardToSource(ctx, record, call)
	case call.Method == tool.GetTask:
		return m.getResult(ctx, record, rawjson.Get(call.Meta, StepsKey) != nil)
	case call.Method == tool.UpdateTask:
		err = m.storeResponses(ctx, record.ID, call.InputResponses, strict)
	default:
		err = m.cancelTask(ctx, record.ID)
	}
	if errors.Is(err, errNotAdoptedYet) {
		err = m.awaitAdoption(ctx, record)
		if err == nil {
			return m.serve(ctx, call, strict)
		}
	}
	if errors.Is(err, errAdopted) {
		return m.serve(ctx, call, strict)
	}
	return tool.Result{JSON: []byte(`{"resultType":"complete"}`)}, err
}

// Find returns a task that caller may see. Any other is unknown.
func (m *Manager) Find(ctx context.Context, caller *tool.Caller, id string) (*Record, error) {
	record, err := m.Load(ctx, id[:min(len(id), maxIDLength)])
	hidden := err == nil && !m.isVisible(caller, record)
	if hidden || errors.Is(err, ErrGone) {
		return nil, tool.Errorf(tool.NotFound, tool.NotRun, "unknown task %.64q", id)
	}
	return record, err
}

// List returns the tasks that caller may see and match accepts, the newest first. It returns no
// more than limit of them, unless that is zero.
func (m *Manager) List(ctx context.Context, caller *tool.Caller, match func(*Record) bool, limit int) ([]*Record, error) {
	var records []*Record
	keepNewest := func() {
		slices.SortFunc(records, func(a, b *Record) int { return b.Created.Compare(a.Created) })
		if limit > 0 && len(records) > limit {
			records = records[:limit]
		}
	}
	for entry, err := range store.All(ctx, m.cfg.Store, recordPrefix) {
		if err != nil {
			return nil, err
		}
		record := &Record{}
		if err := decodeEntry(entry, record); err != nil {
			return nil, err
		}
		if match(record) && m.isVisible(caller, record) {
			records = append(records, record)
		}
		if limit > 0 && len(records)/2 > limit {
			keepNewest()
		}
	}
	keepNewest()
	return records, nil
}

// Watch signals when a task's record may have changed.
func (m *Manager) Watch(ctx context.Context, id string) <-chan struct{} {
	return m.cfg.Store.Watch(ctx, recordPrefix+id)
}

// isVisible reports whether caller may see a task. The embedding program sees all that have not
// expired, and another caller sees its own while it may still use the tool.
func (m *Manager) isVisible(caller *tool.Caller, record *Record) bool {
	creator := record.Caller.toCaller()
	// This is wider than Caller.Owner for a plugin, which may signal for one user what it started for another.
	owns := caller.Identity == tool.Program || caller.Identity == creator.Identity && caller.Origin == creator.Origin
	// A plugin sees its own runs, so that one of its tools can signal another.
	isItsPlugin := record.Run != nil && string(caller.Identity) == "plugin:"+record.Run.Plugin
	return !record.expired() && (isItsPlugin || owns && m.dispatcher.Allows(caller, record.Address))
}

// cancelTask cancels a task. One that has finished stays as it is.
func (m *Manager) cancelTask(ctx context.Context, id string) error {
	record, err := m.updateAndNotify(ctx, id, func(record *Record, batch *store.Batch) error {
		if record.Adopted != nil {
			return errAdopted
		}
		m.markFinished(record, batch, Cancelled)
		return nil
	})
	if errors.Is(err, ErrGone) {
		return nil
	}
	if err == nil && record.Run != nil {
		m.recordRun(record, &tool.Call{}, tool.Result{}, cancelledError(id))
	}
	return err
}

func cancelledError(id string) error {
	return tool.Errorf(tool.Cancelled, tool.Unknown, "task %s was cancelled", id)
}

// getResult returns the result of tasks/get for a task that is not adopted.
func (m *Manager) getResult(ctx context.Context, record *Record, withSteps bool) (tool.Result, error) {
	if message := m.latestProgress(record); message != nil && !record.Finished() {
		record.Message = *message
	}
	task := record.mcpTask("complete")
	switch record.Status {
	case InputRequired:
		questions, _ := json.Marshal(record.Questions) // they were read from JSON
		task.Add("inputRequests", questions)
	case Completed:
		result, err := m.cfg.Store.Get(ctx, resultPrefix+record.ID)
		if err != nil {
			return tool.Result{}, err
		}
		task.Add("result", result.Value)
	case Failed:
		encoded, _ := record.mcpError().MarshalJSON() // it was read from JSON
		task.Add("error", encoded)
	}
	if withSteps && record.Durable {
		steps, err := m.runs.Steps(ctx, record)
		if err != nil {
			return tool.Result{}, err
		}
		task.Add(StepsKey, steps)
	}
	return tool.Result{JSON: task.Bytes()}, nil
}

// latestProgress returns a task's progress message, or nil. Progress is not stored, so only the
// node that has the worker knows it.
func (m *Manager) latestProgress(record *Record) *string {
	if record.Run != nil {
		return m.runs.Progress(record)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.workers[record.ID]; w != nil {
		return w.progress.Load()
	}
	return nil
}

// handle returns the result of the call that made the task.
func (r *Record) handle() tool.Result {
	return tool.Result{JSON: r.mcpTask("task").Bytes(), Type: tool.Task}
}

// mcpTask returns a result with the members of MCP's Task.
func (r *Record) mcpTask(resultType string) rawjson.Object {
	const timeLayout = "2006-01-02T15:04:05.000Z07:00"
	var task rawjson.Object
	task.AddString("resultType", resultType)
	task.AddString("taskId", r.ID)
	task.AddString("status", r.Status)
	if r.Message != "" {
		task.AddString("statusMessage", r.Message)
	}
	task.AddString("createdAt", r.Created.Format(timeLayout))
	task.AddString("lastUpdatedAt", r.Updated.Format(timeLayout))
	if r.Durable && !r.Finished() {
		task.Add("ttlMs", []byte("null")) // A run may wait for any time.
	} else {
		task.Add("ttlMs", strconv.AppendInt(nil, r.Expires.Sub(r.Created).Milliseconds(), 10))
	}
	task.Add("pollIntervalMs", strconv.AppendInt(nil, PollInterval.Milliseconds(), 10))
	return task
}

// mcpError returns a failed task's error in the form of JSON-RPC.
func (r *Record) mcpError() *tool.RPCError {
	if r.RPCError != nil {
		return r.RPCError
	}
	data, _ := json.Marshal(map[string]*tool.Error{FailureKey: r.Failure}) // it was read from JSON
	return &tool.RPCError{Code: tool.RPCInternal, Message: r.Message, Data: data}
}
