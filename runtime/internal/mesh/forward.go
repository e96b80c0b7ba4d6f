package mesh

import (
	"context"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

// along returns the handler that sends calls down a live route. It needs m.mu.
func (m *Mesh) along(c choice) tool.Handler {
	next, path := m.neighbours[c.from.Name], c.path
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		if sender, relayed := strings.CutPrefix(string(call.Caller.Identity), "peer:"); relayed {
			if err := m.checkOnward(call, sender, next, path); err != nil {
				return tool.Result{}, err
			}
		}
		return next.peer.Call(ctx, call)
	}
}

// checkOnward keeps a peer's call off private links. It also turns back a call that is going
// in a circle, as one can until a change of routes has reached its sender, which tries again.
func (m *Mesh) checkOnward(call *tool.Call, sender string, next *neighbour, path []hop) error {
	switch {
	case next.private:
		return tool.Errorf(tool.NotFound, tool.NotRun, "there is no route to %s through %s", call.Route.Node, m.self.Name)
	case slices.ContainsFunc(path, func(h hop) bool { return h.Name == sender }):
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the route to %s is changing, and %s has it from %s", call.Route.Node, m.self.Name, sender)
	case call.Route.Hops+len(path) > m.cfg.Limits.Hops:
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the route to %s has grown past %d links (limits.hops)", call.Route.Node, m.cfg.Limits.Hops)
	}
	return nil
}

// whenLive returns the handler of a route that is not live. It needs m.mu.
func (m *Mesh) whenLive(in *installed) tool.Handler {
	trusted, private := in.trusted, in.from.private
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		return m.callWhenLive(ctx, call, trusted, private)
	}
}

// callWhenLive holds a call until its node has a live route, by whichever neighbour. A call that was
// made for a trusted or a private route may hold secrets, so on any other the dispatcher must judge it again.
func (m *Mesh) callWhenLive(ctx context.Context, call *tool.Call, trusted, private bool) (tool.Result, error) {
	name := call.Route.Node
	waiting, cancel := context.WithTimeout(ctx, m.cfg.ResumeWindow)
	defer cancel()
	var send tool.Handler
	var failure error
	m.await(waiting, func() bool {
		in := m.installed[name]
		switch {
		case in == nil:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s has left the mesh", name)
		case in.gone != nil:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s", message(in.gone.lost))
		case in.live && trusted && !in.trusted:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "the route to %s is no longer trusted", name)
		case in.live && private && !in.from.private:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "the route to %s is no longer private", name)
		case in.live:
			send = m.along(in.choice)
		default:
			failure = tool.Errorf(tool.Unavailable, tool.NotRun, "%s", m.outage(in.choice))
			return false
		}
		return true
	})
	if send != nil {
		return send(ctx, call)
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
	switch n := m.neighbours[c.from.Name]; {
	case n.live:
		return "a link between " + n.Name + " and " + c.origin().Name + " is down"
	case n.lastErr == nil: // one link replaced another
		return n.Name + " is linked again, but has announced nothing yet"
	default:
		return "the link to " + n.Name + " is down: " + message(n.lastErr)
	}
}
