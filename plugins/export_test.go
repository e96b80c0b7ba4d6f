package plugins

import (
	"context"
	"fmt"
	"time"
)

// WithIdleTime sets how long an unused instance, and then its compiled code, stays in memory.
func (o Options) WithIdleTime(idleTime time.Duration) Options {
	o.idleTime = idleTime
	return o
}

// WithWatchInterval sets how often a plugin's files are checked for changes.
func (o Options) WithWatchInterval(interval time.Duration) Options {
	o.watchInterval = interval
	return o
}

// A Precompiled is a module's machine code, which many hosts can use. That works because host
// functions find all that they need in their context.
type Precompiled struct{ code *compiledCode }

// Precompile compiles the module at path, and keeps the code until the process ends.
func (h *Host) Precompile(ctx context.Context, path string) (Precompiled, error) {
	mod, err := h.loadModule(ctx, &Spec{Path: path})
	if err != nil {
		return Precompiled{}, err
	}
	defer mod.files.Release()
	code := h.holdCode(mod)
	return Precompiled{code}, code.wait(ctx)
}

// LendTo saves a host from compiling the module. The function returned takes the code back once
// the host's plugins have stopped, and fails if any of them still holds it.
func (p Precompiled) LendTo(h *Host) (takeBack func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	digest := p.code.module.digest
	if h.codes[digest] != nil {
		return func() error { return nil }
	}
	lent := *p.code
	lent.host = h
	lent.holds = 1
	h.codes[digest] = &lent
	return func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		lent.unregisterLocked()
		if lent.holds != 1 {
			return fmt.Errorf("the lent code has %d holds, want only the lender's", lent.holds)
		}
		return nil
	}
}

// WaitingCalls counts the calls that wait for an instance.
func (h *Host) WaitingCalls() int {
	waiting := 0
	for _, pool := range h.poolsByLastUse() {
		pool.mu.Lock()
		waiting += len(pool.waiters)
		pool.mu.Unlock()
	}
	return waiting
}

// Turns returns how many guests have a turn on a processor, and how many wait for one.
func (h *Host) Turns() (taken, waiting int) { return h.scheduler.Load() }

// BlockCompiling takes every slot for compiling, until the function returned is called.
func (h *Host) BlockCompiling() (unblock func()) { return fill(h.compileSlots) }

// WaitingCalls counts the calls that wait for one of the group's instances.
func (g *Group) WaitingCalls() int {
	g.permits.mu.Lock()
	defer g.permits.mu.Unlock()
	return len(g.permits.waiters)
}

// BlockCompiling takes all the group's places in the queue for compiling, until the function returned is called.
func (g *Group) BlockCompiling() (unblock func()) { return fill(g.compileQueue) }

func fill(slots chan struct{}) (empty func()) {
	for range cap(slots) {
		slots <- struct{}{}
	}
	return func() {
		for range cap(slots) {
			<-slots
		}
	}
}
