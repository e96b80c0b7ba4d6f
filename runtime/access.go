package runtime

import (
	"errors"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
)

// A Rule says what some identities may use. In an address pattern "*" matches within one
// part and "**" across parts. A denial by any rule wins, and the program itself is never denied.
type Rule struct {
	// Who lists identities: "local", "token:NAME", "user:SUBJECT", "group:NAME", "peer:NAME",
	// "plugin:NAME" or "tenant:NAME", each of which may end in "*". A lone "*" is everyone, but allows
	// nothing to a peer or a plugin.
	Who []string `json:"who"`

	// Allow has patterns of the addresses that they may use.
	Allow []string `json:"allow,omitempty"`

	// Deny has patterns of the addresses that they may not use or see.
	Deny []string `json:"deny,omitempty"`

	// Confirm has patterns of the addresses for which the user must agree to each call.
	Confirm []string `json:"confirm,omitempty"`

	// Rate limits each identity's calls, as in "100/s", "20/m" or "500/h", with those that plugins
	// make on its behalf. The count by the hour or day is in the store, so restarts keep it and replicas
	// share it. Empty means no limit.
	Rate string `json:"rate,omitempty"`

	// Tokens limits the tokens that each identity's calls to models use, as in "1000000/d". The
	// count is in the store, so restarts keep it and replicas share it. Empty means no limit.
	Tokens string `json:"tokens,omitempty"`

	// Shared gives all whom the rule covers one Rate and one budget of Tokens between them.
	Shared bool `json:"shared,omitempty"`
}

// SetAccess replaces the access rules at once. After an error the old ones stay.
func (n *Node) SetAccess(rules []Rule) error { return n.rules.SetRules(accessRules(rules)) }

// startTokenLedger returns the ledger of the rules' budgets, and keeps it free of ended periods.
func (n *Node) startTokenLedger() *tokens.Ledger {
	ledger := tokens.NewLedger(n.shared)
	n.background.Go(func() {
		for backoff.Sleep(n.ctx, time.Hour) {
			_ = ledger.Sweep(n.ctx) // The next sweep deletes what this one could not.
		}
	})
	return ledger
}

// tendRateLeases gives the store back what this node has drawn from long rates and does not use.
func (n *Node) tendRateLeases() {
	n.rules.TendLeases(n.ctx, func(err error) {
		// An erased or suspended tenant's store takes no writes, and nothing is amiss.
		if !errors.Is(err, errTenantFenced) {
			n.log.Warn("unused calls could not be returned to their rate limits, and count as made", "error", err)
		}
	})
}

func accessRules(rules []Rule) []access.Rule {
	converted := make([]access.Rule, len(rules))
	for i, rule := range rules {
		converted[i] = access.Rule(rule)
	}
	return converted
}
