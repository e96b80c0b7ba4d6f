package plugins

import (
	"context"
	"errors"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/tool"
)

// A Bundler makes modules of JavaScript and TypeScript. Get one from NewBundler in package js, which
// keeps esbuild out of the programs that do not import it. A module that has been built needs none.
// A Bundler is opaque, and safe for concurrent use.
type Bundler opaque

// opaque lets the other packages of this module convert a Bundler, and so reach its toolchain.
type opaque = scripting.Handle

// Bundle returns the module for a source file or a project's folder, as "meshlite plugin build" does.
// A fault in the sources is a [tool.Invalid] error.
func (b *Bundler) Bundle(ctx context.Context, path string) ([]byte, error) {
	if b.tools() == nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "cannot bundle %s: the Bundler is not from js.NewBundler", path)
	}
	return b.tools().Bundle(ctx, path)
}

func (b *Bundler) tools() scripting.Toolchain { return (*scripting.Handle)(b).Toolchain() }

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
