package plugins

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// instancePermits bound the instances of a [Group] that run at once. The zero value has no limit.
//
// A call that waits for a nested one keeps its permit. So nested calls go first, outermost calls that
// could make them leave one permit free, and a nested call gives up if nothing is freed for a while.
type instancePermits struct {
	limit atomic.Int64 // zero for none; written under mu

	mu       sync.Mutex
	taken    int
	byNester int    // those of them that are taken by outermost calls which may call tools
	released uint64 // counts the permits that have been given back
	waiters  []*permitWaiter
}

// A permit is the right to run one instance. The zero value is that of a plugin outside any group.
type permit struct {
	from     *instancePermits
	isNester bool
}

type permitWaiter struct {
	isNester bool
	admitted chan struct{}
}

func (p *instancePermits) currentLimit() int { return int(p.limit.Load()) }

func (p *instancePermits) setLimit(limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.Store(int64(limit))
	p.admitWaitersLocked()
}

// acquire waits for a permit for a call at a depth of nesting.
func (p *instancePermits) acquire(ctx context.Context, depth int, callsTools bool) (permit, error) {
	wanted := permit{from: p, isNester: callsTools && depth == 0}
	p.mu.Lock()
	if p.takeLocked(wanted.isNester) {
		p.mu.Unlock()
		return wanted, nil
	}
	waiter := &permitWaiter{isNester: wanted.isNester, admitted: make(chan struct{})}
	var checkProgress <-chan time.Time
	if depth > 0 {
		p.waiters = slices.Insert(p.waiters, 0, waiter)
		ticker := time.NewTicker(nestedWait)
		defer ticker.Stop()
		checkProgress = ticker.C
	} else {
		p.waiters = append(p.waiters, waiter)
	}
	released := p.released
	p.mu.Unlock()

	for {
		select {
		case <-waiter.admitted:
			return wanted, nil
		case <-checkProgress:
			if p.hasReleasedSince(&released) {
				continue
			}
			p.abandonWait(waiter)
			return permit{}, tool.Errorf(tool.Overloaded, tool.NotRun, "the quota of %d instances is in use", p.currentLimit())
		case <-ctx.Done():
			p.abandonWait(waiter)
			failure := tool.Interrupted(ctx, tool.NotRun)
			failure.Message += fmt.Sprintf(", while the quota of %d instances was in use", p.currentLimit())
			return permit{}, failure
		}
	}
}

// hasReleasedSince compares the count of releases with an earlier one, which it brings up to date.
func (p *instancePermits) hasReleasedSince(released *uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := *released != p.released
	*released = p.released
	return changed
}

// abandonWait takes a waiter out of the queue, or gives back its permit if it has just been admitted.
func (p *instancePermits) abandonWait(waiter *permitWaiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if index := slices.Index(p.waiters, waiter); index >= 0 {
		p.waiters = slices.Delete(p.waiters, index, index+1)
		return
	}
	p.releaseLocked(waiter.isNester)
}

func (p *instancePermits) takeLocked(isNester bool) bool {
	limit := p.currentLimit()
	if limit > 0 && (p.taken >= limit || isNester && p.byNester >= max(1, limit-1)) {
		return false
	}
	p.taken++
	if isNester {
		p.byNester++
	}
	return true
}

func (p *instancePermits) releaseLocked(isNester bool) {
	p.taken--
	if isNester {
		p.byNester--
	}
	p.released++
	p.admitWaitersLocked()
}

func (p *instancePermits) admitWaitersLocked() {
	p.waiters = slices.DeleteFunc(p.waiters, func(waiter *permitWaiter) bool {
		if !p.takeLocked(waiter.isNester) {
			return false
		}
		close(waiter.admitted)
		return true
	})
}

func (p permit) release() {
	if p.from == nil {
		return
	}
	p.from.mu.Lock()
	defer p.from.mu.Unlock()
	p.from.releaseLocked(p.isNester)
}
