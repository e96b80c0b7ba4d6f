package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// An activeCall is the dispatcher's state for one running call. It is also the
// [context.Context] that the call's source gets.
//
// It is written by hand so that a quick call pays for no channel and no timer. It makes its Done
// channel only when something asks for it. It starts its timer at once only if the deadline is
// near; otherwise activeCallSet does that, if the call is still running at its next sweep.
//
// Every call allocates one on each node that it passes, so what few calls have is behind a pointer.
type activeCall struct {
	parent context.Context // the caller's
	start  time.Time
	scope  *scope // nil for a call of the host's

	// Nested calls inherit these.
	principal      *tool.Principal // read-only, since other calls share it
	trace          *tool.Trace     // nil if there is none
	depth          int
	holdsStateLock bool // see tool.Route.Locked

	subscription bool
	detached     bool // it does the work of a task, of this node's or a peer's
	forTask      bool // see [Dispatcher.CallForTask]
	startedRun   bool // a local source has answered with a run
	denied       bool // the rules keep target.address from the caller, who is told that it is unknown
	attempts     uint16
	beforeSend   BeforeSend // nil for most calls

	query      query
	target     target          // without sources until the call has been resolved and authorized
	lastSource *sourceSnapshot // that of the latest attempt, or nil
	spareCall  *tool.Call      // memory for a source's copy of the call, or nil
	tokens     *tokens.Usage   // what a model reported, or nil

	// runningOn is the local source whose handler has the call, or nil.
	runningOn atomic.Pointer[sourceState]

	mu           sync.Mutex
	timeout      time.Duration // zero until the target is known, and for a subscription
	timer        *time.Timer
	done         chan struct{}
	stopWatching func() bool // undoes watchParentLocked
	afterFuncs   afterFuncSet
	err          error       // what Err returns
	secrets      *[]string   // nil for most calls; see CollectSecrets
	aborted      *tool.Error // why the node cancelled the call, if it did

	previous, next *activeCall // guarded by activeCallSet.mu
}

func newActiveCall(parent context.Context) *activeCall {
	return &activeCall{parent: parent, start: time.Now()}
}

type activeCallKey struct{}

// activeCallFrom returns the innermost active call that ctx comes from, or nil.
func activeCallFrom(ctx context.Context) *activeCall {
	active, _ := ctx.Value(activeCallKey{}).(*activeCall)
	return active
}

// Value implements [context.Context].
func (a *activeCall) Value(key any) any {
	if key == (activeCallKey{}) || key == (redact.CollectorKey{}) {
		return a
	}
	return a.parent.Value(key)
}

// Deadline implements [context.Context]. It is the earlier of the parent's and the call's own.
func (a *activeCall) Deadline() (time.Time, bool) {
	parentDeadline, ok := a.parent.Deadline()
	if a.timeout == 0 {
		return parentDeadline, ok
	}
	if ok && parentDeadline.Before(a.ownDeadline()) {
		return parentDeadline, true
	}
	return a.ownDeadline(), true
}

func (a *activeCall) ownDeadline() time.Time { return a.start.Add(a.timeout) }

// Done implements [context.Context].
func (a *activeCall) Done() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.done == nil {
		a.done = make(chan struct{})
		if a.err != nil {
			close(a.done)
		}
		a.watchParentLocked()
	}
	return a.done
}

// Err implements [context.Context]. It asks the parent itself, which nothing may be watching.
func (a *activeCall) Err() error {
	if err := a.parent.Err(); err != nil {
		a.cancel(err, nil)
	}
	a.mu.Lock()
	err := a.err
	overdue := a.timer != nil && time.Since(a.start) >= a.timeout // a busy process fires timers late
	a.mu.Unlock()
	if err == nil && overdue {
		a.cancel(context.DeadlineExceeded, nil)
		return a.Err()
	}
	return err
}

// AfterFunc arranges for f to be called when the call is cancelled. Package context looks for
// this method, and with it needs no goroutine to derive a context from this one.
func (a *activeCall) AfterFunc(f func()) (stop func() bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err != nil {
		go f()
		return func() bool { return false }
	}
	a.watchParentLocked()
	id := a.afterFuncs.add(f)
	return func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.afterFuncs.remove(id)
	}
}

// watchParentLocked has the call cancelled when its parent is. That is needed only once
// something waits for the call.
func (a *activeCall) watchParentLocked() {
	if a.err == nil && a.stopWatching == nil && a.parent.Done() != nil {
		a.stopWatching = context.AfterFunc(a.parent, func() { a.cancel(a.parent.Err(), nil) })
	}
}

// setTimeout sets the deadline to timeout after the call's start.
func (a *activeCall) setTimeout(timeout time.Duration) {
	a.mu.Lock()
	a.timeout = timeout
	// A call with a Done channel has waited for a source to start, and may have little time left.
	hasWaited := a.done != nil
	a.mu.Unlock()
	if hasWaited || timeout <= 2*timerSweepInterval {
		a.startTimer()
	}
}

// startTimer has the call cancelled at its deadline, if it has one. It may be called repeatedly.
func (a *activeCall) startTimer() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil && a.err == nil && a.timeout != 0 {
		a.timer = time.AfterFunc(time.Until(a.ownDeadline()), func() { a.cancel(context.DeadlineExceeded, nil) })
	}
}

// cancel ends the call's context with err, unless it has ended already. If the node itself is
// stopping the call, abortReason is what the caller is told in the place of "cancelled".
func (a *activeCall) cancel(err error, abortReason *tool.Error) {
	a.mu.Lock()
	if a.err != nil {
		a.mu.Unlock()
		return
	}
	afterFuncs := a.afterFuncs
	stopWatching := a.stopWatching
	a.err = err
	a.aborted = abortReason
	a.afterFuncs = afterFuncSet{}
	if a.done != nil {
		close(a.done)
	}
	if a.timer != nil {
		a.timer.Stop()
	}
	a.mu.Unlock()

	if stopWatching != nil {
		stopWatching()
	}
	afterFuncs.callAll()
}

// abortReason returns why the node cancelled the call, or nil if it did not.
func (a *activeCall) abortReason() *tool.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.aborted
}

// An afterFuncSet holds the functions to call when an active call is cancelled. Most calls have
// one at the most, and the first costs no allocation.
type afterFuncSet struct {
	first  func() // has the id 0
	rest   map[int]func()
	nextID int
}

// add returns an id that is never given again.
func (s *afterFuncSet) add(f func()) (id int) {
	id = s.nextID
	s.nextID++
	switch {
	case id == 0:
		s.first = f
	case s.rest == nil:
		s.rest = map[int]func(){id: f}
	default:
		s.rest[id] = f
	}
	return id
}

func (s *afterFuncSet) remove(id int) (found bool) {
	if id == 0 {
		found = s.first != nil
		s.first = nil
		return found
	}
	_, found = s.rest[id]
	delete(s.rest, id)
	return found
}

func (s *afterFuncSet) callAll() {
	if s.first != nil {
		s.first()
	}
	for _, f := range s.rest {
		f()
	}
}
