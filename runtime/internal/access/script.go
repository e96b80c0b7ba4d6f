package access

import (
	"slices"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

// ScriptAddress is the address of the tool that runs a script.
const (
	ScriptAddress = ScriptSource + "/" + ScriptTool
	ScriptSource  = "@node"
	ScriptTool    = "run_code"
)

// checkScript decides whether caller may run scripts. A script can do only what its caller can, so a
// client may unless a rule denies that. A plugin needs a grant, since a script has limits of its own.
func (p *policy) checkScript(caller *tool.Caller) Verdict {
	kind := caller.Identity.Kind()
	allowed := kind != "plugin" || p.grants[caller.Identity].nameScripts()
	needsConfirmation := false
	for i := range p.rules {
		rule := &p.rules[i]
		applies, mayAllow := rule.appliesTo(caller, p.groups)
		if !applies {
			continue
		}
		if rule.deny.nameScripts() || slices.Contains(rule.deny, "**") {
			return Deny
		}
		needsConfirmation = needsConfirmation || rule.confirm.nameScripts()
		allowed = allowed || mayAllow && rule.allow.nameScripts()
	}
	switch {
	case !allowed || kind == "peer":
		return Deny
	case needsConfirmation:
		return Confirm
	default:
		return Allow
	}
}

// nameScripts reports whether a pattern is meant for scripts. One such as "*/run_*" is about the tools of sources.
func (p patterns) nameScripts() bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return strings.HasPrefix(pattern, ScriptSource+"/") && tool.Match(pattern, ScriptAddress)
	})
}
