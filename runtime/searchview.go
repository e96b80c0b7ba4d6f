package runtime

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const callToolDefinition = `{"name":"call_tool","description":"Run a tool that find_tools found, and return its result.",` +
	`"inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"A name from find_tools"},` +
	`"arguments":{"type":"object","description":"The tool's arguments, as describe_tool gives them"}},"required":["name"]}}`

// newSearchView returns the view with three tools that find, describe and call the others.
func (n *Node) newSearchView(full *fullView) *shortView {
	v := &shortView{fullView: full, node: n}
	v.instructions = "This server has more tools than it lists. Look for one with find_tools, read its arguments with describe_tool, and run it with call_tool."
	v.own = map[string]viewTool{
		"find_tools": {
			definition: findToolsDefinition("read one's arguments with describe_tool, then run it with call_tool."),
			serve:      v.findTools,
		},
		"describe_tool": {
			definition: describeToolDefinition("Return a tool's whole definition, with the schema of its arguments."),
			serve:      v.describeAsJSON,
		},
		"call_tool": {definition: callToolDefinition, serve: v.callTool},
	}
	return v
}

func (v *shortView) describeAsJSON(ctx context.Context, call *tool.Call, _ tool.Handler) (tool.Result, error) {
	name, definition := v.describedTool(ctx, call)
	if definition == nil {
		return unknownTool(name), nil
	}
	return tool.Structured(definition), nil
}

// callTool turns the call into one to the tool that it names, which then takes the usual path.
func (v *shortView) callTool(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error) {
	name := rawjson.GetString(call.Arguments, "name")
	if v.IsForViewsOnly(&call.Caller, name) {
		return unknownTool(name), nil
	}
	call.Name = name
	call.Arguments = rawjson.Get(call.Arguments, "arguments")
	// Models often write an object as a string.
	if text, quoted := rawjson.String(call.Arguments); quoted {
		call.Arguments = json.RawMessage(strings.TrimSpace(text))
	}
	if len(call.Arguments) == 0 || string(call.Arguments) == "null" {
		call.Arguments = json.RawMessage("{}")
	}
	if call.Arguments[0] != '{' || rawjson.Valid(call.Arguments, v.node.limits.Nesting) != nil {
		return tool.Failure(`"arguments" must be a JSON object`), nil
	}
	result, err := next(ctx, call)
	if tool.CodeOf(err) == tool.NotFound && v.Find(&call.Caller, tool.Tools, name) == nil {
		return unknownTool(name), nil
	}
	return result, err
}
