// Package store configures and maintains a node's durable state.
//
// A node keeps its state in one file, at [Path]. With a [Config] that names etcd, it shares
// most of that state with its replicas. The functions here work on a node that is stopped,
// and on backups; a running node has Node.Backup in package runtime.
package store

import (
	"context"
	"io"
	"path/filepath"

	"github.com/meshlite/meshlite/internal/kv"
	"github.com/meshlite/meshlite/tool"
)

// The reasons why a store is refused, for [errors.Is]. Starting a node can give all but ErrNotEmpty.
var (
	// ErrInUse means that a node holds the file, that replicas are running, or that a
	// restore or a compaction is under way.
	ErrInUse = kv.ErrInUse
	// ErrDamaged means that the file is cut short, corrupt or not a store.
	ErrDamaged = kv.ErrDamaged
	// ErrNewer means that a later release wrote the store, in a format that this one cannot read.
	ErrNewer = kv.ErrNewer
	// ErrNotEmpty means that [Restore] would replace data, and was not forced.
	ErrNotEmpty = kv.ErrNotEmpty
)

// Path returns the name of the store file in a node's data folder.
func Path(dataDir string) string { return filepath.Join(dataDir, "meshlite.db") }

// A Report describes a sound store file.
type Report struct {
	// Keys counts the entries.
	Keys int `json:"keys"`
	// Data is the size of their keys and values.
	Data tool.Size `json:"data"`
	// File is the size of the file.
	File tool.Size `json:"file"`
}

// Check verifies every page and every value of a store file that no node holds, such as
// a backup. It never writes to the file.
func Check(ctx context.Context, path string) (Report, error) {
	report, err := kv.Check(ctx, path)
	return Report(report), err
}

// Compact rewrites a store file that no node holds, without its free pages, and reports on
// it before and after. If it fails, the file is as it was.
func Compact(ctx context.Context, path string) (before, after Report, err error) {
	old, fresh, err := kv.Compact(ctx, path)
	return Report(old), Report(fresh), err
}

// BackupOptions say what [Backup] reads besides the file.
type BackupOptions struct {
	// Store, if it names etcd, is where the state that replicas share comes from. The node's
	// file is then created if there is none.
	Store Config
}

// Backup writes a copy of the store at path, which no node may hold. The copy is itself a
// store file, and holds the node's key and other secrets.
func Backup(ctx context.Context, path string, w io.Writer, options BackupOptions) error {
	return kv.Backup(ctx, path, w, kv.Config(options.Store))
}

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
	report, err := kv.Restore(ctx, backup, path, kv.RestoreOptions{Store: kv.Config(options.Store), Force: options.Force})
	return Report(report), err
}
