package node_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A feature that is not used costs a call nothing. The count is of the whole process, so this test is not parallel.
func TestALocalCallAllocatesThreeTimes(t *testing.T) {
	node := nodetest.New(t, runtime.Config{})
	nodetest.AddHandler(t, node, "tools/echo", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Result{JSON: call.Arguments}, nil
	})
	var message any = json.RawMessage(`{"text":"hello"}`)
	testkit.WantAllocs(t, 3, func() {
		_, err := node.Call(context.Background(), "tools/echo", message)
		testkit.Must(t, err)
	})
}
