package store

import (
	"context"
	"errors"
	"runtime"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/tool"
)

// A File commits in groups. One goroutine, writeLoop, takes all the batches that are waiting
// and applies them in one bbolt transaction, so that they share its disk syncs. A large batch
// has a transaction to itself, and the small ones have their turn before the next large one.

const (
	// A group takes in no more batches once it has this many, or this many keys or bytes.
	maxGroupBatches = 4096
	maxGroupKeys    = 8192
	maxGroupBytes   = 16 << 20
	// A batch is large if it changes more keys than this, or has more bytes than a group.
	maxSmallKeys = 1024

	// maxTurnGap is the pause between small batches that ends their turn.
	maxTurnGap = 5 * time.Millisecond
	// cancelGrace is how long a caller that was cancelled still waits for the outcome of its batch.
	cancelGrace = time.Second
)

// Apply implements [Store]. Batches that arrive during one commit share the next, and its
// disk syncs. If the deadline passes while the batch is being written, the outcome is unknown.
// After a cancellation Apply waits up to a second more for such a batch.
func (f *File) Apply(ctx context.Context, batch Batch) (uint64, error) {
	if err := batch.Check(); err != nil {
		return 0, err
	}
	if f.rings.encrypts() {
		var err error
		batch, err = encryptBatch(batch, f.rings.encrypt)
		if err != nil {
			return 0, err
		}
	}
	return f.submit(ctx, newPendingBatch(batch))
}

// submit hands a batch to writeLoop, and waits for its result.
func (f *File) submit(ctx context.Context, pending *pendingBatch) (uint64, error) {
	if ctx.Err() != nil {
		return 0, tool.Interrupted(ctx, tool.NotRun)
	}
	queue := f.smallBatches
	if pending.isLarge() {
		queue = f.largeBatches
	}
	select {
	case queue <- pending:
	case <-ctx.Done():
		return 0, tool.Interrupted(ctx, tool.NotRun)
	case <-f.closing:
		return 0, fileError(f.path, bolterrors.ErrDatabaseNotOpen)
	}
	select {
	case <-pending.done:
		return pending.version, pending.err
	case <-ctx.Done():
	}

	grace := cancelGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, time.Until(deadline))
	}
	select {
	case <-pending.done:
		return pending.version, pending.err
	case <-time.After(grace):
		return 0, tool.Interrupted(ctx, tool.Unknown)
	}
}

func (f *File) writeLoop() {
	for {
		select {
		case first := <-f.smallBatches:
			f.writeGroup(f.collectGroup(first))
		case large := <-f.largeBatches:
			began := time.Now()
			f.writeGroup([]*pendingBatch{large})
			f.writeSmallBatches(time.Since(began))
		case <-f.closing:
			return
		}
	}
}

// writeSmallBatches keeps large batches waiting for up to turn, as long as small ones keep coming.
func (f *File) writeSmallBatches(turn time.Duration) {
	began := time.Now()
	for {
		var first *pendingBatch
		select {
		case first = <-f.smallBatches:
		case <-time.After(maxTurnGap):
			return
		}
		f.writeGroup(f.collectGroup(first))
		if time.Since(began) >= turn {
			return
		}
	}
}

// collectGroup returns first and the small batches that wait behind it.
func (f *File) collectGroup(first *pendingBatch) []*pendingBatch {
	runtime.Gosched() // lets the callers that the last commit woke join this one
	group := []*pendingBatch{first}
	keys := len(first.changes)
	bytes := first.bytes
	for len(group) < maxGroupBatches && keys < maxGroupKeys && bytes < maxGroupBytes {
		select {
		case pending := <-f.smallBatches:
			group = append(group, pending)
			keys += len(pending.changes)
			bytes += pending.bytes
		default:
			return group
		}
	}
	return group
}

// writeGroup commits a group, and tells its callers and the watches.
func (f *File) writeGroup(group []*pendingBatch) {
	f.commitOrSplit(group)
	for _, pending := range group {
		failure, _ := errors.AsType[*tool.Error](pending.err)
		if failure == nil || failure.Outcome != tool.NotRun {
			f.watchers.notify(pending.changes)
		}
		close(pending.done)
	}
}

// commitOrSplit gives each batch its version or its error. A group that could not be written
// is tried in halves, so that a full disk fails only the batches that need the room.
func (f *File) commitOrSplit(group []*pendingBatch) {
	failure := f.commit(group)
	if failure == nil {
		return
	}
	if failure.Outcome == tool.NotRun && len(group) > 1 {
		f.commitOrSplit(group[:len(group)/2])
		f.commitOrSplit(group[len(group)/2:])
		return
	}
	for _, pending := range group {
		pending.version = 0
		pending.err = new(*failure) // a copy, which the caller may change
	}
}

// errNoChange rolls back a transaction that has nothing to sync.
var errNoChange = errors.New("no change")

// A runningCommit is the transaction that writeLoop is making.
type runningCommit struct {
	began time.Time
	done  chan struct{}
}

// commit applies the group in one transaction.
func (f *File) commit(group []*pendingBatch) *tool.Error {
	if f.identity.displaced.Load() {
		if err := f.checkPath(); err != nil {
			return f.writeError(tool.NotRun, err)
		}
	}
	running := &runningCommit{began: time.Now(), done: make(chan struct{})}
	f.committing.Store(running)
	defer close(running.done)
	defer f.committing.Store(nil)

	var txID int
	err := f.callBolt(func() error {
		return f.db.Update(func(tx *bolt.Tx) error {
			if int64(tx.ID()) != f.syncedTx.Load()+1 {
				return f.noteDamage(errOverwritten())
			}
			txID = tx.ID()
			return applyGroup(tx.Bucket(dataBucket), group)
		})
	})
	if errors.Is(err, errNoChange) {
		return nil
	}
	f.lastWriteFailed.Store(err != nil)
	if err != nil {
		outcome := f.outcomeOf(txID)
		if outcome == tool.Unknown {
			// After a sync has failed, the system may show pages that the disk will never have.
			_ = f.noteDamage(format.Damagedf("a write may have reached the disk in part: %v", err))
		}
		return f.writeError(outcome, err)
	}
	f.syncedTx.Store(int64(txID))
	// The check follows the write, so that nothing is acknowledged once the file has gone.
	if err := f.checkPath(); err != nil {
		return f.writeError(tool.Unknown, err)
	}
	return nil
}

func (f *File) writeError(outcome tool.Outcome, cause error) *tool.Error {
	if errors.Is(cause, ErrDamaged) {
		return tool.Errorf(tool.Unavailable, outcome, "the store %s %w", f.path, cause)
	}
	return tool.Errorf(tool.Unavailable, outcome, "cannot write to the store %s: %w", f.path, cause)
}

// outcomeOf says whether a transaction that failed may have reached the file all the same.
func (f *File) outcomeOf(txID int) tool.Outcome {
	if txID == 0 {
		return tool.NotRun // It never began.
	}
	outcome := tool.Unknown // stands if the file cannot be read either
	_ = f.callBolt(func() error {
		return f.db.View(func(tx *bolt.Tx) error {
			if tx.ID() < txID {
				outcome = tool.NotRun
			}
			return nil
		})
	})
	return outcome
}

// applyGroup writes the batches whose conditions hold. A batch whose conditions do not hold
// gets an error of its own, and does not fail the transaction.
func applyGroup(data *bolt.Bucket, group []*pendingBatch) error {
	lastVersion := data.Sequence()
	for _, pending := range group {
		pending.version = 0
		pending.err = pending.checkConditions(data)
		onlyTests := len(pending.changes) == 0 && !pending.isProbe
		if pending.err != nil || onlyTests {
			continue
		}
		if err := pending.write(data); err != nil {
			return err
		}
	}
	if data.Sequence() == lastVersion {
		return errNoChange
	}
	return nil
}
