// Package state gives each plugin key-value spaces with serializable transactions: its one space,
// and a keyed space for each key of its keyed tools.
//
// A transaction holds its space's lock from its start until its writes join the commit
// queue. The next one reads those writes from the queue, so many transactions share one
// write to the store; each returns only when all that it read or wrote is durable.
//
// On a shared store a replica must also hold the space's distributed lock. It keeps that
// across many transactions, and every batch that it writes is fenced by it.
//
// The lock order is the space's lock, the distributed lock, the queue's mutex, and then
// any one of the other mutexes.
//
// Start at [Space.Begin] and [Tx.Commit]. The queue is in queue.go, and what writes it to the
// store in writer.go. Keyed spaces come and go in keyed.go, and group.go merges their writes.
// usage.go keeps all of a plugin's spaces within its quota, and total.go all plugins within theirs.
package state

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/runtime/internal/distlock"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// oneSpaceIdleTimeout is how long a replica keeps the distributed lock of a plugin's one space
// while it does not use it. It is short, so that the death of an idle replica holds nobody up.
const oneSpaceIdleTimeout = 250 * time.Millisecond

// Spaces holds the state of all of a node's plugins.
type Spaces struct {
	store  store.Store
	shared store.Shared // store, or nil if that is the node's own
	quota  tool.Size
	total  total
	held   heldLocks

	ctx  context.Context // ends at Close
	stop context.CancelCauseFunc

	mu     sync.Mutex
	byName map[string]*plugin
}

// New returns the spaces in s. Those of one plugin may together hold quota bytes of keys and values.
func New(s store.Store, quota tool.Size) *Spaces {
	ss := &Spaces{store: s, quota: quota, held: heldLocks{limit: maxHeldLocks}, byName: map[string]*plugin{}}
	ss.shared, _ = s.(store.Shared)
	ss.ctx, ss.stop = context.WithCancelCause(context.Background())
	return ss
}

// Space returns a plugin's one space. One name always has the same lock.
func (ss *Spaces) Space(plugin string) *Space { return ss.plugin(plugin).one }

// Close refuses new transactions, waits for the open ones and the queued commits until
// ctx ends, and gives up the distributed locks. It leaves the store open.
func (ss *Spaces) Close(ctx context.Context) error {
	ss.stop(tool.Errorf(tool.Unavailable, tool.NotRun, "the node has closed its plugin state"))
	var closing errgroup.Group
	closing.SetLimit(maxClosing)
	for _, p := range ss.plugins() {
		for _, s := range p.retainAll() {
			closing.Go(func() error {
				defer s.release()
				if err := s.closeQueue(ctx); err != nil {
					return fmt.Errorf("close the state of the plugin %s: %w", p.name, err)
				}
				return nil
			})
		}
	}
	return closing.Wait()
}

// maxClosing bounds the spaces that Close waits for at once.
const maxClosing = 64

// A plugin has the spaces under one plugin's name, and what they share.
type plugin struct {
	spaces *Spaces
	name   string // escaped, so that it has no slash
	one    *Space
	usage  *usage
	writer *groupWriter

	mu    sync.Mutex
	keyed map[string]*Space // those in use, by key
}

func (ss *Spaces) plugin(name string) *plugin {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if p := ss.byName[name]; p != nil {
		return p
	}
	p := &plugin{spaces: ss, name: url.PathEscape(name), keyed: map[string]*Space{}}
	p.one = newSpace(p, "")
	p.usage = &usage{
		spaces:      ss,
		store:       ss.store,
		shared:      ss.shared != nil,
		quota:       ss.quota,
		oneSpaceKey: oneSpacePrefix + p.name,
		shardPrefix: sizePrefix + p.name + "/",
		reading:     make(chan struct{}, 1),
	}
	p.writer = &groupWriter{store: ss.store, usage: p.usage, limit: ss.batchLimit()}
	ss.byName[name] = p
	return p
}

// A Space is a plugin's one space, or that of one of its keys. It is safe for concurrent use.
type Space struct {
	spaces *Spaces
	plugin *plugin
	key    string // empty for the one space

	// users counts the transactions and goroutines that use a keyed space. plugin.mu guards it.
	users int

	// held is the space's lock, and is full while that is held. It is a channel because
	// waiters must be served in order, and be able to give up.
	held chan struct{}
	// queue belongs to the lock's holder. It is nil until a transaction needs it.
	queue *queue
}

func newSpace(p *plugin, key string) *Space {
	return &Space{spaces: p.spaces, plugin: p, key: key, held: make(chan struct{}, 1)}
}

func (s *Space) isKeyed() bool { return s.key != "" }

// Begin waits for the space's lock, and returns a transaction that holds it. If ctx ends
// first and its cause is a [*tool.Error], that is the error.
func (s *Space) Begin(ctx context.Context) (*Tx, error) {
	if err := s.lock(ctx); err != nil {
		return nil, callerError(err)
	}
	if err := s.prepareQueueLocked(ctx); err != nil {
		s.unlock()
		return nil, callerError(err)
	}
	if s.queue.heldLock != nil {
		s.spaces.held.touch(s.queue.heldLock)
	}
	s.retain() // until the transaction ends
	return &Tx{space: s, queue: s.queue, commit: newCommit()}, nil
}

// Erase deletes the whole space, whatever its size. No transaction sees it half done,
// but if it fails then some keys may remain.
func (s *Space) Erase(ctx context.Context) error {
	tx, err := s.Begin(ctx)
	if err != nil {
		return err
	}
	return tx.eraseAndCommit(ctx)
}

func (tx *Tx) eraseAndCommit(ctx context.Context) error {
	var checkpointErr error
	err := tx.Scan(ctx, "", "", func(key string, value []byte) bool {
		old := keyState{value: value, found: true}
		tx.record(key, old, keyState{})
		// The deletions go in commits that are small enough for any store.
		if len(tx.commit.writes) == sharedLimit.keys {
			checkpointErr = tx.checkpoint(ctx)
		}
		return checkpointErr == nil
	})
	if err := errors.Join(err, checkpointErr); err != nil {
		_ = tx.Rollback(ctx) // the first failure says more
		return callerError(err)
	}
	return tx.Commit(ctx)
}

func (s *Space) lock(ctx context.Context) error {
	select {
	case s.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.Unknown)
	}
}

func (s *Space) unlock() { <-s.held }

// prepareQueueLocked leaves the space with a working queue that has room.
func (s *Space) prepareQueueLocked(ctx context.Context) error {
	if err := context.Cause(s.spaces.ctx); err != nil {
		return err
	}
	if s.queue != nil && s.queue.broken() {
		if err := s.closeQueueLocked(ctx); err != nil {
			return err
		}
	}
	if s.queue == nil {
		return s.openQueueLocked(ctx)
	}
	return s.queue.awaitRoom(ctx)
}

// openQueueLocked starts a queue, under the distributed lock if the store is shared.
func (s *Space) openQueueLocked(ctx context.Context) (err error) {
	q := newQueue(s)
	if s.spaces.shared != nil {
		q.distLock, err = distlock.Acquire(ctx, s.spaces.shared, s.lockPrefix())
		if err != nil {
			return err
		}
	}
	if !s.isKeyed() {
		if err := q.loadSize(ctx); err != nil {
			q.close()
			return err
		}
	}
	s.queue = q
	if q.distLock != nil {
		s.startHolding(q)
	}
	return nil
}

// dataPrefix starts each of the space's keys in the store.
func (s *Space) dataPrefix() string {
	if s.isKeyed() {
		return s.plugin.keyedPrefix(s.key) + "/"
	}
	return "state/" + s.plugin.name + "/"
}

// lockPrefix starts the claims to the space's distributed lock.
func (s *Space) lockPrefix() string {
	if s.isKeyed() {
		return "keyedlock/" + s.plugin.name + "/" + url.PathEscape(s.key) + "/"
	}
	return "lock/" + s.plugin.name + "/"
}

// startHolding keeps the distributed lock of q in the background, until it should go.
func (s *Space) startHolding(q *queue) {
	ctx, giveUp := context.WithCancel(s.spaces.ctx)
	idleTimeout := oneSpaceIdleTimeout
	if s.isKeyed() {
		idleTimeout = keyedIdleTimeout
		q.heldLock = s.spaces.held.add(giveUp)
	}
	s.retain()
	go func() {
		defer s.release()
		defer giveUp()
		q.distLock.HoldWhileUsed(ctx, idleTimeout, q.takeUsed)
		s.handOver(q)
	}()
}

// handOver closes q, and so gives up its distributed lock. It waits for the space's lock
// like any transaction, so those that were waiting by then get their turn first.
func (s *Space) handOver(q *queue) {
	if err := s.lock(s.spaces.ctx); err != nil {
		return
	}
	defer s.unlock()
	if s.queue == q {
		_ = s.closeQueueLocked(s.spaces.ctx) // fails only at Close, which takes over
	}
}

func (s *Space) closeQueue(ctx context.Context) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	return s.closeQueueLocked(ctx)
}

// closeQueueLocked waits for the queue's commits, and then gives up the queue and its
// distributed lock.
func (s *Space) closeQueueLocked(ctx context.Context) error {
	if s.queue == nil {
		return nil
	}
	if err := s.queue.awaitEmpty(ctx); err != nil {
		return err
	}
	s.queue.close()
	s.queue = nil
	return nil
}

// callerError returns a caller's own copy of err. Its outcome is unknown whatever became of
// the writes, since a plugin that uses its state is already running and must not run again.
func callerError(err error) error {
	if err == nil {
		return nil
	}
	known, ok := errors.AsType[*tool.Error](err)
	if !ok {
		return tool.Errorf(tool.Unavailable, tool.Unknown, "plugin state: %w", err)
	}
	own := *known
	own.Outcome = tool.Unknown
	return &own
}
