package tasks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// earlyInputWait is how long a tool in an "after-input" mode may run without asking anything
// before its caller is given the task.
const earlyInputWait = time.Second

// newRecord returns the record of a new task for a call.
func (m *Manager) newRecord(call *tool.Call) *Record {
	now := time.Now().UTC()
	timeout := m.cfg.Limits.TaskTimeout
	// The timeout of a call from a peer is only the time that is left for returning the handle.
	if call.Timeout > 0 && call.Route.Hops == 0 {
		timeout = min(timeout, call.Timeout)
	}
	return &Record{
		ID:       rand.Text(),
		Caller:   newStoredCaller(&call.Caller),
		Address:  call.Route.Address,
		Status:   Working,
		Created:  now,
		Deadline: now.Add(timeout),
		Expires:  now.Add(timeout + m.cfg.Limits.Retention),
	}
}

// startTask stores a task, starts its worker, and returns its handle. In an "after-input" mode
// it first lets the tool ask the caller directly, and may return an input_required result instead.
func (m *Manager) startTask(ctx context.Context, call *tool.Call, target dispatch.TaskTarget) (tool.Result, error) {
	start := durable.StartFrom(ctx)
	record := m.newRecord(call)
	record.Durable = target.Durable
	record.Parent = start.Parent
	if start.ID == "" {
		return m.createTask(ctx, call, target.Mode, record, start.At)
	}

	// One caller at a time on this node tries an id, and the store decides between replicas.
	unlock, err := m.lockKey(ctx, start.ID)
	if err != nil {
		return tool.Result{}, err
	}
	defer unlock()
	record.ID = start.ID
	existing, err := m.Load(ctx, start.ID)
	if errors.Is(err, ErrGone) {
		var handle tool.Result
		handle, err = m.createTask(ctx, call, target.Mode, record, start.At)
		if !isConflict(err) {
			return handle, err
		}
		existing, err = m.Load(ctx, start.ID)
	}
	if err != nil {
		return tool.Result{}, err
	}
	return existing.handle(), nil
}

// createTask is startTask for a record that is not in the store yet.
func (m *Manager) createTask(ctx context.Context, call *tool.Call, mode tool.TaskMode, record *Record, at time.Time) (tool.Result, error) {
	saved, err := m.admitTask(ctx)
	if err != nil {
		return tool.Result{}, err
	}
	saved = sync.OnceFunc(saved)
	defer saved()
	request := newStoredRequest(call, record.Parent)
	batch := store.Batch{Put: []store.Put{request.put(record.ID)}}
	if delay := time.Until(at); delay > 0 {
		record.Deadline = record.Deadline.Add(delay)
		record.Expires = record.Expires.Add(delay)
		record.Message = "starts at " + at.UTC().Format(time.RFC3339)
		if err := m.checkRoomToSuspend(ctx, ordinaryQueue); err != nil {
			return tool.Result{}, err
		}
		record.Suspend(&batch, at)
		m.noteOwnTask(record.ID)
		err := m.Save(ctx, record, batch)
		return record.handle(), err
	}

	const bounded = true
	w, err := m.addWorker(record, bounded)
	if err != nil {
		return tool.Result{}, err
	}
	m.assignHere(record, &batch)
	if err := m.Save(ctx, record, batch); err != nil {
		w.release()
		return tool.Result{}, err
	}
	saved()

	work := request.toCall(call.Caller)
	work.Caller.Capabilities = record.Caller.Capabilities
	work.Caller.OnBehalfOf = record.Caller.OnBehalfOf
	work.Caller.LogLevel = ""
	afterInput := mode == tool.TaskOptionalAfterInput || mode == tool.TaskRequiredAfterInput
	if !afterInput || call.Route.Detached {
		go w.run(work)
		return record.handle(), nil
	}

	w.early = newEarlyInput()
	defer close(w.early.closed)
	go w.run(work)
	return w.relayEarlyInput(ctx, call, record)
}

// assignHere makes this incarnation the one that works on a task.
func (m *Manager) assignHere(record *Record, batch *store.Batch) {
	if record.suspended() {
		batch.Delete = append(batch.Delete, record.dueKey())
		record.Due = time.Time{}
		record.Message = ""
	}
	record.Incarnation = m.cfg.Incarnation
	batch.Put = append(batch.Put, store.Put{Key: record.workKey(), Value: []byte(m.cfg.Incarnation)})
}

// earlyInput carries a tool's requests for input to the call that is making its task, for as
// long as that call has not returned.
type earlyInput struct {
	questions     chan earlyQuestion // what the tool asks while it runs
	inputRequired chan tool.Result   // the result of a first round that ends by asking
	closed        chan struct{}      // closed when the call that is making the task returns
}

type earlyQuestion struct {
	method tool.Method
	params json.RawMessage
	reply  func(answer json.RawMessage, err error)
}

func newEarlyInput() *earlyInput {
	return &earlyInput{
		questions:     make(chan earlyQuestion),
		inputRequired: make(chan tool.Result),
		closed:        make(chan struct{}),
	}
}

// relayEarlyInput passes the tool's questions to call's caller, and returns the task's handle once
// the tool has ended or asked nothing for earlyInputWait. If the tool's first round ends by
// asking, it returns that result and the task is deleted, since the caller will call again.
func (w *worker) relayEarlyInput(ctx context.Context, call *tool.Call, record *Record) (tool.Result, error) {
	for {
		select {
		case question := <-w.early.questions:
			answer, err := call.Ask(ctx, question.method, question.params)
			question.reply(answer, err)
		case result := <-w.early.inputRequired:
			select {
			case <-w.ctx.Done(): // the worker has deleted the task
			case <-ctx.Done():
			}
			return result, nil
		case <-w.ctx.Done():
			return record.handle(), nil
		case <-time.After(earlyInputWait):
			return record.handle(), nil
		case <-ctx.Done():
			// Nobody has the task's id, so nobody else could cancel it.
			w.manager.spawn(func() { _ = w.manager.cancelTask(w.manager.ctx, w.taskID) })
			return tool.Result{}, tool.Interrupted(ctx, tool.Unknown)
		}
	}
}
