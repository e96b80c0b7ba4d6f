package dispatch

// A scope is the dispatcher as one tenant has it, with sources, rules and a snapshot of its own. Its
// calls take the same path as the host's, among the same active calls. shared.go has what it sees of the host.

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// A scope is what a tenant's dispatcher has and the host's lacks.
type scope struct {
	tenant string
	// origin starts the origin of each of the tenant's callers at the host.
	origin     string
	host       *Dispatcher
	dispatcher *Dispatcher
	catchUp    func(context.Context)

	draining      atomic.Bool
	stopFollowing context.CancelFunc

	share atomic.Pointer[access.Share]
	// mirrored is the host's snapshot that the shared sources were made from, or nil.
	mirrored atomic.Pointer[snapshot]
	// mirroring orders the updates of the shared sources. It is taken before either dispatcher's lock.
	mirroring sync.Mutex
}

// NewScope returns the dispatcher of a tenant, with no sources and nothing shared. It must be closed.
// id tells it from any earlier tenant of its name, whose tasks and state at the host and its peers it must not get.
// It uses the host's middleware, and not cfg's. catchUp is called before a listing, and before a name
// is found to be unknown, so that it can apply what another replica has just changed.
func (d *Dispatcher) NewScope(tenant, id string, cfg Config, catchUp func(context.Context)) *Dispatcher {
	s := &scope{tenant: tenant, origin: id + "\x00", host: d, catchUp: catchUp}
	s.share.Store(&access.Share{})
	cfg.Middleware = nil
	cfg.AbsentNodes = nil
	cfg.AwaitRemote = s.awaitShared
	scoped := New(cfg)
	scoped.scope = s
	scoped.activeCalls = d.activeCalls
	scoped.cfg.Middleware = d.cfg.Middleware
	scoped.middleware = d.middleware
	s.dispatcher = scoped

	var following context.Context
	following, s.stopFollowing = context.WithCancel(context.Background())
	go s.followHost(following)
	return scoped
}

// deliverInScope is the end of the middleware, which the host and its scopes have in common.
func (d *Dispatcher) deliverInScope(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if active := activeCallFrom(ctx); active != nil && active.scope != nil {
		return active.scope.dispatcher.deliver(ctx, call)
	}
	return d.deliver(ctx, call)
}

// refuses reports whether a scope, which may be nil, takes no more calls of this kind.
func (s *scope) refuses(nested bool) bool { return s != nil && !nested && s.draining.Load() }

// drain is [Dispatcher.Drain] for one scope, which leaves the calls of the host and other scopes alone.
func (s *scope) drain(ctx context.Context) (aborted int) {
	d := s.dispatcher
	s.draining.Store(true)
	d.notifyChange()
	reason := tool.Errorf(tool.Unavailable, tool.Unknown, "the tenant was stopped before the call finished")
	d.activeCalls.abort(reason, func(active *activeCall) bool { return active.scope == s && active.subscription })
	s.awaitCalls(ctx)
	aborted = d.activeCalls.abort(reason, func(active *activeCall) bool { return active.scope == s })
	ending, cancel := context.WithTimeout(context.Background(), abortWait)
	defer cancel()
	s.awaitCalls(ending)
	return aborted
}

func (s *scope) awaitCalls(ctx context.Context) {
	for ctx.Err() == nil {
		if calls, _ := s.dispatcher.InFlight(); calls == 0 {
			return
		}
		time.Sleep(retirePollInterval)
	}
}
