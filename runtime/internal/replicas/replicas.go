// Package replicas lets the nodes that share a store find each other, tell which of them
// are alive, and pass requests.
//
// A replica registers by claiming a key that names its incarnation, which is one run of its
// process. Start at [Join]. Requests between replicas are in ask.go.
package replicas

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/store"
)

// retryInterval separates tries while the store is unreachable, and the reads of a
// replica that waits for a reply.
const retryInterval = 500 * time.Millisecond

// A Replica is what one node tells the others.
type Replica struct {
	Name string            `json:"name"`
	Key  ed25519.PublicKey `json:"key"`
	// Address is where it accepts links, or empty if it only dials out.
	Address string `json:"address,omitempty"`
	// TakesKeyed says that it can be the home of keys. The first release cannot.
	TakesKeyed bool `json:"keyed,omitempty"`
}

// Config describes the node that joins, and has its callbacks.
type Config struct {
	Store store.Shared
	// Incarnation is unique to this run of the node.
	Incarnation string
	Self        Replica
	// Changed gets the live replicas, this one included, in order of name, whenever they
	// may have changed. While the store is unreachable it is not called, so the last set stands.
	Changed func([]Replica)
	// Answer serves what other replicas [Ask] of this one. Its context ends if they give up.
	Answer func(ctx context.Context, request []byte) []byte
	Log    *slog.Logger
}

// A Membership keeps a node registered.
type Membership struct {
	Config
	stop context.CancelFunc
	work sync.WaitGroup
}

// Join registers a node. The context bounds only the first registration.
func Join(ctx context.Context, cfg Config) (*Membership, error) {
	m := &Membership{Config: cfg}
	claim, err := m.register(ctx)
	if err != nil {
		return nil, fmt.Errorf("register as a replica: %w", err)
	}
	ctx, m.stop = context.WithCancel(context.Background())
	m.work.Go(func() { m.stayRegistered(ctx, claim) })
	m.work.Go(func() { m.serveRequests(ctx) })
	m.work.Go(func() { m.reportChanges(ctx) })
	return m, nil
}

// Leave ends the registration, after which other replicas take over this node's tasks.
func (m *Membership) Leave() {
	m.stop()
	m.work.Wait()
}

// Alive reports whether an incarnation is registered. One that was only paused or cut off
// registers again, so whoever acts on a "no" must fence it with a version condition.
func Alive(ctx context.Context, shared store.Shared, incarnation string) (bool, error) {
	entry, err := shared.Get(ctx, keyspace.ReplicaPrefix+incarnation)
	return entry.Version != 0, err
}

// CheckRestored returns an error if a restore has left only part of the data in shared.
func CheckRestored(ctx context.Context, shared store.Shared) error {
	mark, err := shared.Get(ctx, keyspace.RestoreMark)
	if mark.Version != 0 {
		return keyspace.ErrRestoring
	}
	return err
}

// checkNotEncrypted returns an error if shared has been encrypted since this node opened it with
// no key. A node that has the key does not see the keyring.
func checkNotEncrypted(ctx context.Context, shared store.Shared) error {
	ring, err := shared.Get(ctx, keyspace.SharedKeyring)
	if ring.Version != 0 {
		return fmt.Errorf("the shared store %w, and store.encryptionKey is not set", store.ErrKey)
	}
	return err
}

// register claims the node's key. It looks for a restore or an encryption only afterwards, because
// those do the same two steps in the other order.
func (m *Membership) register(ctx context.Context) (*store.Claim, error) {
	record, err := json.Marshal(m.Self)
	if err != nil {
		return nil, err
	}
	claim, err := m.Store.Claim(ctx, keyspace.ReplicaPrefix+m.Incarnation, record)
	if err != nil {
		return nil, err
	}
	err = CheckRestored(ctx, m.Store)
	if err == nil {
		err = checkNotEncrypted(ctx, m.Store)
	}
	if err != nil {
		claim.Release()
		return nil, err
	}
	return claim, nil
}

// stayRegistered registers again each time the claim lapses.
func (m *Membership) stayRegistered(ctx context.Context, claim *store.Claim) {
	for {
		select {
		case <-ctx.Done():
			claim.Release()
			return
		case <-claim.Lost:
		}
		m.Log.Warn("this replica's registration has lapsed, so others may settle its tasks")
		claim = m.registerAgain(ctx)
		if claim == nil {
			return
		}
		m.Log.Info("this replica is registered again")
	}
}

// registerAgain tries until it succeeds. It returns nil if ctx ends first.
func (m *Membership) registerAgain(ctx context.Context) *store.Claim {
	for {
		claim, err := m.register(ctx)
		if err == nil {
			return claim
		}
		if !backoff.Sleep(ctx, retryInterval) {
			return nil
		}
	}
}

// reportChanges calls Changed with the live replicas, until ctx ends.
func (m *Membership) reportChanges(ctx context.Context) {
	m.watch(ctx, keyspace.ReplicaPrefix, func(registrations []store.Entry) {
		m.Changed(m.liveReplicas(registrations))
	})
}

// watch calls use with the entries under prefix, now and after each change, until ctx ends.
func (m *Membership) watch(ctx context.Context, prefix string, use func([]store.Entry)) {
	changed := m.Store.Watch(ctx, prefix)
	for {
		var retry <-chan time.Time
		entries, err := m.Store.Scan(ctx, prefix, "", 0)
		if err == nil {
			use(entries)
		} else {
			retry = time.After(retryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

// liveReplicas decodes the registrations, and keeps the latest of each name. A replica that
// was killed and restarted has two until the old one's lease runs out.
func (m *Membership) liveReplicas(entries []store.Entry) []Replica {
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Version, b.Version) })
	byName := map[string]Replica{}
	for _, entry := range entries {
		var replica Replica
		err := json.Unmarshal(entry.Value, &replica)
		if err != nil || replica.Name == "" || len(replica.Key) != ed25519.PublicKeySize {
			m.Log.Warn("ignoring a malformed registration of a replica", "key", entry.Key)
			continue
		}
		byName[replica.Name] = replica
	}
	if latest, ok := byName[m.Self.Name]; ok && !latest.Key.Equal(m.Self.Key) {
		m.Log.Warn("another replica has taken this one's name: give each its own", "name", m.Self.Name)
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Replica) int { return strings.Compare(a.Name, b.Name) })
}
