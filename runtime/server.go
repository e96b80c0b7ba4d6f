package runtime

import (
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// Server describes an existing MCP server.
type Server struct {
	tool.Settings

	// Err, if it is not nil, is why the server cannot start.
	Err error `json:"-"`
}

type serverPart struct{}

// newServer starts nothing and cannot fail: whatever is wrong is the error of the source's Run.
func (n *Node) newServer(name string, server Server) dispatch.Local {
	return dispatch.Local{Name: name, Kind: "stdio", Settings: server.Settings}
}
