package admin

import (
	"context"

	"github.com/meshlite/meshlite/runtime"
)

// HeldTools gives the tools that the named source holds back, with their differences, once it has
// started. Given "", it gives those of every source, and waits for none.
var HeldTools = define("heldTools", func(ctx context.Context, e *exchange, source string) ([]runtime.HeldTool, error) {
	if source != "" {
		if err := awaitStart(ctx, e.node, source); err != nil {
			return nil, err
		}
	}
	return e.node.HeldTools(ctx, source)
})

// Approve approves tools as [HeldTools] gave them.
var Approve = define("approve", func(ctx context.Context, e *exchange, tools []runtime.HeldTool) (None, error) {
	return None{}, e.node.Approve(ctx, tools...)
})
