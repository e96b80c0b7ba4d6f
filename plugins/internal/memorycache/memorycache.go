// Package memorycache is a plugin's cache: values in memory that expire, and that are evicted
// least recently used first.
package memorycache

import (
	"container/list"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/tool"
)

// entryOverhead is about what an entry costs beyond its key and value.
const entryOverhead = 160

// A Cache is safe for concurrent use. Values are immutable.
type Cache struct {
	limit  int
	shared []*quota.Budget // of all caches, and of some

	mu      sync.Mutex
	size    int
	entries map[string]*list.Element
	recent  list.List // of *entry, the most recently used first
}

type entry struct {
	key     string
	value   []byte
	expires time.Time // zero for never
}

func (e *entry) size() int { return len(e.key) + len(e.value) + entryOverhead }

// New returns a cache of up to limit bytes, which it also takes from each shared budget.
func New(limit tool.Size, shared ...*quota.Budget) *Cache {
	return &Cache{limit: int(limit), shared: shared, entries: map[string]*list.Element{}}
}

// Get returns a key's value, unless it is absent or has expired.
func (c *Cache) Get(key string) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.entries[key]
	if element == nil {
		return nil, false
	}
	e := element.Value.(*entry)
	if !e.expires.IsZero() && !time.Now().Before(e.expires) {
		c.removeLocked(element)
		return nil, false
	}
	c.recent.MoveToFront(element)
	return e.value, true
}

// Put sets a key for a lifetime, or until it is evicted if that is zero. If there is
// no room for the value, the key is left absent.
func (c *Cache) Put(key string, value []byte, lifetime time.Duration) error {
	e := &entry{key: key, value: value}
	if lifetime > 0 {
		e.expires = time.Now().Add(lifetime)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(c.entries[key])
	if e.size() > c.limit {
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the value is larger than the whole cache, which holds %s", tool.Size(c.limit))
	}
	if err := c.reserveLocked(e.size()); err != nil {
		return err
	}
	c.entries[key] = c.recent.PushFront(e)
	return nil
}

// reserveLocked evicts entries until size more bytes fit both the limit and the shared budget.
func (c *Cache) reserveLocked(size int) error {
	for c.size+size > c.limit {
		c.removeLocked(c.recent.Back())
	}
	for {
		if c.takeShared(size) {
			c.size += size
			return nil
		}
		if c.size == 0 {
			return tool.Errorf(tool.Overloaded, tool.NotRun, "plugins' caches are full")
		}
		c.removeLocked(c.recent.Back())
	}
}

// takeShared takes size bytes from all the shared budgets, or from none.
func (c *Cache) takeShared(size int) bool {
	for i, budget := range c.shared {
		if !budget.Take(size) {
			release(c.shared[:i], size)
			return false
		}
	}
	return true
}

func release(budgets []*quota.Budget, size int) {
	for _, budget := range budgets {
		budget.Release(size)
	}
}

// Delete removes a key, if it is there.
func (c *Cache) Delete(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(c.entries[key])
}

// Clear removes everything.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.size > 0 {
		c.removeLocked(c.recent.Back())
	}
}

// removeLocked does nothing if element is nil.
func (c *Cache) removeLocked(element *list.Element) {
	if element == nil {
		return
	}
	e := c.recent.Remove(element).(*entry)
	delete(c.entries, e.key)
	c.size -= e.size()
	release(c.shared, e.size())
}
