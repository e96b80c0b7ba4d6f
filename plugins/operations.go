package plugins

import (
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/tool"
)

// The operations of the guest's call function.
const (
	opDescribe = iota
	opTool
	opNonTool // a prompt, a resource or a completion
)

// The statuses that the guest's call function returns, which say what its output is.
const (
	statusText       = iota // the text of a result
	statusStructured        // a JSON value, for structuredContent
	statusResult            // a whole MCP result, or the manifest
	statusFailure           // the text of the tool's own failure
	statusError             // the error of a host call, which the guest passes on
	statusContinue          // the arguments with which a run starts again
)

// maxForwardedError bounds the message of an error that a guest passes on.
const maxForwardedError = 4096

// An operationGuest serves the operations of the native ABI.
type operationGuest interface {
	// enter runs one, with head and then tail as its input.
	enter(ctx context.Context, op uint64, head, tail []byte) (status uint32, output []byte, err error)
}

// operations is the part of a [driver] that turns calls into operations, and their statuses into results.
type operations struct {
	instance *instance
	guest    operationGuest
	toolHead message // reused for the head of each tool call
}

func (o *operations) describe(ctx context.Context) (*manifest, error) {
	status, output, err := o.guest.enter(ctx, opDescribe, nil, nil)
	if err != nil {
		return nil, err
	}
	if status != statusResult {
		reason := o.instance.plugin.redactor.Excerpt(string(output), maxDescribeFailure)
		return nil, abiError("did not describe itself (status %d): %s", status, reason)
	}
	return parseManifest(output)
}

func (o *operations) call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if call.Method != tool.CallTool {
		return o.serveNonTool(ctx, call)
	}
	arguments := []byte(call.Arguments)
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	o.toolHead = o.toolHead[:0].addText(call.Name).addLength(len(arguments))
	status, output, err := o.guest.enter(ctx, opTool, o.toolHead, arguments)
	if err != nil {
		return tool.Result{}, err
	}
	return o.buildResult(status, output)
}

// serveNonTool serves a prompt, a resource or a completion.
func (o *operations) serveNonTool(ctx context.Context, call *tool.Call) (tool.Result, error) {
	params, err := requestParams(call)
	if err != nil {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "the params of %s are not a JSON object: %w", call.Method, err)
	}
	head := message{}.addText(string(call.Method)).addText(call.Name).addLength(len(params))
	status, output, err := o.guest.enter(ctx, opNonTool, head, params)
	if err != nil {
		return tool.Result{}, err
	}
	if status == statusText || status == statusStructured {
		return tool.Result{}, abiError("answered %s with status %d, which is only for tools", call.Method, status)
	}
	result, err := o.buildResult(status, output)
	if err == nil && result.IsError {
		return tool.Result{}, failedRequest(result.Text())
	}
	return result, err
}

// requestParams joins a call's arguments and the members that have no field of their own.
func requestParams(call *tool.Call) ([]byte, error) {
	var rest map[string]json.RawMessage
	if len(call.Rest) > 0 {
		if err := json.Unmarshal(call.Rest, &rest); err != nil {
			return nil, err
		}
	}
	params := map[string]any{}
	for key, value := range rest {
		params[key] = value
	}
	if len(call.Arguments) > 0 {
		params["arguments"] = call.Arguments
	}
	switch {
	case call.Method == tool.Complete && call.Ref == tool.Prompts:
		params["ref"] = map[string]string{"type": "ref/prompt", "name": call.Name}
	case call.Method == tool.Complete:
		params["ref"] = map[string]string{"type": "ref/resource", "uri": call.Name}
	}
	return json.Marshal(params)
}

// buildResult makes the MCP result from a status and an output, which is several times faster
// here than in a guest.
func (o *operations) buildResult(status uint32, output []byte) (tool.Result, error) {
	switch status {
	case statusText:
		return tool.Text(string(output)), nil
	case statusStructured:
		if !json.Valid(output) {
			return tool.Result{}, abiError("gave a structured value that is not JSON")
		}
		return tool.Structured(output), nil
	case statusResult:
		// A call with writes is validated before they are committed. Otherwise bad JSON would be
		// found only on its way out, and would fail a call whose writes were kept.
		if o.instance.invocation.written > 0 && !json.Valid(output) {
			return tool.Result{}, abiError("gave a result that is not JSON")
		}
		return guestResult(output)
	case statusFailure:
		return failedResult(string(output)), nil
	case statusError:
		return o.forwardedError(output)
	case statusContinue:
		return o.instance.invocation.continueRun(output)
	default:
		return tool.Result{}, abiError("returned the unknown status %d", status)
	}
}

// forwardedError decodes an error that the guest passes on. A few codes stay errors, and the rest
// become the tool's own failure. The outcome is never not_run, whatever the guest claims, since
// the tool did run.
func (o *operations) forwardedError(output message) (tool.Result, error) {
	code := tool.Code(output.nextText())
	text := output.nextText()
	if text == "" {
		return failedResult(text), nil
	}
	switch code {
	case tool.Denied, tool.Conflict, tool.TooLarge, tool.Overloaded, tool.Unavailable, tool.Timeout:
		return tool.Result{}, tool.Errorf(code, tool.Unknown, "%s", o.instance.plugin.redactor.Excerpt(text, maxForwardedError))
	default:
		return failedResult(text), nil
	}
}
