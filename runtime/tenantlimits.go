package runtime

import (
	"github.com/meshlite/meshlite/tool"
)

// TenantLimits are a tenant's quotas. A zero field sets none, and the node's own limits always hold too.
//
// Instances and Memory hold on each replica by itself. The others hold for all replicas together.
type TenantLimits struct {
	// Calls is a rate such as "100/m". The calls that the tenant's plugins, scripts, runs and
	// schedules make count too.
	Calls string `json:"calls,omitempty"`

	// Tokens is a budget for calls to models, such as "1000000/d".
	Tokens string `json:"tokens,omitempty"`

	// ProcessorTime is how long the tenant's guests may compute in each period, such as "90s/h".
	// The time that they wait is not counted.
	ProcessorTime string `json:"processorTime,omitempty"`

	// Instances bounds the WASM instances of all its plugins.
	Instances int `json:"instances,omitempty"`

	// Memory bounds what those instances hold together.
	Memory tool.Size `json:"memory,omitempty"`

	// State bounds the keys and values of all its plugins, including those that have been removed.
	State tool.Size `json:"state,omitempty"`

	// Tasks bounds its unfinished tasks, including the runs that wait.
	Tasks int `json:"tasks,omitempty"`

	// Plugins bounds the plugins that it has installed.
	Plugins int `json:"plugins,omitempty"`

	// Modules bounds the bytes of their modules.
	Modules tool.Size `json:"modules,omitempty"`

	// Schedules bounds its schedules.
	Schedules int `json:"schedules,omitempty"`
}
