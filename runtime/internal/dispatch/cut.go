package dispatch

// This file applies maxResult. Only the node where a call entered cuts its result, and only on the
// way to the caller, so tasks, keyed calls and peers have the whole.

import (
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/tool"
)

// maxResult returns the size past which the source's results are cut, or 0. A peer chose its own.
func (s *sourceSnapshot) maxResult() tool.Size {
	if s.Settings.MaxResult <= 0 {
		return 0
	}
	return max(s.Settings.MaxResult, results.MinSize)
}

// mayFeedModel reports whether a call is one of a client, which may put the result before a model.
// Code gets the whole of a result, since it can work with that and would fail on a part.
func mayFeedModel(active *activeCall, call *tool.Call) bool {
	isProgram := call.Caller.Identity == tool.Program && call.Caller.Client == ""
	isCode := isProgram || active.depth > 0 || call.Caller.Identity.Kind() == "plugin"
	return !isCode && !active.forTask && enteredHere(call)
}

// cutResult returns a tool's result as its caller gets it.
func (d *Dispatcher) cutResult(active *activeCall, call *tool.Call, result tool.Result) tool.Result {
	limit := active.target.first().maxResult()
	if limit == 0 || call.Method != tool.CallTool || result.Type != tool.Final || !mayFeedModel(active, call) {
		return result
	}
	result.JSON = d.cut(active, &call.Caller, active.target.address, result.JSON, limit)
	return result
}

// serveTaskMethod serves a method of the task manager's, and cuts the result that a task has.
func (d *Dispatcher) serveTaskMethod(active *activeCall, call *tool.Call) (tool.Result, error) {
	served := *call
	task, err := d.cfg.Tasks.ServeTaskMethod(active, &served)
	if err != nil || tool.Size(len(task.JSON)) <= results.MinSize || !mayFeedModel(active, call) {
		return task, err
	}
	address := served.Route.Address
	// The tool may by now be held, or its source starting.
	snap := d.snapshot()
	q := query{itemKey: itemKey{tool.Tools, address}}
	target, found := snap.lookupOrPresume(q, snap.local)
	if !found {
		target, found = snap.lookupOrPresume(q, snap.remote)
	}
	if !found || target.first().maxResult() == 0 {
		return task, nil
	}
	if result := rawjson.Get(task.JSON, "result"); result != nil {
		task.JSON = rawjson.Set(task.JSON, "result", d.cut(active, &call.Caller, address, result, target.first().maxResult()))
	}
	return task, nil
}

// cut returns a result within limit. It cuts one even if the whole cannot be kept, since the tool has run.
func (d *Dispatcher) cut(ctx context.Context, caller *tool.Caller, address string, result json.RawMessage, limit tool.Size) json.RawMessage {
	if tool.Size(len(result)) <= limit {
		return result
	}
	if _, err := rawjson.Result(result, d.cfg.Limits.Nesting); err != nil {
		return result // The front refuses it.
	}
	link, err := d.cfg.Results.Keep(ctx, caller, address, result, limit)
	if err != nil {
		d.cfg.Log.Warn("a result was cut, and the whole could not be kept", "address", address, "bytes", len(result), "error", err)
	}
	return results.Cut(result, limit, link)
}

// readKeptResult serves the read of a part of a result that was cut.
func (d *Dispatcher) readKeptResult(active *activeCall, call *tool.Call) (tool.Result, error) {
	active.setTimeout(withinCallersTimeout(d.cfg.Limits.CallTimeout, call))
	mayUse := func(address string) bool { return d.Allows(&call.Caller, address) }
	part, found, err := d.cfg.Results.Read(active, &call.Caller, call.Name, mayUse)
	if err == nil && !found {
		failure := active.query.notFound()
		failure.Message += ": the whole of a result is kept only for a while, and for its own caller"
		return tool.Result{}, failure
	}
	return tool.Result{JSON: part}, err
}

// ClientJSON is [Listing.JSON] for an MCP client's list. A tool whose results may be cut has no
// outputSchema there, since a client then demands structured content that fits the schema.
func (l *Listing) ClientJSON() json.RawMessage {
	if l.kind != tool.Tools || l.members[0].maxResult() == 0 {
		return l.JSON()
	}
	l.withoutSchemaOnce.Do(func() { l.withoutSchema = rawjson.Delete(l.JSON(), "outputSchema") })
	return l.withoutSchema
}
