// Package substore makes the keys under one prefix of a store look like a store of their own.
// Whoever has only that can neither read nor write any other key.
package substore

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Config says which part of a store is meant. Only Prefix is required.
type Config struct {
	Prefix string

	// Fence is a condition on a key of the parent. Once it fails, every batch fails with the error
	// that Fenced makes of the key's new entry.
	Fence  store.Condition
	Fenced func(store.Entry) error

	// Mark is a key of the parent. It is written with each batch that puts a key for which Marks is true.
	Mark  string
	Marks func(key string) bool
}

// New returns a part of parent, which is a [store.Shared] if parent is. Closing it does nothing.
func New(parent store.Store, cfg Config) store.Store {
	p := &part{parent: parent, cfg: cfg}
	if shared, ok := parent.(store.Shared); ok {
		return &sharedPart{part: p, shared: shared}
	}
	return p
}

// Widen returns a batch of a part as its parent must apply it.
func (c *Config) Widen(batch store.Batch) store.Batch {
	var wide store.Batch
	for _, condition := range batch.If {
		wide.If = append(wide.If, store.Condition{Key: c.Prefix + condition.Key, Version: condition.Version})
	}
	for _, put := range batch.Put {
		wide.Put = append(wide.Put, store.Put{Key: c.Prefix + put.Key, Value: put.Value})
	}
	for _, key := range batch.Delete {
		wide.Delete = append(wide.Delete, c.Prefix+key)
	}
	if c.Fence.Key != "" {
		wide.If = append(wide.If, c.Fence)
	}
	if c.Mark != "" && slices.ContainsFunc(batch.Put, func(put store.Put) bool { return c.Marks(put.Key) }) {
		wide.Put = append(wide.Put, store.Put{Key: c.Mark})
	}
	return wide
}

type part struct {
	parent store.Store
	cfg    Config
}

func (p *part) Get(ctx context.Context, key string) (store.Entry, error) {
	entry, err := p.parent.Get(ctx, p.cfg.Prefix+key)
	entry.Key = key
	return entry, err
}

func (p *part) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if after != "" {
		after = p.cfg.Prefix + after
	}
	entries, err := p.parent.Scan(ctx, p.cfg.Prefix+prefix, after, limit)
	for i := range entries {
		entries[i].Key = entries[i].Key[len(p.cfg.Prefix):]
	}
	return entries, err
}

func (p *part) Apply(ctx context.Context, batch store.Batch) (uint64, error) {
	if err := batch.Check(); err != nil {
		return 0, err
	}
	version, err := p.parent.Apply(ctx, p.cfg.Widen(batch))
	if tool.CodeOf(err) != tool.Conflict || p.cfg.Fence.Key == "" {
		return version, err
	}
	// A writer tries again after a conflict, which must not go on for ever.
	fence, readErr := p.parent.Get(ctx, p.cfg.Fence.Key)
	if readErr == nil && fence.Version != p.cfg.Fence.Version {
		return 0, p.cfg.Fenced(fence)
	}
	return 0, err
}

func (p *part) Watch(ctx context.Context, prefix string) <-chan struct{} {
	return p.parent.Watch(ctx, p.cfg.Prefix+prefix)
}

func (p *part) Close() error { return nil }

type sharedPart struct {
	*part
	shared store.Shared
}

func (p *sharedPart) Claim(ctx context.Context, key string, value []byte) (*store.Claim, error) {
	claim, err := p.shared.Claim(ctx, p.cfg.Prefix+key, value)
	if err != nil {
		return nil, err
	}
	narrow := *claim
	narrow.Fence.Key = key
	return &narrow, nil
}

func (p *sharedPart) Snapshot(ctx context.Context) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for entry, err := range p.shared.Snapshot(ctx) {
			key, isOurs := strings.CutPrefix(entry.Key, p.cfg.Prefix)
			if err == nil && !isOurs {
				continue
			}
			entry.Key = key
			if !yield(entry, err) {
				return
			}
		}
	}
}

// Clear deletes the keys of s that start with prefix, in batches that each have the conditions.
func Clear(ctx context.Context, s store.Store, prefix string, conditions ...store.Condition) error {
	// This fits one of etcd's transactions, and its reply has room for large values.
	const keysPerBatch = 64
	for {
		entries, err := s.Scan(ctx, prefix, "", keysPerBatch)
		if err != nil || len(entries) == 0 {
			return err
		}
		batch := store.Batch{If: conditions}
		for _, entry := range entries {
			batch.Delete = append(batch.Delete, entry.Key)
		}
		if _, err := s.Apply(ctx, batch); err != nil {
			return err
		}
	}
}
