package runtime

// A tenant is in memory only while it is used, or has work to do. This file loads and unloads them.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/runtime/internal/blobs"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/front"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// tenantIdleTime is how long an unused tenant stays in memory. It is the longest period of a
	// rate that is not stored, so unloading a tenant refills none.
	tenantIdleTime = time.Minute
	// tenantStoreTimeout bounds a use of the store that no caller waits for, and tenantRetry is the
	// wait after one has failed.
	tenantStoreTimeout = 30 * time.Second
	tenantRetry        = 2 * time.Second
)

// tenantSet has the tenants that are in a node's memory.
type tenantSet struct {
	modules  *blobs.Blobs
	idleTime time.Duration
	wake     chan struct{} // has the loop in tenantwake.go look again
	// These bound all tenants together. The host has its own limits, so they cannot crowd it out.
	taskSlots  *quota.Slots
	frontSlots front.Slots

	mu     sync.Mutex
	loaded map[string]*loadedTenant
	closed bool // no more are loaded
}

// newTenantSet comes before the node serves anything, since a run of the host's may work for a tenant.
func (n *Node) newTenantSet() error {
	s := &n.tenants
	s.modules = blobs.New(n.shared)
	s.idleTime = tenantIdleTime
	s.wake = make(chan struct{}, 1)
	s.taskSlots = quota.NewSlots(n.limits.Tasks)
	s.frontSlots = front.NewSlots(n.limits)
	return nil
}

// startTenants comes last in New, since a tenant uses all the other parts.
func (n *Node) startTenants() error {
	s := &n.tenants
	var waking sync.WaitGroup
	ctx, stopWaking := context.WithCancel(n.ctx)
	if !n.cfg.Transient {
		waking.Go(func() { n.wakeTenants(ctx) })
	}
	n.closeSteps = append(n.closeSteps, func(drain context.Context) error {
		stopWaking()
		waking.Wait()
		return s.close(drain)
	})
	return nil
}

func (s *tenantSet) lookAgain() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// errLoadOvertaken ends a load during which the tenant was suspended or erased, or its node began to stop.
// No caller gets it, since the next try says which of those it was.
var errLoadOvertaken = errors.New("the tenant was stopped while it was being loaded")

// useTenant returns a tenant, which stays in memory until its release, unless it is erased or the node closes.
func (n *Node) useTenant(ctx context.Context, name string) (*loadedTenant, error) {
	for {
		l, state := n.tenants.enter(n, name)
		if l == nil {
			return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
		}
		if state == tenantLeaving {
			if err := awaitClosed(ctx, l.stopped); err != nil {
				return nil, err
			}
			continue
		}
		if err := awaitClosed(ctx, l.ready); err != nil {
			l.release()
			return nil, err
		}
		if l.loadErr == nil {
			return l, nil
		}
		// Another caller's load may have begun before the tenant was made, so only this one's counts.
		if state == tenantNew && !errors.Is(l.loadErr, errLoadOvertaken) {
			return nil, l.loadErr
		}
	}
}

// useTenantScope returns the dispatcher of a tenant that the host is working for. It does not wait for
// one that is leaving, since that may itself be waiting for the call which asks.
func (n *Node) useTenantScope(ctx context.Context, name string) (*dispatch.Dispatcher, func(), error) {
	if l := n.tenants.enterRunning(name); l != nil {
		return l.node.dispatch, l.release, nil
	}
	l, err := n.useTenant(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return l.node.dispatch, l.release, nil
}

// awaitClosed prefers a closed channel to a context that has ended.
func awaitClosed(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
}

// A tenantPresence is how a user found a tenant in memory.
type tenantPresence int

const (
	tenantPresent tenantPresence = iota
	tenantNew                    // its load has just begun
	tenantLeaving                // it is being unloaded, and has not counted the user
)

// enter counts one more user of a tenant. It returns nil if the tenant cannot be loaded any more.
func (s *tenantSet) enter(host *Node, name string) (*loadedTenant, tenantPresence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.loaded[name]
	switch {
	case l != nil && l.leaving:
		return l, tenantLeaving
	case l != nil:
		l.users++
		return l, tenantPresent
	case s.closed:
		return nil, tenantLeaving
	}
	l = newLoadedTenant(host, name)
	l.users++
	if s.loaded == nil {
		s.loaded = map[string]*loadedTenant{}
	}
	s.loaded[name] = l
	go l.run()
	return l, tenantNew
}

// enterRunning counts one more user of a tenant that has finished loading, even if it is leaving.
// It returns nil for any other.
func (s *tenantSet) enterRunning(name string) *loadedTenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.loaded[name]
	if l == nil || !l.isRunning() {
		return nil
	}
	l.users++
	return l
}

func (l *loadedTenant) release() {
	s := &l.host.tenants
	s.mu.Lock()
	defer s.mu.Unlock()
	l.users--
	l.lastUse = time.Now()
}

// find returns a tenant if it is in memory, or on its way in or out, and otherwise nil.
func (s *tenantSet) find(name string) *loadedTenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loaded[name]
}

// isClosed reports whether no more tenants are loaded, which is so just before the node drains.
func (s *tenantSet) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

func (s *tenantSet) all() []*loadedTenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.loaded))
}

// nodes returns the nodes of the tenants that have finished loading.
func (s *tenantSet) nodes() []*Node {
	var nodes []*Node
	for _, l := range s.all() {
		if l.isRunning() {
			nodes = append(nodes, l.node)
		}
	}
	return nodes
}

// refresh has a tenant that is in memory apply what has been written for it.
func (s *tenantSet) refresh(ctx context.Context, name string) error {
	l := s.find(name)
	if l == nil {
		return nil
	}
	if err := awaitClosed(ctx, l.ready); err != nil || l.loadErr != nil {
		return err
	}
	err := l.sync(ctx)
	if l.isLeaving() {
		return nil // The next load reads it.
	}
	return err
}

// stopErased ends at once what a tenant is doing on this node, and waits for that.
func (s *tenantSet) stopErased(ctx context.Context, record tenantRecord) error {
	l := s.find(record.name)
	if l == nil {
		return nil
	}
	if err := awaitClosed(ctx, l.ready); err != nil || l.record.ID != record.ID {
		return err
	}
	l.abort()
	return awaitClosed(ctx, l.stopped)
}

// beginDrain loads no more tenants, and keeps the runs of the others from taking another step.
func (s *tenantSet) beginDrain() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, l := range s.all() {
		if !l.isRunning() {
			// Its load is cut short, and must end first, since it may already have resumed a run.
			l.abort()
			<-l.ready
		}
		if l.isRunning() {
			l.node.beginDrain()
		}
	}
}

// close unloads all the tenants at once.
func (s *tenantSet) close(drain context.Context) error {
	all := s.all()
	for _, l := range all {
		l.stop(drain)
	}
	var errs []error
	for _, l := range all {
		<-l.stopped
		errs = append(errs, l.closeErr)
	}
	return errors.Join(errs...)
}

// run is a tenant's life in memory.
func (l *loadedTenant) run() {
	defer close(l.stopped)
	l.loadErr = l.load()
	if l.loadErr != nil {
		if l.isLeaving() || l.record.exists() && l.isFenced(l.staying) {
			l.loadErr = errLoadOvertaken
		}
		l.forget()
		close(l.ready)
		return
	}
	close(l.ready)
	defer l.forget()

	drain := l.serve()
	l.closeErr = l.node.Shutdown(drain)
	ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
	defer cancel()
	if err := l.host.settleTenant(ctx, l.host.incarnation, l.name); err != nil {
		l.host.tenants.lookAgain() // The tenant stays marked as busy until that works.
	}
}

func (l *loadedTenant) forget() {
	s := &l.host.tenants
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.loaded, l.name)
}

// serve follows the tenant's description until it is to be unloaded, and returns the time for draining.
func (l *loadedTenant) serve() (drain context.Context) {
	n := l.node
	var configChanged, recordChanged <-chan struct{}
	if _, hasReplicas := n.shared.(store.Shared); hasReplicas {
		configChanged = n.shared.Watch(n.ctx, tenantConfigPrefix)
		recordChanged = l.host.shared.Watch(n.ctx, tenantPrefix+l.name)
		l.markStale() // The load came before the watches.
	}
	idleCheck := time.NewTicker(l.host.tenants.idleTime / 4)
	defer idleCheck.Stop()
	for {
		select {
		case drain := <-l.stopping:
			return drain
		case <-idleCheck.C:
			l.stopIfIdle()
			continue
		case <-configChanged:
		case <-recordChanged:
		case <-l.stale:
		}
		ctx, cancel := context.WithTimeout(l.staying, tenantStoreTimeout)
		_ = l.sync(ctx) // It is tried again.
		cancel()
	}
}

// stopIfIdle has the tenant unloaded if it has not been used for a while, and will not soon have work.
func (l *loadedTenant) stopIfIdle() {
	s := &l.host.tenants
	s.mu.Lock()
	unused := l.isUnusedLocked()
	s.mu.Unlock()
	if !unused || l.isWorking() {
		return
	}
	ctx, cancel := context.WithTimeout(l.staying, tenantStoreTimeout)
	defer cancel()
	due, err := l.host.tenantNextDue(ctx, l.record)
	if err != nil || time.Until(due) < s.idleTime {
		return
	}
	l.releaseOrphanedModules(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	if l.isUnusedLocked() {
		l.stopLocked(context.Background())
	}
}

func (l *loadedTenant) isUnusedLocked() bool {
	return l.users == 0 && time.Since(l.lastUse) >= l.host.tenants.idleTime
}

func (l *loadedTenant) isWorking() bool {
	calls, _ := l.node.dispatch.InFlight()
	return calls+l.node.tasks.Running()+l.node.runs.Active() > 0
}

// stop has the tenant unloaded. Its calls may go on until drain ends.
func (l *loadedTenant) stop(drain context.Context) {
	s := &l.host.tenants
	s.mu.Lock()
	defer s.mu.Unlock()
	l.stopLocked(drain)
}

// abort is stop with no time for draining.
func (l *loadedTenant) abort() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	l.stop(ended)
}

func (l *loadedTenant) stopLocked(drain context.Context) {
	if !l.leaving {
		l.leaving = true
		l.stopping <- drain
		l.leave()
	}
}

func (l *loadedTenant) isLeaving() bool { return l.staying.Err() != nil }

func (l *loadedTenant) isRunning() bool {
	select {
	case <-l.ready:
		return l.loadErr == nil
	default:
		return false
	}
}
