package mesh

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"slices"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// A Replica is a node that shares this one's store. Replicas link with no invite, and trust each other's pools.
type Replica struct {
	Name string
	Key  ed25519.PublicKey
	// Address is where it listens, or "" if it only dials out.
	Address string
	// TakesKeyed says that it understands [Mesh.CallKeyed].
	TakesKeyed bool
}

// SetReplicas replaces the set of replicas, which may include this node. It does not block.
func (m *Mesh) SetReplicas(replicas []Replica) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replicas = slices.Clone(replicas)
	m.reconcileLocked()
}

// Remove ends a peer's enrolment and its link. Only an invite made later can bring it back.
// Given the name of a node that was behind a relay and has left, it frees that name for another key.
func (m *Mesh) Remove(ctx context.Context, nameOrKey string) error {
	remove := func() error {
		id, enrolled, err := m.findPeerOrReleaseName(nameOrKey)
		if !enrolled {
			return err
		}
		err = m.store.remove(ctx, id, time.Now())
		if err == nil {
			m.observe(PeerRemoved, id.Name, "key "+id.Key.String())
		}
		return err
	}
	return m.updatePeers(ctx, remove, nil)
}

// findPeerOrReleaseName returns the enrolled peer with that name or key. If there is none, it releases
// the reserved name, or returns the reason why there is nothing to remove.
func (m *Mesh) findPeerOrReleaseName(nameOrKey string) (id nodeID, enrolled bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.enrolments {
		if e.matches(nameOrKey) {
			return e.nodeID, true, nil
		}
	}
	return nodeID{}, false, m.releaseNameLocked(nameOrKey)
}

// releaseNameLocked frees the name of a node that is not enrolled, unless the node is still known.
func (m *Mesh) releaseNameLocked(nameOrKey string) error {
	for _, p := range m.peers {
		if p.matches(nameOrKey) {
			return tool.Errorf(tool.Invalid, tool.NotRun, "%q is a replica, and stays linked while it shares the store", p.Name)
		}
	}
	for _, j := range m.joins {
		if !j.done && j.invite.inviter.matches(nameOrKey) {
			return tool.Errorf(tool.Invalid, tool.NotRun, "%q has not been joined yet: take its invite out of mesh.join", j.invite.inviter.Name)
		}
	}
	if chosen := m.table.lookup(nameOrKey); chosen.route != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%q is not enrolled here but reached through %q: remove it where it joined", nameOrKey, chosen.from.Name)
	}
	released := m.table.release(nameOrKey)
	forgotten := m.forgetReachedLocked(nameOrKey)
	if !released && !forgotten {
		return tool.Errorf(tool.NotFound, tool.NotRun, "no peer has the name or key %.130q", nameOrKey)
	}
	m.installChangesLocked()
	return nil
}

// watchStore reads the enrolments now, and again whenever they change, as they may on another replica.
func (m *Mesh) watchStore() {
	changes := m.cfg.Shared.Watch(m.ctx, "peer/")
	var retry <-chan time.Time // not nil while the last read has failed
	read := func() {
		ctx, cancel := context.WithTimeout(m.ctx, handshakeTimeout)
		defer cancel()
		err := m.updatePeers(ctx, nil, nil)
		if err != nil && retry == nil && m.ctx.Err() == nil {
			m.cfg.Log.Warn("cannot read the list of peers; trying again", "error", err)
		}
		retry = nil
		if err != nil {
			retry = time.After(time.Second)
		}
	}
	read()
	m.running.Go(func() {
		for {
			select {
			case <-changes:
			case <-retry:
			case <-m.ctx.Done():
				return
			}
			read()
		}
	})
}

// updatePeers calls write to change the store, reads the store again, and makes the peers match
// it. It then calls afterLocked, before it lets go of m.mu. Either function may be nil.
func (m *Mesh) updatePeers(ctx context.Context, write func() error, afterLocked func()) error {
	m.storeMu.Lock()
	defer m.storeMu.Unlock()
	if write != nil {
		if err := write(); err != nil {
			return err
		}
	}
	enrolments, err := m.store.enrolments(ctx)
	if err != nil {
		return err
	}
	targets, err := m.store.targets(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enrolments = enrolments
	m.targets = targets
	m.reconcileLocked()
	if afterLocked != nil {
		afterLocked()
	}
	return nil
}

// A peerConfig is what the store or the set of replicas says about one peer.
type peerConfig struct {
	enrolment enrolment  // for a replica, only its nodeID is set
	target    dialTarget // zero if the peer is the one that dials
	replica   bool
}

// reconcileLocked makes the peers match the enrolments and the replicas. A peer whose key or
// relay has changed is replaced by a new one.
func (m *Mesh) reconcileLocked() {
	wanted := m.wantedPeersLocked()
	for name, p := range m.peers {
		config, ok := wanted[name]
		if !ok || config.enrolment.Key != p.Key || config.enrolment.Via != p.config.enrolment.Via {
			m.removePeerLocked(p)
		}
	}
	for name, config := range wanted {
		if p := m.peers[name]; p != nil {
			p.config = config
		} else {
			m.addPeerLocked(config)
		}
	}
	m.reinstallLocked()
}

// wantedPeersLocked returns the peers that this node should have, by name. Each name and each key
// goes to one peer at the most, and a replica comes before an enrolled node.
func (m *Mesh) wantedPeersLocked() map[string]peerConfig {
	wanted := map[string]peerConfig{}
	takenKeys := map[publicKey]bool{m.self.Key: true}
	add := func(config peerConfig) {
		id := config.enrolment.nodeID
		_, nameTaken := wanted[id.Name]
		if nameTaken || id.Name == m.self.Name || takenKeys[id.Key] {
			return
		}
		wanted[id.Name] = config
		takenKeys[id.Key] = true
	}
	for _, r := range m.replicas {
		if len(r.Key) == ed25519.PublicKeySize && tool.CheckName(r.Name) == nil {
			add(peerConfig{
				enrolment: enrolment{nodeID: nodeID{r.Name, publicKey(r.Key)}},
				target:    dialTarget{Address: r.Address},
				replica:   true,
			})
		}
	}
	for _, e := range m.enrolments {
		add(peerConfig{enrolment: e, target: m.targets[e.Key.String()]})
	}
	return wanted
}

// checkNameLocked returns an error if a node with another key has this node's name.
func (m *Mesh) checkNameLocked(id nodeID) error {
	if id.Name == m.self.Name {
		return tool.Errorf(tool.Conflict, tool.NotRun, "the name %q is taken: both nodes have it, so give one of them another \"name\"", id.Name)
	}
	if p := m.peers[id.Name]; p != nil && p.Key != id.Key {
		return errNameTaken(id.Name, "an enrolled peer")
	}
	if c := m.table.lookup(id.Name); c.route != nil && c.origin().Key != id.Key {
		return errNameTaken(id.Name, fmt.Sprintf("a node behind %q", c.from.Name))
	}
	return nil
}
