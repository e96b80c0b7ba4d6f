//go:build unix

package servers_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestAnIdentitysChildStopsWhenIdle(t *testing.T) {
	t.Parallel()
	server := serverWithCallersKey(t)
	server.IdleTimeout = 20 * time.Millisecond
	node := nodeWithServer(t, runtime.Config{}, server)
	setKey(t, node, tool.Program, "key-of-program")
	first := askChildInfo(t, node).Pid
	awaitProcessesGone(t, first)
	if askChildInfo(t, node).Pid == first {
		t.Error("the call reached the child that had exited")
	}
}

func TestIdentitiesChildrenAreBounded(t *testing.T) {
	t.Parallel()
	const limit = 64
	log := newRequestLog(t)
	server := scriptedServer(t, log.flag())
	server.Credentials = "caller"
	node := nodeWithServer(t, runtime.Config{Access: everyoneMayUseEverything}, server)
	as := func(i int) runtime.CallOption { return runtime.As(tool.Identity(fmt.Sprint("user:", i))) }
	oldest := askChildInfo(t, node, as(0)).Pid
	ctx, cancel := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer cancel()
	for i := 1; i <= limit; i++ {
		calling.Go(func() { _, _ = node.Call(ctx, "up/hang", nil, as(i)) })
	}
	log.await(t, `"hang"`, limit)
	awaitProcessesGone(t, oldest)
	nodetest.WantFailure(t, nodetest.CallError(t, node, "up/about", as(0)), tool.Overloaded, tool.NotRun, "64 other identities")
	askChildInfo(t, node, as(1))
}
