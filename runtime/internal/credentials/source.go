package credentials

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxMembers bounds the identities whose credentials and lists a source has in memory.
	maxMembers = 1024
	// maxReadDelay is how long the store may hold up a call whose credentials have been read before.
	maxReadDelay = time.Second
	// readPause is how long such calls do without the store, after it has failed one.
	readPause = 2 * time.Second
)

// Config describes a [Source].
type Config struct {
	Name   string
	Keeper Keeper
	// Needs names the secrets without which an identity's server is not started.
	Needs []string
	// NewServer returns the server as an owner reaches it, and starts nothing.
	NewServer func(owner Owner, secrets map[string]string) *upstream.Source
	// LoginLink returns the page on which an owner logs in, or "" if there is none.
	LoginLink func(Owner) string
	// Secrets are the texts in the server's description that may be secret.
	Secrets []string

	// MaxRunning bounds the servers that run at once. The timeouts are those of [supervise.Options]
	// and [supervise.Supervisor.LeasingHandler].
	MaxRunning                                          int
	IdleTimeout, StartTimeout, CallTimeout, TaskTimeout time.Duration
	Log                                                 *slog.Logger
}

// A Source gives each call to a server that runs with the credentials of the call's principal.
// The source itself is always ready. Each server is supervised apart, on demand.
//
// A member's turn is taken before mu, and the lock of the lists is never taken under mu.
type Source struct {
	cfg   Config
	lists listSet

	// clock orders the arrivals of calls and the reads of the store.
	clock atomic.Uint64
	// readFailedAt is when the store last failed to give an identity's credentials, or nil.
	readFailedAt atomic.Pointer[time.Time]
	// refusesAnonymous says that the server has asked an identity with no login for one.
	refusesAnonymous atomic.Bool

	mu sync.Mutex
	// members is nil while the source is not running.
	members map[Owner]*member
	// connections counts those that have not stopped for good.
	connections sync.WaitGroup
}

// A member is what a source knows of one identity.
type member struct {
	owner Owner
	// turn is held to read the credentials and act on them. It is a channel so that a context can
	// end the wait. It guards readAt, which is the clock when the last successful read began.
	turn   chan struct{}
	readAt uint64
	// hasListed says that the identity has asked for its lists, and so should hear when they change.
	hasListed atomic.Bool

	// The fields from here on are guarded by Source.mu.
	held     *Held       // nil until it has been read
	conn     *connection // nil unless held has the needed secrets
	users    int
	lastUsed time.Time
}

// NewSource returns a source that is not yet running.
func NewSource(cfg Config) *Source {
	s := &Source{cfg: cfg}
	s.lists.init()
	return s
}

// Needs returns the names of the secrets that the server's description refers to. They are read-only.
func (s *Source) Needs() []string { return s.cfg.Needs }

// Secrets returns the texts in the server's description that may be secret. They are read-only.
func (s *Source) Secrets() []string { return s.cfg.Secrets }

// ownerOf returns whose credentials a caller uses.
func (s *Source) ownerOf(caller *tool.Caller) Owner {
	principal := caller.Principal()
	if caller.OnBehalfOf == nil && access.IsTenant(caller) {
		principal.Identity = access.TenantsPrincipal(caller)
	}
	return Owner{Tenant: principal.Tenant, Source: s.cfg.Name, Identity: principal.Identity}
}

// Run implements [tool.Source]. It stops the servers whose credentials change, on any replica.
func (s *Source) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	changed := s.cfg.Keeper.Store.Watch(ctx, keyPrefix)
	s.mu.Lock()
	s.members = map[Owner]*member{}
	s.mu.Unlock()
	s.lists.open(publish)
	defer s.close()
	var retry <-chan time.Time
	for {
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		retry = nil
		if err := s.updateAll(ctx); err != nil {
			retry = time.After(readPause)
		}
	}
}

// close stops every server, and waits for them.
func (s *Source) close() {
	s.lists.close()
	s.mu.Lock()
	var all []*connection
	for _, m := range s.members {
		all = append(all, m.conn)
	}
	s.members = nil
	s.mu.Unlock()
	for _, conn := range all {
		s.retire(conn)
	}
	s.connections.Wait()
}

// updateAll brings every member up to date with the store, and fetches the lists that this drops.
func (s *Source) updateAll(ctx context.Context) error {
	s.mu.Lock()
	members := slices.Collect(maps.Values(s.members))
	s.mu.Unlock()
	for _, m := range members {
		changed, err := s.update(ctx, m)
		if err != nil {
			return err
		}
		if changed && m.hasListed.Load() {
			s.fetchLists(ctx, m, 0)
		}
	}
	return nil
}

// Call implements [tool.Source].
func (s *Source) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return s.CallIf(ctx, call, func() error { return nil })
}

// CallIf is [Source.Call] that calls check before each attempt, once the lists of the principal's
// server are published. If check fails, the attempt is not made.
func (s *Source) CallIf(ctx context.Context, call *tool.Call, check func() error) (result tool.Result, err error) {
	err = s.withServer(ctx, call, func(conn *connection) error {
		if err := check(); err != nil {
			return err
		}
		if call.Method == tool.CallTool && call.Name == LoginTool {
			result = tool.Text(loggedInText)
			return nil
		}
		attempt := *call // The server may change its call, and may get it again after a login.
		result, err = conn.call(ctx, &attempt)
		if err == nil {
			conn.supervisor.MarkServed()
		}
		return conn.explain(err)
	})
	return result, err
}

// Prepare starts the server of a call's principal, and waits until its lists are published.
func (s *Source) Prepare(ctx context.Context, call *tool.Call) error {
	return s.withServer(ctx, call, func(*connection) error { return nil })
}

// withServer calls use with the running server of a call's principal. If that needs a login,
// the caller is asked for one, after which use is called once more.
func (s *Source) withServer(ctx context.Context, call *tool.Call, use func(*connection) error) error {
	owner := s.ownerOf(&call.Caller)
	login, err := s.tryServer(ctx, owner, use)
	if loginNeeded(err) != nil && s.askForLogin(ctx, call, owner, login) {
		_, err = s.tryServer(ctx, owner, use)
	}
	if reason := loginNeeded(err); reason != nil {
		return s.loginError(owner, reason)
	}
	return err
}

// tryServer calls use once an owner's server is ready. It returns the [Held.Login] that the server has.
func (s *Source) tryServer(ctx context.Context, owner Owner, use func(*connection) error) (login string, err error) {
	m, err := s.enter(ctx, owner)
	if err != nil {
		return "", err
	}
	defer s.leave(m)
	conn, err := s.hold(m)
	if err != nil {
		return "", err
	}
	defer s.release(conn)
	if err := conn.supervisor.Await(ctx); err != nil {
		return conn.login, conn.explain(err)
	}
	return conn.login, use(conn)
}

// AwaitLists fetches a caller's lists if they are not known. It waits until limit after the first try.
func (s *Source) AwaitLists(ctx context.Context, caller *tool.Caller, limit time.Duration) {
	m, err := s.enter(ctx, s.ownerOf(caller))
	if err != nil {
		return // The caller is shown the remembered tools, and a call says what is wrong.
	}
	defer s.leave(m)
	m.hasListed.Store(true)
	s.fetchLists(ctx, m, limit)
}

func (s *Source) fetchLists(ctx context.Context, m *member, limit time.Duration) {
	s.mu.Lock()
	conn := m.conn
	s.mu.Unlock()
	switch {
	case conn == nil || conn.login == "" && s.refusesAnonymous.Load():
		return
	case s.lists.has(m.owner):
		conn.server.RefreshLists()
		return
	}
	conn, err := s.hold(m)
	if err != nil {
		return
	}
	defer s.release(conn)
	ctx, cancel := context.WithDeadline(ctx, conn.firstListing().Add(limit))
	defer cancel()
	_ = conn.supervisor.Await(ctx) // This starts the server, even if the time has passed.
}

// enter returns an owner's member, with credentials that are no older than this call.
// It must be given back to leave.
func (s *Source) enter(ctx context.Context, owner Owner) (*member, error) {
	if err := owner.Check(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	m, evicted, err := s.memberLocked(owner)
	wasRead := err == nil && m.held != nil
	s.mu.Unlock()
	s.retire(evicted)
	if err != nil {
		return nil, err
	}
	if wasRead {
		s.updateIfPossible(ctx, m)
		return m, nil
	}
	if _, err := s.update(ctx, m); err != nil {
		s.leave(m)
		if ctx.Err() != nil {
			return nil, tool.Interrupted(ctx, tool.NotRun)
		}
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "cannot read the credentials of %s: %w", owner.Identity, err)
	}
	return m, nil
}

// memberLocked finds or adds an owner's member, and counts a user of it. If the table is full, the
// member that has been idle for longest makes room, and its connection must be retired.
func (s *Source) memberLocked(owner Owner) (m *member, evicted *connection, err error) {
	if s.members == nil {
		return nil, nil, stoppedError()
	}
	m = s.members[owner]
	if m == nil && len(s.members) >= maxMembers {
		idle := s.idleMembersLocked(func(other *member) bool { return !other.conn.isRunningLocked() })
		if len(idle) == 0 {
			return nil, nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%d other identities are using the source", maxMembers)
		}
		delete(s.members, idle[0].owner)
		evicted = idle[0].conn
	}
	if m == nil {
		m = &member{owner: owner, turn: make(chan struct{}, 1)}
		s.members[owner] = m
	}
	m.users++
	return m, evicted, nil
}

// idleMembersLocked returns the wanted members that nobody is using, the longest idle first.
func (s *Source) idleMembersLocked(wanted func(*member) bool) (idle []*member) {
	for _, m := range s.members {
		if m.users == 0 && wanted(m) {
			idle = append(idle, m)
		}
	}
	slices.SortFunc(idle, func(a, b *member) int { return a.lastUsed.Compare(b.lastUsed) })
	return idle
}

func (s *Source) leave(m *member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.users--
	m.lastUsed = time.Now()
}

// updateIfPossible is update for a member that goes on with what it has while the store is unavailable.
func (s *Source) updateIfPossible(ctx context.Context, m *member) {
	if failedAt := s.readFailedAt.Load(); failedAt != nil && time.Since(*failedAt) < readPause {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, maxReadDelay)
	defer cancel()
	if _, err := s.update(bounded, m); err != nil && ctx.Err() == nil {
		s.readFailedAt.Store(new(time.Now()))
	}
}

// update reads a member's credentials. If they have changed, it ends the server that has the old ones.
func (s *Source) update(ctx context.Context, m *member) (changed bool, err error) {
	arrived := s.clock.Add(1)
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	if m.readAt > arrived {
		return false, nil // The calls that waited for the turn share one read.
	}
	began := s.clock.Add(1)
	held, err := s.cfg.Keeper.Read(ctx, m.owner)
	if err != nil {
		return false, err
	}
	m.readAt = began
	maps.DeleteFunc(held.Secrets, func(name, _ string) bool { return !slices.Contains(s.cfg.Needs, name) })

	s.mu.Lock()
	old := m.conn
	changed = s.members[m.owner] == m && !held.equal(m.held)
	if changed {
		m.held = held
		m.conn = s.connectLocked(m.owner, held)
	}
	s.mu.Unlock()
	if changed {
		s.retire(old)
	}
	return changed, nil
}

// hold returns a member's connection, which may then be started. It must be given back to release.
func (s *Source) hold(m *member) (*connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.members[m.owner] != m:
		return nil, stoppedError()
	case m.conn == nil:
		return nil, s.missingSecretsError(m.owner, m.held)
	case !m.conn.isRunningLocked() && !s.makeRoomLocked():
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%d other identities are each using a server of their own", s.cfg.MaxRunning)
	}
	m.conn.holds++
	m.conn.supervisor.Hold()
	return m.conn, nil
}

func (s *Source) release(conn *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn.holds--
	conn.supervisor.Release()
}

// makeRoomLocked reports whether another server may run. At the limit, it stops the one that has
// been idle for longest.
func (s *Source) makeRoomLocked() bool {
	running := 0
	for _, m := range s.members {
		if m.conn.isRunningLocked() {
			running++
		}
	}
	if running < s.cfg.MaxRunning {
		return true
	}
	isReady := func(m *member) bool { return m.conn != nil && m.conn.supervisor.Status().State == supervise.Ready }
	return slices.ContainsFunc(s.idleMembersLocked(isReady), func(m *member) bool { return m.conn.supervisor.Yield() })
}

func (s *Source) missingSecretsError(owner Owner, held *Held) error {
	missing := slices.DeleteFunc(slices.Clone(s.cfg.Needs), func(name string) bool { return held.Secrets[name] != "" })
	advice := owner.Advice("secret set " + shellWord(owner.Source) + " " + missing[0])
	return tool.Errorf(tool.Denied, tool.NotRun, "%s has no secret %s for this source%s", owner.Identity, strings.Join(missing, " or "), advice)
}

func stoppedError() error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "the source has stopped")
}
