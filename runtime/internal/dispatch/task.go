package dispatch

// This file has what the dispatcher offers to tasks and runs, which call on behalf of others.

import (
	"context"
	"errors"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

// TasksExtension is the MCP extension by which a client says that it accepts tasks.
const TasksExtension = "io.modelcontextprotocol/tasks"

// A Destination is where a call goes.
type Destination struct {
	// Peer is the node that serves the call, or "" for this one.
	Peer string
	// Durable says that the tool is served as a run, and StartsRun that a source of this node does that.
	Durable, StartsRun bool
}

// A BeforeSend is called just before a source gets a call, when all waiting is over. It may change
// the source's copy of the call. If it returns an error, the source does not get it.
type BeforeSend func(call *tool.Call, to Destination) error

// CallForTask is Call on behalf of a task: its work, or a request to the source that has it.
// The caller's access is checked again. The call is not rate-limited, confirmed or made
// a task, since that happened when the task was made. beforeSend may be nil.
func (d *Dispatcher) CallForTask(ctx context.Context, call *tool.Call, beforeSend BeforeSend) (tool.Result, error) {
	active := newActiveCall(ctx)
	active.forTask = true
	active.beforeSend = beforeSend
	return d.execute(active, call)
}

// CallForStep is Call for a step of a run. beforeSend is not called for a keyed call.
func (d *Dispatcher) CallForStep(ctx context.Context, call *tool.Call, beforeSend BeforeSend) (tool.Result, error) {
	active := newActiveCall(ctx)
	active.beforeSend = beforeSend
	return d.dispatch(active, call)
}

// Locate returns where a call of a tool would go now. Of a pool, it gives the first member.
func (d *Dispatcher) Locate(name string) (to Destination, address string, found bool) {
	target, found := d.foresee(query{itemKey: itemKey{tool.Tools, name}})
	if !found || target.first().gone {
		return Destination{}, "", false
	}
	return target.first().destination(target.name), target.address, true
}

func (s *sourceSnapshot) destination(name string) Destination {
	to := Destination{Durable: s.marks(name).Durable}
	to.StartsRun = to.Durable && s.local.StartsRuns
	if s.remote {
		to.Peer = s.Node
	}
	return to
}

// askPeerForRun makes a task's call of a peer's durable tool accept the handle of a run. Otherwise
// the call would have to last as long as the run does.
func askPeerForRun(source *sourceSnapshot, call *tool.Call) {
	if source.remote && call.Route.Hops == 0 && source.marks(call.Name).Durable {
		call.Caller.Capabilities = WithTasksExtension(call.Caller.Capabilities)
	}
}

// WithTasksExtension returns a client's capabilities, and that of accepting tasks.
func WithTasksExtension(capabilities []byte) []byte {
	extensions := rawjson.Get(capabilities, "extensions")
	extensions = rawjson.Set(extensions, TasksExtension, []byte("{}"))
	return rawjson.Set(capabilities, "extensions", extensions)
}

// RecordRun reports the end of a run to the observer, as that of one call. It fills in the record's
// node and status.
func (d *Dispatcher) RecordRun(record Record, result tool.Result, err error) {
	record.Node = d.cfg.Node
	record.Method = tool.CallTool
	record.Attempts = 1
	record.setOutcome(result, err)
	if d.cfg.Observe != nil {
		d.cfg.Observe(record)
	}
}

// runEndedMessage tells [RunEnded] from other cancellations, on this node and across links.
const runEndedMessage = "the run that made this call has ended"

// RunEnded returns the cause with which a run cancels its steps. It is the only cancellation that
// stops a keyed call, since nobody will come back for that call's result.
func RunEnded() error { return tool.Errorf(tool.Cancelled, tool.Unknown, runEndedMessage) }

func isRunEnded(cause error) bool {
	failure, ok := errors.AsType[*tool.Error](cause)
	return ok && failure.Message == runEndedMessage
}
