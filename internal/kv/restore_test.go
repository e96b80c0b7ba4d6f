package kv_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/kv"
	"github.com/meshlite/meshlite/internal/storetest"
	"github.com/meshlite/meshlite/store"
)

// backupOf returns a backup with one key.
func backupOf(t *testing.T, key, value string) string {
	f := storetest.File(t)
	storetest.Put(t, f, key, value)
	return backUp(t, f, nil)
}

func TestRestoreNeverLeavesThePathEmpty(t *testing.T) {
	backup, path := backupOf(t, "k", "v"), store.Path(t.TempDir())
	must(t, second(kv.Restore(t.Context(), backup, path, kv.RestoreOptions{})))
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for ctx.Err() == nil {
			if _, err := os.Stat(path); err != nil {
				t.Errorf("a node that started now would find no store: %v", err)
				return
			}
		}
	})
	for range 10 {
		must(t, second(kv.Restore(t.Context(), backup, path, kv.RestoreOptions{Force: true})))
		aside, _ := filepath.Glob(path + ".*.replaced")
		must(t, os.Remove(aside[0]))
	}
}

func TestRestoreKeepsASymbolicLink(t *testing.T) {
	target, link := store.Path(t.TempDir()), store.Path(t.TempDir())
	must(t, storetest.Open(t, target).Close())
	if err := os.Symlink(target, link); err != nil {
		t.Skip(err)
	}
	must(t, second(kv.Restore(t.Context(), backupOf(t, "k", "v"), link, kv.RestoreOptions{Force: true})))
	wantContent(t, storetest.Open(t, target), map[string]string{"k": "v"})
}

// A draftContext acts once, when it is consulted while a draft of the store at path is being built.
type draftContext struct {
	context.Context
	path string
	act  func()
}

func (c *draftContext) Err() error {
	if drafts, _ := filepath.Glob(c.path + ".*.draft"); len(drafts) > 0 && c.act != nil {
		c.act()
		c.act = nil
	}
	return nil
}

func TestUnforcedRestoreSparesAStoreThatAppearsMeanwhile(t *testing.T) {
	path := store.Path(t.TempDir())
	ctx := &draftContext{t.Context(), path, func() {
		f := storetest.Open(t, path)
		storetest.Put(t, f, "k", "new")
		must(t, f.Close())
	}}
	if _, err := kv.Restore(ctx, backupOf(t, "k", "old"), path, kv.RestoreOptions{}); !errors.Is(err, kv.ErrInUse) {
		t.Errorf("got %v", err)
	}
	wantContent(t, storetest.Open(t, path), map[string]string{"k": "new"})
}

func TestCompactionCannotUndoARestore(t *testing.T) {
	backup, path := backupOf(t, "k", "v"), store.Path(t.TempDir())
	must(t, second(kv.Restore(t.Context(), backup, path, kv.RestoreOptions{})))
	var refusal error
	_, _, err := kv.Compact(&draftContext{t.Context(), path, func() {
		_, refusal = kv.Restore(t.Context(), backup, path, kv.RestoreOptions{Force: true})
	}}, path)
	if err != nil || !errors.Is(refusal, kv.ErrInUse) {
		t.Errorf("the compaction gave %v, and the restore during it %v", err, refusal)
	}
}

// An interrupted store lets something happen ahead of the batch with a given number.
type interrupted struct {
	*storetest.Shared
	batch int
	act   func()
}

func (s *interrupted) Apply(ctx context.Context, batch kv.Batch) (uint64, error) {
	if s.batch--; s.batch == 0 {
		s.act()
	}
	return s.Shared.Apply(ctx, batch)
}

func configOf(shared kv.Shared) kv.Config {
	driver := kv.NewDriver(func(context.Context, kv.Config) (kv.Shared, error) { return shared, nil })
	return kv.Config{Etcd: []string{"-"}, Driver: driver}
}

func restoreInto(t *testing.T, shared kv.Shared, backup string) error {
	options := kv.RestoreOptions{Store: configOf(shared), Force: true}
	return second(kv.Restore(t.Context(), backup, store.Path(t.TempDir()), options))
}

func TestUnforcedRestoreSparesSharedDataThatAppearsMeanwhile(t *testing.T) {
	for _, key := range []string{"key/record/a", "token/ci"} { // on either side of the mark
		shared := &storetest.Shared{Store: storetest.File(t)}
		options := kv.RestoreOptions{Store: configOf(&interrupted{shared, 1, func() {
			must(t, restoreInto(t, shared, backupOf(t, key, "v")))
		}})}
		if _, err := kv.Restore(t.Context(), backupOf(t, "late", "v"), store.Path(t.TempDir()), options); !errors.Is(err, kv.ErrNotEmpty) {
			t.Errorf("got %v", err)
		}
		wantContent(t, shared, map[string]string{key: "v"})
	}
}

// A marking store has another restore begin just before this one reads the mark.
type marking struct{ *storetest.Shared }

func (s marking) Get(ctx context.Context, key string) (kv.Entry, error) {
	if _, err := s.Apply(ctx, kv.Batch{Put: []kv.Put{{Key: key, Value: []byte("theirs")}}}); err != nil {
		return kv.Entry{}, err
	}
	return s.Shared.Get(ctx, key)
}

func TestUnforcedRestoreLeavesAnothersMark(t *testing.T) {
	shared := &storetest.Shared{Store: storetest.File(t)}
	options := kv.RestoreOptions{Store: configOf(marking{shared})}
	if _, err := kv.Restore(t.Context(), backupOf(t, "k", "v"), store.Path(t.TempDir()), options); !errors.Is(err, kv.ErrNotEmpty) {
		t.Errorf("got %v", err)
	}
	wantContent(t, shared, map[string]string{"restoring": "theirs"})
}

func TestRestoreYieldsToAReplicaThatStartsWithIt(t *testing.T) {
	shared := &storetest.Shared{Store: storetest.File(t)}
	storetest.Put(t, shared, "token/ci", "hash")
	err := restoreInto(t, &interrupted{shared, 1, func() {
		must(t, second(shared.Claim(t.Context(), kv.ReplicaPrefix+"r", nil)))
	}}, backupOf(t, "k", "v"))
	if !errors.Is(err, kv.ErrInUse) {
		t.Errorf("got %v", err)
	}
	wantContent(t, shared, map[string]string{"token/ci": "hash", kv.ReplicaPrefix + "r": ""})
}

func TestTwoRestoresDoNotMix(t *testing.T) {
	shared := &storetest.Shared{Store: storetest.File(t)}
	err := restoreInto(t, &interrupted{shared, 3, func() {
		must(t, restoreInto(t, shared, backupOf(t, "second", "v")))
	}}, backupOf(t, "first", "v"))
	if !errors.Is(err, kv.ErrInUse) {
		t.Errorf("got %v", err)
	}
	wantContent(t, shared, map[string]string{"second": "v"})
}

func TestHalfARestoreIsNotBackedUp(t *testing.T) {
	shared := &storetest.Shared{Store: storetest.File(t)}
	var refusal error
	must(t, restoreInto(t, &interrupted{shared, 3, func() {
		refusal = storetest.File(t).Backup(t.Context(), io.Discard, shared)
	}}, backupOf(t, "k", "v")))
	if refusal == nil || !strings.Contains(refusal.Error(), "has not finished") {
		t.Errorf("got %v", refusal)
	}
}
