// Package runtime embeds a meshlite node in a Go program.
//
// A [Node] hosts Go functions, WASM plugins and existing MCP servers, links to other
// nodes, and offers the lot to the program through [Node.Call] and to MCP clients
// through [Node.Handler]. Several nodes can share a process: the package has no global
// state, reads no environment variable unasked, handles no signal and prints nothing.
//
// A tool's address is "source/tool", or "node/source/tool" on another node. MCP clients
// see the parts joined by "__". Methods that take a name take either form.
//
// A context passed to an Add method bounds only that wait. What the method started
// lives, and is restarted when it dies, until it is removed or the node closes.
//
// [Node.StartTask] makes a call in the background, and [Node.SetSchedule] at set times. The task of
// a plugin's durable tool is a run, which survives restarts in the middle of its code. [Node.AddModel]
// makes a language model a source, and [Node.Tenant] gives one customer a part of the node.
package runtime
