package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const defaultNameLimit = 48

// Config is what a dispatcher is made from. Only Node is required.
type Config struct {
	// Node is this node's name.
	Node   string
	Limits tool.Limits
	// NameLimit bounds the length of the names that MCP clients see. Zero means 48.
	NameLimit int
	// Secret signs request states. Replicas share it; nil means a random one.
	Secret []byte
	Log    *slog.Logger
	// Tracer makes the spans. Nil makes none, and passes trace context through.
	Tracer trace.Tracer
	// Tasks makes calls durable. Nil means no tasks and no idempotency keys.
	Tasks TaskManager
	// Tokens keeps callers within their budgets. It is needed only if a rule sets one. It also
	// keeps rates by the hour or day, which without it are in memory.
	Tokens *tokens.Ledger
	// Store has the approvals of pinned sources, and Results the wholes of results that were cut.
	// Each is needed only if a source's settings ask for it.
	Store   store.Store
	Results *results.Keeper
	// Middleware wraps the delivery of authorized calls, the first outermost.
	Middleware []tool.Middleware
	// AwaitRemote waits briefly for the peers that a starting node dials to say what they offer.
	AwaitRemote func(context.Context)
	// AbsentNodes returns the nodes that are known, and of which the dispatcher has no sources.
	AbsentNodes func() []AbsentNode
	// Scripts serves the calls of [access.ScriptAddress]. Nil means that there is no such tool.
	Scripts tool.Handler
	// UseTenant returns a tenant's scope, which lasts until release. It is needed only if there are scopes.
	UseTenant func(ctx context.Context, name string) (scope *Dispatcher, release func(), err error)
	// Observe gets a record of each call as it ends. It must not block.
	Observe func(Record)
	// ToolsChanged, PromptsChanged and InstructionsChanged are told in words how those of a local source
	// have changed, and ToolsHeld which tools its pin now holds back. They must not block, or use the dispatcher.
	ToolsChanged, PromptsChanged, InstructionsChanged, ToolsHeld func(source, detail string)
}

// A TaskManager runs calls as tasks, or once for each idempotency key.
// Package tasks implements it.
type TaskManager interface {
	// ServeTaskOrKeyed serves an authorized call that is keyed or may become a task. It starts
	// a task, calls deliver, or returns a stored result.
	ServeTaskOrKeyed(ctx context.Context, call *tool.Call, target TaskTarget, deliver tool.Handler) (tool.Result, error)
	// AdoptTask takes the handle of a task that the call's source made, and returns a handle
	// with an id of this node's that leads to it.
	AdoptTask(ctx context.Context, call *tool.Call, handle tool.Result) (tool.Result, error)
	// ServeTaskMethod serves tasks/get, tasks/update or tasks/cancel. The call's Name is a task's id.
	// It sets the call's Route.Address to that of the task's tool.
	ServeTaskMethod(ctx context.Context, call *tool.Call) (tool.Result, error)
}

// A TaskTarget is what the task manager must know of a call's tool.
type TaskTarget struct {
	// Mode is how the settings of a local source make the tool run as a task, or "".
	Mode tool.TaskMode
	// Durable says that the tool is served as a run, and StartsRun that a source of this node does that.
	Durable, StartsRun bool
}

// A Dispatcher routes calls to sources. Its methods are safe for concurrent use.
type Dispatcher struct {
	cfg         Config
	rules       *access.Engine
	signer      stateSigner
	middleware  tool.Handler   // deliver, wrapped in cfg.Middleware
	activeCalls *activeCallSet // A scope has its host's.
	scope       *scope         // nil unless this is a tenant's
	callCopies  callCopyPool
	keptNames   keptNames
	scripts     *sourceSnapshot // nil without cfg.Scripts

	// cachedSnapshot is what calls read. It is nil after a change, until the next use rebuilds it.
	cachedSnapshot atomic.Pointer[snapshot]
	// listed says that some caller has had its first listing.
	listed atomic.Bool
	// latestPrincipal is what ownPrincipal last returned.
	latestPrincipal atomic.Pointer[tool.Principal]

	mu     sync.Mutex
	local  map[string]*sourceState // by name
	remote map[sourceKey]*sourceSnapshot
	// startingOrRetiring has the sources that run but are not in local: replacements that await
	// Install, and retired sources that are finishing their calls.
	startingOrRetiring map[*sourceState]struct{}
	// sequence rises with each new source or catalogue. When two items want one name,
	// the one with the lower number gets it.
	sequence      uint64
	generation    uint64        // counts the snapshots
	changed       chan struct{} // closed and replaced at every change
	offersChanged chan struct{} // likewise, but not for changes to remote sources
	closed        bool
}

// A sourceKey identifies a source across the mesh.
type sourceKey struct{ node, source string }

// New returns a dispatcher with no sources.
func New(cfg Config) *Dispatcher {
	cfg.Limits = cfg.Limits.WithDefaults()
	cfg.NameLimit = cmp.Or(cfg.NameLimit, defaultNameLimit)
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	if cfg.AwaitRemote == nil {
		cfg.AwaitRemote = func(context.Context) {}
	}
	d := &Dispatcher{
		cfg:                cfg,
		signer:             newStateSigner(cfg.Secret),
		activeCalls:        &activeCallSet{},
		local:              map[string]*sourceState{},
		remote:             map[sourceKey]*sourceSnapshot{},
		startingOrRetiring: map[*sourceState]struct{}{},
		changed:            make(chan struct{}),
		offersChanged:      make(chan struct{}),
	}
	d.rules = access.New(d.notifyChange)
	d.rules.UseLedger(cfg.Tokens)
	if cfg.Scripts != nil {
		d.scripts = d.newScriptSource(cfg.Scripts)
	}
	d.middleware = d.deliverInScope
	for _, wrap := range slices.Backward(cfg.Middleware) {
		d.middleware = wrap(d.middleware)
	}
	return d
}

// Rules returns the access rules that the dispatcher enforces.
func (d *Dispatcher) Rules() *access.Engine { return d.rules }

// Changed returns a channel that is closed at the next change of sources, catalogues or rules.
func (d *Dispatcher) Changed() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changed
}

// OffersChanged returns a channel that is closed at the next change that may affect what this
// node itself offers. Unlike [Dispatcher.Changed], it ignores remote sources.
func (d *Dispatcher) OffersChanged() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offersChanged
}

// update calls edit with the lock held, discards the snapshot, and wakes every watcher.
func (d *Dispatcher) update(edit func()) {
	d.updateRemote(func() {
		edit()
		close(d.offersChanged)
		d.offersChanged = make(chan struct{})
	})
}

// updateRemote is update for an edit that leaves this node's own offers as they are.
func (d *Dispatcher) updateRemote(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
	d.cachedSnapshot.Store(nil)
	close(d.changed)
	d.changed = make(chan struct{})
}

// notifyChange is update for a change that was made elsewhere, as in a supervisor or the rules.
func (d *Dispatcher) notifyChange() { d.update(func() {}) }

// Close stops every local source, and waits for them.
func (d *Dispatcher) Close() {
	if d.scope != nil {
		d.scope.stopFollowing()
	}
	var stopping sync.WaitGroup
	d.update(func() {
		d.closed = true
		for _, state := range d.local {
			stopping.Go(state.stop)
		}
		for state := range d.startingOrRetiring {
			stopping.Go(state.stop)
		}
	})
	stopping.Wait()
}
