package tasks

import (
	"maps"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// lateWrite is how long after it seemed to fail a write may still reach the store.
const lateWrite = time.Minute

// An unrunClaim is a key's record that may be in the store, though its call did not run.
// Left there, it would pass for a call that was cut short.
type unrunClaim struct {
	id    string
	since time.Time
}

// noteUnrun has the upkeep remove the record. Past the bound, its key stays unknown, which is safe.
func (k *Keeper) noteUnrun(record *keyRecord) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.unrun) < k.Limits.Tasks {
		k.unrun[record.Claim] = unrunClaim{record.id, time.Now()}
	}
	select {
	case k.unrunAdded <- struct{}{}:
	default:
	}
}

func (k *Keeper) isUnrun(record *keyRecord) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, unrun := k.unrun[record.Claim]
	return unrun
}

// freeUnrun removes those records, so that other replicas and later runs find their keys free.
func (k *Keeper) freeUnrun() error {
	k.mu.Lock()
	claims := maps.Clone(k.unrun)
	k.mu.Unlock()
	for claim, unrun := range claims {
		record, err := k.loadKey(k.ctx, unrun.id)
		stored := err == nil && record.Claim == claim
		if stored {
			err = k.freeKey(k.ctx, record)
		}
		if code := tool.CodeOf(err); err != nil && code != tool.Conflict && code != tool.Protocol { // replaced, or damaged
			return err
		}
		if stored || time.Since(unrun.since) > lateWrite {
			k.mu.Lock()
			delete(k.unrun, claim)
			k.mu.Unlock()
		}
	}
	return nil
}
