package plugins

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/plugins/internal/turns"
	"github.com/meshlite/meshlite/tool"
)

// GroupLimits bound the plugins of a [Group] together. A zero field sets no bound.
type GroupLimits struct {
	// Instances bounds their instances, both running and idle. A call waits for one.
	Instances int

	// Memory bounds what those instances hold.
	Memory tool.Size

	// PublicOnly keeps them from loopback, private and link-local addresses, whatever their [Allow.Hosts].
	PublicOnly bool
}

// GroupUsage says what the plugins of a [Group] hold at one moment.
type GroupUsage struct {
	// Instances counts the instances, both running and idle.
	Instances int

	// Memory is what those instances hold.
	Memory tool.Size

	// CompileTime is how long their modules have taken to compile, since the group was made.
	CompileTime time.Duration
}

// A Group is the plugins of one owner, such as a tenant, which join it by [Spec.Group]. However many
// they are, they get the share of the host's processors and memory that one plugin would, and no
// error that they get names a plugin outside it. It needs no closing, and is safe for concurrent use.
type Group struct {
	host    *Host
	name    string
	compute func(used time.Duration) error

	memoryLimit    atomic.Int64
	permits        instancePermits
	instances      atomic.Int64
	publicOnly     atomic.Bool
	compileTime    atomic.Int64 // a time.Duration
	processors     turns.Team
	cacheMemory    *quota.Budget
	snapshotMemory *quota.Budget
	// compileQueue has a value for each of its modules that has or awaits one of the host's compile slots.
	compileQueue chan struct{}
}

// NewGroup returns an empty group with no limits. The name labels its plugins' lines in the log.
//
// If compute is not nil, it bounds the group's processor time. It is called with zero before a guest
// is entered, and then with the time that the guest has used, every few milliseconds and at its end.
// An error stops the guest, and has a run tried again later. Many guests may call it concurrently, and it must not block.
func (h *Host) NewGroup(name string, compute func(used time.Duration) error) *Group {
	h.instanceMemory.hideNames()
	return &Group{
		host:           h,
		name:           name,
		compute:        compute,
		cacheMemory:    quota.NewBudget(h.limits.PluginTotalMemory / 32),
		snapshotMemory: quota.NewBudget(h.limits.PluginTotalMemory / 16),
		compileQueue:   make(chan struct{}, cap(h.compileSlots)),
	}
}

// SetLimits replaces the group's limits. It closes the idle instances if the group is over them,
// and lets the running ones finish.
func (g *Group) SetLimits(limits GroupLimits) {
	if wasPublicOnly := g.publicOnly.Swap(limits.PublicOnly); limits.PublicOnly && !wasPublicOnly {
		for _, pool := range g.poolsByLastUse() {
			pool.plugin.httpClient.CloseIdle() // An address is checked only when it is dialled.
		}
	}
	g.memoryLimit.Store(int64(limits.Memory))
	g.permits.setLimit(limits.Instances)
	usage := g.Usage()
	tooMany := limits.Instances > 0 && usage.Instances > limits.Instances
	tooLarge := limits.Memory > 0 && usage.Memory > limits.Memory
	if tooMany || tooLarge {
		for _, pool := range g.poolsByLastUse() {
			pool.dropInstances(time.Now())
		}
	}
}

// Usage returns what the group's plugins hold and have used.
func (g *Group) Usage() GroupUsage {
	return GroupUsage{
		Instances:   int(g.instances.Load()),
		Memory:      g.host.instanceMemory.heldBy(memoryHolder{group: g}),
		CompileTime: time.Duration(g.compileTime.Load()),
	}
}

func (g *Group) isPublicOnly() bool { return g.publicOnly.Load() }

func (g *Group) poolsByLastUse() []*instancePool {
	return g.host.selectPoolsByLastUse(func(pool *instancePool) bool { return pool.plugin.spec.Group == g })
}

// admit waits for a permit to run one of a plugin's instances. The caller releases it, after the
// instance has become idle or has been closed. A plugin outside any group needs none.
func (p *Plugin) admit(ctx context.Context, depth int) (permit, error) {
	group := p.spec.Group
	if group == nil {
		return permit{}, nil
	}
	return group.permits.acquire(ctx, depth, len(p.spec.Allow.Tools) > 0)
}

// addInstance counts a new instance, whose maker has a permit. If the group is full, one of its
// instances must therefore be idle, and is closed.
func (g *Group) addInstance() {
	count := g.instances.Add(1)
	if limit := g.permits.currentLimit(); limit == 0 || count <= int64(limit) {
		return
	}
	for _, pool := range g.poolsByLastUse() {
		if pool.dropOldestInstance() {
			return
		}
	}
}

// isOverfull reports whether the group has more instances than it may. That lasts while the calls
// that began under a higher limit finish.
func (g *Group) isOverfull() bool {
	limit := g.permits.currentLimit()
	return limit > 0 && g.instances.Load() > int64(limit)
}

// chargeComputing counts processor time against the instance's group, which it must have. An error
// means that the guest may not go on.
func (inst *instance) chargeComputing(used time.Duration, outcome tool.Outcome) error {
	group := inst.plugin.spec.Group
	if group.compute == nil {
		return nil
	}
	err := group.compute(used)
	if err == nil {
		return nil
	}
	refusal := inst.plugin.redactedError(err)
	refusal.Outcome = outcome
	if inst.run != nil {
		_ = inst.run.Postpone(refusal) // The caller stops the guest.
	}
	return refusal
}

// chargeLastSlice counts the processor time of a guest that has returned, and so has nothing to stop.
func (inst *instance) chargeLastSlice() {
	group := inst.plugin.spec.Group
	used := inst.turn.TakeComputed()
	if group.compute != nil {
		_ = group.compute(used)
	}
}
