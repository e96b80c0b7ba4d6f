package runtime

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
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
	// Only these and replicas are believed when they say on whose behalf they call, and so
	// can use that identity's own credentials.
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
	errs := []error{underKey("mesh.export", access.CheckPatterns(m.Export))}
	if m.Listen != "" {
		if _, _, err := net.SplitHostPort(m.Listen); err != nil {
			errs = append(errs, fmt.Errorf("mesh.listen is %q, and must be host:port", m.Listen))
		}
	}
	if m.Advertise != "" {
		errs = append(errs, underKey("mesh.advertise", mesh.CheckAddress(m.Advertise)))
	}
	for i, invite := range m.Join {
		errs = append(errs, underKey(fmt.Sprintf("mesh.join[%d]", i), mesh.CheckInvite(invite)))
	}
	for _, name := range m.Trust {
		errs = append(errs, underKey("mesh.trust", tool.CheckName(name)))
	}
	if m.ResumeWindow < 0 || m.SilenceTimeout < 0 || m.KeptReplies < 0 {
		errs = append(errs, errors.New("mesh.resumeWindow, mesh.silenceTimeout and mesh.keptReplies must not be negative"))
	}
	if m.CatalogueLimit != 0 && m.CatalogueLimit < minCatalogueLimit {
		errs = append(errs, fmt.Errorf("mesh.catalogueLimit is %s, and must be at least %s", m.CatalogueLimit, minCatalogueLimit))
	}
	return errors.Join(errs...)
}

// trustedByExport returns the trusted peers to which Export offers a source, unless a rule denies it.
func (c Config) trustedByExport(source string) []string {
	rules := access.New(func() {})
	rules.SetExport(c.Mesh.Export, c.Mesh.Relay)
	var denials []access.Rule
	for _, rule := range c.Access {
		denials = append(denials, access.Rule{Who: rule.Who, Deny: rule.Deny})
	}
	_ = rules.SetRules(denials) // The check of the configuration reports a bad rule.
	return slices.DeleteFunc(slices.Clone(c.Mesh.Trust), func(peer string) bool {
		return !rules.CouldAllowSource(&tool.Caller{Identity: tool.Identity("peer:" + peer)}, source)
	})
}

func (m Mesh) policy() mesh.Policy { return mesh.Policy{Join: m.Join, Trust: m.Trust, Relay: m.Relay} }

// firstLinkWait is how long after a node's start its listings wait for its peers' tools.
const firstLinkWait = 5 * time.Second

// A meshHandle holds the mesh, which starts after the sources do.
type meshHandle struct {
	*mesh.Mesh
	// running says that Mesh is set. Sources can make calls while the node is still starting.
	running      atomic.Bool
	refusedHomes refusedHomes
}

func (n *Node) startMesh() error {
	cfg := n.cfg.Mesh
	listener, address, err := n.listenForPeers()
	if err != nil {
		return err
	}
	n.rules.SetExport(cfg.Export, cfg.Relay)
	n.mesh.Mesh, err = mesh.New(mesh.Config{
		Name:           n.name,
		Key:            n.key,
		Dispatcher:     n.dispatch,
		ServeKeyed:     n.serveKeyed,
		ClearCache:     n.clearLocalPluginCaches,
		Observe:        n.recordPeerEvent,
		Shared:         n.shared,
		Local:          n.local,
		Limits:         n.limits,
		Budget:         n.budget,
		Log:            n.log,
		Listener:       listener,
		Advertise:      cmp.Or(cfg.Advertise, address),
		Dial:           cfg.Dial,
		Proxy:          n.cfg.Proxy,
		TLS:            cfg.TLS,
		ResumeWindow:   cfg.ResumeWindow,
		SilenceTimeout: cfg.SilenceTimeout,
		KeptReplies:    cfg.KeptReplies,
		CatalogueLimit: cfg.CatalogueLimit,
		Policy:         cfg.policy(),
	})
	if err != nil {
		if listener != nil {
			listener.Close()
		}
		return err
	}
	n.mesh.running.Store(true)
	n.onCloseDeliver(n.mesh.Shutdown)
	return nil
}

func (n *Node) recordPeerEvent(kind mesh.EventKind, peer, detail string) {
	event := Event{Kind: string(kind), Subject: peer, Detail: detail}
	if kind == mesh.PeerJoined || kind == mesh.PeerRemoved {
		event.Caller = tool.Program // Only it can make or use an invite.
	}
	n.recordEvent(event)
}

// listenForPeers also returns the address at which they would find the node. A transient
// node has no listener, but its invites are for the node that will run in its place.
func (n *Node) listenForPeers() (listener net.Listener, address string, err error) {
	listener = n.cfg.Mesh.Listener
	address = n.cfg.Mesh.Listen
	if listener == nil && address != "" && !n.cfg.Transient {
		listener, err = net.Listen("tcp", address)
		if err != nil {
			return nil, "", fmt.Errorf("mesh.listen: %w", err)
		}
	}
	if listener != nil {
		address = listener.Addr().String()
	}
	return listener, mesh.Advertised(address), nil
}

// awaitPeers lets a node that has just started hear from the peers that it dials.
func (n *Node) awaitPeers(ctx context.Context) {
	if until := n.started.Add(firstLinkWait); n.mesh.running.Load() && time.Now().Before(until) {
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		n.mesh.AwaitStart(ctx)
	}
}

func (n *Node) absentNodes() []dispatch.AbsentNode {
	if !n.mesh.running.Load() {
		return nil
	}
	return n.mesh.AbsentNodes()
}

func (n *Node) reloadMesh(cfg Mesh) {
	n.rules.SetExport(cfg.Export, cfg.Relay)
	n.mesh.SetPolicy(cfg.policy())
}

// MeshAddr returns the address that the node's invites carry, or "" if it only dials out.
func (n *Node) MeshAddr() string { return n.mesh.Address() }

// MeshKey returns the node's public key, as its peers show it.
func (n *Node) MeshKey() string { return n.mesh.Key() }

// MeshHandler takes peers' links over WebSocket, at whatever path it is mounted. Set
// Mesh.Advertise to that URL. It needs no credentials of HTTP's: each link runs its own TLS.
func (n *Node) MeshHandler() http.Handler { return http.HandlerFunc(n.mesh.ServeHTTP) }
