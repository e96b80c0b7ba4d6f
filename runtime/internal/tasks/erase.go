package tasks

// This file ends and removes what a host does for a tenant that is being erased.

import (
	"context"
	"errors"
	"time"

	"github.com/meshlite/meshlite/store"
)

// TasksFor returns the ids of the tasks that a tenant has started here, or that were started on its behalf.
func (m *Manager) TasksFor(ctx context.Context, tenant string) (ids []string, err error) {
	for entry, err := range store.All(ctx, m.cfg.Store, recordPrefix) {
		if err != nil {
			return nil, err
		}
		var record Record
		_ = decodeEntry(entry, &record) // A damaged one is nobody's.
		if caller := record.Caller.toCaller(); caller.Principal().Tenant == tenant {
			ids = append(ids, record.ID)
		}
	}
	return ids, nil
}

// KeyRecordsFor returns where the store has the keyed calls that were made on a tenant's behalf.
// A call whose record is deleted while it runs stores no result.
func (m *Manager) KeyRecordsFor(ctx context.Context, tenant string) (keys []string, err error) {
	for entry, err := range store.All(ctx, m.cfg.Store, keyRecordPrefix) {
		if err != nil {
			return nil, err
		}
		var record keyRecord
		_ = decodeEntry(entry, &record) // A damaged one is nobody's.
		if record.Tenant == tenant {
			keys = append(keys, entry.Key)
		}
	}
	return keys, nil
}

// Erase cancels a task and ends its retention. Nobody sees it from then on, and the upkeep removes it.
func (m *Manager) Erase(ctx context.Context, id string) error {
	if err := m.tryCancel(ctx, id, nil); err != nil {
		// Its record must stay, to lead to the source that has the task.
		_, err = m.cfg.Store.Apply(ctx, cancelDuty(id, nil))
		return err
	}
	for {
		record, err := m.Load(ctx, id)
		if errors.Is(err, ErrGone) {
			return nil
		}
		if err != nil {
			return err
		}
		if record.Adopted != nil {
			record.Adopted.Unlimited = false
		}
		record.Expires = record.Created
		record.Parent = "" // The run that waited for it is being erased too.
		err = m.Save(ctx, record, store.Batch{Put: []store.Put{expiryEntry(taskExpiryPrefix, time.Now(), id)}})
		if !isConflict(err) {
			return err
		}
	}
}
