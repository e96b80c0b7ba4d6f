package dispatch

import (
	"context"

	"github.com/meshlite/meshlite/tool"
)

// ServeForReplica has handler serve a call that a replica has already authorized, counted and
// resolved to its source of the name call.Route.Source. That replica also records the call.
// Here it only gets its deadline, passes its depth and principal on to nested calls, and holds up a drain or
// the retirement of the local source of that name.
//
// The call takes no slot of the source. It holds one on the replica, and two replicas that
// waited for each other's slots would deadlock.
func (d *Dispatcher) ServeForReplica(ctx context.Context, call *tool.Call, handler tool.Handler) (tool.Result, error) {
	active := newActiveCall(ctx)
	active.detached = call.Route.Detached
	d.setPrincipal(active, &call.Caller, nil)
	active.depth = call.Route.Depth
	active.holdsStateLock = call.Route.Locked
	if call.Trace != (tool.Trace{}) {
		active.trace = new(call.Trace)
	}
	if !d.activeCalls.add(active, false) {
		return tool.Result{}, d.localError(tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping"), "")
	}
	defer d.activeCalls.remove(active)
	defer active.cancel(context.Canceled, nil)

	result, err := d.serveOnLocalSource(active, call, handler)
	if err != nil {
		return tool.Result{}, d.errorForCaller(active, err)
	}
	return result, nil
}

func (d *Dispatcher) serveOnLocalSource(active *activeCall, call *tool.Call, handler tool.Handler) (result tool.Result, err error) {
	defer d.recoverPanic(&err)
	source := d.snapshot().sources[sourceKey{d.cfg.Node, call.Route.Source}]
	if source == nil {
		return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "this node has no source named %.130q", call.Route.Source)
	}
	active.lastSource = source
	source.calls.Add(1)
	defer source.calls.Add(-1)
	if source.retired.Load() {
		return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "the source was removed or replaced")
	}
	if err := source.enter(active); err != nil {
		return tool.Result{}, err
	}
	call.Route.Node = d.cfg.Node
	active.setTimeout(withinCallersTimeout(max(call.Timeout, d.cfg.Limits.CallTimeout), call))
	return handler(active, call)
}
