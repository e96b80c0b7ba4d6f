package runtime

import (
	"time"

	"github.com/meshlite/meshlite/runtime/internal/mesh"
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
	// Route names the nodes that a call passes, from the neighbour to this peer. It is empty if the peer is down.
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
	Via     string `json:"via,omitempty"`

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

	// LastError is why its link last failed, and stays after the link is back.
	LastError string `json:"lastError,omitempty"`
}

// Peers lists, by name, the node's peers and the nodes that it reaches through them.
func (n *Node) Peers() []Peer {
	peers := []Peer{}
	for _, peer := range n.mesh.Peers() {
		peers = append(peers, describePeer(peer))
	}
	return peers
}

func describePeer(p mesh.Peer) Peer {
	return Peer{
		Name: p.Name, Key: p.Key, State: PeerState(p.State), Route: p.Route,
		Enrolled: p.Enrolled, Replica: p.Replica, Private: p.Private, Trusted: p.Trusted, Address: p.Address, Via: p.Via,
		RTT: p.RTT, Sent: p.Sent, Received: p.Received, Calls: p.Calls, Streams: p.Streams,
		Sources: p.Sources, Tools: p.Tools, LastError: p.LastError,
	}
}
