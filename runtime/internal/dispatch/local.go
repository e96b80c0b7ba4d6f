package dispatch

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// retirePollInterval is how often a retired source is checked for calls that are still running.
const retirePollInterval = 10 * time.Millisecond

// LocalSource describes a source on this node.
type LocalSource struct {
	Name string
	// Kind is a word for the operator, such as "plugin".
	Kind     string
	Settings tool.Settings
	// Timeout bounds calls if Settings does not. Zero means the limit for any call.
	Timeout time.Duration
	Source  tool.Source
	// StartsRuns says that the source answers a call of a durable tool with the handle of a run,
	// which this node's task manager has.
	StartsRuns bool

	// Callers is nil unless each caller has lists of its own, which the source publishes together.
	Callers CallerLists
	// Builtin names a tool that the node itself defines for the source, and that a pin leaves alone.
	Builtin string

	// IdleTimeout, Remembered and Memory are those of [supervise.Options].
	IdleTimeout time.Duration
	Remembered  *tool.Catalogue
	Memory      supervise.Memory
	// FailedBefore says that the source's last start failed, so that no listing waits for this one.
	FailedBefore bool
}

// PendingSource is a local source that has been started, and may not be ready yet.
type PendingSource struct {
	// Replaces says that another source has the name, and serves until Install.
	Replaces bool

	dispatcher *Dispatcher
	state      *sourceState
}

// Add starts a local source. If its name is free, it takes the name at once. Otherwise it is a
// replacement, which the caller must Install or Drop.
func (d *Dispatcher) Add(local LocalSource) (*PendingSource, error) {
	const takesFreeName = true
	return d.add(local, takesFreeName)
}

// AddAside starts a local source as a replacement, even if its name is free.
func (d *Dispatcher) AddAside(local LocalSource) (*PendingSource, error) {
	const takesFreeName = false
	return d.add(local, takesFreeName)
}

func (d *Dispatcher) add(local LocalSource, takesFreeName bool) (*PendingSource, error) {
	state := &sourceState{local: local, addedLate: d.listed.Load()}
	if local.Settings.Concurrency > 0 {
		state.slots = make(chan struct{}, local.Settings.Concurrency)
	}
	if local.Settings.Pin && !local.Settings.Disabled {
		state.pin = pins.Follow(d.cfg.Store, local.Name, d.notifyChange)
	}
	var pending *PendingSource
	d.update(func() {
		if d.closed {
			return
		}
		if !local.Settings.Disabled {
			log := d.cfg.Log.With("source", local.Name)
			opts := supervise.Options{
				StartTimeout: local.Settings.StartTimeout,
				IdleTimeout:  local.IdleTimeout,
				Remembered:   local.Remembered,
				Memory:       local.Memory,
				Observe:      d.catalogueObserverLocked(state, log),
			}
			state.supervisor = supervise.Start(local.Source, opts, log, d.notifyChange)
		}
		d.sequence++
		state.added = d.sequence
		pending = &PendingSource{dispatcher: d, state: state}
		state.sequence = d.sequence
		old := d.local[local.Name]
		if old != nil {
			state.sequence = old.sequence
		}
		if old != nil || !takesFreeName {
			d.startingOrRetiring[state] = struct{}{}
			pending.Replaces = true
			return
		}
		d.local[local.Name] = state
	})
	if pending == nil {
		state.stop()
		return nil, d.localError(tool.Errorf(tool.Unavailable, tool.NotRun, "the node is closed"), local.Name)
	}
	return pending, nil
}

// Local returns the description that the source was added with.
func (p *PendingSource) Local() LocalSource { return p.state.local }

// Await returns nil when the source is ready, or the reason if its start fails.
func (p *PendingSource) Await(ctx context.Context) error {
	err := p.dispatcher.awaitReady(ctx, p.state)
	if err != nil && p.state.retired.Load() {
		return p.SupersededError()
	}
	return err
}

// SupersededError returns the error for a source that lost its name while it was starting.
func (p *PendingSource) SupersededError() error {
	err := tool.Errorf(tool.Conflict, tool.NotRun, "the source was removed, or replaced by a newer one, while it was starting")
	return p.dispatcher.localError(err, p.state.local.Name)
}

// IsServing reports whether the source has its name.
func (p *PendingSource) IsServing() bool {
	d := p.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.local[p.state.local.Name] == p.state
}

// CanInstall reports whether the source is a replacement that has been neither installed nor dropped.
func (p *PendingSource) CanInstall() bool {
	p.dispatcher.mu.Lock()
	defer p.dispatcher.mu.Unlock()
	return p.canInstallLocked()
}

func (p *PendingSource) canInstallLocked() bool {
	_, unlisted := p.dispatcher.startingOrRetiring[p.state]
	return unlisted && !p.state.retired.Load() && !p.dispatcher.closed
}

// Install gives a replacement its name. The source that had it finishes its calls, then stops.
// Replacements that were added earlier are dropped, so the newest wins whichever is ready first.
func (p *PendingSource) Install() {
	d := p.dispatcher
	state := p.state
	d.update(func() {
		if !p.canInstallLocked() {
			return
		}
		p.dropEarlierLocked()
		delete(d.startingOrRetiring, state)
		if old := d.local[state.local.Name]; old != nil {
			state.view = old.view // so that its items keep their precedence for names
			d.retireLocked(old)
		}
		d.local[state.local.Name] = state
	})
}

// DropEarlier drops the replacements of the same name that were added before this one.
func (p *PendingSource) DropEarlier() { p.dispatcher.update(p.dropEarlierLocked) }

func (p *PendingSource) dropEarlierLocked() {
	for other := range p.dispatcher.startingOrRetiring {
		if other.local.Name == p.state.local.Name && other.added < p.state.added {
			p.dispatcher.retireLocked(other)
		}
	}
}

// Drop retires this source alone, so that any that it was to replace goes on serving.
// The channel is closed once it has stopped.
func (p *PendingSource) Drop() (stopped <-chan struct{}) {
	d := p.dispatcher
	d.update(func() {
		if name := p.state.local.Name; d.local[name] == p.state {
			delete(d.local, name)
		}
		stopped = d.retireLocked(p.state)
	})
	return stopped
}

// A Removal is the versions of a source that has been withdrawn.
type Removal struct {
	dispatcher *Dispatcher
	name       string
	stopped    []<-chan struct{}
}

// Withdraw retires the local source that has a name, and any replacement that is still starting.
func (d *Dispatcher) Withdraw(name string) Removal {
	removal := Removal{dispatcher: d, name: name}
	d.update(func() {
		if state := d.local[name]; state != nil {
			delete(d.local, name)
			d.retireLocked(state)
		}
		for state := range d.startingOrRetiring {
			if state.local.Name == name {
				removal.stopped = append(removal.stopped, d.retireLocked(state))
			}
		}
	})
	return removal
}

// Await waits until every version has stopped. If ctx ends first, they still do.
func (r Removal) Await(ctx context.Context) error {
	if len(r.stopped) == 0 {
		return unknownSourceError(r.name)
	}
	for _, stopped := range r.stopped {
		select {
		case <-stopped:
		case <-ctx.Done():
			return r.dispatcher.localError(tool.Interrupted(ctx, tool.Unknown), r.name)
		}
	}
	return nil
}

// retireLocked makes a source refuse new calls, and stops it in the background when its running
// calls have ended. The channel is closed once it has stopped. It may be called again.
func (d *Dispatcher) retireLocked(state *sourceState) <-chan struct{} {
	if state.stopped != nil {
		return state.stopped
	}
	stopped := make(chan struct{})
	state.stopped = stopped
	state.retired.Store(true)
	d.startingOrRetiring[state] = struct{}{}
	go func() {
		defer close(stopped)
		state.awaitCalls()
		state.stop()
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.startingOrRetiring, state)
	}()
	return stopped
}

// awaitCalls waits for the calls of a retired source. Their deadlines bound that, and abortWait
// does once they have been cancelled.
func (s *sourceState) awaitCalls() {
	var sinceEnded time.Duration
	for s.calls.Load() > 0 && s.supervisor.Status().State != supervise.Stopped && sinceEnded < abortWait {
		time.Sleep(retirePollInterval)
		if s.isEnded() {
			sinceEnded += retirePollInterval
		}
	}
}

// Restart stops a local source at once, starts it again, and waits until it is ready.
func (d *Dispatcher) Restart(ctx context.Context, name string) error {
	source := d.snapshot().sources[sourceKey{d.cfg.Node, name}]
	if source == nil {
		return unknownSourceError(name)
	}
	if source.supervisor == nil {
		return d.localError(tool.Errorf(tool.Invalid, tool.NotRun, "the source is disabled"), name)
	}
	source.supervisor.Restart()
	return d.awaitReady(ctx, source.sourceState)
}

// awaitReady returns nil when a local source is ready or disabled, or the reason if its start fails.
func (d *Dispatcher) awaitReady(ctx context.Context, state *sourceState) error {
	if state.supervisor == nil {
		return nil
	}
	err := state.supervisor.AwaitStart(ctx)
	return d.localError(err, state.local.Name)
}

func unknownSourceError(name string) error {
	return tool.Errorf(tool.NotFound, tool.NotRun, "this node has no source named %q", name)
}
