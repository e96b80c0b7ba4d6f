package runtime

import (
	"context"
	"crypto/ed25519"

	"github.com/meshlite/meshlite/runtime/internal/front"
	"github.com/meshlite/meshlite/runtime/internal/mesh"
	"github.com/meshlite/meshlite/runtime/internal/replicas"
	"github.com/meshlite/meshlite/store"
)

// startReplicas registers the node in a shared store, and links it to the others there.
func (n *Node) startReplicas() error {
	shared, ok := n.shared.(store.Shared)
	if !ok || n.cfg.Transient {
		return nil
	}
	self := replicas.Replica{Name: n.name, Key: n.key.Public().(ed25519.PublicKey), Address: n.MeshAddr(), TakesKeyed: true}
	membership, err := replicas.Join(n.ctx, replicas.Config{
		Store:       shared,
		Incarnation: n.incarnation,
		Self:        self,
		Changed:     n.linkReplicas,
		Answer:      n.serveReplica,
		Log:         n.log,
	})
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) error {
		membership.Leave()
		return nil
	})
	// The links drain first, because the others end theirs at once when this replica has left.
	n.onCloseDeliver(n.mesh.Shutdown)
	return nil
}

// linkReplicas tells the mesh which replicas to link to.
func (n *Node) linkReplicas(live []replicas.Replica) {
	set := make([]mesh.Replica, len(live))
	for i, replica := range live {
		set[i] = mesh.Replica(replica)
	}
	n.mesh.SetReplicas(set)
}

// frontReplicas lets the front reach the calls that wait for input on other replicas.
func (n *Node) frontReplicas() front.Replicas {
	if n.tenant != nil {
		return n.tenant.frontReplicas()
	}
	shared, ok := n.shared.(store.Shared)
	if !ok {
		return front.Replicas{}
	}
	ask := func(ctx context.Context, incarnation string, request []byte) ([]byte, error) {
		return replicas.Ask(ctx, shared, incarnation, request)
	}
	return front.Replicas{Self: n.incarnation, Ask: ask}
}

// alive reports whether an incarnation of this node, or of one of its replicas, is running.
func (n *Node) alive(ctx context.Context, incarnation string) (bool, error) {
	if incarnation == n.incarnation {
		return true, nil
	}
	shared, ok := n.root().shared.(store.Shared)
	if !ok {
		return false, nil // without replicas, any other incarnation is an earlier one
	}
	return replicas.Alive(ctx, shared, incarnation)
}
