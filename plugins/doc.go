// Package plugins runs WebAssembly modules as sources of MCP tools, prompts and resources.
// A plugin gets nothing that it was not granted, and can neither stall nor crash the
// program that hosts it.
//
// Make one [Host] for the program, and a [Plugin] for each module with [Host.NewPlugin].
// [Plugin.Start] loads the module, and [Plugin.Call] calls it. A Plugin is also a
// [tool.Source], which is how package runtime supervises it and serves it to MCP clients.
//
// # Kinds of module
//
// A module is built for WASI preview 1, and its exports tell which kind it is:
//
//   - A native plugin has meshlite's own ABI. Package sdk is the kit for writing one in Go,
//     and [Build] compiles it. Calls run in parallel, each on an instance of its own.
//   - A JavaScript module is an engine with a bundle, which package js makes. It is served as a
//     native plugin is, or as a stdio MCP server.
//   - A hyper-mcp plugin is built with Extism. One instance serves its calls in turn.
//   - A stdio MCP server runs as one long-lived instance. It needs [Spec.Connect].
//
// [Host.Inspect] reports a module's kind, its tools and the grants that it needs.
//
// # Grants and limits
//
// A plugin may read its [Spec.Config] and its secrets, and write to the log. [Allow] grants
// it HTTP to named hosts, folders, durable state and other tools. The program supplies the
// last two, as a [State] and a [Tools].
//
// [Options.Limits] bound memory, instances and the sizes of modules and messages. A call's
// context is all that bounds its time, so give it a deadline: the guest is stopped when the
// context ends, even in an endless loop. The guests of a Host take turns on the processors, in
// equal shares for each plugin, and let the program's other goroutines go first. A [Group] gives
// the plugins of one owner one share, and limits of their own.
//
// # Errors
//
// A tool that fails gives a [tool.Result] with IsError set. A crash, a timeout or a missing
// grant gives a [*tool.Error], and a prompt or resource that fails a [*tool.RPCError].
// Secrets are removed from all three, and from the log.
package plugins

// How the code fits together, from the outside in:
//
//	Plugin        (plugin.go)      follows its module as it changes, by reloading (reload.go)
//	version       (version.go)     one module, running as an instancePool or an mcpServer
//	instancePool  (pool.go)        admits a call (admission.go), and lends it an instance
//	instance      (instance.go)    one WASM instance of the module's compiledCode (code.go)
//	driver        (abi.go)         enters the guest by its ABI (native.go, js.go, hypermcp.go)
//	invocation    (invocation.go)  one call's use of an instance, which checks the grants
//	                               of each host call (hostcall.go, state.go, action.go)
//
// A run takes no instance from the pool. It gets a fresh one for each execution (run.go).
//
// Every guest runs inside instance.invoke, and so takes turns (internal/turns). Host code that
// can block on a guest's goroutine must first release or pause the instance's turn.
//
// Lock order: an instancePool's lock comes before the Host's.
