package runtime

import (
	"context"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/declarations"
	"github.com/meshlite/meshlite/runtime/internal/scripts"
	"github.com/meshlite/meshlite/tool"
)

const runCodeDefinition = `{"name":"run_code","description":"Run a script that calls the tools that find_tools finds. ` +
	`The code is the body of an async function, in JavaScript or TypeScript. ` +
	`await tools.NAME(arguments) gives a tool's structured content, or else its text as a string; write tools[\"a-b\"] for a name with a hyphen. ` +
	`A call that fails throws an error with a code, and an outcome that is not_run or unknown. Promise.all makes calls overlap, and every call must be awaited. ` +
	`You get only what the script returns and what it prints with console.log, so filter and join results in the script. ` +
	`There are no imports, network or files, and nothing is kept between scripts.",` +
	`"inputSchema":{"type":"object","properties":{"code":{"type":"string","description":"The body of an async function, such as: const r = await tools.NAME({}); return r.items.length"}},"required":["code"]}}`

// newCodeView returns the view with three tools that find the others, declare them in TypeScript,
// and run a script that calls them.
func (n *Node) newCodeView(full *fullView) *shortView {
	v := &shortView{fullView: full, node: n}
	v.instructions = "This server has more tools than it lists. Look for them with find_tools, read their types with describe_tool, and call them from a script with run_code."
	v.own = map[string]viewTool{
		"find_tools": {
			definition: findToolsDefinition("read one's types with describe_tool, then call it from run_code."),
			serve:      v.findTools,
		},
		"describe_tool": {
			definition: describeToolDefinition("Return the TypeScript declarations of a tool: how run_code calls it, its arguments and its result."),
			serve:      v.describeAsTypeScript,
		},
		"run_code": {definition: runCodeDefinition, address: ScriptAddress, serve: runCode},
	}
	return v
}

func (v *shortView) describeAsTypeScript(ctx context.Context, call *tool.Call, _ tool.Handler) (tool.Result, error) {
	name, definition := v.describedTool(ctx, call)
	if definition == nil {
		return unknownTool(name), nil
	}
	// The caller may have given an address, and the definition has the name that it is listed by.
	return tool.Text(declarations.Of(rawjson.GetString(definition, "name"), definition)), nil
}

// runCode gives the call the address of the tool that runs scripts, and it then takes the usual path.
func runCode(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error) {
	call.Name = ScriptAddress
	result, err := next(ctx, call)
	return result, scripts.WithConsole(err)
}
