//go:build outside

package etcd_test

import (
	"crypto/rand"
	"errors"
	"strconv"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func TestEtcdKeepsNoPlainValueEvenInItsHistory(t *testing.T) {
	t.Parallel()
	cluster := startEtcd(t, 1)
	cfg := newConfig(cluster)
	plain := connect(t, cfg)
	revision := storekit.Put(t, plain, "login", "hunter2, at first")
	storekit.Put(t, plain, "login", "hunter2")

	keyed := cfg
	keyed.EncryptionKey = rand.Text()
	first := nodetest.New(t, runtime.Config{Name: "first", Store: keyed})
	client, err := clientv3.New(clientv3.Config{Endpoints: cfg.Etcd})
	testkit.Must(t, err)
	defer client.Close()
	_, err = client.Get(t.Context(), cfg.Prefix, clientv3.WithPrefix(), clientv3.WithRev(int64(revision)))
	if !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("reading the revision with the plain value gave %v", err)
	}
	all, err := client.Get(t.Context(), cfg.Prefix, clientv3.WithPrefix())
	testkit.Must(t, err)
	for _, pair := range all.Kvs {
		testkit.WantOmits(t, string(pair.Value), "hunter2", "first")
		if string(pair.Key) == cfg.Prefix+"/format" && string(pair.Value) != strconv.Itoa(keyspace.EncryptedFormat) {
			t.Errorf("the format is %s", pair.Value)
		}
	}
	if _, err := runtime.New(runtime.Config{Name: "keyless", Store: cfg}); !errors.Is(err, store.ErrKey) {
		t.Errorf("a replica with no key gave %v", err)
	}

	keyed.PreviousEncryptionKey = keyed.EncryptionKey
	keyed.EncryptionKey = rand.Text()
	second := nodetest.New(t, runtime.Config{Name: "second", Store: keyed})
	_, err = second.CreateToken(t.Context(), "ci", runtime.TokenOptions{})
	testkit.Must(t, err)
	testkit.Must(t, first.RevokeToken(t.Context(), "ci"))
	if got := storekit.Get(t, connect(t, keyed), "login"); string(got.Value) != "hunter2" {
		t.Errorf("the value is now %q", got.Value)
	}
}

func TestEncryptingLeavesTheHistoryOfAClusterThatOthersUse(t *testing.T) {
	t.Parallel()
	cluster := startEtcd(t, 1)
	cfg := newConfig(cluster)
	client, err := clientv3.New(clientv3.Config{Endpoints: cfg.Etcd})
	testkit.Must(t, err)
	defer client.Close()
	// This may be another group of replicas, under a longer prefix.
	theirs := cfg.Prefix + "/staging/data/key"
	first, err := client.Put(t.Context(), theirs, "first")
	testkit.Must(t, err)
	_, err = client.Put(t.Context(), theirs, "second")
	testkit.Must(t, err)
	storekit.Put(t, connect(t, cfg), "login", "hunter2")

	start := func(cfg store.Config, path string) string {
		var log testkit.Log
		file, shared, err := cfg.OpenAll(t.Context(), path, log.Logger())
		testkit.Must(t, err)
		defer file.Close()
		defer shared.Close()
		return log.String()
	}
	cfg.EncryptionKey = rand.Text()
	path := store.Path(t.TempDir())
	testkit.WantContains(t, start(cfg, path), "history", "etcdctl compact ")
	empty := cfg
	empty.Prefix = "/new"
	testkit.WantOmits(t, start(empty, store.Path(t.TempDir())), "history")

	// A restore of any store file deletes what the prefix held, and leaves the history too.
	_, err = store.Restore(t.Context(), path, store.Path(t.TempDir()), store.RestoreOptions{Store: cfg, Force: true})
	testkit.Must(t, err)
	if _, err := client.Get(t.Context(), theirs, clientv3.WithRev(first.Header.Revision)); err != nil {
		t.Errorf("another program's earlier value is gone: %v", err)
	}
}
