// Package mesh links a node to its peers. It enrols them by invite, keeps a link to each,
// exchanges routes and catalogues over those links, and gives the dispatcher the best route
// to every source on another node. Package mux carries the calls, and docs/mesh-protocol.md
// specifies the messages.
//
// Start with [Mesh], and then peer.go, which runs the links to one peer. The other files
// fall into four groups:
//
//   - Membership: invite.go and join.go enrol a node, peerstore.go keeps the enrolments, and
//     membership.go turns them into peers.
//   - Links: dial.go and listen.go make connections, over TCP, a WebSocket (websocket.go) or
//     relays (splice.go), and handshake.go turns them into links.
//   - Routes: announcer.go sends them and receiver.go reads them, in the format of records.go.
//     table.go chooses among them, and install.go gives the result to the dispatcher.
//     absent.go remembers the nodes that have lost theirs.
//   - Calls: forward.go has the handlers through which the dispatcher calls another node.
//     A call from a peer enters at peer.onCall. keyed.go carries a key's calls between replicas.
//
// Lock order: Mesh.storeMu, Mesh.mu, then the locks of the dispatcher and of package mux.
// A name that ends in Locked needs Mesh.mu, unless its receiver has a lock of its own.
package mesh

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/internal/connlimit"
	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/mux"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Config is what a Mesh is made from. The fields that share a name with those of
// runtime.Mesh mean the same.
type Config struct {
	Name       string
	Key        ed25519.PrivateKey
	Dispatcher *dispatch.Dispatcher
	// ServeKeyed and ClearCache serve the requests of replicas. See keyed.go.
	ServeKeyed KeyedHandler
	ClearCache func(plugin string)
	// Observe, if it is not nil, is told of peers that come and go. It must not block or use the mesh.
	Observe func(kind EventKind, peer, detail string)
	// Shared keeps enrolments and invites, and is common to all replicas. Local keeps how
	// this node reaches its peers.
	Shared, Local store.Store
	// Limits has its defaults filled in.
	Limits tool.Limits
	Budget *quota.Budget
	Log    *slog.Logger

	// Listener, if there is one, is closed with the mesh.
	Listener  net.Listener
	Advertise string
	Dial      func(ctx context.Context, network, address string) (net.Conn, error)
	Proxy     func(*http.Request) (*url.URL, error)
	TLS       *tls.Config

	ResumeWindow   time.Duration
	SilenceTimeout time.Duration
	KeptReplies    tool.Size
	CatalogueLimit tool.Size

	Policy Policy
}

// A Policy is the part of the configuration that may change while the mesh runs.
type Policy struct {
	// Join holds invites, each of which is tried until it has been used.
	Join []string
	// Trust holds the names or keys of nodes whose sources may join this node's pools and set
	// their own prefixes, and which are believed about whom a call is made for.
	Trust []string
	// Relay makes the node pass routes, calls and private links on between its peers.
	Relay bool
}

// An EventKind is what has happened to a peer. The values are those of the node's journal.
type EventKind string

// The kinds of event.
const (
	PeerJoined  EventKind = "peer.joined"  // it has been enrolled, by its invite or by ours
	PeerRemoved EventKind = "peer.removed" // its enrolment has been ended here
	PeerLinked  EventKind = "peer.linked"  // its tools are there, at first or after it had left
	PeerLeft    EventKind = "peer.left"    // it said so, or its link stayed down
	PeerRefused EventKind = "peer.refused"
)

func (m *Mesh) observe(kind EventKind, peer, detail string) {
	if m.cfg.Observe != nil {
		m.cfg.Observe(kind, peer, detail)
	}
}

// handshakeTimeout bounds the time from a new connection to an authenticated link.
const handshakeTimeout = 10 * time.Second

// A Mesh is one node's part in the mesh. It is safe for concurrent use.
type Mesh struct {
	cfg        Config
	self       nodeID
	endpoint   *mux.Endpoint
	store      peerStore
	handshakes handshakeLimiter
	// refusalLog limits the log lines that unauthenticated connections can cause.
	refusalLog rate.Sometimes

	// ctx ends when the mesh closes, and running counts the goroutines that Close waits for.
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// storeMu makes each write to the store, and the reading that follows it, one step.
	storeMu sync.Mutex

	// mu guards the fields below.
	mu     sync.Mutex
	policy Policy
	// enrolments and targets are copies of the store's. With replicas, they decide who is in peers.
	enrolments map[string]enrolment  // by name
	targets    map[string]dialTarget // by the text of the peer's key
	replicas   []Replica
	joins      map[string]*configuredJoin // by invite id
	peers      map[string]*peer           // by name
	table      *routeTable
	installed  map[string]*installedRoute // by node name
	// reached has the nodes that have had a route, by name. reachedChanged signals a change to it.
	reached        map[string]reachedNode
	reachedChanged chan struct{}
	// relayable caches table.relayableRoutes. It is nil after a change to the table.
	relayable []chosenRoute
	// changed is closed and replaced whenever anything above changes.
	changed chan struct{}
}

// New starts a mesh: it listens, and dials the peers that it has joined.
func New(cfg Config) (*Mesh, error) {
	cfg.ResumeWindow = cmp.Or(cfg.ResumeWindow, 30*time.Second)
	cfg.CatalogueLimit = cmp.Or(cfg.CatalogueLimit, 64*tool.MiB)
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	endpoint, err := mux.NewEndpoint(mux.Config{
		Key:              cfg.Key,
		Limits:           cfg.Limits,
		Budget:           cfg.Budget,
		ResumeWindow:     cfg.ResumeWindow,
		SilenceTimeout:   cfg.SilenceTimeout,
		HandshakeTimeout: handshakeTimeout,
		KeptReplies:      cfg.KeptReplies,
	})
	if err != nil {
		return nil, fmt.Errorf("start the mesh: %w", err)
	}
	self := nodeID{cfg.Name, publicKey(cfg.Key.Public().(ed25519.PublicKey))}
	m := &Mesh{
		cfg:        cfg,
		self:       self,
		endpoint:   endpoint,
		store:      peerStore{shared: cfg.Shared, local: cfg.Local, log: cfg.Log},
		handshakes: handshakeLimiter{share: connlimit.ProcessShares().Handshakes},
		refusalLog: rate.Sometimes{First: 10, Interval: 10 * time.Second},
		joins:      map[string]*configuredJoin{},
		peers:      map[string]*peer{},
		table:      newRouteTable(self, cfg.Limits.Hops),
		installed:  map[string]*installedRoute{},
		changed:    make(chan struct{}),
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.startReached()
	m.watchStore()
	m.SetPolicy(cfg.Policy)
	if cfg.Listener != nil {
		m.running.Go(m.listen)
	}
	return m, nil
}

// SetPolicy changes whom the mesh joins and trusts, and whether it relays.
// It skips entries of Join that fail [CheckInvite].
func (m *Mesh) SetPolicy(p Policy) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.policy = p
	m.setJoinsLocked(p.Join)
	m.reinstallLocked()
}

// Key returns the text of this node's public key.
func (m *Mesh) Key() string { return m.self.Key.String() }

// Address returns the address that invites carry, or "" if the node only dials out.
func (m *Mesh) Address() string { return m.cfg.Advertise }

// Shutdown waits until the calls on every link have their replies or ctx has ended, and then
// closes the mesh. Call it after the dispatcher's drain, which makes the announcers tell
// every peer that this node is leaving.
func (m *Mesh) Shutdown(ctx context.Context) {
	// Private links go first, because they run inside the others.
	m.drainPeers(ctx, func(p *peer) bool { return p.private })
	m.drainPeers(ctx, func(p *peer) bool { return !p.private })
	m.Close()
}

// drainPeers shuts down the selected peers, all at the same time, and waits for them.
func (m *Mesh) drainPeers(ctx context.Context, selected func(*peer) bool) {
	var draining sync.WaitGroup
	m.mu.Lock()
	for _, p := range m.peers {
		if selected(p) {
			// It fails only if ctx ends, and the calls that it cuts report that themselves.
			draining.Go(func() { _ = p.muxPeer.Shutdown(ctx, reasonStopped) })
		}
	}
	m.mu.Unlock()
	draining.Wait()
}

// Close ends every link at once, and returns when all that the mesh started has stopped.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	if m.cfg.Listener != nil {
		m.cfg.Listener.Close()
	}
	m.running.Wait()
}

// goLocked runs work on a goroutine that Close waits for. If the mesh has closed, it reports
// false instead.
func (m *Mesh) goLocked(work func()) bool {
	if m.ctx.Err() != nil {
		return false
	}
	m.running.Go(work)
	return true
}

// broadcastLocked wakes every goroutine that waits for the mesh's state to change.
func (m *Mesh) broadcastLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// await waits until done reports true, and calls it with m.mu held after each change.
// It reports false if ctx or the mesh ends first.
func (m *Mesh) await(ctx context.Context, done func() bool) bool {
	for {
		m.mu.Lock()
		ok := done()
		changed := m.changed
		m.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		case <-m.ctx.Done():
			return false
		}
	}
}
