package compat_test

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
)

func TestEveryKindOfKeyIsDocumentedAndRecorded(t *testing.T) {
	t.Parallel()
	const today = "the stores made today"
	recorded := map[string]string{}
	written := makeStores(t).dirs
	for name := range written {
		recorded[name] = unpackStore(t, name)
	}
	for what, dirs := range map[string]map[string]string{"the recorded stores": recorded, today: written} {
		families := documentedKeys(t, "Keys")
		if what == today {
			maps.Copy(families, documentedKeys(t, "Keys that the first release lacks"))
		}
		seen := map[string]bool{}
		for _, dataDir := range dirs {
			for key := range storeContent(t, dataDir, "") {
				known := false
				for family, pattern := range families {
					if pattern.MatchString(key) {
						known = true
						seen[family] = true
					}
				}
				if !known {
					t.Errorf("%s have the key %q, which docs/store.md does not describe", what, key)
				}
			}
		}
		for family := range families {
			if !seen[family] {
				t.Errorf("%s have no key like %s", what, family)
			}
		}
	}
}

// documentedKeys reads one of the manual's tables of keys, and returns a pattern for each row.
func documentedKeys(t *testing.T, heading string) map[string]*regexp.Regexp {
	page, err := os.ReadFile("../../docs/store.md")
	testkit.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n### "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	families := map[string]*regexp.Regexp{}
	firstCell := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|")
	placeholder := regexp.MustCompile("[A-Z]+")
	for _, row := range firstCell.FindAllStringSubmatch(section, -1) {
		family := row[1]
		pattern := strings.ReplaceAll(placeholder.ReplaceAllString(regexp.QuoteMeta(family), "[^/]+"), "…", ".+")
		families[family] = regexp.MustCompile("^" + pattern + "$")
	}
	return families
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dataDir := unpackStore(t, "hub")
	other := store.Path(t.TempDir())
	path := store.Path(dataDir)
	next := strconv.Itoa(keyspace.Format + 1)
	db, err := bbolt.Open(path, 0, nil)
	testkit.Must(t, err)
	testkit.Must(t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("meshlite")).Put([]byte("format"), []byte(next))
	}))
	testkit.Must(t, db.Close())
	before, err := os.ReadFile(path)
	testkit.Must(t, err)

	refusals := map[string]error{"Backup": store.Backup(ctx, path, io.Discard, store.BackupOptions{})}
	_, refusals["New"] = runtime.New(runtime.Config{DataDir: dataDir})
	_, refusals["Check"] = store.Check(ctx, path)
	_, _, refusals["Compact"] = store.Compact(ctx, path)
	_, refusals["Restore"] = store.Restore(ctx, path, other, store.RestoreOptions{})
	for name, err := range refusals {
		if !errors.Is(err, store.ErrNewer) || !strings.Contains(err.Error(), "format "+next) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, before) {
		t.Errorf("the file was changed (%v)", err)
	}
}
