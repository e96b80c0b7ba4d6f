package runtime

import "github.com/meshlite/meshlite/runtime/internal/access"

// A Rule says what some identities may use. In an address pattern "*" matches within one
// part and "**" across parts. A denial by any rule wins, and the program itself is never denied.
type Rule struct {
	// Who lists identities: "local", "token:NAME", "user:SUBJECT", "group:NAME", "peer:NAME"
	// or "plugin:NAME", each of which may end in "*". A lone "*" is everyone, but allows
	// nothing to a peer or a plugin.
	Who []string `json:"who"`

	// Allow has patterns of the addresses that they may use.
	Allow []string `json:"allow,omitempty"`

	// Deny has patterns of the addresses that they may not use or see.
	Deny []string `json:"deny,omitempty"`

	// Confirm has patterns of the addresses for which the user must agree to each call.
	Confirm []string `json:"confirm,omitempty"`

	// Rate limits each identity's calls, as in "100/s", "20/m" or "500/h". Empty means no limit.
	Rate string `json:"rate,omitempty"`
}

// SetAccess replaces the access rules at once. After an error the old ones stay.
func (n *Node) SetAccess(rules []Rule) error { return n.rules.SetRules(accessRules(rules)) }

func accessRules(rules []Rule) []access.Rule {
	converted := make([]access.Rule, len(rules))
	for i, rule := range rules {
		converted[i] = access.Rule(rule)
	}
	return converted
}
