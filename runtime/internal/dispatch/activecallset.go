package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/tool"
)

const (
	// timerSweepInterval is how often the calls that are still running are given their timers.
	timerSweepInterval = 500 * time.Millisecond
	// abortWait is how long a drain waits for the calls that it has cancelled.
	abortWait = time.Second
)

// InFlight returns the number of active calls, and how many of them are subscriptions. Those of
// the host include those of its scopes.
func (d *Dispatcher) InFlight() (calls, subscriptions int) {
	d.activeCalls.mu.Lock()
	defer d.activeCalls.mu.Unlock()
	for active := d.activeCalls.head; active != nil; active = active.next {
		if d.scope != nil && active.scope != d.scope {
			continue
		}
		calls++
		if active.subscription {
			subscriptions++
		}
	}
	return calls, subscriptions
}

// Draining reports whether Drain has begun.
func (d *Dispatcher) Draining() bool {
	return d.activeCalls.draining.Load() || d.scope != nil && d.scope.draining.Load()
}

// Drain withdraws the node's offers, refuses new calls and ends subscriptions. It waits
// for active calls until ctx ends, then cancels the rest and returns how many they were.
func (d *Dispatcher) Drain(ctx context.Context) (aborted int) {
	if d.scope != nil {
		return d.scope.drain(ctx)
	}
	idle := d.activeCalls.startDrain()
	d.notifyChange()
	reason := tool.Errorf(tool.Unavailable, tool.Unknown, "the node stopped before the call finished")
	d.activeCalls.abort(reason, func(active *activeCall) bool { return active.subscription })
	select {
	case <-idle:
		return 0
	case <-ctx.Done():
	}
	aborted = d.activeCalls.abort(reason, func(*activeCall) bool { return true })
	select {
	case <-idle:
	case <-time.After(abortWait): // a handler that ignores its context is left behind
	}
	return aborted
}

// An activeCallSet holds a dispatcher's running calls, so that it can start their timers and
// drain them. It is a list linked through the calls themselves, and so allocates nothing.
// Its lock is taken before that of a call.
type activeCallSet struct {
	draining atomic.Bool // idle is not nil; readable without the lock

	mu             sync.Mutex
	head           *activeCall
	count          int
	idle           chan struct{} // made by startDrain, and closed when no call is left
	sweepScheduled bool
}

// add adds a call, or reports false if the node is draining. A draining node still accepts
// a nested call while any call is running, since the outer call needs it to finish.
func (s *activeCallSet) add(active *activeCall, nested bool) (accepted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	draining := s.idle != nil
	if draining && (!nested || s.count == 0) {
		return false
	}
	active.next = s.head
	if active.next != nil {
		active.next.previous = active
	}
	s.head = active
	s.count++
	if !s.sweepScheduled {
		s.sweepScheduled = true
		time.AfterFunc(timerSweepInterval, s.sweep)
	}
	return true
}

func (s *activeCallSet) remove(active *activeCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if active.next != nil {
		active.next.previous = active.previous
	}
	if active.previous != nil {
		active.previous.next = active.next
	} else {
		s.head = active.next
	}
	active.previous = nil
	active.next = nil
	s.count--
	if s.count == 0 && s.idle != nil {
		close(s.idle)
	}
}

// sweep starts the timers of the calls that are running, and schedules itself again if there are any.
func (s *activeCallSet) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for active := s.head; active != nil; active = active.next {
		active.startTimer()
	}
	s.sweepScheduled = s.count > 0
	if s.sweepScheduled {
		time.AfterFunc(timerSweepInterval, s.sweep)
	}
}

// startDrain makes add refuse new calls, and returns a channel that is closed when the set is empty.
func (s *activeCallSet) startDrain() (idle <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.draining.Store(true)
		s.idle = make(chan struct{})
		if s.count == 0 {
			close(s.idle)
		}
	}
	return s.idle
}

// abort cancels the calls that match, and returns how many they were.
func (s *activeCallSet) abort(reason *tool.Error, match func(*activeCall) bool) (aborted int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for active := s.head; active != nil; active = active.next {
		if match(active) {
			active.cancel(context.Canceled, reason)
			aborted++
		}
	}
	return aborted
}
