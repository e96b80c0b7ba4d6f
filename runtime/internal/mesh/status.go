package mesh

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// These are the values of [Peer.State].
const (
	Linked  = "linked"  // the route is a link of its own
	Relayed = "relayed" // the route goes through other nodes
	Waiting = "waiting" // a link on the route is cut, and may come back
	Down    = "down"    // there is no route
)

// A Peer describes another node, whether or not it has a link to this one. The fields mean the
// same as those of runtime.Peer.
type Peer struct {
	Name, Key                           string
	State                               string
	Route                               []string
	Enrolled, Replica, Private, Trusted bool
	Address, Via                        string
	RTT                                 time.Duration
	Sent, Received                      int64
	Calls, Streams                      int
	Sources, Tools                      int
	LastError                           string
	Since, LastErrorAt                  time.Time
}

// Peers describes the peers, the nodes that are or were behind them, and those still to be joined, in order of name.
func (m *Mesh) Peers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]Peer{}
	for name, e := range m.table.nodes {
		if e.chosen.route != nil || m.table.conflictingPeer(name) != nil {
			all[name] = m.describeLocked(name)
		}
	}
	for name, reached := range m.reached {
		if m.isRememberedLocked(name, reached) {
			all[name] = m.describeLocked(name)
		}
	}
	for name := range m.peers {
		all[name] = m.describeLocked(name)
	}
	for _, j := range m.joins {
		if j.done {
			continue
		}
		inviter := j.invite.inviter
		status, known := all[inviter.Name]
		if !known {
			status = Peer{
				Name:    inviter.Name,
				Key:     inviter.Key.String(),
				State:   Down,
				Address: j.invite.target.Address,
				Via:     j.invite.target.Via,
			}
		}
		if j.err != nil {
			status.LastError = errorText(j.err)
			status.LastErrorAt = j.triedAt
		}
		all[inviter.Name] = status
	}
	return slices.SortedFunc(maps.Values(all), func(a, b Peer) int { return cmp.Compare(a.Name, b.Name) })
}

// describeLocked describes the node of that name, which need not be a peer.
func (m *Mesh) describeLocked(name string) Peer {
	status := Peer{Name: name, State: Down}
	p := m.peers[name]
	if p != nil {
		p.describeLocked(&status)
	}
	installed := m.installed[name]
	reached := m.reached[name]
	switch {
	case installed != nil && installed.lostPeer == nil:
		m.describeRouteLocked(installed, &status)
	case p != nil:
		status.Since = reached.LostAt
	case m.isRememberedLocked(name, reached):
		m.describeGoneLocked(reached, &status)
	}
	if rival := m.table.conflictingPeer(name); rival != nil {
		status.LastError = fmt.Sprintf("%s announces a node of this name with another key, which is ignored", rival.Name)
		status.LastErrorAt = time.Now() // It is reported only while it lasts.
	}
	return status
}

// describeRouteLocked fills in what is known of a node because it has a route.
func (m *Mesh) describeRouteLocked(installed *installedRoute, status *Peer) {
	status.State = installed.state()
	status.Since = installed.since
	status.Key = installed.origin().Key.String()
	status.Trusted = installed.trusted
	status.Sources = len(installed.sources)
	for _, h := range slices.Backward(installed.path) {
		status.Route = append(status.Route, h.Name)
	}
	for _, s := range installed.sources {
		status.Tools += len(s.catalogue.Tools)
	}
	if status.State == Waiting && status.LastError == "" {
		status.LastError = m.whyWaitingLocked(installed.chosenRoute)
		status.LastErrorAt = installed.since
	}
}

// describeGoneLocked fills in what is remembered of a node that was behind a relay.
func (m *Mesh) describeGoneLocked(reached reachedNode, status *Peer) {
	status.Via = reached.Via
	status.Since = reached.LostAt
	status.LastError = m.whyGoneLocked(status.Name, reached)
	status.LastErrorAt = reached.LostAt
	if e := m.table.nodes[status.Name]; e != nil && e.introducer != nil {
		status.Key = e.key.String()
	}
}

// describeLocked fills in what is known of a node because it is a peer.
func (p *peer) describeLocked(status *Peer) {
	status.Key = p.Key.String()
	status.LastError = errorText(p.lastErr)
	status.LastErrorAt = p.lastErrAt
	status.Enrolled = !p.config.replica
	status.Replica = p.config.replica
	status.Private = p.private
	status.Trusted = p.mesh.trustsNodeLocked(p.nodeID)
	status.Address = p.config.target.Address
	status.Via = p.config.enrolment.Via
	calls := p.muxPeer.Stats()
	status.Calls = calls.Calling + calls.Serving
	if p.link == nil {
		return
	}
	link := p.link.Stats()
	status.RTT = link.RTT
	status.Sent = link.Sent
	status.Received = link.Received
	status.Streams = link.Streams
	if status.Address == "" && !p.private {
		status.Address = p.link.RemoteAddr().String()
	}
}

// AwaitStart waits until each peer that this node dials has announced its tools or failed once, or ctx ends.
func (m *Mesh) AwaitStart(ctx context.Context) {
	m.await(ctx, func() bool {
		for _, j := range m.joins {
			if !j.done && j.err == nil {
				return false
			}
		}
		for _, p := range m.peers {
			weDial := !p.config.target.isZero()
			if weDial && !p.live && p.lastErr == nil {
				return false
			}
		}
		return true
	})
}
