package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// A snapshot is every source at one moment. It never changes, so calls read it without a lock.
type snapshot struct {
	sources map[sourceKey]*sourceSnapshot
	// local and remote are in the order of comparePrecedence.
	local, remote []*sourceSnapshot
	// scripts is the source that runs scripts, or nil.
	scripts *sourceSnapshot
	// unpublished are the enabled local sources that have yet to give a catalogue, or that are
	// starting with a remembered one.
	unpublished []*sourceSnapshot
	// perCaller are the sources whose callers each have lists of their own.
	perCaller []*sourceSnapshot
	// remoteStarting says that a source of another node is on its first start.
	remoteStarting bool
	// reserved has the names and prefixes of the local sources that are not in a pool.
	// No peer's source may appear under one of them.
	reserved map[string]bool
	// names is built at its first use, since calls from peers do without it.
	names func() *nameTable
}

// snapshot returns the current snapshot. A change only discards the cached one, and the next
// use builds another, so a burst of changes costs one rebuild.
func (d *Dispatcher) snapshot() *snapshot {
	if d.scope != nil {
		d.scope.mirror()
	}
	if cached := d.cachedSnapshot.Load(); cached.isCurrent() {
		return cached
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if cached := d.cachedSnapshot.Load(); cached.isCurrent() {
		return cached
	}
	snap := d.buildSnapshotLocked()
	d.cachedSnapshot.Store(snap)
	return snap
}

func (d *Dispatcher) buildSnapshotLocked() *snapshot {
	remote := d.visibleRemoteLocked()
	snap := &snapshot{
		sources:  remote,
		local:    d.localViewsLocked(),
		remote:   slices.SortedFunc(maps.Values(remote), comparePrecedence),
		reserved: map[string]bool{},
		scripts:  d.scripts,
	}
	for _, source := range snap.local {
		snap.sources[sourceKey{source.Node, source.Source}] = source
		if !source.Settings.Pool {
			snap.reserved[source.Source] = true
			snap.reserved[source.prefix()] = true
		}
		if source.Start != "" {
			snap.unpublished = append(snap.unpublished, source)
		}
	}
	for _, source := range slices.Concat(snap.local, snap.remote) {
		if source.callers != nil {
			snap.perCaller = append(snap.perCaller, source)
		}
	}
	snap.remoteStarting = slices.ContainsFunc(snap.remote, (*sourceSnapshot).isStarting)
	d.generation++
	generation := d.generation
	snap.names = sync.OnceValue(func() *nameTable { return d.keptNames.buildTable(snap, generation, d.cfg.NameLimit) })
	return snap
}

// isCurrent reports whether s, which may be nil, can still be used. A supervisor shows a source
// as ready a moment before it tells the dispatcher, and whoever saw that must find the catalogue.
func (s *snapshot) isCurrent() bool {
	if s == nil {
		return false
	}
	for _, source := range s.unpublished {
		if source.supervisor.Status().Catalogue != source.published {
			return false
		}
	}
	return true
}

// isPooled reports whether a source is a member of a pool on this node. A peer's source never
// stands in for a local one of the same name that is not itself in the pool.
func (s *snapshot) isPooled(source *sourceSnapshot) bool {
	if !source.Settings.Pool || !source.trusted {
		return false
	}
	return !source.remote || !s.reserved[source.Source]
}

// addressNode returns the node's part of the source's addresses: "" if it is local or pooled.
func (s *snapshot) addressNode(source *sourceSnapshot) string {
	if source.remote && !s.isPooled(source) {
		return source.Node
	}
	return ""
}

// comparePrecedence orders sources by when they were added, with those that are gone last.
func comparePrecedence(a, b *sourceSnapshot) int {
	return cmp.Or(compareBool(a.gone, b.gone), cmp.Compare(a.sequence, b.sequence))
}

// compareBool orders false before true.
func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// localViewsLocked returns fresh views of the local sources, in the order of their adding.
func (d *Dispatcher) localViewsLocked() []*sourceSnapshot {
	views := make([]*sourceSnapshot, 0, len(d.local))
	for _, state := range d.local {
		views = append(views, d.refreshViewLocked(state))
	}
	slices.SortFunc(views, comparePrecedence)
	return views
}

// refreshViewLocked makes a new view of a local source from its supervisor's status.
func (d *Dispatcher) refreshViewLocked(state *sourceState) *sourceSnapshot {
	view := &sourceSnapshot{
		Offer:       Offer{Node: d.cfg.Node, Source: state.local.Name, Settings: state.local.Settings},
		sourceState: state,
		trusted:     true,
	}
	if state.supervisor != nil {
		status := state.supervisor.Status()
		view.published = status.Catalogue
		view.Ready = status.State == supervise.Ready || status.State == supervise.Idle
		view.Start = firstStartOf(status)
		view.handler = state.local.Source.Call
		if state.onDemand() {
			callTimeout := max(d.cfg.Limits.CallTimeout, state.local.Settings.Timeout)
			view.handler = state.supervisor.LeasingHandler(callTimeout, d.cfg.Limits.TaskTimeout)
		}
		d.shapeViewLocked(view, status.Catalogue)
	}
	d.indexLocked(view, state.view)
	state.view = view
	return view
}

// indexLocked sets the index and the late items of a new view. old is the source's previous
// view, or nil.
func (d *Dispatcher) indexLocked(view, old *sourceSnapshot) {
	if old != nil && old.Catalogue == view.Catalogue {
		view.index = old.index
		view.lateItems = old.lateItems
		return
	}
	published := cmp.Or(view.Catalogue, &tool.Catalogue{})
	name := view.Source
	limits := d.cfg.Limits
	view.index = sync.OnceValue(func() *catalogueIndex { return newCatalogueIndex(name, published, limits) })
	if old == nil || old.Catalogue == nil {
		return
	}

	d.sequence++
	existed := map[itemKey]bool{}
	forEachItem(old.Catalogue, func(key itemKey, _ tool.Item) { existed[key] = true })
	view.lateItems = map[itemKey]uint64{}
	forEachItem(published, func(key itemKey, _ tool.Item) {
		if sequence, wasLate := old.lateItems[key]; wasLate {
			view.lateItems[key] = sequence
		} else if !existed[key] {
			view.lateItems[key] = d.sequence
		}
	})
}
