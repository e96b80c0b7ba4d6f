package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// lockedWait bounds a wait for a turn by a call whose chain holds a plugin's lock,
// since the call ahead of it may be waiting for that lock.
const lockedWait = time.Second

// A backend is the part of a source that lasts while its catalogue changes: its load and health.
type backend struct {
	order uint64    // when the source was added
	heard time.Time // when a remote source was first announced

	// These are set for a local source only; supervisor is nil if it is disabled.
	local      Local
	supervisor *supervise.Supervisor
	turns      chan struct{} // holds a token for each running call, if concurrency is set
	mount      *mount        // guarded by Dispatcher.mu

	calls, subscriptions atomic.Int64
	retired              atomic.Bool

	// A pool passes over a member that has failed, for longer each time.
	failures   atomic.Int32
	asideUntil atomic.Int64 // Unix nanoseconds
}

func (b *backend) stop() {
	if b.supervisor != nil {
		b.supervisor.Stop()
	}
}

// serve makes one attempt at a call, within the source's limits.
func (m *mount) serve(ctx context.Context, call *tool.Call, limit int, starting func() error) (tool.Result, error) {
	count := &m.calls
	if call.Method == tool.Subscribe {
		count = &m.subscriptions
	}
	defer count.Add(-1)
	// A remote source's own node limits it, as the link limits the way there.
	if load := count.Add(1); !m.remote {
		switch {
		case load > int64(limit):
			return tool.Result{}, tool.Errorf(tool.Overloaded, tool.NotRun, "the source has %d calls in flight, its limit (limits.sourceCalls)", limit)
		case m.retired.Load():
			return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "the source was removed or replaced")
		case m.turns != nil && call.Method != tool.Subscribe:
			if err := m.awaitTurn(ctx, call.Route.Locked); err != nil {
				return tool.Result{}, err
			}
			defer func() { <-m.turns }()
		}
		if err := m.supervisor.Await(ctx); err != nil {
			return tool.Result{}, err
		}
	}
	if starting != nil {
		if err := starting(); err != nil {
			return tool.Result{}, err
		}
	}
	result, err := m.handler(ctx, call)
	if err == nil && !m.remote {
		m.supervisor.Served()
	}
	return result, err
}

func (b *backend) awaitTurn(ctx context.Context, locked bool) error {
	var patience <-chan time.Time
	if locked {
		patience = time.After(lockedWait)
	}
	select {
	case b.turns <- struct{}{}:
		return nil
	case <-patience:
		return tool.Errorf(tool.Conflict, tool.NotRun, "a nested call that holds a state lock waited %s for its turn", lockedWait)
	case <-ctx.Done():
		err := tool.Interrupted(ctx, tool.NotRun)
		err.Message += ", while the call waited for its turn (concurrency)"
		return err
	}
}

// judge sets the source aside after a failure that is its own, and forgives it after a success.
func (b *backend) judge(failure *tool.Error) {
	if failure == nil {
		if b.failures.Load() != 0 {
			b.failures.Store(0)
			b.asideUntil.Store(0)
		}
		return
	}
	switch failure.Code {
	case tool.Unavailable, tool.Overloaded, tool.Crashed, tool.Protocol, tool.Timeout:
		if now := time.Now(); !b.aside(now) { // calls that fail together count once
			pause := min(250*time.Millisecond<<min(b.failures.Add(1), 10), 30*time.Second)
			b.asideUntil.Store(now.Add(pause).UnixNano())
		}
	}
}

func (b *backend) aside(now time.Time) bool { return now.UnixNano() < b.asideUntil.Load() }
