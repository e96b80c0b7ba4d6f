package dispatch

// This file is the dispatcher's side of the mesh: the sources that peers offer to this node,
// and what this node offers or relays to them.

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// An Offer is a source as other nodes see it.
type Offer struct {
	// Node and Source are the names of the source's node, and of the source there.
	Node, Source string
	Settings     tool.Settings
	Catalogue    *tool.Catalogue
	// Ready is false while the source is down, so that pools avoid it.
	Ready bool
	// Start is empty once the source has given a catalogue, unless it is starting with a remembered one.
	Start FirstStart
}

// HasItems reports whether any of the offer's lists has an item.
func (o Offer) HasItems() bool {
	for _, kind := range allKinds {
		if len(*o.Catalogue.List(kind)) > 0 {
			return true
		}
	}
	return false
}

// RemoteSource describes a source on another node: its offer, and how to call it.
type RemoteSource struct {
	Offer
	// Hops is the number of links to the node.
	Hops int
	// Trusted lets the source join a pool, and set its own prefix.
	Trusted bool
	// Handler sends a call towards the node. It must not use the call after it returns.
	Handler tool.Handler
	// Gone, if it is not nil, is why the source is out of reach. It is then not listed,
	// but calls to it fail with this error rather than as unknown.
	Gone error
}

// SetRemote adds or replaces another node's source. It ignores an offer in this node's name,
// or with a name that is not valid.
func (d *Dispatcher) SetRemote(remote RemoteSource) {
	if remote.Node == d.cfg.Node || tool.CheckName(remote.Node) != nil || tool.CheckName(remote.Source) != nil {
		return
	}
	d.updateRemote(func() {
		view := &sourceSnapshot{
			Offer:   remote.Offer,
			remote:  true,
			gone:    remote.Gone != nil,
			hops:    remote.Hops,
			trusted: remote.Trusted,
			handler: remote.Handler,
		}
		if view.gone {
			view.Ready = false
			view.handler = func(context.Context, *tool.Call) (tool.Result, error) { return tool.Result{}, remote.Gone }
		}
		d.putRemoteLocked(view, d.remote[sourceKey{remote.Node, remote.Source}])
	})
}

// putRemoteLocked makes view that of its source. old is the previous one, or nil.
func (d *Dispatcher) putRemoteLocked(view, old *sourceSnapshot) {
	d.sequence++
	if old != nil {
		view.sourceState = old.sourceState
	} else {
		view.sourceState = &sourceState{sequence: d.sequence, announcedAt: time.Now()}
	}
	d.indexLocked(view, old)
	d.remote[sourceKey{view.Node, view.Source}] = view
}

// RemoveRemote withdraws another node's source. Running calls go on.
func (d *Dispatcher) RemoveRemote(node, source string) {
	d.updateRemote(func() { delete(d.remote, sourceKey{node, source}) })
}

// Offers returns the local sources, cut down to what a peer may use. A source of which it may
// use nothing, now or once it has started, is left out. A draining node offers nothing.
func (d *Dispatcher) Offers(peer *tool.Caller) []Offer {
	if d.Draining() {
		return nil
	}
	d.mu.Lock()
	local := d.localViewsLocked()
	d.mu.Unlock()

	var offers []Offer
	for _, source := range local {
		offer := source.Offer
		offer.Catalogue = filterCatalogue(source.index().catalogue, func(kind tool.Kind, name string) bool {
			isOffered := source.hasItem(peer, kind, name)
			return isOffered && d.rules.Check(peer, itemAddress("", source.Source, kind, name), source.remote) != access.Deny
		})
		if offer.Catalogue == nil && source.Start != "" && d.rules.CouldAllowSource(peer, source.Source) {
			// The peer learns that the source is starting, so that its calls can wait for it.
			offer.Catalogue = &tool.Catalogue{}
		}
		if offer.Catalogue != nil {
			offers = append(offers, offer)
		}
	}
	return offers
}

// FilterForRelay cuts another node's offer down to what a peer may use, which may be nothing.
// A pooled item must be allowed by both of its addresses, with the node and without.
func (d *Dispatcher) FilterForRelay(peer *tool.Caller, offer Offer) Offer {
	if !d.rules.HasDenials(peer) || offer.Catalogue == nil {
		return offer
	}
	allowed := func(node string, kind tool.Kind, name string) bool {
		const remote = true
		return d.rules.Check(peer, itemAddress(node, offer.Source, kind, name), remote) != access.Deny
	}

	if offer.Start != "" && !offer.HasItems() {
		// The items of a starting source are not known, so it is checked as a whole.
		const anyTool = "*"
		if allowed(offer.Node, tool.Tools, anyTool) && (!offer.Settings.Pool || allowed("", tool.Tools, anyTool)) {
			return offer
		}
	}
	filtered := filterCatalogue(offer.Catalogue, func(kind tool.Kind, name string) bool {
		return allowed(offer.Node, kind, name)
	})
	if filtered != nil && offer.Settings.Pool {
		filtered = filterCatalogue(filtered, func(kind tool.Kind, name string) bool {
			return allowed("", kind, name)
		})
	}
	offer.Catalogue = cmp.Or(filtered, &tool.Catalogue{})
	return offer
}

// filterCatalogue returns the allowed items of a catalogue, without its notes, which are for this
// node's operator alone. It returns the same pointer if nothing is removed, and nil if no item is left.
func filterCatalogue(whole *tool.Catalogue, allowed func(kind tool.Kind, name string) bool) *tool.Catalogue {
	filtered := *whole
	filtered.Notes = nil
	unchanged := whole.Notes == nil
	remaining := 0
	for _, kind := range allKinds {
		denied := func(item tool.Item) bool { return !allowed(kind, item.Name) }
		list := filtered.List(kind)
		if slices.ContainsFunc(*list, denied) {
			*list = slices.DeleteFunc(slices.Clone(*list), denied)
			unchanged = false
		}
		remaining += len(*list)
	}
	switch {
	case remaining == 0:
		return nil
	case unchanged:
		return whole
	default:
		return &filtered
	}
}
