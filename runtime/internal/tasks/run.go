package tasks

// This file is the task manager's side of runs: it makes, claims and ends their records.

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Runs executes the tasks that are runs. Package runs implements it.
type Runs interface {
	// Resume begins work on a run of a plugin that is due under dueKey, unless it has already.
	// It reports false if the plugin is absent or has no room, and calls LookAgain when that changes.
	Resume(plugin, id, dueKey string) bool
	// IsActive reports whether this incarnation works on a run.
	IsActive(id string) bool
	// Changed says that a run's record has been written by someone else.
	Changed(record *Record)
	// Progress returns the latest message of an active run, or nil.
	Progress(record *Record) *string
	// AddSignal counts a signal in the record, and adds its write to batch.
	AddSignal(ctx context.Context, record *Record, batch *store.Batch, name string, value []byte) error
	// Steps describes a run's steps, as a JSON array.
	Steps(ctx context.Context, record *Record) (json.RawMessage, error)
	// Strip adds to batch the write that has a finished run's log reduced to the list of its steps.
	Strip(record *Record, batch *store.Batch)
	// Discard adds to batch the write that has all of a run's own keys removed.
	Discard(record *Record, batch *store.Batch)
}

// A Run is the part of a record that only a run has.
type Run struct {
	Plugin string `json:"plugin"`
	// Generation counts the times that the run has continued with an empty log.
	Generation int `json:"generation,omitempty"`
	// Children are the tasks that the run waits for, which end with it.
	Children []string `json:"children,omitempty"`
}

// A Claim is an incarnation's hold on a run.
type Claim struct {
	Record *Record
	// Fence holds until the run is suspended, finished or taken over. Each write to its log carries it.
	Fence store.Condition
}

func newClaim(record *Record) *Claim {
	return &Claim{Record: record, Fence: store.Condition{Key: record.workKey(), Version: record.version}}
}

// RunID returns the id that the run for a plugin's call will have: that of the task whose worker
// makes the call, or else a new one.
func RunID(call *tool.Call) string {
	if w := workerOf(call); w != nil {
		return w.taskID
	}
	return rand.Text()
}

// workerOf returns the worker whose own call this is, or nil. A nested call is not detached.
func workerOf(call *tool.Call) *worker {
	w, _ := call.Back.(*worker)
	if !call.Route.Detached {
		return nil
	}
	return w
}

// CreateRun stores a plugin's call as a run, and returns its handle. With claim, this incarnation
// has the run. Otherwise it is due at once, and the Claim is nil.
func (m *Manager) CreateRun(ctx context.Context, id string, call *tool.Call, claim bool) (tool.Result, *Claim, error) {
	plugin := call.Route.Source
	if err := m.checkRoomToSuspend(ctx, plugin); err != nil {
		return tool.Result{}, nil, err
	}
	if workerOf(call) == nil { // A worker's task has been admitted already.
		saved, err := m.admitTask(ctx)
		if err != nil {
			return tool.Result{}, nil, err
		}
		defer saved()
	}
	m.noteOwnTask(id)
	makeRun := func(record *Record, batch *store.Batch) {
		record.Durable = true
		record.Run = &Run{Plugin: plugin}
		record.Incarnation = ""
		record.Deadline = time.Time{}
		batch.Put = append(batch.Put, newStoredRequest(call, record.Parent).put(id))
		if claim {
			m.assignHere(record, batch)
		} else {
			record.Suspend(batch, time.Now())
		}
	}

	var record *Record
	var err error
	if w := workerOf(call); w != nil {
		record, err = w.becomeRun(ctx, makeRun)
	} else {
		var batch store.Batch
		record = m.newRecord(call)
		record.ID = id
		makeRun(record, &batch)
		if call.Timeout > 0 && call.Route.Detached && call.Route.Hops == 0 {
			record.Deadline = record.Created.Add(call.Timeout)
		}
		err = m.Save(ctx, record, batch)
	}
	switch {
	case err != nil:
		return tool.Result{}, nil, err
	case claim:
		return record.handle(), newClaim(record), nil
	default:
		return record.handle(), nil, nil
	}
}

// becomeRun changes the worker's task into a run.
func (w *worker) becomeRun(ctx context.Context, makeRun func(*Record, *store.Batch)) (*Record, error) {
	var changed *Record
	err := w.updateRecord(ctx, func(record *Record, batch *store.Batch) {
		batch.Delete = append(batch.Delete, record.workKey())
		makeRun(record, batch)
		changed = record
	})
	if errors.Is(err, ErrGone) {
		w.becameRun = true // or it has ended; either way the worker is done
		return nil, tool.Errorf(tool.Cancelled, tool.NotRun, "the task was cancelled, or another replica took it over")
	}
	if err != nil {
		// The worker may try again, since a write that got through makes the task no longer its own.
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "the run could not be recorded: %w", err)
	}
	w.becameRun = true
	return changed, nil
}

// ClaimRun takes a run that is due under dueKey, or returns [ErrGone].
func (m *Manager) ClaimRun(ctx context.Context, id, dueKey string) (*Claim, error) {
	record, err := m.updateTask(ctx, id, func(record *Record, batch *store.Batch) error {
		if !record.suspended() || record.dueKey() != dueKey {
			return ErrGone
		}
		m.assignHere(record, batch)
		return nil
	})
	if err == nil {
		return newClaim(record), nil
	}
	if isDamaged(err) || errors.Is(err, ErrGone) && (record == nil || record.Finished()) {
		// The entry leads nowhere, and would be due for ever.
		_, err = m.cfg.Store.Apply(ctx, store.Batch{Delete: []string{dueKey}})
		return nil, cmp.Or(err, ErrGone)
	}
	return nil, err
}

// RenewFence returns a new fence for a run that this incarnation still has, or else [ErrGone].
// A write under the old one that seemed to fail can no longer get through.
func (m *Manager) RenewFence(ctx context.Context, id string) (store.Condition, error) {
	entry, err := m.cfg.Store.Get(ctx, activePrefix+id)
	if err != nil {
		return store.Condition{}, err
	}
	if string(entry.Value) != m.cfg.Incarnation {
		return store.Condition{}, ErrGone
	}
	version, err := m.cfg.Store.Apply(ctx, store.Batch{
		If:  []store.Condition{{Key: entry.Key, Version: entry.Version}},
		Put: []store.Put{{Key: entry.Key, Value: entry.Value}},
	})
	return store.Condition{Key: entry.Key, Version: version}, err
}

// Has reports whether this incarnation is the one that works on a task.
func (m *Manager) Has(record *Record) bool {
	return !record.Finished() && record.Incarnation == m.cfg.Incarnation
}

// LoadCall returns the call that a run serves.
func (m *Manager) LoadCall(ctx context.Context, record *Record) (*tool.Call, error) {
	entry, err := m.cfg.Store.Get(ctx, requestPrefix+record.ID)
	if err != nil {
		return nil, err
	}
	var request storedRequest
	if err := decodeEntry(entry, &request); err != nil {
		return nil, err
	}
	return request.toCall(record.Caller.toCaller()), nil
}

// updateRun changes a run that this incarnation has, in the given generation, along with the writes
// in extra. It tries for as long as that may help.
func (m *Manager) updateRun(id string, generation int, extra store.Batch, change func(*Record, *store.Batch)) (record *Record, err error) {
	err = m.retryWrite(id, func(ctx context.Context) (err error) {
		record, err = m.updateTask(ctx, id, func(record *Record, batch *store.Batch) error {
			if !m.Has(record) || record.Run.Generation != generation {
				return ErrGone
			}
			batch.Put = slices.Clone(extra.Put)
			batch.Delete = slices.Clone(extra.Delete)
			change(record, batch)
			return nil
		})
		return err
	})
	return record, err
}

// FinishRun stores how a run's call ended, along with the writes in extra.
func (m *Manager) FinishRun(run *Record, call *tool.Call, extra store.Batch, result tool.Result, callErr error) {
	if callErr == nil {
		result.JSON, callErr = m.dispatcher.RouteRunLinks(run.Caller.toCaller(), run.Run.Plugin, result.JSON)
	}
	result, callErr = m.checkResult(result, callErr)
	finish := func(record *Record, batch *store.Batch) { m.markEnded(record, batch, result, callErr) }
	_, err := m.updateRun(run.ID, run.Run.Generation, extra, finish)
	if isUnstorable(err) {
		callErr = unstorableError(err)
		_, err = m.updateRun(run.ID, run.Run.Generation, store.Batch{}, finish)
	}
	if err == nil {
		m.recordRun(run, call, result, callErr)
	}
}

// ContinueRun begins a run's next generation with a new call, along with the writes in extra.
// The run is suspended and due at once, so that one which continues for ever takes turns with others.
func (m *Manager) ContinueRun(run *Record, next *tool.Call, extra store.Batch) error {
	request := newStoredRequest(next, run.Parent)
	_, err := m.updateRun(run.ID, run.Run.Generation, extra, func(record *Record, batch *store.Batch) {
		batch.Put = append(batch.Put, request.put(run.ID))
		record.Run = &Run{Plugin: run.Run.Plugin, Generation: run.Run.Generation + 1}
		record.Status = Working
		record.Questions = nil
		record.Answers = nil
		record.Suspend(batch, time.Now())
	})
	return err
}

// recordRun reports a run that has ended to the journal and the metrics.
func (m *Manager) recordRun(record *Record, call *tool.Call, result tool.Result, err error) {
	m.dispatcher.RecordRun(dispatch.Record{
		Start:        record.Created,
		Duration:     time.Since(record.Created),
		Caller:       record.Caller.Identity,
		Tenant:       record.Caller.Tenant,
		OnBehalfOf:   record.Caller.OnBehalfOf,
		Address:      record.Address,
		Source:       record.Run.Plugin,
		RequestBytes: len(call.Arguments),
		Arguments:    call.Arguments,
		TraceParent:  call.Trace.Parent,
	}, result, err)
}

// addSignal stores a signal for a run, or for a task that is about to become one.
func (m *Manager) addSignal(ctx context.Context, record *Record, batch *store.Batch, name string, value []byte) error {
	if record.Adopted != nil {
		return errAdopted
	}
	if !record.Durable {
		return notARunError(record)
	}
	if to, _, _ := m.dispatcher.Locate(record.Address); record.Run == nil && !to.StartsRun {
		return errNotAdoptedYet
	}
	return m.runs.AddSignal(ctx, record, batch, name, value)
}

func notARunError(record *Record) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "task %s is not a run: %s is not a durable tool", record.ID, record.Address)
}
