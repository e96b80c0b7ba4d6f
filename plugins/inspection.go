package plugins

import "github.com/meshlite/meshlite/tool"

// An Inspection is what a module is, offers and needs.
type Inspection struct {
	// Kind is "native", "mcp-server", "hyper-mcp-v1" or "hyper-mcp-v2". Later versions may add others.
	Kind string `json:"kind"`

	// Size and SHA256 are the module's. The digest is in hexadecimal.
	Size   tool.Size `json:"size"`
	SHA256 string    `json:"sha256"`

	// Catalogue is never nil.
	Catalogue *tool.Catalogue `json:"catalogue"`

	Needs Needs `json:"needs"`
}

// Needs are the grants and settings that a module declares, or that its imports imply.
// A "*" stands for hosts, tools or secrets that it does not name.
type Needs struct {
	// State, Hosts, Paths and Tools are the grants of those names. A path is as the guest sees it.
	State bool     `json:"state,omitempty"`
	Hosts []string `json:"hosts,omitempty"`
	Paths []string `json:"paths,omitempty"`
	Tools []string `json:"tools,omitempty"`

	// Config and Secrets are the names of the values that it reads.
	Config  []string `json:"config,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
}
