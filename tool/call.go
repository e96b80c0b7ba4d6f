package tool

import (
	"context"
	"encoding/json"
	"time"
)

// Method is the name of an MCP request or notification.
type Method string

// The methods of a [Call].
const (
	CallTool     Method = "tools/call"
	GetPrompt    Method = "prompts/get"
	ReadResource Method = "resources/read"
	Complete     Method = "completion/complete"

	// Subscribe is a call with no deadline. The source notifies [Subscribed] once,
	// then [Updated] for each change, and returns when its context ends.
	Subscribe Method = "resources/subscribe"

	GetTask    Method = "tasks/get"
	UpdateTask Method = "tasks/update"
	CancelTask Method = "tasks/cancel"
)

// OnTask reports whether the method addresses a task, and so names a task's id.
func (m Method) OnTask() bool { return m == GetTask || m == UpdateTask || m == CancelTask }

// A Call is one request on its way from a caller to a source. Whoever receives a
// *Call may change it, and must not use it or its Back after returning.
type Call struct {
	Method Method

	// Name is the tool, prompt, resource URI or task id. A caller gives an address
	// or the name that MCP clients see; a source receives its own name for it.
	Name string

	// Ref says whether the Name of a [Complete] call is one of [Prompts] or [Templates].
	Ref Kind

	// Arguments is the "arguments" member of the request, or nil.
	Arguments json.RawMessage

	// Meta is the "_meta" object, less the keys that other fields here stand for, or nil.
	Meta json.RawMessage

	// Rest is an object of the request's members that have no field here, or nil.
	Rest json.RawMessage

	// InputResponses and RequestState continue a call whose result was [InputRequired].
	InputResponses json.RawMessage
	RequestState   string

	Caller Caller

	// Back reaches the caller while the call runs. It is nil if nobody listens;
	// [Call.Notify] and [Call.Ask] allow for that.
	Back Back

	// WantProgress says that the caller asked for [Progress] notifications.
	WantProgress bool

	// Timeout shortens the call's time. Zero or less leaves it to the source's settings.
	// A source reads the resulting deadline from its context.
	Timeout time.Duration

	// IdempotencyKey makes one caller's calls with the same key run once and share the result.
	IdempotencyKey string

	Select Selector
	Trace  Trace
	Route  Route
}

// A Selector narrows the members of a pool that may serve a call.
type Selector struct {
	// Tags are required ("gpu"), preferred ("+near") or excluded ("-canary").
	Tags []string `json:"tags,omitempty"`
	// Version is a semantic version range, such as "^1.2".
	Version string `json:"version,omitempty"`
}

// Trace is W3C trace context: the values of traceparent, tracestate and baggage.
type Trace struct {
	Parent, State, Baggage string
}

// Route is where a call has been and where it is going. Callers leave it zero.
type Route struct {
	// Address is what the dispatcher resolved the name to, and what rules match.
	Address string

	// Node and Source name the source that serves the call. A call that arrives
	// with Source set goes to exactly that source, under the source's own Name.
	Node, Source string

	// Hops counts the peer links crossed. Only a call with no hops is retried.
	Hops int

	// Depth counts the calls that this one is nested in.
	Depth int

	// Locked says that one of those calls holds a plugin's state lock, so this one
	// must not wait long for another.
	Locked bool

	// Detached says that the call is the work of a task, and so may take a task's time.
	Detached bool
}

// A Handler serves calls. It must be safe for concurrent use, and return soon after ctx ends.
// The error is an [*Error], or an [*RPCError] that the tool itself gave.
type Handler func(ctx context.Context, call *Call) (Result, error)

// Middleware wraps the serving of calls. It may call next again when that has returned, but
// not twice at once, and not after it has itself returned.
type Middleware func(next Handler) Handler
