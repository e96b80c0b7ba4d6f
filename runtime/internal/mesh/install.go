package mesh

import (
	"context"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// An installed is what the dispatcher has been told of one node.
type installed struct {
	choice
	trusted bool
	// gone is the neighbour whose loss took the route away. The node's names then still
	// resolve, so that a call is told why it fails.
	gone *neighbour
}

// install passes the table's changes on to the dispatcher and the announcers. It needs m.mu.
func (m *Mesh) install() {
	m.table.settle(m.installNode)
	m.transit = nil
	m.wake()
}

// reinstall is install for when trust may have changed too.
func (m *Mesh) reinstall() {
	m.install()
	for name, old := range m.installed {
		if old.gone == nil && old.trusted != m.trusts(old.route) {
			m.installNode(name, old.choice)
		}
	}
}

func (m *Mesh) installNode(name string, c choice) {
	old := m.installed[name]
	if old == nil {
		old = &installed{choice: choice{candidate: candidate{route: &route{}}}}
	}
	if c.route == nil {
		m.bury(name, old)
		return
	}
	now := &installed{choice: c, trusted: m.trusts(c.route)}
	m.installed[name] = now
	sameWay := old.gone == nil && old.from == c.from && old.live == c.live && len(old.path) == len(c.path) && old.trusted == now.trusted
	for source, s := range c.sources {
		if !sameWay || old.sources[source] != s {
			m.cfg.Dispatcher.SetRemote(m.remote(name, source, now))
		}
	}
	for source := range old.sources {
		if c.sources[source] == nil {
			m.cfg.Dispatcher.RemoveRemote(name, source)
		}
	}
}

func (m *Mesh) remote(node, source string, in *installed) dispatch.Remote {
	r := dispatch.Remote{Offer: in.sources[source].offer(node, source), Hops: len(in.path), Trusted: in.trusted}
	if in.gone == nil && in.live {
		r.Handler = m.neighbours[in.from.Name].call
		return r
	}
	r.Ready, r.Handler = false, m.callWhenLive
	if in.gone != nil {
		r.Gone = in.gone.lost
	}
	return r
}

// bury takes a node's tools out of the lists, and leaves a tombstone if a neighbour's loss explains it.
func (m *Mesh) bury(name string, old *installed) {
	if old.gone = m.blame(name, old.from); old.gone == nil {
		m.uninstall(name, old)
		return
	}
	for source := range old.sources {
		m.cfg.Dispatcher.SetRemote(m.remote(name, source, old))
	}
}

// blame returns the lost neighbour that is the node, or else the one that led to it, or nil.
func (m *Mesh) blame(name string, through *feed) *neighbour {
	if n := m.neighbours[name]; n != nil && n.lost != nil {
		return n
	}
	if through != nil {
		if n := m.neighbours[through.Name]; n != nil && n.lost != nil {
			return n
		}
	}
	return nil
}

// unbury removes the tombstones of a neighbour that is back, or is one no more.
func (m *Mesh) unbury(n *neighbour) {
	for name, old := range m.installed {
		if old.gone == n {
			m.uninstall(name, old)
		}
	}
}

func (m *Mesh) uninstall(name string, old *installed) {
	for source := range old.sources {
		m.cfg.Dispatcher.RemoveRemote(name, source)
	}
	delete(m.installed, name)
}

// trusts reports whether a route's pools and prefixes count: if the policy names its node,
// or if we chose every node on the way.
func (m *Mesh) trusts(r *route) bool {
	return m.named(r.origin()) || !slices.ContainsFunc(r.path, func(h hop) bool { return !m.chose(h.identity) })
}

func (m *Mesh) named(id identity) bool { return slices.ContainsFunc(m.policy.Trust, id.is) }

func (m *Mesh) chose(id identity) bool {
	n := m.neighbours[id.Name]
	return m.named(id) || n != nil && (n.terms.member.Joined || n.terms.replica)
}

// call sends a call to the neighbour, or onward through it.
func (n *neighbour) call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if n.private && call.Caller.Identity.Kind() == "peer" {
		return tool.Result{}, tool.Errorf(tool.NotFound, tool.NotRun, "there is no route to %s through %s", call.Route.Node, n.mesh.self.Name)
	}
	return n.peer.Call(ctx, call)
}

// callWhenLive holds a call until its node has a live route, by whichever neighbour.
func (m *Mesh) callWhenLive(ctx context.Context, call *tool.Call) (tool.Result, error) {
	name := call.Route.Node
	waiting, cancel := context.WithTimeout(ctx, m.cfg.ResumeWindow)
	defer cancel()
	var next *neighbour
	var failure error
	m.await(waiting, func() bool {
		in := m.installed[name]
		switch {
		case in == nil:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s has left the mesh", name)
		case in.gone != nil:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s", message(in.gone.lost))
		case in.live:
			next = m.neighbours[in.from.Name]
		default:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s", m.outage(in.choice))
			return false
		}
		return true
	})
	if next != nil {
		return next.call(ctx, call)
	}
	if ctx.Err() != nil {
		interrupted := tool.Interrupted(ctx, tool.NotRun)
		interrupted.Message += ": " + message(failure)
		failure = interrupted
	}
	return tool.Result{}, failure
}

// outage says why a route is not live. It needs m.mu.
func (m *Mesh) outage(c choice) string {
	if n := m.neighbours[c.from.Name]; !n.live {
		return "the link to " + n.Name + " is down: " + message(n.lastErr)
	}
	return "a link between " + c.from.Name + " and " + c.origin().Name + " is down"
}
