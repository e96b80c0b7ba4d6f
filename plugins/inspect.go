package plugins

import (
	"context"
	"slices"

	"github.com/meshlite/meshlite/tool"
)

// An Inspection is what a module is, offers and needs.
type Inspection struct {
	// Kind is "native", "javascript", "mcp-server", "hyper-mcp-v1" or "hyper-mcp-v2". Later versions may add others.
	Kind string `json:"kind"`

	// Size and SHA256 are the module's. The digest is in hexadecimal.
	Size   tool.Size `json:"size"`
	SHA256 string    `json:"sha256"`

	// Catalogue lists the module's tools, prompts and resources. It is never nil.
	Catalogue *tool.Catalogue `json:"catalogue"`

	// Needs are empty for an MCP server, which has no way to declare them.
	Needs Needs `json:"needs"`
}

// Needs are the grants and settings that a module declares, or that its imports imply.
// A "*" stands for hosts, tools or secrets that it does not name.
type Needs struct {
	// State, Hosts, Paths and Tools are the grants of those names in [Allow]. A path is as the
	// guest sees it.
	State bool     `json:"state,omitempty"`
	Hosts []string `json:"hosts,omitempty"`
	Paths []string `json:"paths,omitempty"`
	Tools []string `json:"tools,omitempty"`

	// Config and Secrets are the names of the values that it reads.
	Config  []string `json:"config,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
}

// Inspect loads a module and lists what it offers, within the usual limits. The module runs
// with the spec's Args and Config, and with none of its grants or secrets.
func (h *Host) Inspect(ctx context.Context, spec Spec) (*Inspection, error) {
	spec.Allow = Allow{}
	spec.Secrets = nil
	spec.State = nil
	spec.Tools = nil
	plugin, err := h.NewPlugin("inspected", spec)
	if err != nil {
		return nil, err
	}
	mod, err := h.loadModule(ctx, &spec)
	if err != nil {
		return nil, err
	}
	defer mod.files.Release()
	code := h.holdCode(mod)
	defer code.release()
	if err := code.wait(ctx); err != nil {
		return nil, err
	}
	found := &Inspection{Size: mod.size, SHA256: mod.digest}
	if code.isMCPServer() {
		err = found.readMCPServer(ctx, plugin, mod)
	} else {
		err = found.readManifest(ctx, plugin, mod, code)
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

// readManifest fills in the inspection from the guest's manifest and its imports.
func (i *Inspection) readManifest(ctx context.Context, plugin *Plugin, mod *module, code *compiledCode) error {
	pool := newInstancePool(plugin, mod, description{})
	defer pool.close()
	described, err := pool.describe(ctx)
	if err != nil {
		return err
	}
	i.Kind = code.abi.name()
	i.Catalogue = described.catalogue()
	i.Needs = described.Needs
	for _, function := range code.compiled.ImportedFunctions() {
		moduleName, name, _ := function.Import()
		i.Needs.addImplied(code.abi.impliedNeeds(moduleName, name))
	}
	// The kit declares what its own functions imply.
	if code.js != nil && code.js.bundle.UsesFetch() {
		i.Needs.addImplied(hostCalls["http"].implies)
	}
	return nil
}

// readMCPServer fills in the inspection by running the server until it has listed its tools.
func (i *Inspection) readMCPServer(ctx context.Context, plugin *Plugin, mod *module) error {
	server, err := newMCPServer(plugin, mod)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, plugin.host.limits.PluginCallTimeout)
	defer cancel()
	running := runVersion(ctx, mod, server)
	defer running.stop()
	i.Kind = "mcp-server"
	i.Catalogue, err = running.awaitCatalogue(ctx)
	return err
}

// addImplied adds what an import implies, where the module declares nothing more exact.
func (n *Needs) addImplied(implied Needs) {
	n.State = n.State || implied.State
	if len(n.Hosts) == 0 {
		n.Hosts = slices.Clone(implied.Hosts)
	}
	if len(n.Tools) == 0 {
		n.Tools = slices.Clone(implied.Tools)
	}
	if len(n.Secrets) == 0 {
		n.Secrets = slices.Clone(implied.Secrets)
	}
}
