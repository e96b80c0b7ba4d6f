package dispatch

// This file reports on each call: as a record for the journal and the metrics, and as a span.

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

// The statuses of a record, beside the codes of [tool.Error].
const (
	OK        = "ok"
	ToolError = "tool_error" // a result with isError
	RPCError  = "rpc_error"  // the tool's own JSON-RPC error
)

// maxRecordedName bounds how much of a name that leads nowhere is recorded.
const maxRecordedName = 256

// A Record is what is known of a call that has ended.
type Record struct {
	Start    time.Time
	Duration time.Duration
	Caller   tool.Identity
	Tenant   string
	// OnBehalfOf is whom the call was made for, or nil if that is the caller.
	OnBehalfOf *tool.Principal
	Method     tool.Method
	// Address is the call's address, or the name that the caller gave if that led nowhere.
	Address string
	// Node and Source served the call, and are empty if it reached no source.
	Node, Source string
	RequestBytes int
	Attempts     int
	// Tokens is zero unless a model served the call.
	Tokens tokens.Usage
	// Status is one of the constants above, or the code of Failure.
	Status  string
	Failure *tool.Error
	// RPCError is set if the status is that.
	RPCError *tool.RPCError
	// TraceParent is the call's W3C trace context, or "".
	TraceParent string

	// Arguments and Result are the call's own bytes, which must be copied to be kept.
	Arguments, Result json.RawMessage

	hops int
	// These have the secrets that a tool's own error might repeat.
	secrets []string
	headers map[string][]string
}

// begin fills in what is known of a call before the dispatcher changes it.
func (r *Record) begin(active *activeCall, call *tool.Call) {
	r.Start = active.start
	r.Caller = call.Caller.Identity
	r.Tenant = call.Caller.Tenant
	r.OnBehalfOf = call.Caller.OnBehalfOf
	r.Method = call.Method
	r.Address = call.Name[:min(len(call.Name), maxRecordedName)]
	r.RequestBytes = requestSize(call)
	r.Arguments = call.Arguments
	r.hops = call.Route.Hops
	r.headers = call.Caller.Headers
}

// recordAs gives the address to record for a call that is refused before it has a target.
func (a *activeCall) recordAs(address string) {
	a.target.address = address[:min(len(address), maxRecordedName)]
}

// finishRecord completes a call's record, ends its span if it has one, and tells the observer.
func (d *Dispatcher) finishRecord(active *activeCall, record *Record, span trace.Span, result tool.Result, err error) {
	if active.subscription {
		return // it ends when its caller leaves, which is neither a success nor a failure
	}
	record.Duration = time.Since(active.start)
	record.Attempts = int(active.attempts)
	if active.tokens != nil {
		record.Tokens = *active.tokens
	}
	if active.trace != nil {
		record.TraceParent = active.trace.Parent
	}
	if active.target.address != "" {
		record.Address = active.target.address
	}
	if active.lastSource != nil {
		record.Node = active.lastSource.Node
		record.Source = active.lastSource.Source
	}
	if active.denied {
		err = deniedError(record.Caller)
	}
	record.setOutcome(result, err)
	if record.Status == ToolError || record.Status == RPCError {
		record.secrets = active.collectedSecrets()
	}

	if span != nil {
		endSpan(span, record, err)
	}
	// A task that this node runs is counted when its work ends, and not also for its handle.
	isOwnTaskHandle := active.startedRun || result.Type == tool.Task && active.attempts == 0
	// Asking a source how its task is doing is upkeep, and whoever watches the task has that done every moment.
	isPoll := active.forTask && record.Method == tool.GetTask && record.Status == OK
	if d.cfg.Observe != nil && !isOwnTaskHandle && !isPoll {
		d.cfg.Observe(*record)
	}
}

// deniedError is what is recorded of a call that the rules refused. Its caller never gets it.
func deniedError(caller tool.Identity) *tool.Error {
	return tool.Errorf(tool.Denied, tool.NotRun, "no rule or grant lets %s use it, so the caller was told that it is unknown", caller)
}

// recordDenialAtHost tells the host's observer of a call that led nowhere in the scope, if that is
// because the host's rules deny a shared address. The tenant's own record must not show that it exists.
func (s *scope) recordDenialAtHost(active *activeCall, call *tool.Call) {
	target, found := s.host.snapshot().lookup(active.query)
	if !found || s.host.cfg.Observe == nil || !s.share.Load().Match(target.address) {
		return
	}
	atHost := *call
	atHost.Caller = s.callerAtHost(&call.Caller)
	if s.host.rules.Check(&atHost.Caller, target.address, target.first().remote) != access.Deny {
		return
	}
	var record Record
	record.begin(active, &atHost)
	record.Address = target.address
	record.Duration = time.Since(active.start)
	record.setOutcome(tool.Result{}, deniedError(record.Caller))
	s.host.cfg.Observe(record)
}

func (r *Record) setOutcome(result tool.Result, err error) {
	r.Result = result.JSON
	r.Failure, _ = errors.AsType[*tool.Error](err)
	switch {
	case r.Failure != nil:
		r.Status = string(r.Failure.Code)
	case err != nil:
		r.Status = RPCError
		r.RPCError, _ = errors.AsType[*tool.RPCError](err)
	case result.IsError:
		r.Status = ToolError
	default:
		r.Status = OK
	}
}

// startSpan begins the call's one span on this node, and makes it the parent of what follows.
// It returns nil for a subscription, or if the node makes no spans.
func (d *Dispatcher) startSpan(active *activeCall, call *tool.Call) trace.Span {
	if d.cfg.Tracer == nil || call.Method == tool.Subscribe {
		return nil
	}
	var w3c propagation.TraceContext
	ctx := active.parent
	if !hasNearerSpan(ctx, call) {
		incoming := propagation.MapCarrier{"traceparent": call.Trace.Parent, "tracestate": call.Trace.State}
		ctx = w3c.Extract(ctx, incoming)
	}
	ctx, span := d.cfg.Tracer.Start(ctx, string(call.Method), trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(active.start))
	outgoing := propagation.MapCarrier{}
	w3c.Inject(ctx, outgoing)
	active.parent = ctx
	call.Trace.Parent = outgoing["traceparent"]
	call.Trace.State = outgoing["tracestate"]
	return span
}

// hasNearerSpan reports whether the span in ctx is a better parent than the one in call.Trace.
// That is so for a nested call that only inherited its trace context, since the outer call's
// tool may have opened a span of its own.
func hasNearerSpan(ctx context.Context, call *tool.Call) bool {
	outer := activeCallFrom(ctx)
	inherited := outer != nil && outer.trace != nil && *outer.trace == call.Trace
	return inherited && trace.SpanContextFromContext(ctx).IsValid()
}

// endSpan names and describes a span by OpenTelemetry's conventions for MCP, and ends it.
func endSpan(span trace.Span, record *Record, err error) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		attribute.String("mcp.method.name", string(record.Method)),
		attribute.String("meshlite.caller", string(record.Caller)),
		attribute.String("meshlite.node", record.Node),
		attribute.String("meshlite.source", record.Source),
		attribute.Int("meshlite.attempts", record.Attempts),
		attribute.Int("meshlite.request.size", record.RequestBytes),
		attribute.Int("meshlite.response.size", len(record.Result)),
	)
	if record.OnBehalfOf != nil {
		span.SetAttributes(attribute.String("meshlite.on_behalf_of", string(record.OnBehalfOf.Identity)))
	}
	if record.Tokens != (tokens.Usage{}) {
		span.SetAttributes(
			attribute.Int("gen_ai.usage.input_tokens", record.Tokens.Input),
			attribute.Int("gen_ai.usage.output_tokens", record.Tokens.Output),
		)
	}
	switch record.Method {
	case tool.CallTool:
		span.SetAttributes(
			attribute.String("gen_ai.operation.name", "execute_tool"),
			attribute.String("gen_ai.tool.name", record.Address),
		)
	case tool.GetPrompt:
		span.SetAttributes(attribute.String("gen_ai.prompt.name", record.Address))
	case tool.ReadResource:
		span.SetAttributes(attribute.String("mcp.resource.uri", record.Address))
	}
	// Span names must be few, so a URI or an unknown name stays out.
	isToolOrPrompt := record.Method == tool.CallTool || record.Method == tool.GetPrompt
	if isToolOrPrompt && record.Status != string(tool.NotFound) {
		span.SetName(string(record.Method) + " " + record.Address)
	}
	if record.Status != OK {
		setSpanError(span, record, err)
	}
}

// setSpanError describes a call that did not succeed. The text of a tool's own error may hold
// anything, so it stays out.
func setSpanError(span trace.Span, record *Record, err error) {
	errorType := record.Status
	description := ""
	if failure := record.Failure; failure != nil {
		span.SetAttributes(attribute.String("meshlite.outcome", string(failure.Outcome)))
		if record.hops > 0 && failure.Outcome == tool.NotRun && isTransient(failure) {
			// The node where the call entered will try again, and its span tells how that went.
			span.SetAttributes(attribute.String("meshlite.refused", errorType))
			return
		}
		description = failure.Message
	} else if rpcErr, ok := errors.AsType[*tool.RPCError](err); ok {
		errorType = strconv.FormatInt(rpcErr.Code, 10)
		span.SetAttributes(attribute.String("rpc.response.status_code", errorType))
	}
	span.SetAttributes(attribute.String("error.type", errorType))
	span.SetStatus(codes.Error, description)
}
