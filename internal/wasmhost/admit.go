package wasmhost

import (
	"context"
	"slices"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// While a crowd of instances waits for the state's lock, one more would most likely join it, at
// a cost in memory and cache misses. So a call waits for one of theirs, but only for crowdWait,
// since it may not need the state.
const (
	crowd     = 3
	crowdWait = 20 * time.Millisecond
)

// A waiter is a call that waits for its turn in a pool.
type waiter struct {
	depth    int
	overdue  bool // it has waited for crowdWait
	admitted chan struct{}
}

// mayRun gives a nested call one more instance for each level of its depth. Calls that wait
// for their own nested calls then cannot hold all the instances that those could use.
func (p *pool) mayRun(depth int, overdue bool) bool {
	room := !p.Single && p.busy < p.plugin.host.limits.PluginInstances+depth
	return p.busy == 0 || room && (overdue || depth > 0 || p.plugin.atLock.Load() < crowd)
}

// admit counts the caller as busy, when its turn comes.
func (p *pool) admit(ctx context.Context, route *tool.Route) error {
	p.mu.Lock()
	if p.mayRun(route.Depth, false) {
		p.busy++
		p.mu.Unlock()
		return nil
	}
	w := &waiter{depth: route.Depth, admitted: make(chan struct{})}
	p.waiters = append(p.waiters, w)
	p.mu.Unlock()
	defer time.AfterFunc(crowdWait, func() { p.markOverdue(w) }).Stop()

	ctx, cancel := boundNestedWait(ctx, route, "an instance of the plugin")
	defer cancel()
	select {
	case <-w.admitted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	i := slices.Index(p.waiters, w)
	if i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
	p.mu.Unlock()
	if i < 0 { // admitted just now
		p.release(nil)
	}
	return tool.Interrupted(ctx, tool.NotRun)
}

func (p *pool) markOverdue(w *waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.overdue = true; p.mayRun(w.depth, true) {
		p.admitWaiter(slices.Index(p.waiters, w))
	}
}

// admitNext admits the first waiter that may run, if there is one. It needs mu.
func (p *pool) admitNext() {
	p.admitWaiter(slices.IndexFunc(p.waiters, func(w *waiter) bool { return p.mayRun(w.depth, w.overdue) }))
}

func (p *pool) admitWaiter(i int) {
	if i >= 0 {
		p.busy++
		close(p.waiters[i].admitted)
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}
