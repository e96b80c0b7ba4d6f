package runtime

import (
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// A Tool describes one tool that can be called.
type Tool struct {
	// Address is "source/tool" or "node/source/tool".
	Address string `json:"address"`
	// Name is what MCP clients see, and is safe to give to a model.
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	// Definition is the whole MCP definition, under Name. Like the schemas, it is read-only.
	Definition json.RawMessage `json:"definition"`
}

// Tools lists the tools that can be called, local ones first. It waits up to Limits.FirstListTimeout
// for sources whose tools are not yet known. With [As], it lists what that identity may use.
func (n *Node) Tools(ctx context.Context, options ...CallOption) []Tool {
	caller := callerOf(options)
	n.dispatch.AwaitListingFor(ctx, caller)
	listings := n.dispatch.List(caller, tool.Tools)
	tools := make([]Tool, len(listings))
	for i, listing := range listings {
		tools[i] = n.newTool(listing)
	}
	return tools
}

func (n *Node) newTool(listing *dispatch.Listing) Tool {
	t := Tool{Address: listing.Address, Name: listing.Name, Definition: listing.JSON()}
	// The dispatcher lists only valid definitions.
	_ = rawjson.Members(t.Definition, n.limits.Nesting, func(key string, value []byte) {
		switch key {
		case "description":
			t.Description, _ = rawjson.String(value)
		case "inputSchema":
			t.InputSchema = value
		case "outputSchema":
			t.OutputSchema = value
		}
	})
	return t
}

// List is [Node.Tools] for any kind of item, each under the name or URI that [Node.Do] takes.
func (n *Node) List(ctx context.Context, kind tool.Kind, options ...CallOption) []tool.Item {
	caller := callerOf(options)
	n.dispatch.AwaitListingFor(ctx, caller)
	var items []tool.Item
	for _, listing := range n.dispatch.List(caller, kind) {
		items = append(items, tool.Item{Name: listing.Name, JSON: listing.JSON()})
	}
	return items
}

// Changed returns a channel that is closed at the next change of sources, catalogues or rules.
func (n *Node) Changed() <-chan struct{} { return n.dispatch.Changed() }

// A Candidate is a source that could serve an address, and how it would fare now.
type Candidate struct {
	Node     string   `json:"node"`
	Source   string   `json:"source"`
	Tags     []string `json:"tags,omitempty"`
	Version  string   `json:"version,omitempty"`
	Hops     int      `json:"hops"`
	InFlight int      `json:"inFlight"`
	Chosen   bool     `json:"chosen"`
	// Reason says why it won or lost.
	Reason string `json:"reason"`
}

// Explain returns the candidates for a call to a tool with these options, the best first.
func (n *Node) Explain(ctx context.Context, name string, options ...CallOption) ([]Candidate, error) {
	ranked, err := n.dispatch.Explain(ctx, new(newCall(name, options)))
	var candidates []Candidate
	for _, candidate := range ranked {
		candidates = append(candidates, Candidate(candidate))
	}
	return candidates, err
}
