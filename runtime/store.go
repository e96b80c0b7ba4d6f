package runtime

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/replicas"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/store"
)

func checkStore(cfg store.Config) error { return cfg.Check() }

// storeDiffers reports whether two configurations name different stores or settings. It leaves
// out the drivers, which hold functions and so cannot be compared.
func storeDiffers(a, b store.Config) bool {
	a.Driver = store.Driver{}
	b.Driver = store.Driver{}
	return !reflect.DeepEqual(a, b)
}

// Backup writes a consistent copy of the node's store, which [store.Restore] reads, while
// the node runs. It includes what is in a shared store, and holds the node's key and other
// secrets.
func (n *Node) Backup(ctx context.Context, w io.Writer) error {
	shared, _ := n.shared.(store.Shared)
	return n.local.Backup(ctx, w, shared)
}

// openStore opens the node's own file and the shared store, if there is one.
// It sets n.dataDir, n.local, n.key, n.shared and n.state.
//
// With store.encryptionKey both encrypt every value, so a secret needs only to be kept out of its key.
func (n *Node) openStore() (err error) {
	if err := n.openDataDir(); err != nil {
		return fmt.Errorf("data folder: %w", err)
	}
	var shared store.Shared
	n.local, shared, err = n.cfg.Store.OpenAll(n.ctx, store.Path(n.dataDir), n.log)
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) error { return n.local.Close() })
	if err := n.useShared(shared); err != nil {
		return err
	}
	if dropped := n.local.Dropped(); len(dropped) > 0 {
		n.log.Warn("damaged records that the node can do without were dropped from the store", "records", len(dropped), "first", dropped[0])
	}
	if err := n.loadKey(); err != nil {
		return err
	}
	n.state = state.New(n.shared, n.limits.PluginState)
	n.onClose(n.state.Close)
	return nil
}

// openDataDir makes the configured data folder, or else a temporary one that goes with the node.
func (n *Node) openDataDir() error {
	if n.cfg.DataDir == "" {
		dir, err := os.MkdirTemp("", "meshlite-")
		if err != nil {
			return err
		}
		n.dataDir = dir
		n.onClose(func(context.Context) error { return os.RemoveAll(dir) })
		return nil
	}
	n.dataDir = n.cfg.DataDir
	if err := os.MkdirAll(n.dataDir, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(n.dataDir)
	if err != nil {
		return err
	}
	if private := ensurePrivateDir(n.dataDir, info.Mode()); !private {
		n.log.Warn("other users can enter the data folder: give the node one of its own", "folder", n.dataDir)
	}
	return nil
}

// ensurePrivateDir closes a folder to other users if it can, and reports whether it is closed.
func ensurePrivateDir(dir string, mode fs.FileMode) bool {
	if mode.Perm()&0o077 == 0 {
		return true
	}
	if mode&fs.ModeSticky != 0 {
		return false // a folder such as /tmp is everybody's
	}
	err := os.Chmod(dir, 0o700) // a mounted volume may not be ours to change
	return err == nil
}

// loadKey reads the node's key, and makes it at the first start. That write needs no
// condition, since nobody else can have the file open.
func (n *Node) loadKey() error {
	entry, err := n.local.Get(n.ctx, keyspace.NodeKey)
	if err == nil && entry.Version == 0 {
		entry.Value = make([]byte, ed25519.SeedSize)
		rand.Read(entry.Value)
		_, err = n.local.Apply(n.ctx, store.Batch{Put: []store.Put{{Key: keyspace.NodeKey, Value: entry.Value}}})
	}
	if err != nil {
		return err
	}
	if len(entry.Value) != ed25519.SeedSize {
		return fmt.Errorf("the store %s %w: the node's key has the wrong length", store.Path(n.dataDir), store.ErrDamaged)
	}
	n.key = ed25519.NewKeyFromSeed(entry.Value)
	return nil
}

// useShared takes on the shared store. Without one, the node's own file stands in for it.
func (n *Node) useShared(shared store.Shared) error {
	n.shared = n.local
	if shared == nil {
		return nil
	}
	n.shared = shared
	n.onClose(func(context.Context) error { return shared.Close() })
	if err := replicas.CheckRestored(n.ctx, shared); err != nil {
		return err
	}
	return auth.StayClosed(n.ctx, n.local, shared)
}
