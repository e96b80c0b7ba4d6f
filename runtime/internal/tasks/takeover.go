package tasks

import (
	"errors"
	"path"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// takeOverAbandoned takes over each unfinished task that nobody works on: those of incarnations
// that have ended, and those of this one whose write seemed to fail but got through.
func (m *Manager) takeOverAbandoned() error {
	tasksErr := m.forEachAbandoned(openPrefix, m.hasWorker, m.takeOver)
	if m.runs == nil {
		return tasksErr
	}
	return errors.Join(tasksErr, m.forEachAbandoned(activePrefix, m.runs.IsActive, m.suspendAbandonedRun))
}

// forEachAbandoned calls take for the abandoned tasks that are listed under prefix. It goes on
// after it fails to take one, and returns the last such error.
func (m *Manager) forEachAbandoned(prefix string, worksHere func(id string) bool, take func(id, previous string) error) error {
	var lastErr error
	alive := map[string]bool{m.cfg.Incarnation: true}
	for open, err := range store.All(m.ctx, m.cfg.Store, prefix) {
		if err != nil {
			return err
		}
		if m.dispatcher.Draining() {
			return nil
		}
		id := path.Base(open.Key)
		incarnation := string(open.Value)
		if _, known := alive[incarnation]; !known {
			alive[incarnation], err = m.cfg.Alive(m.ctx, incarnation)
			if err != nil {
				return err
			}
		}
		oursWithoutWorker := incarnation == m.cfg.Incarnation && !worksHere(id)
		if alive[incarnation] && !oursWithoutWorker {
			continue
		}
		if err := take(id, incarnation); err != nil && !errors.Is(err, ErrGone) {
			lastErr = err
		}
	}
	return lastErr
}

// suspendAbandonedRun makes a run due now, for any replica that has its plugin.
func (m *Manager) suspendAbandonedRun(id, previous string) error {
	_, err := m.updateTask(m.ctx, id, func(record *Record, batch *store.Batch) error {
		resumedMeanwhile := previous == m.cfg.Incarnation && m.runs.IsActive(id)
		if record.Incarnation != previous || resumedMeanwhile {
			return ErrGone
		}
		batch.Delete = append(batch.Delete, noticeKey(previous, id))
		record.Suspend(batch, time.Now())
		return nil
	})
	return err
}

// takeOver moves a task from the previous incarnation to this one, and starts a worker for it.
// previous is empty for a task that was to start later.
// If the previous one was only paused, the changed record makes its later writes fail.
func (m *Manager) takeOver(id, previous string) error {
	// The request is read first, so that an outage of the store delays the task and does not fail it.
	request, err := m.cfg.Store.Get(m.ctx, requestPrefix+id)
	if err != nil {
		return err
	}
	record, err := m.updateTask(m.ctx, id, func(record *Record, batch *store.Batch) error {
		if record.Incarnation != previous || record.Run != nil || record.Adopted != nil {
			return ErrGone
		}
		m.dropStaleWorker(id)
		m.assignHere(record, batch)
		record.Status = Working
		record.Questions = nil
		record.Answers = nil
		batch.Delete = append(batch.Delete, noticeKey(previous, id))
		return nil
	})
	if err != nil {
		return err
	}
	// The task has been accepted already, so limits.tasks does not apply.
	const bounded = false
	w, err := m.addWorker(record, bounded)
	if err != nil {
		return err
	}
	w.startedEarlier = record.Started
	go w.runTakenOver(record, request)
	return nil
}

// dropStaleWorker ends a worker that a task may still have here from before it was taken away.
// Once the record names this incarnation again, that worker's writes would be accepted.
func (m *Manager) dropStaleWorker(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.workers[id]; w != nil {
		w.replaced.Store(true)
		w.cancel()
		delete(m.workers, id)
	}
}

// runTakenOver runs a task that was taken over, or fails it if its call may not be made.
func (w *worker) runTakenOver(record *Record, request store.Entry) {
	call, err := w.restoreCall(record, request)
	if err == nil {
		w.run(call)
		return
	}
	defer w.release()
	if w.manager.ctx.Err() == nil {
		w.storeResult(tool.Result{}, err)
	}
}

// restoreCall returns the call of a task that was taken over. It returns an error if the tool
// may have run already, and is not safe to run twice.
func (w *worker) restoreCall(record *Record, entry store.Entry) (*tool.Call, error) {
	w.awaitTool(record)
	if w.startedEarlier && !w.manager.dispatcher.SafeToRepeat(record.Address) {
		return nil, tool.Errorf(tool.Crashed, tool.Unknown, "the node stopped while %s was running, and no retry pattern says that it is safe to run again", record.Address)
	}
	var request storedRequest
	if err := decodeEntry(entry, &request); err != nil {
		return nil, err
	}
	return request.toCall(record.Caller.toCaller()), nil
}

// awaitTool waits up to SourceWait for a task's tool to be listed for its caller. On a node that has
// just started, the source may be starting, its peer dialling, or the program about to add it or
// to set the access rules.
func (w *worker) awaitTool(record *Record) {
	dispatcher := w.manager.dispatcher
	caller := record.Caller.toCaller()
	timeout := time.After(SourceWait)
	for {
		changed := dispatcher.Changed() // before the look-up, so that no change is missed
		if _, address, found := dispatcher.Locate(record.Address); found && dispatcher.Allows(&caller, address) {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-w.ctx.Done():
			return
		}
	}
}
