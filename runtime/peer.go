package runtime

import (
	"cmp"
	"context"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/mesh"
	"github.com/meshlite/meshlite/tool"
)

// PeerState says how a peer is reached. Later releases may add states.
type PeerState string

// The states.
const (
	PeerLinked  PeerState = "linked"
	PeerRelayed PeerState = "relayed"
	// PeerWaiting means that its link was cut, and that calls wait for it to come back.
	PeerWaiting PeerState = "waiting"
	PeerDown    PeerState = "down"
)

// A Peer is another node that this one knows of.
type Peer struct {
	Name  string    `json:"name"`
	Key   string    `json:"key"`
	State PeerState `json:"state"`
	// Since is when it came to be in that state, or for one that is down, when it was last within
	// reach. It is zero if that is not known.
	Since time.Time `json:"since,omitzero"`
	// Route names the nodes that a call passes, from the first hop to this peer. It is empty if the peer is down.
	Route []string `json:"route,omitempty"`

	// Enrolled says that one of the two invited the other, and Replica that they share a
	// store. With neither, the peer is known only through a relay.
	Enrolled bool `json:"enrolled,omitempty"`
	Replica  bool `json:"replica,omitempty"`
	// Private says that its link runs through the relay named by Via.
	Private bool `json:"private,omitempty"`
	// Trusted says that its pools and prefixes count here.
	Trusted bool `json:"trusted,omitempty"`

	// Address is where this node dials it, or else where its link came from.
	Address string `json:"address,omitempty"`
	// Via is the relay of a private link. For a node that was known only through a relay, and is down,
	// it is the peer through which the node was last reached.
	Via string `json:"via,omitempty"`

	// RTT is the round-trip time of its link, and Sent and Received count that link's bytes.
	// They are zero for a peer with no link of its own.
	RTT      time.Duration `json:"rtt,omitempty"`
	Sent     int64         `json:"sent,omitempty"`
	Received int64         `json:"received,omitempty"`
	// Calls counts those under way on the link in both directions, and Streams its open streams.
	Calls   int `json:"calls,omitempty"`
	Streams int `json:"streams,omitempty"`

	// Sources and Tools count what it offers this node.
	Sources int `json:"sources"`
	Tools   int `json:"tools"`

	// LastError is why its link last failed, and stays after the link is back. LastErrorAt is when.
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
}

// Peers lists, by name, the node's peers and the nodes that it reaches through them. One of those
// that has gone is listed as down for a week, or until [Node.RemovePeer].
func (n *Node) Peers() []Peer {
	peers := []Peer{}
	for _, peer := range n.mesh.Peers() {
		peers = append(peers, newPeer(peer))
	}
	return peers
}

func newPeer(p mesh.Peer) Peer {
	return Peer{
		Name:        p.Name,
		Key:         p.Key,
		State:       PeerState(p.State),
		Since:       p.Since,
		Route:       p.Route,
		Enrolled:    p.Enrolled,
		Replica:     p.Replica,
		Private:     p.Private,
		Trusted:     p.Trusted,
		Address:     p.Address,
		Via:         p.Via,
		RTT:         p.RTT,
		Sent:        p.Sent,
		Received:    p.Received,
		Calls:       p.Calls,
		Streams:     p.Streams,
		Sources:     p.Sources,
		Tools:       p.Tools,
		LastError:   p.LastError,
		LastErrorAt: p.LastErrorAt,
	}
}

// InviteOptions describe an invite. The zero value is good for one node, for a day.
type InviteOptions struct {
	// Lifetime is how long it can be used. Zero means 24 hours. A peer that has joined stays.
	Lifetime time.Duration `json:"lifetime,omitempty"`
	// Uses is how many nodes can join with it. Zero means one.
	Uses int `json:"uses,omitempty"`
	// Via names a relay that both nodes reach. The link is then private: it runs
	// through the relay, which can neither read it nor make calls on it.
	Via string `json:"via,omitempty"`
}

// Invite returns a secret with which another node can [Node.Join] this one.
func (n *Node) Invite(ctx context.Context, options InviteOptions) (string, error) {
	if options.Lifetime < 0 || options.Uses < 0 {
		return "", tool.Errorf(tool.Invalid, tool.NotRun, "an invite's lifetime and uses must not be negative")
	}
	return n.mesh.Invite(ctx, cmp.Or(options.Lifetime, 24*time.Hour), cmp.Or(options.Uses, 1), options.Via)
}

// Join enrols with the node that made an invite, and returns when that node's tools can be
// called. The two stay linked, across restarts, until one removes the other.
func (n *Node) Join(ctx context.Context, invite string) (Peer, error) {
	peer, err := n.mesh.Join(ctx, invite)
	return newPeer(peer), err
}

// RemovePeer ends the link to the peer with this name or key at once, failing the calls on it.
// Only an invite made afterwards lets its key back in, and the invite that it used is cancelled.
func (n *Node) RemovePeer(ctx context.Context, nameOrKey string) error {
	return n.mesh.Remove(ctx, nameOrKey)
}
