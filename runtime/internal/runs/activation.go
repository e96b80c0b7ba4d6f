package runs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A run that cannot be executed, for a cause that may pass, is tried maxTries times in quick
// succession. Then it is suspended for setbackPause, and makes room for others.
const (
	maxTries     = 8
	setbackPause = 15 * time.Second
)

var retryBackoff = backoff.Backoff{First: 20 * time.Millisecond, Max: 2 * time.Second, Jitter: true}

// An activation is one stretch of this incarnation's work on a run. It ends when the run has
// finished, or has nothing under way and is suspended.
//
// One goroutine owns it, and also executes the guest. A step that is being performed belongs to a
// goroutine of its own, until that hands it back.
type activation struct {
	engine *Engine
	plugin string
	id     string

	// ctx ends when the run is no longer this incarnation's. work also ends with the node's drain.
	ctx, work        context.Context
	cancel, stopWork context.CancelCauseFunc
	woken            chan struct{}
	timer            *time.Timer // for block

	// These two never change, so any goroutine may read them.
	created    time.Time
	generation int

	record        *tasks.Record
	recordIsStale atomic.Bool
	call          *tool.Call
	log           *stepLog
	progress      atomic.Pointer[string] // the guest's latest message, or nil

	// steps are those whose start is in the log and whose delivery is not, by number. They are
	// known once an execution has reached the log's end, under the plugin plannedBy.
	steps      []*step
	plannedBy  *Plugin
	performing int
	handedBack chan *step
	// neverSent has the steps of a write that failed. If that got through, they still had no effect.
	neverSent map[uint64]bool

	asksMu sync.Mutex
	asks   map[string]*blockingAsk // by key
}

func newActivation(e *Engine, plugin, id string) *activation {
	a := &activation{
		engine:     e,
		plugin:     plugin,
		id:         id,
		woken:      make(chan struct{}, 1),
		timer:      time.NewTimer(durable.Forever),
		handedBack: make(chan *step, maxPerforming),
	}
	a.ctx, a.cancel = context.WithCancelCause(e.ctx)
	a.work, a.stopWork = context.WithCancelCause(e.work)
	return a
}

// stop ends the guest, its steps, and all further writes.
func (a *activation) stop(cause error) {
	a.stopWork(cause)
	a.cancel(cause)
}

func (a *activation) wake() {
	select {
	case a.woken <- struct{}{}:
	default:
	}
}

func (a *activation) claimAndRun(dueKey string) {
	claim, err := a.engine.cfg.Tasks.ClaimRun(a.ctx, a.id, dueKey)
	if err == nil {
		a.run(claim)
		return
	}
	if !errors.Is(err, tasks.ErrGone) {
		backoff.Sleep(a.work, retryBackoff.Max) // The run is still due, and would be tried again at once.
		a.engine.cfg.Tasks.LookAgain()
	}
	a.engine.removeActivation(a)
}

// run executes the guest for as long as it has something to do.
func (a *activation) run(claim *tasks.Claim) {
	defer a.engine.removeActivation(a)
	a.record = claim.Record
	a.created = a.record.Created
	a.generation = a.record.Run.Generation
	a.log = &stepLog{engine: a.engine, id: a.id, name: logName(a.record), fence: claim.Fence}

	setbacks := 0
	for {
		logged := a.log.size()
		pause, done := a.execute()
		if done {
			return
		}
		if pause.setback == nil || a.log.size() > logged {
			setbacks = 0
		}
		if wait := quotaWait(pause.setback); wait > 0 {
			pause.until = time.Now().Add(wait)
			setbacks = maxTries // It is suspended at once, and that is no fault to log.
		} else if pause.setback != nil {
			pause.until = time.Now().Add(retryBackoff.Delay(setbacks))
			setbacks++
			if setbacks >= maxTries {
				a.engine.cfg.Log.Warn("a run cannot go on, and will be tried again", "task", a.id, "error", pause.setback)
				pause.until = time.Now().Add(setbackPause)
			}
		}
		resume := a.idle(pause, pause.setback != nil && setbacks < maxTries)
		if !resume {
			return
		}
	}
}

// quotaWait returns how long to wait after a setback that is a spent quota, or else zero. It is at
// most a minute, since the quota may be raised.
func quotaWait(setback error) time.Duration {
	if failure, ok := errors.AsType[*tool.Error](setback); ok && failure.Code == tool.Overloaded {
		return min(failure.RetryAfter, time.Minute)
	}
	return 0
}

// A pause is why a run has no execution, and what it waits for.
type pause struct {
	// step is what the guest waits for, as in [durable.Wait].
	step uint64
	// until is when the guest goes on in any case.
	until time.Time
	// setback is the failure that ended the execution, if one did.
	setback error
}

func (p *pause) Error() string { return "the run has paused" }

// execute makes one execution. It reports whether the activation is done, or else why it has paused.
func (a *activation) execute() (p *pause, done bool) {
	plugin := a.engine.pluginFor(a.plugin)
	if plugin == nil || !a.takeSlot(plugin) {
		return &pause{until: time.Now()}, false
	}
	x := newExecution(a, plugin)
	result, err := x.executeGuest()
	<-plugin.slots

	if p, paused := errors.AsType[*pause](err); paused {
		return p, false
	}
	a.abandonSteps()
	if err == nil && !result.IsError && x.continueWith != nil {
		err = a.continueRun(x.continueWith, x.unwritten.deletes)
		if err == nil {
			return nil, true
		}
	}
	a.engine.cfg.Tasks.FinishRun(a.record, a.callOrEmpty(), x.lastWrites(), result, err)
	return nil, true
}

func (a *activation) callOrEmpty() *tool.Call {
	if a.call == nil {
		return &tool.Call{}
	}
	return a.call
}

// takeSlot waits for the right to start an instance. It gives up if the plugin may no longer be used.
func (a *activation) takeSlot(plugin *Plugin) bool {
	select {
	case plugin.slots <- struct{}{}:
		return true
	default:
	}
	plugin.queued.Add(1)
	defer plugin.queued.Add(-1)
	for a.engine.pluginFor(a.plugin) == plugin {
		select {
		case plugin.slots <- struct{}{}:
			return true
		case <-a.woken:
		case <-a.work.Done():
			return false
		}
	}
	return false
}

// continueRun starts the run's next generation, without the signals that this one has taken since
// its last write. An error fails the run instead.
func (a *activation) continueRun(arguments []byte, takenSignals []string) error {
	next := *a.call
	next.Arguments = arguments
	garbage := store.Batch{Put: []store.Put{{Key: garbagePrefix + a.log.name}}, Delete: append(takenSignals, tailPrefix+a.log.name)}
	err := a.engine.cfg.Tasks.ContinueRun(a.record, &next, garbage)
	if tool.CodeOf(err) == tool.TooLarge {
		return tool.Errorf(tool.TooLarge, tool.Unknown, "the store cannot hold the arguments with which the run continues: %w", err)
	}
	return nil
}

// abandonSteps cancels the steps that the guest has left under way, and waits for their goroutines.
func (a *activation) abandonSteps() {
	a.stopWork(dispatch.RunEnded())
	for a.performing > 0 {
		a.takeBack(<-a.handedBack)
	}
	a.engine.cfg.Tasks.CancelChildren(a.children())
}

// idle attends to the run's steps while it has no instance. It returns true when the guest should be
// executed again, and false when the run has been suspended or is gone. With stay, it is not suspended.
func (a *activation) idle(p *pause, stay bool) (resume bool) {
	delays := retryBackoff
	for a.ctx.Err() == nil {
		resume, suspended, err := a.idleOnce(p, stay)
		switch {
		case resume:
			return true
		case suspended:
			return false
		case errors.Is(err, tasks.ErrGone):
			a.stop(context.Canceled)
		case tool.CodeOf(err) == tool.Conflict:
			a.recordIsStale.Store(true)
		case err != nil:
			a.recordIsStale.Store(true)
			delays.Wait(a.ctx)
		}
	}
	if errors.Is(context.Cause(a.ctx), context.Canceled) {
		return false // Whoever has the run now may want what its steps bring.
	}
	a.abandonSteps()
	return false
}

func (a *activation) idleOnce(p *pause, stay bool) (resume, suspended bool, err error) {
	plugin := a.engine.pluginFor(a.plugin)
	if err := a.advance(plugin); err != nil {
		return false, false, err
	}
	if err := a.noteOutcomes(); err != nil {
		return false, false, err
	}
	due := earliest(p.until, a.nextDeadline())
	replaced := a.plannedBy != nil && a.plannedBy != plugin && p.setback == nil
	ready := replaced || a.endedStep(p.step, nil) != nil || !p.until.After(time.Now()) || a.isPastDeadline()
	switch {
	case ready && plugin != nil:
		return true, false, nil
	case ready:
		due = time.Now()
	}
	if a.performing == 0 && (!stay || plugin == nil) {
		err := a.suspend(due, p)
		return false, err == nil, err
	}
	if err := a.publish(); err != nil {
		return false, false, err
	}
	if plugin == nil {
		due = tasks.Never // Only the end of a step, or a plugin, changes anything.
	}
	a.block(a.ctx, due)
	return false, false, nil
}

// block waits until something may have changed, or until a time.
func (a *activation) block(ctx context.Context, until time.Time) {
	a.timer.Reset(time.Until(until))
	defer a.timer.Stop()
	select {
	case s := <-a.handedBack:
		a.takeBack(s)
	case <-a.woken:
	case <-a.timer.C:
	case <-ctx.Done():
	}
}

func (a *activation) isPastDeadline() bool {
	return !a.record.Deadline.IsZero() && !a.record.Deadline.After(time.Now())
}

// earliest returns the earlier of two times, of which the second may be zero for none.
func earliest(t, other time.Time) time.Time {
	if !other.IsZero() && other.Before(t) {
		return other
	}
	return t
}

// apply is the commit of a write to the log that changes no state.
func (a *activation) apply(ctx context.Context, batch store.Batch) error {
	_, err := a.engine.cfg.Store.Apply(ctx, batch)
	return err
}
