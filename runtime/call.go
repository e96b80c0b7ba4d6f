package runtime

import (
	"context"
	"encoding/json"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

// Call calls a tool by its address or its MCP name. args is nil, a [json.RawMessage],
// or a value to marshal as a JSON object.
//
// A tool that fails by its own account gives a result with IsError set, or a [*tool.RPCError].
// Any other error is a [*tool.Error], whose Outcome says whether the tool may have run.
func (n *Node) Call(ctx context.Context, name string, args any, options ...CallOption) (tool.Result, error) {
	call := newCall(name, options)
	if err := encodeArguments(&call, args); err != nil {
		return tool.Result{}, err
	}
	return n.dispatch.CallAllRounds(ctx, &call)
}

// Do makes a call of any method, such as reading a resource, and returns one round's
// result, which may require input. An empty identity means the program.
func (n *Node) Do(ctx context.Context, call tool.Call) (tool.Result, error) {
	if call.Caller.Identity == "" {
		call.Caller.Identity = tool.Program
	}
	return n.dispatch.Call(ctx, &call)
}

func encodeArguments(call *tool.Call, args any) (err error) {
	switch args := args.(type) {
	case nil:
	case json.RawMessage:
		call.Arguments = args
	default:
		call.Arguments, err = rawjson.Marshal(args)
		if err != nil {
			return tool.Errorf(tool.Invalid, tool.NotRun, "the arguments for %s have no JSON form: %w", call.Name, err)
		}
		if call.Arguments[0] != '{' && string(call.Arguments) != "null" {
			return tool.Errorf(tool.Invalid, tool.NotRun, "the arguments for %s are a %T, which is no JSON object; pass JSON text as a json.RawMessage", call.Name, args)
		}
	}
	return nil
}

// A CallOption adjusts a call before it is made. Any function of this type will do.
type CallOption func(*tool.Call)

// newCall returns the program's call to a tool, as the options change it.
func newCall(name string, options []CallOption) (call tool.Call) {
	call.Method = tool.CallTool
	call.Name = name
	call.Caller.Identity = tool.Program
	if len(options) == 0 {
		return call
	}
	// The options make their argument escape, so only a call that has options pays for an allocation.
	adjusted := call
	for _, option := range options {
		option(&adjusted)
	}
	return adjusted
}

// callerOf returns the caller that the options describe.
func callerOf(options []CallOption) *tool.Caller { return new(newCall("", options).Caller) }

// As acts for an identity, such as "user:ada", to which the access rules apply.
// Without it the caller is the program, which may use everything. In a Go function, a call with the
// function's context is made on behalf of whomever the function's is, unless As names another.
func As(identity tool.Identity, groups ...string) CallOption {
	return func(call *tool.Call) {
		call.Caller.Identity = identity
		call.Caller.Groups = groups
	}
}

// WithTimeout shortens a call's time, or a task's.
func WithTimeout(timeout time.Duration) CallOption {
	return func(call *tool.Call) { call.Timeout = timeout }
}

// WithSelector narrows the pool members that may serve a call.
func WithSelector(selector tool.Selector) CallOption {
	return func(call *tool.Call) { call.Select = selector }
}

// WithIdempotencyKey makes the caller's calls with this key run once and share the result.
func WithIdempotencyKey(key string) CallOption {
	return func(call *tool.Call) { call.IdempotencyKey = key }
}

// WithProgress has report called as the tool makes progress. It must not block.
// A total of zero means unknown.
func WithProgress(report func(done, total float64, message string)) CallOption {
	return func(call *tool.Call) {
		callbacksOf(call).progress = report
		call.WantProgress = true
	}
}

// WithAnswers has answer called for each question of the tool's: it gets MCP's params and
// returns MCP's result. questions says which kinds it can answer; none means [tool.Elicit].
// If answer ignores the end of its context, the call ends without it.
func WithAnswers(answer func(ctx context.Context, question tool.Method, params json.RawMessage) (json.RawMessage, error), questions ...tool.Method) CallOption {
	if len(questions) == 0 {
		questions = []tool.Method{tool.Elicit}
	}
	capabilities := tool.CapabilitiesFor(questions...)
	return func(call *tool.Call) {
		callbacksOf(call).answer = answer
		call.Caller.Capabilities = capabilities
	}
}

// callbacks is the [tool.Back] of a Go caller.
type callbacks struct {
	progress func(done, total float64, message string)
	answer   func(context.Context, tool.Method, json.RawMessage) (json.RawMessage, error)
}

// callbacksOf returns the call's callbacks, and gives it some if it has none.
func callbacksOf(call *tool.Call) *callbacks {
	back, ok := call.Back.(*callbacks)
	if !ok {
		back = &callbacks{}
		call.Back = back
	}
	return back
}

func (c *callbacks) Notify(method tool.Method, params json.RawMessage) {
	var p struct {
		Progress, Total float64
		Message         string
	}
	if method == tool.Progress && c.progress != nil && json.Unmarshal(params, &p) == nil {
		c.progress(p.Progress, p.Total, p.Message)
	}
}

func (c *callbacks) Ask(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	if c.answer == nil {
		return nil, &tool.RPCError{Code: tool.RPCMethodNotFound, Message: "the caller answers no questions"}
	}
	// The function may be waiting for a person, as in a read of stdin that no context ends.
	var answer json.RawMessage
	done := make(chan error, 1)
	go func() {
		var err error = tool.Errorf(tool.Crashed, tool.Unknown, "the function that answers questions did not return")
		defer func() {
			if panicked := recover(); panicked != nil {
				err = tool.Errorf(tool.Crashed, tool.Unknown, "the function that answers questions panicked: %v", panicked)
			}
			done <- err
		}()
		answer, err = c.answer(ctx, method, params)
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.Unknown)
	}
}
