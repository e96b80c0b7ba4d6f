package dispatch

// This file counts the tokens of calls to models, and keeps callers within their budgets.

import (
	"context"
	"errors"

	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// errBudget is the cause of a failure that a caller's budget gave, which says nothing of the source's health.
var errBudget = errors.New("the budget of tokens did not admit the call")

// countsTokens reports whether a call is to a model. The mark of a plugin or an MCP server is not
// believed, since with it that source could spend its callers' budgets by a false report.
func (s *sourceSnapshot) countsTokens(call *tool.Call) bool {
	if !s.marks(call.Name).Model || call.Method != tool.CallTool {
		return false
	}
	return s.remote || s.local.Kind == "model" || s.local.Kind == "go" || s.local.Kind == "custom"
}

// serve gives one attempt to its source, and counts the tokens if that is a model.
func (d *Dispatcher) serve(ctx context.Context, active *activeCall, source *sourceSnapshot, call *tool.Call) (tool.Result, error) {
	switch {
	case !source.countsTokens(call):
		return source.serve(ctx, active, call, d.cfg.Limits.SourceCalls)
	case d.worksForTenant(&call.Caller):
		return d.serveModelForTenant(ctx, active, source, call)
	default:
		return d.serveModel(ctx, active, source, call)
	}
}

func (d *Dispatcher) serveModel(ctx context.Context, active *activeCall, source *sourceSnapshot, call *tool.Call) (tool.Result, error) {
	result, err := d.withinBudgets(ctx, &call.Caller, call, func() (tool.Result, error) {
		return source.serve(ctx, active, call, d.cfg.Limits.SourceCalls)
	})
	if err == nil {
		usage, _ := tokens.Reported(result.JSON)
		active.tokens = &usage
		d.rules.CountTokens(usage.Total())
	}
	return result, err
}

// withinBudgets holds a call's estimate in each of payer's budgets while serve runs, and then charges them.
func (d *Dispatcher) withinBudgets(ctx context.Context, payer *tool.Caller, call *tool.Call, serve func() (tool.Result, error)) (result tool.Result, err error) {
	budgets := d.rules.TokenBudgets(payer)
	var estimate tokens.Usage
	if len(budgets) > 0 {
		estimate = tokens.Estimate(call.Arguments)
	}
	for _, budget := range budgets {
		// If a later budget refuses the call, its outcome is not_run, and so this one is charged nothing.
		hold, failure := d.cfg.Tokens.Reserve(ctx, budget.Payer, budget.Limits, estimate.Total())
		if failure != nil {
			failure.Cause = errors.Join(errBudget, failure.Cause)
			return tool.Result{}, failure
		}
		defer func() {
			hold.SettleByDeadline(ctx, charge(estimate, result, err), func(settleErr error) {
				d.cfg.Log.Warn("a call's tokens were not stored, so its estimate counts", "caller", budget.Payer, "error", settleErr)
			})
		}()
	}
	return serve()
}

// charge returns the tokens that an attempt counts for. One that may have run and reported nothing
// counts for its estimate, so that a caller gains nothing by hanging up before the reply.
func charge(estimate tokens.Usage, result tool.Result, err error) int64 {
	if usage, reported := tokens.Reported(result.JSON); reported && err == nil {
		return usage.Total()
	}
	failure, failed := errors.AsType[*tool.Error](err)
	switch {
	case failed && failure.Outcome == tool.NotRun, result.Type == tool.InputRequired:
		return 0
	case failed && failure.Code == tool.Unavailable:
		// A provider's outage is not the caller's doing, and should not empty its budget.
		return int64(estimate.Input)
	default:
		return estimate.Total()
	}
}
