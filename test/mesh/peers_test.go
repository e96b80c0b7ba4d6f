package mesh_test

import (
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
)

func TestANodeThatHasGoneFromBehindARelayIsListedUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	chain := newRelayChain(t, 3)
	here, far := chain[0], chain[2]
	here.AwaitRoute("n1", "n2")
	reached := here.Peer("n2")
	before := time.Now()
	testkit.Must(t, far.Close())

	here.AwaitState("n2", runtime.PeerDown)
	gone := here.Peer("n2")
	if gone.Via != "n1" || gone.Key != reached.Key || gone.Tools != 0 || !strings.Contains(gone.LastError, "n1 has no route") {
		t.Errorf("the node is %+v", gone)
	}
	if reached.Since.IsZero() || gone.Since.Before(before) || gone.LastErrorAt.Before(before) {
		t.Errorf("it was stopped at %v, and was first %+v and then %+v", before, reached, gone)
	}
	here.RestartNode()
	if again := here.Peer("n2"); again.State != runtime.PeerDown || !again.Since.Equal(gone.Since) {
		t.Errorf("after a restart it is %+v, want it down since %v", again, gone.Since)
	}
	testkit.Must(t, here.RemovePeer(t.Context(), "n2"))
	here.AwaitState("n2", "")
}
