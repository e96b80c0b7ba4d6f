// Package upstream is the client side of MCP. It makes a [tool.Source] of a server that is a
// child process, a pair of pipes or a URL, in either era of the protocol, and carries raw JSON.
//
// A [Source] has a transport, which is pipes (pipe.go) or HTTP (httptransport.go). The transport
// opens a connection for each session. A session makes one handshake, and then matches replies to
// requests. When an HTTP server forgets its session, the source makes a new one. When a session
// ends for any other reason, so does [Source.Run].
//
// Start reading at [Source.Call]. A call becomes a request in call.go, which is sent and awaited
// in request.go. All that the server sends enters at receive.go. A server that sends nothing is
// noticed in liveness.go.
package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Era pins the era of the protocol that a server is spoken to in.
type Era string

// The eras. With Auto, the server's era is detected and remembered.
const (
	Auto   Era = ""
	Legacy Era = "legacy"
	Modern Era = "modern"
)

// DefaultIdleTimeout is what an idle timeout of zero means.
const DefaultIdleTimeout = 5 * time.Minute

// Options are what every kind of server needs.
type Options struct {
	// Name is the source's name, and Version is meshlite's, which the server is told.
	Name, Version string

	Era Era

	// Roots are the paths or file URIs that the server is given as its roots.
	Roots []string

	// PerCaller gives each client a session of its own, which ends after IdleTimeout
	// without a call. Zero means 5 minutes.
	PerCaller   bool
	IdleTimeout time.Duration
	// MaxCallers bounds those sessions, and so the children. Zero means 64.
	MaxCallers int

	// StartTimeout bounds each handshake. Zero means a minute.
	StartTimeout time.Duration

	// Secrets are kept out of errors, logs and what is shown of stderr.
	Secrets []string

	// Limits must have their defaults filled in.
	Limits tool.Limits
	Budget *quota.Budget
	Log    *slog.Logger

	// CompleteElicitation, if not nil, gets the notice that a visit to a URL is over when the client
	// that was sent there has no call in progress. The client is a [tool.Caller]'s Client. It must not block.
	CompleteElicitation func(client string, params json.RawMessage)

	// Store, if not nil, remembers the server's era.
	Store store.Store
}

// A Source serves calls from one MCP server.
type Source struct {
	opts         Options
	transport    transport
	secrets      secrets
	roots        []byte // the result of roots/list, or nil if none are configured
	clientInfo   []byte // how meshlite introduces itself to the server
	variantCache variantCache
	embedded     bool // It was made by [Embedded].

	// shared holds the session that serves the catalogue, and every call unless PerCaller is set.
	shared    sessionHolder
	perCaller callerServers

	// requirements has an entry for each tool that cannot be called in the ordinary way.
	requirements atomic.Pointer[map[string]toolRequirements]
	// stderr is that of the latest shared session on pipes, or nil.
	stderr atomic.Pointer[stderrBuffer]

	// sentBothHandshakes says that the last server started on pipes was sent server/discover
	// while its initialize was still unanswered.
	sentBothHandshakes atomic.Bool
	// getUnsupported and deleteUnsupported say that the server has refused that HTTP method
	// for every session, since Run was last called.
	getUnsupported, deleteUnsupported atomic.Bool
}

// A transport is one way to reach a server.
type transport interface {
	// dial sets s.conn to a new connection, which hands s all that the server sends.
	dial(s *session) error
	// variants returns the variants of the protocol to try, the likeliest first.
	variants() []variant
	// negotiate returns a session in the first of the variants that the server speaks.
	// firstIsCached says that the server spoke variants[0] last time.
	negotiate(open func() (*session, error), variants []variant, firstIsCached bool) (*session, error)
	// closeIdle closes what the sessions shared, once they have all ended.
	closeIdle()
}

// newSource returns a source that is not yet running. The identity must differ whenever the
// configuration names another server, since the cached variant is valid for only one.
func newSource(opts Options, transport transport, identity string) *Source {
	opts.IdleTimeout = cmp.Or(opts.IdleTimeout, DefaultIdleTimeout)
	opts.MaxCallers = cmp.Or(opts.MaxCallers, maxCallerServers)
	opts.StartTimeout = cmp.Or(opts.StartTimeout, time.Minute)
	opts.Log = opts.Log.With("source", opts.Name)
	src := &Source{
		opts:         opts,
		transport:    transport,
		secrets:      newSecrets(opts.Secrets),
		roots:        rootsResult(opts.Roots),
		clientInfo:   fmt.Appendf(nil, `{"name":"meshlite","version":%s}`, rawjson.Quote(opts.Version)),
		variantCache: newVariantCache(opts, identity),
	}
	src.shared.setFailed(errors.New("the server has not been started"))
	src.requirements.Store(new(map[string]toolRequirements))
	return src
}

// Run implements [tool.Source].
func (src *Source) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	src.getUnsupported.Store(false)
	src.deleteUnsupported.Store(false)
	defer src.transport.closeIdle()
	src.perCaller.open(ctx)
	defer src.perCaller.close()
	return src.runSessions(ctx, &src.shared, nil, func(s *session) error {
		return s.syncCatalogue(func(catalogue *tool.Catalogue) {
			src.shared.setReady(s)
			publish(catalogue)
		})
	})
}

// runSessions makes one session after another, for as long as each ends only because it expired.
// The serve function puts the session in the holder once it is ready, and returns when it ends.
// The owner is nil for the shared session.
func (src *Source) runSessions(ctx context.Context, holder *sessionHolder, owner *callerServer, serve func(*session) error) error {
	holder.setConnecting()
	for {
		s, err := src.connect(ctx, owner)
		if err == nil {
			reason := serve(s)
			err = s.close(reason)
			// A session that expires before it is ready is a failure, or this loop could spin.
			if errors.Is(err, errSessionExpired) && holder.holds(s) && ctx.Err() == nil {
				src.opts.Log.Debug("starting a new session", "reason", err)
				continue
			}
		}
		err = src.secrets.redactError(err)
		holder.setFailed(err)
		return err
	}
}

// Call implements [tool.Source].
func (src *Source) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if !src.opts.PerCaller {
		return src.callOn(ctx, &src.shared, call)
	}
	server, err := src.acquireCallerServer(ctx, call)
	if err != nil {
		return tool.Result{}, err
	}
	defer src.releaseCallerServer(server)
	result, err := src.callOn(ctx, &server.holder, call)
	if err == nil {
		server.served.Store(true)
	}
	return result, err
}

// callOn serves a call on the holder's session. If the call did not run because that session
// had expired, it is sent once more, on the next session.
func (src *Source) callOn(ctx context.Context, holder *sessionHolder, call *tool.Call) (tool.Result, error) {
	resent := false
	for {
		s, err := holder.get(ctx)
		if err != nil {
			return tool.Result{}, err
		}
		result, err := s.serve(ctx, call)
		if err == nil {
			return result, nil
		}
		failure, ours := errors.AsType[*tool.Error](err)
		if !ours {
			return result, err
		}
		if resent || failure.Outcome != tool.NotRun || !errors.Is(err, errSessionExpired) {
			return result, src.secrets.redactError(failure)
		}
		resent = true
	}
}

// Secrets returns the texts in the server's configuration that may be secret. They are read-only.
func (src *Source) Secrets() []string { return src.secrets.texts }

// Stderr returns the end of what the server has written to its standard error.
func (src *Source) Stderr() string { return src.stderr.Load().String() }

// A sessionHolder holds the session that calls go to, while one session replaces another.
// One goroutine sets it, and any may read it.
type sessionHolder struct {
	state atomic.Pointer[holderState]
	// lastPipes is the connection of the latest session, from its start, if that is on pipes.
	lastPipes atomic.Pointer[pipeConn]
}

// A holderState has a session, or the reason that none will come, or neither while one is made.
type holderState struct {
	session *session
	err     error
	// replaced is closed when the holder has a newer state.
	replaced chan struct{}
}

// callError turns state.err into the error of a call that finds no session.
func (state *holderState) callError() *tool.Error {
	code := tool.Unavailable
	if tool.CodeOf(state.err) == tool.Denied {
		code = tool.Denied
	}
	failure := tool.Errorf(code, tool.NotRun, "%s", messageOf(state.err))
	failure.Cause = loginNeeded(state.err)
	return failure
}

// loginNeeded returns the [oauth.LoginNeeded] among an error's causes, or nil.
func loginNeeded(err error) error {
	if needed, ok := errors.AsType[oauth.LoginNeeded](err); ok {
		return needed
	}
	return nil
}

func (h *sessionHolder) setConnecting()      { h.set(&holderState{}) }
func (h *sessionHolder) setReady(s *session) { h.set(&holderState{session: s}) }
func (h *sessionHolder) setFailed(err error) { h.set(&holderState{err: err}) }

func (h *sessionHolder) set(state *holderState) {
	state.replaced = make(chan struct{})
	if old := h.state.Swap(state); old != nil {
		close(old.replaced)
	}
}

func (h *sessionHolder) holds(s *session) bool { return h.state.Load().session == s }

// err returns the reason that no session will come, or nil.
func (h *sessionHolder) err() error { return h.state.Load().err }

// get waits for a live session, so calls that lost theirs share one handshake.
func (h *sessionHolder) get(ctx context.Context) (*session, error) {
	for {
		state := h.state.Load()
		if state.err != nil {
			return nil, state.callError()
		}
		if state.session != nil && state.session.ctx.Err() == nil {
			return state.session, nil
		}
		select {
		case <-state.replaced:
		case <-ctx.Done():
			err := tool.Interrupted(ctx, tool.NotRun)
			if output := h.startOutput(); output != "" {
				err.Message += ", while the server was still starting" + output
			}
			return nil, err
		}
	}
}

// messageOf returns the message of err without the code and outcome, to be quoted in another.
func messageOf(err error) string {
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return failure.Message
	}
	return err.Error()
}

// setupError wraps the error of a step that comes before any call is sent, such as the
// handshake or a listing. It keeps the code, and the outcome is always [tool.NotRun].
func setupError(step tool.Method, err error) *tool.Error {
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		wrapped := *failure
		wrapped.Outcome = tool.NotRun
		wrapped.Message = fmt.Sprintf("%s: %s", step, failure.Message)
		return &wrapped
	}
	return tool.Errorf(tool.Protocol, tool.NotRun, "%s: %s", step, err)
}
