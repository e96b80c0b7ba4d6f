package store

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/tool"
)

// ownPrefixes start the keys that stay in a node's file when it has a shared store.
var ownPrefixes = []string{"era/", "journal/", "node/"}

func isShared(key string) bool {
	return !slices.ContainsFunc(ownPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// Backup writes a store file that holds f's entries at one moment, while f stays in use.
// If shared is not nil, the state that replicas share comes from there instead.
//
// The backup is first built beside f, so that a slow w holds up no write.
func (f *File) Backup(ctx context.Context, w io.Writer, shared Shared) error {
	sources := []entries{snapshot(f.db)}
	if shared != nil {
		sources = []entries{withoutShared(snapshot(f.db)), shared.Snapshot(ctx)}
	}
	var fresh string
	err := f.use(func() (err error) {
		fresh, err = build(ctx, f.path, sources...)
		return err
	})
	if err != nil {
		return fmt.Errorf("back up the store %s: %w", f.path, err)
	}
	defer os.Remove(fresh)
	file, err := os.Open(fresh)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(w, file); err != nil {
		return fmt.Errorf("write the backup: %w", err)
	}
	return nil
}

// Compact rewrites a store file that no node holds, without its free pages, and reports on
// it before and after. If it fails, the file is as it was.
func Compact(ctx context.Context, path string) (before, after Report, err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	db, before, err := openChecked(path)
	if err != nil {
		return before, after, fileError(path, err)
	}
	defer db.Close()
	fresh, err := build(ctx, path, snapshot(db))
	if err != nil {
		return before, after, fileError(path, err)
	}
	defer os.Remove(fresh)
	if after, err = Check(fresh); err != nil {
		return before, after, err
	}
	return before, after, fileError(path, replaceHeld(db, path, fresh))
}

// entries is a sequence that stops after an error.
type entries = iter.Seq2[Entry, error]

// snapshot yields a file's entries from one transaction.
func snapshot(db *bolt.DB) entries {
	return func(yield func(Entry, error) bool) {
		tx, err := db.Begin(false)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		defer tx.Rollback() //nolint:errcheck // a reader has nothing to undo
		cursor := tx.Bucket(dataBucket).Cursor()
		for key, record := cursor.First(); key != nil; key, record = cursor.Next() {
			if entry, err := readEntry(key, record); !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func withoutShared(all entries) entries {
	return func(yield func(Entry, error) bool) {
		for entry, err := range all {
			if (err != nil || !isShared(entry.Key)) && !yield(entry, err) {
				return
			}
		}
	}
}

// build returns the name of a new store file beside path, which holds the entries. Nothing
// that was deleted from the sources lingers in it.
func build(ctx context.Context, path string, sources ...entries) (string, error) {
	return draft(path, func(db *bolt.DB) error {
		if err := db.Update(initialize); err != nil {
			return err
		}
		for _, source := range sources {
			err := inChunks(source, groupBatches, groupBytes, func(chunk []Entry) error {
				if ctx.Err() != nil {
					return tool.Interrupted(ctx, tool.NotRun)
				}
				return db.Update(func(tx *bolt.Tx) error { return fill(tx.Bucket(dataBucket), chunk) })
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// fill adds entries with the versions that they have.
func fill(data *bolt.Bucket, chunk []Entry) error {
	data.FillPercent = 0.9 // the keys come in order
	last := data.Sequence()
	for _, entry := range chunk {
		key := []byte(entry.Key)
		if err := setRecord(data, key, newRecord(key, entry.Value, entry.Version)); err != nil {
			return err
		}
		last = max(last, entry.Version)
	}
	return data.SetSequence(last)
}

// inChunks hands use runs of entries within both bounds. An entry over the bound goes alone.
func inChunks(all entries, maxKeys, maxBytes int, use func([]Entry) error) error {
	var chunk []Entry
	var bytes int
	for entry, err := range all {
		if err != nil {
			return err
		}
		size := len(entry.Key) + len(entry.Value)
		if len(chunk) == maxKeys || len(chunk) > 0 && bytes+size > maxBytes {
			if err := use(chunk); err != nil {
				return err
			}
			chunk, bytes = nil, 0
		}
		chunk, bytes = append(chunk, entry), bytes+size
	}
	if len(chunk) == 0 {
		return nil
	}
	return use(chunk)
}
