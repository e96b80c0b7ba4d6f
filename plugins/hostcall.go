package plugins

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/tool"
)

// A hostCall is a function that a guest of the native ABI can import. It has one of serve, plan and control.
// The request is a view of the guest's memory, so whatever is kept of it must be copied.
type hostCall struct {
	// serve answers from within the host. A run logs the reply.
	serve func(inv *invocation, request message) (reply message, err error)
	// plan decodes a request that reaches outside the plugin. In a run that is a step. See action.go.
	plan func(inv *invocation, request message) durable.Action
	// control is serve for a call whose reply a run need not log, because a replay gets the same.
	control func(inv *invocation, request message) (reply message, err error)
	// asks says that a person may take minutes over it, so that the state's lock must be free.
	asks bool
	// implies is what a module that imports the function needs.
	implies Needs
}

var (
	needsState = Needs{State: true}
	needsTools = Needs{Tools: []string{"*"}}
)

// hostCalls is filled in by init, because step_start looks other calls up in it.
var hostCalls map[string]hostCall

func init() {
	hostCalls = map[string]hostCall{
		"state_get":       {serve: serveStateGet, implies: needsState},
		"state_put":       {serve: serveStatePut, implies: needsState},
		"state_delete":    {serve: serveStateDelete, implies: needsState},
		"state_scan":      {serve: serveStateScan, implies: needsState},
		"state_commit":    {control: serveStateCommit, implies: needsState},
		"cache_get":       {serve: serveCacheGet, implies: needsState},
		"cache_put":       {serve: serveCachePut, implies: needsState},
		"cache_delete":    {serve: serveCacheDelete, implies: needsState},
		"config":          {serve: serveConfig},
		"secret":          {serve: serveSecret, implies: Needs{Secrets: []string{"*"}}},
		"caller":          {serve: serveCaller},
		"tools_list":      {serve: serveToolsList, implies: needsTools},
		"progress":        {control: serveProgress},
		"log":             {control: serveLog},
		"require":         {control: serveRequire},
		"step_start":      {control: serveStepStart},
		"step_wait":       {control: serveStepWait},
		"http":            {plan: planHTTP, implies: Needs{Hosts: []string{"*"}}},
		"tools_call":      {plan: planToolsCall, implies: needsTools},
		"tools_call_with": {plan: planToolsCallWith, implies: needsTools},
		"task_start":      {plan: planTaskStart, implies: needsTools},
		"task_signal":     {plan: planTaskSignal},
		"signal_wait":     {plan: planSignalWait},
		"ask_user":        {plan: planAskUser, asks: true},
		"ask_model":       {plan: planAskModel, asks: true},
		"model_chat":      {plan: planModelChat, asks: true},
		"ask":             {plan: planAsk, asks: true},
	}
}

// serveHostCall returns the reply to a host call.
func (inv *invocation) serveHostCall(name string, call *hostCall, request message) durable.Reply {
	run := inv.instance.run
	if err := inv.checkRequestSize(request); err != nil {
		return inv.observe(name, nil, func() durable.Reply { return inv.plugin.replyOf(nil, err) })
	}
	switch {
	case call.control != nil:
		return inv.plugin.replyOf(call.control(inv, request))
	case call.plan != nil && run != nil && inv.call != nil:
		_, reply := inv.waitInRun(durable.Wait{Step: inv.startStep(name, call, request), Sleep: durable.Forever})
		return reply
	case call.plan != nil:
		action := call.plan(inv, request)
		return action.Reply(inv.perform(&action, call.asks))
	case run != nil:
		return inv.observe(name, request, func() durable.Reply { return inv.plugin.replyOf(call.serve(inv, request)) })
	default:
		return inv.plugin.replyOf(call.serve(inv, request))
	}
}

func (inv *invocation) checkRequestSize(request message) error {
	if limit := inv.plugin.host.limits.Message; tool.Size(len(request)) > limit {
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the request is larger than %s (limits.message)", limit)
	}
	return nil
}

// replyOf returns a host call's reply, or the message that describes its error.
func (p *Plugin) replyOf(reply message, err error) durable.Reply {
	if err == nil {
		return durable.Reply{Message: reply}
	}
	failure := p.redactedError(err)
	reply = message{}.
		addText(string(failure.Code)).
		addText(failure.Message).
		addText(string(failure.Outcome))
	if failure.RetryAfter > 0 {
		reply = reply.addNumber(uint64(failure.RetryAfter.Milliseconds()))
	}
	problem := fmt.Sprintf("%s (%s)", p.redactor.Excerpt(failure.Message, maxProblemText), failure.Code)
	return durable.Reply{Message: reply, Failed: true, Problem: problem}
}

const (
	scanPageSize   = 1 << 20 // the bytes after which a reply of state_scan stops
	maxProblemText = 512     // of an error, in the list of a run's steps
)

// optionalReply returns a reply with one field, or with none if the value was not found.
func optionalReply(value []byte, found bool) message {
	if !found {
		return nil
	}
	return message{}.addBytes(value)
}

func serveStateGet(inv *invocation, request message) (message, error) {
	key := request.nextText()
	value, found, err := inv.stateGet(key)
	return optionalReply(value, found), err
}

func serveStatePut(inv *invocation, request message) (message, error) {
	key := request.nextText()
	value := bytes.Clone(request.next())
	return nil, inv.statePut(key, value)
}

func serveStateDelete(inv *invocation, request message) (message, error) {
	key := request.nextText()
	return nil, inv.stateDelete(key)
}

func serveStateScan(inv *invocation, request message) (message, error) {
	prefix := request.nextText()
	after := request.nextText()
	limit := request.nextNumber() // Zero means no limit, since count is never zero below.
	var reply message
	var count uint64
	err := inv.stateScan(prefix, after, func(key string, value []byte) bool {
		reply = reply.addText(key).addBytes(value)
		count++
		return count != limit && len(reply) < scanPageSize
	})
	return reply, err
}

func serveStateCommit(inv *invocation, _ message) (message, error) {
	return nil, inv.stateCommit()
}

func serveCacheGet(inv *invocation, request message) (message, error) {
	if err := inv.checkStateGrant(); err != nil {
		return nil, err
	}
	key := request.nextText()
	value, found := inv.plugin.cache.Get(inv.cacheKey(key))
	return optionalReply(value, found), nil
}

func serveCachePut(inv *invocation, request message) (message, error) {
	if err := inv.checkStateGrant(); err != nil {
		return nil, err
	}
	key := request.nextText()
	value := bytes.Clone(request.next())
	lifetime := request.nextDuration()
	return nil, inv.plugin.cache.Put(inv.cacheKey(key), value, lifetime)
}

func serveCacheDelete(inv *invocation, request message) (message, error) {
	if err := inv.checkStateGrant(); err != nil {
		return nil, err
	}
	key := request.nextText()
	inv.plugin.cache.Delete(inv.cacheKey(key))
	return nil, nil
}

func serveConfig(inv *invocation, request message) (message, error) {
	name := request.nextText()
	value, found := inv.config(name)
	return optionalReply([]byte(value), found), nil
}

func serveSecret(inv *invocation, request message) (message, error) {
	name := request.nextText()
	value, err := inv.secret(name)
	return message{}.addText(value), err
}

func serveToolsList(inv *invocation, _ message) (message, error) {
	tools, err := inv.listTools()
	var reply message
	for _, item := range tools {
		reply = reply.addText(item.Name).addBytes(item.JSON)
	}
	return reply, err
}

func serveCaller(inv *invocation, _ message) (message, error) {
	if err := inv.checkInCall(); err != nil {
		return nil, err
	}
	timeLeft := time.Duration(math.MaxInt64)
	if deadline, ok := inv.ctx.Deadline(); ok {
		timeLeft = max(time.Until(deadline), 0)
	}
	caller := &inv.call.Caller
	var groups message
	for _, group := range caller.Groups {
		groups = groups.addText(group)
	}
	reply := message{}.
		addText(string(caller.Identity)).
		addNumber(uint64(timeLeft.Milliseconds())).
		addBytes(inv.call.Meta).
		addBytes(caller.Capabilities).
		addBytes(groups)
	if run := inv.instance.run; run != nil {
		reply = reply.addText(run.TaskID())
	}
	return reply, nil
}

func serveProgress(inv *invocation, request message) (message, error) {
	done := request.nextFloat()
	total := request.nextFloat()
	text := request.nextText()
	return nil, inv.progress(done, total, text)
}

func serveLog(inv *invocation, request message) (message, error) {
	level := request.nextText()
	text := request.nextText()
	inv.log(level, text)
	return nil, nil
}

// features are what a guest can require. Each is something that an older host would ignore in silence.
var features = []string{"runs", "keys", "http_options"}

// serveRequire lets a guest say what it cannot do without. A host that lacks this import refuses the module.
func serveRequire(_ *invocation, request message) (message, error) {
	feature := request.nextText()
	if !slices.Contains(features, feature) {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "the plugin requires %.40q, which this meshlite does not have", feature)
	}
	return nil, nil
}
