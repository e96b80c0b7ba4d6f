package dispatch

import "github.com/meshlite/meshlite/tool"

// setPrincipal settles whom a call is made for, and keeps that for the calls nested in it. outer
// is the call that it is itself nested in, or nil.
func (d *Dispatcher) setPrincipal(active *activeCall, caller *tool.Caller, outer *activeCall) {
	if outer != nil && active.inheritsPrincipal(caller, outer) {
		caller.OnBehalfOf = outer.principal
	}
	active.principal = caller.OnBehalfOf
	if active.principal == nil {
		active.principal = d.ownPrincipal(caller)
	}
}

// ownPrincipal returns the principal of a caller that calls for itself. Callers tend to repeat, so
// one with no groups shares that of the call before, and allocates nothing.
func (d *Dispatcher) ownPrincipal(caller *tool.Caller) *tool.Principal {
	latest := d.latestPrincipal.Load()
	isSame := latest != nil && latest.Identity == caller.Identity && latest.Tenant == caller.Tenant
	if isSame && len(latest.Groups) == 0 && len(caller.Groups) == 0 {
		return latest
	}
	principal := new(caller.Principal())
	d.latestPrincipal.Store(principal)
	return principal
}

// inheritsPrincipal reports whether a nested call is made on behalf of whomever outer is made for.
func (a *activeCall) inheritsPrincipal(caller *tool.Caller, outer *activeCall) bool {
	switch {
	case caller.OnBehalfOf != nil:
		return false // It says so itself, as a script's or a step's does.
	case a.forTask:
		return false // Its caller comes from the task's record, and not from whoever asks about the task.
	case a.scope != outer.scope:
		return false // An identity means nothing outside its tenant, or its host.
	case caller.Identity == outer.principal.Identity && caller.Tenant == outer.principal.Tenant:
		return false
	default:
		// Only the program can name any other identity, and it then means to begin work for that one.
		return caller.Identity == tool.Program || caller.Identity.Kind() == "plugin"
	}
}
