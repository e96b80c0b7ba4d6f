package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// lockedSlotWait bounds the wait for a slot by a call that is nested in one that holds a plugin's
// state lock. The call that has the slot may be waiting for that lock.
const lockedSlotWait = time.Second

// A sourceState is the part of a source that lasts while its catalogue changes: its load, its
// health and, if it is local, its supervisor.
type sourceState struct {
	sequence    uint64    // Dispatcher.sequence when the source was added
	announcedAt time.Time // when a remote source was first announced

	// These are set for a local source only.
	local      LocalSource
	added      uint64                // orders the versions of one name
	addedLate  bool                  // it came after the node's first listing
	stopped    chan struct{}         // made when it is retired, and closed once it has stopped; guarded by Dispatcher.mu
	supervisor *supervise.Supervisor // nil if the source is disabled
	slots      chan struct{}         // holds a value for each running call; nil if concurrency is not set
	filter     toolFilter
	pin        *pins.Pin       // nil unless the source is pinned and enabled
	view       *sourceSnapshot // the latest; guarded by Dispatcher.mu

	calls         atomic.Int64 // running or waiting, not counting subscriptions
	subscriptions atomic.Int64
	retired       atomic.Bool            // removed or replaced, so it takes no new calls
	cutoff        atomic.Pointer[cutoff] // nil while a retired source may finish its calls

	// These are for a remote source. See refreshRemoteLists.
	refreshedAt    atomic.Pointer[time.Time]
	refreshRefused atomic.Bool

	// A pool avoids a member for a while after it fails. See updateHealth.
	failures      atomic.Int32 // in a row
	cooldownUntil atomic.Int64 // Unix nanoseconds
}

// A sourceSnapshot is one source at one moment, local or remote, with one catalogue.
// A change to the source makes a new one, which shares the sourceState of the old.
type sourceSnapshot struct {
	Offer
	*sourceState
	remote bool
	// shared marks a remote source that a scope reaches through its host.
	shared bool
	// gone marks a remote source that is out of reach. It is kept so that calls can say why.
	gone bool
	// hops is the number of links to a remote source's node.
	hops int
	// trusted lets the source join a pool, and set its own prefix. A local source always is.
	trusted bool
	handler tool.Handler
	// callers is [LocalSource.Callers] of an enabled local source, or of one that a host shares.
	callers CallerLists
	// published is a local source's catalogue as its supervisor has it, before any tool is left out.
	published *tool.Catalogue
	// held has the tools of that catalogue which await approval.
	held []tool.Item

	// index is built at its first use, since a relay never looks into most of what it passes on.
	index func() *catalogueIndex
	// lateItems has the sequence numbers of the items that came after the first catalogue.
	// They get their names after everything that was there before them.
	lateItems map[itemKey]uint64
}

// serve gives a call to the source's handler. A local source must first be within its limits,
// have a free slot, and be ready. A remote one is limited by its own node and by the link, and the
// source of scripts by itself.
func (s *sourceSnapshot) serve(ctx context.Context, active *activeCall, call *tool.Call, maxCalls int) (result tool.Result, err error) {
	counter := &s.calls
	if call.Method == tool.Subscribe {
		counter = &s.subscriptions
	}
	load := counter.Add(1)
	defer counter.Add(-1)

	switch {
	case s.supervisor == nil:
		result, err = s.send(ctx, active, call)
	case load > int64(maxCalls):
		err = tool.Errorf(tool.Overloaded, tool.NotRun, "the source has %d calls in flight, its limit (limits.sourceCalls)", maxCalls)
	case s.retired.Load():
		err = tool.Errorf(tool.Unavailable, tool.NotRun, "the source was removed or replaced")
	case s.slots != nil && call.Method != tool.Subscribe:
		result, err = s.sendInSlot(ctx, active, call)
	default:
		result, err = s.sendWhenReady(ctx, active, call)
	}
	if abandoned, ok := errors.AsType[*AbandonedError](err); ok {
		return result, abandoned.Failure
	}
	return result, err
}

// sendInSlot is sendWhenReady for a source whose concurrency is limited.
func (s *sourceSnapshot) sendInSlot(ctx context.Context, active *activeCall, call *tool.Call) (result tool.Result, err error) {
	if err := s.acquireSlot(ctx, call.Route.Locked); err != nil {
		return tool.Result{}, err
	}
	defer func() {
		abandoned, _ := errors.AsType[*AbandonedError](err)
		s.releaseSlot(abandoned)
	}()
	return s.sendWhenReady(ctx, active, call)
}

// sendWhenReady waits for a local source to run, and keeps it running while it has the call.
func (s *sourceSnapshot) sendWhenReady(ctx context.Context, active *activeCall, call *tool.Call) (tool.Result, error) {
	if s.onDemand() {
		s.supervisor.Hold()
		defer s.supervisor.Release()
	}
	if err := s.supervisor.Await(ctx); err != nil {
		return tool.Result{}, err
	}
	defer active.runningOn.Store(nil)
	if err := s.enter(active); err != nil {
		return tool.Result{}, err
	}
	result, err := s.send(ctx, active, call)
	if err == nil {
		s.supervisor.MarkServed()
	}
	return result, err
}

func (s *sourceSnapshot) send(ctx context.Context, active *activeCall, call *tool.Call) (tool.Result, error) {
	if active.beforeSend != nil {
		if err := active.beforeSend(call, s.destination(call.Name)); err != nil {
			return tool.Result{}, err
		}
	}
	return s.handler(ctx, call)
}

// acquireSlot waits until the source runs fewer calls than its concurrency setting allows.
func (s *sourceState) acquireSlot(ctx context.Context, holdsStateLock bool) error {
	var timeout <-chan time.Time
	if holdsStateLock {
		timeout = time.After(lockedSlotWait)
	}
	select {
	case s.slots <- struct{}{}:
		return nil
	case <-timeout:
		return tool.Errorf(tool.Conflict, tool.NotRun, "a nested call that holds a state lock waited %s for its turn", lockedSlotWait)
	case <-ctx.Done():
		err := tool.Interrupted(ctx, tool.NotRun)
		err.Message += ", while the call waited for its turn (concurrency)"
		return err
	}
}

// releaseSlot frees a call's slot. If the source has abandoned work, that keeps the slot until it ends.
func (s *sourceState) releaseSlot(abandoned *AbandonedError) {
	if abandoned == nil {
		<-s.slots
		return
	}
	go func() {
		abandoned.Wait()
		<-s.slots
	}()
}

// An AbandonedError is how a local source ends a call whose work is still running.
// The caller gets only the failure.
type AbandonedError struct {
	Failure *tool.Error
	// Wait returns when the work has ended. It is called once at the most.
	Wait func()
}

func (e *AbandonedError) Error() string { return e.Failure.Error() }

// onDemand reports whether a local source runs only while it is used.
func (s *sourceState) onDemand() bool { return s.local.IdleTimeout > 0 }

// stop ends a local source, and waits for it.
func (s *sourceState) stop() {
	if s.supervisor != nil {
		s.supervisor.Stop()
	}
	if s.pin != nil {
		s.pin.Stop()
	}
}

// timeout returns how long a call to the source may take.
func (s *sourceSnapshot) timeout(call *tool.Call, limits *tool.Limits) time.Duration {
	timeout := max(s.Settings.Timeout, 0)
	// The timeout of a durable tool's source bounds its computing, and not the wait for its run.
	durable := s.Catalogue != nil && s.marks(call.Name).Durable
	switch {
	case durable && !call.Route.Detached:
		timeout = limits.CallTimeout
	case call.Route.Detached && (durable || timeout == 0 || s.taskMode(call.Name) != ""):
		// A source's own timeout binds a task only if its settings do not name the tool as one.
		timeout = limits.TaskTimeout
	case timeout == 0:
		timeout = cmp.Or(s.local.Timeout, limits.CallTimeout)
	case !s.trusted:
		timeout = min(timeout, limits.TaskTimeout)
	}
	return withinCallersTimeout(timeout, call)
}

// withinCallersTimeout shortens timeout to the call's own, if it has one.
func withinCallersTimeout(timeout time.Duration, call *tool.Call) time.Duration {
	if call.Timeout > 0 {
		return min(timeout, call.Timeout)
	}
	return timeout
}

// prefix returns what stands for the source in the names that MCP clients see. It may be empty.
func (s *sourceSnapshot) prefix() string {
	if s.Settings.Prefix != nil && s.trusted {
		return *s.Settings.Prefix
	}
	return s.Source
}

// marks returns what a tool's definition says about how it is served.
func (s *sourceSnapshot) marks(name string) toolmarks.Marks { return s.index().marks[name] }

// taskMode returns how a tool runs as a task, by the longest pattern that matches it, or "".
// Of two patterns of one length, the one that sorts last counts.
func (s *sourceSnapshot) taskMode(name string) tool.TaskMode {
	var mode tool.TaskMode
	best := ""
	for pattern, candidate := range s.Settings.Tasks {
		better := cmp.Or(len(pattern)-len(best), cmp.Compare(pattern, best)) > 0
		if s.matchesTool(pattern, name) && better {
			best = pattern
			mode = candidate
		}
	}
	return mode
}

// safeToRepeat reports whether the source's retry patterns say that a tool may run twice.
func (s *sourceSnapshot) safeToRepeat(name string) bool {
	return slices.ContainsFunc(s.Settings.Retry, func(pattern string) bool {
		return s.matchesTool(pattern, name)
	})
}

// matchesTool reports whether a pattern in the source's settings matches a tool, by its name
// alone or by its address.
func (s *sourceSnapshot) matchesTool(pattern, name string) bool {
	address := tool.Address("", s.Source, name)
	escapedName := address[len(s.Source)+len("/"):]
	return tool.Match(pattern, escapedName) || tool.Match(pattern, address)
}
