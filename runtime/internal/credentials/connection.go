package credentials

// This file runs the server of one identity, with one version of its credentials.

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/tool"
)

// A connection is a server that is started on demand, and heals, until its credentials change.
type connection struct {
	source *Source
	owner  Owner
	// login is the [Held.Login] that it was made with.
	login      string
	server     *upstream.Source
	supervisor *supervise.Supervisor
	call       tool.Handler
	// firstListing returns when it was first called.
	firstListing func() time.Time
	retired      atomic.Bool

	// holds is guarded by Source.mu.
	holds int
}

// connectLocked returns an idle connection, or nil if the owner lacks a secret.
func (s *Source) connectLocked(owner Owner, held *Held) *connection {
	if len(held.Secrets) < len(s.cfg.Needs) {
		return nil
	}
	conn := &connection{
		source:       s,
		owner:        owner,
		login:        held.Login,
		server:       s.cfg.NewServer(owner, held.Secrets),
		firstListing: sync.OnceValue(time.Now),
	}
	// With a catalogue, a supervisor starts its source only for a call, even after a failure.
	opts := supervise.Options{StartTimeout: s.cfg.StartTimeout, IdleTimeout: s.cfg.IdleTimeout, Remembered: &tool.Catalogue{}}
	// Run does the logging, since an identity with no login is no fault.
	conn.supervisor = supervise.Start(conn, opts, slog.New(slog.DiscardHandler), func() {})
	conn.call = conn.supervisor.LeasingHandler(s.cfg.CallTimeout, s.cfg.TaskTimeout)
	s.connections.Add(1)
	return conn
}

// retire ends a connection's calls and drops its lists. It does not wait for the server to exit.
// The connection may be nil.
func (s *Source) retire(conn *connection) {
	if conn == nil {
		return
	}
	conn.retired.Store(true)
	go func() {
		defer s.connections.Done()
		conn.supervisor.Stop()
	}()
	s.lists.remove(conn)
}

// isRunningLocked reports whether a connection, which may be nil, has a server or is about to.
func (c *connection) isRunningLocked() bool {
	if c == nil {
		return false
	}
	state := c.supervisor.Status().State
	return c.holds > 0 || state == supervise.Starting || state == supervise.Ready
}

// Run implements [tool.Source].
func (c *connection) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	wasReady := false
	err := c.server.Run(ctx, func(catalogue *tool.Catalogue) {
		wasReady = true
		if c.login == "" {
			c.source.refusesAnonymous.Store(false)
		}
		c.source.lists.set(c, catalogue) // Whoever waits for the start must find the lists.
		publish(&tool.Catalogue{})
	})
	switch {
	case c.retired.Load() || wasReady && ctx.Err() != nil:
		// It was stopped on purpose.
	case loginNeeded(err) == nil:
		c.source.cfg.Log.Warn("a caller's own server is down", "source", c.owner.Source, "tenant", c.owner.Tenant, "identity", c.owner.Identity, "error", err)
	case c.login == "":
		c.source.refusesAnonymous.Store(true)
	}
	return err
}

// Call implements [tool.Source].
func (c *connection) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return c.server.Call(ctx, call)
}

// StartOutput is for the supervisor, which quotes it to this identity's calls alone.
func (c *connection) StartOutput() string { return c.server.StartOutput() }

// explain gives the true cause of a failure that came from retiring the connection.
func (c *connection) explain(err error) error {
	failure, ours := errors.AsType[*tool.Error](err)
	if !ours || failure.Code != tool.Unavailable || !c.retired.Load() {
		return err
	}
	return tool.Errorf(tool.Unavailable, failure.Outcome, "the server was stopped, for a restart or a change to the credentials of %s", c.owner.Identity)
}
