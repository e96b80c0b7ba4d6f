// Package userfile changes the files that people keep by hand, so that nothing in them is lost.
package userfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/meshlite/meshlite/internal/fileowner"
)

const (
	// maxSize is past what any reader of these files accepts.
	maxSize = 64 << 20

	// A draft that has been there for abandonedAge was left by a command that died.
	abandonedAge = 10 * time.Second
	draftPoll    = 20 * time.Millisecond
)

// Edit replaces a file's bytes with what change makes of them, and reports whether they differ.
// A file that is not there has none, and is created for its owner alone, since it may get secrets.
//
// The swap is one step, so a crash, a full disk or an error leaves the old file. It keeps the file's
// permissions and owner, and a symbolic link to it. Commands that edit one file take turns.
func Edit(path string, change func(before []byte) ([]byte, error)) (changed bool, err error) {
	if _, err := os.Lstat(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return false, err
		}
	} else if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	draft, err := createDraft(path)
	if err != nil {
		return false, err
	}
	defer func() {
		if !changed { // Otherwise the name may be the next command's already.
			draft.Close()
			os.Remove(draft.Name())
		}
	}()

	before, mode, err := read(path)
	if err != nil {
		return false, err
	}
	after, err := change(before)
	if err != nil || bytes.Equal(before, after) {
		return false, err
	}
	if mode&0o200 == 0 {
		return false, errors.New("it is read-only")
	}
	fileowner.Copy(path, draft.Name())
	_, err = draft.Write(after)
	err = errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close())
	if err != nil {
		return false, err
	}
	if now, _, err := read(path); err != nil || !bytes.Equal(now, before) {
		return false, cmp.Or(err, errors.New("another program has just changed it; try again"))
	}
	err = os.Rename(draft.Name(), path)
	return err == nil, err
}

// createDraft creates the file that will take the place of path. Its one name makes it a lock too.
func createDraft(path string) (*os.File, error) {
	name := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".meshlite-draft")
	for start := time.Now(); time.Since(start) < 2*abandonedAge; time.Sleep(draftPoll) {
		draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if !errors.Is(err, fs.ErrExist) {
			return draft, err
		}
		if info, err := os.Lstat(name); err == nil && time.Since(info.ModTime()) > abandonedAge {
			os.Remove(name)
		}
	}
	return nil, fmt.Errorf("another command is changing it; if none is, remove %s", name)
}

// read returns a file's bytes and permissions, or those of a new one.
func read(path string) ([]byte, fs.FileMode, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0o600, nil
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, errors.New("it is not a regular file")
	case info.Size() > maxSize:
		return nil, 0, errors.New("it is too large")
	}
	data, err := os.ReadFile(path)
	return data, info.Mode().Perm(), err
}
