package runtime

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/mesh"
	"github.com/meshlite/meshlite/tool"
)

// Mesh says how a node links to others. With the zero value it can join peers, and offers them nothing.
// A reload applies Join, Export, Trust and Relay; the other fields are read when the node starts.
type Mesh struct {
	// Listen is where peers connect, by TCP or WebSocket. Empty means that the node only dials out.
	Listen string `json:"listen,omitempty"`

	// Advertise is the address put in invites: host:port, or a ws:// or wss:// URL. Empty
	// means Listen, with the host name in place of a wildcard.
	Advertise string `json:"advertise,omitempty"`

	// Join has invites, which are secrets. Each is tried until it works, and is a no-op from then on.
	Join []string `json:"join,omitempty"`

	// Export has patterns of the local addresses that every peer may see and use. Empty means none.
	Export []string `json:"export,omitempty"`

	// Trust has the names or keys of nodes whose pools and prefixes count here, and which may
	// be forwarded credentials, beside the peers that this node joined and its replicas.
	Trust []string `json:"trust,omitempty"`

	// Relay passes on to each peer what the others export to this node, and carries their private links.
	Relay bool `json:"relay,omitempty"`

	// ResumeWindow is how long calls wait for a link that was cut. Zero means 30 seconds.
	ResumeWindow time.Duration `json:"resumeWindow,omitempty"`

	// SilenceTimeout is how soon a peer that sends nothing is noticed. Zero means 15 seconds.
	SilenceTimeout time.Duration `json:"silenceTimeout,omitempty"`

	// KeptReplies bounds the replies kept for one peer until it acknowledges them.
	// Zero means an eighth of Limits.Buffered.
	KeptReplies tool.Size `json:"keptReplies,omitempty"`

	// CatalogueLimit bounds the memory for all that one peer announces. Zero means 64 MiB.
	CatalogueLimit tool.Size `json:"catalogueLimit,omitempty"`

	// Listener takes the place of Listen, and closes with the node.
	Listener net.Listener `json:"-"`

	// Dial opens the connections to peers. Nil means a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `json:"-"`

	// TLS is for the outer layer of wss:// connections. Nil means the system's roots.
	TLS *tls.Config `json:"-"`
}

const minCatalogueLimit = 64 * tool.KiB

func (m Mesh) check() error {
	errs := []error{describe("mesh.export", access.CheckPatterns(m.Export))}
	if m.Listen != "" {
		if _, _, err := net.SplitHostPort(m.Listen); err != nil {
			errs = append(errs, fmt.Errorf("mesh.listen is %q, and must be host:port", m.Listen))
		}
	}
	if m.Advertise != "" {
		errs = append(errs, describe("mesh.advertise", mesh.CheckAddress(m.Advertise)))
	}
	for i, invite := range m.Join {
		errs = append(errs, describe(fmt.Sprintf("mesh.join[%d]", i), mesh.CheckInvite(invite)))
	}
	for _, name := range m.Trust {
		errs = append(errs, describe("mesh.trust", tool.CheckName(name)))
	}
	if m.ResumeWindow < 0 || m.SilenceTimeout < 0 || m.KeptReplies < 0 {
		errs = append(errs, errors.New("mesh.resumeWindow, mesh.silenceTimeout and mesh.keptReplies must not be negative"))
	}
	if m.CatalogueLimit != 0 && m.CatalogueLimit < minCatalogueLimit {
		errs = append(errs, fmt.Errorf("mesh.catalogueLimit is %s, and must be at least %s", m.CatalogueLimit, minCatalogueLimit))
	}
	return errors.Join(errs...)
}

func (m Mesh) policy() mesh.Policy { return mesh.Policy{Join: m.Join, Trust: m.Trust, Relay: m.Relay} }
