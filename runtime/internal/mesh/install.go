package mesh

import (
	"slices"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
)

// An installedRoute is the route to one node as the dispatcher has been given it.
type installedRoute struct {
	chosenRoute
	trusted bool
	// since is when the node came to be in its state.
	since time.Time
	// lostPeer, if it is not nil, makes this a tombstone: the route ended with the loss of that
	// peer. The node's tools are not listed, but their names still resolve, so that a call is
	// told why it fails.
	lostPeer *peer
}

// state returns the [Peer.State] of the route's node.
func (r *installedRoute) state() string {
	switch {
	case r.lostPeer != nil || len(r.path) == 0:
		return Down
	case !r.live:
		return Waiting
	case len(r.path) == 1:
		return Linked
	default:
		return Relayed
	}
}

// installChangesLocked passes the table's changes on to the dispatcher, and wakes the announcers.
func (m *Mesh) installChangesLocked() {
	m.table.recompute(m.installNodeLocked)
	m.relayable = nil
	m.broadcastLocked()
}

// reinstallLocked is installChangesLocked for when trust may have changed too.
func (m *Mesh) reinstallLocked() {
	for _, p := range m.peers {
		p.inTrustList.Store(m.inTrustListLocked(p.nodeID))
		p.replica.Store(p.config.replica)
	}
	m.installChangesLocked()
	for name, old := range m.installed {
		if old.lostPeer == nil && old.trusted != m.trustsRouteLocked(old.route) {
			m.installNodeLocked(name, old.chosenRoute)
		}
	}
}

// installNodeLocked gives the dispatcher a node's new route, or withdraws the node if there is none.
func (m *Mesh) installNodeLocked(name string, chosen chosenRoute) {
	old := m.installed[name]
	if old == nil {
		old = &installedRoute{}
		old.route = &route{}
	}
	if chosen.route == nil {
		m.withdrawNodeLocked(name, old)
		return
	}
	next := &installedRoute{chosenRoute: chosen, trusted: m.trustsRouteLocked(chosen.route), since: time.Now()}
	if old.state() == next.state() {
		next.since = old.since
	}
	m.installed[name] = next
	m.noteReachedLocked(name, next)
	sameDelivery := old.deliversLike(next)
	for sourceName, s := range chosen.sources {
		if !sameDelivery || old.sources[sourceName] != s {
			m.cfg.Dispatcher.SetRemote(m.remoteSourceLocked(name, sourceName, next))
		}
	}
	for sourceName := range old.sources {
		if chosen.sources[sourceName] == nil {
			m.cfg.Dispatcher.RemoveRemote(name, sourceName)
		}
	}
}

// deliversLike reports whether the handlers that were made for r also serve for next.
func (r *installedRoute) deliversLike(next *installedRoute) bool {
	samePath := r.from == next.from && slices.Equal(r.path, next.path)
	return r.lostPeer == nil && samePath && r.live == next.live && r.trusted == next.trusted
}

// remoteSourceLocked describes one of a node's sources to the dispatcher.
func (m *Mesh) remoteSourceLocked(node, source string, installed *installedRoute) dispatch.RemoteSource {
	remote := dispatch.RemoteSource{
		Offer:   installed.sources[source].offer(node, source),
		Hops:    len(installed.path),
		Trusted: installed.trusted,
	}
	if installed.lostPeer == nil && installed.live {
		remote.Handler = m.liveHandlerLocked(installed.chosenRoute)
		return remote
	}
	remote.Ready = false
	remote.Handler = m.waitingHandlerLocked(installed)
	if installed.lostPeer != nil {
		remote.Gone = installed.lostPeer.lostErr
	}
	return remote
}

// withdrawNodeLocked takes a node's tools out of the lists. It leaves a tombstone if the cause
// is the loss of a peer.
func (m *Mesh) withdrawNodeLocked(name string, old *installedRoute) {
	lostAt := time.Now()
	if old.state() == Waiting {
		lostAt = old.since // It has been out of reach since the cut.
	}
	m.noteLostLocked(name, lostAt)
	old.lostPeer = m.lostPeerForLocked(name, old.from)
	if old.lostPeer == nil {
		m.uninstallLocked(name, old)
		return
	}
	for source := range old.sources {
		m.cfg.Dispatcher.SetRemote(m.remoteSourceLocked(name, source, old))
	}
}

// lostPeerForLocked returns the lost peer that explains why a node has no route: the node itself,
// or else the peer that the route went through. It returns nil if neither is lost.
func (m *Mesh) lostPeerForLocked(name string, through *tablePeer) *peer {
	if p := m.peers[name]; p != nil && p.lostErr != nil {
		return p
	}
	if through != nil {
		if p := m.peers[through.Name]; p != nil && p.lostErr != nil {
			return p
		}
	}
	return nil
}

// clearTombstonesLocked removes the tombstones of a peer that has come back or has been removed.
func (m *Mesh) clearTombstonesLocked(p *peer) {
	for name, old := range m.installed {
		if old.lostPeer == p {
			m.uninstallLocked(name, old)
		}
	}
}

func (m *Mesh) uninstallLocked(name string, old *installedRoute) {
	for source := range old.sources {
		m.cfg.Dispatcher.RemoveRemote(name, source)
	}
	delete(m.installed, name)
}

// trustsRouteLocked reports whether this node honours the pool and prefix settings of a route's
// sources. It does if the policy lists the route's node, or if every node on the path is trusted.
func (m *Mesh) trustsRouteLocked(r *route) bool {
	if m.inTrustListLocked(r.origin()) {
		return true
	}
	for _, h := range r.path {
		if !m.trustsNodeLocked(h.nodeID) {
			return false
		}
	}
	return true
}

func (m *Mesh) inTrustListLocked(id nodeID) bool {
	return slices.ContainsFunc(m.policy.Trust, id.matches)
}

// trustsNodeLocked reports whether this node's operator chose another: by listing it in the
// policy, by joining it, or by running it as a replica. Inviting a node is not enough.
func (m *Mesh) trustsNodeLocked(id nodeID) bool {
	if m.inTrustListLocked(id) {
		return true
	}
	p := m.peers[id.Name]
	return p != nil && (p.config.enrolment.Joined || p.config.replica)
}
