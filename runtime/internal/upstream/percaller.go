package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// maxCallerServers is what an [Options.MaxCallers] of zero means.
const maxCallerServers = 64

// A callerKey says which callers share a callerServer.
type callerKey struct {
	owner, client, dir string
	// roots tells stateless callers apart, which have no client.
	roots string
	// capabilities are what a legacy server is told in its handshake.
	capabilities string
}

// A callerServer is the server as one caller has it to itself, under [Options.PerCaller].
// It is a session of its own, and for a command a child process of its own too.
type callerServer struct {
	key    callerKey
	holder sessionHolder
	roots  atomic.Pointer[callerRoots]
	stop   context.CancelFunc
	// served says that a call has succeeded on it.
	served atomic.Bool

	// The fields from here on are guarded by callerServers.mu.
	activeCalls int
	idleTimer   *time.Timer
	lastUsed    time.Time
	// A server that has ended stays in the table, so that its replacement waits until retryAt.
	readyAt, retryAt time.Time
	failures         int
}

// callerRoots is a caller's answer to roots/list.
type callerRoots struct {
	// result is nil if the caller gave no roots.
	result []byte
	// version is the caller's RootsVersion when it was asked.
	version int
}

// callerServers is the table of a source's callerServers. It is open during [Source.Run].
type callerServers struct {
	mu      sync.Mutex
	ctx     context.Context // nil while the source is not running
	stop    context.CancelFunc
	byKey   map[callerKey]*callerServer
	running sync.WaitGroup
}

func (t *callerServers) open(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ctx, t.stop = context.WithCancel(ctx)
	t.byKey = map[callerKey]*callerServer{}
}

// close stops every server, and waits for them.
func (t *callerServers) close() {
	t.mu.Lock()
	t.stop()
	t.ctx = nil
	t.mu.Unlock()
	t.running.Wait()
}

// rootsOf returns the roots that a caller last gave, or nil if it has no server.
func (t *callerServers) rootsOf(key callerKey) *callerRoots {
	t.mu.Lock()
	defer t.mu.Unlock()
	if server := t.byKey[key]; server != nil {
		return server.roots.Load()
	}
	return nil
}

// makeRoomLocked reports whether the table has room for another server. If it is full, the
// server that has been idle for longest is stopped.
func (t *callerServers) makeRoomLocked(limit int) bool {
	if len(t.byKey) < limit {
		return true
	}
	var oldest *callerServer
	for _, server := range t.byKey {
		if server.activeCalls > 0 {
			continue
		}
		if oldest == nil || server.lastUsed.Before(oldest.lastUsed) {
			oldest = server
		}
	}
	if oldest == nil {
		return false
	}
	t.removeLocked(oldest)
	return true
}

func (t *callerServers) removeLocked(server *callerServer) {
	server.idleTimer.Stop()
	server.stop()
	if t.byKey[server.key] == server {
		delete(t.byKey, server.key)
	}
}

// acquireCallerServer returns the caller's own server, started if need be, and with the caller's
// current roots. It must be given back to releaseCallerServer.
func (src *Source) acquireCallerServer(ctx context.Context, call *tool.Call) (*callerServer, error) {
	shared, err := src.shared.get(ctx)
	if err != nil {
		return nil, err
	}
	caller := &call.Caller
	stateless := caller.Client == ""
	key := callerKey{owner: caller.Owner(), client: caller.Client, dir: caller.Dir}
	if shared.variant() != modern {
		key.capabilities = ownCapabilities(caller)
	}
	roots := src.perCaller.rootsOf(key)
	if stateless || roots == nil || roots.version < caller.RootsVersion {
		roots = &callerRoots{version: caller.RootsVersion}
		// A modern server asks each call for its roots itself.
		if shared.variant() != modern {
			roots.result, err = src.askForRoots(ctx, call)
			if err != nil {
				return nil, err
			}
		}
	}
	if stateless {
		key.roots = string(roots.result)
	}
	server, err := src.findOrStartCallerServer(key, roots)
	if err != nil {
		return nil, err
	}
	old := server.roots.Swap(roots)
	if string(old.result) != string(roots.result) {
		server.announceRootsChanged(ctx)
	}
	return server, nil
}

// findOrStartCallerServer returns the server for key, with one more active call counted on it.
func (src *Source) findOrStartCallerServer(key callerKey, roots *callerRoots) (*callerServer, error) {
	table := &src.perCaller
	table.mu.Lock()
	defer table.mu.Unlock()
	if table.ctx == nil {
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "%w", errStopped)
	}
	server := table.byKey[key]
	switch {
	case server == nil:
		if !table.makeRoomLocked(src.opts.MaxCallers) {
			return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%d other callers are each using a server of their own", src.opts.MaxCallers)
		}
		server = src.startCallerServerLocked(key, roots, 0)
	case server.holder.err() != nil:
		server.scheduleRetryLocked()
		if wait := time.Until(server.retryAt); wait > 0 {
			down := server.holder.state.Load().callError()
			down.Message = "this caller's own server is down: " + down.Message
			down.RetryAfter = wait
			return nil, down
		}
		table.removeLocked(server)
		server = src.startCallerServerLocked(key, roots, server.failures)
	}
	server.activeCalls++
	return server, nil
}

func (src *Source) releaseCallerServer(server *callerServer) {
	table := &src.perCaller
	table.mu.Lock()
	defer table.mu.Unlock()
	server.activeCalls--
	if server.activeCalls == 0 && table.byKey[server.key] == server {
		server.lastUsed = time.Now()
		server.idleTimer.Reset(src.opts.IdleTimeout)
	}
}

// startCallerServerLocked adds a server to the table, and connects to it in the background.
// The count of failures is that of the server that it replaces. The lock is src.perCaller.mu.
func (src *Source) startCallerServerLocked(key callerKey, roots *callerRoots, failures int) *callerServer {
	table := &src.perCaller
	ctx, stop := context.WithCancel(table.ctx)
	server := &callerServer{key: key, stop: stop, failures: failures}
	table.byKey[key] = server
	server.roots.Store(roots)
	server.holder.setConnecting()
	server.idleTimer = time.AfterFunc(src.opts.IdleTimeout, func() {
		table.mu.Lock()
		defer table.mu.Unlock()
		if server.activeCalls == 0 {
			table.removeLocked(server)
		}
	})
	table.running.Go(func() { src.runCallerServer(ctx, server) })
	return server
}

func (src *Source) runCallerServer(ctx context.Context, server *callerServer) {
	table := &src.perCaller
	err := src.runSessions(ctx, &server.holder, server, func(s *session) error {
		table.mu.Lock()
		server.readyAt = time.Now()
		table.mu.Unlock()
		server.holder.setReady(s)
		<-s.ctx.Done()
		return errStopped
	})
	if ctx.Err() == nil && !errors.Is(err, errStopped) {
		src.opts.Log.Warn("a caller's own server is down", "error", messageOf(err))
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	server.scheduleRetryLocked()
}

// scheduleRetryLocked sets retryAt, once, for a server that has ended. The delay is that of any
// source's restart. The lock is callerServers.mu.
func (c *callerServer) scheduleRetryLocked() {
	if !c.retryAt.IsZero() {
		return
	}
	ended := supervise.Exit{ReadyAt: c.readyAt, Served: c.served.Load(), Err: c.holder.err()}
	delay, failures := ended.RestartDelay(c.failures)
	c.retryAt = time.Now().Add(delay)
	c.failures = failures
}

// askForRoots asks a call's caller for its roots. It returns nil if the caller has none to give.
func (src *Source) askForRoots(ctx context.Context, call *tool.Call) ([]byte, error) {
	if !call.Caller.Can(tool.ListRoots) || call.Back == nil {
		return nil, nil
	}
	// A stateless caller can be asked only within a method that may need input.
	takesInput := call.Method == tool.CallTool || call.Method == tool.GetPrompt || call.Method == tool.ReadResource
	if call.Caller.Client == "" && !takesInput {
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

// announceRootsChanged tells the server that its roots have changed, and gives it time to ask for them.
func (c *callerServer) announceRootsChanged(ctx context.Context) {
	s, err := c.holder.get(ctx)
	if err != nil {
		return // The call will meet the same error.
	}
	// Any signal that is waiting was for the old roots.
	select {
	case <-s.rootsSent:
	default:
	}
	err = s.conn.post(ctx, wire.AppendNotification(nil, wire.RootsChanged, nil))
	if err == nil {
		s.awaitRootsRequest(ctx)
	}
}
