package dispatch

import "github.com/meshlite/meshlite/tool"

// inheritsPrincipal reports whether a call that is nested in outer is made for whomever outer is.
//
// A plugin's call always is, as is that of a script, which calls as its own caller. So is the
// program's, unless it names another identity or enters another tenant: only the embedding program
// can do that, and it then means to begin work for them.
func inheritsPrincipal(caller *tool.Caller, outer *activeCall) bool {
	switch {
	case caller.OnBehalfOf != nil:
		return false
	case caller.Identity.Kind() == "plugin":
		return true
	case caller.Identity == tool.Program:
		return caller.Tenant == "" || caller.Tenant == outer.principal.Tenant
	default:
		return caller.Identity == outer.caller && caller.Tenant == outer.principal.Tenant
	}
}

// setPrincipal settles whom a call is made for, and keeps that for the calls nested in it. outer
// is the call that it is itself nested in, or nil. The caller of a task's call comes from the task's
// record, and so owes nothing to a call that happens to ask about the task.
func (a *activeCall) setPrincipal(caller *tool.Caller, outer *activeCall) {
	// An identity means nothing outside its tenant, or its host.
	if outer != nil && outer.scope == a.scope && !a.forTask && inheritsPrincipal(caller, outer) {
		isSelf := outer.principal.Identity == caller.Identity && outer.principal.Tenant == caller.Tenant
		if !isSelf {
			caller.OnBehalfOf = &outer.principal
		}
	}
	a.caller = caller.Identity
	a.principal = caller.Principal()
}
