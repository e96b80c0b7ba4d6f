package scripts

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxName bounds the name of a tool that is looked up.
	maxName = 1024
	// maxHints bounds the unknown names for which one script is told the nearest, since each is a search.
	maxHints = 4
)

// callersTools are the tools of the plugin. Each use is made for the script that its context comes from.
type callersTools struct{}

func scriptOf(ctx context.Context) *script { return ctx.Value(scriptKey{}).(*script) }

// List gives the names that the caller's client knows, and no definitions.
func (callersTools) List(ctx context.Context, _ *tool.Caller) []tool.Item {
	s := scriptOf(ctx)
	// The wait for sources that are starting is no more the script's time than a call is.
	const forCalls = true
	s.BeginWait(forCalls)
	defer s.EndWait()
	s.cfg.Dispatcher.AwaitListingFor(ctx, &s.outer.Caller)
	var items []tool.Item
	for _, name := range s.toolNames() {
		items = append(items, tool.Item{Name: name})
	}
	return items
}

func (s *script) toolNames() []string {
	var names []string
	for _, listing := range s.cfg.Dispatcher.List(&s.outer.Caller, tool.Tools) {
		if !listing.HiddenFromModel() {
			names = append(names, listing.Name)
		}
	}
	return names
}

// A callLabel is what the guest gives as a call's address. It tells a failure's reader which call it was.
type callLabel struct {
	Name string `json:"name"`
	// Number counts the script's calls in the order in which it made them, from 1. With 0 the
	// guest calls nothing, and only says where the script is.
	Number int `json:"number"`
	// Stack is where it made this one.
	Stack string `json:"stack"`
}

// Call takes nothing from the guest's call but its label and its arguments.
func (callersTools) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	s := scriptOf(ctx)
	var label callLabel
	if err := json.Unmarshal([]byte(call.Name), &label); err != nil || len(label.Name) > maxName {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "%.100q is not the name of a tool", label.Name)
	}
	s.notePlace(label.Stack)
	if label.Number == 0 {
		return tool.Text(""), nil
	}
	record, err := s.beginCall(label, call.Arguments)
	if err != nil {
		return tool.Result{}, err
	}
	result, err := s.callTool(ctx, label.Name, call.Arguments)
	s.mu.Lock()
	defer s.mu.Unlock()
	record.end(result, err)
	return result, err
}

func (s *script) notePlace(stack string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastPlace = excerpt(stack, maxStack)
}

// beginCall counts a call against the limit, and records it.
func (s *script) beginCall(label callLabel, arguments json.RawMessage) (*callRecord, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := s.cfg.Limits.ScriptCalls; label.Number > limit || len(s.calls) >= limit {
		s.stopLocked(tool.Errorf(tool.TooLarge, tool.Unknown, "the script made more than %d calls (limits.scriptCalls)", limit))
		s.thrown = cmp.Or(s.thrown, label.Stack)
	}
	if s.stopped != nil {
		return nil, tool.Errorf(tool.Cancelled, tool.NotRun, "the script has been stopped")
	}
	record := newCallRecord(label, arguments)
	s.calls = append(s.calls, record)
	return record, nil
}

// callTool makes a call as the script's caller. The dispatcher takes its deadline, depth and trace from ctx.
func (s *script) callTool(ctx context.Context, name string, arguments json.RawMessage) (tool.Result, error) {
	dispatcher := s.cfg.Dispatcher
	call := &tool.Call{
		Method:       tool.CallTool,
		Name:         name,
		Arguments:    arguments,
		Caller:       s.outer.Caller,
		WantProgress: s.outer.WantProgress,
	}
	call.Caller.Capabilities = withoutTasks(call.Caller.Capabilities)
	if s.outer.Back != nil {
		call.Back = &callBack{Back: s.outer.Back, sum: &s.progress}
	}
	// Until its source has started, it is not known whom a tool is meant for.
	dispatcher.AwaitTool(ctx, call)
	if name == access.ScriptAddress || dispatcher.IsForViewsOnly(&call.Caller, name) {
		return tool.Result{}, tool.Errorf(tool.NotFound, tool.NotRun, "unknown tool %.200q", name)
	}
	if err := rawjson.Valid(arguments, s.cfg.Limits.Nesting); err != nil {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "the arguments: %w", err)
	}
	result, err := dispatcher.CallAllRounds(ctx, call)
	failure, _ := errors.AsType[*tool.Error](err)
	isUnknown := failure != nil && failure.Code == tool.NotFound && failure.Source == ""
	if isUnknown && len(name) <= maxListedName && s.hints.Add(1) <= maxHints {
		failure.Message += suggest.Hint(name, s.toolNames())
	}
	return result, err
}

// withoutTasks returns a client's capabilities less that for tasks, since a script waits for each result.
func withoutTasks(capabilities json.RawMessage) json.RawMessage {
	extensions := rawjson.Get(capabilities, "extensions")
	if extensions != nil {
		capabilities = rawjson.Set(capabilities, "extensions", rawjson.Delete(extensions, "io.modelcontextprotocol/tasks"))
	}
	return rawjson.Delete(capabilities, "tasks")
}
