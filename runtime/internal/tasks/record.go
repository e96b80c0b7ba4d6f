package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// The prefixes of a task's keys in the store. Each key ends in the task's id. The request and
// the result have keys of their own, so that the record, which is written often, stays small.
const (
	recordPrefix     = "task/record/"
	requestPrefix    = "task/request/"
	resultPrefix     = "task/result/"
	openPrefix       = "task/open/"   // lists the unfinished tasks; the value is the incarnation
	noticePrefix     = "task/signal/" // see noticeKey
	activePrefix     = "task/active/" // as openPrefix, for the runs that an incarnation works on
	duePrefix        = "task/due/"    // see dueKey
	cancelPrefix     = "task/cancel/" // see cancelDuty
	taskExpiryPrefix = "task/expiry/" // see expiryEntry
)

// The statuses of a task.
const (
	Working       = "working"
	InputRequired = "input_required"
	Completed     = "completed"
	Failed        = "failed"
	Cancelled     = "cancelled"
)

// ErrGone means that a task is no longer there to be changed: its record is absent, it has
// finished, or another incarnation has it.
var ErrGone = errors.New("the task is gone")

// A Record is a task as it is stored.
type Record struct {
	ID      string       `json:"id"`
	Caller  storedCaller `json:"caller"`
	Address string       `json:"address"`
	Status  string       `json:"status"`
	Message string       `json:"message,omitempty"`

	Created  time.Time `json:"created"`
	Updated  time.Time `json:"updated"`
	Deadline time.Time `json:"deadline"` // of the task's work; zero for a run that has none
	Expires  time.Time `json:"expires"`  // when the record may be removed

	// Incarnation works on the task.
	Incarnation string `json:"runner,omitempty"`
	// Due is set instead while the task is suspended, and is when it goes on.
	Due time.Time `json:"due,omitzero"`
	// Started says that the task's tool may have begun to run.
	Started bool `json:"started,omitempty"`

	// Questions await the caller. Answers, under the same keys, await the worker.
	Questions map[string]json.RawMessage `json:"questions,omitempty"`
	Answers   map[string]json.RawMessage `json:"answers,omitempty"`

	ResultSummary

	// Adopted is set if a source has the task, and this record only leads there.
	Adopted *adoptedTask `json:"elsewhere,omitempty"`

	// Durable says that the task's tool is, so that the task takes signals. Run is set once a
	// plugin of this node has it.
	Durable bool `json:"durable,omitempty"`
	Run     *Run `json:"run,omitempty"`
	// Signals counts those that were sent to the task. At least SignalsTaken of them are gone.
	Signals      uint64 `json:"signals,omitempty"`
	SignalsTaken uint64 `json:"signalsTaken,omitempty"`
	// Parent is the id of a run that waits for the task.
	Parent string `json:"parent,omitempty"`

	version uint64 // in the store, when this was last read or written
}

// An adoptedTask says which source has a task, and under which id.
type adoptedTask struct {
	Node   string `json:"node"`
	Source string `json:"source"`
	ID     string `json:"id"`
	// Unlimited says that the source set no time after which it forgets the task.
	Unlimited bool `json:"unlimited,omitempty"`
}

// Finished reports whether the task's status is final.
func (r *Record) Finished() bool { return r.Status != Working && r.Status != InputRequired }

// expired reports whether the task is past its retention. One that a node works on never is.
func (r *Record) expired() bool {
	sourceForgets := r.Adopted != nil && !r.Adopted.Unlimited
	return time.Now().After(r.Expires) && (r.Finished() || sourceForgets)
}

// workKey returns the key that lists an unfinished task, for whoever is to work on it.
func (r *Record) workKey() string {
	switch {
	case r.suspended():
		return r.dueKey()
	case r.Run != nil:
		return activePrefix + r.ID
	default:
		return openPrefix + r.ID
	}
}

// A ResultSummary is how a call ended, without the bytes of its result.
type ResultSummary struct {
	Type    tool.ResultType `json:"type,omitempty"`
	IsError bool            `json:"isError,omitempty"`
	// Failure is an error of the mesh, and RPCError the tool's own. At most one is set.
	Failure  *tool.Error    `json:"failure,omitempty"`
	RPCError *tool.RPCError `json:"rpcError,omitempty"`
}

func summarize(result tool.Result, err error) ResultSummary {
	summary := ResultSummary{Type: result.Type, IsError: result.IsError}
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		summary.Failure = failure
	} else if rpcErr, ok := errors.AsType[*tool.RPCError](err); ok {
		summary.RPCError = rpcErr
	} else if err != nil {
		summary.Failure = tool.Errorf(tool.Crashed, tool.Unknown, "the source failed: %w", err)
	}
	return summary
}

// err returns the error with which the call ended, or nil.
func (s ResultSummary) err() error {
	switch {
	case s.Failure != nil:
		return s.Failure
	case s.RPCError != nil:
		return s.RPCError
	default:
		return nil
	}
}

// notRun reports whether the call failed before its tool could run.
func (s ResultSummary) notRun() bool { return s.Failure != nil && s.Failure.Outcome == tool.NotRun }

// A storedCaller is a task's caller, without its headers, which may be secrets, and without
// what belongs to its connection.
type storedCaller struct {
	Identity   tool.Identity   `json:"identity"`
	Groups     []string        `json:"groups,omitempty"`
	Tenant     string          `json:"tenant,omitempty"`
	Origin     []byte          `json:"origin,omitempty"`
	OnBehalfOf *tool.Principal `json:"onBehalfOf,omitempty"`
	// Capabilities lack the tasks extension, so that the task's work does not become another task.
	Capabilities []byte `json:"capabilities,omitempty"`
}

func newStoredCaller(caller *tool.Caller) storedCaller {
	stored := storedCaller{
		Identity:     caller.Identity,
		Groups:       caller.Groups,
		Tenant:       caller.Tenant,
		Origin:       []byte(caller.Origin),
		Capabilities: withoutTasksExtension(caller.Capabilities),
	}
	if caller.OnBehalfOf != nil {
		// It may point into the call that this one is nested in, which the task must not keep in memory.
		stored.OnBehalfOf = new(*caller.OnBehalfOf)
	}
	return stored
}

func (c storedCaller) toCaller() tool.Caller {
	return tool.Caller{
		Identity:     c.Identity,
		Groups:       c.Groups,
		Tenant:       c.Tenant,
		OnBehalfOf:   c.OnBehalfOf,
		Origin:       string(c.Origin),
		Capabilities: c.Capabilities,
	}
}

// A storedRequest is what a task asks of its tool. Its JSON is stored as bytes, so that
// encoding changes none of it.
type storedRequest struct {
	// Name is the tool's address or, if Node and Source are set, that source's name for it.
	Name           string        `json:"name"`
	Node           string        `json:"node,omitempty"`
	Source         string        `json:"source,omitempty"`
	Arguments      []byte        `json:"arguments,omitempty"`
	Meta           []byte        `json:"meta,omitempty"`
	Rest           []byte        `json:"rest,omitempty"`
	InputResponses []byte        `json:"inputResponses,omitempty"`
	RequestState   string        `json:"requestState,omitempty"`
	Select         tool.Selector `json:"select,omitzero"`
	Trace          tool.Trace    `json:"trace,omitzero"`
	Depth          int           `json:"depth,omitempty"`
}

func newStoredRequest(call *tool.Call, parent string) storedRequest {
	name := call.Name
	if call.Route.Source == "" {
		name = call.Route.Address
	}
	// A task is nested in a call only if that waits for it.
	depth := call.Route.Depth
	if call.Route.Detached && parent == "" {
		depth = 0
	}
	return storedRequest{
		Name:           name,
		Node:           call.Route.Node,
		Source:         call.Route.Source,
		Arguments:      call.Arguments,
		Meta:           call.Meta,
		Rest:           call.Rest,
		InputResponses: call.InputResponses,
		RequestState:   call.RequestState,
		Select:         call.Select,
		Trace:          call.Trace,
		Depth:          depth,
	}
}

// put returns the write of a task's request.
func (r storedRequest) put(id string) store.Put {
	encoded, _ := json.Marshal(r) // bytes and strings always encode
	return store.Put{Key: requestPrefix + id, Value: encoded}
}

// toCall returns the call that does the task's work.
func (r storedRequest) toCall(caller tool.Caller) *tool.Call {
	return &tool.Call{
		Method:         tool.CallTool,
		Name:           r.Name,
		Arguments:      r.Arguments,
		Meta:           r.Meta,
		Rest:           r.Rest,
		InputResponses: r.InputResponses,
		RequestState:   r.RequestState,
		Select:         r.Select,
		Trace:          r.Trace,
		Caller:         caller,
		Route:          tool.Route{Node: r.Node, Source: r.Source, Depth: r.Depth, Detached: true},
	}
}

// decodeEntry decodes a stored value. isDamaged recognizes its error.
func decodeEntry[T any](entry store.Entry, into *T) error {
	if err := json.Unmarshal(entry.Value, into); err != nil {
		return tool.Errorf(tool.Protocol, tool.Unknown, "the stored record %q is damaged: %w", entry.Key, err)
	}
	return nil
}

// isDamaged reports whether err says that a stored record cannot be decoded.
func isDamaged(err error) bool { return tool.CodeOf(err) == tool.Protocol }

// isConflict reports whether err says that another write came first.
func isConflict(err error) bool { return tool.CodeOf(err) == tool.Conflict }

// isUnstorable reports whether err says that a value cannot be stored, however often that is tried.
func isUnstorable(err error) bool {
	code := tool.CodeOf(err)
	return code == tool.TooLarge || code == tool.Invalid
}

// Load reads a task's record, or returns ErrGone if there is none.
func (m *Manager) Load(ctx context.Context, id string) (*Record, error) {
	entry, err := m.cfg.Store.Get(ctx, recordPrefix+id)
	if err != nil {
		return nil, err
	}
	if entry.Version == 0 {
		return nil, ErrGone
	}
	record := &Record{version: entry.Version}
	err = decodeEntry(entry, record)
	return record, err
}

// Save writes a record along with batch, if nobody else has written it since it was read.
func (m *Manager) Save(ctx context.Context, record *Record, batch store.Batch) error {
	record.Updated = time.Now().UTC()
	value, err := json.Marshal(record)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.Unknown, "the task holds invalid JSON: %w", err)
	}
	key := recordPrefix + record.ID
	batch.If = append(batch.If, store.Condition{Key: key, Version: record.version})
	batch.Put = append(batch.Put, store.Put{Key: key, Value: value})
	if record.Parent != "" && (record.Status != Working || record.Adopted != nil) { // The parent has something to do.
		batch.Put = append(batch.Put, reminder(record.Parent))
	}
	record.version, err = m.cfg.Store.Apply(ctx, batch)
	return err
}

// updateTask reads an unfinished task's record, calls change, and saves the record along with
// what change added to the batch. It starts again if another writer came between.
func (m *Manager) updateTask(ctx context.Context, id string, change func(*Record, *store.Batch) error) (*Record, error) {
	for {
		record, err := m.Load(ctx, id)
		if err != nil {
			return nil, err
		}
		if record.Finished() {
			return record, ErrGone
		}
		var batch store.Batch
		if err := change(record, &batch); err != nil {
			return record, err
		}
		err = m.Save(ctx, record, batch)
		if !isConflict(err) {
			return record, err
		}
	}
}

// markFinished gives a record its final status, and adds to batch the writes that go with that.
func (m *Manager) markFinished(record *Record, batch *store.Batch, status string) {
	record.Status = status
	record.Questions = nil
	record.Answers = nil
	batch.Delete = append(batch.Delete, requestPrefix+record.ID, record.workKey())
	record.Due = time.Time{}
	if record.Run != nil {
		record.Message = ""
		// The upkeep strips the logs of many runs at a time.
		batch.Put = append(batch.Put, expiryEntry(taskExpiryPrefix, time.Now(), record.ID))
		if len(record.Run.Children) > 0 {
			batch.Put = append(batch.Put, reminder(record.ID))
		}
	}
	m.keepForRetention(record, batch)
}

// keepForRetention has a task's record removed when limits.retention has passed from now.
func (m *Manager) keepForRetention(record *Record, batch *store.Batch) {
	record.Expires = time.Now().Add(m.cfg.Limits.Retention).UTC()
	batch.Put = append(batch.Put, expiryEntry(taskExpiryPrefix, record.Expires, record.ID))
}

// markEnded finishes a record with the result or the error of its call.
func (m *Manager) markEnded(record *Record, batch *store.Batch, result tool.Result, err error) {
	if err != nil {
		m.markFailed(record, batch, err)
		return
	}
	record.ResultSummary = summarize(result, nil)
	batch.Put = append(batch.Put, store.Put{Key: resultPrefix + record.ID, Value: result.JSON})
	m.markFinished(record, batch, Completed)
}

func (m *Manager) markFailed(record *Record, batch *store.Batch, err error) {
	record.ResultSummary = summarize(tool.Result{}, err)
	m.markFinished(record, batch, Failed)
	record.Message = err.Error()
}

// deleteIfUnchanged deletes a key, or returns a conflict if it is not at this version.
func (m *Manager) deleteIfUnchanged(ctx context.Context, key string, version uint64) error {
	_, err := m.cfg.Store.Apply(ctx, store.Batch{
		If:     []store.Condition{{Key: key, Version: version}},
		Delete: []string{key},
	})
	return err
}
