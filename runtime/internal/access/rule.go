package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// whoKinds are what may come before the colon in a rule's Who.
var whoKinds = []string{"token", "user", "group", "peer", "plugin", "tenant"}

// A Rule allows, denies or asks to confirm address patterns for some identities,
// and may limit the rate of their calls and the tokens that they use.
type Rule struct {
	Who, Allow, Deny, Confirm []string
	// Rate is like "100/s", or empty for no limit.
	Rate string
	// Tokens is like "1000000/d", or empty for no budget.
	Tokens string
	// Shared counts all whom the rule covers together, against Rate and Tokens.
	Shared bool
}

// groupsByIdentity has the groups that the node itself knows an identity to be in.
type groupsByIdentity map[tool.Identity][]string

// A compiledRule is a Rule made ready for matching.
type compiledRule struct {
	who                  []string
	allow, deny, confirm patterns
	rate                 *Rate         // nil if there is none
	tokens               *tokens.Limit // likewise
	sharedPayer          tool.Identity // empty unless the rule is shared
}

// CheckRules returns the error that [Engine.SetRules] would.
func CheckRules(rules []Rule) error {
	_, err := compileRules(rules)
	return err
}

func compileRules(rules []Rule) ([]compiledRule, error) {
	compiled := make([]compiledRule, len(rules))
	for i, rule := range rules {
		var err error
		compiled[i], err = compileRule(rule)
		if err != nil {
			return nil, fmt.Errorf("access rule %d: %w", i+1, err)
		}
		if slices.ContainsFunc(compiled[:i], compiled[i].hasSameRateLimit) {
			compiled[i].rate = nil // The two would have one bucket, and count each call twice.
		}
	}
	return compiled, nil
}

func compileRule(rule Rule) (compiledRule, error) {
	if len(rule.Who) == 0 {
		return compiledRule{}, errors.New(`"who" is empty; "*" means every client`)
	}
	for _, who := range rule.Who {
		kind, name, _ := strings.Cut(who, ":")
		named := name != "" && slices.Contains(whoKinds, kind)
		if !named && who != "*" && who != string(tool.Local) {
			return compiledRule{}, fmt.Errorf("%q is not *, local, token:NAME, user:SUBJECT, group:NAME, peer:NAME, plugin:NAME or tenant:NAME", who)
		}
	}
	if err := CheckPatterns(slices.Concat(rule.Allow, rule.Deny, rule.Confirm)); err != nil {
		return compiledRule{}, err
	}
	sharedPayer := sharedPayerName(rule.Who)
	rate, err := ParseRate(rule.Rate, string(sharedPayer))
	if err != nil {
		return compiledRule{}, err
	}
	budget, err := parseTokenLimit(rule.Tokens)
	if err != nil {
		return compiledRule{}, err
	}
	if !rule.Shared {
		sharedPayer = ""
	} else if rate == nil && budget == nil {
		return compiledRule{}, errors.New(`"shared" needs a "rate" or "tokens" to share`)
	}
	return compiledRule{
		who:         slices.Clone(rule.Who),
		allow:       newPatterns(rule.Allow),
		deny:        newPatterns(rule.Deny),
		confirm:     newPatterns(rule.Confirm),
		rate:        rate,
		tokens:      budget,
		sharedPayer: sharedPayer,
	}, nil
}

// appliesTo reports whether the rule applies to caller, and whether its allow patterns count
// too. They differ for "*", which restricts everyone but allows nothing to a peer or a plugin.
func (r *compiledRule) appliesTo(caller *tool.Caller, known groupsByIdentity) (applies, mayAllow bool) {
	for _, who := range r.who {
		group, isGroup := strings.CutPrefix(who, "group:")
		switch {
		case who == "*":
			kind := caller.Identity.Kind()
			applies = true
			mayAllow = kind != "peer" && kind != "plugin"
		case isGroup:
			matches := func(name string) bool { return matchName(group, name) }
			mayAllow = slices.ContainsFunc(caller.Groups, matches) || slices.ContainsFunc(known[caller.Identity], matches)
		default:
			mayAllow = matchName(who, string(caller.Identity))
		}
		if mayAllow {
			return true, true
		}
	}
	return applies, false
}

// hasSameRateLimit reports whether both rules set the same rate for the same identities.
func (r *compiledRule) hasSameRateLimit(other compiledRule) bool {
	if r.rate == nil || other.rate == nil {
		return false
	}
	return r.rate.name == other.rate.name && r.sharedPayer == other.sharedPayer
}

// matchName matches a name in full, or by its beginning if pattern ends in "*".
func matchName(pattern, name string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(name, prefix)
	}
	return pattern == name
}
