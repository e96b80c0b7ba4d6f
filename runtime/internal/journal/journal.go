// Package journal keeps a bounded record of calls. Adding an entry only appends to memory;
// a background writer stores the entries in chunks, and drops the oldest chunks.
//
// Start at [Journal.Add] and [Journal.Run]. The encoding is in chunk.go and appendix.go.
// [Events] keeps what is not a call, in journals of the same kind.
package journal

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/store"
)

const (
	prefix        = "journal/"
	flushInterval = 500 * time.Millisecond
	// These bound the entries that await the writer. More are dropped, and counted.
	maxPending      = 1 << 17
	maxPendingBytes = 16 << 20
	// Chunks are dropped whole, so one holds at most 1/minChunks of the journal's entries or bytes.
	minChunks = 16
)

// A Journal is the record of a node's latest calls. It is safe for concurrent use.
type Journal struct {
	store      store.Store
	prefix     string
	maxEntries int
	maxBytes   int
	log        *slog.Logger

	mu      sync.Mutex
	stored  []chunkInfo // oldest first
	pending []chunk     // not stored yet; they follow the stored ones, and entries go into the last
	// sealed is how many of pending a flush has taken. They get no more entries, even if it fails.
	sealed         int
	pendingEntries int
	pendingBytes   int
	nextSequence   uint64
	dropped        uint64
}

// A chunkInfo describes a chunk, without its data.
type chunkInfo struct {
	first        uint64 // the sequence number of the first entry
	count, bytes int
}

func (j *Journal) key(c chunkInfo) string {
	return fmt.Sprintf("%s%016x/%x", j.prefix, c.first, c.count)
}

// end returns the sequence number that follows the chunk's last.
func (c chunkInfo) end() uint64 { return c.first + uint64(c.count) }

// Open reads the index of the stored entries. maxEntries and maxBytes bound what is kept.
func Open(ctx context.Context, s store.Store, maxEntries, maxBytes int, log *slog.Logger) (*Journal, error) {
	return open(ctx, s, prefix, maxEntries, maxBytes, log)
}

func open(ctx context.Context, s store.Store, prefix string, maxEntries, maxBytes int, log *slog.Logger) (*Journal, error) {
	j := &Journal{store: s, prefix: prefix, maxEntries: maxEntries, maxBytes: maxBytes, log: log, nextSequence: 1}
	for entry, err := range store.All(ctx, s, prefix) {
		if err != nil {
			return nil, fmt.Errorf("read the journal: %w", err)
		}
		info := chunkInfo{bytes: len(entry.Value)}
		if _, err := fmt.Sscanf(entry.Key, prefix+"%x/%x", &info.first, &info.count); err == nil {
			j.stored = append(j.stored, info)
			j.nextSequence = info.end()
		}
	}
	return j, nil
}

// Add records a call. It never waits for the disk.
func (j *Journal) Add(e *Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.pendingEntries >= maxPending || j.pendingBytes >= maxPendingBytes {
		j.dropped++
		return
	}
	if j.needsNewChunkLocked() {
		j.pending = append(j.pending, chunk{first: j.nextSequence})
	}
	last := &j.pending[len(j.pending)-1]
	j.pendingBytes += last.add(e)
	j.pendingEntries++
	j.nextSequence++
}

// needsNewChunkLocked reports whether no pending chunk can take another entry.
func (j *Journal) needsNewChunkLocked() bool {
	if len(j.pending) == j.sealed {
		return true
	}
	last := &j.pending[len(j.pending)-1]
	return last.count >= j.maxEntries/minChunks || last.size() >= j.maxBytes/minChunks
}

// Dropped returns how many entries were lost because the writer could not keep up.
func (j *Journal) Dropped() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.dropped
}

// Run writes entries until ctx ends, and then once more.
func (j *Journal) Run(ctx context.Context) {
	failing := false // so that one outage is logged once
	for {
		running := backoff.Sleep(ctx, flushInterval)
		err := j.flush(context.WithoutCancel(ctx))
		if err != nil && !failing {
			j.log.Error("the journal cannot be written", "error", err)
		}
		failing = err != nil
		if !running {
			return
		}
	}
}

// flush stores the pending chunks, and deletes those that no longer fit.
func (j *Journal) flush(ctx context.Context) error {
	j.mu.Lock()
	flushing := slices.Clone(j.pending)
	infos := slices.Clone(j.stored)
	j.sealed = len(flushing)
	j.mu.Unlock()
	if len(flushing) == 0 {
		return nil
	}

	storedCount := len(infos)
	for _, c := range flushing {
		infos = append(infos, c.info())
	}
	firstKept := j.oldestKept(infos)
	var batch store.Batch
	for i, info := range infos {
		isStored := i < storedCount
		isKept := i >= firstKept
		if isStored && !isKept {
			batch.Delete = append(batch.Delete, j.key(info))
		} else if !isStored && isKept {
			batch.Put = append(batch.Put, store.Put{Key: j.key(info), Value: flushing[i-storedCount].value()})
		}
	}
	if _, err := j.store.Apply(ctx, batch); err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	j.stored = infos[firstKept:]
	j.pending = slices.Delete(j.pending, 0, len(flushing))
	j.sealed = 0
	for _, c := range flushing {
		j.pendingEntries -= c.count
		j.pendingBytes -= c.size()
	}
	return nil
}

// oldestKept returns the index from which the chunks fit within the bounds. The newest always stays.
func (j *Journal) oldestKept(infos []chunkInfo) int {
	var entries, bytes int
	for i, info := range slices.Backward(infos) {
		entries += info.count
		bytes += info.bytes
		if entries > j.maxEntries || bytes > j.maxBytes {
			return min(i+1, len(infos)-1)
		}
	}
	return 0
}

// Newest yields the entries whose sequence numbers are above after, the newest first.
func (j *Journal) Newest(ctx context.Context, after uint64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, c := range slices.Backward(j.chunksAfter(after)) {
			if c.data == nil {
				entry, err := j.store.Get(ctx, j.key(c.info())) // absent if it has just been dropped
				if err != nil {
					yield(Entry{}, err)
					return
				}
				c.data = entry.Value
			}
			for _, e := range slices.Backward(c.entries()) {
				if e.Sequence <= after || !yield(e, nil) {
					return
				}
			}
		}
	}
}

// chunksAfter returns, oldest first, the chunks that may have sequence numbers above after.
// Those that are in the store come without their data.
func (j *Journal) chunksAfter(after uint64) []chunk {
	j.mu.Lock()
	defer j.mu.Unlock()
	chunks := make([]chunk, 0, len(j.stored)+len(j.pending))
	for _, info := range j.stored {
		if info.end() > after+1 {
			chunks = append(chunks, chunk{first: info.first, count: info.count})
		}
	}
	// A pending chunk's data and appendix are only ever appended to, so they can be read without the lock.
	return append(chunks, j.pending...)
}
