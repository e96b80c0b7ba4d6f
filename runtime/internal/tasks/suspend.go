package tasks

// A task that only waits is suspended: no incarnation has it, and it takes no memory. It is listed
// in a queue in the store, by the time at which it is due. Whichever replica has room resumes it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// ordinaryQueue has reminders, and the tasks that are to start later. A run is in the queue named
// after its plugin, whose name cannot be this.
const ordinaryQueue = "*"

// Never is when a task is due that only an answer, a signal or another task can wake.
var Never = time.UnixMilli(1 << 47).UTC()

// maxResumeWait bounds the wait for the next task that is due. A timer does not count the time
// for which a machine sleeps, and does not follow a clock that is set.
const maxResumeWait = 15 * time.Second

func (r *Record) suspended() bool { return !r.Due.IsZero() }

// dueKey returns task/due/QUEUE/TIME/ID.
func (r *Record) dueKey() string {
	queue := ordinaryQueue
	if r.Run != nil {
		queue = r.Run.Plugin
	}
	return fmt.Sprintf("%s%s/%016x/%s", duePrefix, queue, r.Due.UnixMilli(), r.ID)
}

// Suspend takes a task from its incarnation, if it has one, and makes it due at a time.
func (r *Record) Suspend(batch *store.Batch, due time.Time) {
	var previous string
	if r.Incarnation != "" || r.suspended() {
		previous = r.workKey()
	}
	if due.After(time.Now()) {
		due = due.Add(time.Millisecond) // The key has whole milliseconds, and must not be early.
	}
	r.Incarnation = ""
	r.Due = time.UnixMilli(min(due.UnixMilli(), Never.UnixMilli())).UTC()
	if previous != "" && previous != r.dueKey() {
		batch.Delete = append(batch.Delete, previous)
	}
	batch.Put = append(batch.Put, store.Put{Key: r.dueKey()})
}

// reminder returns the write that has a run looked at because of another task: one that it waits
// for has changed, or it has finished and must cancel those.
func reminder(id string) store.Put {
	return store.Put{Key: fmt.Sprintf("%s%s/%016x/%s", duePrefix, ordinaryQueue, 0, id)}
}

// LookAgain has the suspended tasks looked at, since there is room for one that there was not.
func (m *Manager) LookAgain() {
	select {
	case m.lookAgain <- struct{}{}:
	default:
	}
}

// resumeLoop resumes the tasks that are due, until Close.
func (m *Manager) resumeLoop() {
	changed := m.cfg.Store.Watch(m.ctx, duePrefix)
	for {
		wait, err := m.resumeDue()
		if err != nil && m.ctx.Err() == nil {
			m.cfg.Log.Warn("waiting tasks could not be resumed, and will be tried again", "error", err)
			wait = upkeepRetry
		}
		select {
		case <-changed:
		case <-m.lookAgain:
		case <-time.After(wait):
		case <-m.ctx.Done():
			return
		}
	}
}

// resumeDue goes through the queues, and reads of each only as much as it can resume. It returns
// how long it is until the next task is due.
func (m *Manager) resumeDue() (wait time.Duration, lastErr error) {
	const pageLength = 32
	next := time.Now().Add(maxResumeWait)
	after := ""
	for !m.dispatcher.Draining() {
		page, err := m.cfg.Store.Scan(m.ctx, duePrefix, after, pageLength)
		if err != nil {
			return 0, err
		}
		for _, entry := range page {
			if entry.Key <= after {
				continue // The rest of its queue is being skipped.
			}
			queue, due := parseDueKey(entry.Key)
			goOn := !due.After(time.Now())
			if goOn {
				goOn, err = m.resume(queue, entry)
				lastErr = cmp.Or(err, lastErr)
			} else if due.Before(next) {
				next = due
			}
			after = entry.Key
			if !goOn {
				after = duePrefix + queue + "/\xff"
			}
		}
		if len(page) < pageLength {
			break
		}
	}
	return time.Until(next), lastErr
}

func parseDueKey(key string) (queue string, due time.Time) {
	queue, rest, _ := strings.Cut(strings.TrimPrefix(key, duePrefix), "/")
	return queue, parseTime(rest)
}

// parseTime reads the end of a key, TIME/ID. A damaged key is due, and is then removed.
func parseTime(timeAndID string) time.Time {
	milliseconds, _ := strconv.ParseInt(path.Dir(timeAndID), 16, 64)
	return time.UnixMilli(milliseconds)
}

// resume acts on an entry that is due. It reports false if the rest of its queue must wait.
func (m *Manager) resume(queue string, entry store.Entry) (goOn bool, err error) {
	id := path.Base(entry.Key)
	if !m.mayResume(id) {
		return true, nil
	}
	if queue != ordinaryQueue {
		return m.runs.Resume(queue, id, entry.Key), nil
	}

	record, err := m.Load(m.ctx, id)
	switch {
	case errors.Is(err, ErrGone) || isDamaged(err):
		err = nil
	case err != nil:
		return false, err
	case record.Run != nil && record.Finished():
		err = m.oweChildren(record.Run)
	case record.Run != nil:
		_, err = m.updateAndNotify(m.ctx, id, func(*Record, *store.Batch) error { return nil })
	case record.suspended() && m.isFull():
		time.AfterFunc(time.Second, m.LookAgain)
		return false, nil
	case record.suspended():
		err = m.takeOver(id, "")
	}
	if err == nil || errors.Is(err, ErrGone) {
		err = m.deleteIfUnchanged(m.ctx, entry.Key, entry.Version)
	}
	if isConflict(err) {
		err = nil // It is gone, or it has been written again and will be seen again.
	}
	return true, err
}

func (m *Manager) mayResume(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ownTasks == nil || m.ownTasks[id]
}

func (m *Manager) noteOwnTask(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ownTasks != nil {
		m.ownTasks[id] = true
	}
}

// A suspendedCount is an upper estimate of the length of a queue: what it held when it was
// counted, and all the tasks that this node has made for it since.
type suspendedCount struct {
	counting chan struct{} // a lock, full while it is held
	tasks    int
	counted  time.Time
	full     bool // the queue itself was at the limit then
}

// checkRoomToSuspend counts one more task for a queue, or refuses it. The queue itself is read only
// at first and when the estimate reaches the limit, so that no write depends on a shared counter.
func (m *Manager) checkRoomToSuspend(ctx context.Context, queue string) error {
	const recountInterval = time.Second
	m.mu.Lock()
	if m.suspended[queue] == nil {
		m.suspended[queue] = &suspendedCount{counting: make(chan struct{}, 1)}
	}
	count := m.suspended[queue]
	m.mu.Unlock()
	select {
	case count.counting <- struct{}{}:
		defer func() { <-count.counting }()
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}

	limit := m.cfg.Limits.WaitingTasks
	if count.counted.IsZero() || count.tasks >= limit && (!count.full || time.Since(count.counted) >= recountInterval) {
		tasks := 0
		for _, err := range store.All(ctx, m.cfg.Store, duePrefix+queue+"/") {
			if err != nil {
				return err
			}
			tasks++
		}
		count.tasks = tasks
		count.full = tasks >= limit
		count.counted = time.Now()
	}
	if count.tasks >= limit {
		return tool.Errorf(tool.Overloaded, tool.NotRun, "%d tasks are waiting already, which is the limit (limits.waitingTasks)", count.tasks)
	}
	count.tasks++
	return nil
}
