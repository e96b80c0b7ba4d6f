package dispatch

// This file has what a scope sees of its host. A shared source is to the scope what a peer's is to
// a node: the scope lists it, retries it and adopts its tasks, and its handler makes a call of the
// host's, one hop on. There the caller is "tenant:NAME", whoever it is within the tenant.

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// SetShare says which of the host's addresses a scope may use. The host's denials still hold.
func (d *Dispatcher) SetShare(patterns []string) {
	s := d.scope
	s.mirroring.Lock()
	s.share.Store(new(access.NewShare(patterns)))
	s.mirrored.Store(nil)
	s.mirroring.Unlock()
	s.mirror()
}

// isShared reports whether a source, which may be nil, is a scope's view of one that its host has or reaches.
func (s *sourceSnapshot) isShared() bool { return s != nil && s.shared }

// isHostsOwn reports whether a shared source runs on the host itself. It has no node's name, so
// that the tasks which it made can be reached through any replica.
func (s *sourceSnapshot) isHostsOwn() bool { return s.shared && s.Node == "" }

// decidesTaskMode reports whether the settings of a source make a call a task here. A tenant's task
// is made in its scope, where it is stored and counted, and so not again by the host.
func (d *Dispatcher) decidesTaskMode(source *sourceSnapshot, call *tool.Call) bool {
	if d.scope != nil {
		return !source.remote || source.isHostsOwn()
	}
	return !source.remote && !access.IsTenant(&call.Caller)
}

// followHost keeps the shared sources up to date for those who wait for a change, until ctx ends.
func (s *scope) followHost(ctx context.Context) {
	for {
		changed := s.host.Changed() // before the snapshot, so that no change is missed
		if s.host.Draining() {
			s.dispatcher.notifyChange()
			return
		}
		s.mirror()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// sharesAny reports whether the scope can see anything of its host.
func (s *scope) sharesAny() bool { return len(*s.share.Load()) > 0 }

// awaitShared waits briefly for the host's sources and peers that are starting.
func (s *scope) awaitShared(ctx context.Context) {
	if s.sharesAny() {
		s.host.AwaitSources(ctx)
		s.host.cfg.AwaitRemote(ctx)
	}
}

// prepareListing is the part of [Dispatcher.AwaitListing] that only a scope has.
func (s *scope) prepareListing(ctx context.Context) {
	s.catchUp(ctx)
	if s.sharesAny() {
		s.host.AwaitListing(ctx)
	}
}

// mirror makes the shared sources match the host's snapshot. The scope changes only if they do, so
// a tenant learns nothing of the host's other sources.
func (s *scope) mirror() {
	if mirrored := s.mirrored.Load(); mirrored != nil && (!s.sharesAny() || mirrored == s.host.snapshot()) {
		return
	}
	s.mirroring.Lock()
	defer s.mirroring.Unlock()
	snap := &snapshot{}
	if s.sharesAny() {
		snap = s.host.snapshot()
	}
	if s.mirrored.Load() == snap {
		return
	}
	defer s.mirrored.Store(snap)

	var views []*sourceSnapshot
	for _, source := range slices.Concat(snap.local, snap.remote) {
		if view := s.viewOf(snap, source); view != nil {
			views = append(views, view)
		}
	}
	d := s.dispatcher
	d.mu.Lock()
	old := maps.Clone(d.remote)
	d.mu.Unlock()
	isNew := func(view *sourceSnapshot) bool { return !view.looksLike(old[sourceKey{view.Node, view.Source}]) }
	if len(views) == len(old) && !slices.ContainsFunc(views, isNew) {
		return
	}
	d.updateRemote(func() {
		clear(d.remote)
		for _, view := range views {
			key := sourceKey{view.Node, view.Source}
			if isNew(view) {
				d.putRemoteLocked(view, old[key])
			} else {
				d.remote[key] = old[key]
			}
		}
	})
}

// looksLike reports whether a shared source is the same as other, which may be nil.
func (s *sourceSnapshot) looksLike(other *sourceSnapshot) bool {
	if other == nil || s.gone != other.gone || s.hops != other.hops || s.trusted != other.trusted || s.callers != other.callers {
		return false
	}
	return reflect.DeepEqual(s.Offer, other.Offer)
}

// viewOf returns what the scope sees of one of the host's sources, or nil if that is nothing.
func (s *scope) viewOf(snap *snapshot, source *sourceSnapshot) *sourceSnapshot {
	node := snap.addressNode(source)
	caller := s.callerAtHost(&tool.Caller{})
	share := *s.share.Load()
	allowed := func(kind tool.Kind, name string) bool {
		address := itemAddress(node, source.Source, kind, name)
		return share.Match(address) && s.host.rules.Check(&caller, address, source.remote) != access.Deny
	}
	catalogue := filterCatalogue(source.index().catalogue, func(kind tool.Kind, name string) bool {
		return allowed(kind, name) && (source.callers == nil || source.callers.OffersToTenant(s.tenant, kind, name))
	})
	// A pattern's last part, taken as a tool's name, is one that the pattern matches.
	couldMatch := func(pattern string) bool { return allowed(tool.Tools, path.Base(pattern)) }
	if catalogue == nil && (source.Start != "" || source.callers != nil) && slices.ContainsFunc(share, couldMatch) {
		catalogue = &tool.Catalogue{} // The tenant's calls can wait for it to start.
	}
	if catalogue == nil {
		return nil
	}

	view := &sourceSnapshot{
		Offer:   Offer{Source: source.Source, Catalogue: catalogue, Ready: source.Ready, Start: source.Start},
		remote:  true,
		shared:  true,
		gone:    source.gone,
		hops:    source.hops,
		trusted: source.trusted,
		handler: s.handlerFor(sourceKey{source.Node, source.Source}, node, source.callers != nil),
	}
	if source.remote {
		view.Node = source.Node
	}
	if source.callers != nil {
		view.callers = sharedLists{CallerLists: source.callers, scope: s}
	}
	// The host applies the other settings itself. With no ForwardHeaders, no header leaves the tenant.
	view.Settings = tool.Settings{
		Prefix:    source.Settings.Prefix,
		Timeout:   source.Settings.Timeout,
		MaxResult: source.Settings.MaxResult,
		Retry:     source.Settings.Retry,
		Tasks:     source.Settings.Tasks,
		Pool:      snap.isPooled(source),
		Tags:      source.Settings.Tags,
		Version:   source.Settings.Version,
	}
	return view
}

// handlerFor returns the handler that passes calls to one of the host's sources. addressNode is the
// node's part of its addresses there, and perCaller says that each identity has its own credentials for it.
func (s *scope) handlerFor(key sourceKey, addressNode string, perCaller bool) tool.Handler {
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		if call.Method == MethodRefreshLists {
			return tool.Result{JSON: []byte("{}")}, nil // prepareListing has told the host.
		}
		q, err := newQuery(call)
		if err != nil {
			return tool.Result{}, err
		}
		// A URI need not be listed to be read, and the share may have changed since the look-up.
		address := itemAddress(addressNode, key.source, q.kind, q.name)
		if !q.taskMethod && !s.share.Load().Match(address) {
			return tool.Result{}, q.notFound()
		}
		if call.Back != nil {
			call.Back = sharedBack{Back: call.Back, scope: s, address: address}
		}
		if perCaller {
			call.Caller = *s.principalAtHost(&call.Caller)
		} else {
			call.Caller = s.callerAtHost(&call.Caller)
		}
		call.Route.Node = key.node
		call.Route.Source = key.source
		call.Route.Hops++
		if q.taskMethod && key.node != s.host.cfg.Node {
			// The scope's task manager has checked the address of the task's tool, and the host only relays.
			return s.host.CallForTask(ctx, call, nil)
		}
		return s.host.Call(ctx, call)
	}
}

// A sharedBack is a tenant's way back as the host has it. It passes on the updates of a subscription
// only while its resource is shared. It also hides the tenant's own Back, by whose type the host's task
// manager would take one of the tenant's tasks for its own.
type sharedBack struct {
	tool.Back
	scope   *scope
	address string
}

func (b sharedBack) Notify(method tool.Method, params json.RawMessage) {
	if method != tool.Updated || b.scope.share.Load().Match(b.address) {
		b.Back.Notify(method, params)
	}
}

// callerAtHost returns one of the tenant's callers as the host knows it. Its identity and groups
// stay behind, since the host may have the same names for others.
func (s *scope) callerAtHost(caller *tool.Caller) tool.Caller {
	return tool.Caller{
		Identity:     access.TenantIdentity(s.tenant),
		Tenant:       s.tenant,
		Origin:       s.origin + caller.Owner(),
		Client:       caller.Client,
		Capabilities: caller.Capabilities,
		Info:         caller.Info,
		RootsVersion: caller.RootsVersion,
		LogLevel:     caller.LogLevel,
	}
}

// visibleRemoteLocked returns the remote sources. In a scope, a source of the tenant's own hides
// the host's of that name.
func (d *Dispatcher) visibleRemoteLocked() map[sourceKey]*sourceSnapshot {
	remote := maps.Clone(d.remote)
	if d.scope != nil {
		for name := range d.local {
			delete(remote, sourceKey{source: name})
		}
	}
	return remote
}
