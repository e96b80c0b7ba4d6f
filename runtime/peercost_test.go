package runtime_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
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
	testkit.WantAllocs(t, 24, func() {
		if result, err := near.Call(t.Context(), "far/tools/echo", message); string(result.JSON) != string(message) {
			t.Fatalf("got %s and error %v", result.JSON, err)
		}
	})
}
