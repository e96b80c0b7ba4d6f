package dispatch

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// A request is what a call asks for, before it is looked up.
type request struct {
	itemKey
	exact  sourceKey // set if the call names its source
	onTask bool
}

func newRequest(call *tool.Call) (request, error) {
	r := request{itemKey{tool.Tools, call.Name}, sourceKey{call.Route.Node, call.Route.Source}, call.Method.OnTask()}
	switch {
	case call.Method == tool.CallTool || r.onTask:
	case call.Method == tool.GetPrompt:
		r.kind = tool.Prompts
	case call.Method == tool.ReadResource || call.Method == tool.Subscribe:
		r.kind = tool.Resources
	case call.Method == tool.Complete && (call.Ref == tool.Prompts || call.Ref == tool.Templates):
		r.kind = call.Ref
	default:
		return r, tool.Errorf(tool.Invalid, tool.NotRun, "%.100q is not a call that a source can serve", call.Method)
	}
	return r, nil
}

// A target is what a request leads to.
type target struct {
	address string
	name    string // the source's own
	alias   string // what the caller's URI has in front of name
	pooled  bool
	// A target has either one source, or a pool's members.
	one     [1]*mount
	members []*mount
}

func (t *target) candidates() []*mount {
	if t.members != nil {
		return t.members
	}
	return t.one[:]
}

func (t *target) first() *mount { return t.candidates()[0] }

// resolve looks a request up, and waits for a source that has yet to say what it offers.
func (d *Dispatcher) resolve(f *flight, call *tool.Call) (target, error) {
	s, r := d.snapshot(), f.request
	if t, ok := s.lookup(r); ok {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(f, cmp.Or(max(call.Timeout, 0), d.cfg.Limits.TaskTimeout))
	defer cancel()
	if m, name := s.expected(r); m != nil && d.rules.Check(&call.Caller, tool.Address("", m.Source, name), false) != access.Deny {
		ctx, cancel := context.WithTimeout(ctx, m.timeout(call, &d.cfg.Limits))
		defer cancel()
		if err := d.await(ctx, m.backend); err != nil {
			return target{}, err
		}
	} else if slices.ContainsFunc(s.unpublished, func(m *mount) bool { return m.part() == "" || r.kind >= tool.Resources }) {
		d.AwaitSources(ctx)
	}
	if _, found := d.snapshot().lookup(r); !found && call.Route.Hops == 0 {
		d.cfg.AwaitRemote(ctx)
		if err := d.awaitRemoteStart(ctx, call, r); err != nil {
			return target{}, err
		}
	}
	s = d.snapshot()
	if t, ok := s.lookup(r); ok {
		return t, nil
	}
	if t, ok := s.names().guessResource(r, func(l *Listing) bool { return d.shows(&call.Caller, l) }); ok {
		return t, nil
	}
	if ctx.Err() != nil { // the name may yet have appeared
		return target{}, tool.Interrupted(ctx, tool.NotRun)
	}
	return target{}, r.notFound()
}

func (r request) notFound() *tool.Error {
	if r.onTask {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the source that has the task, %q on %q, is out of reach", r.exact.source, r.exact.node)
	}
	return tool.Errorf(tool.NotFound, tool.NotRun, "unknown %s %.200q", nouns[r.kind], r.name)
}

func (s *snapshot) lookup(r request) (target, bool) {
	if r.exact.source != "" {
		return s.lookupExact(r)
	}
	names := s.names()
	if l := names.find(r.itemKey); l != nil {
		return l.target(), true
	}
	if r.kind == tool.Resources {
		return names.lookupURI(r.name)
	}
	// A pool's member can be called by itself, and a local tool with this node's name in front.
	if parts := strings.SplitN(r.name, "/", 3); len(parts) == 3 {
		return s.lookupExact(request{itemKey: itemKey{r.kind, parts[2]}, exact: sourceKey{parts[0], parts[1]}})
	}
	return target{}, false
}

func (s *snapshot) lookupExact(r request) (target, bool) {
	m := s.mounts[r.exact]
	if m == nil || m.Catalogue == nil {
		return target{}, false
	}
	t := target{name: r.name, one: [1]*mount{m}}
	listed, ok := m.contents().addresses[r.itemKey]
	if node := s.addressNode(m); ok && node == "" {
		t.address = listed
	} else {
		t.address = address(node, m.Source, r.kind, r.name)
	}
	return t, ok || r.onTask || r.kind == tool.Resources && !climbs(r.name)
}

func (l *Listing) target() target {
	t := target{address: l.Address, name: l.item.Name, pooled: l.pooled, members: l.members}
	if l.kind == tool.Resources {
		t.alias = strings.TrimSuffix(l.Name, l.item.Name)
	}
	return t
}

// expected returns the unpublished source that a request seems to be for, and the rest of
// the name. This only decides what to wait for: the table still does the routing.
func (s *snapshot) expected(r request) (*mount, string) {
	for _, m := range s.unpublished {
		if name, named := m.namedBy(r, m.Source+"/", joinName(cmp.Or(m.part(), m.Source))+"__"); named {
			return m, name
		}
	}
	return nil, ""
}

// Allows reports whether caller may use an address.
func (d *Dispatcher) Allows(caller *tool.Caller, address string) bool {
	return d.rules.Check(caller, address, strings.Count(address, "/") > 1) != access.Deny
}
