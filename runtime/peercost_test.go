package runtime_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// Both nodes have the default configuration: TLS, access checks, deadlines, metrics and the journal.
func TestASmallPeerCallAllocatesLittle(t *testing.T) {
	far := newNode(t, runtime.Config{Name: "far", Mesh: runtime.Mesh{Listen: "127.0.0.1:0", Export: []string{"**"}}})
	addHandler(t, far, "tools/echo", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Result{JSON: call.Arguments}, nil
	})
	near := newNode(t, runtime.Config{Name: "near"})
	invite, err := far.Invite(t.Context(), runtime.InviteOptions{})
	must(t, err)
	_, err = near.Join(t.Context(), invite)
	must(t, err)

	message := json.RawMessage(`{"text":"` + strings.Repeat("x", 245) + `"}`)
	allocations := testing.AllocsPerRun(2000, func() {
		if result, err := near.Call(t.Context(), "far/tools/echo", message); string(result.JSON) != string(message) {
			t.Fatalf("got %s and error %v", result.JSON, err)
		}
	})
	if t.Logf("%v allocations", allocations); allocations > 24 {
		t.Error("a call may make 24 allocations on the two nodes")
	}
}
