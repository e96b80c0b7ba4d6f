package wasmhost

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/tool"
)

func TestCallsWaitOnlyBrieflyBehindACrowdAtTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pool{plugin: &Plugin{host: &Host{limits: tool.Limits{PluginInstances: crowd + 2}}}, busy: crowd}
		var admitted atomic.Int32
		call := func(depth int) {
			go func() {
				if p.admit(t.Context(), &tool.Route{Depth: depth}) == nil {
					admitted.Add(1)
				}
			}()
		}
		want := func(when string, n int32) {
			t.Helper()
			if synctest.Wait(); admitted.Swap(0) != n {
				t.Fatalf("%s, other than %d calls were admitted", when, n)
			}
		}

		p.plugin.atLock.Store(crowd)
		for range 4 {
			call(0)
		}
		want("behind a crowd", 0)
		call(1)
		want("with a nested call", 1)
		p.release(nil)
		want("after a release that leaves the crowd", 0)

		p.plugin.atLock.Store(crowd - 1)
		p.release(nil)
		want("after a release that thins it", 1)

		p.plugin.atLock.Store(crowd)
		time.Sleep(crowdWait)
		want("when three are overdue, with room for two", 2)
		p.release(nil)
		want("when there is room for the third", 1)
	})
}
