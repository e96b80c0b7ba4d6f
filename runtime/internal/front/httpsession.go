package front

import (
	"container/list"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// openSession serves initialize, and keeps the session if that succeeds.
func (c *httpClient) openSession(req *inboundRequest) {
	req.view = c.chooseView(req.ID)
	if req.view == nil {
		return
	}
	req.session = newSession(context.Background(), "")
	ctx := req.begin(c.r.Context())
	reply := req.serve(ctx)
	if reply.code != 0 {
		req.session.end(errSessionEnded())
		c.response.finish(http.StatusOK, reply)
		return
	}
	id := rand.Text()
	s := c.newHTTPSession(keyOfSession(id), req.session, req.view)
	if c.server.cfg.Store != nil {
		c.server.attachRecord(s, c.newRecord(s), 0)
	}
	if _, failure := c.server.keepSession(s); failure != nil {
		c.fail(req.ID, failure)
		return
	}
	c.server.sessions.release(s)
	s.stored.change(nil)
	c.response.w.Header().Set(wire.HeaderSession, id)
	c.response.finish(http.StatusOK, reply)
}

func (c *httpClient) newHTTPSession(key sessionKey, shared *session, view View) *httpSession {
	return &httpSession{session: shared, key: key, owner: c.principal.Identity, credential: c.principal.Valid, view: view}
}

// inSession calls serve within the session that the request names, or answers why it cannot.
func (c *httpClient) inSession(id []byte, serve func(*httpSession)) {
	if version := firstHeader(c.header, wire.HeaderVersion); version != "" && !wire.IsLegacy(version) {
		c.response.finish(http.StatusBadRequest, errorReply(id, unsupportedVersion(version)))
		return
	}
	sessionID := firstHeader(c.header, wire.HeaderSession)
	if sessionID == "" {
		c.reject(http.StatusBadRequest, id, "the %s header is missing: send initialize first, or speak version %s", wire.HeaderSession, wire.Modern)
		return
	}
	s, err := c.acquireSession(keyOfSession(sessionID))
	if err != nil {
		c.refuseSession(id, err)
		return
	}
	defer c.server.sessions.release(s)
	c.session = s.session
	c.view = s.view
	serve(s)
}

// acquireSession returns the client's session, from memory or else from the store. The error is
// errRecordGone, errForeignSession or a [*tool.Error].
func (c *httpClient) acquireSession(key sessionKey) (*httpSession, error) {
	s, idle := c.server.sessions.acquire(key)
	if s == nil {
		return c.restoreSession(key)
	}
	var err error
	switch {
	case s.credential.Err() != nil:
		_ = c.server.endSession(s) // the upkeep tries again
		err = errRecordGone
	case s.owner != c.principal.Identity:
		err = errForeignSession
	case s.stored != nil && idle > c.server.sessions.idleTime/2:
		// The record might expire before the upkeep renews it.
		if renewErr := s.stored.renew(c.legacyContext(), time.Now()); errors.Is(renewErr, errRecordGone) {
			err = renewErr
		}
	}
	if err != nil {
		c.server.sessions.release(s)
		return nil, err
	}
	return s, nil
}

// refuseSession answers a request with the error of acquireSession.
func (c *httpClient) refuseSession(id []byte, err error) {
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		c.fail(id, failure)
	} else if errors.Is(err, errForeignSession) {
		c.reject(http.StatusForbidden, id, "%v", err)
	} else {
		c.reject(http.StatusNotFound, id, "this MCP session is unknown or has ended: send initialize again")
	}
}

// legacyContext returns the context of a legacy request, which a disconnection does not cancel.
func (c *httpClient) legacyContext() context.Context { return context.WithoutCancel(c.r.Context()) }

// namesSession reports whether the request's headers are those of a legacy session.
func (c *httpClient) namesSession() bool {
	return firstHeader(c.header, wire.HeaderSession) != "" && firstHeader(c.header, wire.HeaderVersion) != wire.Modern
}

// rejectSessionless answers a GET or a DELETE that names no session.
func (c *httpClient) rejectSessionless() {
	c.response.w.Header().Set("Allow", "POST")
	c.reject(http.StatusMethodNotAllowed, nil, "this is an MCP endpoint (Streamable HTTP): without an MCP session it takes only POST")
}

// get serves a legacy session's standalone stream, which carries the messages that belong to no
// request. It replaces an earlier one, which the client may have lost without our knowing.
func (c *httpClient) get() {
	if !c.namesSession() {
		c.rejectSessionless()
		return
	}
	if _, events := acceptedTypes(c.header["Accept"]); !events {
		c.reject(http.StatusBadRequest, nil, "the Accept header must have text/event-stream")
		return
	}
	c.inSession(nil, func(s *httpSession) {
		if c.server.draining.hasBegun() {
			c.fail(nil, errStopping())
			return
		}
		ctx, stop := c.listenContext(c.r.Context())
		defer stop()
		unwatchSession := context.AfterFunc(s.ctx, stop)
		defer unwatchSession()
		unwatchCredential := context.AfterFunc(c.principal.Valid, stop)
		defer unwatchCredential()

		standalone := &standaloneStream{sender: &c.response, client: c.client, stop: stop}
		replaced := s.setStandalone(standalone)
		if old, ok := replaced.(*standaloneStream); ok {
			old.stop()
		}
		defer s.clearStandalone(standalone)
		c.response.sendComment() // this sends the headers, which the client waits for
		c.response.keepAlive()
		s.stored.resumeSubscriptions()
		c.notifyListChanges(ctx, &s.lists, allKinds(), nil)
		c.response.finish(http.StatusOK, reply{})
	})
}

// A standaloneStream is the response to a session's GET request, with the means to end it.
type standaloneStream struct {
	sender
	client client
	stop   func()
}

// delete ends the session that the request names.
func (c *httpClient) delete() {
	if !c.namesSession() {
		c.rejectSessionless()
		return
	}
	c.inSession(nil, func(s *httpSession) {
		if err := c.server.endSession(s); err != nil {
			c.fail(nil, tool.Errorf(tool.Unavailable, tool.Unknown, "delete the MCP session from the store: %w", err))
			return
		}
		c.response.w.WriteHeader(http.StatusNoContent)
	})
}

// An httpSession is a session that requests find by its id.
type httpSession struct {
	*session
	key        sessionKey
	owner      tool.Identity
	credential context.Context // ends when the credential that opened the session does
	view       View

	// sessionTable.mu guards the rest.
	users    int // the HTTP requests that have acquired it
	lastUsed time.Time
	element  *list.Element // in sessionTable.byUse
}

// A sessionTable holds the legacy HTTP sessions that are in memory. Clients often vanish without a word, so
// a session that is not in use is dropped after a time, or when its place is needed.
type sessionTable struct {
	limit    int
	slots    *quota.Slots
	idleTime time.Duration

	mu      sync.Mutex
	byKey   map[sessionKey]*httpSession
	peak    int       // the most that byKey has held since it was made
	byUse   list.List // the least recently used first
	sweeper *time.Timer
	closed  bool
}

// add keeps a session and returns it acquired, or else the one that is there under its key. If the
// table is full, an idle session is evicted.
func (t *sessionTable) add(s *httpSession) (kept, evicted *httpSession, failure *tool.Error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, nil, errStopping()
	}
	if other := t.byKey[s.key]; other != nil {
		other.users++
		return other, nil, nil
	}
	if len(t.byKey) >= t.limit || !t.slots.HasRoom(len(t.byKey)) {
		evicted = t.oldestIdleLocked()
		if evicted == nil {
			return nil, nil, tool.Errorf(tool.Overloaded, tool.NotRun, "all %d MCP sessions are in use (limits.sessions)", len(t.byKey))
		}
		t.dropLocked(evicted, errSessionEnded())
	}
	if t.byKey == nil {
		t.byKey = map[sessionKey]*httpSession{}
		t.sweeper = time.AfterFunc(t.idleTime, t.sweep)
	}
	s.users = 1
	s.element = t.byUse.PushBack(s)
	t.byKey[s.key] = s
	t.slots.Add(1)
	t.peak = max(t.peak, len(t.byKey))
	return s, evicted, nil
}

// acquire returns a session, which is in use until it is released, and how long it was idle. It
// returns nil if the session is not in memory.
func (t *sessionTable) acquire(key sessionKey) (s *httpSession, idle time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s = t.byKey[key]
	if s == nil {
		return nil, 0
	}
	if s.users == 0 {
		idle = time.Since(s.lastUsed)
	}
	s.users++
	t.byUse.MoveToBack(s.element)
	return s, idle
}

// find returns a session or nil, and does not count as a use.
func (t *sessionTable) find(key sessionKey) *httpSession {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byKey[key]
}

// lastUses returns when each session was last used, which is now for those in use.
func (t *sessionTable) lastUses() map[*httpSession]time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	uses := make(map[*httpSession]time.Time, len(t.byKey))
	for _, s := range t.byKey {
		uses[s] = s.lastUsed
		if s.users > 0 {
			uses[s] = now
		}
	}
	return uses
}

func (t *sessionTable) release(s *httpSession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
	t.byUse.MoveToBack(s.element)
}

func (t *sessionTable) remove(s *httpSession, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLocked(s, cause)
}

func (t *sessionTable) dropLocked(s *httpSession, cause error) {
	s.end(cause)
	t.byUse.Remove(s.element)
	if t.byKey[s.key] == s { // it may have been dropped before, and restored since
		delete(t.byKey, s.key)
		t.slots.Add(-1)
	}
	if len(t.byKey) < t.peak/4 {
		// A map keeps the room that it once needed, so a new one takes its place.
		t.byKey = maps.Collect(maps.All(t.byKey))
		t.peak = len(t.byKey)
	}
}

// oldestIdleLocked returns the session that has been out of use for longest, or nil.
func (t *sessionTable) oldestIdleLocked() *httpSession {
	for range t.byUse.Len() {
		s := t.byUse.Front().Value.(*httpSession)
		if s.users == 0 {
			return s
		}
		t.byUse.MoveToBack(s.element)
	}
	return nil
}

// sweep drops the sessions that have been idle for too long, and sets the timer for the next one.
func (t *sessionTable) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := t.idleTime
	for {
		s := t.oldestIdleLocked()
		if s == nil {
			break
		}
		if left := t.idleTime - time.Since(s.lastUsed); left > 0 {
			next = left
			break
		}
		t.dropLocked(s, errSessionEnded())
	}
	if !t.closed {
		t.sweeper.Reset(next)
	}
}

// close ends every session, and refuses new ones.
func (t *sessionTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.sweeper != nil {
		t.sweeper.Stop()
	}
	for t.byUse.Len() > 0 {
		t.dropLocked(t.byUse.Front().Value.(*httpSession), errStopping())
	}
}

func errSessionEnded() error {
	return tool.Errorf(tool.Cancelled, tool.Unknown, "the client's MCP session has ended")
}
