package store_test

import (
	"path/filepath"
	"testing"

	"github.com/meshlite/meshlite/store"
)

func TestReopen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s.db")
	for i := range 3 {
		f, err := store.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		entry, err := f.Get(t.Context(), "k")
		if err != nil || len(entry.Value) != i*9000 {
			t.Fatal(entry, err)
		}
		put := store.Put{Key: "k", Value: make([]byte, (i+1)*9000)}
		if _, err := f.Apply(t.Context(), store.Batch{Put: []store.Put{put}}); err != nil {
			t.Fatal(err)
		}
		f.Close()
	}
}
