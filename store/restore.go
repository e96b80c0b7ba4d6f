package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// ErrNotEmpty is why [Restore] refuses to replace data, unless it is forced.
var ErrNotEmpty = errors.New("already holds data")

// Keys of a shared store that a restore and the replicas both know.
const (
	// ReplicaPrefix starts the key under which each running replica is registered.
	ReplicaPrefix = "replica/"
	// RestoringKey is present while a restore is unfinished. Replicas refuse to start.
	RestoringKey = "restoring"
)

// A batch within these bounds fits etcd's default limits.
const (
	sharedKeys  = 100
	sharedBytes = 1 << 20
)

// RestoreOptions say where [Restore] puts a backup.
type RestoreOptions struct {
	// Store, if it names etcd, is where the state that replicas share goes. The node's file,
	// which has its key, is then left alone if there is one.
	Store Config
	// Force replaces what is there. A replaced file is kept beside the new one, under a
	// name that ends in ".replaced". What was in etcd is deleted.
	Force bool
}

// Restore checks the store file backup, and makes it the content of the store at path,
// which no node may hold. It reports on the backup.
func Restore(ctx context.Context, backup, path string, options RestoreOptions) (Report, error) {
	db, report, err := openChecked(backup)
	if err != nil {
		return report, fileError(backup, err)
	}
	defer db.Close()
	shared, err := options.Store.Open(ctx)
	if err != nil {
		return report, err
	}
	if shared == nil {
		return report, restoreFile(ctx, snapshot(db), path, options.Force)
	}
	defer shared.Close()
	if err := restoreShared(ctx, snapshot(db), shared, options.Force); err != nil {
		return report, fmt.Errorf("restore into etcd: %w", err)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return report, err
	}
	return report, restoreFile(ctx, withoutShared(snapshot(db)), path, false)
}

func restoreFile(ctx context.Context, content entries, path string, force bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(path); err == nil && !force {
		return fileError(path, ErrNotEmpty)
	}
	fresh, err := build(ctx, path, content)
	if err != nil {
		return fileError(path, err)
	}
	defer os.Remove(fresh)
	if err := setAside(path); err != nil {
		return fileError(path, err)
	}
	copyOwner(filepath.Dir(path), fresh)
	if err := publish(path, fresh); errors.Is(err, fs.ErrExist) {
		return fileError(path, ErrInUse) // a node started just now
	} else if err != nil {
		return fileError(path, err)
	}
	return nil
}

// setAside renames the file at path, if there is one. It may be damaged, but not in use.
func setAside(path string) error {
	aside := path + time.Now().UTC().Format(".20060102-150405.000") + ".replaced"
	db, err := openBolt(path, readOnly)
	switch {
	case err == nil:
		return replaceHeld(db, aside, path)
	case errors.Is(err, ErrInUse):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return os.Rename(path, aside)
}

// restoreShared takes many batches, so it marks the store until the last is written.
func restoreShared(ctx context.Context, content entries, shared Shared, force bool) error {
	if err := checkRestorable(ctx, shared, force); err != nil {
		return err
	}
	apply := func(batch Batch) error {
		_, err := shared.Apply(ctx, batch)
		return err
	}
	if err := apply(Batch{Put: []Put{{Key: RestoringKey}}}); err != nil {
		return err
	}
	err := inChunks(All(ctx, shared, ""), sharedKeys, sharedBytes, func(old []Entry) error {
		var batch Batch
		for _, entry := range old {
			if entry.Key != RestoringKey {
				batch.Delete = append(batch.Delete, entry.Key)
			}
		}
		return apply(batch)
	})
	if err != nil {
		return err
	}
	err = inChunks(content, sharedKeys, sharedBytes, func(chunk []Entry) error {
		var batch Batch
		for _, entry := range chunk {
			if isShared(entry.Key) {
				batch.Put = append(batch.Put, Put{Key: entry.Key, Value: entry.Value})
			}
		}
		if len(batch.Put) == 0 {
			return nil
		}
		if err := apply(batch); err != nil {
			return fmt.Errorf("at the key %.80q: %w", batch.Put[0].Key, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return apply(Batch{Delete: []string{RestoringKey}})
}

func checkRestorable(ctx context.Context, shared Shared, force bool) error {
	replicas, err := shared.Scan(ctx, ReplicaPrefix, "", 1)
	if err != nil {
		return err
	}
	if len(replicas) > 0 {
		return fmt.Errorf("the prefix %w: stop its replicas first", ErrInUse)
	}
	data, err := shared.Scan(ctx, "", "", 1)
	if err == nil && len(data) > 0 && !force {
		return fmt.Errorf("the prefix %w", ErrNotEmpty)
	}
	return err
}
