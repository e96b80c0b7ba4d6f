package plugins

import (
	"context"

	"github.com/meshlite/meshlite/internal/wasmhost/gobuild"
)

// Build compiles the Go plugin in the folder dir to the file out, with the go command
// on PATH. If the compiler fails, the error holds what it said.
func Build(ctx context.Context, dir, out string) error {
	return gobuild.Build(ctx, dir, out)
}
