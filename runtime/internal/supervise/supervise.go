// Package supervise keeps one source running: it starts it, bounds the start, restarts it
// with backoff when it dies, and remembers why. Start reading at [Start]. A source that runs on
// demand is also stopped while it is unused, in demand.go.
package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/permanent"
	"github.com/meshlite/meshlite/tool"
)

// State is where a source is in its life.
type State string

// A source is Starting until it publishes a catalogue, and then Ready. When it exits, it waits in
// Backoff, if there is a delay, and is Starting again. After an error that package permanent has
// marked, it is Failed until it changes or is restarted by hand. Stopped is final.
// A source that runs on demand is Idle while it has a catalogue, and waits for a call to start it.
const (
	Starting State = "starting"
	Ready    State = "ready"
	Idle     State = "idle"
	Backoff  State = "backoff"
	Failed   State = "failed"
	Stopped  State = "stopped"
)

const (
	defaultStartTimeout = time.Minute
	// healthyUptime is how long a source must stay ready to count as healthy, if it serves no call.
	healthyUptime = 10 * time.Second
	// maxRetryAfter bounds the delay that a source's own error can ask for.
	maxRetryAfter = 5 * time.Minute
	// slowFailure is how long a first start must take to fail for the failure to be remembered.
	// Waiting for a quicker one costs little, and the next start may well succeed.
	slowFailure = 5 * time.Second
)

var restartBackoff = backoff.Backoff{First: 250 * time.Millisecond, Max: 30 * time.Second, Jitter: true}

var errRestart = errors.New("restarted by hand")

// Status is an immutable view of a source.
type Status struct {
	State State
	Since time.Time
	// Catalogue is the last one published. It stays after the source exits, so that a call to
	// one of its tools fails with the reason rather than as unknown.
	Catalogue *tool.Catalogue
	// Remembered says that the catalogue is from before the node started or the source was last
	// idle, so that the source may now offer something else.
	Remembered bool
	// Err is why the source last exited, and ErrAt is when.
	Err      error
	ErrAt    time.Time
	Restarts int
	// RetryAt is when the backoff ends.
	RetryAt time.Time

	superseded chan struct{} // closed when this is no longer the current status
}

// Options say how a source is run. The zero value keeps it running, and remembers nothing.
type Options struct {
	// StartTimeout bounds each start. Zero means a minute.
	StartTimeout time.Duration
	// IdleTimeout, unless it is zero, runs the source on demand. Its callers must use [Supervisor.Hold].
	IdleTimeout time.Duration
	// Remembered stands for the source's catalogue until it publishes one.
	Remembered *tool.Catalogue
	// Memory, unless it is nil, is told what to remember for the node's next start.
	Memory Memory
	// Observe, unless it is nil, gets each catalogue before it is in use, and the one before it, which
	// may be nil. The source waits for it.
	Observe func(old, published *tool.Catalogue)
}

// A Memory keeps how a source's starts have gone. Its methods must not block.
type Memory interface {
	// Save gets each catalogue that the source publishes.
	Save(*tool.Catalogue)
	// SaveFailure says that a source with no catalogue was slow to fail its start.
	SaveFailure()
}

// A Supervisor runs one source until Stop.
type Supervisor struct {
	source   tool.Source
	opts     Options
	log      *slog.Logger
	onChange func()

	status atomic.Pointer[Status]
	served atomic.Bool // the source has answered a call since it last started
	stop   context.CancelFunc
	done   chan struct{} // closed when the source has stopped for good

	mu        sync.Mutex              // serializes writers of status, and guards the fields below
	interrupt context.CancelCauseFunc // ends the source, or its backoff, for a restart
	usage     usage
}

// Start runs source in the background, and calls onChange after each change of its status.
func Start(source tool.Source, opts Options, log *slog.Logger, onChange func()) *Supervisor {
	opts.StartTimeout = cmp.Or(opts.StartTimeout, defaultStartTimeout)
	ctx, stop := context.WithCancel(context.Background())
	s := &Supervisor{
		source:    source,
		opts:      opts,
		log:       log,
		onChange:  onChange,
		stop:      stop,
		done:      make(chan struct{}),
		interrupt: func(error) {},
	}
	status := &Status{
		State:      Starting,
		Since:      time.Now(),
		Catalogue:  opts.Remembered,
		Remembered: opts.Remembered != nil,
		superseded: make(chan struct{}),
	}
	if s.onDemand() && status.Remembered {
		status.State = Idle
	}
	s.status.Store(status)
	go s.loop(ctx)
	return s
}

// Status returns the current status.
func (s *Supervisor) Status() *Status { return s.status.Load() }

// MarkServed notes that the source has answered a call, and so counts as healthy.
func (s *Supervisor) MarkServed() {
	if !s.served.Load() { // every call comes here, and a read is cheaper than a write
		s.served.Store(true)
	}
}

// Await returns nil once the source is ready. It waits for a start, but not for a backoff.
// It starts an idle source that is held. One that is not held counts as ready.
func (s *Supervisor) Await(ctx context.Context) error {
	for {
		status := s.Status()
		switch status.State {
		case Ready:
			return nil
		case Idle:
			if woken := s.wake(); !woken {
				return nil
			}
		case Backoff:
			err := tool.Errorf(tool.Unavailable, tool.NotRun, "the source is down: %w", messageOnly{status.Err})
			err.RetryAfter = max(time.Until(status.RetryAt), 0)
			return err
		case Failed:
			return tool.Errorf(tool.Unavailable, tool.NotRun, "the source cannot start: %w", messageOnly{status.Err})
		case Stopped:
			return tool.Errorf(tool.Unavailable, tool.NotRun, "the source has stopped")
		default:
			select {
			case <-status.superseded:
			case <-ctx.Done():
				err := tool.Interrupted(ctx, tool.NotRun)
				err.Message += ", while the source was still starting" + s.StartOutput()
				return err
			}
		}
	}
}

// StartOutput describes what the source has said while it starts, such as a sign-in prompt, for the
// end of a message. The text is empty, or starts with a semicolon.
func (s *Supervisor) StartOutput() string {
	if source, ok := s.source.(interface{ StartOutput() string }); ok {
		return source.StartOutput()
	}
	return ""
}

// AwaitStart is Await for whoever added or restarted the source. To a caller a Failed source is
// only unavailable, but here the error has the code of the failure itself.
func (s *Supervisor) AwaitStart(ctx context.Context) error {
	err := s.Await(ctx)
	if failure, ok := errors.AsType[*tool.Error](err); ok && permanent.MarkOf(err) != nil {
		failure.Code = tool.CodeOf(failure.Cause)
	}
	return err
}

// messageOnly wraps an error that is to be quoted in another. A *tool.Error then reads as its
// message alone, without its source, code and outcome.
type messageOnly struct{ error }

func (e messageOnly) Unwrap() error { return e.error }

func (e messageOnly) Error() string {
	if failure, ok := e.error.(*tool.Error); ok { //nolint:errorlint // a wrapper's words must be kept
		return failure.Message
	}
	return e.error.Error()
}

// Restart ends the source or its backoff, and starts it again at once.
func (s *Supervisor) Restart() {
	s.update(func(status *Status) {
		if status.State != Stopped {
			status.State = Starting
			s.interrupt(errRestart)
		}
	})
}

// Stop ends the source and waits for it.
func (s *Supervisor) Stop() {
	s.stop()
	<-s.done
}

// update replaces the status with a changed copy. change is called with the lock held.
func (s *Supervisor) update(change func(*Status)) { s.updateIf(nil, change) }

// updateIf is update if wantedLocked is nil or reports true.
func (s *Supervisor) updateIf(wantedLocked func() bool, change func(*Status)) {
	s.mu.Lock()
	if wantedLocked != nil && !wantedLocked() {
		s.mu.Unlock()
		return
	}
	old := s.Status()
	status := *old
	change(&status)
	if status.State != old.State {
		status.Since = time.Now()
	}
	status.superseded = make(chan struct{})
	s.status.Store(&status)
	s.mu.Unlock()
	// In this order, whoever Await wakes finds the catalogue already in use.
	s.onChange()
	close(old.superseded)
}

// loop runs the source again and again until ctx ends.
func (s *Supervisor) loop(ctx context.Context) {
	defer close(s.done)
	failures := 0 // in a row
	restarts := 0
	for s.awaitDemand(ctx) {
		sourceCtx, interrupt := context.WithCancelCause(ctx)
		s.update(func(status *Status) {
			status.State = Starting
			status.Restarts = restarts
			s.interrupt = interrupt
		})
		s.served.Store(false)
		err := s.runOnce(sourceCtx)
		switch mark := permanent.MarkOf(err); {
		case sourceCtx.Err() != nil:
			failures = 0 // it was restarted, stopped or idle
		case mark != nil:
			failures = 0
			s.awaitChange(sourceCtx, err, mark)
		default:
			s.rememberSlowFailure()
			failures = s.backOff(sourceCtx, err, failures)
		}
		if !errors.Is(context.Cause(sourceCtx), errIdle) {
			restarts++
		}
		if s.onDemand() {
			s.rest(sourceCtx)
		}
		interrupt(nil)
	}
	s.update(func(status *Status) {
		status.State = Stopped
		if s.usage.timer != nil {
			s.usage.timer.Stop()
		}
	})
}

// runOnce runs the source until it exits, and returns why it did. The error is never nil.
func (s *Supervisor) runOnce(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	errTimeout := fmt.Errorf("it was not ready within its startTimeout of %s", s.opts.StartTimeout)
	startTimer := time.AfterFunc(s.opts.StartTimeout, func() { cancel(errTimeout) })
	defer startTimer.Stop()
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("it panicked: %v", panicked)
		}
	}()

	publish := func(catalogue *tool.Catalogue) {
		startTimer.Stop()
		catalogue = cmp.Or(catalogue, &tool.Catalogue{})
		if s.opts.Observe != nil && ctx.Err() == nil {
			s.opts.Observe(s.Status().Catalogue, catalogue)
		}
		s.update(func(status *Status) {
			if ctx.Err() == nil {
				s.publishLocked(status, catalogue)
			}
		})
	}
	err = s.source.Run(ctx, publish)
	timedOut := errors.Is(context.Cause(ctx), errTimeout)
	switch {
	case timedOut && err != nil && !errors.Is(err, context.Canceled):
		return fmt.Errorf("%w: %w", errTimeout, messageOnly{err})
	case timedOut:
		return errTimeout
	case err == nil:
		return errors.New("it stopped and gave no reason")
	default:
		return messageOnly{err}
	}
}

// publishLocked makes the source ready with a catalogue.
func (s *Supervisor) publishLocked(status *Status, catalogue *tool.Catalogue) {
	if s.onDemand() && status.State != Ready {
		s.watchUsageLocked()
	}
	status.State = Ready
	status.Catalogue = catalogue
	status.Remembered = false
	if s.opts.Memory != nil {
		s.opts.Memory.Save(catalogue)
	}
}

// rememberSlowFailure is for a source that has just exited with an error.
func (s *Supervisor) rememberSlowFailure() {
	status := s.Status()
	wasSlow := time.Since(status.Since) >= min(slowFailure, s.opts.StartTimeout)
	if s.opts.Memory != nil && status.Catalogue == nil && wasSlow {
		s.opts.Memory.SaveFailure()
	}
}

// awaitChange records that the source cannot start as it is, and waits until that may have changed.
func (s *Supervisor) awaitChange(ctx context.Context, err error, mark *permanent.Mark) {
	s.log.Warn("source cannot start until it is changed", "error", err)
	s.update(func(status *Status) {
		status.Err = err
		status.ErrAt = time.Now()
		if ctx.Err() == nil {
			status.State = Failed
		}
	})
	if mark.AwaitChange != nil {
		mark.AwaitChange(ctx)
	} else {
		<-ctx.Done()
	}
}

// backOff records that the source exited with err, and waits until it is to be restarted.
// It takes the count of failures in a row before this one, and returns the new count.
func (s *Supervisor) backOff(ctx context.Context, err error, failures int) int {
	exit := Exit{Err: err, Served: s.served.Load()}
	if status := s.Status(); status.State == Ready {
		exit.ReadyAt = status.Since
	}
	delay, failures := exit.RestartDelay(failures)
	s.log.Warn("source is down", "error", err, "restartIn", delay.Round(time.Millisecond))
	s.update(func(status *Status) {
		status.State = Starting
		status.Err = err
		status.ErrAt = time.Now()
		if delay > 0 && ctx.Err() == nil {
			status.State = Backoff
			status.RetryAt = time.Now().Add(delay)
		}
	})
	if !backoff.Sleep(ctx, delay) {
		return 0 // Restart or Stop cut the delay short
	}
	return failures
}

// An Exit describes a source, or one of its child processes, that has just exited.
type Exit struct {
	// ReadyAt is when it became ready, or zero if it never did.
	ReadyAt time.Time
	// Served says that it answered a call.
	Served bool
	// Err is why it exited.
	Err error
}

// RestartDelay returns how long to wait before a restart. It takes the count of failures in a row before
// this one, and returns the new count. The first restart of a healthy source is immediate.
func (e Exit) RestartDelay(failures int) (delay time.Duration, newFailures int) {
	wasReady := !e.ReadyAt.IsZero()
	wasHealthy := wasReady && (e.Served || time.Since(e.ReadyAt) >= healthyUptime)
	if wasHealthy {
		failures = 0
	}
	if failures > 0 || !wasReady {
		delay = restartBackoff.Delay(failures)
	}
	if failure, ok := errors.AsType[*tool.Error](e.Err); ok {
		delay = max(delay, min(failure.RetryAfter, maxRetryAfter))
	}
	return delay, failures + 1
}
