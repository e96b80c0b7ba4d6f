package runtime

import (
	"context"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/scripts"
	"github.com/meshlite/meshlite/tool"
)

// ScriptAddress is "@node/run_code", the tool that runs a script, whose one argument is "code". It is in
// no list. Rules, schedules and the journal know scripts by it.
const ScriptAddress = access.ScriptAddress

// scriptArguments are those of the tool at ScriptAddress.
type scriptArguments struct {
	Code string `json:"code"`
}

// RunScript runs the body of an async function, in JavaScript or TypeScript, in a sandbox of its own.
// There, "await tools.NAME(arguments)" calls a tool as the script's caller. It needs Config.JS.Bundler.
//
// The result's first text is the returned value, as it is if that is a string and otherwise as JSON.
// What the script printed follows. A script that throws gives a result with IsError set, and one that
// passes a limit gives a [*tool.Error]. Both say which calls had already run, and what it had printed.
func (n *Node) RunScript(ctx context.Context, code string, options ...CallOption) (tool.Result, error) {
	result, err := n.Call(ctx, ScriptAddress, scriptArguments{Code: code}, options...)
	return result, scripts.WithConsole(err)
}

// RunScript is [Node.RunScript] with the tenant's tools, and within its quotas.
func (t *Tenant) RunScript(ctx context.Context, code string, options ...CallOption) (tool.Result, error) {
	result, err := t.Call(ctx, ScriptAddress, scriptArguments{Code: code}, options...)
	return result, scripts.WithConsole(err)
}

// startScripts starts nothing until the first script comes.
func (n *Node) startScripts() error {
	bundler := (*scripting.Handle)(n.plugins.bundler).Toolchain()
	cfg := scripts.Config{Host: n.plugins.host, Bundler: bundler, Dispatcher: n.dispatch, Limits: n.limits}
	if n.tenant != nil {
		cfg.Group = n.tenant.group
	}
	n.scripts = scripts.NewRunner(cfg)
	n.onClose(func(context.Context) error {
		n.scripts.Close()
		return nil
	})
	return nil
}

// serveScript is the handler of the tool at ScriptAddress. The dispatcher is made before the runner is.
func (n *Node) serveScript(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return n.scripts.Call(ctx, call)
}
