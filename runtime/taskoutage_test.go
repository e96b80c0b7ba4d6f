package runtime_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/kv"
	"github.com/meshlite/meshlite/internal/storetest"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// An unsureStore answers its next writes of tasks and keys as etcd does during an election:
// with a timeout, whether or not they got through.
type unsureStore struct {
	*storetest.Shared
	through  bool
	timeouts atomic.Int32
}

func (s *unsureStore) Apply(ctx context.Context, batch kv.Batch) (uint64, error) {
	if len(batch.If) == 0 || !strings.Contains(batch.If[0].Key, "/record/") || s.timeouts.Add(-1) < 0 {
		return s.Shared.Apply(ctx, batch)
	}
	if s.through {
		_, _ = s.Shared.Apply(ctx, batch)
	}
	return 0, tool.Errorf(tool.Unavailable, tool.Unknown, "the store did not answer")
}

func newUnsureNode(t *testing.T, through bool) (*runtime.Node, *unsureStore) {
	s := &unsureStore{Shared: &storetest.Shared{Store: storetest.File(t)}, through: through}
	connect := func(context.Context, kv.Config) (kv.Shared, error) { return s, nil }
	return newNode(t, runtime.Config{Store: store.Config{Etcd: []string{"-"}, Driver: kv.NewDriver(connect)}}), s
}

func TestAKeyedResultOutlastsAnOutageOfTheStore(t *testing.T) {
	for _, through := range []bool{false, true} {
		node, s := newUnsureNode(t, through)
		addHandler(t, node, "s/x", func(context.Context, *tool.Call) (tool.Result, error) {
			s.timeouts.Store(2)
			return tool.Text("first"), nil
		})
		callText(t, node, "s/x", nil, runtime.WithIdempotencyKey("k"))
		addHandler(t, node, "s/x", says("second"))
		if got := callText(t, node, "s/x", nil, runtime.WithIdempotencyKey("k")); got != "first" {
			t.Errorf("the key gave %q", got)
		}
	}
}

func TestATaskWhoseWritingSeemedToFailIsNotLeftWorking(t *testing.T) {
	node, s := newUnsureNode(t, true)
	addHandler(t, node, "s/x", says("done"))
	s.timeouts.Store(1)
	_, err := node.StartTask(t.Context(), "s/x", nil)
	wantFailure(t, err, tool.Unavailable, tool.Unknown)
	storetest.Put(t, s, kv.ReplicaPrefix+"other", "") // brings the upkeep forward
	testkit.Eventually(t, "the task to complete", func() bool {
		tasks, _ := node.Tasks(t.Context())
		return len(tasks) == 1 && tasks[0].Status == runtime.TaskCompleted
	})
}

func TestAKeyWhoseClaimSeemedToFailIsFreed(t *testing.T) {
	for _, through := range []bool{false, true} {
		node, s := newUnsureNode(t, through)
		addHandler(t, node, "s/x", says("first"))
		fail := func(key string) {
			s.timeouts.Store(1)
			_, err := node.Call(t.Context(), "s/x", nil, runtime.WithIdempotencyKey(key))
			wantFailure(t, err, tool.Unavailable, tool.NotRun, "could not be recorded")
		}
		fail("left")
		testkit.Eventually(t, "the key to be free for other replicas", func() bool {
			records, err := s.Scan(t.Context(), "key/record/", "", 1)
			return err == nil && len(records) == 0
		})

		fail("retried")
		callText(t, node, "s/x", nil, runtime.WithIdempotencyKey("retried"))
		addHandler(t, node, "s/x", says("second"))
		if got := callText(t, node, "s/x", nil, runtime.WithIdempotencyKey("retried")); got != "first" {
			t.Errorf("the key gave %q", got)
		}
	}
}
