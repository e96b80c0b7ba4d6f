package runtime

import (
	"context"
	"os"
	"path/filepath"

	"github.com/meshlite/meshlite/store"
)

// Store says where the state that replicas share is kept.
type Store struct {
	// Etcd lists the cluster's endpoints. Empty keeps all state in the data folder.
	Etcd []string `json:"etcd,omitempty"`
}

func (Store) check() error { return nil }

func (Store) differs(Store) bool { return false }

// openStore sets n.dataDir, n.local, n.shared and n.key.
func (n *Node) openStore() (err error) {
	if n.dataDir = n.cfg.DataDir; n.dataDir == "" {
		if n.dataDir, err = os.MkdirTemp("", "meshlite-"); err != nil {
			return err
		}
		n.onClose(func(context.Context) error { return os.RemoveAll(n.dataDir) })
	}
	if err := os.MkdirAll(n.dataDir, 0o700); err != nil {
		return err
	}
	if n.local, err = store.Open(filepath.Join(n.dataDir, "meshlite.db")); err != nil {
		return err
	}
	n.shared = n.local
	n.onClose(func(context.Context) error { return n.local.Close() })
	return nil
}
