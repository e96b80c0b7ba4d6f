package runtime

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/grace"
	"github.com/meshlite/meshlite/internal/logqueue"
	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/catalogues"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/runtime/internal/runs"
	"github.com/meshlite/meshlite/runtime/internal/schedule"
	"github.com/meshlite/meshlite/runtime/internal/scripts"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const modulePath = "github.com/meshlite/meshlite"

// closeStepTimeout bounds each step of closing that follows the drain. A step that delivers
// replies may also use what is left of the drain.
const closeStepTimeout = 10 * time.Second

// A closeStep closes one part of the node. Its context ends when the time for draining does.
type closeStep func(drain context.Context) error

// A Node is one member of a mesh. Its methods are safe for concurrent use.
type Node struct {
	name string
	// incarnation is unique to this start of this node. Stored tasks name the incarnation that works on them.
	incarnation string
	started     time.Time
	// cfg is as New got it. Reload does not change it.
	cfg    Config
	limits tool.Limits
	budget *quota.Budget
	log    *slog.Logger
	// logQueue is beneath log, and keeps a logger that blocks from blocking the node.
	logQueue *logqueue.Queue

	dataDir string
	key     ed25519.PrivateKey
	// local is the node's own file, and shared is what it has in common with its replicas.
	// With no replicas, they are the same store.
	local  *store.File
	shared store.Store
	state  *state.Spaces

	localHealth, sharedHealth storeHealth

	dispatch *dispatch.Dispatcher
	rules    *access.Engine
	funcs    funcRegistry
	reload   reloadState
	records  callRecords
	tasks    *tasks.Manager
	runs     *runs.Engine
	scripts  *scripts.Runner
	search   searchCache
	logins   loginSet
	plugins  pluginHost
	front    frontHandle
	mesh     meshHandle

	schedules  *schedule.Scheduler
	catalogues *catalogues.Keeper
	results    *results.Keeper

	tenants tenantSet
	// tenant is nil unless this is a tenant's node, which lacks some of the above. See tenantnode.go.
	tenant *loadedTenant

	// ctx ends when the node has drained and its links and sources have closed.
	ctx    context.Context
	cancel context.CancelFunc
	// background has the goroutines that end with ctx. They may use the stores until then.
	background sync.WaitGroup
	closeSteps []closeStep
	drainOnce  sync.Once
	closeOnce  sync.Once
	closeErr   error
}

// New starts a node. It does not wait for the configured sources: each is listed when it is
// ready, and a call to one that is starting waits for it.
func New(cfg Config) (*Node, error) {
	if err := cfg.Check(); err != nil {
		return nil, fmt.Errorf("configuration: %w", err)
	}
	n := &Node{
		name:        cmp.Or(cfg.Name, hostName()),
		incarnation: rand.Text(),
		started:     time.Now(),
		cfg:         cfg,
		limits:      cfg.Limits.WithDefaults(),
	}
	n.log, n.logQueue = logqueue.Wrap(cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)))
	n.budget = quota.NewBudget(n.limits.Buffered)
	n.ctx, n.cancel = context.WithCancel(context.Background())

	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// start starts the parts of a host's node or a tenant's. Each step registers its own undoing with
// onClose, so the parts close in reverse.
func (n *Node) start() error {
	l := n.tenant
	for _, step := range []struct{ host, tenant func() error }{
		{n.openStore, l.openState},
		{n.newTenantSet, nil},
		{n.startLogins, nil},
		{n.registerBackgroundStop, n.registerBackgroundStop},
		{n.startStoreChecks, nil},
		{nil, l.startMeter},
		{n.startRecords, n.startRecords},
		{n.startDispatch, n.startDispatch},
		{n.newScheduler, n.newScheduler},
		{n.startPlugins, l.usePluginHost},
		{n.startScripts, n.startScripts},
		{n.startCatalogues, nil},
		{n.startSources, n.startSources},
		{n.startFront, n.startFront},
		{n.startMesh, nil},
		{n.startReplicas, nil},
		{nil, l.applyDescription},
		{n.startTasks, n.startTasks},
		{n.startSchedules, n.startSchedules},
		{n.startTenants, nil},
	} {
		start := step.host
		if l != nil {
			start = step.tenant
		}
		if start == nil {
			continue
		}
		if err := start(); err != nil {
			return err
		}
	}
	return nil
}

// onClose adds a step to closing, ahead of those added before. It is for the steps of start alone.
func (n *Node) onClose(step func(context.Context) error) {
	n.closeSteps = append(n.closeSteps, func(context.Context) error {
		ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
		defer cancel()
		return step(ctx)
	})
}

// onCloseDeliver is onClose for a step that waits for replies to reach their callers.
func (n *Node) onCloseDeliver(step func(context.Context)) {
	n.closeSteps = append(n.closeSteps, func(drain context.Context) error {
		ctx, cancel := grace.AtLeast(drain, closeStepTimeout)
		defer cancel()
		step(ctx)
		return nil
	})
}

// registerBackgroundStop fixes the point in closing at which n.ctx ends: after the
// sources and links have stopped, and while the stores are still open.
func (n *Node) registerBackgroundStop() error {
	n.onClose(func(context.Context) error {
		n.cancel()
		n.background.Wait()
		return nil
	})
	return nil
}

func (n *Node) startDispatch() error {
	n.tasks = n.newTaskManager()
	signingKey, err := n.loadSigningKey()
	if err != nil {
		return err
	}
	if n.tenant == nil {
		// Tenants use the host's, so that one bound holds for all.
		n.results = results.NewKeeper(n.shared, n.limits)
		n.background.Go(func() { n.results.Sweep(n.ctx) })
	}
	cfg := dispatch.Config{
		Node:                n.name,
		Limits:              n.limits,
		NameLimit:           n.cfg.NameLimit,
		Secret:              signingKey,
		Log:                 n.log,
		Tasks:               n.tasks,
		Tokens:              n.startTokenLedger(),
		Store:               n.shared,
		Results:             n.root().results,
		Middleware:          n.cfg.Middleware,
		AwaitRemote:         n.awaitPeers,
		AbsentNodes:         n.absentNodes,
		Observe:             func(record dispatch.Record) { n.recordCall(&record) },
		ToolsChanged:        n.sourceEventRecorder(eventToolChanged),
		PromptsChanged:      n.sourceEventRecorder(eventPromptChanged),
		InstructionsChanged: n.sourceEventRecorder(eventInstructionsChanged),
		ToolsHeld:           n.sourceEventRecorder(eventToolHeld),
		Scripts:             n.serveScript,
		UseTenant:           n.useTenantScope,
	}
	if n.cfg.TracerProvider != nil {
		cfg.Tracer = n.cfg.TracerProvider.Tracer(modulePath)
	}
	if n.tenant != nil {
		n.dispatch = n.root().dispatch.NewScope(n.tenant.name, n.tenant.record.ID, cfg, n.tenant.catchUp)
	} else {
		n.dispatch = dispatch.New(cfg)
	}
	n.rules = n.dispatch.Rules()
	n.background.Go(n.tendRateLeases)
	n.runs = n.newRunEngine()
	n.tasks.Attach(n.dispatch, n.runs)
	return n.SetAccess(n.cfg.Access)
}

// loadSigningKey returns the key that signs request states, so that they survive a restart
// and are good on every replica. It makes the key at the first start.
func (n *Node) loadSigningKey() ([]byte, error) {
	const key = "secret/request-state"
	for {
		entry, err := n.shared.Get(n.ctx, key)
		if err != nil || entry.Version != 0 {
			return entry.Value, err
		}
		// A conflict means that another replica made the key first, and the next iteration reads it.
		_, err = n.shared.Apply(n.ctx, store.Batch{
			If:  []store.Condition{{Key: key}},
			Put: []store.Put{{Key: key, Value: []byte(rand.Text())}},
		})
		if err != nil && tool.CodeOf(err) != tool.Conflict {
			return nil, err
		}
	}
}

// Name returns the node's name on the mesh.
func (n *Node) Name() string { return n.name }

// Draining reports whether the node has begun to close.
func (n *Node) Draining() bool { return n.dispatch.Draining() }

// Close is [Node.Shutdown], waiting for running calls as long as Limits.DrainTimeout.
func (n *Node) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), n.limits.DrainTimeout)
	defer cancel()
	return n.Shutdown(ctx)
}

// Shutdown withdraws the node's tools from its peers, refuses new calls, and lets running
// ones finish until ctx ends; the rest fail as unavailable. It then delivers the last replies,
// until ctx ends but for at least ten seconds, stops every source and closes the store. If ctx has
// no deadline, Limits.DrainTimeout bounds the delivery. Later calls to it wait for the first.
func (n *Node) Shutdown(ctx context.Context) error {
	n.closeOnce.Do(func() {
		if n.tenant == nil {
			defer n.logQueue.Flush()
		}
		defer n.cancel()
		if n.dispatch != nil {
			n.drain(ctx)
		}
		if _, bounded := ctx.Deadline(); !bounded {
			// A client that never reads must not keep the node open for ever.
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, n.limits.DrainTimeout)
			defer cancel()
		}
		for _, step := range slices.Backward(n.closeSteps) {
			err := step(ctx)
			n.closeErr = errors.Join(n.closeErr, err)
		}
	})
	return n.closeErr
}

// beginDrain comes before calls are refused, so that no run takes the refusal of a step for its outcome.
func (n *Node) beginDrain() {
	n.drainOnce.Do(func() {
		n.runs.BeginDrain()
		n.tenants.beginDrain()
		n.tasks.Drain()
	})
}

// drain waits for the calls and the steps of runs that are under way, until ctx ends.
func (n *Node) drain(ctx context.Context) {
	n.beginDrain()
	if cancelled := n.dispatch.Drain(ctx); cancelled > 0 {
		n.log.Warn("calls were still running at the end of the drain", "calls", cancelled)
	}
	n.runs.Drain(ctx)
}

// moduleVersion returns the version of meshlite that the program was built with, or "".
func moduleVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, module := range append(info.Deps, &info.Main) {
		if module.Path == modulePath {
			return module.Version
		}
	}
	return ""
}
