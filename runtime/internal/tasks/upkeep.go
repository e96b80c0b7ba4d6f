package tasks

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	upkeepEvery = 30 * time.Second
	// storeTime bounds a write that must go on after its call has ended.
	storeTime = 10 * time.Second
)

// Start begins the upkeep, which lasts until Close: taking over the tasks of runners that have
// ended, following what other replicas write to ours, and removing what has expired.
func (k *Keeper) Start() {
	signals := k.Store.Watch(k.ctx, signalKey(k.Runner, ""))
	k.workers.Go(func() {
		for due := time.After(0); ; {
			var err error
			select {
			case <-k.ctx.Done():
				return
			case <-signals:
				err = k.readSignals()
			case <-k.Departures:
				err = k.takeOver()
			case <-due:
				err = errors.Join(k.takeOver(), k.readSignals(), k.sweep(taskExpiry, k.expireTask), k.sweep(keyExpiry, k.expireKey))
				due = time.After(min(upkeepEvery, k.Limits.KeepTime))
			}
			if err != nil && k.ctx.Err() == nil {
				k.Log.Warn("the upkeep of tasks failed, and will be tried again", "error", err)
				due = time.After(2 * time.Second)
			}
		}
	})
}

func (k *Keeper) readSignals() error {
	for signal, err := range store.All(k.ctx, k.Store, signalKey(k.Runner, "")) {
		if err != nil {
			return err
		}
		// Deleted first, so that a change made after the reading leaves a new signal.
		if _, err := k.Store.Apply(k.ctx, store.Batch{Delete: []string{signal.Key}}); err != nil {
			return err
		}
		record, err := k.load(k.ctx, path.Base(signal.Key))
		if err == nil {
			k.heed(record)
		} else if !errors.Is(err, errGone) {
			return err
		}
	}
	return nil
}

// takeOver claims each unfinished task whose runner has ended, and each of ours that nothing
// works on because its writing seemed to fail.
func (k *Keeper) takeOver() (failed error) {
	alive := map[string]bool{k.Runner: true}
	for open, err := range store.All(k.ctx, k.Store, openPrefix) {
		if err != nil || k.dispatch.Draining() {
			return err
		}
		runner := string(open.Value)
		if _, known := alive[runner]; !known {
			if alive[runner], err = k.Alive(k.ctx, runner); err != nil {
				return err
			}
		}
		if id := path.Base(open.Key); !alive[runner] || runner == k.Runner && !k.runs(id) {
			if err := k.claim(id, runner); err != nil && !errors.Is(err, errGone) {
				failed = err
			}
		}
	}
	return failed
}

// claim makes this node the runner of a task. The change of runner fences out the old one,
// should it only have been paused.
func (k *Keeper) claim(id, from string) error {
	record, err := k.update(k.ctx, id, func(record *Record, batch *store.Batch) error {
		if record.Runner != from {
			return errGone
		}
		record.Runner, record.Status, record.Questions, record.Answers = k.Runner, Working, nil, nil
		batch.Put = append(batch.Put, store.Put{Key: openPrefix + id, Value: []byte(k.Runner)})
		batch.Delete = append(batch.Delete, signalKey(from, id))
		return nil
	})
	if err != nil {
		return err
	}
	r, err := k.newRun(record, false)
	if err != nil {
		return err
	}
	r.rerun = record.Started
	go func() {
		call, err := r.recall(record)
		if err == nil {
			r.work(call)
			return
		}
		defer r.release()
		if k.ctx.Err() == nil {
			r.settle(tool.Result{}, err)
		}
	}()
	return nil
}

// recall returns the call of a task that was taken over, if it may be made.
func (r *run) recall(record *Record) (*tool.Call, error) {
	k := r.keeper
	r.awaitTool(record.Address)
	if r.rerun && !k.dispatch.Repeats(record.Address) {
		return nil, tool.Errorf(tool.Crashed, tool.Unknown, "the node stopped while %s was running, and no retry pattern says that it is safe to run again", record.Address)
	}
	entry, err := k.Store.Get(k.ctx, requestPrefix+r.id)
	if err != nil {
		return nil, err
	}
	var req request
	err = decode(entry, &req)
	return req.call(record.Caller.caller()), err
}

// awaitTool gives a node that has just started a while to get the tool back: its source may be
// starting, its peer dialling, or the program about to add it.
func (r *run) awaitTool(address string) {
	d, patience := r.keeper.dispatch, time.After(sourcePatience)
	for changed := d.Changed(); d.Find(&tool.Caller{Identity: tool.Program}, tool.Tools, address) == nil; changed = d.Changed() {
		select {
		case <-changed:
		case <-patience:
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// expiry returns an entry of an index by time, which sorts the earliest first.
func expiry(prefix string, at time.Time, id string) store.Put {
	return store.Put{Key: fmt.Sprintf("%s%016x/%s", prefix, at.UnixMilli()+1, id)}
}

// sweep removes the entries of an index whose time has come, and what expire says goes with each.
func (k *Keeper) sweep(prefix string, expire func(ctx context.Context, id string, batch *store.Batch) error) error {
	const perBatch = 25 // so that a batch fits in one of etcd's transactions
	for now := expiry(prefix, time.Now().Add(-time.Millisecond), "~").Key; ; {
		entries, err := k.Store.Scan(k.ctx, prefix, "", perBatch)
		if err != nil {
			return err
		}
		var batch store.Batch
		seen := map[string]bool{}
		for _, entry := range entries {
			if entry.Key > now {
				break
			}
			batch.Delete = append(batch.Delete, entry.Key)
			if id := path.Base(entry.Key); !seen[id] {
				if seen[id], err = true, expire(k.ctx, id, &batch); err != nil {
					return err
				}
			}
		}
		if len(batch.Delete) == 0 {
			return nil
		}
		if _, err := k.Store.Apply(k.ctx, batch); err != nil && tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
}

func (k *Keeper) expireTask(ctx context.Context, id string, batch *store.Batch) error {
	if record, err := k.load(ctx, id); err == nil {
		batch.Delete = append(batch.Delete, signalKey(record.Runner, id))
	}
	batch.Delete = append(batch.Delete, recordPrefix+id, resultPrefix+id)
	return nil
}
