package runs

// A log may have more keys than one batch can delete. So whoever is done with one only marks it,
// under run/garbage/ID/GENERATION, or under run/garbage/ID for all that a run has.

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	garbagePrefix = "run/garbage/"
	// keysPerSweep keeps a batch within one of etcd's transactions.
	keysPerSweep = 100
	// parallelSweeps lets the deletions share their syncs.
	parallelSweeps = 16
	sweepRetry     = 5 * time.Second
)

// Discard implements [tasks.Runs].
func (e *Engine) Discard(record *tasks.Record, batch *store.Batch) {
	batch.Put = append(batch.Put, store.Put{Key: garbagePrefix + record.ID})
}

// StartSweeping removes what has been marked, until Close.
func (e *Engine) StartSweeping() {
	marked := e.cfg.Store.Watch(e.ctx, garbagePrefix)
	e.sweeper.Go(func() {
		for {
			var retry <-chan time.Time
			err := e.sweep()
			if err != nil {
				retry = time.After(sweepRetry)
			}
			// A conflict only means that another replica is at the same work.
			if err != nil && e.ctx.Err() == nil && tool.CodeOf(err) != tool.Conflict {
				e.cfg.Log.Warn("the logs of old runs could not be removed, and will be tried again", "error", err)
			}
			select {
			case <-marked:
			case <-retry:
			case <-e.ctx.Done():
				return
			}
		}
	})
}

func (e *Engine) sweep() error {
	var sweeps errgroup.Group
	sweeps.SetLimit(parallelSweeps)
	for mark, err := range store.All(e.ctx, e.cfg.Store, garbagePrefix) {
		if err != nil {
			return errors.Join(err, sweeps.Wait())
		}
		sweeps.Go(func() error { return e.removeMarked(mark) })
	}
	return sweeps.Wait()
}

func (e *Engine) removeMarked(mark store.Entry) error {
	name := strings.TrimPrefix(mark.Key, garbagePrefix)
	prefixes := []string{logPrefix + name + "/"}
	if string(mark.Value) == onlyStrip {
		err := e.stripLog(name)
		switch {
		case err == nil:
			prefixes = nil
		case tool.CodeOf(err) != tool.Protocol: // A log that is damaged is removed.
			return err
		}
	}
	if err := e.blobs.Release(e.ctx, name); err != nil {
		return err
	}
	if isWholeRun := !strings.Contains(name, "/"); isWholeRun {
		prefixes = append(prefixes, tailPrefix+name+"/", signalPrefix+name+"/")
	}
	var batch store.Batch
	for _, prefix := range prefixes {
		for entry, err := range store.All(e.ctx, e.cfg.Store, prefix) {
			if err != nil {
				return err
			}
			batch.Delete = append(batch.Delete, entry.Key)
			if len(batch.Delete) < keysPerSweep {
				continue
			}
			if _, err := e.cfg.Store.Apply(e.ctx, batch); err != nil {
				return err
			}
			batch.Delete = nil
		}
	}
	batch.Delete = append(batch.Delete, mark.Key)
	_, err := e.cfg.Store.Apply(e.ctx, batch)
	return err
}

// HasGarbage reports whether a store has logs that await a sweep.
func HasGarbage(ctx context.Context, s store.Store) (bool, error) {
	marks, err := s.Scan(ctx, garbagePrefix, "", 1)
	return len(marks) > 0, err
}
