package dispatch

// This file waits for sources on their first start. Until a source has given a catalogue its
// items are unknown, so a call or a listing that comes too early would miss them.

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// firstStartWait is how long after it was added a starting source holds up handshakes, and calls
// that do not name it.
const firstStartWait = 5 * time.Second

// FirstStart is the state of a source that has yet to give a catalogue, or that is starting with a
// remembered one. It is empty for any other. Its values travel between nodes.
type FirstStart string

// A failed start is pending again when its backoff ends.
const (
	StartPending FirstStart = "pending"
	StartFailed  FirstStart = "failed"
)

func firstStartOf(status *supervise.Status) FirstStart {
	switch {
	case status.State == supervise.Starting && (status.Catalogue == nil || status.Remembered):
		return StartPending
	case status.Catalogue != nil:
		return ""
	default:
		return StartFailed
	}
}

// AwaitListing waits for the sources and peers of which nothing is known yet, so that a client's
// first listing is whole. One that takes longer is announced as a change. A source that was added
// after the first listing gets only a brief wait, so that it cannot hold up the clients at work.
func (d *Dispatcher) AwaitListing(ctx context.Context) {
	if d.scope != nil {
		d.scope.prepareListing(ctx)
	}
	d.refreshLists()
	for _, source := range d.snapshot().unpublished {
		switch {
		case source.Catalogue != nil:
			// It is listed from memory.
		case source.addedLate:
			source.awaitFirstStart(ctx, d.briefWait())
		default:
			source.awaitFirstStart(ctx, d.cfg.Limits.FirstListTimeout)
		}
	}
	d.cfg.AwaitRemote(ctx)
	if ctx.Err() == nil {
		d.listed.Store(true)
	}
}

// AwaitStart is a brief AwaitListing, for what cannot wait that long, such as a handshake.
func (d *Dispatcher) AwaitStart(ctx context.Context) {
	d.refreshLists()
	d.AwaitSources(ctx)
	d.cfg.AwaitRemote(ctx)
}

// AwaitSources is AwaitStart for local sources alone.
func (d *Dispatcher) AwaitSources(ctx context.Context) {
	for _, source := range d.snapshot().unpublished {
		if source.Catalogue == nil {
			source.awaitFirstStart(ctx, d.briefWait())
		}
	}
}

func (d *Dispatcher) briefWait() time.Duration {
	return min(firstStartWait, d.cfg.Limits.FirstListTimeout)
}

// awaitFirstStart waits until a local source's first start has ended, or has taken limit. It does
// not wait for a source that has failed before.
func (s *sourceState) awaitFirstStart(ctx context.Context, limit time.Duration) {
	status := s.supervisor.Status()
	if status.State != supervise.Starting || status.Restarts != 0 || s.local.FailedBefore {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, status.Since.Add(limit))
	defer cancel()
	_ = s.supervisor.Await(ctx) // a source that failed is simply not listed
}

// awaitLocalStart waits for the local sources that could serve a query that snap lacks. It waits
// as long as the call may take for a source that the query names, and briefly for others.
func (d *Dispatcher) awaitLocalStart(ctx context.Context, snap *snapshot, call *tool.Call, q query) error {
	source, name := snap.namedUnpublished(q)
	if source != nil && q.kind == tool.Tools && !q.taskMethod && source.Catalogue != nil && leavesOut(&source.Settings, source.Source, ownName(&source.Settings, name)) {
		return nil // no start would bring this tool
	}
	if source != nil && d.rules.Check(&call.Caller, tool.Address("", source.Source, name), source.remote) != access.Deny {
		ctx, cancel := context.WithTimeout(ctx, source.timeout(call, &d.cfg.Limits))
		defer cancel()
		if source.onDemand() {
			source.supervisor.Hold()
			defer source.supervisor.Release()
		}
		return d.localError(source.supervisor.Await(ctx), source.Source)
	}
	for _, source := range snap.unpublished {
		if source.couldServeUnnamed(q) {
			source.awaitFirstStart(ctx, d.briefWait())
		}
	}
	return nil
}

// namedUnpublished returns the unpublished local source that a query seems to name, or nil, and
// the rest of the name. This only decides what to wait for: the name table does the routing.
// A source with a remembered catalogue counts as unpublished, since it may have gained the item.
func (s *snapshot) namedUnpublished(q query) (*sourceSnapshot, string) {
	for _, source := range s.local {
		if source.supervisor == nil || source.Start == "" && !source.supervisor.Status().Remembered {
			continue
		}
		if name, named := source.namedLocallyBy(q); named {
			return source, name
		}
	}
	return nil, ""
}

// awaitRemoteStart waits while a query leads nowhere and may be for a peer's source on its
// first start. If it returns nil, the query is to be looked up again. The source's timeout
// counts from start, which is when the call began.
func (d *Dispatcher) awaitRemoteStart(ctx context.Context, call *tool.Call, q query, start time.Time) error {
	for {
		changed := d.Changed() // before the snapshot, so that no change is missed
		snap := d.snapshot()
		if _, found := snap.lookup(q); found {
			return nil
		}
		var deadline time.Time
		source := d.namedStartingRemote(snap, &call.Caller, q)
		switch {
		case source == nil:
			deadline = snap.unnamedRemoteDeadline(q)
		case source.gone:
			return source.sourceError(tool.Errorf(tool.Unavailable, tool.NotRun, "the source's node went out of reach before the source had started"))
		case source.Start == StartFailed:
			return source.sourceError(tool.Errorf(tool.Unavailable, tool.NotRun, "the source is down: it failed to start, and its own node's status says why"))
		default:
			deadline = start.Add(source.timeout(call, &d.cfg.Limits))
		}

		waitCtx, cancel := context.WithDeadline(ctx, deadline)
		select {
		case <-changed:
		case <-waitCtx.Done():
		}
		expired := waitCtx.Err() != nil
		cancel()
		if !expired {
			continue
		}
		if source == nil {
			return nil
		}
		failure := tool.Interrupted(waitCtx, tool.NotRun)
		failure.Message += ", while the source was still starting"
		return source.sourceError(failure)
	}
}

// namedStartingRemote returns the peer's source on its first start that a query names and its
// caller may use, or nil. Among a pool's members it prefers one that may still become ready.
func (d *Dispatcher) namedStartingRemote(snap *snapshot, caller *tool.Caller, q query) *sourceSnapshot {
	var fallback *sourceSnapshot
	for _, source := range snap.remote {
		if source.Start == "" {
			continue
		}
		node := snap.addressNode(source)
		fullPrefix := source.Node + "/" + source.Source + "/"
		addressPrefix := tool.Address(node, source.Source, "")
		name, named := source.namedBy(q, fullPrefix, addressPrefix, source.namePrefix(node))
		if !named || d.rules.Check(caller, tool.Address(node, source.Source, name), source.remote) == access.Deny {
			continue
		}
		if source.isStarting() {
			return source
		}
		fallback = cmp.Or(fallback, source)
	}
	return fallback
}

// unnamedRemoteDeadline returns until when to wait for the starting sources of trusted peers that
// could serve a query without being named in it. It is zero if there are none.
func (s *snapshot) unnamedRemoteDeadline(q query) time.Time {
	var deadline time.Time
	for _, source := range s.remote {
		if !source.isStarting() || !source.trusted || !source.couldServeUnnamed(q) {
			continue
		}
		if end := source.announcedAt.Add(firstStartWait); end.After(deadline) {
			deadline = end
		}
	}
	return deadline
}

// isStarting reports whether the source is on its first start, and within reach.
func (s *sourceSnapshot) isStarting() bool { return s.Start == StartPending && !s.gone }

// namedBy reports whether a query is routed to the source, or its name begins with one of the
// prefixes. It also returns the rest of the name.
func (s *sourceSnapshot) namedBy(q query, prefixes ...string) (name string, named bool) {
	if q.exact.source != "" {
		return q.name, q.exact == sourceKey{s.Node, s.Source}
	}
	for _, prefix := range prefixes {
		if name, ok := strings.CutPrefix(q.name, prefix); ok {
			return name, true
		}
	}
	return "", false
}

// namedLocallyBy is namedBy for a source of this node's, by its address or by the name that MCP clients see.
func (s *sourceSnapshot) namedLocallyBy(q query) (name string, named bool) {
	return s.namedBy(q, s.Source+"/", s.namePrefix(""))
}

// namePrefix returns the start of a name that points to the source. The node is empty if its address has none.
func (s *sourceSnapshot) namePrefix(node string) string {
	return joinName(node, cmp.Or(s.prefix(), s.Source)) + nameSeparator
}

// couldServeUnnamed reports whether a query that does not name the source may still be for it:
// because the source has no prefix, or because a URI never names its source.
func (s *sourceSnapshot) couldServeUnnamed(q query) bool {
	return s.prefix() == "" || isURIKind(q.kind)
}
