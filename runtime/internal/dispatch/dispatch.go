// Package dispatch is the one path that every call takes, whoever makes it and whatever
// serves it: look up, authorize, set the deadline, pick a source, call, record. It knows
// no kind of source and no protocol revision. Start reading at [Dispatcher.Call].
package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// Config is what a dispatcher is made from. Only Node is required.
type Config struct {
	// Node is this node's name.
	Node   string
	Limits tool.Limits
	// NameLimit bounds the names that MCP clients see. Zero means 48.
	NameLimit int
	// Secret signs request states. Replicas share it; nil means one for this run.
	Secret []byte
	Log    *slog.Logger
	// Tracer makes the spans. Nil makes none, and passes trace context through.
	Tracer trace.Tracer
	// Keeper makes calls durable. Nil means no tasks and no idempotency keys.
	Keeper Keeper
	// Middleware wraps the delivery of authorized calls, the first outermost.
	Middleware []tool.Middleware
	// AwaitRemote waits briefly for the peers that a starting node dials to say what they offer.
	AwaitRemote func(context.Context)
	// Observe gets a record of each call as it ends. It must not block.
	Observe func(Record)
}

// A Keeper runs calls as tasks, or once for each idempotency key.
type Keeper interface {
	// Keep serves an authorized call, by way of deliver or from what it has kept.
	// mode is how the tool runs as a task on this node, or "".
	Keep(ctx context.Context, call *tool.Call, mode tool.TaskMode, deliver tool.Handler) (tool.Result, error)
	// Adopt takes the handle of a task that the call's source made, and returns one of ours.
	Adopt(ctx context.Context, call *tool.Call, handle tool.Result) (tool.Result, error)
	// OnTask serves a call whose Name is the id of a task.
	OnTask(ctx context.Context, call *tool.Call) (tool.Result, error)
}

// A Dispatcher routes calls to sources. Its methods are safe for concurrent use.
type Dispatcher struct {
	cfg     Config
	rules   *access.Engine
	states  signer
	wrapped tool.Handler // deliver, inside the middleware
	flights flights
	copies  copies

	// view is the snapshot that calls read, or nil when it has to be made again.
	view atomic.Pointer[snapshot]

	mu       sync.Mutex
	local    map[string]*backend
	remote   map[sourceKey]*mount
	leaving  map[*backend]struct{} // started, but not or no longer in local
	sequence uint64                // orders claims to names
	changed  chan struct{}
	offered  chan struct{} // as changed, but not for remote sources
	closed   bool
}

type sourceKey struct{ node, source string }

// New returns a dispatcher with no sources.
func New(cfg Config) *Dispatcher {
	cfg.Limits = cfg.Limits.WithDefaults()
	cfg.NameLimit = cmp.Or(cfg.NameLimit, 48)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	if cfg.AwaitRemote == nil {
		cfg.AwaitRemote = func(context.Context) {}
	}
	d := &Dispatcher{
		cfg:     cfg,
		states:  newSigner(cfg.Secret),
		local:   map[string]*backend{},
		remote:  map[sourceKey]*mount{},
		leaving: map[*backend]struct{}{},
		changed: make(chan struct{}),
		offered: make(chan struct{}),
	}
	d.rules = access.New(func() { d.change(func() {}) })
	d.wrapped = d.deliver
	for _, middleware := range slices.Backward(cfg.Middleware) {
		d.wrapped = middleware(d.wrapped)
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

// OffersChanged is Changed for what this node itself offers.
func (d *Dispatcher) OffersChanged() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offered
}

// change makes an edit under the lock, and tells everyone who watches.
func (d *Dispatcher) change(edit func()) {
	d.changeRemote(func() {
		edit()
		close(d.offered)
		d.offered = make(chan struct{})
	})
}

// changeRemote is change for an edit that leaves this node's offers as they are.
func (d *Dispatcher) changeRemote(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
	d.view.Store(nil)
	close(d.changed)
	d.changed = make(chan struct{})
}

// Draining reports whether Drain has begun.
func (d *Dispatcher) Draining() bool { return d.flights.draining.Load() }

// Drain withdraws the node's offers, refuses new calls and ends subscriptions. It waits
// for running calls until ctx ends, then cancels the rest and returns how many they were.
func (d *Dispatcher) Drain(ctx context.Context) (cut int) {
	idle := d.flights.drain()
	d.change(func() {})
	stopping := tool.Errorf(tool.Unavailable, tool.Unknown, "the node stopped before the call finished")
	d.flights.abort(stopping, func(f *flight) bool { return f.subscription })
	select {
	case <-idle:
		return 0
	case <-ctx.Done():
	}
	cut = d.flights.abort(stopping, func(*flight) bool { return true })
	select {
	case <-idle:
	case <-time.After(time.Second): // a handler that ignores its context is left behind
	}
	return cut
}

// Close stops every local source, and waits for them.
func (d *Dispatcher) Close() {
	var stopping sync.WaitGroup
	d.change(func() {
		d.closed = true
		for _, b := range d.local {
			stopping.Go(b.stop)
		}
		for b := range d.leaving {
			stopping.Go(b.stop)
		}
	})
	stopping.Wait()
}
