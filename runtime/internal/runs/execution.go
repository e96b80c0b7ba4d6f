package runs

import (
	"context"
	cryptorand "crypto/rand"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	seedSize = 32
	// clockTick is how far each reading advances the logical clock. Stored logs depend on it.
	clockTick = time.Microsecond
)

// An execution is one pass of a run's guest. It implements [durable.Execution].
type execution struct {
	*activation
	executor *Plugin

	// guest is the context of the guest's call, and its cause is why the execution was stopped.
	guest     context.Context
	stopGuest context.CancelCauseFunc
	computing computeLimit

	origin durable.Origin
	random *rand.ChaCha8
	now    int64 // the logical clock, in Unix nanoseconds

	// reader is nil once the replay is over. Until then, next is the guest's next event.
	reader      *logReader
	next        event
	isReplaying atomic.Bool      // whether reader is set, for other goroutines
	replayed    map[uint64]*step // the steps that the replay has started and not delivered

	// hasNews says that the guest has made a new event. Between the log's last event and the first
	// new one, it only does again what led up to its latest wait.
	hasNews bool

	lastStep    uint64
	shortSleeps uint64        // since the last wake
	slept       time.Duration // in those
	openBytes   int           // of the requests of steps that have not been delivered

	// These are what the guest has done since the last write to the log.
	unwritten logWrite
	starting  []*step
	tx        *state.Tx

	continueWith []byte
}

func newExecution(a *activation, plugin *Plugin) *execution {
	x := &execution{activation: a, executor: plugin, replayed: map[uint64]*step{}}
	x.guest, x.stopGuest = context.WithCancelCause(a.work)
	return x
}

// executeGuest returns how the run's call ended, or a [*pause].
func (x *execution) executeGuest() (tool.Result, error) {
	defer x.stopGuest(context.Canceled)
	if entered := x.executor.enter(x); !entered {
		return tool.Result{}, &pause{until: time.Now()}
	}
	defer x.executor.leave(x)
	defer x.computing.pause()
	defer x.rollBack()
	var result tool.Result
	err := x.load()
	if err == nil {
		call := *x.call
		call.Back = x
		result, err = x.executor.Call(x.guest, &call)
	}
	x.computing.pause()
	succeeded := err == nil && !result.IsError
	switch {
	case x.guest.Err() != nil:
		// The execution knows better than the host why it was stopped.
	case x.reader != nil && err == nil:
		_ = x.diverged("it returned")
	case x.tx != nil && succeeded:
		_ = x.flush()
	case x.tx != nil:
		// The guest's failure may rest on another's writes, which must not turn out to be lost.
		tx := x.tx
		x.tx = nil
		if err := tx.Rollback(x.ctx); err != nil {
			_ = x.Postpone(err)
		}
	}
	if x.guest.Err() != nil {
		return tool.Result{}, x.stopped()
	}
	return result, err
}

func (x *execution) rollBack() {
	if x.tx != nil {
		_ = x.tx.Rollback(x.ctx) // Nothing that it read has left the guest.
		x.tx = nil
	}
}

// stopped returns why the execution was stopped: a [*pause], or the failure of the run.
func (x *execution) stopped() error {
	if x.work.Err() != nil {
		return &pause{until: time.Now()}
	}
	return context.Cause(x.guest)
}

// fail stops the execution, and returns the error for the host.
func (x *execution) fail(cause error) error {
	x.stopGuest(cause)
	return x.stopped()
}

// Postpone implements [durable.Execution].
func (x *execution) Postpone(cause error) error { return x.fail(&pause{setback: cause}) }

// failOrPostpone stops the execution after an error of the store's.
func (x *execution) failOrPostpone(err error) error {
	switch tool.CodeOf(err) {
	case tool.Protocol, tool.TooLarge, tool.Invalid: // Trying again would not help.
		return x.fail(tool.Errorf(tool.CodeOf(err), tool.Unknown, "the run cannot be stored or read: %w", err))
	default:
		return x.Postpone(err)
	}
}

// load reads the run's call and its origin.
func (x *execution) load() error {
	if x.isPastDeadline() {
		return x.fail(errPastDeadline())
	}
	if x.call == nil {
		call, err := x.engine.cfg.Tasks.LoadCall(x.ctx, x.record)
		if err != nil {
			return x.failOrPostpone(err)
		}
		// Anyone who may see the task can answer for the user, and a caller may come to follow it.
		if !call.Caller.Can(tool.Elicit) {
			call.Caller.Capabilities = rawjson.Set(call.Caller.Capabilities, "elicitation", []byte("{}"))
		}
		call.Caller.LogLevel = "debug"
		call.WantProgress = true
		x.call = call
	}
	if err := x.log.settle(x.ctx); err != nil {
		if errors.Is(err, tasks.ErrGone) {
			x.stop(context.Canceled)
		}
		return x.Postpone(err)
	}

	x.reader = x.engine.readLog(x.log.name)
	x.isReplaying.Store(true)
	if err := x.readNext(); err != nil || x.reader == nil {
		return err
	}
	if x.next.kind != began || len(x.next.data) < seedSize {
		return x.failOrPostpone(errDamagedLog())
	}
	x.setOrigin(x.next)
	return x.readNext()
}

func errPastDeadline() error {
	return tool.Errorf(tool.Timeout, tool.Unknown, "the run's deadline passed before it finished")
}

func (x *execution) setOrigin(first event) {
	x.origin = durable.Origin{Module: first.text, StateKey: string(first.data[seedSize:])}
	x.random = rand.NewChaCha8([seedSize]byte(first.data))
	x.now = first.time
}

// Begin implements [durable.Execution].
func (x *execution) Begin(origin durable.Origin, readModule func() ([]byte, error)) {
	seed := make([]byte, seedSize)
	cryptorand.Read(seed)
	first := event{kind: began, time: time.Now().UnixNano(), text: origin.Module, data: append(seed, origin.StateKey...)}
	x.setOrigin(first)
	x.hasNews = true
	x.unwritten = logWrite{events: first.appendTo(nil), module: origin.Module, readModule: readModule}
}

// TaskID implements [durable.Execution].
func (x *execution) TaskID() string { return x.id }

// Origin implements [durable.Execution].
func (x *execution) Origin() durable.Origin { return x.origin }

// Module implements [durable.Execution].
func (x *execution) Module(ctx context.Context) ([]byte, error) {
	return x.engine.blobs.Read(ctx, x.origin.Module)
}

// Ready implements [durable.Execution].
func (x *execution) Ready() {
	x.computing.start(x.executor.Timeout, func(limit time.Duration) {
		err := tool.Errorf(tool.Timeout, tool.Unknown, "the run computed for more than %s between two steps (the plugin's timeout)", limit)
		if x.isReplaying.Load() {
			x.stopGuest(&pause{setback: err}) // It did this in time before, so the machine must be busy.
		} else {
			x.stopGuest(err)
		}
	})
}

// Read implements [durable.Execution].
func (x *execution) Read(to []byte) (int, error) { return x.random.Read(to) }

// Now implements [durable.Execution].
func (x *execution) Now() time.Time {
	x.now += int64(clockTick)
	return time.Unix(0, x.now)
}

// Replaying implements [durable.Execution].
func (x *execution) Replaying() bool { return !x.hasNews }

// Continue implements [durable.Execution].
func (x *execution) Continue(arguments []byte) { x.continueWith = arguments }

// Notify implements [tool.Back].
func (x *execution) Notify(method tool.Method, params json.RawMessage) {
	x.engine.cfg.Tasks.Notify(x.id, method, params)
	if message := tasks.ProgressText(method, params); message != "" {
		x.progress.Store(&message)
	}
}

// Ask implements [tool.Back].
func (x *execution) Ask(context.Context, tool.Method, json.RawMessage) (json.RawMessage, error) {
	return nil, tool.Errorf(tool.Invalid, tool.NotRun, "a run asks its questions as steps")
}

// Observe implements [durable.Execution].
func (x *execution) Observe(name string, request []byte, serve func() durable.Reply) (durable.Reply, error) {
	check := checksum(name, request)
	if x.reader != nil {
		logged := x.next
		if logged.kind != observed || logged.check != check {
			return durable.Reply{}, x.diverged("it called " + name)
		}
		return logged.reply(), x.readNext()
	}
	reply := serve()
	if x.guest.Err() != nil {
		return reply, x.stopped()
	}
	e := event{kind: observed, check: check}
	e.setReply(durable.Reply{Message: reply.Message, Failed: reply.Failed})
	return reply, x.add(e)
}

// StartStep implements [durable.Execution].
func (x *execution) StartStep(name string, request []byte, plan func() durable.Action) (uint64, error) {
	x.lastStep++
	s := &step{number: x.lastStep, requestSize: len(request), plan: plan}
	x.openBytes += s.requestSize
	check := checksum(name, request)
	if x.reader != nil {
		return s.number, x.replayStart(s, name, check)
	}

	s.action = plan()
	s.plan = nil
	s.label = labelOf(&s.action)
	s.started = time.Now()
	e := event{kind: started, step: s.number, check: check, time: s.started.UnixNano(), text: s.label}
	if x.performing+len(x.starting) < maxPerforming && x.intendToSend(s) {
		e.flags = flagSent
		e.data = s.progress.encodeIntent()
	}
	x.starting = append(x.starting, s)
	return s.number, x.add(e)
}

// add appends one of the guest's events to those that await the next write.
func (x *execution) add(e event) error {
	x.hasNews = true
	x.unwritten.events = e.appendTo(x.unwritten.events)
	limits := &x.engine.cfg.Limits
	const advice = "let a long run start again with Continue"
	switch {
	case x.lastStep > uint64(limits.RunSteps):
		x.unwritten = logWrite{}
		return x.fail(tool.Errorf(tool.TooLarge, tool.Unknown, "the run's log is past its limit of %d steps (limits.runSteps): %s", limits.RunSteps, advice))
	case tool.Size(x.log.size()+len(x.unwritten.events)+x.openBytes) > limits.RunLog:
		x.unwritten = logWrite{}
		return x.fail(tool.Errorf(tool.TooLarge, tool.Unknown, "the run's log is past its limit of %s (limits.runLog): %s", limits.RunLog, advice))
	}
	return nil
}

// flush writes what the guest has done, in one batch with its changes to the state. Only then may
// the steps that it has started have their effects.
func (x *execution) flush() error {
	if len(x.unwritten.events) == 0 {
		return nil
	}
	commit := x.apply
	if tx := x.tx; tx != nil {
		commit = func(ctx context.Context, batch store.Batch) error {
			x.tx = nil
			return tx.CommitWith(ctx, batch)
		}
	}
	if err := x.log.append(x.ctx, x.unwritten, commit); err != nil {
		x.neverSent = map[uint64]bool{}
		for _, s := range x.starting {
			x.neverSent[s.number] = true
		}
		x.unwritten = logWrite{}
		return x.failOrPostpone(err)
	}
	x.steps = slices.DeleteFunc(x.steps, func(s *step) bool { return s.deliveredTo == x })
	x.steps = append(x.steps, x.starting...)
	x.neverSent = nil
	x.starting = x.starting[:0]
	x.unwritten = logWrite{}
	return nil
}

// lastWrites returns the write of the guest's last events, which only the list of its steps needs.
func (x *execution) lastWrites() (last store.Batch) {
	neverWritten := x.unwritten.module != ""
	if neverWritten {
		return last
	}
	x.unwritten.last = true
	_ = x.log.append(x.ctx, x.unwritten, func(_ context.Context, batch store.Batch) error { // The result matters more.
		last = batch
		return nil
	})
	return last
}

// BeginState implements [durable.Execution].
func (x *execution) BeginState() (durable.Transaction, error) {
	x.computing.pause() // Another's hold on the lock is not this run's computing.
	defer x.computing.resume()
	tx, err := x.engine.cfg.State.Begin(x.guest, x.plugin, x.origin.StateKey)
	if err != nil {
		return nil, x.Postpone(err)
	}
	x.tx = tx
	return tx, nil
}

// HoldsState implements [durable.Execution].
func (x *execution) HoldsState() bool { return x.tx != nil }

// CommitState implements [durable.Execution].
func (x *execution) CommitState() error {
	if x.tx == nil {
		return nil
	}
	x.computing.pause()
	defer x.computing.resume()
	return x.flush()
}
