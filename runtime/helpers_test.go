package runtime_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newNode starts a node that closes with the test.
func newNode(t testing.TB, cfg runtime.Config) *runtime.Node {
	t.Helper()
	node, err := runtime.New(cfg)
	must(t, err)
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Errorf("close %s: %v", node.Name(), err)
		}
	})
	return node
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addHandler adds a raw tool that takes any arguments.
func addHandler(t testing.TB, node *runtime.Node, address string, handler tool.Handler) {
	t.Helper()
	must(t, node.AddHandler(address, mcp.Tool{}, handler))
}

// says returns a handler whose result is text.
func says(text string) tool.Handler {
	return func(context.Context, *tool.Call) (tool.Result, error) { return tool.Text(text), nil }
}

// callText calls a tool that must succeed, and returns its text.
func callText(t testing.TB, node *runtime.Node, name string, args any, options ...runtime.CallOption) string {
	t.Helper()
	result, err := node.Call(t.Context(), name, args, options...)
	if err != nil || result.IsError {
		t.Fatalf("call %s: %s, %v", name, result.JSON, err)
	}
	return result.Text()
}

// wantFailure checks err's code and outcome, and that it says each of words.
func wantFailure(t testing.TB, err error, code tool.Code, outcome tool.Outcome, words ...string) {
	t.Helper()
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok || failure.Code != code || failure.Outcome != outcome {
		t.Fatalf("got the error %v, want %s and %s", err, code, outcome)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error %q does not say %q", err, word)
		}
	}
}

// sourceStatus returns the status of a local source, or the zero value.
func sourceStatus(node *runtime.Node, name string) runtime.SourceStatus {
	for _, source := range node.Status().Sources {
		if source.Name == name && source.Node == "" {
			return source
		}
	}
	return runtime.SourceStatus{}
}
