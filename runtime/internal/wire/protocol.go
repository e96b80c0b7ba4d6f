// Package wire holds what both sides of MCP share: the JSON-RPC envelope, the framing of messages,
// the protocol's names, and the HTTP headers that repeat parts of a request's body.
// It reads an envelope once and leaves what is inside as raw JSON.
//
// Start reading at [Parse]. Messages are framed by [LineReader] and [LineWriter] on stdio, and by
// [EventReader] and [ReadBody] on HTTP. All of those bound the memory that a message may take.
package wire

import (
	"slices"

	"github.com/meshlite/meshlite/tool"
)

// Protocol versions. The legacy era has a handshake; in the modern one each request stands alone.
const (
	Modern       = "2026-07-28"
	LatestLegacy = "2025-11-25"
	// FirstWithLinks is the first in which a result may have a resource_link.
	FirstWithLinks = "2025-06-18"
)

// Versions returns the supported protocol versions, newest first.
func Versions() []string {
	return []string{Modern, LatestLegacy, "2025-06-18", "2025-03-26", "2024-11-05"}
}

// IsLegacy reports whether version is a supported version of the legacy era.
func IsLegacy(version string) bool { return slices.Contains(Versions()[1:], version) }

// The methods between one client and one server, which are never passed on to another source.
// Package tool has the rest.
const (
	Initialize   tool.Method = "initialize"
	Initialized  tool.Method = "notifications/initialized"
	Discover     tool.Method = "server/discover"
	Listen       tool.Method = "subscriptions/listen"
	Ping         tool.Method = "ping"
	SetLogLevel  tool.Method = "logging/setLevel"
	Unsubscribe  tool.Method = "resources/unsubscribe"
	Cancelled    tool.Method = "notifications/cancelled"
	RootsChanged tool.Method = "notifications/roots/list_changed"
)

// ElicitationComplete tells a legacy client that a visit to a URL is over.
const ElicitationComplete tool.Method = "notifications/elicitation/complete"

// Reserved keys of "_meta": those of MCP and of trace context, and then meshlite's own.
const (
	MetaProgressToken  = "progressToken"
	MetaVersion        = "io.modelcontextprotocol/protocolVersion"
	MetaClientInfo     = "io.modelcontextprotocol/clientInfo"
	MetaCapabilities   = "io.modelcontextprotocol/clientCapabilities"
	MetaLogLevel       = "io.modelcontextprotocol/logLevel"
	MetaSubscriptionID = "io.modelcontextprotocol/subscriptionId"
	MetaServerInfo     = "io.modelcontextprotocol/serverInfo"
	MetaTraceParent    = "traceparent"
	MetaTraceState     = "tracestate"
	MetaBaggage        = "baggage"

	MetaTimeout        = "meshlite/timeoutMs"
	MetaIdempotencyKey = "meshlite/idempotencyKey"
)

// JSON-RPC error codes, besides those of package tool.
const (
	CodeParse                  = -32700
	CodeInvalidRequest         = -32600
	CodeResourceNotFound       = -32002 // legacy only
	CodeURLElicitationRequired = -32042 // legacy only
	CodeHeaderMismatch         = -32020
	CodeUnsupportedVersion     = -32022
)

// A List is how MCP names the parts of one of a catalogue's lists.
type List struct {
	// Method fetches the list, and Changed announces that it has changed.
	Method, Changed tool.Method
	// Member holds the items in a result, and Key is the member that names an item.
	Member, Key string
	// Capability is the server's capability for it, and Filter asks [Listen] for Changed.
	Capability, Filter string
}

// Kinds returns every kind of list.
func Kinds() [4]tool.Kind {
	return [...]tool.Kind{tool.Tools, tool.Prompts, tool.Resources, tool.Templates}
}

// ListOf returns the names for one kind of list.
func ListOf(kind tool.Kind) List {
	switch kind {
	case tool.Tools:
		return List{
			Method:     "tools/list",
			Changed:    "notifications/tools/list_changed",
			Member:     "tools",
			Key:        "name",
			Capability: "tools",
			Filter:     "toolsListChanged",
		}
	case tool.Prompts:
		return List{
			Method:     "prompts/list",
			Changed:    "notifications/prompts/list_changed",
			Member:     "prompts",
			Key:        "name",
			Capability: "prompts",
			Filter:     "promptsListChanged",
		}
	case tool.Resources:
		return List{
			Method:     "resources/list",
			Changed:    "notifications/resources/list_changed",
			Member:     "resources",
			Key:        "uri",
			Capability: "resources",
			Filter:     "resourcesListChanged",
		}
	default:
		list := ListOf(tool.Resources)
		list.Method = "resources/templates/list"
		list.Member = "resourceTemplates"
		list.Key = "uriTemplate"
		return list
	}
}

// NameKey returns the member of a request's params that says what it addresses, or "".
func NameKey(method tool.Method) string {
	switch {
	case method == tool.CallTool || method == tool.GetPrompt:
		return "name"
	case method == tool.ReadResource || method == tool.Subscribe || method == Unsubscribe:
		return "uri"
	case method.OnTask():
		return "taskId"
	default:
		return ""
	}
}
