package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// A query is what a call asks for, before it is looked up.
type query struct {
	itemKey
	// exact is set if the call names its source, as one from a peer does. The name is then the
	// source's own, rather than an address or the name that MCP clients see.
	exact sourceKey
	// taskMethod marks tasks/get, tasks/update and tasks/cancel, whose name is a task's id.
	taskMethod bool
}

func newQuery(call *tool.Call) (query, error) {
	q := query{
		itemKey:    itemKey{tool.Tools, call.Name},
		exact:      sourceKey{call.Route.Node, call.Route.Source},
		taskMethod: call.Method.OnTask(),
	}
	switch {
	case call.Method == tool.CallTool || q.taskMethod:
		// The kind is set already.
	case call.Method == tool.GetPrompt:
		q.kind = tool.Prompts
	case call.Method == tool.ReadResource || call.Method == tool.Subscribe:
		q.kind = tool.Resources
	case call.Method == tool.Complete && (call.Ref == tool.Prompts || call.Ref == tool.Templates):
		q.kind = call.Ref
	default:
		return q, tool.Errorf(tool.Invalid, tool.NotRun, "%.100q is not a call that a source can serve", call.Method)
	}
	return q, nil
}

// notFound returns the error for a query that leads nowhere, or that its caller may not use.
func (q query) notFound() *tool.Error {
	if q.taskMethod {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the source that has the task, %q on %q, is out of reach", q.exact.source, q.exact.node)
	}
	return tool.Errorf(tool.NotFound, tool.NotRun, "unknown %s %.200q", kindNouns[q.kind], q.name)
}

// maxChoicesShown bounds the names in the error for an ambiguous query.
const maxChoicesShown = 5

// ambiguous returns the error for a query that several sources could serve. The choices are the
// names that say which is meant, of those that the caller may use.
func (q query) ambiguous(choices []string) *tool.Error {
	if len(choices) == 0 {
		return q.notFound()
	}
	shown := choices[:min(len(choices), maxChoicesShown)]
	return tool.Errorf(tool.NotFound, tool.NotRun, "more than one source could serve the %s %.200q, so use one of %.400q", kindNouns[q.kind], q.name, shown)
}

// A target is what a query leads to: an item, and the sources that can serve it.
type target struct {
	address string // what access rules match
	name    string // the source's own name for the item
	alias   string // what the caller's URI has in front of name; see aliasPrefix
	pooled  bool

	// The sources are members or, if that is nil, single. Being an array, single
	// can be returned as a slice without an allocation.
	single  [1]*sourceSnapshot
	members []*sourceSnapshot
}

func (t *target) candidates() []*sourceSnapshot {
	if t.members != nil {
		return t.members
	}
	return t.single[:]
}

// first returns the source whose settings stand for the whole target. It is nil for a zero target.
func (t *target) first() *sourceSnapshot { return t.candidates()[0] }

// resolve returns the target of a call. If there is none, it waits for the sources that are
// starting and could be meant, and looks again.
func (d *Dispatcher) resolve(active *activeCall, call *tool.Call) (target, error) {
	q := active.query
	snap := d.snapshot()
	if found, ok := snap.lookup(q); ok {
		return found, nil
	}

	// The call has no deadline of its own yet, since that depends on its source.
	longestWait := cmp.Or(max(call.Timeout, 0), d.cfg.Limits.TaskTimeout)
	ctx, cancel := context.WithTimeout(active, longestWait)
	defer cancel()
	if d.scope != nil {
		d.scope.catchUp(ctx)
		snap = d.snapshot()
	}
	if err := d.awaitLocalStart(ctx, snap, call, q); err != nil {
		return target{}, err
	}
	if err := d.prepareCallerLists(ctx, active, call); err != nil {
		return target{}, err
	}
	if _, ok := d.snapshot().lookup(q); !ok && call.Route.Hops == 0 {
		d.cfg.AwaitRemote(ctx)
		if err := d.awaitRemoteStart(ctx, call, q, active.start); err != nil {
			return target{}, err
		}
	}

	snap = d.snapshot()
	if found, ok := snap.lookup(q); ok {
		return found, nil
	}
	// The caller is copied, since a pointer into the call would move every call to the heap.
	found, err := d.resolveUnlisted(snap, active, new(call.Caller))
	if err == nil {
		return found, nil
	}
	if ctx.Err() != nil {
		// The name might have appeared with more time, so it is not reported as unknown.
		return target{}, tool.Interrupted(ctx, tool.NotRun)
	}
	if d.scope != nil {
		d.scope.recordDenialAtHost(active, call)
	}
	return target{}, cmp.Or(d.absentNodeError(snap, call, q), d.disabledSourceError(snap, call, q), d.heldToolError(snap, call, q), err)
}

// disabledSourceError returns the error for a query that seems to name a disabled source, and that
// its caller would be allowed. Otherwise it returns nil.
func (d *Dispatcher) disabledSourceError(snap *snapshot, call *tool.Call, q query) error {
	if q.taskMethod || isURIKind(q.kind) {
		return nil
	}
	for _, source := range snap.local {
		if !source.Settings.Disabled {
			continue
		}
		name, named := source.namedLocallyBy(q)
		if named && d.rules.Check(&call.Caller, itemAddress("", source.Source, q.kind, name), source.remote) != access.Deny {
			failure := q.notFound()
			failure.Message += fmt.Sprintf(": the source %q is disabled", source.Source)
			return failure
		}
	}
	return nil
}

// resolveUnlisted returns the target of a query that no listing has, which depends on its caller.
func (d *Dispatcher) resolveUnlisted(snap *snapshot, active *activeCall, caller *tool.Caller) (target, error) {
	q := active.query
	switch {
	case q.exact.source != "" || q.taskMethod:
		return target{}, q.notFound()
	case q.kind == tool.Resources:
		return d.resolveByClaim(snap.names(), q, caller)
	case q.kind == tool.Tools:
		return d.resolveOwnName(snap.names(), active, caller)
	default:
		return target{}, q.notFound()
	}
}

// lookup returns the target of a query, without waiting.
func (s *snapshot) lookup(q query) (target, bool) {
	if q.exact.source != "" {
		return s.lookupExact(q)
	}
	if q.name == access.ScriptAddress && q.kind == tool.Tools && s.scripts != nil {
		return s.scriptTarget(), true
	}
	names := s.names()
	if listing := names.find(q.itemKey); listing != nil {
		return listing.target(), true
	}
	if q.kind == tool.Resources {
		return s.lookupUnlisted(q.name)
	}
	// The table leaves the node out of local and pooled addresses, but node/source/name
	// still reaches a local source, or one member of a pool.
	if parts := strings.SplitN(q.name, "/", 3); len(parts) == 3 {
		node, source, name := parts[0], parts[1], parts[2]
		return s.lookupExact(query{itemKey: itemKey{q.kind, name}, exact: sourceKey{node, source}})
	}
	return target{}, false
}

// lookupOrPresume is lookup for whoever needs only the settings of a tool's source. If the tool is not
// listed, it is presumed to be that of the source among others which the query names. No call may be sent by it.
func (s *snapshot) lookupOrPresume(q query, others []*sourceSnapshot) (target, bool) {
	if found, ok := s.lookup(q); ok || q.kind != tool.Tools {
		return found, ok
	}
	for _, source := range others {
		node := s.addressNode(source)
		name, named := source.namedBy(q, tool.Address(node, source.Source, ""), source.namePrefix(node))
		if named {
			return target{address: tool.Address(node, source.Source, name), name: name, single: [1]*sourceSnapshot{source}}, true
		}
	}
	return target{}, false
}

// lookupExact is lookup for a query that names its source. It does not need the name table.
func (s *snapshot) lookupExact(q query) (target, bool) {
	source := s.sources[q.exact]
	if source == nil || source.Catalogue == nil {
		return target{}, false
	}
	found := target{name: q.name, single: [1]*sourceSnapshot{source}}
	localAddress, listed := source.index().addresses[q.itemKey]
	node := s.addressNode(source)
	if listed && node == "" {
		found.address = localAddress // saves building the string
	} else {
		found.address = itemAddress(node, source.Source, q.kind, q.name)
	}
	if listed || q.taskMethod {
		return found, true
	}
	// A source may serve URIs that it does not list.
	return found, q.kind == tool.Resources && !hasDotDotSegment(q.name)
}

func (l *Listing) target() target {
	found := target{address: l.Address, name: l.item.Name, pooled: l.pooled, members: l.members}
	if l.kind == tool.Resources {
		found.alias = l.alias()
	}
	return found
}
