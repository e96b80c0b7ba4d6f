package dispatch

import (
	"cmp"
	"context"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/tool"
)

// Call serves one round of a call, and changes *call on the way. It keeps no pointer to it:
// sources, middleware and the task manager get copies, so the caller may have the call on its
// stack, or use it again.
//
// The error is a *tool.Error that says where it happened, or the tool's own *tool.RPCError.
func (d *Dispatcher) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return d.dispatch(newActiveCall(ctx), call)
}

// CallOwned is [Dispatcher.Call] for a caller that has no more use for *call. Its memory then holds
// the source's copy, which would otherwise be a fifth of all that a peer's call allocates.
func (d *Dispatcher) CallOwned(ctx context.Context, call *tool.Call) (tool.Result, error) {
	active := newActiveCall(ctx)
	active.spareCall = call
	working := *call
	return d.dispatch(active, &working)
}

// dispatch chooses how a call is executed. A subscription or a keyed call does not simply live
// as long as its caller waits, so each makes active calls of its own.
func (d *Dispatcher) dispatch(active *activeCall, call *tool.Call) (tool.Result, error) {
	switch {
	case call.Method == tool.Subscribe:
		return d.subscribe(active.parent, call)
	case call.IdempotencyKey != "":
		return d.executeKeyed(active.parent, *call)
	default:
		return d.execute(active, call)
	}
}

// execute counts a call as active while it is served, and then records how it ended.
func (d *Dispatcher) execute(active *activeCall, call *tool.Call) (result tool.Result, err error) {
	active.subscription = call.Method == tool.Subscribe
	active.detached = call.Route.Detached
	if d.scope != nil {
		active.scope = d.scope
		call.Caller.Tenant = d.scope.tenant
	}
	outer := activeCallFrom(active.parent)
	nested := outer != nil
	if nested {
		inheritFromOuterCall(outer, call)
	}
	d.setPrincipal(active, &call.Caller, outer)
	var record Record
	record.begin(active, call)
	span := d.startSpan(active, call)
	active.depth = call.Route.Depth
	active.holdsStateLock = call.Route.Locked
	if call.Trace != (tool.Trace{}) {
		active.trace = new(call.Trace)
	}

	accepted := !d.scope.refuses(nested) && d.activeCalls.add(active, nested)
	if accepted {
		defer d.activeCalls.remove(active)
		result, err = d.resolveAndServe(active, call)
	} else {
		err = tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
	}
	if err != nil {
		result = tool.Result{}
		err = d.errorForCaller(active, err)
	}
	active.cancel(context.Canceled, nil)
	d.finishRecord(active, &record, span, result, err)
	return result, err
}

// inheritFromOuterCall passes a call's depth, lock flag and trace context on to one that is nested
// in it, as when one tool calls another.
func inheritFromOuterCall(outer *activeCall, call *tool.Call) {
	call.Route.Depth = max(call.Route.Depth, outer.depth+1)
	call.Route.Locked = call.Route.Locked || outer.holdsStateLock
	if outer.trace != nil {
		call.Trace = cmp.Or(call.Trace, *outer.trace)
	}
}

// resolveAndServe looks a call up, checks the caller's access, sets the deadline, and serves it.
func (d *Dispatcher) resolveAndServe(active *activeCall, call *tool.Call) (result tool.Result, err error) {
	defer d.recoverPanic(&err)
	if err := d.checkLimits(call); err != nil {
		return tool.Result{}, err
	}
	active.query, err = newQuery(call)
	if err != nil {
		return tool.Result{}, err
	}
	if active.query.taskMethod && !active.forTask && d.managesTasksFor(call) {
		active.setTimeout(withinCallersTimeout(d.cfg.Limits.CallTimeout, call))
		return d.serveTaskMethod(active, call)
	}
	if call.Method == tool.ReadResource && call.Route.Source == "" && results.IsURI(call.Name) {
		return d.readKeptResult(active, call)
	}

	target, err := d.resolve(active, call)
	if err != nil {
		return tool.Result{}, err
	}
	verdict := d.checkAccess(active, call, &target)
	active.denied = verdict == access.Deny
	if active.denied {
		// A caller must not learn of what it may not use.
		active.recordAs(target.address)
		return tool.Result{}, active.query.notFound()
	}
	active.target = target
	call.Name = target.name
	call.Route.Address = target.address
	if !active.subscription {
		active.setTimeout(target.first().timeout(call, &d.cfg.Limits))
	}
	needsConfirmation := verdict == access.Confirm
	result, err = d.serveRound(active, call, needsConfirmation)
	if err == nil {
		result = d.cutResult(active, call, result)
	}
	return result, err
}

func (d *Dispatcher) checkLimits(call *tool.Call) error {
	limits := &d.cfg.Limits
	size := tool.Size(requestSize(call))
	switch {
	case size > limits.Message:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the request has %d bytes, and the limit is %s (limits.message)", size, limits.Message)
	case call.Route.Depth > limits.Depth:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "calls are nested more than %d deep (limits.depth)", limits.Depth)
	case call.Route.Hops > limits.Hops:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the call has crossed more than %d links (limits.hops)", limits.Hops)
	}
	return nil
}

func requestSize(call *tool.Call) int {
	return len(call.Arguments) + len(call.Meta) + len(call.Rest) + len(call.InputResponses) + len(call.RequestState)
}

// checkAccess decides whether the caller may use the target, and whether the user must confirm.
// It leaves the target with the members that may serve the caller.
func (d *Dispatcher) checkAccess(active *activeCall, call *tool.Call, target *target) access.Verdict {
	if active.query.taskMethod && active.forTask {
		// No rule can match a task's id. The task manager has checked the address of the task's tool.
		return access.Allow
	}
	if allowed := d.keepAllowedMembers(&call.Caller, active.query.kind, target); !allowed {
		return access.Deny
	}
	verdict := d.rules.Check(&call.Caller, target.address, target.first().remote)
	if verdict != access.Confirm {
		return verdict
	}
	confirmedEarlier := active.forTask
	runsNothing := active.query.taskMethod || call.Method == tool.Complete || call.Method == tool.Subscribe
	if confirmedEarlier || runsNothing {
		return access.Allow
	}
	return access.Confirm
}

// managesTasksFor reports whether this node handles the call's task or idempotency key. The
// node where a call enters does, and so does the one that it is addressed to. A relay does not.
func (d *Dispatcher) managesTasksFor(call *tool.Call) bool {
	if d.cfg.Tasks == nil {
		return false
	}
	return call.Route.Hops == 0 || call.Route.Node == d.cfg.Node
}

// rateLimitAndDivert counts an authorized and confirmed call against its caller's rate limits. It then hands
// a keyed call or a possible task to the task manager, and delivers any other.
func (d *Dispatcher) rateLimitAndDivert(active *activeCall, call *tool.Call) (tool.Result, error) {
	if active.forTask {
		return d.deliverWithMiddleware(active, call)
	}
	if err := d.countCall(active, &call.Caller); err != nil {
		return tool.Result{}, err
	}
	if call.Method != tool.CallTool || !d.managesTasksFor(call) {
		return d.deliverWithMiddleware(active, call)
	}

	// A detached call from a peer is the work of a task that the peer has made already.
	askedForTask := call.Route.Detached && call.Route.Hops == 0
	source := active.target.first()
	source.scopeKeyToPrincipal(call)
	var target TaskTarget
	if !call.Route.Detached && d.decidesTaskMode(source, call) {
		target.Mode = source.taskMode(call.Name)
	}
	if askedForTask || source.local.StartsRuns {
		target.Durable = source.marks(call.Name).Durable
		target.StartsRun = target.Durable && source.local.StartsRuns
	}
	if target != (TaskTarget{}) || askedForTask || call.IdempotencyKey != "" {
		return d.cfg.Tasks.ServeTaskOrKeyed(active, new(*call), target, d.deliverAndAdoptTask)
	}
	return d.deliverAndAdoptTask(active, call)
}

// deliverAndAdoptTask delivers a call. If the source answers with a task of its own, the caller
// gets an id from the task manager instead, by which later requests find that source.
func (d *Dispatcher) deliverAndAdoptTask(ctx context.Context, call *tool.Call) (tool.Result, error) {
	result, err := d.deliverWithMiddleware(ctx, call)
	if err != nil || result.Type != tool.Task || activeCallFrom(ctx).startedRun {
		return result, err
	}
	route := tool.Route{Address: call.Route.Address}
	if source := activeCallFrom(ctx).lastSource; source != nil {
		route.Node = source.Node
		route.Source = source.Source
	}
	return d.cfg.Tasks.AdoptTask(ctx, &tool.Call{Caller: call.Caller, Route: route}, result)
}

// deliverWithMiddleware calls deliver through the middleware, if there is any.
func (d *Dispatcher) deliverWithMiddleware(ctx context.Context, call *tool.Call) (tool.Result, error) {
	// A call of a shared source meets the middleware at the host.
	if len(d.cfg.Middleware) == 0 || activeCallFrom(ctx).target.first().isShared() {
		return d.deliver(ctx, call)
	}
	copied := *call
	result, err := d.middleware(ctx, &copied)
	call.Route.Node = copied.Route.Node
	call.Route.Source = copied.Route.Source
	return result, err
}
