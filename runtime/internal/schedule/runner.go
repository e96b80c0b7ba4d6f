package schedule

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/tool"
)

const (
	// clockCheck is the longest sleep between two readings of the wall clock. A timer does not
	// notice a jump of that clock, and stands still while the machine sleeps.
	clockCheck = 10 * time.Second
	// maxClockSkew is the least by which a record must be ahead of the clock to be taken for wrong.
	maxClockSkew = 5 * time.Minute
	// attemptGrace is how long an attempt is left to the live replica that began it.
	attemptGrace = 10 * time.Second
	// takeOverGrace is how long a tick that was missed waits for the last task. A task that was
	// running when its node stopped looks unfinished until it has been taken over.
	takeOverGrace = time.Minute
	// quietPeriod is how long a problem lasts before it is logged. At a start, tools are often late.
	quietPeriod = time.Minute
	// pollInterval is the wait for something that ends without a signal.
	pollInterval = time.Second
)

// A runner deals with the ticks of one schedule, until the schedule is replaced or removed.
type runner struct {
	scheduler *Scheduler
	host      Host
	name      string
	spec      Spec
	added     time.Time

	ctx     context.Context
	stop    context.CancelFunc
	done    chan struct{} // closed when it uses the store no more
	removed atomic.Bool

	// Only the runner's goroutine uses these.
	registered  bool               // the record has been given this timing
	endedTask   string             // the latest task that is known to have finished
	watchedTask string             // the task that taskChanged is for
	taskChanged <-chan struct{}    // nil if no task is watched
	stopWatch   context.CancelFunc // ends the watch of that task

	// The goroutine writes these under mu, for status to read.
	mu     sync.Mutex
	latest record
	// through is the record's Through, except that it goes back only if the clock does.
	through time.Time
	// problem is what holds the schedule up on this node. One or another has done so from heldUpSince.
	problem     string
	heldUpSince time.Time
}

func newRunner(s *Scheduler, name string, spec Spec) *runner {
	r := &runner{scheduler: s, host: s.cfg.Host, name: name, spec: spec, added: s.now(), done: make(chan struct{}), stopWatch: func() {}}
	r.ctx, r.stop = context.WithCancel(s.ctx)
	return r
}

// run takes steps until the runner is stopped. It takes one when a tick is due, and when the
// record or the last task has changed.
func (r *runner) run() {
	recordChanged := r.scheduler.cfg.Store.Watch(r.ctx, keyPrefix+r.name)
	delays := backoff.Backoff{First: 100 * time.Millisecond, Max: 30 * time.Second, Jitter: true}
	var failingSince time.Time
	logged := false
	for r.ctx.Err() == nil && !r.host.Draining() {
		hostChanged := r.host.Changed() // before the step, so that no change is missed
		wake, err := r.step()
		switch {
		case r.ctx.Err() != nil || r.host.Draining():
			// The error, if any, comes of stopping.
		case errors.Is(err, errStale):
			// Another replica wrote first, and the next step reads what it wrote.
		case err != nil:
			r.setProblem(err.Error())
			if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if !logged && time.Since(failingSince) >= quietPeriod {
				logged = true
				r.scheduler.cfg.Log.Warn("a schedule is held up, and keeps trying", "schedule", r.name, "error", err)
			}
			select {
			case <-time.After(delays.Next()):
			case <-hostChanged:
			case <-r.ctx.Done():
			}
		case !wake.IsZero():
			r.setProblem("")
			delays.Reset()
			failingSince = time.Time{}
			logged = false
			r.sleep(wake, recordChanged)
		}
	}
	<-r.ctx.Done()
}

// sleep returns when the wall clock reaches wake or has gone back, or there is news in the store.
func (r *runner) sleep(wake time.Time, recordChanged <-chan struct{}) {
	var previous time.Time
	for now := r.scheduler.now(); now.Before(wake) && !now.Before(previous); now = r.scheduler.now() {
		previous = now
		select {
		case <-time.After(min(wake.Sub(now), clockCheck)):
		case <-recordChanged:
			return
		case <-r.taskChanged:
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// step reads the record, and does the first thing that it calls for. It returns when to take the
// next step, which is the zero time for at once.
func (r *runner) step() (wake time.Time, err error) {
	ctx, cancel := context.WithTimeout(r.ctx, stepTimeout)
	defer cancel()
	stored, err := r.scheduler.load(ctx, r.name)
	if err != nil {
		return time.Time{}, err
	}
	now := r.scheduler.now()
	r.observe(stored, now)
	if stored.Attempt != nil {
		return r.resolveAttempt(ctx, stored, now)
	}
	if !r.registered || stored.Timing == "" || !stored.Unused.IsZero() {
		return time.Time{}, r.register(ctx, stored, now)
	}

	running, err := r.followLastTask(ctx, &stored)
	if err != nil {
		return time.Time{}, err
	}
	tick := latestTick(r.spec.Timing, r.through, now)
	switch {
	case tick.IsZero():
		return r.spec.Timing.Next(r.through), nil
	case !running:
		return time.Time{}, r.fire(ctx, stored)
	case tick.Before(r.added) && now.Sub(r.added).Abs() < takeOverGrace:
		return now.Add(pollInterval), nil
	}
	stored.Through = tick
	stored.LastTick = tick
	stored.Skipped++
	return time.Time{}, r.scheduler.save(ctx, r.name, &stored)
}

// observe takes in a record that was just read.
func (r *runner) observe(stored record, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = stored
	if r.isWrong(stored.Through, now) {
		if r.through.IsZero() {
			r.through = now
		}
	} else {
		r.through = later(r.through, stored.Through)
	}
	if r.isWrong(r.through, now) {
		r.through = now
	}
}

// isWrong reports whether a time that should have passed is so far ahead that it came from a wrong
// clock. Waiting for it would stop the schedule. Up to one tick ahead, waiting avoids a repeat.
func (r *runner) isWrong(past, now time.Time) bool {
	ahead := past.Sub(now)
	return ahead > maxClockSkew && ahead > r.spec.Timing.Next(past).Sub(past)
}

// register makes the record if there is none, and clears its marks. A schedule that is new or has
// a new timing starts afresh, with no tick to make up for. A runner stores its timing only once,
// so replicas that disagree do not keep writing.
func (r *runner) register(ctx context.Context, stored record, now time.Time) error {
	before := stored
	timing := r.spec.Timing.String()
	switch {
	case stored.Timing == "":
		stored.Timing = timing
		stored.NextTask = rand.Text()
		stored.Through = r.added
		if r.registered || stored.version != 0 {
			r.scheduler.cfg.Log.Warn("the stored record of a schedule is lost or damaged, so it starts afresh", "schedule", r.name)
			stored.Through = now
		}
	case !r.registered && (stored.Timing != timing || stored.Removed):
		stored.Timing = timing
		stored.Through = later(stored.Through, r.added)
	}
	stored.Unused = time.Time{}
	stored.Removed = false
	if stored != before {
		if err := r.scheduler.save(ctx, r.name, &stored); err != nil {
			return err
		}
	}
	r.registered = true
	return nil
}

// followLastTask reports whether the last task is unfinished, and watches it while it is.
// When it has finished, its failure or its success replaces the record's error.
func (r *runner) followLastTask(ctx context.Context, stored *record) (running bool, err error) {
	id := stored.LastTask
	if id == r.endedTask {
		return false, nil
	}
	r.watchTask(id)
	state, err := r.host.Task(ctx, id)
	switch {
	case tool.CodeOf(err) == tool.NotFound:
		// It has finished, and is past its retention.
	case err != nil:
		return false, fmt.Errorf("cannot tell whether task %s has finished: %w", id, err)
	case !state.Finished:
		return true, nil
	case stored.EndedTask != id && (state.Failure != "" || stored.Error != ""):
		stored.EndedTask = id
		stored.Error = state.Failure
		if err := r.scheduler.save(ctx, r.name, stored); err != nil {
			return false, err
		}
		if state.Failure != "" {
			r.scheduler.cfg.Log.Warn("the task of a schedule failed", "schedule", r.name, "task", id)
		}
	}
	r.endedTask = id
	r.watchTask("")
	return false, nil
}

// watchTask makes taskChanged signal for the task with this id, or for none if it is empty.
func (r *runner) watchTask(id string) {
	if id == r.watchedTask {
		return
	}
	r.stopWatch()
	r.watchedTask = id
	r.taskChanged = nil
	if id != "" {
		ctx, cancel := context.WithCancel(r.ctx)
		r.stopWatch = cancel
		r.taskChanged = r.host.WatchTask(ctx, id)
	}
}

// fire starts a task for the latest tick. The attempt is stored first and its outcome afterwards,
// so that whoever reads the record after a crash knows to look for the task.
func (r *runner) fire(ctx context.Context, stored record) error {
	if err := r.host.Ready(ctx, r.spec); err != nil {
		return err
	}
	// Ready may have waited for a source, and the task then stands for the ticks that came meanwhile.
	now := r.scheduler.now()
	tick := latestTick(r.spec.Timing, r.through, now)
	if tick.IsZero() || ctx.Err() != nil || r.host.Draining() {
		return ctx.Err()
	}

	ctx, cancel := context.WithTimeout(r.scheduler.writeCtx, stepTimeout)
	defer cancel()
	stored.Attempt = &attempt{Tick: tick, Began: now, Incarnation: r.scheduler.cfg.Incarnation}
	if err := r.scheduler.save(ctx, r.name, &stored); err != nil {
		return err
	}
	startErr := r.host.Start(ctx, stored.NextTask, r.spec)
	switch {
	case startErr == nil:
		stored.LastTask = stored.NextTask
		stored.finishTick(tick)
		return r.scheduler.save(ctx, r.name, &stored)
	case isRefusal(startErr):
		return r.abandon(ctx, stored, startErr)
	}
	// The task may exist all the same. If that cannot be found out now, the next step does it.
	_, _ = r.resolveAttempt(ctx, stored, now)
	return startErr
}

// isRefusal reports whether starting a task failed in a way that trying again would not mend.
func isRefusal(err error) bool {
	if _, ok := errors.AsType[*tool.Error](err); !ok {
		return true
	}
	code := tool.CodeOf(err)
	return code == tool.Invalid || code == tool.Denied || code == tool.TooLarge
}

// resolveAttempt finds out what came of an attempt whose outcome was not stored.
func (r *runner) resolveAttempt(ctx context.Context, stored record, now time.Time) (wake time.Time, err error) {
	age := now.Sub(stored.Attempt.Began)
	if owner := stored.Attempt.Incarnation; owner != r.scheduler.cfg.Incarnation && age.Abs() < attemptGrace {
		alive, err := r.host.Alive(ctx, owner)
		if alive || err != nil {
			return now.Add(pollInterval), err
		}
	}
	_, err = r.host.Task(ctx, stored.NextTask)
	switch {
	case err == nil:
		stored.LastTask = stored.NextTask
		stored.finishTick(stored.Attempt.Tick)
	case tool.CodeOf(err) != tool.NotFound:
		return time.Time{}, err
	case r.scheduler.now().Sub(stored.Attempt.Began) < r.scheduler.cfg.Retention:
		// Had the task been made, it would still be kept. So the tick is still due.
		stored.Attempt = nil
	default:
		cause := errors.New("its start was interrupted for longer than limits.retention, so it may have run, and is not repeated")
		return time.Time{}, r.abandon(ctx, stored, cause)
	}
	return time.Time{}, r.scheduler.save(ctx, r.name, &stored)
}

// abandon gives up the tick of the record's attempt, and says why.
func (r *runner) abandon(ctx context.Context, stored record, cause error) error {
	tick := stored.Attempt.Tick
	stored.finishTick(tick)
	stored.EndedTask = stored.LastTask
	stored.Error = fmt.Sprintf("the tick of %s was given up: %v", tick.Format(time.RFC3339), cause)
	if err := r.scheduler.save(ctx, r.name, &stored); err != nil {
		return err
	}
	r.scheduler.cfg.Log.Warn("a tick of a schedule was given up", "schedule", r.name, "tick", tick, "error", cause)
	return nil
}

// readOnce reads the record for a runner that will not run.
func (r *runner) readOnce() {
	ctx, cancel := context.WithTimeout(r.ctx, stepTimeout)
	defer cancel()
	stored, err := r.scheduler.load(ctx, r.name)
	if err != nil {
		r.setProblem(err.Error())
	}
	if stored.Timing != r.spec.Timing.String() || stored.Removed {
		stored.Through = r.added
	}
	r.observe(stored, r.added)
}

func (r *runner) setProblem(problem string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.problem == "" {
		r.heldUpSince = r.scheduler.now()
	}
	r.problem = problem
}

func (r *runner) status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	through := cmp.Or(r.through, r.added)
	overdue := latestTick(r.spec.Timing, through, r.scheduler.now())
	failure := r.latest.Error
	if r.problem != "" {
		failure = fmt.Sprintf("held up since %s: %s", r.heldUpSince.UTC().Format(time.RFC3339), r.problem)
	}
	return Status{
		Name:     r.name,
		Spec:     r.spec,
		LastTick: r.latest.LastTick,
		NextTick: cmp.Or(overdue, r.spec.Timing.Next(through)),
		LastTask: r.latest.LastTask,
		Error:    failure,
		Skipped:  r.latest.Skipped,
	}
}
