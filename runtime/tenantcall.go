package runtime

// This file has the methods of a Tenant that are those of its node.

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"slices"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// inTenant calls use with the tenant's node, which it loads if need be.
func inTenant[T any](ctx context.Context, t *Tenant, use func(*Node) (T, error)) (result T, err error) {
	l, err := t.host.useTenant(ctx, t.name)
	if err != nil {
		return result, err
	}
	defer l.release()
	return use(l.node)
}

// do is inTenant for what has no result.
func (t *Tenant) do(ctx context.Context, use func(*Node) error) error {
	_, err := inTenant(ctx, t, func(n *Node) (struct{}, error) { return struct{}{}, use(n) })
	return err
}

// confine undoes what would make a call seem to come from anywhere but the tenant's own program.
func confine(call *tool.Call) {
	call.Route = tool.Route{}
	call.Caller.Tenant = ""
	call.Caller.OnBehalfOf = nil
	call.Caller.Dir = ""
}

func confined(options []CallOption) []CallOption {
	if len(options) == 0 {
		return nil
	}
	return append(slices.Clip(options), confine)
}

// Call is [Node.Call] for the tenant's own tools, and those that are shared with it.
//
// Here and in the other methods, [As] names one of the tenant's own identities, to which the
// tenant's rules apply. The host sees every call as from "tenant:NAME", whatever the options.
func (t *Tenant) Call(ctx context.Context, name string, args any, options ...CallOption) (tool.Result, error) {
	return inTenant(ctx, t, func(n *Node) (tool.Result, error) { return n.Call(ctx, name, args, confined(options)...) })
}

// Do is [Node.Do], by which a tenant gets a prompt, or reads or subscribes to a resource.
func (t *Tenant) Do(ctx context.Context, call tool.Call) (tool.Result, error) {
	confine(&call)
	return inTenant(ctx, t, func(n *Node) (tool.Result, error) { return n.Do(ctx, call) })
}

// Tools is [Node.Tools]. It lists the tenant's own tools, and then the shared ones.
func (t *Tenant) Tools(ctx context.Context, options ...CallOption) ([]Tool, error) {
	return inTenant(ctx, t, func(n *Node) ([]Tool, error) { return n.Tools(ctx, confined(options)...), nil })
}

// List is [Node.List].
func (t *Tenant) List(ctx context.Context, kind tool.Kind, options ...CallOption) ([]tool.Item, error) {
	return inTenant(ctx, t, func(n *Node) ([]tool.Item, error) { return n.List(ctx, kind, confined(options)...), nil })
}

// Search is [Node.Search].
func (t *Tenant) Search(ctx context.Context, query string, limit int, options ...CallOption) ([]Tool, error) {
	return inTenant(ctx, t, func(n *Node) ([]Tool, error) { return n.Search(ctx, query, limit, confined(options)...), nil })
}

// Changed returns a channel that is closed at the next change of the tenant's plugins or rules, or
// of what is shared with it. It is closed too when the tenant is erased or the node closes.
// The tenant stays in memory until then, or until ctx ends, after which the channel means nothing.
func (t *Tenant) Changed(ctx context.Context) (<-chan struct{}, error) {
	l, err := t.host.useTenant(ctx, t.name)
	if err != nil {
		return nil, err
	}
	l.node.dispatch.AwaitSources(ctx) // The start of a plugin that was only loaded is no change.
	changed := l.node.Changed()
	go func() {
		defer l.release()
		select {
		case <-changed:
		case <-l.stopped:
		case <-ctx.Done():
		}
	}()
	return changed, nil
}

// Status is [Node.Status] for the tenant's calls, tasks, sources and schedules on this node.
// Its Name is the tenant's, and it has nothing on the host's stores and memory.
func (t *Tenant) Status(ctx context.Context) (Status, error) {
	return inTenant(ctx, t, func(n *Node) (Status, error) {
		n.dispatch.AwaitSources(ctx)
		status := n.Status()
		status.Name = t.name
		status.Started = n.tenant.record.Created
		status.Buffered = 0
		return status, nil
	})
}

// Restart is [Node.Restart] for one of the tenant's plugins, on this node.
func (t *Tenant) Restart(ctx context.Context, name string) error {
	return t.do(ctx, func(n *Node) error { return n.Restart(ctx, name) })
}

// StartTask is [Node.StartTask].
func (t *Tenant) StartTask(ctx context.Context, name string, args any, options ...CallOption) (Task, error) {
	return inTenant(ctx, t, func(n *Node) (Task, error) { return n.StartTask(ctx, name, args, confined(options)...) })
}

// Task is [Node.Task].
func (t *Tenant) Task(ctx context.Context, id string, options ...CallOption) (Task, error) {
	return inTenant(ctx, t, func(n *Node) (Task, error) { return n.Task(ctx, id, confined(options)...) })
}

// Tasks is [Node.Tasks].
func (t *Tenant) Tasks(ctx context.Context, options ...CallOption) ([]Task, error) {
	return t.FindTasks(ctx, TaskFilter{}, options...)
}

// FindTasks is [Node.FindTasks].
func (t *Tenant) FindTasks(ctx context.Context, filter TaskFilter, options ...CallOption) ([]Task, error) {
	return inTenant(ctx, t, func(n *Node) ([]Task, error) { return n.FindTasks(ctx, filter, confined(options)...) })
}

// WaitTask is [Node.WaitTask].
func (t *Tenant) WaitTask(ctx context.Context, id string, options ...CallOption) (Task, error) {
	return inTenant(ctx, t, func(n *Node) (Task, error) { return n.WaitTask(ctx, id, confined(options)...) })
}

// TaskSteps is [Node.TaskSteps].
func (t *Tenant) TaskSteps(ctx context.Context, id string, options ...CallOption) ([]Step, error) {
	return inTenant(ctx, t, func(n *Node) ([]Step, error) { return n.TaskSteps(ctx, id, confined(options)...) })
}

// AnswerTask is [Node.AnswerTask].
func (t *Tenant) AnswerTask(ctx context.Context, id string, answers map[string]json.RawMessage, options ...CallOption) error {
	return t.do(ctx, func(n *Node) error { return n.AnswerTask(ctx, id, answers, confined(options)...) })
}

// SignalTask is [Node.SignalTask].
func (t *Tenant) SignalTask(ctx context.Context, id, name string, value any, options ...CallOption) error {
	return t.do(ctx, func(n *Node) error { return n.SignalTask(ctx, id, name, value, confined(options)...) })
}

// CancelTask is [Node.CancelTask].
func (t *Tenant) CancelTask(ctx context.Context, id string, options ...CallOption) error {
	return t.do(ctx, func(n *Node) error { return n.CancelTask(ctx, id, confined(options)...) })
}

// ExportPluginState is [Node.ExportPluginState].
func (t *Tenant) ExportPluginState(ctx context.Context, name string, w io.Writer) error {
	return t.do(ctx, func(n *Node) error { return n.ExportPluginState(ctx, name, w) })
}

// ExportPluginKey is [Node.ExportPluginKey].
func (t *Tenant) ExportPluginKey(ctx context.Context, name string, key StateKey, w io.Writer) error {
	return t.do(ctx, func(n *Node) error { return n.ExportPluginKey(ctx, name, key, w) })
}

// ErasePluginState is [Node.ErasePluginState]. It empties the caches of all the tenant's plugins.
func (t *Tenant) ErasePluginState(ctx context.Context, name string) error {
	return t.do(ctx, func(n *Node) error { return n.ErasePluginState(ctx, name) })
}

// ErasePluginKey is [Node.ErasePluginKey]. It empties the caches of all the tenant's plugins.
func (t *Tenant) ErasePluginKey(ctx context.Context, name string, key StateKey) error {
	return t.do(ctx, func(n *Node) error { return n.ErasePluginKey(ctx, name, key) })
}

// clearCaches empties the caches of the tenant's plugins, on each replica that has it in memory.
func (l *loadedTenant) clearCaches(ctx context.Context) error {
	return l.configure(ctx, store.Batch{Put: []store.Put{{Key: tenantErasedKey}}})
}

// Calls is [Node.Calls] for the journal that this node keeps of the tenant's calls.
func (t *Tenant) Calls(ctx context.Context, filter CallFilter) ([]CallRecord, error) {
	return inTenant(ctx, t, func(n *Node) ([]CallRecord, error) { return n.Calls(ctx, filter) })
}

// FollowCalls is [Node.FollowCalls]. It also ends when the tenant is erased.
func (t *Tenant) FollowCalls(ctx context.Context, filter CallFilter) iter.Seq2[CallRecord, error] {
	return followInTenant(ctx, t, func(n *Node) iter.Seq2[CallRecord, error] { return n.FollowCalls(ctx, filter) })
}

// Events is [Node.Events] for what has happened within the tenant, on this node.
func (t *Tenant) Events(ctx context.Context, filter EventFilter) ([]Event, error) {
	return inTenant(ctx, t, func(n *Node) ([]Event, error) { return n.Events(ctx, filter) })
}

// FollowEvents is [Node.FollowEvents]. It also ends when the tenant is erased.
func (t *Tenant) FollowEvents(ctx context.Context, filter EventFilter) iter.Seq2[Event, error] {
	return followInTenant(ctx, t, func(n *Node) iter.Seq2[Event, error] { return n.FollowEvents(ctx, filter) })
}

// followInTenant is inTenant for a sequence, which keeps the tenant in memory while it is read.
func followInTenant[T any](ctx context.Context, t *Tenant, follow func(*Node) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := t.do(ctx, func(n *Node) error {
			follow(n)(yield)
			return nil
		})
		if err != nil {
			var zero T
			yield(zero, err)
		}
	}
}
