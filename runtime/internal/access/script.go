package access

// ScriptAddress is the address of the tool that runs a script. A script can do only what its caller
// can, so a client may run one unless a rule denies that. A plugin needs a grant, as for any tool.
const (
	ScriptAddress = ScriptSource + "/" + ScriptTool
	ScriptSource  = "@node"
	ScriptTool    = "run_code"
)
