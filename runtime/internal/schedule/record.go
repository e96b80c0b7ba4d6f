package schedule

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// keyPrefix starts the key of each schedule's record. The schedule's name follows.
const keyPrefix = "schedule/"

var errStale = errors.New("the schedule's record has been written since it was read")

// A record is what the store has of a schedule. Every write is conditional on its version.
type record struct {
	// Timing describes the timing that the schedule was last given.
	Timing string `json:"timing"`
	// Through is the time up to which every tick has been dealt with.
	Through time.Time `json:"through"`
	// NextTask is the id that the next task gets. It changes only once that task may have run,
	// so all attempts to start it, on any replica and for any tick, make one task.
	NextTask string `json:"nextTask"`
	// Attempt is set from before a task is started until the outcome of that is stored.
	Attempt *attempt `json:"attempt,omitempty"`

	LastTick time.Time `json:"lastTick,omitzero"`
	LastTask string    `json:"lastTask,omitempty"`
	Error    string    `json:"error,omitempty"`
	Skipped  int       `json:"skipped,omitempty"`
	// EndedTask is the last task that Error is up to date with.
	EndedTask string `json:"endedTask,omitempty"`

	// Unused is when a node that lacks the schedule found the record, and Removed says that it
	// had the schedule until then. A node that has the schedule clears both.
	Unused  time.Time `json:"unused,omitzero"`
	Removed bool      `json:"removed,omitempty"`

	version uint64
}

// An attempt says that an incarnation is starting the task of a tick.
type attempt struct {
	Tick        time.Time `json:"tick"`
	Began       time.Time `json:"began"`
	Incarnation string    `json:"incarnation"`
}

// decodeRecord returns a record with no timing if the entry is absent or damaged.
func decodeRecord(entry store.Entry) record {
	var decoded record
	if err := json.Unmarshal(entry.Value, &decoded); err != nil || decoded.NextTask == "" {
		decoded = record{}
	}
	decoded.version = entry.Version
	return decoded
}

// finishTick notes that a tick has had its task, or never will.
func (r *record) finishTick(tick time.Time) {
	r.Through = tick
	r.LastTick = tick
	r.NextTask = durable.DerivedID("schedule", r.NextTask)
	r.Attempt = nil
}

func (s *Scheduler) load(ctx context.Context, name string) (record, error) {
	entry, err := s.cfg.Store.Get(ctx, keyPrefix+name)
	return decodeRecord(entry), err
}

// save writes a record, or returns errStale if another write has come since it was read.
func (s *Scheduler) save(ctx context.Context, name string, r *record) (err error) {
	value, err := json.Marshal(r)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the schedule's record has no JSON form: %w", err)
	}
	r.version, err = s.cfg.Store.Apply(ctx, store.Batch{
		If:  []store.Condition{{Key: keyPrefix + name, Version: r.version}},
		Put: []store.Put{{Key: keyPrefix + name, Value: value}},
	})
	if tool.CodeOf(err) == tool.Conflict {
		return errStale
	}
	return err
}

// delete removes a record, unless another write has come since it was read.
func (s *Scheduler) delete(ctx context.Context, name string, r record) error {
	_, err := s.cfg.Store.Apply(ctx, store.Batch{
		If:     []store.Condition{{Key: keyPrefix + name, Version: r.version}},
		Delete: []string{keyPrefix + name},
	})
	return err
}

// NextDue returns when a schedule next needs a scheduler, by its record in s.
func NextDue(ctx context.Context, s store.Store, name string, timing Timing) (time.Time, error) {
	entry, err := s.Get(ctx, keyPrefix+name)
	stored := decodeRecord(entry)
	now := time.Now()
	if err != nil || stored.Timing != timing.String() || stored.Attempt != nil {
		return now, err
	}
	if stored.Through.After(now) { // The clock has been set back.
		return timing.Next(now), nil
	}
	return timing.Next(stored.Through), nil
}
