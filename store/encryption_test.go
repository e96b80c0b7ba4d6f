package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/store/storetest"
	"github.com/meshlite/meshlite/tool"
)

const (
	firstKey  = "the first key of the test"
	secondKey = "the second key of the test"
)

// withKeys returns cfg with an encryption key, and any previous one.
func withKeys(cfg store.Config, key string, previous ...string) store.Config {
	cfg.EncryptionKey = key
	cfg.PreviousEncryptionKey = strings.Join(previous, "")
	return cfg
}

func openAll(t *testing.T, cfg store.Config, path string) (*store.File, store.Shared) {
	t.Helper()
	file, shared, err := cfg.OpenAll(t.Context(), path, nil)
	testkit.Must(t, err)
	t.Cleanup(func() { file.Close() })
	return file, shared
}

func openShared(t *testing.T, cfg store.Config) store.Shared {
	t.Helper()
	shared, err := cfg.Open(t.Context())
	testkit.Must(t, err)
	return shared
}

// putSecrets writes more values than one batch of a conversion takes, and returns them.
func putSecrets(t *testing.T, s store.Store) map[string]string {
	content := map[string]string{"empty": ""}
	for i := range 150 {
		content[fmt.Sprint("login/", i)] = fmt.Sprint("hunter2-", i)
	}
	var batch store.Batch
	for key, value := range content {
		batch.Put = append(batch.Put, store.Put{Key: key, Value: []byte(value)})
	}
	storekit.Apply(t, s, batch)
	return content
}

func wantErrKey(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, store.ErrKey) || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want ErrKey and %q", err, words)
	}
}

func TestEncryptedStoresKeepTheContract(t *testing.T) {
	t.Parallel()
	storetest.TestStore(t, func(t *testing.T) store.Store {
		file, _ := openAll(t, store.Config{EncryptionKey: firstKey}, store.Path(t.TempDir()))
		return file
	})
	storetest.TestStore(t, func(t *testing.T) store.Store {
		backEnd := &closingShared{Shared: storekit.Shared{Store: storekit.File(t)}}
		return openShared(t, withKeys(configOf(backEnd), firstKey))
	})
}

// A closingShared has one user, and closes with it.
type closingShared struct{ storekit.Shared }

func (s *closingShared) Close() error { return s.Store.Close() }

func TestAFileIsConvertedWithNoTraceAndItsKeyChanged(t *testing.T) {
	t.Parallel()
	path := store.Path(t.TempDir())
	plain := storekit.Open(t, path)
	storekit.Put(t, plain, "gone", strings.Repeat("hunter2 in a free page ", 1000))
	content := putSecrets(t, plain)
	content["node/key"] = "hunter2 of the node"
	version := storekit.Put(t, plain, "node/key", content["node/key"])
	storekit.Apply(t, plain, store.Batch{Delete: []string{"gone"}})
	plainBackup := backUp(t, plain, nil)
	testkit.Must(t, plain.Close())
	draft := path + ".123.draft"
	testkit.Must(t, os.WriteFile(draft, readFile(t, path), 0o600))

	first := store.Config{EncryptionKey: firstKey}
	file, _ := openAll(t, first, path)
	wantContent(t, file, content)
	if got := storekit.Get(t, file, "node/key").Version; got != version {
		t.Errorf("the conversion changed a version from %d to %d", version, got)
	}
	content["new"] = "hunter2, later"
	storekit.Put(t, file, "new", content["new"])
	backup := backUp(t, file, nil)
	testkit.Must(t, file.Close())
	restored := store.Path(t.TempDir())
	testkit.Must(t, errorOf(store.Restore(t.Context(), plainBackup, restored, store.RestoreOptions{Store: first})))
	for _, name := range []string{path, backup, restored} {
		if bytes.Contains(readFile(t, name), []byte("hunter2")) {
			t.Errorf("%s has a value in plain text", name)
		}
	}
	if errorOf(os.Stat(draft)) == nil {
		t.Error("a plain draft is still there")
	}

	before := readFile(t, path)
	wrong := store.Config{EncryptionKey: secondKey}
	wantErrKey(t, errorOf(store.Open(path)), "store.encryptionKey is not set")
	_, _, err := wrong.OpenAll(t.Context(), path, nil)
	wantErrKey(t, err, "a key other than store.encryptionKey")
	wantErrKey(t, store.Backup(t.Context(), path, io.Discard, store.BackupOptions{Store: wrong}), "a key other than")
	wantErrKey(t, errorOf(store.Restore(t.Context(), backup, path, store.RestoreOptions{Store: wrong, Force: true})), "a key other than")
	wantErrKey(t, errorOf(store.Restore(t.Context(), backup, path, store.RestoreOptions{Force: true})), "is not set")
	testkit.Must(t, store.Backup(t.Context(), path, io.Discard, store.BackupOptions{}))
	if !bytes.Equal(readFile(t, path), before) {
		t.Error("a wrong or missing key changed the file")
	}

	_, _, err = store.Compact(t.Context(), path)
	testkit.Must(t, err)
	file, _ = openAll(t, withKeys(store.Config{}, secondKey, firstKey), path)
	testkit.Must(t, file.Close())
	_, _, err = first.OpenAll(t.Context(), path, nil)
	wantErrKey(t, err, "a key other than")
	file, _ = openAll(t, store.Config{EncryptionKey: secondKey}, path)
	wantContent(t, file, content)
}

func TestAWrongKeyForOneStoreLeavesTheOtherPlain(t *testing.T) {
	t.Parallel()
	backEnd := &storekit.Shared{Store: storekit.File(t)}
	openShared(t, withKeys(configOf(backEnd), firstKey))
	path := store.Path(t.TempDir())
	_, _, err := withKeys(configOf(backEnd), secondKey).OpenAll(t.Context(), path, nil)
	wantErrKey(t, err, "the shared store is encrypted with a key other than")
	wantErrKey(t, errorOf(configOf(backEnd).Open(t.Context())), "is not set")
	testkit.Must(t, storekit.Open(t, path).Close())

	file, _ := openAll(t, store.Config{EncryptionKey: firstKey}, path)
	testkit.Must(t, file.Close())
	empty := &storekit.Shared{Store: storekit.File(t)}
	_, _, err = withKeys(configOf(empty), secondKey).OpenAll(t.Context(), path, nil)
	wantErrKey(t, err, path)
	wantContent(t, empty, map[string]string{})
}

func TestARestoreWithAKeyThatTheNodesFileRefusesChangesNothing(t *testing.T) {
	t.Parallel()
	backup := backUp(t, storekit.File(t), nil)
	backEnd := &storekit.Shared{Store: storekit.File(t)}
	path := store.Path(t.TempDir())
	file, shared := openAll(t, withKeys(configOf(backEnd), firstKey), path)
	content := putSecrets(t, shared)
	testkit.Must(t, file.Close())
	for key, words := range map[string]string{secondKey: "a key other than", "": "is not set"} {
		options := store.RestoreOptions{Store: withKeys(configOf(backEnd), key), Force: true}
		wantErrKey(t, errorOf(store.Restore(t.Context(), backup, path, options)), words)
	}
	wantContent(t, openShared(t, withKeys(configOf(backEnd), firstKey)), content)
}

func TestAConversionNamesTheCopiesThatItLeaves(t *testing.T) {
	t.Parallel()
	backup := backUp(t, storekit.File(t), nil)
	path := store.Path(filepath.Join(t.TempDir(), "data [1]"))
	for range 2 {
		testkit.Must(t, errorOf(store.Restore(t.Context(), backup, path, store.RestoreOptions{Force: true})))
	}
	var log testkit.Log
	for range 2 {
		file, _, err := withKeys(store.Config{}, firstKey).OpenAll(t.Context(), path, log.Logger())
		testkit.Must(t, err)
		testkit.Must(t, file.Close())
	}
	if strings.Count(log.String(), ".replaced") != 1 {
		t.Errorf("the log is %s", log.String())
	}
}

func TestAValueIsGoodOnlyUnderItsOwnKey(t *testing.T) {
	t.Parallel()
	backEnd := &storekit.Shared{Store: storekit.File(t)}
	shared := openShared(t, withKeys(configOf(backEnd), firstKey))
	storekit.Put(t, shared, "login/alice", "hunter2")
	stored := string(storekit.Get(t, backEnd, "login/alice").Value)
	for _, forged := range []string{stored, stored[:20], "plain"} {
		storekit.Put(t, backEnd, "login/bob", forged)
		entry, err := shared.Get(t.Context(), "login/bob")
		if !errors.Is(err, store.ErrDamaged) || len(entry.Value) > 0 {
			t.Errorf("a forged value gave %q, %v", entry.Value, err)
		}
	}
	_, err := shared.Apply(t.Context(), store.Batch{Delete: []string{keyspace.SharedKeyring}})
	storekit.WantRefusal(t, err, tool.Invalid)
}

// A crashingShared takes a number of batches. It applies the last of them without saying so.
type crashingShared struct {
	store.Shared
	left int
}

func (s *crashingShared) Apply(ctx context.Context, batch store.Batch) (uint64, error) {
	s.left--
	if s.left > 0 {
		return s.Shared.Apply(ctx, batch)
	}
	if s.left == 0 {
		_, _ = s.Shared.Apply(ctx, batch)
	}
	return 0, tool.Errorf(tool.Unavailable, tool.Unknown, "crashed")
}

func TestASharedStoreIsConvertedAcrossACrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	for writes, crashed := 1, true; crashed; writes++ {
		backEnd := &storekit.Shared{Store: storekit.File(t)}
		content := putSecrets(t, backEnd)
		crashed = false
		for _, keys := range [][2]string{{firstKey}, {secondKey, firstKey}} {
			before := storekit.Content(t, backEnd, "login/")
			crashing := &crashingShared{Shared: backEnd, left: writes}
			_, _ = withKeys(configOf(crashing), keys[0], keys[1]).Open(t.Context())
			crashed = crashed || crashing.left <= 0

			// Two nodes go on at once, and neither needs the previous key.
			var nodes sync.WaitGroup
			for range 2 {
				nodes.Go(func() {
					if _, err := withKeys(configOf(backEnd), keys[0]).Open(t.Context()); err != nil {
						t.Errorf("after %d writes: %v", writes, err)
					}
				})
			}
			nodes.Wait()
			for key, value := range storekit.Content(t, backEnd, "login/") {
				if value == before[key] || strings.Contains(value, "hunter2") {
					t.Fatalf("after %d writes, %s was not encrypted afresh", writes, key)
				}
			}
		}
		wantContent(t, openShared(t, withKeys(configOf(backEnd), secondKey)), content)
	}
}

func TestTheKeyIsChangedUnderRunningReplicas(t *testing.T) {
	t.Parallel()
	backEnd := &storekit.Shared{Store: storekit.File(t)}
	cfg := configOf(backEnd)
	storekit.Put(t, backEnd, "task", "hunter2")
	plainReplica, err := backEnd.Claim(t.Context(), keyspace.ReplicaPrefix+"plain", []byte("{}"))
	testkit.Must(t, err)
	if _, err := withKeys(cfg, firstKey).Open(t.Context()); !errors.Is(err, store.ErrInUse) {
		t.Errorf("encrypting under a replica with no key gave %v", err)
	}
	plainReplica.Release()
	wantContent(t, backEnd, map[string]string{"task": "hunter2"})

	old := openShared(t, withKeys(cfg, firstKey))
	claim, err := old.Claim(t.Context(), keyspace.ReplicaPrefix+"old", []byte("hunter2 in a claim"))
	testkit.Must(t, err)
	testkit.WantOmits(t, fmt.Sprint(storekit.Content(t, backEnd, "")), "hunter2")
	task := storekit.Get(t, old, "task")

	var log testkit.Log
	file, current, err := withKeys(cfg, secondKey, firstKey).OpenAll(t.Context(), store.Path(t.TempDir()), log.Logger())
	testkit.Must(t, err)
	defer file.Close()
	testkit.WantContains(t, log.String(), "keeps its old data key")
	storekit.Put(t, current, "from", "the new")
	storekit.Apply(t, old, store.Batch{If: []store.Condition{{Key: "task", Version: task.Version}}, Put: []store.Put{{Key: "task", Value: []byte("done")}}})
	claim.Release()
	content := map[string]string{"task": "done", "from": "the new"}
	wantContent(t, old, content)
	wantErrKey(t, errorOf(withKeys(cfg, firstKey).Open(t.Context())), "a key other than")

	// With no replica left, the next node makes a new data key. Only those with the new key can follow.
	openShared(t, withKeys(cfg, secondKey))
	wantContent(t, current, content)
	wantErrKey(t, errorOf(old.Get(t.Context(), "task")), "a key other than")

	// A backup takes each part's keyring along, to a file and back.
	storekit.Put(t, file, "node/key", "hunter2")
	backup := backUp(t, file, current)
	testkit.WantOmits(t, string(readFile(t, backup)), "hunter2", "the new")
	target := withKeys(configOf(&storekit.Shared{Store: storekit.File(t)}), secondKey)
	path := store.Path(t.TempDir())
	testkit.Must(t, errorOf(store.Restore(t.Context(), backup, path, store.RestoreOptions{Store: target})))
	file, current = openAll(t, target, path)
	wantContent(t, file, map[string]string{"node/key": "hunter2"})
	wantContent(t, current, content)
}

func TestEncryptionKeysAreChecked(t *testing.T) {
	t.Parallel()
	testkit.WantContains(t, fmt.Sprint(store.Config{EncryptionKey: "hunter2"}.Check()), "at least 16")
	testkit.WantContains(t, fmt.Sprint(store.Config{PreviousEncryptionKey: firstKey}.Check()), "needs a store.encryptionKey")
}
