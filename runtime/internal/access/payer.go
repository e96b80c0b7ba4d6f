package access

// This file decides whom the rules' rates and budgets count a call against.

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// maxSharedName bounds the name of a shared allowance, which is part of a key in the store.
const maxSharedName = 120

// payerName returns the name under which an identity's use is counted. A tenant's identities are
// its own, so theirs have the tenant in front.
func payerName(caller *tool.Caller) tool.Identity {
	if caller.Tenant == "" || IsTenant(caller) {
		return caller.Identity
	}
	return TenantIdentity(caller.Tenant) + "/" + caller.Identity
}

// sharedPayerName returns the name under which all whom a rule covers are counted together.
func sharedPayerName(who []string) tool.Identity {
	name := strings.Join(slices.Sorted(slices.Values(who)), ",")
	if len(name) > maxSharedName {
		name = fmt.Sprintf("%.60s,%.8x", name, sha256.Sum256([]byte(name)))
	}
	return tool.Identity("shared:" + name)
}

// payers returns whom a rule's rate and budget count a call against. An empty name is nobody.
//
// Whomever the call is made for pays, if the rule covers them. A plugin or a peer that makes it
// pays if the rule names it, or if it covers it by "*" and nobody else pays. The program never does.
func (p *policy) payers(rule *compiledRule, caller *tool.Caller) (payers [2]tool.Identity) {
	if other := caller.OnBehalfOf; other != nil && other.Identity != tool.Program {
		principal := tool.Caller{Identity: other.Identity, Groups: other.Groups, Tenant: other.Tenant}
		if applies, _ := rule.appliesTo(&principal, p.groups); applies {
			payers[0] = payerName(&principal)
		}
	}
	if caller.Identity != tool.Program {
		applies, named := rule.appliesTo(caller, p.groups)
		if named || applies && payers[0] == "" {
			payers[1] = payerName(caller)
		}
	}
	switch {
	case payers == [2]tool.Identity{}:
	case rule.sharedPayer != "":
		return [2]tool.Identity{rule.sharedPayer}
	case payers[0] == payers[1]:
		payers[1] = ""
	}
	return payers
}

// CountCall counts one call against each rate that applies to caller, and against the engine's
// quota. If any of them refuses the call, it counts against none, and the error says how long
// to wait. ctx bounds the wait for the store, which only a rate by the hour or day can need.
func (e *Engine) CountCall(ctx context.Context, caller *tool.Caller, now time.Time) error {
	p := e.policy.Load()
	allowances := make([]Allowance, 0, 4) // a small constant capacity stays on the stack
	for i := range p.rules {
		rule := &p.rules[i]
		if rule.rate == nil {
			continue
		}
		for _, payer := range p.payers(rule, caller) {
			if payer != "" {
				allowances = append(allowances, Allowance{Rate: rule.rate, Payer: payer})
			}
		}
	}
	if p.quota != nil && p.quota.rate != nil {
		allowances = append(allowances, Allowance{Rate: p.quota.rate, Payer: p.quota.Payer})
	}
	if len(allowances) > 0 {
		if err := e.limiter.take(ctx, allowances, now); err != nil {
			return err
		}
	}
	if p.quota != nil {
		p.quota.Used(1, 0)
	}
	return nil
}

// A Budget is the limits on the tokens of one payer.
type Budget struct {
	Payer  tool.Identity
	Limits []tokens.Limit
}

// TokenBudgets returns the budgets that a call by caller counts against. They are in the order of
// their payers, with the quota last, so that two calls never each hold one and wait for the other.
func (e *Engine) TokenBudgets(caller *tool.Caller) []Budget {
	p := e.policy.Load()
	var budgets []Budget
	for i := range p.rules {
		rule := &p.rules[i]
		if rule.tokens == nil {
			continue
		}
		for _, payer := range p.payers(rule, caller) {
			if payer == "" {
				continue
			}
			at, found := slices.BinarySearchFunc(budgets, payer, func(b Budget, payer tool.Identity) int {
				return strings.Compare(string(b.Payer), string(payer))
			})
			if !found {
				budgets = slices.Insert(budgets, at, Budget{Payer: payer})
			}
			budgets[at].Limits = append(budgets[at].Limits, *rule.tokens)
		}
	}
	if p.quota != nil && p.quota.tokens != nil {
		budgets = append(budgets, Budget{Payer: p.quota.Payer, Limits: []tokens.Limit{*p.quota.tokens}})
	}
	return budgets
}
