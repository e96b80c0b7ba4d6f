package access

import (
	"fmt"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// A Quota bounds all the calls that an engine counts, whoever makes them, as a tenant's does.
type Quota struct {
	// Payer names the quota in errors and in the store.
	Payer tool.Identity
	// Rate and Tokens are as in a [Rule].
	Rate, Tokens string
	// Used is told of each call that no rate refuses, and of the tokens that each model reports.
	Used func(calls, tokens int64)
}

// A compiledQuota is a Quota made ready for counting.
type compiledQuota struct {
	Quota
	rate   *Rate         // nil if there is none
	tokens *tokens.Limit // likewise
}

func compileQuota(quota Quota) (*compiledQuota, error) {
	rate, err := ParseRate(quota.Rate, "quota")
	if err != nil {
		return nil, err
	}
	budget, err := parseTokenLimit(quota.Tokens)
	if err != nil {
		return nil, err
	}
	return &compiledQuota{Quota: quota, rate: rate, tokens: budget}, nil
}

// CheckQuota returns the error that [Engine.SetQuota] would.
func CheckQuota(quota Quota) error {
	_, err := compileQuota(quota)
	return err
}

// SetQuota replaces the engine's quota. An unchanged rate keeps its bucket.
func (e *Engine) SetQuota(quota Quota) error {
	compiled, err := compileQuota(quota)
	if err != nil {
		return err
	}
	// Nobody is told, since a quota changes nothing that is listed.
	e.mu.Lock()
	defer e.mu.Unlock()
	next := *e.policy.Load()
	if next.quota != nil && next.quota.Rate == quota.Rate {
		compiled.rate = next.quota.rate
	}
	next.quota = compiled
	e.policy.Store(&next)
	return nil
}

// CountTokens tells the engine's quota, if it has one, what a model has reported.
func (e *Engine) CountTokens(tokens int64) {
	if quota := e.policy.Load().quota; quota != nil {
		quota.Used(0, tokens)
	}
}

// TokenPeriod returns the period of a budget such as "1000000/d", or zero if the text is not one.
func TokenPeriod(text string) time.Duration {
	_, period, _ := parseCountPerPeriod(text)
	return period
}

// ParseTimePerPeriod parses a quota of time such as "90s/h". It returns zeros for an empty text.
func ParseTimePerPeriod(text string) (allowed, period time.Duration, err error) {
	if text == "" {
		return 0, 0, nil
	}
	length, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	allowed, err = time.ParseDuration(length)
	period = rateUnits[unit]
	if err != nil || allowed <= 0 || period == 0 {
		return 0, 0, fmt.Errorf(`the processor time %q is not like "5s/m", "90s/h" or "20m/d"`, text)
	}
	return allowed, period, nil
}
