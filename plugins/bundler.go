package plugins

import (
	"context"
	"errors"

	"github.com/meshlite/meshlite/tool"
)

// A Bundler makes modules of JavaScript and TypeScript. Package js has the one that meshlite uses,
// and methods may be added to it. A module that has been built needs none.
type Bundler interface {
	// Bundle returns the module for a source file or a project's folder. A fault in the sources
	// is a [tool.Invalid] error.
	Bundle(ctx context.Context, path string) ([]byte, error)

	// Sources returns the files and folders in which a change could change what Bundle returns.
	Sources(ctx context.Context, path string) []string

	// ScriptModule returns the module with which a node runs the scripts of code mode.
	// The caller must not change it.
	ScriptModule(ctx context.Context) ([]byte, error)

	// StripTypes turns TypeScript into JavaScript. The source may be a stranger's: one that cannot
	// be parsed in bounded time and memory is a [tool.TooLarge] error.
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

// bundleModule returns the module for the JavaScript at path.
func (h *Host) bundleModule(ctx context.Context, path string) ([]byte, error) {
	if h.options.Bundler == nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "this program cannot bundle %s: it has not set Config.JS.Bundler, "+
			`so name the file that "meshlite plugin build" makes of it`, path)
	}
	module, err := h.options.Bundler.Bundle(ctx, path)
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Code == tool.Invalid {
		return nil, sourceError{errors.New(failure.Message)}
	}
	return module, err
}
