package runtime

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// A funcSource is a source made of Go functions.
type funcSource struct {
	log *slog.Logger

	mu       sync.RWMutex
	items    []tool.Item // shared with published catalogues, so only appended to or replaced
	handlers map[string]tool.Handler
	publish  func(*tool.Catalogue) // nil while the source is not running
}

// newFuncSource returns a source with the functions of old, which may be nil.
func newFuncSource(old *funcSource, log *slog.Logger) *funcSource {
	s := &funcSource{log: log, handlers: map[string]tool.Handler{}}
	if old != nil {
		old.mu.RLock()
		defer old.mu.RUnlock()
		s.items, s.handlers = slices.Clone(old.items), maps.Clone(old.handlers)
	}
	return s
}

func (s *funcSource) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); s.publish != nil {
		s.publish(&tool.Catalogue{Tools: slices.Clip(s.items)})
	}
}

func (s *funcSource) set(item tool.Item, handler tool.Handler) {
	s.edit(func() {
		s.drop(item.Name)
		s.items, s.handlers[item.Name] = append(s.items, item), handler
	})
}

func (s *funcSource) remove(name string) (found bool) {
	s.edit(func() { found = s.drop(name) })
	return found
}

func (s *funcSource) drop(name string) bool {
	if s.handlers[name] == nil {
		return false
	}
	delete(s.handlers, name)
	s.items = slices.DeleteFunc(slices.Clone(s.items), func(item tool.Item) bool { return item.Name == name })
	return true
}

func (s *funcSource) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	s.edit(func() { s.publish = publish })
	<-ctx.Done()
	s.edit(func() { s.publish = nil })
	return nil
}

type reply struct {
	result tool.Result
	err    error
}

// Call runs a function on a goroutine of its own, so that the call ends at its deadline even
// if the function ignores its context. For a peer's call, the caller's node sees to that.
func (s *funcSource) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	s.mu.RLock()
	handler := s.handlers[call.Name]
	s.mu.RUnlock()
	if handler == nil || call.Method != tool.CallTool {
		return tool.Result{}, tool.Errorf(tool.NotFound, tool.NotRun, "unknown tool %q", call.Name)
	}
	if call.Route.Hops > 0 {
		return runHandler(ctx, handler, call)
	}
	own, replied := *call, make(chan reply, 1)
	go func() {
		var r reply
		defer func() {
			if panicked := recover(); panicked != nil || r.err == nil && r.result.JSON == nil {
				r.err = s.crash(panicked)
			}
			replied <- r
		}()
		r.result, r.err = runHandler(ctx, handler, &own)
	}()
	select {
	case r := <-replied:
		return r.result, r.err
	case <-ctx.Done():
		return tool.Result{}, tool.Interrupted(ctx, tool.Unknown)
	}
}

func (s *funcSource) crash(panicked any) error {
	if panicked == nil {
		return tool.Errorf(tool.Protocol, tool.Unknown, "the function gave neither a result nor an error")
	}
	s.log.Error("a call panicked", "panic", panicked, "stack", string(debug.Stack()))
	return tool.Errorf(tool.Crashed, tool.Unknown, "the tool panicked: %v", panicked)
}

func runHandler(ctx context.Context, handler tool.Handler, call *tool.Call) (tool.Result, error) {
	result, err := handler(ctx, call)
	if err == nil {
		return result, nil
	}
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		if failure.Node == "" && err == error(failure) { //nolint:errorlint // only the function's own word counts
			return result, err
		}
		// This is from something that the function called, so the function itself has run.
		return result, tool.Errorf(failure.Code, tool.Unknown, "%w", err)
	}
	if _, own := errors.AsType[*tool.RPCError](err); own {
		return result, err
	}
	if ctx.Err() != nil {
		return result, tool.Interrupted(ctx, tool.Unknown)
	}
	return tool.Failure(cmp.Or(err.Error(), "the tool failed and gave no reason")), nil
}
