package compat_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// The stores of makeStores have every kind of key, so a new kind of secret is covered here too.
func TestNoSecretIsInAnEncryptedStoreOrItsBackup(t *testing.T) {
	t.Parallel()
	made := makeStores(t)
	dataDir := made.dirs["hub"]
	plain := storeContent(t, dataDir, "")
	var keys strings.Builder
	for key := range plain {
		keys.WriteString(key)
	}

	cfg := runtime.Config{Name: "hub", DataDir: dataDir, Transient: true, Store: store.Config{EncryptionKey: rand.Text()}}
	hub := nodetest.New(t, cfg)
	wantEqual(t, "the hub's key", hub.MeshKey(), made.HubKey)
	testkit.Must(t, hub.AddPlugin(t.Context(), "fixture", runtime.Plugin{Module: readPlugin(t), Allow: runtime.Allow{State: true}}))
	later := rand.Text()
	nodetest.CallText(t, hub, "fixture/keep", map[string]string{"note": later}, runtime.WithIdempotencyKey("later"))
	backupDir := backUp(t, hub)
	testkit.Must(t, hub.Close())

	for _, dir := range []string{dataDir, backupDir} {
		file, err := os.ReadFile(store.Path(dir))
		testkit.Must(t, err)
		for _, secret := range []string{made.AccessToken, made.RefreshToken, made.Token, made.Invite, later, cfg.Store.EncryptionKey} {
			if bytes.Contains(file, []byte(secret)) {
				t.Errorf("the secret %q is in the file", secret)
			}
		}
		for key, value := range plain {
			// A short value can occur by chance, and an incarnation's name is in keys too.
			if len(value) >= 8 && !strings.Contains(keys.String(), value) && bytes.Contains(file, []byte(value)) {
				t.Errorf("the value of %s is in the file", key)
			}
		}
		if format := recordedFormat(t, dir); format <= keyspace.Format {
			t.Errorf("the file has the format %d, which a release without encryption would read", format)
		}
	}

	for _, key := range []string{"", rand.Text()} {
		cfg.Store.EncryptionKey = key
		if _, err := runtime.New(cfg); !errors.Is(err, store.ErrKey) {
			t.Errorf("starting with the key %q gave %v", key, err)
		}
	}
}

func recordedFormat(t *testing.T, dataDir string) (format int) {
	db, err := bbolt.Open(store.Path(dataDir), 0, &bbolt.Options{ReadOnly: true})
	testkit.Must(t, err)
	defer db.Close()
	testkit.Must(t, db.View(func(tx *bbolt.Tx) error {
		format, err = strconv.Atoi(string(tx.Bucket([]byte("meshlite")).Get([]byte("format"))))
		return err
	}))
	return format
}
