package store

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/meshlite/meshlite/tool"

	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/store/internal/keyring"
)

// These are the reasons why a store is refused, for [errors.Is]. Opening a store, or starting
// a node, can give all but ErrNotEmpty.
var (
	// ErrInUse means that a node holds the file, that replicas are running, or that a
	// restore or a compaction is under way.
	ErrInUse = errors.New("is in use by another process or node")
	// ErrDamaged means that the file is cut short, corrupt or not a store.
	ErrDamaged = format.ErrDamaged
	// ErrNewer means that a later release wrote the store, in a format that this one cannot read.
	ErrNewer = format.ErrNewer
	// ErrKey means that the store is encrypted, and that [Config.EncryptionKey] is missing or wrong.
	ErrKey = keyring.ErrKey
	// ErrNotEmpty means that [Restore] would replace data, and was not forced.
	ErrNotEmpty = errors.New("already holds data")
)

// fileError names the file in err, which may be nil.
func fileError(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, ErrInUse), errors.Is(err, ErrDamaged), errors.Is(err, ErrNewer), errors.Is(err, ErrKey), errors.Is(err, ErrNotEmpty):
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the store %s %w", path, err)
	}
	return tool.Errorf(tool.Unavailable, tool.NotRun, "cannot use the store %s: %w", path, err)
}

// recoverDamage calls use, and turns a panic or a memory fault into [ErrDamaged]. That is
// how bbolt reacts to a bad page, and a file can go bad after it was checked.
func recoverDamage(use func() error) (err error) {
	previous := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(previous)
	defer func() {
		if cause := recover(); cause != nil {
			err = format.Damagedf("a page could not be read, so the file may have been cut or overwritten (%v)", cause)
		}
	}()
	return use()
}
