package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/fileowner"
	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/tool"
)

// RestoreOptions say where [Restore] puts a backup.
type RestoreOptions struct {
	// Store, if it names a shared store, is where the state that replicas share goes. The
	// node's file, which has its key, is then left alone if there is one. An encrypted backup
	// needs its key here, and any backup is restored as the EncryptionKey encrypts it.
	Store Config
	// Force replaces what is there. A replaced file is kept beside the new one, under a
	// name that ends in ".replaced". What was in a shared store is deleted.
	Force bool
}

// Restore checks the store file backup, and makes it the content of the store at path,
// which no node may hold. It reports on the backup.
func Restore(ctx context.Context, backup, path string, options RestoreOptions) (Report, error) {
	db, found, err := openChecked(ctx, backup)
	report := found.Report
	if err != nil {
		return report, fileError(backup, err)
	}
	defer db.Close()
	lock := options.Store.lock()
	rings, err := readRings(db, lock)
	if err != nil {
		return report, fileError(backup, err)
	}
	content := fileEntries(db)
	if lock.HasKey() {
		content = rings.reencrypt(content, lock)
	}
	shared, err := options.Store.connect(ctx)
	if err != nil {
		return report, err
	}
	if shared == nil {
		return report, restoreFile(ctx, content, path, options.Force)
	}
	defer shared.Close()
	// The node's file stays, so one key must open both it and what is restored.
	if err := checkOpensFile(ctx, path, lock); err != nil {
		return report, err
	}
	restore := sharedRestore{shared: shared, force: options.Force, encrypted: lock.HasKey()}
	if err := restore.run(ctx, content); err != nil {
		return report, fmt.Errorf("restore into %s: %w", options.Store.backEndName(), err)
	}
	_, err = os.Stat(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return report, err // nil if the node has a file, which stays as it is
	}
	const force = false // a file that appears meanwhile stays too
	return report, restoreFile(ctx, withoutShared(content), path, force)
}

// restoreFile makes the file at path hold exactly the content.
func restoreFile(ctx context.Context, content entrySeq, path string, force bool) error {
	path = followLinks(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fileError(path, err)
	}
	_, err := os.Stat(path)
	exists := err == nil
	if exists && !force {
		return fileError(path, ErrNotEmpty)
	}
	draft, err := copyToDraft(ctx, path, content)
	if err != nil {
		return fileError(path, err)
	}
	defer os.Remove(draft)
	fileowner.Copy(filepath.Dir(path), draft)
	if exists {
		err = replaceAndKeep(path, draft)
		return fileError(path, err)
	}
	err = publish(path, draft)
	if errors.Is(err, fs.ErrExist) {
		err = ErrInUse // a node started just now
	}
	return fileError(path, err)
}

// replaceAndKeep puts the draft in place of the file at path, which may be damaged but not in
// use, and keeps that file beside it. Path always names one of the two, since a node that found
// no file would start empty, with a new key and no tokens.
func replaceAndKeep(path, draft string) error {
	old, err := openBolt(path, readOnly)
	if errors.Is(err, ErrInUse) {
		return err
	}
	if err == nil {
		defer old.Close()
	}
	kept := path + time.Now().UTC().Format(".20060102-150405.000") + replacedSuffix
	err = os.Link(path, kept)
	if err != nil {
		err = copyFile(kept, path) // a file system without links
	}
	if err != nil {
		return err
	}
	return replaceFile(old, path, draft)
}

const replacedSuffix = ".replaced"

// replacedFiles returns the files that restores have kept beside the one at path.
func replacedFiles(path string) (paths []string) {
	dir, name := filepath.Split(followLinks(path))
	entries, _ := os.ReadDir(filepath.Clean(dir)) // The list is only advice.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+".") && strings.HasSuffix(entry.Name(), replacedSuffix) {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(file, source)
	syncErr := file.Sync()
	closeErr := file.Close()
	err = errors.Join(copyErr, syncErr, closeErr)
	if err != nil {
		os.Remove(to)
	}
	return err
}

// A batch within these bounds fits etcd's default limits.
const (
	maxRestoreKeys  = 100
	maxRestoreBytes = 1 << 20
)

// A sharedRestore is one restore into a shared store. That takes many batches, so the key
// [keyspace.RestoreMark] marks the store as incomplete until the last is written.
type sharedRestore struct {
	shared Shared
	force  bool
	// encrypted says that the content is.
	encrypted bool
	// markVersion is the version of this restore's own mark, or 0 before that is written.
	markVersion uint64
}

// run replaces what the store holds with the shared keys of content.
func (r *sharedRestore) run(ctx context.Context, content entrySeq) error {
	if err := r.mark(ctx); err != nil {
		return err
	}
	if err := r.deleteOld(ctx); err != nil {
		return err
	}
	if r.encrypted {
		if err := raiseFormat(ctx, r.shared); err != nil {
			return err
		}
		// What was deleted may have been plain. A restore goes on where the history must stay.
		_ = dropHistory(ctx, r.shared)
	}
	if err := r.putNew(ctx, content); err != nil {
		return err
	}
	return r.apply(ctx, Batch{Delete: []string{keyspace.RestoreMark}})
}

// mark writes the restore's mark, if the store may be restored into.
func (r *sharedRestore) mark(ctx context.Context) error {
	if err := r.checkAllowed(ctx); err != nil {
		return err
	}
	earlier, err := r.shared.Get(ctx, keyspace.RestoreMark)
	if err != nil {
		return err
	}
	if earlier.Version != 0 && !r.force {
		return fmt.Errorf("the prefix %w", ErrNotEmpty)
	}
	r.markVersion, err = r.shared.Apply(ctx, Batch{
		If:  []Condition{{Key: keyspace.RestoreMark, Version: earlier.Version}},
		Put: []Put{{Key: keyspace.RestoreMark}},
	})
	if err != nil {
		return err
	}
	// A replica or data may have come between the first check and the mark.
	err = r.checkAllowed(ctx)
	if err != nil && earlier.Version == 0 {
		// No restore has touched the data, so the mark can go.
		_, unmarkErr := r.shared.Apply(ctx, Batch{If: r.fence(), Delete: []string{keyspace.RestoreMark}})
		err = errors.Join(err, unmarkErr)
	}
	return err
}

// checkAllowed returns an error if a replica is running, or if the store has data and the
// restore is not forced.
func (r *sharedRestore) checkAllowed(ctx context.Context) error {
	replicas, err := r.shared.Scan(ctx, keyspace.ReplicaPrefix, "", 1)
	if len(replicas) > 0 {
		return fmt.Errorf("the prefix %w: stop its replicas first", ErrInUse)
	}
	if err != nil || r.force {
		return err
	}
	entries, err := r.shared.Scan(ctx, "", "", 2) // one of them may be the mark
	isData := func(entry Entry) bool { return entry.Version != r.markVersion }
	if slices.ContainsFunc(entries, isData) {
		return fmt.Errorf("the prefix %w", ErrNotEmpty)
	}
	return err
}

// deleteOld deletes every key but the mark.
func (r *sharedRestore) deleteOld(ctx context.Context) error {
	return forEachChunk(All(ctx, r.shared, ""), maxRestoreKeys, maxRestoreBytes, func(chunk []Entry) error {
		var batch Batch
		for _, entry := range chunk {
			if entry.Key != keyspace.RestoreMark {
				batch.Delete = append(batch.Delete, entry.Key)
			}
		}
		return r.apply(ctx, batch)
	})
}

// putNew writes the entries of content that replicas share.
func (r *sharedRestore) putNew(ctx context.Context, content entrySeq) error {
	return forEachChunk(content, maxRestoreKeys, maxRestoreBytes, func(chunk []Entry) error {
		var batch Batch
		for _, entry := range chunk {
			if keyspace.IsShared(entry.Key) {
				batch.Put = append(batch.Put, Put{Key: entry.Key, Value: entry.Value})
			}
		}
		if len(batch.Put) == 0 {
			return nil
		}
		if err := r.apply(ctx, batch); err != nil {
			return fmt.Errorf("at the key %.80q: %w", batch.Put[0].Key, err)
		}
		return nil
	})
}

// apply applies the batch, unless another restore has begun.
func (r *sharedRestore) apply(ctx context.Context, batch Batch) error {
	batch.If = r.fence()
	_, err := r.shared.Apply(ctx, batch)
	if tool.CodeOf(err) == tool.Conflict {
		return fmt.Errorf("the prefix %w: another restore has begun", ErrInUse)
	}
	return err
}

// fence holds until another restore replaces the mark.
func (r *sharedRestore) fence() []Condition {
	return []Condition{{Key: keyspace.RestoreMark, Version: r.markVersion}}
}
