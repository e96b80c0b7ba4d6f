package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockPatience outlasts a holder that is just exiting.
const lockPatience = 500 * time.Millisecond

// The ways to open a file. Readers share its lock, and keep writers out.
const (
	readOnly  = true
	readWrite = false
)

func openBolt(path string, onlyRead bool) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		ReadOnly:     onlyRead,
		Timeout:      lockPatience,
		FreelistType: bolt.FreelistMapType,
		NoStatistics: true,
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrInUse
	}
	return db, err
}

// draft returns the name of a new bbolt file beside path, which fill has written.
func draft(path string, fill func(*bolt.DB) error) (string, error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return "", err
	}
	file.Close()
	db, err := openBolt(file.Name(), readWrite)
	if err == nil {
		err = errors.Join(guarded(func() error { return fill(db) }), db.Close())
	}
	if err != nil {
		os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// create makes an empty store appear at path in one step. A crash cannot leave half of
// one, so a short or empty file always means damage.
func create(path string) error {
	fresh, err := draft(path, func(db *bolt.DB) error { return db.Update(initialize) })
	if err != nil {
		return err
	}
	defer os.Remove(fresh)
	// A link, unlike a rename, cannot replace a store that another process has just made.
	if err := os.Link(fresh, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return replace(path, fresh) // a file system without links
	}
	syncFolder(path)
	return nil
}

// replace gives the file fresh the name path.
func replace(path, fresh string) error {
	if err := os.Rename(fresh, path); err != nil {
		return err
	}
	syncFolder(path)
	return nil
}

// syncFolder makes the name path durable, on the systems that can sync a folder.
func syncFolder(path string) {
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		folder.Close()
	}
}
