package state

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// keyedRoot starts the store's keys of all keyed spaces.
	keyedRoot = "keyed/"

	// maxSpaceKey bounds the key of a space. Escaped, and with maxKey, it fits the store's own limit.
	maxSpaceKey = 4 << 10

	// keyedIdleTimeout is how long a replica keeps the distributed lock of a key that it does not
	// use. It is long because each of many keys is used seldom, and a lock costs three writes.
	keyedIdleTimeout = 15 * time.Second
	// maxHeldLocks bounds the distributed locks of keys that a replica keeps, over all its plugins.
	maxHeldLocks = 4096

	// keyedPageLength is how many entries one read returns, when going through all of a plugin's keys.
	keyedPageLength = 64
	// maxErasures bounds the spaces that are erased at once. They share their writes to the store.
	maxErasures = 64
)

// Begin is [Space.Begin] for the space of one of a plugin's keys, which are any bytes. The key ""
// is the plugin's one space.
func (ss *Spaces) Begin(ctx context.Context, plugin, key string) (*Tx, error) {
	if key == "" {
		return ss.Space(plugin).Begin(ctx)
	}
	if len(key) > maxSpaceKey {
		return nil, tool.Errorf(tool.Invalid, tool.Unknown, "the key that chooses a call's state has %d bytes, and the limit is %d", len(key), maxSpaceKey)
	}
	p := ss.plugin(plugin)
	if err := p.writer.awaitRoom(ctx); err != nil {
		return nil, err
	}
	s := p.retainKeyed(key)
	defer s.release()
	return s.Begin(ctx)
}

// Erase is [Space.Erase] for the space that Begin would choose.
func (ss *Spaces) Erase(ctx context.Context, plugin, key string) error {
	tx, err := ss.Begin(ctx, plugin, key)
	if err != nil {
		return err
	}
	return tx.eraseAndCommit(ctx)
}

// EraseKeyed erases a plugin's keyed spaces whose keys start with keyPrefix, each under its own lock.
func (ss *Spaces) EraseKeyed(ctx context.Context, plugin, keyPrefix string) error {
	p := ss.plugin(plugin)
	erasures, erasureCtx := errgroup.WithContext(ctx)
	erasures.SetLimit(maxErasures)
	listErr := p.visitKeyed(erasureCtx, keyPrefix, func(key string, _ []store.Entry) error {
		erasures.Go(func() error { return ss.Erase(erasureCtx, plugin, key) })
		return nil
	})
	if err := erasures.Wait(); err != nil {
		return err
	}
	if listErr != nil {
		return callerError(listErr)
	}
	err := p.usage.dropEmptyShards(ctx)
	return callerError(err)
}

// FindKeyed returns, by plugin, the keys of the stored keyed spaces that start with keyPrefix and end with keySuffix.
func (ss *Spaces) FindKeyed(ctx context.Context, keyPrefix, keySuffix string) (map[string][]string, error) {
	found := map[string][]string{}
	for after := ""; ; {
		first, err := ss.store.Scan(ctx, keyedRoot, after, 1)
		if err != nil || len(first) == 0 {
			return found, err
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(first[0].Key, keyedRoot), "/")
		p := ss.plugin(name)
		err = p.visitKeyed(ctx, keyPrefix, func(key string, _ []store.Entry) error {
			if strings.HasSuffix(key, keySuffix) {
				found[name] = append(found[name], key)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		after = max(first[0].Key, p.keyedPrefix("")+"\xff")
	}
}

// A Visitor gets one entry of the space of spaceKey. An error ends the scan.
type Visitor func(spaceKey, key string, value []byte) error

// Scan visits the entries of the space that Begin would choose, in key order and under its lock.
func (ss *Spaces) Scan(ctx context.Context, plugin, spaceKey string, visit Visitor) error {
	tx, err := ss.Begin(ctx, plugin, spaceKey)
	if err != nil {
		return err
	}
	var visitErr error
	scanErr := tx.Scan(ctx, "", "", func(key string, value []byte) bool {
		visitErr = visit(spaceKey, key, value)
		return visitErr == nil
	})
	rollbackErr := tx.Rollback(ctx)
	return cmp.Or(scanErr, visitErr, rollbackErr)
}

// ScanKeyed visits a plugin's keyed spaces whose keys start with keyPrefix, one after another.
// Each is as it was at one moment.
func (ss *Spaces) ScanKeyed(ctx context.Context, plugin, keyPrefix string, visit Visitor) error {
	p := ss.plugin(plugin)
	return p.visitKeyed(ctx, keyPrefix, func(spaceKey string, whole []store.Entry) error {
		if whole == nil {
			return ss.Scan(ctx, plugin, spaceKey, visit)
		}
		prefix := p.keyedPrefix(spaceKey) + "/"
		for _, entry := range whole {
			if err := visit(spaceKey, entry.Key[len(prefix):], entry.Value); err != nil {
				return err
			}
		}
		return nil
	})
}

// keyedPrefix starts the store's keys of the spaces whose keys start with key. With a slash
// after it, it starts those of that one space.
func (p *plugin) keyedPrefix(key string) string {
	return keyedRoot + p.name + "/" + url.PathEscape(key)
}

// visitKeyed visits each keyed space that has something in the store, and takes no lock. If one
// read returned all of a space's entries then whole has them, and otherwise it is nil.
func (p *plugin) visitKeyed(ctx context.Context, keyPrefix string, visit func(key string, whole []store.Entry) error) error {
	after := ""
	for {
		page, err := p.spaces.store.Scan(ctx, p.keyedPrefix(keyPrefix), after, keyedPageLength)
		if err != nil {
			return err
		}
		isLastPage := len(page) < keyedPageLength
		for len(page) > 0 {
			key, count, err := p.firstSpaceOf(page)
			if err != nil {
				return err
			}
			whole := page[:count]
			mayGoOn := count == len(page) && !isLastPage
			if mayGoOn && count < keyedPageLength {
				break // the next page starts with this space
			}
			if mayGoOn {
				whole = nil
			}
			if err := visit(key, whole); err != nil {
				return err
			}
			page = page[count:]
			after = p.keyedPrefix(key) + "0" // the byte that follows the slash
		}
		if isLastPage {
			return nil
		}
	}
}

// firstSpaceOf returns the key of the space that a page starts with, and how many entries it has there.
func (p *plugin) firstSpaceOf(page []store.Entry) (key string, count int, err error) {
	escaped, _, _ := strings.Cut(page[0].Key[len(p.keyedPrefix("")):], "/")
	key, err = url.PathUnescape(escaped)
	prefix := p.keyedPrefix(key) + "/"
	for count < len(page) && strings.HasPrefix(page[count].Key, prefix) {
		count++
	}
	if err != nil || count == 0 {
		return "", 0, fmt.Errorf("the store's key %q names no space", page[0].Key)
	}
	return key, count, nil
}

// retainKeyed returns the space of a key, which the caller must release.
func (p *plugin) retainKeyed(key string) *Space {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.keyed[key]
	if s == nil {
		s = newSpace(p, key)
		p.keyed[key] = s
	}
	s.users++
	return s
}

// retainAll returns the plugin's spaces that are in memory. The caller must release each.
func (p *plugin) retainAll() []*Space {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := []*Space{p.one}
	for _, s := range p.keyed {
		s.users++
		all = append(all, s)
	}
	return all
}

// retain keeps a space in memory until release. The caller must have retained it already.
func (s *Space) retain() {
	if !s.isKeyed() {
		return
	}
	s.plugin.mu.Lock()
	defer s.plugin.mu.Unlock()
	s.users++
}

// release forgets a keyed space when its last user has gone, so that memory depends on the keys
// in use and not on those ever used.
func (s *Space) release() {
	if !s.isKeyed() {
		return
	}
	s.plugin.mu.Lock()
	defer s.plugin.mu.Unlock()
	s.users--
	// A distributed lock outlasts its users only once Close has begun, which must find it.
	if s.users == 0 && (s.queue == nil || s.queue.distLock == nil) {
		delete(s.plugin.keyed, s.key)
	}
}

// heldLocks bounds the distributed locks of keys that a replica keeps.
type heldLocks struct {
	limit int

	mu sync.Mutex
	// byUse has a function for each lock that has it given up, least recently used first.
	byUse list.List
}

// add counts a lock, and has the least recently used one given up if there are too many. That
// happens once the transactions that hold it or wait for it have ended.
func (h *heldLocks) add(giveUp context.CancelFunc) *list.Element {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byUse.Len() >= h.limit {
		giveUpOldest := h.byUse.Remove(h.byUse.Front()).(context.CancelFunc)
		giveUpOldest()
	}
	return h.byUse.PushBack(giveUp)
}

// touch marks a lock as just used. Like remove, it ignores one that is no longer counted.
func (h *heldLocks) touch(lock *list.Element) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byUse.MoveToBack(lock)
}

func (h *heldLocks) remove(lock *list.Element) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byUse.Remove(lock)
}
