package runtime

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/metering"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// TenantUsage is what a tenant has used and holds, under the names of its [TenantLimits].
// All of it is counted whether or not there is a quota, except for the two periods.
type TenantUsage struct {
	// Calls, Tokens and ProcessorTime are totals since the tenant was made, on all replicas. Those
	// of another replica show within five seconds, which is also the most that a crash loses.
	// A call that a rate or a rule refuses is not counted.
	Calls         int64         `json:"calls"`
	Tokens        int64         `json:"tokens"`
	ProcessorTime time.Duration `json:"processorTime"`

	// PeriodTokens and PeriodProcessorTime count against those quotas in their current periods.
	PeriodTokens        int64         `json:"periodTokens"`
	PeriodProcessorTime time.Duration `json:"periodProcessorTime"`

	// Instances and Memory are what its plugins hold on this node.
	Instances int       `json:"instances"`
	Memory    tool.Size `json:"memory"`

	// These are what it has in the store. Tasks counts the unfinished ones.
	State     tool.Size `json:"state"`
	Tasks     int       `json:"tasks"`
	Plugins   int       `json:"plugins"`
	Modules   tool.Size `json:"modules"`
	Schedules int       `json:"schedules"`
}

// Usage returns what the tenant has used and holds. It does not load the tenant.
func (t *Tenant) Usage(ctx context.Context) (TenantUsage, error) {
	record, err := t.host.readExistingTenant(ctx, t.name)
	if err != nil {
		return TenantUsage{}, err
	}
	options, err := t.Options(ctx)
	if err != nil {
		return TenantUsage{}, err
	}
	own := substore.New(t.host.shared, substore.Config{Prefix: record.dataPrefix()})
	usage, err := readStoredUsage(ctx, own, options.Limits)
	if err != nil {
		return TenantUsage{}, err
	}

	meter := metering.New(own)
	if l := t.host.tenants.findRunning(record); l != nil {
		meter = l.meter
		held := l.group.Usage()
		usage.Instances = held.Instances
		usage.Memory = held.Memory
	}
	processorTime, _ := options.Limits.processorTime() // It was checked when it was stored.
	reading, err := meter.Read(ctx, processorTime)
	if err != nil {
		return TenantUsage{}, err
	}
	usage.Calls = reading.Calls
	usage.Tokens = reading.Tokens
	usage.ProcessorTime = reading.ProcessorTime
	usage.PeriodProcessorTime = reading.InPeriod
	return usage, nil
}

// findRunning returns the tenant of a record if it has finished loading, and otherwise nil.
func (s *tenantSet) findRunning(record tenantRecord) *loadedTenant {
	if l := s.find(record.name); l != nil && l.isRunning() && l.record.ID == record.ID {
		return l
	}
	return nil
}

// readStoredUsage returns the part of a tenant's use that follows from its keys.
func readStoredUsage(ctx context.Context, own store.Store, limits TenantLimits) (usage TenantUsage, err error) {
	installed, _, err := countConfig(ctx, own, tenantPluginPrefix, "")
	if err != nil {
		return usage, err
	}
	schedules, _, err := countConfig(ctx, own, tenantSchedulePrefix, "")
	if err != nil {
		return usage, err
	}
	usage = TenantUsage{Plugins: installed.count, Modules: installed.size, Schedules: schedules.count}
	usage.State, err = state.TotalSize(ctx, own)
	if err != nil {
		return usage, err
	}
	usage.Tasks, err = tasks.CountUnfinished(ctx, own)
	if err != nil {
		return usage, err
	}
	usage.PeriodTokens, err = tokens.NewLedger(own).Spent(ctx, quotaPayer, access.TokenPeriod(limits.Tokens))
	return usage, err
}
