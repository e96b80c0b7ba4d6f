package dispatch

import (
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// An Offer is a source as other nodes see it.
type Offer struct {
	Node, Source string
	Settings     tool.Settings
	Catalogue    *tool.Catalogue
	// Ready is false while the source is down, so that pools pass it over.
	Ready bool
}

// A Remote is another node's offer, and the way there.
type Remote struct {
	Offer
	// Hops is the number of links to the node.
	Hops int
	// Trusted makes the offer's pool and prefix count.
	Trusted bool
	Handler tool.Handler
}

// SetRemote adds or replaces another node's source. An offer in this node's name is ignored.
func (d *Dispatcher) SetRemote(r Remote) {
	if r.Node == d.cfg.Node || tool.CheckName(r.Node) != nil || tool.CheckName(r.Source) != nil {
		return
	}
	d.change(func() {
		key := sourceKey{r.Node, r.Source}
		d.sequence++
		m := &mount{Offer: r.Offer, remote: true, hops: r.Hops, trusted: r.Trusted, handler: r.Handler}
		old := d.remote[key]
		if old != nil {
			m.backend = old.backend
		} else {
			m.backend = &backend{order: d.sequence}
		}
		d.index(m, old)
		d.remote[key] = m
	})
}

// RemoveRemote withdraws another node's source. Running calls go on.
func (d *Dispatcher) RemoveRemote(node, source string) {
	d.change(func() { delete(d.remote, sourceKey{node, source}) })
}

// Offers returns the local sources, cut down to what caller may use. A source of which
// it may use nothing is left out, and a draining node offers nothing.
func (d *Dispatcher) Offers(caller *tool.Caller) []Offer {
	if d.Draining() {
		return nil
	}
	var offers []Offer
	for _, m := range d.snapshot().local {
		whole := m.contents().catalogue
		part := &tool.Catalogue{Instructions: whole.Instructions, Completes: whole.Completes, Subscribes: whole.Subscribes}
		some := false
		for _, kind := range kinds {
			*part.List(kind) = slices.DeleteFunc(slices.Clone(*whole.List(kind)), func(item tool.Item) bool {
				return d.rules.Check(caller, address("", m.Source, kind, item.Name), false) == access.Deny
			})
			some = some || len(*part.List(kind)) > 0
		}
		if some {
			offers = append(offers, Offer{m.Node, m.Source, m.Settings, part, m.Ready})
		}
	}
	return offers
}
