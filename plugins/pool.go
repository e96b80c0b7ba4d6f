package plugins

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/tool"
)

// endOfTime is later than any use of a pool.
var endOfTime = time.Unix(1<<40, 0)

// An instancePool is the source for a native or hyper-mcp module. It serves calls with instances
// that it starts as they are needed. It holds the module's code from its first call until it has
// been idle for a while.
type instancePool struct {
	plugin      *Plugin
	module      *module
	description description
	marks       map[string]toolmarks.Marks // of its tools; set before the pool serves
	catalogues  latestCatalogue            // changes that the guest makes to the description's catalogue
	snapshot    snapshotSlot               // kept with the code

	mu            sync.Mutex
	code          *compiledCode
	idle          []*instance // the most recently used last
	slotsTaken    int
	reservedTaken []slot // those of the taken slots that are reserved ones
	waiters       []*slotWaiter
	lastUse       time.Time
	closed        bool
}

func newInstancePool(plugin *Plugin, mod *module, d description) *instancePool {
	return &instancePool{plugin: plugin, module: mod, description: d, catalogues: newLatestCatalogue()}
}

// Run publishes the catalogue and its changes.
func (p *instancePool) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	defer p.close()
	p.marks = toolmarks.ByName(p.description.Catalogue)
	publish(p.description.Catalogue)
	for {
		select {
		case catalogue := <-p.catalogues:
			publish(catalogue)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Call runs a call on an instance, and then commits or rolls back its transaction.
func (p *instancePool) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	switch call.Method {
	case tool.CallTool, tool.GetPrompt, tool.ReadResource, tool.Complete:
	default:
		return tool.Result{}, &tool.RPCError{Code: tool.RPCMethodNotFound, Message: "the plugin does not serve " + string(call.Method)}
	}
	stateKey, err := p.stateKeyOf(call)
	if err != nil {
		return tool.Result{}, err
	}
	if stateKey != "" {
		leave, err := p.plugin.keyShares.enter(ctx, stateKey, &call.Route, p.plugin.host.limits.PluginInstances)
		if err != nil {
			return tool.Result{}, err
		}
		defer leave()
	}
	inst, taken, err := p.acquire(ctx, &call.Route)
	if err != nil {
		return tool.Result{}, err
	}
	inv := &invocation{ctx: ctx, call: call, stateKey: stateKey}
	var result tool.Result
	err = inst.invoke(inv, func(ctx context.Context) (err error) {
		result, err = inst.driver.call(ctx, call)
		return err
	})
	if inv.catalogueChanged && !inst.broken {
		p.refreshCatalogue(ctx, inst)
	}
	p.release(taken, inst) // The next call can use the instance while this one waits for the disk.

	if limit := p.plugin.host.limits.Message; err == nil && tool.Size(len(result.JSON)) > limit {
		err = resultTooLarge(limit)
	}
	var stateErr error
	if err == nil && !result.IsError {
		stateErr = inv.commit()
	} else {
		stateErr = inv.rollback()
	}
	// The guest's own answer, even a JSON-RPC error, may rest on state that is lost.
	// Only a *tool.Error is reported ahead of that.
	if stateErr != nil && tool.CodeOf(err) == "" {
		cause := p.plugin.redactedError(stateErr)
		err = tool.Errorf(cause.Code, tool.Unknown, "the plugin's state: %s", cause.Message)
	}
	if err != nil {
		return tool.Result{}, err
	}
	return result, nil
}

// stateKeyOf returns the key of the state that a call sees, or why the pool cannot serve the call.
func (p *instancePool) stateKeyOf(call *tool.Call) (string, error) {
	if p.marks == nil || call.Method != tool.CallTool {
		return "", nil
	}
	marks := p.marks[call.Name]
	if marks.Durable {
		// The node has not yet seen the version that made the tool durable, or there is no node.
		return "", tool.Errorf(tool.Invalid, tool.NotRun, "the tool %.100q is durable, and only a node can serve it, as a run", call.Name)
	}
	return marks.StateKey(call)
}

// describe asks an instance for the module's manifest.
func (p *instancePool) describe(ctx context.Context) (*manifest, error) {
	ctx, cancel := context.WithTimeout(ctx, p.plugin.host.limits.PluginCallTimeout)
	defer cancel()
	inst, taken, err := p.acquire(ctx, &tool.Route{})
	if err != nil {
		return nil, err
	}
	defer p.release(taken, inst)
	described, err := inst.describe(ctx)
	if err != nil {
		failure := p.plugin.redactedError(err)
		return nil, tool.Errorf(failure.Code, tool.NotRun, "list the plugin's tools: %s", failure.Message)
	}
	return described, nil
}

// refreshCatalogue publishes the catalogue of an instance whose guest has said that it changed.
func (p *instancePool) refreshCatalogue(ctx context.Context, inst *instance) {
	described, err := inst.describe(ctx)
	if err != nil {
		p.plugin.log.Warn("plugin changed its tools, but did not list them", "error", err)
		return
	}
	inst.hasOwnCatalogue = true
	p.catalogues.replace(described.catalogue())
}

// acquire returns an instance for the caller alone, which it must release with its slot.
func (p *instancePool) acquire(ctx context.Context, route *tool.Route) (*instance, slot, error) {
	if ctx.Err() != nil {
		return nil, sharedSlot, tool.Interrupted(ctx, tool.NotRun)
	}
	taken, err := p.admit(ctx, route)
	if err != nil {
		return nil, sharedSlot, err
	}
	granted, err := p.plugin.admit(ctx, route.Depth)
	if err != nil {
		p.release(taken, nil)
		return nil, sharedSlot, err
	}
	inst, code := p.idleInstanceOrCode()
	if inst == nil {
		err = code.wait(ctx)
	}
	if inst == nil && err == nil {
		inst = newInstance(p.plugin, code)
		inst.ownSnapshot = &p.snapshot
		err = inst.start(ctx)
	}
	if err != nil {
		granted.release()
		p.release(taken, nil)
		return nil, sharedSlot, p.plugin.redactedError(err)
	}
	inst.permit = granted
	return inst, taken, nil
}

// idleInstanceOrCode returns an idle instance, or else the code to start one from.
func (p *instancePool) idleInstanceOrCode() (*instance, *compiledCode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		inst := p.idle[last]
		p.idle[last] = nil
		p.idle = p.idle[:last]
		return inst, nil
	}
	// A compilation that failed is tried again, since the cause may have passed.
	if p.code != nil && p.code.failed() {
		p.code.release()
		p.code = nil
	}
	if p.code == nil {
		p.code = p.plugin.host.holdCode(p.module)
		p.plugin.host.addPool(p)
	}
	return nil, p.code
}

// release gives back a slot and its instance, which is nil if the caller never got one.
func (p *instancePool) release(taken slot, inst *instance) {
	if inst != nil {
		defer inst.permit.release()
	}
	group := p.plugin.spec.Group
	if inst != nil && (!inst.reusable() || group != nil && group.isOverfull()) {
		p.discard(inst)
		inst = nil
	}
	now := time.Now()
	p.mu.Lock()
	if inst != nil {
		inst.idleSince = now
		p.idle = append(p.idle, inst)
	}
	p.lastUse = now
	p.freeSlotLocked(taken)
	closed := p.closed
	p.mu.Unlock()
	if closed {
		p.close()
	}
}

// discard closes an instance. Any changes that it made to the catalogue go with it.
func (p *instancePool) discard(inst *instance) {
	if inst.hasOwnCatalogue {
		p.catalogues.replace(p.description.Catalogue)
	}
	inst.close()
}

func (p *instancePool) lastUsed() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastUse
}

// dropInstances closes the instances that have been idle since the given time.
func (p *instancePool) dropInstances(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropInstancesLocked(since)
}

// dropOldestInstance closes the instance that has been idle for longest, if there is one.
func (p *instancePool) dropOldestInstance() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return false
	}
	p.discard(p.idle[0])
	p.idle = slices.Delete(p.idle, 0, 1)
	return true
}

func (p *instancePool) dropInstancesLocked(since time.Time) {
	dropped := 0
	for _, inst := range p.idle {
		if inst.idleSince.After(since) {
			break
		}
		p.discard(inst)
		dropped++
	}
	p.idle = slices.Delete(p.idle, 0, dropped)
}

// dropCode gives up all that the pool holds, if it has been unused since the given time.
func (p *instancePool) dropCode(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.code == nil || p.slotsTaken > 0 || p.lastUse.After(since) {
		return
	}
	p.dropInstancesLocked(endOfTime)
	p.snapshot.clear()
	p.code.release()
	p.code = nil
	p.plugin.host.removePool(p)
}

// close frees the pool now, or when the last of its running calls ends.
func (p *instancePool) close() {
	p.mu.Lock()
	p.closed = true
	p.dropInstancesLocked(endOfTime)
	p.mu.Unlock()
	p.dropCode(endOfTime)
}
