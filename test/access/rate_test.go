package access_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// newRatedNode starts a node with the tool "s/x", which every user may call at a rate.
func newRatedNode(t *testing.T, cfg runtime.Config, rate string) *runtime.Node {
	t.Helper()
	cfg.Access = []runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"**"}, Rate: rate}}
	node := nodetest.New(t, cfg)
	nodetest.AddHandler(t, node, "s/x", nodetest.Says("hi"))
	return node
}

// admitted calls until the rate refuses, or most calls have been made, and returns how many were.
func admitted(t *testing.T, node *runtime.Node, most int, as runtime.CallOption) int {
	t.Helper()
	for made := range most {
		_, err := node.Call(t.Context(), "s/x", nil, as)
		if failure, ok := errors.AsType[*tool.Error](err); ok {
			if failure.Code != tool.Overloaded || failure.RetryAfter <= 0 {
				t.Errorf("the refusal is %+v", failure)
			}
			return made
		}
	}
	return most
}

func wantAdmitted(t *testing.T, node *runtime.Node, as runtime.CallOption, want int) {
	t.Helper()
	if got := admitted(t, node, want+1, as); got != want {
		t.Errorf("%d calls were admitted, want %d", got, want)
	}
}

var asAnn = runtime.As("user:ann")

func TestASharedRateCountsAllWhomItCovers(t *testing.T) {
	t.Parallel()
	node := newRatedNode(t, runtime.Config{}, "")
	testkit.Must(t, node.SetAccess([]runtime.Rule{
		{Who: []string{"user:*"}, Allow: []string{"**"}, Rate: "3/d"},
		{Who: []string{"group:eng"}, Rate: "5/d", Shared: true},
	}))
	wantAdmitted(t, node, runtime.As("user:ann", "eng"), 3)
	wantAdmitted(t, node, runtime.As("user:bob", "eng"), 2)
	err := nodetest.CallError(t, node, "s/x", runtime.As("user:eve", "eng"))
	nodetest.WantFailure(t, err, tool.Overloaded, tool.NotRun, "shared:group:eng is over its rate limit of 5/d")
	wantAdmitted(t, node, runtime.As("user:eve"), 3)

	if err := node.SetAccess([]runtime.Rule{{Who: []string{"*"}, Shared: true}}); err == nil {
		t.Error("a rule that has nothing to share was accepted")
	}
}

func TestALongRateSurvivesARestart(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir()}
	node := newRatedNode(t, cfg, "200/d")
	admitted(t, node, 30, asAnn) // A lease is then only partly used.
	testkit.Must(t, node.Close())

	node = newRatedNode(t, cfg, "200/d")
	wantAdmitted(t, node, asAnn, 170)
	testkit.Must(t, node.Close())

	node = newRatedNode(t, cfg, "200/d")
	wantAdmitted(t, node, asAnn, 0)
	nodetest.CallText(t, node, "s/x", nil, runtime.As("user:bob"))
}

// A watchedStore counts the writes of rates, and can make them fail.
type watchedStore struct {
	*storekit.Shared
	writes atomic.Int32
	broken atomic.Bool
}

func (s *watchedStore) Apply(ctx context.Context, batch store.Batch) (uint64, error) {
	if len(batch.Put) == 1 && strings.HasPrefix(batch.Put[0].Key, "usage/") {
		if s.broken.Load() {
			return 0, tool.Errorf(tool.Unavailable, tool.NotRun, "the store is down")
		}
		s.writes.Add(1)
	}
	return s.Shared.Apply(ctx, batch)
}

func newWatchedStore(t *testing.T) (store.Config, *watchedStore) {
	_, shared := nodetest.SharedStore(t)
	watched := &watchedStore{Shared: shared}
	return nodetest.StoreConfig(watched), watched
}

func TestACrashGivesNobodyMoreCalls(t *testing.T) {
	t.Parallel()
	for rate, left := range map[int][2]int{10: {3, 3}, 200: {189, 193}} {
		settings, watched := newWatchedStore(t)
		text := strconv.Itoa(rate) + "/d"
		crashed := newRatedNode(t, runtime.Config{Name: "crashed", Store: settings}, text)
		admitted(t, crashed, 7, asAnn)
		watched.broken.Store(true) // So the store has only what it would have after a kill.
		testkit.Must(t, crashed.Close())
		watched.broken.Store(false)

		next := newRatedNode(t, runtime.Config{Name: "next", Store: settings}, text)
		if got := admitted(t, next, rate, asAnn); got < left[0] || got > left[1] {
			t.Errorf("of %s, %d calls were left after 7 and a crash, want from %d to %d", text, got, left[0], left[1])
		}
	}
}

func TestReplicasShareALongRate(t *testing.T) {
	t.Parallel()
	settings, _ := nodetest.SharedStore(t)
	var total atomic.Int64
	var callers sync.WaitGroup
	nodes := []*runtime.Node{
		newRatedNode(t, runtime.Config{Name: "a", Store: settings}, "120/d"),
		newRatedNode(t, runtime.Config{Name: "b", Store: settings}, "120/d"),
	}
	for i := range 8 {
		callers.Go(func() { total.Add(int64(admitted(t, nodes[i%2], 200, asAnn))) })
	}
	callers.Wait()
	if total.Load() != 120 {
		t.Errorf("the replicas admitted %d calls, want 120", total.Load())
	}
}

func TestALongRateSeldomWritesAndRefusesWhatItCannotCount(t *testing.T) {
	t.Parallel()
	settings, watched := newWatchedStore(t)
	node := newRatedNode(t, runtime.Config{Store: settings}, "100000/d")
	if got := admitted(t, node, 1000, asAnn); got != 1000 || watched.writes.Load() != 1 {
		t.Errorf("%d calls took %d writes", got, watched.writes.Load())
	}
	watched.broken.Store(true)
	nodetest.CallText(t, node, "s/x", nil, asAnn)
	nodetest.WantFailure(t, nodetest.CallError(t, node, "s/x", runtime.As("user:bob")), tool.Unavailable, tool.NotRun, "rate limit", "the store is down")
	watched.broken.Store(false)
	nodetest.CallText(t, node, "s/x", nil, runtime.As("user:bob"))
}
