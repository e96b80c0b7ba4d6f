package state

// This file bounds the state of all plugins together, as a tenant's quota does.

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A total is the sum of the plugins' [usage], and is as exact as they are.
type total struct {
	quota atomic.Int64 // zero for none

	// reserving keeps two plugins from both taking the last room. It is locked before a usage's mutex.
	reserving sync.Mutex
	// listedAt is when the store was last searched for plugins that have state, or nil.
	listedAt atomic.Pointer[time.Time]
}

// SetTotalQuota bounds the keys and values of all plugins together. Zero removes the bound.
func (ss *Spaces) SetTotalQuota(quota tool.Size) { ss.total.quota.Store(int64(quota)) }

// TotalSize returns the bytes of keys and values that the plugins have in a store, whether or not
// they are running.
func TotalSize(ctx context.Context, s store.Store) (tool.Size, error) {
	ss := New(s, 0)
	defer ss.stop(nil)
	if err := ss.refreshAll(ctx, time.Now()); err != nil {
		return 0, err
	}
	return tool.Size(ss.sizeExcept(nil)), nil
}

// refreshAll is [usage.refresh] for every plugin that has state.
func (ss *Spaces) refreshAll(ctx context.Context, notBefore time.Time) error {
	if listedAt := ss.total.listedAt.Load(); listedAt == nil || !listedAt.After(notBefore) {
		began := time.Now()
		for _, prefix := range []string{oneSpacePrefix, sizePrefix} {
			if err := ss.findPlugins(ctx, prefix); err != nil {
				return err
			}
		}
		ss.total.listedAt.Store(&began)
	}
	for _, p := range ss.plugins() {
		if err := p.usage.refresh(ctx, notBefore); err != nil {
			return err
		}
	}
	return nil
}

// findPlugins makes known each plugin whose name follows prefix in a key. It skips their own keys.
func (ss *Spaces) findPlugins(ctx context.Context, prefix string) error {
	after := ""
	for {
		first, err := ss.store.Scan(ctx, prefix, after, 1)
		if err != nil || len(first) == 0 {
			return err
		}
		after = first[0].Key
		escaped, _, hasMore := strings.Cut(after[len(prefix):], "/")
		if hasMore {
			after = max(after, prefix+escaped+"/\xff\xff\xff\xff")
		}
		if name, err := url.PathUnescape(escaped); err == nil {
			ss.plugin(name)
		}
	}
}

func (ss *Spaces) plugins() []*plugin {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return slices.Collect(maps.Values(ss.byName))
}

// sizeExcept adds up what the plugins have written and reserved, apart from one.
func (ss *Spaces) sizeExcept(except *usage) (size int64) {
	for _, p := range ss.plugins() {
		if p.usage != except {
			size += p.usage.size()
		}
	}
	return size
}
