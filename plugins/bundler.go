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
