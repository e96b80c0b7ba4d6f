package plugins

// An action is a host call that reaches outside the plugin. Its plan function decodes the request and
// checks the grants, and has no effect. An ordinary call then performs it at once, and a run makes it a step.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/plugins/internal/egress"
	"github.com/meshlite/meshlite/tool"
)

const (
	maxHTTPHeaders = 256
	// maxActionName bounds what the list of a run's steps shows of an address or a host.
	maxActionName = 200
)

// newAction returns an action whose successful result is worded by reply.
func (p *Plugin) newAction(kind durable.Kind, name string, reply func(tool.Result) (message, error)) durable.Action {
	return durable.Action{
		Kind: kind,
		Name: p.redactor.Excerpt(name, maxActionName),
		Reply: func(result tool.Result, err error) durable.Reply {
			if err != nil {
				return p.replyOf(nil, err)
			}
			worded := p.replyOf(reply(result))
			if result.IsError {
				worded.Problem = p.redactor.Excerpt("the tool failed: "+result.Text(), maxProblemText)
			}
			return worded
		},
	}
}

// perform carries an action out for an ordinary call.
func (inv *invocation) perform(action *durable.Action, asks bool) (tool.Result, error) {
	if err := inv.prepare(action, asks); err != nil {
		return tool.Result{}, err
	}
	inv.instance.turn.Pause()
	defer inv.instance.turn.Resume()
	return inv.carryOut(inv.ctx, action)
}

// prepare does the part of an action that needs the guest's goroutine, or says why it is refused.
func (inv *invocation) prepare(action *durable.Action, asks bool) error {
	isServer := inv.instance.activity != nil
	if isServer && action.Kind == durable.Request {
		return action.Refusal // A server's work belongs to no call.
	}
	if err := inv.checkInCall(); err != nil {
		return err
	}
	if asks {
		if err := inv.releaseStateToAsk(); err != nil {
			return err
		}
	}
	if action.Refusal != nil {
		return action.Refusal
	}
	switch action.Kind {
	case durable.StartTask:
		action.Call.Route.Detached = true
		if inv.tx == nil && inv.call.Caller.Can(tool.Elicit) {
			action.Call.Back = inv.call.Back // A rule may ask the user to confirm.
		}
	case durable.CallTool:
		inv.nest(action.Call)
	}
	return nil
}

// carryOut waits for a prepared action. Any goroutine may call it.
func (inv *invocation) carryOut(ctx context.Context, action *durable.Action) (tool.Result, error) {
	if action.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, action.Timeout)
		defer cancel()
	}
	switch action.Kind {
	case durable.Request:
		return tool.Result{}, action.Send(ctx)
	case durable.Ask:
		answer, err := inv.call.Ask(ctx, action.Call.Method, action.Call.Arguments)
		return tool.Result{JSON: answer}, missingCapabilityAsUnavailable(err)
	case durable.WaitSignal:
		return tool.Result{}, notInRunError("wait for a signal")
	case durable.StartTask:
		ctx = durable.WithStart(ctx, durable.Start{At: action.At})
	}
	if err := inv.plugin.checkToolsKept(); err != nil {
		return tool.Result{}, err
	}
	return inv.plugin.spec.Tools.Call(ctx, action.Call)
}

// nest lets a nested call reach the client, but only while the state's lock is free, since nobody
// may wait for a person while holding it.
func (inv *invocation) nest(nested *tool.Call) {
	nested.Route.Locked = inv.tx != nil
	if nested.Route.Locked || inv.call.Back == nil {
		nested.Caller.Capabilities = nil
		nested.Caller.LogLevel = ""
	} else {
		nested.Back = inv.call.Back
	}
}

func notInRunError(what string) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "only a durable tool can %s", what)
}

func planHTTP(inv *invocation, request message) durable.Action {
	method := strings.ToUpper(cmp.Or(request.nextText(), http.MethodGet))
	address := request.nextText()
	body := bytes.Clone(request.next()) // The transport may go on reading it after the response has come.
	header, headerErr := decodeHeader(request.next())

	// A path or a query may hold a secret, so the name has only the host.
	name := method
	if parsed, err := url.Parse(address); err == nil {
		name += " " + parsed.Host
	}
	var response *egress.Response
	action := inv.plugin.newAction(durable.Request, name, func(tool.Result) (message, error) {
		return message{}.addNumber(uint64(response.Status)).addBytes(response.Body).addBytes(encodeHeader(response.Header)), nil
	})
	action.Refusal = headerErr
	action.Timeout = request.nextDuration()
	keepRedirect := request.nextNumber() != 0
	action.SafeToRepeat = method == http.MethodGet || method == http.MethodHead
	client := inv.plugin.httpClient
	action.Send = func(ctx context.Context) (err error) {
		response, err = client.Do(ctx, egress.Request{Method: method, URL: address, Header: header, Body: body, KeepRedirect: keepRedirect})
		return err
	}
	return action
}

// decodeHeader reads pairs of a name and a value.
func decodeHeader(pairs message) (http.Header, error) {
	header := http.Header{}
	for count := 0; len(pairs) > 0; count++ {
		if count == maxHTTPHeaders {
			return nil, tool.Errorf(tool.TooLarge, tool.NotRun, "the request has more than %d headers", maxHTTPHeaders)
		}
		name := pairs.nextText()
		value := pairs.nextText()
		header.Add(name, value)
	}
	return header, nil
}

func encodeHeader(header http.Header) message {
	var pairs message
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			pairs = pairs.addText(name).addText(value)
		}
	}
	return pairs
}

func planToolsCall(inv *invocation, request message) durable.Action {
	address := request.nextText()
	arguments := bytes.Clone(request.next())
	return inv.toolAction(durable.CallTool, address, arguments, toolReply)
}

func planToolsCallWith(inv *invocation, request message) durable.Action {
	address := request.nextText()
	arguments := bytes.Clone(request.next())
	action := inv.toolAction(durable.CallTool, address, arguments, toolReply)
	action.Call.IdempotencyKey = request.nextText()
	action.Timeout = request.nextDuration()
	return action
}

func toolReply(result tool.Result) (message, error) {
	var structured []byte
	err := rawjson.Members(result.JSON, maxResultDepth, func(key string, value []byte) {
		if key == "structuredContent" {
			structured = value
		}
	})
	if err != nil {
		return nil, tool.Errorf(tool.Protocol, tool.Unknown, "the tool gave a bad result: %w", err)
	}
	return message{}.addFlag(result.IsError).addText(result.Text()).addBytes(structured).addBytes(result.JSON), nil
}

// toolAction returns the action of calling a tool, with the plugin as its caller.
func (inv *invocation) toolAction(kind durable.Kind, address string, arguments json.RawMessage, reply func(tool.Result) (message, error)) durable.Action {
	plugin := inv.plugin
	action := plugin.newAction(kind, address, reply)
	if len(arguments) == 0 {
		arguments = nil
	}
	action.Call = &tool.Call{Method: tool.CallTool, Name: address, Arguments: arguments, Caller: tool.Caller{Identity: plugin.Identity()}}
	action.Refusal = inv.checkToolsGrant()
	if action.Refusal != nil {
		return action
	}
	if arguments != nil && !isObject(arguments) {
		action.Refusal = tool.Errorf(tool.Invalid, tool.NotRun, "the arguments for %.200s are not a JSON object", address)
	}
	if inv.call.Back != nil {
		action.Call.Caller.Capabilities = inv.questionCapabilities()
		action.Call.Caller.LogLevel = inv.call.Caller.LogLevel
	}
	if !plugin.toolIsGranted(address) {
		replaceNotFound(&action, func() error {
			return tool.Errorf(tool.Denied, tool.NotRun, "the plugin may not call %.200q: add it to its allow.tools", address)
		})
	}
	return action
}

// replaceNotFound gives a better reason than the dispatcher can why a tool is unknown.
func replaceNotFound(action *durable.Action, reason func() error) {
	reply := action.Reply
	action.Reply = func(result tool.Result, err error) durable.Reply {
		if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Code == tool.NotFound && failure.Source == "" {
			err = reason()
		}
		return reply(result, err)
	}
}

func planTaskStart(inv *invocation, request message) durable.Action {
	address := request.nextText()
	arguments := bytes.Clone(request.next())
	action := inv.toolAction(durable.StartTask, address, arguments, func(handle tool.Result) (message, error) {
		return message{}.addText(rawjson.GetString(handle.JSON, "taskId")), nil
	})
	// The task outlives this call, so its questions go to whoever can see it.
	action.Call.Caller.Capabilities = tool.CapabilitiesFor(tool.Elicit)
	action.Call.Caller.LogLevel = ""
	if sinceEpoch := request.nextDuration(); sinceEpoch > 0 {
		action.At = time.UnixMilli(sinceEpoch.Milliseconds())
	}
	return action
}

func planTaskSignal(inv *invocation, request message) durable.Action {
	const acceptsTasks = `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`
	id := request.nextText()
	name := request.nextText()
	value := request.next()
	if len(value) == 0 {
		value = []byte("null")
	}
	var responses rawjson.Object
	responses.Add(durable.SignalPrefix+name, value)

	action := inv.plugin.newAction(durable.SendSignal, name+" to "+id, func(tool.Result) (message, error) { return nil, nil })
	action.Call = &tool.Call{
		Method:         tool.UpdateTask,
		Name:           id,
		InputResponses: responses.Bytes(),
		Caller:         tool.Caller{Identity: inv.plugin.Identity(), Capabilities: []byte(acceptsTasks)},
	}
	action.Refusal = cmp.Or(inv.checkToolsGrant(), durable.CheckSignalName(name))
	if !json.Valid(value) {
		action.Refusal = tool.Errorf(tool.Invalid, tool.NotRun, "the value of the signal %.200q is not JSON", name)
	}
	return action
}

func planSignalWait(inv *invocation, request message) durable.Action {
	plugin := inv.plugin
	name := request.nextText()
	return durable.Action{
		Kind:    durable.WaitSignal,
		Name:    name[:min(len(name), maxActionName)],
		Refusal: durable.CheckSignalName(name),
		Timeout: request.nextDuration(),
		Reply: func(signal tool.Result, err error) durable.Reply {
			if tool.CodeOf(err) == tool.Timeout {
				return durable.Reply{Problem: "no signal came in time"}
			}
			return plugin.replyOf(message{}.addBytes(signal.JSON), err)
		},
	}
}
