// Package scripting joins a node, which runs scripts, to the plugin host, whose JavaScript engine
// executes them, and both to the bundler. None of the three exports it.
package scripting

import "github.com/meshlite/meshlite/tool"

// A Monitor follows one script. The node gives it to the host as the Back of the call that runs the
// script, and the host calls it from the guest's goroutine.
type Monitor interface {
	tool.Back

	// Begin says that the guest has its instance, and is about to run the script.
	Begin()

	// Print takes what the guest writes to its console, in place of the node's log.
	Print(text []byte)

	// BeginWait and EndWait enclose each of the guest's waits. forCalls says that it has calls under
	// way, and so does not only sleep.
	BeginWait(forCalls bool)
	EndWait()

	// ShouldInterrupt is asked now and then while the guest computes, with the memory that it holds.
	// If so, the engine throws what no script can catch. Unlike the end of a context, that has a stack trace.
	ShouldInterrupt(memory tool.Size) bool

	// Threw takes the description of what ended the guest, even if its call then fails for another reason.
	Threw(description string)
}
