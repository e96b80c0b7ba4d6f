package runtime

// A tenant in memory is a Node of its own, which nobody outside this package ever gets. Its store is
// its prefix in the host's, and its dispatcher is a scope of the host's. So every key, lock, name and
// cache is the tenant's alone, and the parts that use them need to know nothing of tenants.
// It has the host's WASM host and budget. It has no file, key, logins, servers or mesh.

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/metering"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// These bound each tenant's journal, unless the node's own bounds are lower.
const (
	tenantJournalCalls = 10_000
	tenantJournalSize  = tool.MiB
)

// A loadedTenant is a tenant in memory.
type loadedTenant struct {
	host *Node
	name string

	// ready is closed when the next six have been set.
	ready   chan struct{}
	loadErr error
	record  tenantRecord
	keys    substore.Config
	node    *Node
	meter   *metering.Meter
	group   *plugins.Group

	// staying ends when the tenant is told to leave memory. stopping then has the time for draining.
	staying  context.Context
	leave    context.CancelFunc
	stopping chan context.Context
	stopped  chan struct{} // closed when it has left, and closeErr is set
	closeErr error

	// tenantSet.mu guards these.
	users   int
	lastUse time.Time
	leaving bool

	// configuring is a lock, full while it is held. It orders the changes to the description, and guards applied.
	configuring chan struct{}
	// applied has the version of each key under config/ that is in force.
	applied map[string]uint64
	// stale asks for the description to be read again.
	stale   chan struct{}
	options atomic.Pointer[TenantOptions]

	compileMu      sync.Mutex
	compileCharged time.Duration // the part of the group's CompileTime that the meter has
}

func newLoadedTenant(host *Node, name string) *loadedTenant {
	l := &loadedTenant{
		host:        host,
		name:        name,
		ready:       make(chan struct{}),
		stopping:    make(chan context.Context, 1),
		stopped:     make(chan struct{}),
		configuring: make(chan struct{}, 1),
		applied:     map[string]uint64{},
		stale:       make(chan struct{}, 1),
	}
	l.staying, l.leave = context.WithCancel(context.Background())
	return l
}

// load starts the tenant's node. It does not wait for the plugins, and reads none of their modules
// that the disk cache has.
func (l *loadedTenant) load() (err error) {
	ctx, cancel := context.WithTimeout(l.staying, tenantStoreTimeout)
	defer cancel()
	host := l.host
	l.record, err = host.readExistingTenant(ctx, l.name)
	if err != nil {
		return err
	}
	if l.record.Suspended {
		return suspendedTenantError(l.name)
	}
	l.keys = host.tenantKeys(l.record)
	n := &Node{
		name:        host.name,
		incarnation: host.incarnation,
		started:     time.Now(),
		cfg:         host.configForTenant(),
		limits:      host.limits,
		budget:      host.budget,
		log:         host.log.With("tenant", l.name),
		shared:      substore.New(host.shared, l.keys),
		tenant:      l,
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	l.node = n
	// The steps use the store within n.ctx, which has no deadline.
	stopWatching := context.AfterFunc(ctx, n.cancel)
	err = n.start()
	if inTime := stopWatching(); !inTime && err == nil {
		err = tool.Interrupted(ctx, tool.NotRun)
	}
	if err != nil {
		return errors.Join(err, n.Close())
	}
	return nil
}

// configForTenant returns the little of the host's configuration that holds for a tenant too.
func (n *Node) configForTenant() Config {
	journal := n.cfg.Journal
	journal.Calls = min(cmp.Or(max(journal.Calls, 0), tenantJournalCalls), tenantJournalCalls)
	journal.Size = min(cmp.Or(max(journal.Size, 0), tenantJournalSize), tenantJournalSize)
	return Config{
		DataDir:        n.cfg.DataDir,
		PublicURL:      n.front.gate.PublicURL(),
		Journal:        journal,
		JS:             n.cfg.JS,
		Limits:         n.cfg.Limits,
		NameLimit:      n.cfg.NameLimit,
		Expose:         *n.front.expose.Load(),
		Pinned:         *n.search.pinned.Load(),
		TracerProvider: n.cfg.TracerProvider,
		Transient:      n.cfg.Transient,
	}
}

func (l *loadedTenant) openState() error {
	n := l.node
	n.state = state.New(n.shared, n.limits.PluginState)
	n.onClose(n.state.Close)
	return nil
}

func (l *loadedTenant) applyDescription() error { return l.sync(l.node.ctx) }

func (l *loadedTenant) usePluginHost() error {
	l.node.plugins.host = l.host.plugins.host
	l.node.plugins.bundler = l.host.plugins.bundler
	l.node.plugins.serving.byName = map[string]*pluginSource{}
	return nil
}

// isFenced reports whether the store is known to refuse the tenant's writes, as it does once the
// tenant has been erased or suspended.
func (l *loadedTenant) isFenced(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	record, err := l.host.shared.Get(ctx, tenantPrefix+l.name)
	return err == nil && record.Version != l.record.version
}

// root returns the node that New made: n itself, or the host of a tenant's.
func (n *Node) root() *Node {
	if n.tenant != nil {
		return n.tenant.host
	}
	return n
}

// ownStore returns where the node keeps what replicas do not share.
func (n *Node) ownStore() store.Store {
	if n.tenant != nil {
		return substore.New(n.tenant.host.local, substore.Config{Prefix: n.tenant.record.ownPrefix()})
	}
	return n.local
}

// countAtHost adds a call of one of the tenant's own plugins to the host's metrics. All tenants have
// one source there, so that their number and their names add no series.
func (l *loadedTenant) countAtHost(r dispatch.Record) {
	if r.Node == l.host.name {
		r.Source = "tenant:*"
		l.host.records.counts.add(&r)
	}
}

// reloadFronts gives the tenants in memory what [Node.configForTenant] now says about clients.
func (s *tenantSet) reloadFronts() error {
	var errs []error
	for _, n := range s.nodes() {
		cfg := n.root().configForTenant()
		n.front.expose.Store(&cfg.Expose)
		n.search.pinned.Store(&cfg.Pinned)
		if cfg.PublicURL != n.front.gate.PublicURL() {
			errs = append(errs, n.front.gate.Configure(n.ctx, auth.Config{PublicURL: cfg.PublicURL, Closed: true}))
		}
	}
	return errors.Join(errs...)
}
