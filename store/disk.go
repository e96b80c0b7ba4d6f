package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockTimeout bounds the wait for a file's lock. It is enough for a holder that is just exiting.
const lockTimeout = 500 * time.Millisecond

// An openMode says how to open a file. Readers share its lock, and keep writers out.
type openMode int

const (
	readOnly openMode = iota
	readWrite
)

// openBolt opens and locks a file that exists.
func openBolt(path string, mode openMode) (*bolt.DB, error) {
	var file *os.File
	db, err := bolt.Open(path, 0, &bolt.Options{
		ReadOnly:     mode == readOnly,
		Timeout:      lockTimeout,
		FreelistType: bolt.FreelistMapType,
		NoStatistics: true,
		OpenFile: func(name string, flag int, perm os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag&^os.O_CREATE, perm)
			return file, err
		},
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrInUse
	case err != nil:
		return nil, err
	case !isAtPath(file, path):
		// The lock's last holder replaced the file, so writes to this one would be lost.
		db.Close()
		return nil, ErrInUse
	}
	return db, nil
}

// isAtPath reports whether path still names the open file.
func isAtPath(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

// A draft is a store file that is still being built, under a temporary name.
const (
	draftSuffix = ".draft"
	// abandonedDraftAge is the time without a write after which a draft is taken to be nobody's.
	abandonedDraftAge = time.Hour
)

// writeDraft returns the name of a new bbolt file beside path, which fill has written.
func writeDraft(path string, fill func(*bolt.DB) error) (string, error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*"+draftSuffix)
	if err != nil {
		return "", err
	}
	file.Close()
	db, err := openBolt(file.Name(), readWrite)
	if err == nil {
		db.AllocSize = 0 // no spare room at the end
		fillErr := recoverDamage(func() error { return fill(db) })
		closeErr := db.Close()
		err = errors.Join(fillErr, closeErr)
	}
	if err != nil {
		os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// removeDrafts clears away what a crash left of a backup or a compaction, unless it was written to
// within minAge. A recent draft may be another process's.
func removeDrafts(path string, minAge time.Duration) {
	files, _ := os.ReadDir(filepath.Dir(path))
	for _, file := range files {
		rest, isOfStore := strings.CutPrefix(file.Name(), filepath.Base(path)+".")
		if !isOfStore || !strings.HasSuffix(rest, draftSuffix) {
			continue
		}
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) >= minAge {
			os.Remove(filepath.Join(filepath.Dir(path), file.Name()))
		}
	}
}

// createEmpty makes an empty store appear at path in one step. A crash cannot leave half of
// one, so a short or empty file always means damage.
func createEmpty(path string) error {
	draft, err := writeDraft(path, func(db *bolt.DB) error { return db.Update(initialize) })
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	err = publish(path, draft)
	if errors.Is(err, fs.ErrExist) {
		return nil // another process was quicker
	}
	return err
}

// publish gives the draft the name path. The error is [fs.ErrExist] if that is taken.
func publish(path, draft string) error {
	err := os.Link(draft, path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		err = os.Rename(draft, path) // a file system without links
	}
	syncFolder(path)
	return err
}

// replaceFile renames the draft to path. Old is the file that is there, held open so that its
// lock keeps nodes out. It is nil if that file cannot be opened.
func replaceFile(old *bolt.DB, path, draft string) error {
	if old != nil && runtime.GOOS == "windows" {
		old.Close() // an open file cannot be replaced there
	}
	defer syncFolder(path)
	return os.Rename(draft, path)
}

// followLinks returns the file that path leads to, so that replacing it keeps a symbolic link.
func followLinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// syncFolder makes the name path durable, on the systems that can sync a folder.
func syncFolder(path string) {
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		folder.Close()
	}
}
