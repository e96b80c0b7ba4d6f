// Package diskcache keeps a bounded set of folders, and removes the least recently used first.
// A folder can keep its files compressed: see [Entry.Unpack].
package diskcache

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// suffix marks the folders that the cache may remove, in case its own folder holds other things.
const suffix = ".cache"

// A Cache is a folder of entries. Its limit bounds those that nobody holds. If the held ones
// counted too, enough of them would leave no room for anything else.
// It is safe for concurrent use.
type Cache struct {
	dir   string
	limit tool.Size
	// cheapPrefix starts the names of the entries that cost little to make again, and so go first.
	cheapPrefix string

	mu      sync.Mutex
	entries map[string]*usage
}

// A usage is what the cache knows of one entry.
type usage struct {
	name  string
	size  tool.Size
	used  time.Time
	holds int // a reference count
}

// Open opens the cache in dir, which need not exist yet, and trims it to limit. The entries whose
// names start with cheapPrefix are removed before any other.
func Open(dir string, limit tool.Size, cheapPrefix string) *Cache {
	c := &Cache{dir: dir, limit: limit, cheapPrefix: cheapPrefix, entries: map[string]*usage{}}
	found, _ := os.ReadDir(dir) // Hold reports a folder that cannot be used.
	for _, entry := range found {
		name := entry.Name()
		if info, err := entry.Info(); err == nil && filepath.Ext(name) == suffix {
			c.entries[name] = &usage{name: name, size: sizeOf(filepath.Join(dir, name)), used: info.ModTime()}
		}
	}
	c.trimLocked() // Nobody else has the cache yet.
	return c
}

// An Entry is a folder that is not removed until each hold on it has been released.
type Entry struct {
	Dir   string
	cache *Cache
	usage *usage
}

// Hold returns the entry with the given name, which is an empty folder if it is new.
func (c *Cache) Hold(name string) (*Entry, error) {
	name += suffix
	dir := filepath.Join(c.dir, name)
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	_ = os.Chtimes(dir, now, now) // The time only orders eviction after a restart.
	if c.entries[name] == nil {
		c.entries[name] = &usage{name: name}
	}
	c.entries[name].holds++
	return &Entry{Dir: dir, cache: c, usage: c.entries[name]}, nil
}

// Remove removes an entry, unless it is held. It reports whether the entry is gone.
func (c *Cache) Remove(name string) bool {
	name += suffix
	c.mu.Lock()
	defer c.mu.Unlock()
	if u := c.entries[name]; u != nil && u.holds > 0 {
		return false
	}
	if err := os.RemoveAll(filepath.Join(c.dir, name)); err != nil {
		return false
	}
	delete(c.entries, name)
	return true
}

// IsEmpty reports whether an entry has no files, as one does that is absent.
func (c *Cache) IsEmpty(name string) bool { return sizeOf(filepath.Join(c.dir, name+suffix)) == 0 }

// Hold holds the entry once more.
func (e *Entry) Hold() *Entry {
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	e.usage.holds++
	return e
}

// Write replaces one of the entry's files, so that a reader sees all of it or none.
func (e *Entry) Write(name string, data []byte) error {
	return e.replace(name, func(to io.Writer) error {
		_, err := to.Write(data)
		return err
	})
}

func (e *Entry) replace(name string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(e.Dir, name+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := write(file); err != nil {
		file.Close()
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(e.Dir, name))
}

// Read returns one of the entry's files.
func (e *Entry) Read(name string) ([]byte, error) { return os.ReadFile(filepath.Join(e.Dir, name)) }

// Release lets the entry be removed when the cache needs room.
func (e *Entry) Release() {
	size := sizeOf(e.Dir)
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	e.usage.size = size
	e.usage.used = time.Now()
	e.usage.holds--
	e.cache.trimLocked()
}

// trimLocked removes entries that nobody holds, the least recently used first, to get within the limit.
func (c *Cache) trimLocked() {
	var total tool.Size
	var unheld []*usage
	for _, u := range c.entries {
		if u.holds == 0 {
			total += u.size
			unheld = append(unheld, u)
		}
	}
	if total <= c.limit {
		return
	}
	slices.SortFunc(unheld, func(a, b *usage) int { return cmp.Or(c.worth(a)-c.worth(b), a.used.Compare(b.used)) })
	for _, u := range unheld {
		if total <= c.limit {
			break
		}
		if err := os.RemoveAll(filepath.Join(c.dir, u.name)); err == nil {
			total -= u.size
			delete(c.entries, u.name)
		}
	}
}

// worth ranks an entry by what it would cost to make again.
func (c *Cache) worth(u *usage) int {
	if strings.HasPrefix(u.name, c.cheapPrefix) {
		return 0
	}
	return 1
}

func sizeOf(dir string) (size tool.Size) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += tool.Size(info.Size())
			}
		}
		return nil // What cannot be read is not counted.
	})
	return size
}
