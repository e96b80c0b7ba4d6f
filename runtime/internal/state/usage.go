package state

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// sizeShards is the number of records whose sum is the size of a plugin's keyed spaces. A
	// replica adds its changes to one of them, so that replicas seldom write the same record.
	sizeShards = 16
	// oneSpaceRecord is the index of the size of the plugin's one space, after the shards.
	oneSpaceRecord = sizeShards

	// These are followed by a plugin's name, in the keys of its one space's size and of its shards.
	oneSpacePrefix = "state/"
	sizePrefix     = "keyedsize/"

	// usageMaxAge is how long a replica goes by the sizes that it last read.
	usageMaxAge = time.Second
)

// A usage is the size of all of one plugin's spaces, which its quota bounds. It is exact on a
// node's own file. On a shared store it lacks what other replicas have written since the last read.
type usage struct {
	spaces *Spaces
	store  store.Store
	shared bool
	quota  tool.Size
	// oneSpaceKey holds the size of the one space, and shardPrefix starts the key of each shard.
	oneSpaceKey, shardPrefix string

	// reading is full while the records are being read.
	reading chan struct{}

	mu      sync.Mutex
	records [sizeShards + 1]sizeRecord
	readAt  time.Time // zero while the records are unknown
	// pending is the sum of what commits have reserved, and not yet written or given back.
	pending int64
}

// A sizeRecord is a size in the store. An absent one is zero, with the version 0.
type sizeRecord struct {
	size    int64
	version uint64
}

func parseSizeRecord(entry store.Entry) (sizeRecord, error) {
	if entry.Version == 0 {
		return sizeRecord{}, nil
	}
	size, err := strconv.ParseInt(string(entry.Value), 10, 64)
	if err != nil {
		return sizeRecord{}, fmt.Errorf("the size under the key %q is malformed: %w", entry.Key, err)
	}
	return sizeRecord{size: size, version: entry.Version}, nil
}

// addSizeWrite makes a batch set a size. A size of zero has no key.
func addSizeWrite(batch *store.Batch, key string, size int64) {
	addWrite(batch, key, keyState{value: strconv.AppendInt(nil, size, 10), found: size != 0})
}

func (u *usage) shardKey(shard int) string { return u.shardPrefix + strconv.Itoa(shard) }

// reserve makes room for an open commit to grow by growth, or fails as too_large.
func (u *usage) reserve(ctx context.Context, c *commit, growth int64) error {
	began := time.Now()
	var notBefore time.Time
	if u.shared {
		notBefore = began.Add(-usageMaxAge)
	}
	refusal := u.refreshAndReserve(ctx, notBefore, c, growth)
	if tool.CodeOf(refusal) != tool.TooLarge || !u.shared {
		return refusal
	}
	return u.refreshAndReserve(ctx, began, c, growth) // Another replica may have made room since.
}

func (u *usage) refreshAndReserve(ctx context.Context, notBefore time.Time, c *commit, growth int64) error {
	total := &u.spaces.total
	totalQuota := tool.Size(total.quota.Load())
	if totalQuota == 0 {
		if err := u.refresh(ctx, notBefore); err != nil {
			return err
		}
		return u.tryReserve(c, growth, 0, 0)
	}
	if err := u.spaces.refreshAll(ctx, notBefore); err != nil {
		return err
	}
	total.reserving.Lock()
	defer total.reserving.Unlock()
	return u.tryReserve(c, growth, u.spaces.sizeExcept(u), totalQuota)
}

// size returns what the plugin has written and reserved.
func (u *usage) size() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sizeLocked()
}

func (u *usage) sizeLocked() int64 {
	size := u.pending
	for _, record := range u.records {
		size += record.size
	}
	return size
}

// tryReserve also keeps the plugin's size and that of the others within totalQuota, unless that is zero.
func (u *usage) tryReserve(c *commit, growth, others int64, totalQuota tool.Size) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	size := u.sizeLocked() - c.reserved + c.growth + growth
	if all := tool.Size(others + size); totalQuota > 0 && all > totalQuota {
		return tool.Errorf(tool.TooLarge, tool.Unknown, "the state of the tenant's plugins would grow to %v, over its quota of %v", all, totalQuota)
	}
	if tool.Size(size) > u.quota {
		return tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin's state would grow to %v, over its quota of %v (limits.pluginState)", tool.Size(size), u.quota)
	}
	// What an open commit has deleted is no room for others, since it may yet roll back.
	reserved := max(c.growth+growth, 0)
	u.pending += reserved - c.reserved
	c.reserved = reserved
	return nil
}

// setReserved changes what a commit has reserved.
func (u *usage) setReserved(c *commit, reserved int64) {
	if c.reserved == reserved {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.pending += reserved - c.reserved
	c.reserved = reserved
}

// wrote notes that a batch has set a record, and so has used up what its commits reserved.
func (u *usage) wrote(index int, record sizeRecord, growth int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if record.size == 0 {
		record.version = 0
	}
	u.records[index] = record
	u.pending -= growth
}

func (u *usage) record(index int) sizeRecord {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.records[index]
}

// invalidate has the records read again before their next use.
func (u *usage) invalidate() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.readAt = time.Time{}
}

func (u *usage) readAfter(moment time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.readAt.After(moment)
}

// refresh reads the records from the store, unless that was last done after notBefore.
func (u *usage) refresh(ctx context.Context, notBefore time.Time) error {
	if u.readAfter(notBefore) {
		return nil
	}
	select {
	case u.reading <- struct{}{}:
		defer func() { <-u.reading }()
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
	if u.readAfter(notBefore) {
		return nil
	}

	u.mu.Lock()
	before := u.records
	u.mu.Unlock()
	began := time.Now()
	stored, err := u.readRecords(ctx)
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for i := range stored {
		// A record that this node has written meanwhile may be newer than what was read.
		if u.records[i] == before[i] {
			u.records[i] = stored[i]
		}
	}
	u.readAt = began
	return nil
}

func (u *usage) readRecords(ctx context.Context) (records [sizeShards + 1]sizeRecord, err error) {
	shards, err := u.store.Scan(ctx, u.shardPrefix, "", sizeShards)
	if err != nil {
		return records, err
	}
	for _, entry := range shards {
		shard, err := strconv.Atoi(entry.Key[len(u.shardPrefix):])
		if err != nil || shard < 0 || shard >= sizeShards {
			return records, fmt.Errorf("the key %q names no shard of a size", entry.Key)
		}
		records[shard], err = parseSizeRecord(entry)
		if err != nil {
			return records, err
		}
	}
	entry, err := u.store.Get(ctx, u.oneSpaceKey)
	if err != nil {
		return records, err
	}
	records[oneSpaceRecord], err = parseSizeRecord(entry)
	return records, err
}

// dropEmptyShards deletes the shards if they add up to nothing, as they do after an erasure.
func (u *usage) dropEmptyShards(ctx context.Context) error {
	records, err := u.readRecords(ctx)
	if err != nil {
		return err
	}
	var batch store.Batch
	var total int64
	for shard, record := range records[:sizeShards] {
		total += record.size
		batch.If = append(batch.If, store.Condition{Key: u.shardKey(shard), Version: record.version})
		if record.version != 0 {
			batch.Delete = append(batch.Delete, u.shardKey(shard))
		}
	}
	if total != 0 || len(batch.Delete) == 0 {
		return nil
	}
	defer u.invalidate()
	_, err = u.store.Apply(ctx, batch)
	if tool.CodeOf(err) == tool.Conflict {
		return nil // the plugin has written again
	}
	return err
}
