package tasks

// This file bounds all of a manager's unfinished tasks together, as a tenant's quota does.

import (
	"context"
	"path"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// countMaxAge is how long a count of the unfinished tasks is relied on, where other replicas
	// may add to them, or where there are too many to count for each refusal.
	countMaxAge = time.Second
	// cheapCount is how many tasks may be counted for each refusal.
	cheapCount = 256
)

// A taskQuota admits tasks by an upper estimate of the unfinished ones: how many there were when they
// were counted, and all that this node has admitted since. So no write depends on a shared counter.
type taskQuota struct {
	limit atomic.Int64 // zero for none
	// unsaved counts the tasks that have been admitted, and may not be in the store yet.
	unsaved atomic.Int64

	counting chan struct{} // a lock on the fields below, full while it is held
	estimate int
	counted  time.Time
	// countedFor is the limit at the last count. Nothing is counted while there is none.
	countedFor int
	full       bool // the count itself was at the limit
}

// SetQuota bounds the unfinished tasks in the manager's store. Zero removes the bound.
func (m *Manager) SetQuota(tasks int) { m.quota.limit.Store(int64(tasks)) }

// admitTask counts one more task against the quota, or refuses it. Call saved once the task is in the
// store, or never will be.
func (m *Manager) admitTask(ctx context.Context) (saved func(), err error) {
	q := &m.quota
	limit := int(q.limit.Load())
	if limit == 0 {
		return func() {}, nil
	}
	select {
	case q.counting <- struct{}{}:
		defer func() { <-q.counting }()
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.NotRun)
	}

	mayHaveRoom := q.estimate >= limit && (!q.full || limit <= cheapCount)
	if mayHaveRoom || q.countedFor != limit || time.Since(q.counted) >= countMaxAge {
		unsaved := int(q.unsaved.Load())
		stored, err := CountUnfinished(ctx, m.cfg.Store)
		if err != nil {
			return nil, err
		}
		q.estimate = stored + unsaved
		q.full = stored >= limit
		q.counted = time.Now()
		q.countedFor = limit
	}
	if q.estimate >= limit {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "the tenant's quota of %d unfinished tasks is in use", limit)
	}
	q.estimate++
	q.unsaved.Add(1)
	return func() { q.unsaved.Add(-1) }, nil
}

// CountUnfinished counts the tasks in a store that are being worked on or are suspended.
func CountUnfinished(ctx context.Context, s store.Store) (int, error) {
	ids := map[string]struct{}{}
	// The lists of work are read twice, so that a task which is resumed meanwhile is not missed.
	for _, prefix := range []string{openPrefix, activePrefix, duePrefix, openPrefix, activePrefix} {
		for entry, err := range store.All(ctx, s, prefix) {
			if err != nil {
				return 0, err
			}
			if id := path.Base(entry.Key); entry.Key != reminder(id).Key {
				ids[id] = struct{}{}
			}
		}
	}
	return len(ids), nil
}
