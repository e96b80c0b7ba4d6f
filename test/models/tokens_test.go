package models_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

var asAda = runtime.As("user:ada")

func budget(tokens string) []runtime.Rule {
	return []runtime.Rule{{Who: []string{"user:*", "peer:*"}, Allow: []string{"**"}, Tokens: tokens}}
}

func wantOverBudget(t *testing.T, err error) {
	t.Helper()
	nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "over its budget")
	if failure, ok := errors.AsType[*tool.Error](err); ok && (failure.RetryAfter < time.Hour || failure.RetryAfter > 24*time.Hour) {
		t.Errorf("RetryAfter is %s, want the rest of the day", failure.RetryAfter)
	}
}

// wantTokens checks the sums in a node's journal and metrics.
func wantTokens(t *testing.T, node *runtime.Node, input, output int) {
	t.Helper()
	calls, err := node.Calls(t.Context(), runtime.CallFilter{})
	testkit.Must(t, err)
	var journal, metrics [2]int
	for _, call := range calls {
		journal[0] += call.InputTokens
		journal[1] += call.OutputTokens
	}
	for _, source := range node.Metrics().Sources {
		metrics[0] += int(source.InputTokens)
		metrics[1] += int(source.OutputTokens)
	}
	if want := [2]int{input, output}; journal != want || metrics != want {
		t.Errorf("%s has %v tokens in its journal and %v in its metrics, want %v", node.Name(), journal, metrics, want)
	}
}

func TestABudgetBindsEachIdentityAcrossRestartsAndReplicas(t *testing.T) {
	t.Parallel()
	model := newProvider(t, answers(200, hello)).model("openai")
	shared, _ := nodetest.SharedStore(t)
	first := newNode(t, model, runtime.Config{Name: "first", Store: shared, Access: budget("80/d")})
	second := newNode(t, model, runtime.Config{Name: "second", Store: shared, Access: budget("80/d")})
	nodetest.CallText(t, first, "fast/chat", hi, asAda)
	nodetest.CallText(t, second, "fast/chat", hi, asAda)
	_, err := chat(t, first, asAda)
	wantOverBudget(t, err)
	wantTokens(t, first, 30, 10)
	testkit.Must(t, errors.Join(first.Close(), second.Close()))

	node := newNode(t, model, runtime.Config{Name: "first", Store: shared, Access: budget("79/d")})
	_, err = chat(t, node, asAda)
	wantOverBudget(t, err)
	nodetest.AddHandler(t, node, "kit/hello", nodetest.Says("hello"))
	nodetest.CallText(t, node, "kit/hello", nil, asAda)
	nodetest.CallText(t, node, "fast/chat", hi, runtime.As("user:bob"))
	nodetest.CallText(t, node, "fast/chat", hi)

	testkit.Must(t, node.SetAccess(budget("81/d")))
	nodetest.CallText(t, node, "fast/chat", hi, asAda)
	if err := node.SetAccess(budget("1M/week")); err == nil {
		t.Error("a budget that makes no sense was accepted")
	}
}

func TestCallsThatOverlapOvershootByOneAtTheMost(t *testing.T) {
	t.Parallel()
	p := newProvider(t, answers(200, hello))
	node := newNode(t, p.model("openai"), runtime.Config{Access: budget("190/d")})
	var succeeded atomic.Int64
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			// Its estimate is far above the budget, which must not keep it from its turn.
			_, err := node.Call(t.Context(), "fast/chat", map[string]any{"messages": []any{map[string]string{"role": "user", "content": "Hi"}}}, asAda)
			if err == nil {
				succeeded.Add(1)
			} else {
				wantOverBudget(t, err)
			}
		})
	}
	callers.Wait()
	if succeeded.Load() != 5 || len(p.seen()) != 5 {
		t.Errorf("%d calls of 40 tokens succeeded, with %d requests; want 5", succeeded.Load(), len(p.seen()))
	}
}

func TestCallsWithinABudgetRunTogether(t *testing.T) {
	t.Parallel()
	entered := make(chan struct{}, 8)
	release := make(chan struct{})
	p := newProvider(t, func(w http.ResponseWriter, r *http.Request, body string) {
		entered <- struct{}{}
		select {
		case <-release:
			answers(200, hello)(w, r, body)
		case <-r.Context().Done():
		}
	})
	node := newNode(t, p.model("openai"), runtime.Config{Access: budget("1000/d")})
	var callers sync.WaitGroup
	for range cap(entered) {
		callers.Go(func() { _, _ = chat(t, node, asAda) })
		testkit.Receive(t, "a request", entered)
	}
	close(release)
	callers.Wait()
	wantTokens(t, node, 8*30, 8*10)
}

func TestTasksAndKeyedCallsCountOnce(t *testing.T) {
	t.Parallel()
	node := newNode(t, newProvider(t, answers(200, hello)).model("openai"), runtime.Config{Access: budget("80/d")})
	for range 3 {
		nodetest.CallText(t, node, "fast/chat", hi, asAda, runtime.WithIdempotencyKey("once"))
	}
	task, err := node.StartTask(t.Context(), "fast/chat", hi, asAda)
	testkit.Must(t, err)
	task, err = node.WaitTask(t.Context(), task.ID, asAda)
	testkit.Must(t, err)
	_, err = task.Reply()
	testkit.Must(t, err)

	// A task has no caller to try again, so it waits for the budget.
	task, err = node.StartTask(t.Context(), "fast/chat", hi, asAda)
	testkit.Must(t, err)
	testkit.Eventually(t, "the task has been refused", func() bool {
		refused, _ := node.Calls(t.Context(), runtime.CallFilter{Status: string(tool.Overloaded)})
		return len(refused) > 0
	})
	testkit.Must(t, node.CancelTask(t.Context(), task.ID, asAda))
	wantTokens(t, node, 60, 20)
}

func TestHangingUpCostsTheEstimateAndARefusedRequestNothing(t *testing.T) {
	t.Parallel()
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	slow := newProvider(t, func(_ http.ResponseWriter, r *http.Request, _ string) {
		hangUp()
		<-r.Context().Done()
	})
	node := newNode(t, newProvider(t, answers(401, "")).model("openai"), runtime.Config{Access: budget("20/d")})
	testkit.Must(t, node.AddModel(t.Context(), "slow", slow.model("openai")))
	for range 3 {
		_, err := chat(t, node, asAda)
		nodetest.WantFailure(t, err, tool.Denied, tool.NotRun)
	}
	_, err := node.Call(ctx, "slow/chat", hi, asAda)
	nodetest.WantFailure(t, err, tool.Cancelled, tool.Unknown)
	_, err = chat(t, node, asAda)
	wantOverBudget(t, err)
}

func TestOnlyAModelCanReportTokens(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{Access: budget("10/d")})
	nodetest.AddHandler(t, node, "kit/unmarked", func(context.Context, *tool.Call) (tool.Result, error) {
		return tool.Result{JSON: []byte(`{"content":[],"_meta":{"meshlite/tokens":{"input":999,"output":1}}}`)}, nil
	})
	server := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
	marked := &mcp.Tool{Name: "chat", InputSchema: map[string]any{"type": "object"}, Meta: mcp.Meta{"meshlite/model": true}}
	server.AddTool(marked, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Meta: mcp.Meta{"meshlite/tokens": map[string]int{"input": 999}}}, nil
	})
	testkit.Must(t, node.AddMCPServer(t.Context(), "server", server, tool.Settings{}))
	for range 2 {
		nodetest.CallText(t, node, "kit/unmarked", nil, asAda)
		nodetest.CallText(t, node, "server/chat", nil, asAda)
	}
	wantTokens(t, node, 0, 0)
}

func TestBothNodesCountAndBoundAPeersModel(t *testing.T) {
	t.Parallel()
	hub := nodetest.NewMeshNode(t, "hub", func(cfg *runtime.Config) { cfg.Access = budget("80/d") })
	laptop := nodetest.NewMeshNode(t, "laptop", func(cfg *runtime.Config) { cfg.Access = budget("40/d") })
	testkit.Must(t, hub.AddModel(t.Context(), "fast", newProvider(t, answers(200, hello)).model("openai")))
	laptop.MustJoin(hub)
	laptop.AwaitTool("hub/fast/chat")

	nodetest.CallText(t, laptop.Node, "hub/fast/chat", hi, asAda)
	_, err := laptop.Call(t.Context(), "hub/fast/chat", hi, asAda)
	wantOverBudget(t, err)
	testkit.WantContains(t, err.Error(), "user:ada")
	nodetest.CallText(t, laptop.Node, "hub/fast/chat", hi)
	_, err = laptop.Call(t.Context(), "hub/fast/chat", hi)
	wantOverBudget(t, err)
	testkit.WantContains(t, err.Error(), "peer:laptop")
	wantTokens(t, hub.Node, 60, 20)
	wantTokens(t, laptop.Node, 60, 20)
}

func TestABudgetCountsWhatIsAskedOnItsIdentitysBehalf(t *testing.T) {
	t.Parallel()
	model := newProvider(t, answers(200, hello)).model("openai")
	rules := append(budget("80/d"), runtime.Rule{Who: []string{"group:eng"}, Tokens: "120/d", Shared: true})
	node := newNode(t, model, runtime.Config{Access: rules})
	nodetest.AddHandler(t, node, "kit/ask", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		return node.Call(ctx, "fast/chat", hi)
	})
	ask := func(user tool.Identity) error {
		_, err := node.Call(t.Context(), "kit/ask", nil, runtime.As(user, "eng"))
		return err
	}
	testkit.Must(t, errors.Join(ask("user:ada"), ask("user:ada")))
	testkit.WantContains(t, fmt.Sprint(ask("user:ada")), "user:ada is over its budget")
	testkit.Must(t, ask("user:bob"))
	testkit.WantContains(t, fmt.Sprint(ask("user:bob")), "shared:group:eng is over its budget")
}
