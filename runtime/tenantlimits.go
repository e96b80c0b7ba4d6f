package runtime

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/metering"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// TenantLimits are a tenant's quotas. A zero field sets none, and the node's own limits always hold too.
//
// Instances, Memory, and Calls and ProcessorTime by the second or minute hold on each replica by
// itself. The others are counted in the store, so restarts keep them and replicas share them.
type TenantLimits struct {
	// Calls is a rate such as "100/m". The calls that the tenant's plugins, scripts, runs and
	// schedules make count too, and so do those that shared plugins and functions make for it.
	Calls string `json:"calls,omitempty"`

	// Tokens is a budget for calls to models, such as "1000000/d".
	Tokens string `json:"tokens,omitempty"`

	// ProcessorTime is how long the tenant's guests may compute in each period, such as "90s/h".
	// Compiling the modules that it installs is counted, and the time that guests wait is not.
	ProcessorTime string `json:"processorTime,omitempty"`

	// Instances bounds the WASM instances of all its plugins.
	Instances int `json:"instances,omitempty"`

	// Memory bounds what those instances hold together.
	Memory tool.Size `json:"memory,omitempty"`

	// State bounds the keys and values of all its plugins, including those that have been removed.
	State tool.Size `json:"state,omitempty"`

	// Tasks bounds its unfinished tasks, including the runs that wait.
	Tasks int `json:"tasks,omitempty"`

	// Plugins bounds the plugins that it has installed.
	Plugins int `json:"plugins,omitempty"`

	// Modules bounds the bytes of their modules.
	Modules tool.Size `json:"modules,omitempty"`

	// Schedules bounds its schedules.
	Schedules int `json:"schedules,omitempty"`
}

// quotaPayer is the tenant's name for itself in its errors and keys. So an export can be imported under any name.
const quotaPayer = "the tenant"

func (limits TenantLimits) check() error {
	for _, bound := range []struct {
		key   string
		value int64
	}{
		{"instances", int64(limits.Instances)}, {"memory", int64(limits.Memory)}, {"state", int64(limits.State)},
		{"tasks", int64(limits.Tasks)}, {"plugins", int64(limits.Plugins)}, {"modules", int64(limits.Modules)},
		{"schedules", int64(limits.Schedules)},
	} {
		if bound.value < 0 {
			return tool.Errorf(tool.Invalid, tool.NotRun, "limits.%s must not be negative", bound.key)
		}
	}
	_, timeErr := limits.processorTime()
	if err := cmp.Or(access.CheckQuota(access.Quota{Rate: limits.Calls, Tokens: limits.Tokens}), timeErr); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "limits: %w", err)
	}
	return nil
}

func (limits TenantLimits) processorTime() (metering.Limit, error) {
	allowed, period, err := access.ParseTimePerPeriod(limits.ProcessorTime)
	return metering.Limit{Text: limits.ProcessorTime, Allowed: allowed, Period: period}, err
}

// startMeter counts the tenant's use, and stores the last of it when the tenant's calls have ended.
func (l *loadedTenant) startMeter() error {
	n := l.node
	l.meter = metering.New(n.shared)
	l.group = l.host.plugins.host.NewGroup(l.name, l.meter.Compute)
	n.background.Go(func() {
		l.meter.Run(n.ctx, func(err error) {
			if !errors.Is(err, errTenantFenced) {
				n.log.Warn("the tenant's use could not be stored", "error", err)
			}
		})
	})
	return nil
}

// applyLimits gives each quota to the part that enforces it. Those of plugins and schedules are
// checked where these are stored.
func (l *loadedTenant) applyLimits(options TenantOptions) error {
	n := l.node
	limits := options.Limits
	l.group.SetLimits(plugins.GroupLimits{Instances: limits.Instances, Memory: limits.Memory, PublicOnly: !options.PrivateAddresses})
	n.state.SetTotalQuota(limits.State)
	n.tasks.SetQuota(limits.Tasks)
	if err := n.rules.SetQuota(access.Quota{Payer: quotaPayer, Rate: limits.Calls, Tokens: limits.Tokens, Used: l.meter.Add}); err != nil {
		return err
	}
	processorTime, err := limits.processorTime()
	if err != nil {
		return err
	}
	return l.meter.SetLimit(n.ctx, processorTime)
}

// chargeCompiling counts as processor time what the tenant's modules have taken to compile since it
// was last called. It returns an error if that quota is spent.
func (l *loadedTenant) chargeCompiling() error {
	l.compileMu.Lock()
	defer l.compileMu.Unlock()
	charged := l.compileCharged
	l.compileCharged = l.group.Usage().CompileTime
	return l.meter.Compute(l.compileCharged - charged)
}

// A configCount is how many plugins or schedules a tenant has, and the size of their modules.
type configCount struct {
	count int
	size  tool.Size
}

// countConfig counts the entries under prefix, and apart from them the one under key, if there is one.
func countConfig(ctx context.Context, own store.Store, prefix, key string) (others, named configCount, err error) {
	entries, err := own.Scan(ctx, prefix, "", 0)
	for _, entry := range entries {
		var record struct {
			Size tool.Size `json:"size"`
		}
		_ = decodeStored(entry, &record) // A damaged one has no size.
		sum := &others
		if entry.Key == key {
			sum = &named
		}
		sum.count++
		sum.size += record.Size
	}
	return others, named, err
}

// serializeAdditions makes batch conflict with any other that has been through here since. So two
// replicas cannot both count what a tenant has, and take the last room.
func (l *loadedTenant) serializeAdditions(ctx context.Context, batch *store.Batch) error {
	entry, err := l.node.shared.Get(ctx, tenantAdditionKey)
	batch.If = append(slices.Clip(batch.If), store.Condition{Key: entry.Key, Version: entry.Version})
	batch.Put = append(slices.Clip(batch.Put), store.Put{Key: tenantAdditionKey})
	return err
}

// admitPlugin refuses a plugin that would take the tenant over a quota. Otherwise it adds to batch
// the condition under which that holds. A replacement that is no larger is always admitted.
func (l *loadedTenant) admitPlugin(ctx context.Context, batch *store.Batch, key string, size tool.Size) error {
	limits := l.options.Load().Limits
	if limits.Plugins == 0 && limits.Modules == 0 {
		return nil
	}
	if err := l.serializeAdditions(ctx, batch); err != nil {
		return err
	}
	others, replaced, err := countConfig(ctx, l.node.shared, tenantPluginPrefix, key)
	switch {
	case err != nil:
		return err
	case limits.Plugins > 0 && replaced.count == 0 && others.count >= limits.Plugins:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the tenant's quota of %d plugins is in use", limits.Plugins)
	case limits.Modules > 0 && size > replaced.size && others.size+size > limits.Modules:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the tenant's modules would grow to %s, over its quota of %s", others.size+size, limits.Modules)
	default:
		return nil
	}
}

// putSchedule stores a schedule, unless it is one more than the quota.
func (l *loadedTenant) putSchedule(ctx context.Context, put store.Put) error {
	for {
		batch := store.Batch{Put: []store.Put{put}}
		if err := l.admitSchedule(ctx, &batch, put.Key); err != nil {
			return err
		}
		if err := l.configure(ctx, batch); tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
}

// admitSchedule is admitPlugin for a schedule.
func (l *loadedTenant) admitSchedule(ctx context.Context, batch *store.Batch, key string) error {
	limit := l.options.Load().Limits.Schedules
	if limit == 0 {
		return nil
	}
	if err := l.serializeAdditions(ctx, batch); err != nil {
		return err
	}
	others, replaced, err := countConfig(ctx, l.node.shared, tenantSchedulePrefix, key)
	if err == nil && replaced.count == 0 && others.count >= limit {
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the tenant's quota of %d schedules is in use", limit)
	}
	return err
}
