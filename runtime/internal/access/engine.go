// Package access decides who may use which address, and how often. It combines the configured
// rules, the grants of tokens and plugins, and the mesh's export list. A denial always wins.
// Start reading at [Engine.Check].
package access

import (
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/tool"
)

// A Verdict is the answer for one caller and one address.
type Verdict uint8

// The verdicts. Confirm allows the call once the user has agreed to it.
const (
	Deny Verdict = iota
	Confirm
	Allow
)

// An Engine holds the rules in force. It is safe for concurrent use, and checks take no lock.
type Engine struct {
	onChange func()
	mu       sync.Mutex // serializes writers of policy
	policy   atomic.Pointer[policy]
	limiter  rateLimiter
}

// A policy is everything that a check reads. It is immutable: a change replaces it whole.
type policy struct {
	rules  []compiledRule
	grants map[tool.Identity]patterns
	groups groupsByIdentity
	quota  *compiledQuota // nil unless the engine is a tenant's
	export patterns       // the local addresses that every peer may use
	relay  bool           // peers may use other peers' addresses
}

// New returns an engine with no rules, which calls onChange after each change.
func New(onChange func()) *Engine {
	e := &Engine{onChange: onChange}
	e.policy.Store(&policy{grants: map[tool.Identity]patterns{}, groups: groupsByIdentity{}})
	return e
}

// update replaces the policy with a changed copy. The copy is shallow, so change must not
// write to its slices or maps.
func (e *Engine) update(change func(*policy)) {
	e.mu.Lock()
	next := *e.policy.Load()
	change(&next)
	e.policy.Store(&next)
	e.mu.Unlock()
	e.onChange()
}

// SetRules replaces the configured rules. After an error the old ones stay.
func (e *Engine) SetRules(rules []Rule) error {
	compiled, err := compileRules(rules)
	if err != nil {
		return err
	}
	e.update(func(p *policy) {
		// An unchanged rate limit keeps its buckets, so that editing other rules refills nobody's.
		for i, rule := range compiled {
			old := slices.IndexFunc(p.rules, rule.hasSameRateLimit)
			if old >= 0 {
				compiled[i].rate = p.rules[old].rate
			}
		}
		p.rules = compiled
	})
	return nil
}

// SetExport says which local addresses every peer may use, and whether peers may use other peers'.
func (e *Engine) SetExport(export []string, relay bool) {
	e.update(func(p *policy) {
		p.export = newPatterns(export)
		p.relay = relay
	})
}

// Grant replaces the patterns that come with an identity.
func (e *Engine) Grant(identity tool.Identity, allow []string) {
	e.update(func(p *policy) {
		p.grants = maps.Clone(p.grants)
		p.grants[identity] = newPatterns(allow)
	})
}

// SetGroups replaces the groups that come with an identity, whether or not a caller names them.
func (e *Engine) SetGroups(identity tool.Identity, groups []string) {
	e.update(func(p *policy) {
		p.groups = maps.Clone(p.groups)
		p.groups[identity] = slices.Clone(groups)
	})
}

// Revoke removes an identity's grant and groups.
func (e *Engine) Revoke(identity tool.Identity) {
	e.update(func(p *policy) {
		p.grants = maps.Clone(p.grants)
		delete(p.grants, identity)
		p.groups = maps.Clone(p.groups)
		delete(p.groups, identity)
	})
}

// Check decides whether caller may use an address. remote says that another node would serve it.
func (e *Engine) Check(caller *tool.Caller, address string, remote bool) Verdict {
	switch caller.Identity {
	case tool.Program:
		return Allow
	case "":
		return Deny
	}
	p := e.policy.Load()
	if address == ScriptAddress {
		return p.checkScript(caller)
	}
	allowed := p.grants[caller.Identity].match(address)
	hasAllowList := false
	needsConfirmation := false
	for i := range p.rules {
		rule := &p.rules[i]
		applies, mayAllow := rule.appliesTo(caller, p.groups)
		if !applies {
			continue
		}
		if rule.deny.match(address) {
			return Deny
		}
		needsConfirmation = needsConfirmation || rule.confirm.match(address)
		if mayAllow && len(rule.allow) > 0 {
			hasAllowList = true
			allowed = allowed || rule.allow.match(address)
		}
	}

	isPeer := caller.Identity.Kind() == "peer"
	switch {
	case isPeer && remote:
		allowed = p.relay // the source's own node decides the rest
	case isPeer:
		allowed = allowed || p.export.match(address)
	case IsTenant(caller):
		allowed = true // its scope lets through only what is shared with it
	case caller.Identity == tool.Local && !hasAllowList:
		allowed = true // a local client may use everything until a rule lists what it may use
	}
	switch {
	case !allowed:
		return Deny
	case needsConfirmation:
		return Confirm
	default:
		return Allow
	}
}

// CouldAllowSource reports whether caller could use some tool of a local source whose tools are
// not yet known.
func (e *Engine) CouldAllowSource(caller *tool.Caller, source string) bool {
	p := e.policy.Load()
	allowPatterns := slices.Concat(p.export, p.grants[caller.Identity])
	for _, rule := range p.rules {
		allowPatterns = append(allowPatterns, rule.allow...)
	}
	// A pattern's last part, taken as a tool's name, is one that the pattern matches.
	const remote = false
	return slices.ContainsFunc(allowPatterns, func(pattern string) bool {
		return e.Check(caller, source+"/"+path.Base(pattern), remote) != Deny
	})
}

// HasDenials reports whether any rule denies caller something.
func (e *Engine) HasDenials(caller *tool.Caller) bool {
	p := e.policy.Load()
	return slices.ContainsFunc(p.rules, func(rule compiledRule) bool {
		applies, _ := rule.appliesTo(caller, p.groups)
		return applies && len(rule.deny) > 0
	})
}

// VariesByClient reports whether two clients could be allowed different addresses.
func (e *Engine) VariesByClient() bool {
	p := e.policy.Load()
	for identity := range p.grants {
		if identity.Kind() != "plugin" { // a plugin is not a client
			return true
		}
	}
	return len(p.rules) > 0
}
