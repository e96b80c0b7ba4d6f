package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/tool"
)

// growthStep is the spare room that a growing file takes. Each step costs a sync, and
// bbolt's own 16 MiB would make a small write need that much room.
const growthStep = 256 << 10

// maxBackgroundReads bounds the reads that wait inside bbolt during a backup.
const maxBackgroundReads = 64

// Path returns the name of the store file in a node's data folder.
func Path(dataDir string) string { return filepath.Join(dataDir, "meshlite.db") }

// A File is a [Store] in one bbolt file, which one process holds at a time.
type File struct {
	path     string
	db       *bolt.DB
	watchers watchers
	rings    fileRings

	// These lead to writeLoop. They have no buffers: the callers that wait to send are the queues.
	smallBatches, largeBatches chan *pendingBatch

	closing   chan struct{}
	writer    sync.WaitGroup
	closeOnce func() error

	// bbolt shows readers a transaction just before its last sync. A reader that saw one
	// newer than syncedTx therefore waits for committing, which is nil between commits.
	committing atomic.Pointer[runningCommit]
	syncedTx   atomic.Int64

	// backups counts those under way, and backgroundReads has a value for each read that
	// runs on a goroutine of its own because of them.
	backups         atomic.Int32
	backgroundReads chan struct{}

	identity        fileIdentity
	lastWriteFailed atomic.Bool
	// damage is set once the file has been found damaged. Nothing is read or written after that.
	damage atomic.Pointer[error]
	// panicked is set along with it if bbolt has panicked. It may have kept a mutex, so it is not even closed.
	panicked atomic.Bool

	dropped []string
}

// Open opens the store at path, and creates it if there is no file. The folder must exist.
// Open verifies the whole file first, and leaves it untouched if the error is [ErrInUse],
// [ErrDamaged] or [ErrNewer]. See [File.Dropped] for the damage that it repairs.
// An encrypted file gives [ErrKey]: open it with [Config.OpenAll].
func Open(path string) (*File, error) { return openLocked(path, Config{}.lock()) }

// openRaw opens a file whose values are read as they are stored, even if they are encrypted.
func openRaw(path string) (*File, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createEmpty(path); err != nil {
			return nil, fileError(path, err)
		}
	}
	found, err := inspect(context.Background(), path)
	if err != nil {
		return nil, err
	}
	db, err := openBolt(path, readWrite)
	if err != nil {
		return nil, fileError(path, err)
	}
	removeDrafts(path, abandonedDraftAge)
	db.AllocSize = growthStep
	f := &File{
		path:            path,
		db:              db,
		smallBatches:    make(chan *pendingBatch),
		largeBatches:    make(chan *pendingBatch),
		closing:         make(chan struct{}),
		backgroundReads: make(chan struct{}, maxBackgroundReads),
		dropped:         found.lost,
	}
	if err := f.prepare(); err != nil {
		db.Close()
		return nil, fileError(path, err)
	}
	f.closeOnce = sync.OnceValue(func() error {
		close(f.closing)
		f.writer.Wait()
		if f.panicked.Load() {
			return fileError(path, *f.damage.Load())
		}
		return fileError(path, recoverDamage(db.Close))
	})
	f.writer.Go(f.writeLoop)
	return f, nil
}

// prepare deletes the lost records, and notes which file is open and its last transaction.
func (f *File) prepare() error {
	if err := dropLost(f.db, f.dropped); err != nil {
		return err
	}
	if err := f.identity.init(f.path); err != nil {
		return err
	}
	return f.db.View(func(tx *bolt.Tx) error {
		f.syncedTx.Store(int64(tx.ID()))
		return nil
	})
}

// Close implements [Store].
func (f *File) Close() error { return f.closeOnce() }

// Get implements [Store].
func (f *File) Get(ctx context.Context, key string) (Entry, error) {
	entry, err := view(ctx, f, func(data *bolt.Bucket) (Entry, error) {
		name := []byte(key)
		record := data.Get(name)
		if record == nil || f.hides(data, name, record) {
			return Entry{}, nil
		}
		return f.readValue(name, record)
	})
	entry.Key = key
	return entry, err
}

// Scan implements [Store].
func (f *File) Scan(ctx context.Context, prefix, after string, limit int) ([]Entry, error) {
	return view(ctx, f, func(data *bolt.Bucket) ([]Entry, error) {
		var entries []Entry
		cursor := data.Cursor()
		keyPrefix := []byte(prefix)
		start := []byte(max(prefix, after+"\x00")) // the least key that both allow
		for key, record := cursor.Seek(start); key != nil; key, record = cursor.Next() {
			if !bytes.HasPrefix(key, keyPrefix) {
				break
			}
			if f.hides(data, key, record) {
				continue
			}
			entry, err := f.readValue(key, record)
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry)
			if len(entries) == limit {
				break
			}
		}
		return entries, nil
	})
}

// Visit calls visit with each entry whose key starts with prefix, in key order and as they were at
// one moment, until it returns an error. Unlike Scan, it holds one entry at a time. If the file outgrows
// its memory map meanwhile, its reads and writes wait, so visit must not use it or wait for a network.
func (f *File) Visit(ctx context.Context, prefix string, visit func(Entry) error) error {
	f.backups.Add(1)
	defer f.backups.Add(-1)
	var visitErr error
	_, err := readDurable(ctx, f, func(data *bolt.Bucket) (none struct{}, err error) {
		cursor := data.Cursor()
		keyPrefix := []byte(prefix)
		for key, record := cursor.Seek(keyPrefix); key != nil && bytes.HasPrefix(key, keyPrefix); key, record = cursor.Next() {
			if f.hides(data, key, record) {
				continue
			}
			entry, err := f.readValue(key, record)
			if err != nil {
				return none, err
			}
			visitErr = visit(entry)
			if visitErr == nil && ctx.Err() != nil {
				visitErr = tool.Interrupted(ctx, tool.NotRun)
			}
			if visitErr != nil {
				break
			}
		}
		return none, nil
	})
	return cmp.Or(err, visitErr)
}

// hides reports whether a record counts as absent.
func (f *File) hides(data *bolt.Bucket, key, record []byte) bool {
	return isLost(data, key, record) || (f.rings.encrypts() && isKeyring(string(key)))
}

// readValue returns a record's entry, decrypted.
func (f *File) readValue(key, record []byte) (Entry, error) {
	entry, err := readEntry(key, record)
	if err == nil && f.rings.encrypts() {
		entry.Value, err = f.rings.decrypt(entry.Key, entry.Value)
	}
	return entry, err
}

// Watch implements [Store].
func (f *File) Watch(ctx context.Context, prefix string) <-chan struct{} {
	return f.watchers.add(ctx, prefix)
}

// Size returns the bytes that the file takes up, free pages included, or 0 if it is closed.
func (f *File) Size() tool.Size {
	size, _ := view(context.Background(), f, func(data *bolt.Bucket) (int64, error) { return data.Tx().Size(), nil })
	return tool.Size(size)
}

// view runs read on a snapshot, and returns once that snapshot is durable, or ctx has ended.
func view[T any](ctx context.Context, f *File, read func(data *bolt.Bucket) (T, error)) (T, error) {
	var none T
	if ctx.Err() != nil {
		return none, tool.Interrupted(ctx, tool.NotRun)
	}
	if f.backups.Load() == 0 {
		return readDurable(ctx, f, read)
	}

	// A write that outgrows the memory map waits for a backup's snapshot, and every read then
	// waits for that write, inside bbolt. Only another goroutine can be left behind there.
	select {
	case f.backgroundReads <- struct{}{}:
	case <-ctx.Done():
		return none, tool.Interrupted(ctx, tool.NotRun)
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = readDurable(ctx, f, read)
		<-f.backgroundReads
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, tool.Interrupted(ctx, tool.NotRun)
	}
}

// readDurable is view, for a caller that can wait for bbolt's locks.
func readDurable[T any](ctx context.Context, f *File, read func(data *bolt.Bucket) (T, error)) (T, error) {
	var result, none T
	var seenTx int64
	syncedBefore := f.syncedTx.Load()
	err := f.callBolt(func() error {
		return f.db.View(func(tx *bolt.Tx) (err error) {
			seenTx = int64(tx.ID())
			if seenTx < syncedBefore {
				return errOverwritten()
			}
			result, err = read(tx.Bucket(dataBucket))
			return err
		})
	})
	if err != nil {
		return none, fileError(f.path, f.noteDamage(err))
	}
	if seenTx > syncedBefore {
		if err := f.awaitSynced(ctx, seenTx); err != nil {
			return none, err
		}
	}
	return result, nil
}

// awaitSynced returns nil once a transaction that a reader has seen is durable.
func (f *File) awaitSynced(ctx context.Context, txID int64) error {
	commit := f.committing.Load()
	if commit != nil && txID > f.syncedTx.Load() {
		select {
		case <-commit.done:
		case <-ctx.Done():
			return tool.Interrupted(ctx, tool.NotRun)
		}
	}
	if txID <= f.syncedTx.Load() {
		return nil
	}
	// Either its sync failed, which is the damage that stands, or this process never made it.
	_ = f.noteDamage(errOverwritten())
	return fileError(f.path, *f.damage.Load())
}

// callBolt runs code that calls bbolt, unless the file has been found damaged.
func (f *File) callBolt(call func() error) error {
	if earlier := f.damage.Load(); earlier != nil {
		return *earlier
	}
	panicked := true
	err := recoverDamage(func() error {
		err := call()
		panicked = false
		return err
	})
	if panicked {
		_ = f.noteDamage(err)
		f.panicked.Store(true)
	}
	return err
}
