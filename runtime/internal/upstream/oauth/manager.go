package oauth

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/runtime/internal/distlock"
	"github.com/meshlite/meshlite/store"
)

const (
	// These start the store's keys for an account's record, and for the lock on its refresh.
	recordPrefix      = "oauth/"
	refreshLockPrefix = "refresh/"
	// callersFolder follows them in the keys of callers' own logins. No source can have that name.
	callersFolder = "*/"
	// CallersPrefix and a [Config.Caller] start the keys of that caller's tokens.
	CallersPrefix = recordPrefix + callersFolder

	// lockTimeout is longer than a lock is held by a refresh whose request hangs.
	lockTimeout = 2 * requestTimeout
)

var errClosed = errors.New("the node is closing")

// A Manager manages a node's accounts, and is their way to the store. Several accounts may use one
// stored record: those of replicas, and those of a source before and after a change to its settings.
type Manager struct {
	store store.Store
	// ctx bounds the accounts' background work, and Close ends it.
	ctx    context.Context
	cancel context.CancelFunc

	// generation grows whenever a record may have changed in the store.
	generation atomic.Uint64

	mu sync.Mutex
	// localLocks has this node's part of each account's refresh lock, by the account's id.
	localLocks map[string]chan struct{}
	closed     bool
	// refreshes counts those under way, for Close to wait for.
	refreshes sync.WaitGroup
}

// NewManager returns a manager of accounts, which watches the store until it is closed.
func NewManager(store store.Store) *Manager {
	m := &Manager{store: store, localLocks: map[string]chan struct{}{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	changed := store.Watch(m.ctx, recordPrefix)
	go func() {
		for {
			select {
			case <-changed:
				m.generation.Add(1)
			case <-m.ctx.Done():
				return
			}
		}
	}()
	return m
}

// Close ends the accounts' work. Until ctx ends it waits for the refreshes under way, since the
// authorization server may already have replaced their refresh tokens.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	defer m.cancel()
	unregister := context.AfterFunc(ctx, m.cancel)
	defer unregister()
	m.refreshes.Wait()
	return nil
}

// Logout deletes the tokens of a config's source and caller, whichever URL and client it had for
// them, and any login under way. It reports whether there were tokens. The other keys go with them.
func (m *Manager) Logout(ctx context.Context, cfg Config, otherKeys ...string) (found bool, err error) {
	batch := store.Batch{Delete: append([]string{pendingKey(cfg.folder())}, otherKeys...)}
	for entry, err := range store.All(ctx, m.store, recordPrefix+cfg.folder()+"/") {
		if err != nil {
			return false, err
		}
		batch.Delete = append(batch.Delete, entry.Key)
		found = true
	}
	_, err = m.apply(ctx, batch)
	return found, err
}

// apply writes a batch, which this node's accounts see without waiting for the watch.
func (m *Manager) apply(ctx context.Context, batch store.Batch) (uint64, error) {
	defer m.generation.Add(1)
	return m.store.Apply(ctx, batch)
}

// withRefreshLock runs refresh while no other account with this id, on any replica, runs one.
// An authorization server that sees a refresh token twice may revoke the whole login.
func (m *Manager) withRefreshLock(id string, refresh func() error) error {
	ctx, cancel := context.WithTimeoutCause(m.ctx, lockTimeout, errors.New("another refresh of the token has not ended"))
	defer cancel()
	lock := m.localLock(id)
	select {
	case lock <- struct{}{}:
		defer func() { <-lock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if shared, ok := m.store.(store.Shared); ok {
		sharedLock, err := distlock.Acquire(ctx, shared, refreshLockPrefix+id+"/")
		if err != nil {
			return err
		}
		defer sharedLock.Release()
	}
	if err := m.addRefresh(); err != nil {
		return err
	}
	defer m.refreshes.Done()
	return refresh()
}

func (m *Manager) localLock(id string) chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.localLocks[id] == nil {
		m.localLocks[id] = make(chan struct{}, 1)
	}
	return m.localLocks[id]
}

// addRefresh adds one to the refreshes that Close waits for. It fails once Close has been called.
func (m *Manager) addRefresh() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return errClosed
	}
	m.refreshes.Add(1)
	return nil
}
