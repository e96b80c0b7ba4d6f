package runs_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// laptopAndHub returns two linked nodes, each with the plugin.
func laptopAndHub(t *testing.T, adjustHub ...func(*runtime.Config)) (laptop, hub *nodetest.MeshNode) {
	hub = nodetest.NewMeshNode(t, "hub", append(adjustHub, withAgent(t))...)
	laptop = nodetest.NewMeshNode(t, "laptop", nodetest.BehindNAT, withAgent(t))
	laptop.MustJoin(hub)
	laptop.AwaitTool("hub/agent/run")
	return laptop, hub
}

// crashAndRestore returns a node that has what the laptop had stored, while the hub saw it vanish.
func crashAndRestore(t *testing.T, laptop, hub *nodetest.MeshNode) *host {
	dataDir := restored(t, laptop.Node)
	hub.BlockInbound()
	hub.Proxy.Cut()
	nodetest.StopAtOnce(t, laptop.Node)
	hub.UnblockInbound()
	return newHost(t, func(cfg *runtime.Config) {
		cfg.Name = "laptop"
		cfg.DataDir = dataDir
		nodetest.SharePluginCache(t)(cfg)
	})
}

func TestAStepThatAPeerServedIsFetchedAgainAfterACrash(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	gate := nodetest.AddGate(t, hub.Node, "test/slow")
	laptop.AwaitTool("hub/test/slow")
	id := on(t, laptop.Node).start("call|hub/test/slow")
	testkit.Receive(t, "the step", gate.Entered)

	h := crashAndRestore(t, laptop, hub)
	gate.Open()
	h.wantLines(id, "released")
	wantEqual(t, "the calls that were made again", len(gate.Entered), 0)
}

func TestAStepThatThePeerHasForgottenIsNotRunAgain(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t, func(cfg *runtime.Config) { cfg.Limits.Retention = time.Nanosecond })
	gate := nodetest.AddGate(t, hub.Node, "test/slow")
	laptop.AwaitTool("hub/test/slow")
	id := on(t, laptop.Node).start("try-call|hub/test/slow")
	testkit.Receive(t, "the step", gate.Entered)

	h := crashAndRestore(t, laptop, hub)
	gate.Open()
	testkit.WantContains(t, h.lines(id)[0], "unknown notRun=false", "limits.retention")
	wantEqual(t, "the calls that were made again", len(gate.Entered), 0)
}

func TestCancellingReachesAStepOnAPeer(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t, nodetest.AsRelay)
	far := nodetest.NewMeshNode(t, "far")
	far.MustJoin(hub)
	for _, node := range []*nodetest.MeshNode{hub, far} {
		gate := nodetest.AddGate(t, node.Node, "test/slow")
		address := node.Name() + "/test/slow"
		laptop.AwaitTool(address)
		id := on(t, laptop.Node).start("call|" + address)
		testkit.Receive(t, "the step", gate.Entered)
		testkit.Must(t, laptop.CancelTask(t.Context(), id))
		wantEqual(t, address, testkit.Receive(t, "the step's end", gate.Left), context.Canceled)
	}
}

func TestARunOnAPeerIsATaskHereToo(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	h := on(t, laptop.Node)
	id := h.startAt("hub/agent/run", script("signal|go", "ask|Well?"))
	h.signal(id, "go", 1)
	key, _ := h.question(id)

	laptop.RestartNode()
	hub.RestartNode()
	laptop.AwaitTool("hub/agent/run")
	h = on(t, laptop.Node)
	keyAfter, _ := h.question(id)
	wantEqual(t, "the question's key", keyAfter, key)
	h.answer(id, "yes")
	h.wantLines(id, "1", "yes")
	wantEqual(t, "the steps", fmt.Sprint(h.stepNames(id)), "[signal go question Well?]")
	nodetest.WantFailure(t, h.SignalTask(t.Context(), id, "go", nil), tool.Conflict, tool.NotRun, "has finished")

	calls, err := h.Calls(t.Context(), runtime.CallFilter{})
	testkit.Must(t, err)
	for _, call := range calls {
		if call.Method == tool.GetTask && call.Status == "ok" {
			t.Fatalf("a look at the task was recorded as the call %s", call.Address)
		}
	}
}

func TestARunOnAPeerOutlastsTheTimeOfOtherTasks(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	h := on(t, laptop.Node)
	const limit = 2 * time.Second
	laptop.Reconfigure(func(cfg *runtime.Config) {
		cfg.Limits = tool.Limits{TaskTimeout: limit, Retention: 50 * time.Millisecond}
	})
	laptop.RestartNode()
	laptop.AwaitTool("hub/agent/run")
	h.Node = laptop.Node
	id := h.startAt("hub/agent/run", script("signal|go", "ask|Well?"))
	h.awaitSuspended(id, "signal")

	// This one is made later, and expires as the first would have.
	nodetest.AddGate(t, hub.Node, "test/slow")
	laptop.AwaitTool("hub/test/slow")
	ordinary := h.startAt("hub/test/slow", nil)
	testkit.Eventually(t, "an ordinary task to expire", func() bool {
		_, err := h.Task(t.Context(), ordinary)
		return tool.CodeOf(err) == tool.NotFound
	})
	h.signal(id, "go", nil)
	h.question(id)
}

func TestARunWaitsForARunOnAPeer(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	h := on(t, laptop.Node)
	id := h.start("call|hub/agent/run|" + string(script("ask|Well?")))
	h.answer(id, "yes")
	h.wantLines(id, "yes")

	id = h.start("call|hub/agent/run|" + string(script("ask|Never?")))
	h.question(id)
	testkit.Must(t, h.CancelTask(t.Context(), id))
	testkit.Eventually(t, "the peer's run to be cancelled", func() bool {
		cancelled, _ := hub.FindTasks(t.Context(), runtime.TaskFilter{Statuses: []runtime.TaskStatus{runtime.TaskCancelled}})
		return len(cancelled) == 1
	})
}

func TestACallerOnAPeerWaitsForARun(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	text := nodetest.CallText(t, laptop.Node, "hub/agent/run", script("ask|Who?"), nodetest.Answers(string(accepted("Ada"))))
	wantEqual(t, "the result", text, "Ada")

	var err error
	// On a busy machine the peer's error can come too late.
	for timeout := 500 * time.Millisecond; !strings.Contains(fmt.Sprint(err), "goes on") && timeout < testkit.Patience; timeout *= 2 {
		_, err = laptop.Call(t.Context(), "hub/agent/run", script("signal|go"), runtime.WithTimeout(timeout))
	}
	nodetest.WantFailure(t, err, tool.Timeout, tool.Unknown, "on hub")
	on(t, hub.Node).awaitSuspended(taskIn(t, err), "signal")
}

func TestAPeerThatWasOutOfReachHearsOfACancellation(t *testing.T) {
	t.Parallel()
	laptop, hub := laptopAndHub(t)
	h := on(t, laptop.Node)
	id := h.start("call|hub/agent/run|" + string(script("ask|Never?")))
	h.question(id)
	hub.BlockInbound()
	hub.Proxy.Cut()
	testkit.Must(t, h.CancelTask(t.Context(), id))

	// Other runs are not held up meanwhile.
	other := h.start("signal|go")
	h.awaitSuspended(other, "signal")
	h.signal(other, "go", 1)
	h.wantLines(other, "1")

	laptop.RestartNode()
	hub.UnblockInbound()
	for _, node := range []struct {
		*nodetest.MeshNode
		cancelled int
	}{{hub, 1}, {laptop, 2}} {
		testkit.Eventually(t, "the child to be cancelled on "+node.Name(), func() bool {
			cancelled, _ := node.FindTasks(t.Context(), runtime.TaskFilter{Statuses: []runtime.TaskStatus{runtime.TaskCancelled}})
			return len(cancelled) == node.cancelled
		})
	}
}
