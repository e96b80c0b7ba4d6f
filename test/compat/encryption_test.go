package compat_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"slices"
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
	cfg := runtime.Config{Name: "hub", DataDir: dataDir, Transient: true}
	hub := nodetest.New(t, cfg)
	secrets := append(storeSecrets(t, hub), made.AccessToken, made.RefreshToken, made.Token, made.Invite)
	testkit.Must(t, hub.Close())
	plain := storeContent(t, dataDir, "")
	var keys strings.Builder
	for key := range plain {
		keys.WriteString(key)
	}

	cfg.Store.EncryptionKey = rand.Text()
	hub = nodetest.New(t, cfg)
	wantEqual(t, "the hub's key", hub.MeshKey(), made.HubKey)
	// These are written encrypted, and take the place of those that were converted.
	secrets = slices.Concat(secrets, storeSecrets(t, hub), []string{cfg.Store.EncryptionKey})
	backupDir := backUp(t, hub)
	testkit.Must(t, hub.Close())

	for _, dir := range []string{dataDir, backupDir} {
		file, err := os.ReadFile(store.Path(dir))
		testkit.Must(t, err)
		for _, secret := range secrets {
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

// storeSecrets has a node store new secrets: an identity's, a tenant's, and one in a plugin's state and a call's result.
func storeSecrets(t *testing.T, node *runtime.Node) []string {
	ctx := t.Context()
	ofIdentity, ofTenant, inState := rand.Text(), rand.Text(), rand.Text()
	testkit.Must(t, node.AddServer(ctx, "own", runtime.Server{Command: "unused", Credentials: "caller", Env: map[string]string{"KEY": "${caller:KEY}"}}))
	testkit.Must(t, node.Credentials("own", "token:ci").SetSecret(ctx, "KEY", ofIdentity))

	tenant, err := node.Tenant(ctx, "acme", runtime.TenantOptions{})
	testkit.Must(t, err)
	plugin := runtime.Plugin{Module: readPlugin(t), Allow: runtime.Allow{State: true}, Secrets: map[string]runtime.Secret{"api": {Value: ofTenant}}}
	testkit.Must(t, tenant.Install(ctx, "fixture", plugin))
	_, err = tenant.Call(ctx, "fixture/keep", map[string]string{"note": inState}, runtime.WithIdempotencyKey(rand.Text()))
	testkit.Must(t, err)
	return []string{ofIdentity, ofTenant, inState}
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
