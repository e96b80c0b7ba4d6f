package tool

import (
	"context"
	"encoding/json"
	"time"
)

// A Source offers tools, prompts and resources. The node supervises it.
type Source interface {
	// Run starts the source, and calls publish when it is ready and whenever its
	// catalogue changes. It returns when ctx ends, or with the reason when the source
	// dies, having stopped all that it started. It is then called again, after a backoff.
	Run(ctx context.Context, publish func(*Catalogue)) error

	// Call is the source's [Handler]. While the source is not running, it fails
	// as [Unavailable] and [NotRun].
	Call(ctx context.Context, call *Call) (Result, error)
}

// Kind is one of the lists in a [Catalogue].
type Kind uint8

// The kinds.
const (
	Tools Kind = iota
	Prompts
	Resources
	Templates
)

// A Catalogue is what a source offers. It is immutable once published.
type Catalogue struct {
	Tools     []Item `json:"tools,omitempty"`
	Prompts   []Item `json:"prompts,omitempty"`
	Resources []Item `json:"resources,omitempty"`
	Templates []Item `json:"templates,omitempty"`

	// Instructions tell a model how to use the source.
	Instructions string `json:"instructions,omitempty"`

	// Completes says that the source serves [Complete] calls. If not, the node answers them with no values.
	Completes bool `json:"completes,omitempty"`
	// Subscribes says that it serves [Subscribe] calls. If not, the node refuses them with [RPCMethodNotFound].
	Subscribes bool `json:"subscribes,omitempty"`
	// Reads says that it serves [ReadResource] calls even if it lists no resources or templates,
	// as for the links in its results.
	Reads bool `json:"reads,omitempty"`

	// Private says that the lists are particular to whoever the source is run for, so that no
	// shared cache may keep them.
	Private bool `json:"private,omitempty"`
	// Expires says that the lists are an MCP server's which go stale without notice. Peers then tell
	// the source's node when their clients read them.
	Expires bool `json:"expires,omitempty"`

	// Notes are for the operator: what was repaired, withheld or left on an old build.
	Notes []string `json:"notes,omitempty"`
}

// List returns the field that holds one kind, to read or to fill.
func (c *Catalogue) List(kind Kind) *[]Item {
	return [...]*[]Item{&c.Tools, &c.Prompts, &c.Resources, &c.Templates}[kind]
}

// An Item is one tool, prompt, resource or resource template.
type Item struct {
	// Name is the source's name for it: the "name", "uri" or "uriTemplate" in JSON.
	Name string `json:"name"`
	// JSON is its whole MCP definition.
	JSON json.RawMessage `json:"definition"`
}

// Settings are what any kind of source may be configured with.
type Settings struct {
	// Prefix replaces the source's part in the names that MCP clients see, and ""
	// drops that part. Nil leaves it.
	Prefix *string `json:"prefix,omitempty"`

	// Timeout bounds each call. Zero means the node's limit for that kind of source.
	Timeout time.Duration `json:"timeout,omitempty"`

	// StartTimeout bounds each start. Zero means 60 seconds.
	StartTimeout time.Duration `json:"startTimeout,omitempty"`

	// Concurrency is how many calls run at once; the others wait their turn.
	// Zero means as many as the node admits.
	Concurrency int `json:"concurrency,omitempty"`

	// IncludeTools has patterns of the only tools that the source offers. Without it, all are offered,
	// and with an empty list none.
	IncludeTools []string `json:"includeTools,omitzero" config:"strict"`

	// ExcludeTools has patterns of tools that nobody can list, find or call, even if IncludeTools names them.
	ExcludeTools []string `json:"excludeTools,omitempty" config:"strict"`

	// Overrides change how tools are offered, by the source's own name for each.
	Overrides map[string]Override `json:"overrides,omitempty" config:"strict"`

	// MaxResult is the size to which a client's larger result of a tool is cut. The result then links
	// to the whole. Zero means that none is cut, and otherwise it is at least 512 bytes.
	MaxResult Size `json:"maxResult,omitempty"`

	// Pin approves the first definitions of tools that the source offers, and holds back a tool that
	// then changes or is new, until it is approved too.
	Pin bool `json:"pin,omitempty" config:"strict"`

	// Retry has patterns of the names of tools that are safe to run twice.
	Retry []string `json:"retry,omitempty"`

	// Tasks maps patterns of tool names to how those tools run as tasks.
	Tasks map[string]TaskMode `json:"tasks,omitempty"`

	// ForwardHeaders names the caller's HTTP headers that travel with a call, exactly
	// or as "prefix*". By default none does.
	ForwardHeaders []string `json:"forwardHeaders,omitempty"`

	// Pool makes the source interchangeable with its namesakes on other nodes.
	Pool bool `json:"pool,omitempty"`

	// Tags and Version, a semantic version, are what a call may select by.
	Tags    []string `json:"tags,omitempty"`
	Version string   `json:"version,omitempty"`

	// Disabled keeps the source from being started or listed.
	Disabled bool `json:"disabled,omitempty"`
}

// An Override changes how one tool is offered. An empty field leaves that part as it is.
type Override struct {
	// Name replaces the tool's name everywhere: in its address, and so in rules and grants too.
	Name string `json:"name,omitempty"`

	// Description replaces the tool's description.
	Description string `json:"description,omitempty"`

	// Arguments is a JSON object. Its members leave the tool's schema, and replace what a caller sends.
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

// TaskMode says when a tool runs as a task.
type TaskMode string

// The modes. The "AfterInput" forms finish the tool's rounds of input first.
const (
	TaskOptional           TaskMode = "optional"
	TaskRequired           TaskMode = "required"
	TaskOptionalAfterInput TaskMode = "optional-after-input"
	TaskRequiredAfterInput TaskMode = "required-after-input"
)
