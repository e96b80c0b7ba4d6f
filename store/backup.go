package store

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/meshlite/meshlite/internal/keyspace"
)

// Backup writes a store file that holds f's entries at one moment, while f stays in use.
// If shared is not nil, the state that replicas share comes from there instead.
// What is encrypted stays so.
//
// The backup is first built beside f, so that a slow w holds up no write.
func (f *File) Backup(ctx context.Context, w io.Writer, shared Shared) error {
	sources := []entrySeq{fileEntries(f.db)}
	if shared != nil {
		sources = []entrySeq{withoutShared(fileEntries(f.db)), sharedEntries(ctx, withoutDecryption(shared))}
	}
	var draft string
	f.backups.Add(1)
	err := f.callBolt(func() (err error) {
		draft, err = copyToDraft(ctx, f.path, sources...)
		return err
	})
	f.backups.Add(-1)
	if err != nil {
		return fmt.Errorf("back up the store %s: %w", f.path, f.noteDamage(err))
	}
	defer os.Remove(draft)
	file, err := os.Open(draft)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(w, file); err != nil {
		return fmt.Errorf("write the backup: %w", err)
	}
	return nil
}

// sharedEntries yields a shared store's snapshot, and fails if a restore was under way in it.
func sharedEntries(ctx context.Context, shared Shared) entrySeq {
	return func(yield func(Entry, error) bool) {
		for entry, err := range shared.Snapshot(ctx) {
			if err == nil && entry.Key == sharedFormatKey {
				continue // The backup records its own.
			}
			if err == nil && entry.Key == keyspace.RestoreMark {
				err = keyspace.ErrRestoring
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// BackupOptions say what [Backup] reads besides the file.
type BackupOptions struct {
	// Store, if it names a shared store, is where the state that replicas share comes from.
	// The node's file is then created if there is none. With an EncryptionKey, what is not yet
	// encrypted with it is converted first. An encrypted store can be backed up without its key.
	Store Config
}

// Backup writes a copy of the store at path, which no node may hold. The copy is itself a
// store file, and holds the node's key and other secrets.
func Backup(ctx context.Context, path string, w io.Writer, options BackupOptions) error {
	shared, err := options.Store.connect(ctx)
	if err != nil {
		return err
	}
	if shared != nil {
		defer shared.Close()
	} else if _, err := os.Stat(path); err != nil {
		return fileError(path, err)
	}
	if options.Store.EncryptionKey != "" {
		if err := options.Store.convertAll(ctx, path); err != nil {
			return err
		}
	}
	file, err := openRaw(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Backup(ctx, w, shared)
}
