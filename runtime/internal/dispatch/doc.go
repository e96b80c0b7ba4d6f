// Package dispatch is the one path that every call takes, whoever makes it and whatever
// serves it. It knows no kind of source and no revision of MCP.
//
// Start reading at [Dispatcher.Call]. A call goes through these functions, in order:
//
//	execute                call.go          counts the call as active, and records its end
//	resolveAndServe        call.go          looks the name up, checks access, sets the deadline
//	serveRound             continuation.go  asks for confirmation, and links the call's rounds
//	rateLimitAndDivert     call.go          applies rate limits, and diverts tasks and keyed calls
//	deliverAndAdoptTask    call.go          gives a task that the source made an id of this node's
//	deliverWithMiddleware  call.go          runs the embedding program's middleware
//	deliver                deliver.go       picks a source, and retries when that is safe
//	attempt                deliver.go       copies the call for one source, and checks the result
//	sourceSnapshot.serve   source.go        waits for the source, and calls its handler
//
// toolfilter.go and pin.go shape what a local source offers, and cut.go bounds a result's size.
//
// Sources are added with [Dispatcher.Add] (local.go) and [Dispatcher.SetRemote] (remote.go).
// Calls find them in an immutable snapshot (snapshot.go), so a look-up takes no lock.
//
// A tenant has a scope (scope.go): a Dispatcher with its own snapshot, and a view of what is shared.
//
// A "failure" in this package is a [*tool.Error]: the node could not complete the call. A
// tool's own error, whether a [*tool.RPCError] or a result with isError, is not one.
package dispatch
