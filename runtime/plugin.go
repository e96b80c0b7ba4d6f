package runtime

import (
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// Plugin describes a WASM plugin.
type Plugin struct {
	tool.Settings

	// Err, if it is not nil, is why the plugin cannot start.
	Err error `json:"-"`
}

type pluginPart struct{}

func (n *Node) startPlugins() error { return nil }

// newPlugin starts nothing and cannot fail: whatever is wrong is the error of the source's Run.
func (n *Node) newPlugin(name string, plugin Plugin) dispatch.Local {
	return dispatch.Local{Name: name, Kind: "plugin", Settings: plugin.Settings, Timeout: n.limits.PluginCallTime}
}
