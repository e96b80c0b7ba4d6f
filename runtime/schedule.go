package runtime

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/schedule"
	"github.com/meshlite/meshlite/tool"
)

// A Schedule starts a tool as a task at each of its ticks, once across restarts and replicas.
// It skips a tick while its last task is unfinished, and after downtime it runs once.
type Schedule struct {
	// Every is the time between ticks, at least 100ms. They fall on its multiples since the Unix
	// epoch, so "1h" ticks on the hour. A schedule has either this or Cron.
	Every time.Duration `json:"every,omitempty"`

	// Cron is a line of five fields, such as "0 9 * * MON-FRI", or a shorthand such as "@daily".
	Cron string `json:"cron,omitempty"`

	// TimeZone is the zone of the cron line, such as "Europe/Paris". Empty means UTC.
	TimeZone string `json:"timeZone,omitempty"`

	// Call is the address of the tool, on this node or another.
	Call string `json:"call"`

	// Arguments is the JSON object that the tool gets.
	Arguments json.RawMessage `json:"arguments,omitempty"`

	// As is the identity that calls, such as "token:ci", to which the access rules apply.
	// Empty means the program, which may use everything.
	As tool.Identity `json:"as,omitempty"`
}

// ScheduleStatus is one schedule at one moment.
type ScheduleStatus struct {
	Name string `json:"name"`
	// When describes the ticks, as in "every 1m0s" or "@daily (UTC)".
	When string        `json:"when"`
	Call string        `json:"call"`
	As   tool.Identity `json:"as"`
	// LastTick is the latest tick that started a task, was skipped or was given up.
	LastTick time.Time `json:"lastTick,omitzero"`
	// NextTick is in the past while a tick is waiting, as for its tool.
	NextTick time.Time `json:"nextTick"`
	// LastTask is the id of the latest task that the schedule started.
	LastTask string `json:"lastTask,omitempty"`
	// Error is why a tick is waiting or was given up, or why a task failed, and says when.
	// A task that succeeds clears it.
	Error string `json:"error,omitempty"`
	// Skipped counts the ticks that came while the last task was unfinished.
	Skipped int `json:"skipped"`
}

// SetSchedule adds a schedule, or replaces the one with that name. It first fires at its next
// tick. The store keeps its progress but not the schedule itself: a program sets it again after
// each start, and it then makes up for downtime if its timing is the same.
func (n *Node) SetSchedule(name string, s Schedule) error {
	spec, err := s.compile(name)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	return n.schedules.Set(name, spec)
}

// RemoveSchedule removes a schedule from this node, and leaves its tasks running. ctx bounds only
// the wait for a task that is just being started.
func (n *Node) RemoveSchedule(ctx context.Context, name string) error {
	return n.schedules.Remove(ctx, name)
}

// compile checks a schedule. Each error starts with the key of the configuration that it is about.
func (s Schedule) compile(name string) (schedule.Spec, error) {
	key := "schedules." + name
	if strings.ContainsFunc(name, unicode.IsControl) {
		key = "schedules"
	}
	if err := tool.CheckName(name); err != nil {
		return schedule.Spec{}, underKey(key, err)
	}
	timing, timingErr := s.timing(key)
	spec := schedule.Spec{Timing: timing, Call: s.Call, Arguments: bytes.Clone(s.Arguments), As: cmp.Or(s.As, tool.Program)}
	return spec, errors.Join(
		timingErr,
		underKey(key+".call", checkScheduledCall(s.Call)),
		underKey(key+".arguments", checkScheduledArguments(s.Arguments)),
		underKey(key+".as", checkScheduledIdentity(spec.As)),
	)
}

func (s Schedule) timing(key string) (schedule.Timing, error) {
	switch {
	case s.Every != 0 && s.Cron != "":
		return nil, fmt.Errorf(`%s has both "every" and "cron"; keep one`, key)
	case s.Every == 0 && s.Cron == "":
		return nil, fmt.Errorf(`%s needs "every", such as "5m", or "cron", such as "0 9 * * MON-FRI"`, key)
	case s.Every != 0 && s.TimeZone != "":
		return nil, fmt.Errorf(`%s.timeZone is only for "cron": "every" ticks alike in all zones`, key)
	case s.Every != 0:
		timing, err := schedule.Every(s.Every)
		return timing, underKey(key+".every", err)
	}
	zone, err := time.LoadLocation(s.TimeZone)
	if err != nil {
		return nil, fmt.Errorf(`%s.timeZone: %.100q is not a known time zone, such as "Europe/Paris" or "UTC"`, key, s.TimeZone)
	}
	timing, err := schedule.Cron(s.Cron, zone)
	return timing, underKey(key+".cron", err)
}

func checkScheduledCall(address string) error {
	if strings.TrimSpace(address) == "" {
		return errors.New(`the address of a tool is missing, such as "notes/add"`)
	}
	if strings.Contains(address, "*") || address != strings.TrimSpace(address) {
		return fmt.Errorf(`%.200q is not the address of one tool, such as "notes/add"`, address)
	}
	return nil
}

func checkScheduledArguments(arguments json.RawMessage) error {
	isObject := json.Valid(arguments) && bytes.HasPrefix(bytes.TrimSpace(arguments), []byte("{"))
	if len(arguments) > 0 && !isObject {
		return errors.New("the arguments must be a JSON object, in { }")
	}
	return nil
}

func checkScheduledIdentity(identity tool.Identity) error {
	kind, name, _ := strings.Cut(string(identity), ":")
	isName := name != "" && name == strings.TrimSpace(name) && !strings.HasSuffix(name, "*")
	isNamed := isName && slices.Contains([]string{"token", "user", "peer", "plugin"}, kind)
	if !isNamed && identity != tool.Program && identity != tool.Local {
		return fmt.Errorf("%.200q is not program, local, token:NAME, user:SUBJECT, peer:NAME or plugin:NAME", identity)
	}
	return nil
}

// compileSchedules returns the schedules that are right, and all that is wrong with the others.
func (c Config) compileSchedules() (map[string]schedule.Spec, error) {
	specs := map[string]schedule.Spec{}
	var errs []error
	for name, s := range sorted(c.Schedules) {
		if spec, err := s.compile(name); err != nil {
			errs = append(errs, err)
		} else {
			specs[name] = spec
		}
	}
	return specs, errors.Join(errs...)
}

func (c Config) checkSchedules() error {
	_, err := c.compileSchedules()
	return err
}

// newScheduler makes the scheduler, which is there before any source or peer can ask for a status.
func (n *Node) newScheduler() error {
	n.schedules = schedule.New(schedule.Config{
		Host:        scheduleHost{n},
		Store:       n.shared,
		Incarnation: n.incarnation,
		Retention:   n.limits.Retention,
		ReadOnly:    n.cfg.Transient,
		Now:         time.Now,
		Log:         n.log,
	})
	n.onClose(n.closeSchedules)
	return nil
}

// startSchedules comes last in New, so that the schedules stop before the tasks do.
func (n *Node) startSchedules() error {
	n.onClose(n.closeSchedules)
	n.reload.mu.Lock()
	defer n.reload.mu.Unlock()
	return n.reloadSchedulesLocked(n.cfg, &Changes{})
}

func (n *Node) closeSchedules(ctx context.Context) error {
	n.schedules.Close(ctx)
	return nil
}

// reloadSchedulesLocked touches only the schedules that differ from those of the last
// configuration. It needs n.reload.mu.
func (n *Node) reloadSchedulesLocked(cfg Config, changes *Changes) error {
	after, err := cfg.compileSchedules()
	if err != nil {
		return err
	}
	before := n.reload.schedules
	n.reload.schedules = after

	for name := range before {
		if _, stays := after[name]; !stays {
			changes.Schedules = append(changes.Schedules, name)
			_ = n.schedules.Remove(n.ctx, name) // The program may have removed it already.
		}
	}
	var errs []error
	for name, spec := range after {
		if old, known := before[name]; !known || !old.Equal(spec) {
			changes.Schedules = append(changes.Schedules, name)
			errs = append(errs, n.schedules.Set(name, spec))
		}
	}
	slices.Sort(changes.Schedules)
	return errors.Join(errs...)
}

func (n *Node) scheduleStatuses() []ScheduleStatus {
	var list []ScheduleStatus
	for _, s := range n.schedules.Status() {
		list = append(list, ScheduleStatus{
			Name:     s.Name,
			When:     s.Spec.Timing.String(),
			Call:     s.Spec.Call,
			As:       s.Spec.As,
			LastTick: s.LastTick,
			NextTick: s.NextTick,
			LastTask: s.LastTask,
			Error:    s.Error,
			Skipped:  s.Skipped,
		})
	}
	return list
}

// scheduleHost is a node as a [schedule.Host].
type scheduleHost struct{ node *Node }

func (h scheduleHost) Ready(ctx context.Context, spec schedule.Spec) error {
	call := newCall(spec.Call, []CallOption{As(spec.As)})
	candidates, err := h.node.dispatch.Explain(ctx, &call)
	if tool.CodeOf(err) == tool.NotFound && spec.As != tool.Program {
		return fmt.Errorf("%w, or the rules do not allow it to %s", err, spec.As)
	}
	if err != nil {
		return err
	}
	// A source that has died is still listed. A task would wait for it only briefly, and then fail.
	down := 0
	for _, source := range h.node.dispatch.Sources() {
		isCandidate := func(c dispatch.Candidate) bool {
			return c.Source == source.Name && cmp.Or(c.Node, h.node.name) == cmp.Or(source.Node, h.node.name)
		}
		state := SourceState(source.State)
		isDown := state == SourceBackoff || state == SourceFailed || state == SourceDown
		if isDown && slices.ContainsFunc(candidates, isCandidate) {
			down++
		}
	}
	if down >= len(candidates) {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the source of %s is down", spec.Call)
	}
	return nil
}

func (h scheduleHost) Start(ctx context.Context, id string, spec schedule.Spec) error {
	ctx = durable.WithStart(ctx, durable.Start{ID: id})
	_, err := h.node.StartTask(ctx, spec.Call, spec.Arguments, As(spec.As))
	if refusal, ok := errors.AsType[*tool.RPCError](err); ok && refusal.Code == tool.RPCMissingCapability {
		return tool.Errorf(tool.Denied, tool.NotRun, "an access rule wants the call confirmed, and a schedule has nobody to ask")
	}
	return err
}

func (h scheduleHost) Task(ctx context.Context, id string) (schedule.TaskState, error) {
	task, err := h.node.Task(ctx, id)
	if err != nil || task.Status == TaskWorking || task.Status == TaskInputRequired {
		return schedule.TaskState{}, err
	}
	state := schedule.TaskState{Finished: true}
	ended := task.Updated.UTC().Format(time.RFC3339)
	result, err := task.Reply()
	switch {
	case task.Status == TaskCancelled:
		// Whoever cancelled it meant to.
	case err != nil:
		state.Failure = fmt.Sprintf("task %s failed at %s: %.500s", id, ended, err)
	case result.IsError:
		state.Failure = fmt.Sprintf("task %s ended at %s with the tool's error: %.500s", id, ended, result.Text())
	}
	return state, nil
}

func (h scheduleHost) WatchTask(ctx context.Context, id string) <-chan struct{} {
	return h.node.tasks.Watch(ctx, id)
}

func (h scheduleHost) Alive(ctx context.Context, incarnation string) (bool, error) {
	return h.node.alive(ctx, incarnation)
}

func (h scheduleHost) Changed() <-chan struct{} { return h.node.dispatch.Changed() }

func (h scheduleHost) Draining() bool { return h.node.Draining() }
