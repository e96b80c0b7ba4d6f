package runtime

// Mesh says how a node links to others.
type Mesh struct {
	// Listen is where peers connect. Empty means that the node only dials out.
	Listen string `json:"listen,omitempty"`
	// Advertise is the address put in invites. Empty means Listen.
	Advertise string `json:"advertise,omitempty"`
}

func (Mesh) check() error { return nil }

type meshPart struct{}

func (n *Node) startMesh() error { return nil }

func (n *Node) reloadMesh(Mesh) error { return nil }
