// Package front is the server side of MCP, in both eras, over Streamable HTTP and byte
// streams. It reads a request's envelope, hands the rest to a [View] as raw JSON, and
// splices the result into a reply.
//
// A call takes this path:
//
//  1. [Server.ServeHTTP] (http.go) or [Server.ServeStream] (stream.go) reads a message.
//  2. The message becomes an inboundRequest (request.go), and its params a [tool.Call] (params.go).
//  3. inboundRequest.serve chooses a handler by method and era, and the handler calls the View.
//  4. reply.go and errors.go word the outcome for the client's era.
//
// The requests of a legacy HTTP client share a session (session.go), as do all those of one byte
// stream. A modern client's requests over HTTP share nothing. A legacy HTTP session is also kept in
// the store (sessionrecord.go), from which the next node or another replica takes it (sessionstore.go).
//
// A source's question goes to a legacy client as a request of the server's (question.go). A modern
// client gets it as the result of its request, while the call stays parked until a later request
// brings the answer (resumable.go), perhaps by way of another replica (replicas.go).
//
// Whatever the node holds while it waits for a client is charged to that client's account
// (account.go), and a client that stalls is evicted when the memory is needed (backlog.go).
//
// Every call from an MCP client passes through here, so TestCallAllocations bounds what it allocates.
package front

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A View is the node's tools as clients see them, such as all of them, or only tools to search them.
type View interface {
	// Call serves one round of a call, whose result may be input_required.
	Call(ctx context.Context, call *tool.Call) (tool.Result, error)
	// CallAllRounds serves all the rounds of a call, and puts their questions to call.Ask.
	CallAllRounds(ctx context.Context, call *tool.Call) (tool.Result, error)

	// AwaitStartFor waits briefly for the sources whose lists, for this caller, are not known yet.
	AwaitStartFor(ctx context.Context, caller *tool.Caller)
	// AwaitListingFor waits for them as long as a listing may.
	AwaitListingFor(ctx context.Context, caller *tool.Caller)

	// Definitions returns one of the caller's lists, as valid JSON objects in a stable order.
	Definitions(caller *tool.Caller, kind tool.Kind) []json.RawMessage
	// Tool returns the definition of one of the caller's tools, or nil.
	Tool(caller *tool.Caller, name string) json.RawMessage
	// Instructions tell the caller's model how to use its tools.
	Instructions(caller *tool.Caller) string
	// ListsVaryByClient reports whether lists depend on the caller.
	ListsVaryByClient() bool
	// HasPrivateLists reports whether some source has said that no shared cache may keep its lists.
	HasPrivateLists() bool

	// Changed returns a channel that is closed when a list may have changed.
	Changed() <-chan struct{}
	// Digest returns a hash of one of the caller's lists, which shows whether it did change.
	Digest(caller *tool.Caller, kind tool.Kind) uint64
}

// Config is what a [Server] is made of.
type Config struct {
	// View returns the view that a client asked for by name. The empty name is the default.
	View func(expose string) (View, error)
	// Admit authenticates an HTTP request.
	Admit func(*http.Request) (auth.Principal, *auth.Refusal)
	// Replicas is zero for a node that has none.
	Replicas Replicas
	// Store keeps the legacy HTTP sessions. If it is nil, they end with the server.
	Store store.Store

	// Version is the product's, for clients to show.
	Version string
	Limits  tool.Limits
	Budget  *quota.Budget
	// Slots is zero unless the server is a tenant's.
	Slots Slots
}

// Slots bound what the clients of several servers have together.
type Slots struct{ sessions, listens, subscriptions *quota.Slots }

// NewSlots returns slots for as much as one server may have.
func NewSlots(limits tool.Limits) Slots {
	return Slots{
		sessions:      quota.NewSlots(limits.Sessions),
		listens:       quota.NewSlots(limits.Sessions),
		subscriptions: quota.NewSlots(maxNodeSubscriptions),
	}
}

// A Server serves MCP clients. It is safe for concurrent use.
type Server struct {
	cfg Config

	// info is MCP's Implementation for this server, and meta a "_meta" that holds only that.
	info, meta json.RawMessage

	sessions      sessionTable
	parked        parkedCalls
	visitors      sync.Map // the sessions that have been sent to a URL, by their caller's Client
	backlog       backlog
	pages         sharedPages
	listens       boundedCounter // subscriptions/listen requests
	subscriptions boundedCounter // subscriptions to resources

	// startUpkeep starts runUpkeep, when the first session is stored or restored.
	startUpkeep func()

	// active counts the HTTP requests and byte streams that are being served, and the upkeep.
	active workCounter

	// These are the stages of a shutdown, in order.
	draining shutdownStage // notifications of changes end, and subscriptions with them
	closing  shutdownStage // nothing more is read
	aborted  shutdownStage // nothing more is written
}

// A shutdownStage is a context that ends when the stage begins.
type shutdownStage struct {
	context.Context
	begin context.CancelFunc
}

func newShutdownStage() shutdownStage {
	ctx, cancel := context.WithCancel(context.Background())
	return shutdownStage{Context: ctx, begin: cancel}
}

func (s shutdownStage) hasBegun() bool { return s.Err() != nil }

// New returns a server.
func New(cfg Config) *Server {
	cfg.Limits = cfg.Limits.WithDefaults()
	var info rawjson.Object
	info.AddString("name", "meshlite")
	info.AddString("version", cmp.Or(cfg.Version, "unknown"))
	s := &Server{
		cfg:      cfg,
		info:     info.Bytes(),
		draining: newShutdownStage(),
		closing:  newShutdownStage(),
		aborted:  newShutdownStage(),
	}
	s.meta = rawjson.Set(nil, wire.MetaServerInfo, s.info)
	s.backlog.budget = cfg.Budget
	s.backlog.holders = map[*account]struct{}{}
	s.sessions.limit = cfg.Limits.Sessions
	s.sessions.slots = cfg.Slots.sessions
	s.sessions.idleTime = cfg.Limits.SessionIdleTimeout
	s.startUpkeep = sync.OnceFunc(func() {
		if s.active.enter() {
			go s.runUpkeep()
		}
	})
	s.listens.limit = int64(cfg.Limits.Sessions)
	s.listens.slots = cfg.Slots.listens
	s.subscriptions.limit = maxNodeSubscriptions
	s.subscriptions.slots = cfg.Slots.subscriptions
	return s
}

// Drain ends the streams that wait for changes, and all subscriptions. Calls go on, and
// so do the answers to their questions.
func (s *Server) Drain() { s.draining.begin() }

// closeGrace is how long Close keeps waiting after its context has ended, so that the clients of
// calls that were cut off just then can still be told.
const closeGrace = time.Second

// Close refuses further requests, and waits until the replies to earlier ones are written
// or ctx ends. The views should have finished their calls.
func (s *Server) Close(ctx context.Context) {
	s.Drain()
	s.closing.begin()
	defer s.aborted.begin()
	idle := s.active.close()
	if s.cfg.Store != nil {
		saving, cancel := context.WithTimeout(context.Background(), storeTimeout)
		s.renewRecords(saving)
		cancel()
	}
	s.sessions.close() // a request that waits for an answer can no longer get one
	select {
	case <-idle:
		return
	case <-ctx.Done():
	}
	select {
	case <-idle:
	case <-time.After(closeGrace):
	}
}

func errStopping() *tool.Error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "the node is shutting down")
}

// A workCounter counts work in progress. Unlike a WaitGroup, it can be closed to new work.
type workCounter struct {
	mu    sync.Mutex
	count int
	idle  chan struct{} // not nil once closed
}

// enter counts one piece of work until leave is called. It reports false if the counter is closed.
func (t *workCounter) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle != nil {
		return false
	}
	t.count++
	return true
}

func (t *workCounter) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count--
	if t.count == 0 && t.idle != nil {
		close(t.idle)
	}
}

// close refuses new work, and returns a channel that is closed when all the work has left.
func (t *workCounter) close() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle == nil {
		t.idle = make(chan struct{})
		if t.count == 0 {
			close(t.idle)
		}
	}
	return t.idle
}

// A boundedCounter counts things of which there may be only so many.
type boundedCounter struct {
	limit int64
	slots *quota.Slots
	used  atomic.Int64
}

// take counts one more until release is called. It reports false if that would pass the limit.
func (c *boundedCounter) take() bool {
	used := c.used.Add(1)
	if used > c.limit || !c.slots.HasRoom(int(used-1)) {
		c.used.Add(-1)
		return false
	}
	c.slots.Add(1)
	return true
}

func (c *boundedCounter) release() {
	c.used.Add(-1)
	c.slots.Add(-1)
}

// count returns how many there are, without those that take is about to refuse.
func (c *boundedCounter) count() int64 { return min(c.used.Load(), c.limit) }
