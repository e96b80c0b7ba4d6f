package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// A flight is one running call, and the context that its source gets. Its timer and
// its Done channel are made only if someone waits on it, which a quick tool never does.
type flight struct {
	parent context.Context
	method tool.Method
	start  time.Time

	// What nested calls inherit.
	depth  int
	locked bool
	trace  tool.Trace

	request  request
	target   target
	served   *mount // by the last attempt
	attempts int
	// admitted marks the work of a task, which was counted and confirmed when the task was made.
	admitted bool
	starting func() error

	mu       sync.Mutex
	deadline time.Time // zero until the target is known, and for a subscription
	waited   context.Context
	cancel   context.CancelFunc
	ended    bool
	aborted  *tool.Error

	previous, next *flight // guarded by flights.mu
}

type flightKey struct{}

func flightOf(ctx context.Context) *flight {
	f, _ := ctx.Value(flightKey{}).(*flight)
	return f
}

func (f *flight) Deadline() (time.Time, bool) {
	if outer, ok := f.parent.Deadline(); ok && (f.deadline.IsZero() || outer.Before(f.deadline)) {
		return outer, true
	}
	return f.deadline, !f.deadline.IsZero()
}

func (f *flight) Done() <-chan struct{} { return f.wait().Done() }

func (f *flight) Err() error {
	f.mu.Lock()
	running := f.waited == nil && !f.ended
	f.mu.Unlock()
	if running && f.parent.Err() == nil && (f.deadline.IsZero() || time.Until(f.deadline) > 0) {
		return nil
	}
	return f.wait().Err()
}

func (f *flight) Value(key any) any {
	if key == (flightKey{}) {
		return f
	}
	f.mu.Lock()
	ctx := f.waited
	f.mu.Unlock()
	if ctx == nil {
		ctx = f.parent
	}
	return ctx.Value(key)
}

func (f *flight) wait() context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waited == nil {
		if f.deadline.IsZero() {
			f.waited, f.cancel = context.WithCancel(f.parent)
		} else {
			f.waited, f.cancel = context.WithDeadline(f.parent, f.deadline)
		}
		if f.ended {
			f.cancel()
		}
	}
	return f.waited
}

// lookingUp returns the context for waiting until the target, and so the deadline, is known.
// It ends with the flight, and after timeout if that is positive.
func (f *flight) lookingUp(timeout time.Duration) (ctx context.Context, cancel context.CancelFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if timeout > 0 {
		ctx, cancel = context.WithTimeout(f.parent, timeout)
	} else {
		ctx, cancel = context.WithCancel(f.parent)
	}
	if f.cancel = cancel; f.ended {
		cancel()
	}
	return ctx, cancel
}

// end cancels the flight's context, and returns the reason that it was first given.
func (f *flight) end(reason *tool.Error) *tool.Error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.ended {
		f.ended, f.aborted = true, reason
		if f.cancel != nil {
			f.cancel()
		}
	}
	return f.aborted
}

// flights is the set of running calls.
type flights struct {
	draining atomic.Bool

	mu    sync.Mutex
	first *flight
	count int
	idle  chan struct{} // made by drain, and closed when no call is left
}

// enter adds a flight. A draining node takes only those that a running call needs.
func (all *flights) enter(f *flight, nested bool) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.idle != nil && (!nested || all.count == 0) {
		return false
	}
	if f.next = all.first; f.next != nil {
		f.next.previous = f
	}
	all.first = f
	all.count++
	return true
}

func (all *flights) leave(f *flight) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if f.next != nil {
		f.next.previous = f.previous
	}
	if f.previous != nil {
		f.previous.next = f.next
	} else {
		all.first = f.next
	}
	f.previous, f.next = nil, nil
	if all.count--; all.count == 0 && all.idle != nil {
		close(all.idle)
	}
}

func (all *flights) drain() (idle <-chan struct{}) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.idle == nil {
		all.draining.Store(true)
		if all.idle = make(chan struct{}); all.count == 0 {
			close(all.idle)
		}
	}
	return all.idle
}

func (all *flights) abort(reason *tool.Error, which func(*flight) bool) (aborted int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for f := all.first; f != nil; f = f.next {
		if which(f) {
			f.end(reason)
			aborted++
		}
	}
	return aborted
}

// InFlight returns the number of running calls and subscriptions.
func (d *Dispatcher) InFlight() int {
	d.flights.mu.Lock()
	defer d.flights.mu.Unlock()
	return d.flights.count
}
