package dispatch

// This file counts against a tenant's quotas what the host's own sources do on its behalf, such as the
// calls that a shared plugin makes. The tenant's scope counts all its other calls itself.

import (
	"context"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// quotaOnly is a caller that no rule covers, so that only a scope's quota applies to it. It is read-only.
var quotaOnly = tool.Caller{Identity: tool.Program}

// worksForTenant reports whether one of the host's callers makes a call on behalf of a tenant.
func (d *Dispatcher) worksForTenant(caller *tool.Caller) bool {
	principal := caller.OnBehalfOf
	if principal == nil || d.scope != nil {
		return false
	}
	return access.IsTenant(&tool.Caller{Identity: principal.Identity, Tenant: principal.Tenant})
}

// countCall counts a call against its caller's rates, and against the quota of the tenant that it is for.
func (d *Dispatcher) countCall(active *activeCall, caller *tool.Caller) error {
	if d.worksForTenant(caller) {
		tenant, release, err := d.cfg.UseTenant(active, caller.OnBehalfOf.Tenant)
		if err != nil {
			return err
		}
		defer release()
		if err := tenant.rules.CountCall(active, &quotaOnly, active.start); err != nil {
			return err
		}
	}
	return d.rules.CountCall(active, caller, active.start)
}

// serveModelForTenant is serveModel for a call that is made on behalf of a tenant. The tenant's budget
// is held before the host's, as it is for a call of the tenant's own.
func (d *Dispatcher) serveModelForTenant(ctx context.Context, active *activeCall, source *sourceSnapshot, call *tool.Call) (tool.Result, error) {
	tenant, release, err := d.cfg.UseTenant(ctx, call.Caller.OnBehalfOf.Tenant)
	if err != nil {
		return tool.Result{}, err
	}
	defer release()
	result, err := tenant.withinBudgets(ctx, &quotaOnly, call, func() (tool.Result, error) {
		return d.serveModel(ctx, active, source, call)
	})
	if err == nil {
		tenant.rules.CountTokens(active.tokens.Total())
	}
	return result, err
}
