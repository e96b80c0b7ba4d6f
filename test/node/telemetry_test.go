package node_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func withTraceParent(call *tool.Call) { call.Trace.Parent = traceParent }

func TestOneSpanPerCallAndAnErrorOnlyIfItFailed(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	node := nodetest.New(t, runtime.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	attempts := 0
	nodetest.AddHandler(t, node, "s/flaky", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		attempts++
		if attempts < 3 {
			return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "not yet")
		}
		return tool.Text(call.Trace.Parent), nil
	})
	nodetest.AddHandler(t, node, "s/outer", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		return node.Call(ctx, "s/flaky", nil)
	})
	passedOn := nodetest.CallText(t, node, "s/outer", nil, withTraceParent)
	_ = nodetest.CallError(t, node, "s/missing")

	ended := spans.Ended()
	if len(ended) != 3 {
		t.Fatalf("got %d spans, want 3", len(ended))
	}
	inner := ended[0]
	outer := ended[1]
	failed := ended[2]
	if outer.Parent().SpanID().String() != "b7ad6b7169203331" {
		t.Error("the outer span is not a child of the caller's")
	}
	if inner.Parent().SpanID() != outer.SpanContext().SpanID() {
		t.Error("the inner span is not a child of the outer")
	}
	testkit.WantContains(t, passedOn, inner.SpanContext().SpanID().String())
	attributes := map[string]string{}
	for _, attribute := range inner.Attributes() {
		attributes[string(attribute.Key)] = attribute.Value.String()
	}
	if inner.Name() != "tools/call s/flaky" || failed.Name() != "tools/call" {
		t.Errorf("the spans are named %q and %q", inner.Name(), failed.Name())
	}
	if attributes["meshlite.attempts"] != "3" || attributes["meshlite.response.size"] == "0" || attributes["mcp.method.name"] != "tools/call" {
		t.Errorf("the inner span has %v", attributes)
	}
	if inner.Status().Code == codes.Error || outer.Status().Code == codes.Error || failed.Status().Code != codes.Error {
		t.Errorf("got the statuses %v, %v and %v", inner.Status(), outer.Status(), failed.Status())
	}
}

func TestTraceContextPassesThroughANodeThatMakesNoSpans(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{})
	nodetest.AddHandler(t, node, "s/x", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(call.Trace.Parent), nil
	})
	if got := nodetest.CallText(t, node, "s/x", nil, withTraceParent); got != traceParent {
		t.Errorf("the source got %q", got)
	}
}

func TestJournalAndMetrics(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{Name: "n", DataDir: t.TempDir()}
	node := nodetest.New(t, cfg)
	nodetest.AddHandler(t, node, "s/x", nodetest.Says("hi"))
	nodetest.CallText(t, node, "s__x", map[string]string{"password": "hunter2"})
	_ = nodetest.CallError(t, node, "s/x", runtime.As("user:eve"))
	sources := node.Metrics().Sources
	if len(sources) != 2 {
		t.Fatalf("got the metrics %+v", sources)
	}
	unrouted, served := sources[0], sources[1]
	if unrouted.Calls["denied"] != 1 || served.Source != "s" || served.Calls["ok"] != 1 {
		t.Errorf("got the metrics %+v", sources)
	}
	testkit.Must(t, node.Close())

	node = nodetest.New(t, cfg)
	var seen []string
	for record, err := range node.FollowCalls(t.Context(), runtime.CallFilter{Address: "s/*"}) {
		testkit.Must(t, err)
		seen = append(seen, fmt.Sprint(record.Sequence, " ", record.Caller, " ", record.Status, " ", record.RequestBytes, record.Arguments))
		if len(seen) == 3 {
			break
		}
		if len(seen) == 2 {
			_ = nodetest.CallError(t, node, "other/x")
			_ = nodetest.CallError(t, node, "s/later")
		}
	}
	if got, want := strings.Join(seen, "; "), "1 program ok 22; 2 user:eve denied 0; 4 program not_found 0"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if failed, err := node.Calls(t.Context(), runtime.CallFilter{Status: "failed", Caller: "user:*"}); err != nil || len(failed) != 1 {
		t.Errorf("got %+v, %v", failed, err)
	}
}
