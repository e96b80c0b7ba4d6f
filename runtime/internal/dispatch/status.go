package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/tool"
)

// Status is an operator's view of one source.
type Status struct {
	// Node is empty for a local source.
	Node, Name, Kind string
	// State is a [supervise.State], "disabled" or "stopping" for a local source, and "starting", "ready"
	// or "down" for a peer's.
	State string
	// Since, Error, ErrorAt, Stderr and Restarts are set for an enabled local source only.
	Since    time.Time
	Error    string
	ErrorAt  time.Time
	Stderr   string
	Restarts int

	// InFlight includes the calls of the OldVersions, which were replaced or removed and are finishing them.
	InFlight    int
	OldVersions int

	Pool      bool
	Catalogue *tool.Catalogue
	// Held names the tools that await approval.
	Held []string
}

// addNotes adds to the notes of a copy of the catalogue, which is shared.
func (s *Status) addNotes(notes ...string) {
	if len(notes) == 0 {
		return
	}
	noted := *s.Catalogue
	noted.Notes = slices.Concat(noted.Notes, notes)
	s.Catalogue = &noted
}

// A stderrReporter is a source that keeps what its child process wrote to standard error.
type stderrReporter interface{ Stderr() string }

// A restartReporter is a source that can restart without its supervisor. It gives the time of the last
// such restart and the reason for it, which is nil if the supervisor knows of a later failure.
type restartReporter interface {
	OwnRestarts() (count int, last time.Time, reason error)
}

// Sources returns the status of the local sources, then of the peers', each in order of adding.
func (d *Dispatcher) Sources() []Status {
	snap := d.snapshot()
	var all []Status
	for _, source := range slices.Concat(snap.local, snap.remote) {
		status := Status{
			Name:      source.Source,
			InFlight:  int(source.calls.Load()),
			Pool:      snap.isPooled(source),
			Catalogue: source.index().forStatus(),
			Held:      namesOf(source.held),
		}
		status.addNotes(snap.viewNotes(source)...)
		if source.remote {
			source.describeRemote(&status)
		} else {
			source.describeLocal(&status)
		}
		all = append(all, status)
	}
	return d.addOldVersions(all, len(snap.local))
}

// addOldVersions counts the retired sources that still have calls. One whose name no source has
// now gets an entry, after the first localCount.
func (d *Dispatcher) addOldVersions(all []Status, localCount int) []Status {
	d.mu.Lock()
	unlisted := slices.Collect(maps.Keys(d.startingOrRetiring))
	d.mu.Unlock()
	slices.SortFunc(unlisted, func(a, b *sourceState) int { return cmp.Compare(a.added, b.added) })
	for _, state := range unlisted {
		calls := int(state.calls.Load())
		if calls == 0 || !state.retired.Load() {
			continue
		}
		i := slices.IndexFunc(all[:localCount], func(s Status) bool { return s.Name == state.local.Name })
		if i < 0 {
			i = localCount
			localCount++
			all = slices.Insert(all, i, Status{Name: state.local.Name, Kind: state.local.Kind, State: "stopping", Catalogue: &tool.Catalogue{}})
		}
		all[i].OldVersions++
		all[i].InFlight += calls
	}
	return all
}

func (s *sourceSnapshot) describeRemote(status *Status) {
	status.Node = s.Node
	status.Kind = "peer"
	if s.shared {
		status.Kind = "shared"
	}
	switch {
	case s.Ready:
		status.State = string(supervise.Ready)
	case s.isStarting():
		status.State = string(supervise.Starting)
	default:
		status.State = "down"
	}
	if s.gone {
		// Its catalogue is kept only to tell a call why it fails.
		status.Catalogue = &tool.Catalogue{}
	}
}

func (s *sourceSnapshot) describeLocal(status *Status) {
	status.Kind = s.local.Kind
	if s.supervisor == nil {
		status.State = "disabled"
		return
	}
	supervised := s.supervisor.Status()
	status.State = string(supervised.State)
	status.Since = supervised.Since
	status.Restarts = supervised.Restarts
	if supervised.Err != nil {
		status.Error = supervised.Err.Error()
		status.ErrorAt = supervised.ErrAt
	}
	if source, ok := s.local.Source.(restartReporter); ok {
		restarts, last, err := source.OwnRestarts()
		status.Restarts += restarts
		if err != nil {
			status.Error = err.Error()
			status.ErrorAt = last
		}
	}
	if supervised.State == supervise.Starting {
		if output := s.supervisor.StartOutput(); output != "" {
			status.addNotes("still starting" + output)
		}
	}
	if child, ok := s.local.Source.(stderrReporter); ok {
		status.Stderr = child.Stderr()
	}
}
