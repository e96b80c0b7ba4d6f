package scripting

import "context"

// A Toolchain is what package plugins/js does for the host and the node. It is safe for concurrent use.
type Toolchain interface {
	// Bundle returns the module for a source file or a project's folder. A fault in the sources
	// is a tool.Invalid error.
	Bundle(ctx context.Context, path string) ([]byte, error)

	// Sources returns the files and folders in which a change could change what Bundle returns.
	Sources(ctx context.Context, path string) []string

	// ScriptModule returns the module with which a node runs the scripts of code mode.
	// The caller must not change it.
	ScriptModule(ctx context.Context) ([]byte, error)

	// StripTypes turns TypeScript into JavaScript. The source may be a stranger's: one that cannot
	// be parsed in bounded time and memory is a tool.TooLarge error.
	StripTypes(ctx context.Context, source string) (Stripped, error)
}

// Stripped is a source without its types, or else its first syntax error. Lines and columns count from 1.
type Stripped struct {
	// Code is JavaScript.
	Code string
	// LineOf returns the line of the source that a place in Code came from, or 0 if there is none.
	LineOf func(line, column int) int

	// Fault is the syntax error, or empty, and FaultLine is its line.
	Fault     string
	FaultLine int
}

// A Handle carries a Toolchain through the public API. It converts to and from a plugins.Bundler,
// which has none of its methods.
type Handle struct{ toolchain Toolchain }

// NewHandle returns a handle that holds toolchain.
func NewHandle(toolchain Toolchain) *Handle { return &Handle{toolchain} }

// Toolchain returns nil if the handle is nil or zero.
func (h *Handle) Toolchain() Toolchain {
	if h == nil {
		return nil
	}
	return h.toolchain
}
