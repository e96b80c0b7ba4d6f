package store

// This file opens a node's stores, and encrypts its file. encryptedshared.go does that for a shared store.
//
// With a key, every value is encrypted, whatever its key and whoever writes it, so nothing above this
// package has to say what is secret. Keys are not encrypted, and so must never hold a secret.
//
// The keys that replicas share have one keyring and the node's own have another, even in one file.
// Each ring therefore travels with its values when a backup joins the two parts or a restore splits them.

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/internal/fileowner"
	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/store/internal/keyring"
	"github.com/meshlite/meshlite/tool"
)

// OpenAll opens the file at path as [Open] does, and the shared store as [Config.Open] does. If the
// configuration has an EncryptionKey, it converts what is not yet encrypted with that. It changes
// neither store unless the keys open both. What is left for the operator to do goes to log, which may be nil.
func (c Config) OpenAll(ctx context.Context, path string, log *slog.Logger) (*File, Shared, error) {
	if err := c.Check(); err != nil {
		return nil, nil, err
	}
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	lock := c.lock()
	file, err := openLocked(path, lock)
	if err != nil {
		return nil, nil, err
	}
	shared, err := c.openShared(ctx, lock, log)
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	if lock.HasKey() && !file.rings.isCurrent {
		file, err = file.convert(ctx, lock, log)
	}
	if err != nil {
		if shared != nil {
			shared.Close()
		}
		return nil, nil, err
	}
	return file, shared, nil
}

// convertAll converts what [Config.OpenAll] does, and leaves nothing open.
func (c Config) convertAll(ctx context.Context, path string) error {
	file, shared, err := c.OpenAll(ctx, path, nil)
	if err != nil {
		return err
	}
	if shared != nil {
		shared.Close()
	}
	return file.Close()
}

func (c Config) lock() *keyring.Lock {
	return keyring.NewLock(c.EncryptionKey, c.PreviousEncryptionKey)
}

// openLocked opens a file with its keyrings, if it has any.
func openLocked(path string, lock *keyring.Lock) (*File, error) {
	f, err := openRaw(path)
	if err != nil {
		return nil, err
	}
	f.rings, err = readRings(f.db, lock)
	if err != nil {
		f.Close()
		return nil, fileError(path, err)
	}
	return f, nil
}

// checkOpensFile fails if the file at path is encrypted with a key that the lock lacks. It changes nothing.
func checkOpensFile(ctx context.Context, path string, lock *keyring.Lock) error {
	db, _, err := openChecked(ctx, path)
	if err != nil {
		return nil // It is absent, or the node reports what is wrong with it.
	}
	defer db.Close()
	if _, err := readRings(db, lock); errors.Is(err, ErrKey) {
		return fileError(path, err)
	}
	return nil
}

// convert replaces the file with a copy that a new data key encrypts, and returns that. It closes f.
// A copy has no free pages with the old values in them, and a crash leaves one file or the other.
func (f *File) convert(ctx context.Context, lock *keyring.Lock, log *slog.Logger) (*File, error) {
	err := f.replaceWith(ctx, f.rings.reencrypt(fileEntries(f.db), lock))
	closeErr := f.Close()
	if err != nil || closeErr != nil {
		return nil, errors.Join(fileError(f.path, err), closeErr)
	}
	converted, err := openLocked(f.path, lock)
	if err != nil {
		return nil, err
	}
	converted.dropped = f.dropped
	log.Info("the store's file is now encrypted with store.encryptionKey", "file", f.path)
	for _, kept := range replacedFiles(f.path) {
		log.Warn("a copy that a restore kept is not encrypted with this key: delete it unless you need it", "file", kept)
	}
	return converted, nil
}

func (f *File) replaceWith(ctx context.Context, content entrySeq) error {
	path := followLinks(f.path)
	// What a crash left of an earlier backup has the old values too.
	removeDrafts(f.path, 0)
	removeDrafts(path, 0)
	draft, err := copyToDraft(ctx, path, content)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	fileowner.Copy(path, draft)
	return replaceFile(f.db, path, draft)
}

// fileRings are the keyrings of one file. With the zero value, nothing is encrypted.
type fileRings struct {
	local, shared *keyring.Ring // nil if that part of the file is not encrypted
	// isCurrent says that both are there, and that neither is in need of a conversion.
	isCurrent bool
}

func readRings(db *bolt.DB, lock *keyring.Lock) (fileRings, error) {
	rings := fileRings{isCurrent: true}
	read := func(data *bolt.Bucket, key string) (*keyring.Ring, error) {
		record := data.Get([]byte(key))
		if record == nil {
			rings.isCurrent = false
			return nil, nil
		}
		ring, byPrevious, err := lock.Open(record[valueOffset:])
		if byPrevious || ring.Exposed || ring.Converting {
			rings.isCurrent = false
		}
		return &ring, err
	}
	err := db.View(func(tx *bolt.Tx) (err error) {
		rings.local, err = read(tx.Bucket(dataBucket), keyspace.LocalKeyring)
		if err == nil {
			rings.shared, err = read(tx.Bucket(dataBucket), keyspace.SharedKeyring)
		}
		return err
	})
	return rings, err
}

// encrypts reports whether any part of the file is encrypted.
func (r fileRings) encrypts() bool { return r.local != nil || r.shared != nil }

func (r fileRings) ringOf(key string) *keyring.Ring {
	if keyspace.IsShared(key) {
		return r.shared
	}
	return r.local
}

func (r fileRings) encrypt(key string, value []byte) []byte {
	return r.ringOf(key).Encrypt(key, value)
}

func (r fileRings) decrypt(key string, stored []byte) ([]byte, error) {
	ring := r.ringOf(key)
	if ring == nil {
		return stored, nil
	}
	return ring.Decrypt(key, stored)
}

// reencrypt yields a file's entries as a new data key encrypts them, and then the keyrings with that key.
func (r fileRings) reencrypt(entries entrySeq, lock *keyring.Lock) entrySeq {
	var ring keyring.Ring
	ring.AddKey()
	stored := lock.Close(ring)
	return func(yield func(Entry, error) bool) {
		for entry, err := range entries {
			if isKeyring(entry.Key) {
				continue
			}
			if err == nil {
				entry.Value, err = r.decrypt(entry.Key, entry.Value)
			}
			entry.Value = ring.Encrypt(entry.Key, entry.Value)
			if !yield(entry, err) || err != nil {
				return
			}
		}
		for _, key := range keyrings {
			if !yield(Entry{Key: key, Value: stored, Version: 1}, nil) {
				return
			}
		}
	}
}

// keyrings are the keys that an encrypted store hides from its users.
var keyrings = []string{keyspace.LocalKeyring, keyspace.SharedKeyring}

func isKeyring(key string) bool { return slices.Contains(keyrings, key) }

// encryptBatch returns a copy of a batch with its values encrypted.
func encryptBatch(batch Batch, encrypt func(key string, value []byte) []byte) (Batch, error) {
	for key := range batch.changedKeys {
		if isKeyring(key) {
			return Batch{}, tool.Errorf(tool.Invalid, tool.NotRun, "the key %q belongs to the store's encryption", key)
		}
	}
	batch.Put = slices.Clone(batch.Put)
	for i, put := range batch.Put {
		batch.Put[i].Value = encrypt(put.Key, put.Value)
	}
	return batch, nil
}

// hasKeyWithPrefix reports whether a scan of prefix could meet one of keys.
func hasKeyWithPrefix(keys []string, prefix string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, prefix) })
}
