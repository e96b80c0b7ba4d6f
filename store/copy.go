package store

import (
	"context"
	"iter"

	bolt "go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/tool"
)

// One transaction of a copy writes at most this many entries, and this many bytes.
const (
	maxCopyKeys  = 4096
	maxCopyBytes = 16 << 20
)

// An entrySeq yields entries in key order, and stops after an error.
type entrySeq = iter.Seq2[Entry, error]

// fileEntries yields a file's entries from one transaction, without the lost ones.
func fileEntries(db *bolt.DB) entrySeq {
	return func(yield func(Entry, error) bool) {
		tx, err := db.Begin(false)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		defer tx.Rollback() //nolint:errcheck // a reader has nothing to undo
		data := tx.Bucket(dataBucket)
		cursor := data.Cursor()
		for key, record := cursor.First(); key != nil; key, record = cursor.Next() {
			if isLost(data, key, record) {
				continue
			}
			entry, err := readEntry(key, record)
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// withoutShared leaves out the entries that belong in a shared store.
func withoutShared(all entrySeq) entrySeq {
	return func(yield func(Entry, error) bool) {
		for entry, err := range all {
			if err == nil && keyspace.IsShared(entry.Key) {
				continue
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

// copyToDraft returns the name of a new store file beside path, which holds the entries of
// the sources. It has no trace of what was deleted from them.
func copyToDraft(ctx context.Context, path string, sources ...entrySeq) (string, error) {
	return writeDraft(path, func(db *bolt.DB) error {
		if err := db.Update(initialize); err != nil {
			return err
		}
		for _, source := range sources {
			err := forEachChunk(source, maxCopyKeys, maxCopyBytes, func(chunk []Entry) error {
				if ctx.Err() != nil {
					return tool.Interrupted(ctx, tool.NotRun)
				}
				return db.Update(func(tx *bolt.Tx) error {
					return putEntries(tx.Bucket(dataBucket), chunk)
				})
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// putEntries adds entries with the versions that they have.
func putEntries(data *bolt.Bucket, chunk []Entry) error {
	data.FillPercent = 0.9 // the keys come in order
	lastVersion := data.Sequence()
	for _, entry := range chunk {
		key := []byte(entry.Key)
		if err := setRecord(data, key, newRecord(key, entry.Value, entry.Version)); err != nil {
			return err
		}
		if isKeyring(entry.Key) {
			if err := data.Tx().Bucket(metaBucket).Put(formatKey, []byte(format.Encrypted())); err != nil {
				return err
			}
		}
		lastVersion = max(lastVersion, entry.Version)
	}
	return data.SetSequence(lastVersion)
}

// forEachChunk calls use with consecutive chunks of entries, each within both bounds. An entry
// that is over maxBytes is a chunk by itself.
func forEachChunk(all entrySeq, maxKeys, maxBytes int, use func([]Entry) error) error {
	var chunk []Entry
	var bytes int
	for entry, err := range all {
		if err != nil {
			return err
		}
		size := len(entry.Key) + len(entry.Value)
		overflows := len(chunk) > 0 && bytes+size > maxBytes
		if len(chunk) == maxKeys || overflows {
			if err := use(chunk); err != nil {
				return err
			}
			chunk = nil
			bytes = 0
		}
		chunk = append(chunk, entry)
		bytes += size
	}
	if len(chunk) == 0 {
		return nil
	}
	return use(chunk)
}
