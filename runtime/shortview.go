package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// A shortView shows an MCP client a few tools that stand for all the others, and the pinned ones.
// Prompts and resources stay as they are. The search view and the code view are made of it.
type shortView struct {
	*fullView
	node *Node
	// own are the view's own tools, by name.
	own          map[string]viewTool
	instructions string
}

// A viewTool is a tool that a view serves itself.
type viewTool struct {
	definition string
	// address is what a caller must be allowed, to be shown the tool. Empty shows it to all.
	address string
	// serve answers a call, or changes it and passes it to next.
	serve func(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error)
}

func (v *shortView) Definitions(caller *tool.Caller, kind tool.Kind) []json.RawMessage {
	if kind != tool.Tools {
		return v.fullView.Definitions(caller, kind)
	}
	return v.toolDefinitions(caller, dispatch.ShowsViews(caller))
}

func (v *shortView) toolDefinitions(caller *tool.Caller, showsViews bool) []json.RawMessage {
	var definitions []json.RawMessage
	for _, own := range sorted(v.own) {
		if own.address == "" || v.Allows(caller, own.address) {
			definitions = append(definitions, json.RawMessage(own.definition))
		}
	}
	patterns := *v.node.search.pinned.Load()
	if len(patterns) == 0 {
		return definitions
	}
	pinned := slices.DeleteFunc(v.List(caller, tool.Tools), func(listing *dispatch.Listing) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return tool.Match(pattern, listing.Address) })
	})
	for _, definition := range v.definitionsOf(caller, pinned, showsViews) {
		if _, shadowed := v.own[rawjson.GetString(definition, "name")]; !shadowed {
			definitions = append(definitions, definition)
		}
	}
	return definitions
}

func (v *shortView) Tool(caller *tool.Caller, name string) json.RawMessage {
	if own, found := v.own[name]; found {
		return json.RawMessage(own.definition)
	}
	return v.fullView.Tool(caller, name)
}

func (v *shortView) Digest(caller *tool.Caller, kind tool.Kind) uint64 {
	if kind != tool.Tools {
		return v.fullView.Digest(caller, kind)
	}
	sum := fnv.New64a()
	// A listening client is not known by its capabilities, so the digest covers the longer list.
	const showsViews = true
	for _, definition := range v.toolDefinitions(caller, showsViews) {
		sum.Write(definition)
	}
	return sum.Sum64()
}

func (v *shortView) Instructions(*tool.Caller) string { return v.instructions }

func (v *shortView) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v.serve(ctx, call, v.fullView.Call)
}

func (v *shortView) CallAllRounds(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v.serve(ctx, call, v.fullView.CallAllRounds)
}

// serve serves the view's own tools, and passes any other call to next.
func (v *shortView) serve(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error) {
	if own, found := v.own[call.Name]; found && call.Method == tool.CallTool {
		return own.serve(ctx, call, next)
	}
	return next(ctx, call)
}

func unknownTool(name string) tool.Result {
	return tool.Failure(fmt.Sprintf("there is no tool named %.200q; look for one with find_tools", name))
}

// describedTool returns the definition of the tool that a call of describe_tool names, or nil.
func (v *shortView) describedTool(ctx context.Context, call *tool.Call) (name string, definition json.RawMessage) {
	name = rawjson.GetString(call.Arguments, "name")
	v.AwaitListingFor(ctx, &call.Caller)
	if v.IsForViewsOnly(&call.Caller, name) {
		return name, nil
	}
	return name, v.fullView.Tool(&call.Caller, name)
}

// findToolsDefinition returns the definition of find_tools. use says what to do with a tool that it finds.
func findToolsDefinition(use string) string {
	return `{"name":"find_tools","description":"Search the available tools by what you want to do. Returns the best matches; ` + use + `",` +
		`"inputSchema":{"type":"object","properties":{"query":{"type":"string","description":"What the tool should do, in a few plain words"},` +
		`"limit":{"type":"integer","minimum":1,"maximum":50,"description":"How many to return; 10 by default"}},"required":["query"]},"annotations":{"readOnlyHint":true}}`
}

func describeToolDefinition(description string) string {
	return `{"name":"describe_tool","description":"` + description + `",` +
		`"inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"A name from find_tools"}},"required":["name"]},"annotations":{"readOnlyHint":true}}`
}

// These are the numbers that the definition of find_tools gives for its limit.
const (
	defaultSearchLimit = 10
	maxSearchLimit     = 50
)

// A foundTool is one match in the result of find_tools.
type foundTool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

func (v *shortView) findTools(ctx context.Context, call *tool.Call, _ tool.Handler) (tool.Result, error) {
	var in struct {
		Query string
		Limit int
	}
	if json.Unmarshal(call.Arguments, &in) != nil || strings.TrimSpace(in.Query) == "" {
		return tool.Failure(`find_tools needs a "query" in words, and takes a whole number as "limit"`), nil
	}
	limit := min(cmp.Or(max(in.Limit, 0), defaultSearchLimit), maxSearchLimit)
	found := []foundTool{}
	for listing := range v.node.findTools(ctx, &call.Caller, in.Query) {
		found = append(found, v.summarize(listing))
		if len(found) == limit {
			break
		}
	}
	encoded, _ := rawjson.Marshal(map[string][]foundTool{"tools": found}) // Strings always encode.
	return tool.Structured(encoded), nil
}

func (v *shortView) summarize(listing *dispatch.Listing) foundTool {
	description := v.node.newTool(listing).Description
	if short := fmt.Sprintf("%.300s", description); short != description {
		description = short + "…"
	}
	return foundTool{listing.Name, description}
}
