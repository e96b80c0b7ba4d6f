package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// maxGuests bounds the sessions, and so the children, that one source has for its callers.
const maxGuests = 64

// guestKey tells callers apart. Stateless ones have no connection, but may differ in their roots.
type guestKey struct {
	owner, connection, dir, roots string
}

// A guest is a caller with a session of its own.
type guest struct {
	key   guestKey
	slot  slot
	roots atomic.Pointer[guestRoots]
	stop  context.CancelFunc

	// guests.mu guards these.
	calls    int
	idle     *time.Timer
	lastUsed time.Time
}

// guestRoots is a caller's answer to roots/list, which is nil if it gave none.
type guestRoots struct {
	result  []byte
	version int
}

// guests are the callers' own sessions during one run of a source.
type guests struct {
	mu      sync.Mutex
	ctx     context.Context // nil while the source is not running
	stop    context.CancelFunc
	all     map[guestKey]*guest
	running sync.WaitGroup
}

func (gs *guests) open(ctx context.Context) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.ctx, gs.stop = context.WithCancel(ctx)
	gs.all = map[guestKey]*guest{}
}

func (gs *guests) close() {
	gs.mu.Lock()
	gs.stop()
	gs.ctx = nil
	gs.mu.Unlock()
	gs.running.Wait()
}

// admit returns the caller's guest, started if need be. The caller must leave it.
func (src *Source) admit(ctx context.Context, call *tool.Call) (*guest, error) {
	shared, err := src.shared.get(ctx)
	if err != nil {
		return nil, err
	}
	caller := &call.Caller
	key := guestKey{owner: caller.Owner(), connection: caller.Client, dir: caller.Dir}
	roots := src.guests.rootsOf(key)
	if key.connection == "" || roots == nil || roots.version < caller.RootsVersion {
		roots = &guestRoots{version: caller.RootsVersion}
		if shared.terms.Load().dialect != modern { // a modern server asks each call
			if roots.result, err = src.askRoots(ctx, call); err != nil {
				return nil, err
			}
		}
	}
	if key.connection == "" {
		key.roots = string(roots.result)
	}
	g, err := src.enter(key, roots)
	if err != nil {
		return nil, err
	}
	if old := g.roots.Swap(roots); string(old.result) != string(roots.result) {
		g.announceRoots(ctx)
	}
	return g, nil
}

// askRoots returns nil if the caller has none to give.
func (src *Source) askRoots(ctx context.Context, call *tool.Call) ([]byte, error) {
	takesInput := call.Method == tool.CallTool || call.Method == tool.GetPrompt || call.Method == tool.ReadResource
	if !call.Caller.Can(tool.ListRoots) || call.Back == nil || !takesInput && call.Caller.Client == "" {
		return nil, nil
	}
	result, err := call.Ask(ctx, tool.ListRoots, []byte("{}"))
	if ctx.Err() != nil {
		return nil, tool.Interrupted(ctx, tool.NotRun)
	}
	if err != nil || rawjson.Get(result, "roots") == nil {
		src.opts.Log.Debug("a client gave no roots", "error", err)
		return nil, nil
	}
	return result, nil
}

func (g *guest) announceRoots(ctx context.Context) {
	s, err := g.slot.get(ctx)
	if err != nil {
		return // the call meets the same error
	}
	select {
	case <-s.rootsGiven: // that was for the old ones
	default:
	}
	if s.link.post(ctx, wire.AppendNotification(nil, wire.RootsChanged, nil)) == nil {
		s.awaitRoots(ctx)
	}
}

func (gs *guests) rootsOf(key guestKey) *guestRoots {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if g := gs.all[key]; g != nil {
		return g.roots.Load()
	}
	return nil
}

func (src *Source) enter(key guestKey, roots *guestRoots) (*guest, error) {
	gs := &src.guests
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.all[key]
	switch {
	case gs.ctx == nil:
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "%w", errStopped)
	case g != nil && g.slot.state.Load().err == nil:
	case g == nil && len(gs.all) >= maxGuests && !gs.evict():
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%d other callers are each using a server of their own", maxGuests)
	default:
		g = src.start(key, roots)
		gs.all[key] = g
	}
	g.calls++
	return g, nil
}

// start needs guests.mu.
func (src *Source) start(key guestKey, roots *guestRoots) *guest {
	gs := &src.guests
	ctx, stop := context.WithCancel(gs.ctx)
	g := &guest{key: key, stop: stop}
	g.roots.Store(roots)
	g.slot.set(nil, nil)
	g.idle = time.AfterFunc(src.opts.IdleTimeout, func() {
		gs.mu.Lock()
		defer gs.mu.Unlock()
		if g.calls == 0 {
			gs.remove(g)
		}
	})
	gs.running.Go(func() {
		err := src.keep(ctx, &g.slot, g, func(s *session) error {
			g.slot.set(s, nil)
			<-s.ctx.Done()
			return errStopped
		})
		if ctx.Err() == nil && !errors.Is(err, errStopped) {
			src.opts.Log.Warn("a caller's own server is down", "error", describe(err))
		}
		gs.mu.Lock()
		defer gs.mu.Unlock()
		gs.remove(g)
	})
	return g
}

func (src *Source) leave(g *guest) {
	src.guests.mu.Lock()
	defer src.guests.mu.Unlock()
	if g.calls--; g.calls == 0 && src.guests.all[g.key] == g {
		g.lastUsed = time.Now()
		g.idle.Reset(src.opts.IdleTimeout)
	}
}

// evict stops the guest that has been idle for longest, if any is idle.
func (gs *guests) evict() bool {
	var oldest *guest
	for _, g := range gs.all {
		if g.calls == 0 && (oldest == nil || g.lastUsed.Before(oldest.lastUsed)) {
			oldest = g
		}
	}
	if oldest != nil {
		gs.remove(oldest)
	}
	return oldest != nil
}

func (gs *guests) remove(g *guest) {
	g.idle.Stop()
	g.stop()
	if gs.all[g.key] == g {
		delete(gs.all, g.key)
	}
}
