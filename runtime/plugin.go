package runtime

import (
	"context"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/meshlite/meshlite/internal/permanent"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/tool"
)

// Plugin describes a WASM plugin: a module with the native ABI, a JavaScript or hyper-mcp plugin,
// or a stdio MCP server that is JavaScript or was compiled to WASI.
type Plugin struct {
	tool.Settings

	// Path is a .wasm file, a folder with a Go package to build, a JavaScript or TypeScript file or
	// project, or an oci:// reference.
	// A file or folder is loaded again when it changes.
	Path string `json:"path,omitempty" config:"path"`

	// Module is the module itself, in place of Path. [Node.AddPlugin] moves it to disk; in
	// Config.Plugins it stays in memory, for [Node.Reload] to compare.
	Module []byte `json:"-"`

	// SHA256 is the hexadecimal digest that the module must have. Empty accepts any.
	SHA256 string `json:"sha256,omitempty"`

	// Args are the command-line arguments of a module that is an MCP server.
	Args []string `json:"args,omitempty"`

	// Config holds values that the plugin can read. An MCP server gets them as its environment.
	Config map[string]string `json:"config,omitempty"`

	// Secrets are like Config, but are kept out of logs and errors, and can be bound to a host.
	Secrets map[string]Secret `json:"secrets,omitempty" config:"strict"`

	// Model names the model that answers when the plugin asks one, such as "fast" or "hub/fast",
	// and grants its use. Empty means the client's, or else the only one that Allow grants.
	Model string `json:"model,omitempty"`

	// Memory bounds each instance. Zero means Limits.PluginMemory.
	Memory tool.Size `json:"memory,omitempty"`

	// Allow is what the plugin is granted. The zero value grants nothing.
	Allow Allow `json:"allow,omitzero" config:"strict"`

	readErr error // why ReadConfig could not read its entry
	// fetch gives the module of a tenant's plugin, in place of Path and Module.
	fetch func(context.Context) ([]byte, error)
}

// Allow is what a [Plugin] is granted. The zero value grants nothing.
type Allow = plugins.Allow

// A Secret is a value that a [Plugin] may use, and that is kept out of logs and errors.
// In a configuration file, a string stands for a secret with only a Value.
type Secret = plugins.Secret

// PluginMetrics say what a node's plugins hold at one moment.
type PluginMetrics = plugins.Stats

// Check reports what would keep the plugin from starting, as far as that shows without its module.
func (p Plugin) Check() error {
	if p.readErr != nil {
		return p.readErr
	}
	if err := access.CheckPatterns(p.Allow.Tools); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", underKey("allow.tools", err))
	}
	return p.spec().Check()
}

// spec returns the part of the host's spec that needs no node.
func (p Plugin) spec() plugins.Spec {
	// The host compares the grants with those of a replacement, which may be this Plugin edited in place.
	p.Allow.Paths = maps.Clone(p.Allow.Paths)
	return plugins.Spec{
		Path:    p.Path,
		Module:  p.Module,
		Fetch:   p.fetch,
		SHA256:  p.SHA256,
		Args:    p.Args,
		Config:  p.Config,
		Secrets: maps.Clone(p.Secrets),
		Model:   p.Model,
		Memory:  p.Memory,
		Allow:   p.Allow,
	}
}

// AddPlugin adds a plugin, and waits until its tools are listed. It replaces a source of the
// same name as [Node.AddSource] does. The plugin's state belongs to its name.
//
// Calls that are finishing on a replaced plugin keep only the grants that the new one has too, and
// send its bound secrets. They fail at once if a folder or a readable secret has been withdrawn.
// If Module is not a usable module, the error's code is [tool.Invalid] and nothing is added.
func (n *Node) AddPlugin(ctx context.Context, name string, plugin Plugin) error {
	local := n.newPlugin(name, plugin)
	if unusable, ok := local.Source.(unusablePlugin); ok {
		return unusable.err
	}
	return n.addSource(ctx, local)
}

// InspectPlugin reports what a plugin's module is, offers and needs, without adding it.
// The module runs within the node's limits, and with no grants or secrets.
func (n *Node) InspectPlugin(ctx context.Context, plugin Plugin) (*plugins.Inspection, error) {
	if plugin.readErr != nil {
		return nil, plugin.readErr
	}
	return n.plugins.host.Inspect(ctx, n.pluginSpec("inspected", plugin, &serverClients{}))
}

// pluginHost is the WASM host of a [Node], and the plugins that it runs.
type pluginHost struct {
	host    *plugins.Host
	bundler *plugins.Bundler // nil unless the program has opted in
	serving servingPlugins
}

// startPlugins makes the node's WASM host.
func (n *Node) startPlugins() error {
	n.plugins.bundler = n.cfg.JS.newBundler()
	options := plugins.Options{CacheDir: filepath.Join(n.dataDir, "plugins"), Limits: n.limits, Log: n.log, Bundler: n.plugins.bundler}
	if pull := n.cfg.PullPlugin; pull != nil {
		options.Pull = func(ctx context.Context, reference string) ([]byte, error) {
			return pull(ctx, reference, filepath.Join(n.dataDir, "oci"))
		}
	}
	host, err := plugins.NewHost(options)
	if err != nil {
		return err
	}
	n.plugins.host = host
	n.plugins.serving.byName = map[string]*pluginSource{}
	n.onClose(func(context.Context) error { return host.Close() })
	return nil
}

// newPlugin starts nothing and cannot fail: whatever is wrong is the error of the source's Run.
func (n *Node) newPlugin(name string, plugin Plugin) dispatch.LocalSource {
	return dispatch.LocalSource{
		Name:       name,
		Kind:       "plugin",
		Settings:   plugin.Settings,
		Timeout:    n.limits.PluginCallTimeout,
		Source:     n.newPluginSource(name, plugin),
		StartsRuns: true,
	}
}

// newPluginSource returns a [pluginSource], or else an [unusablePlugin].
func (n *Node) newPluginSource(name string, plugin Plugin) tool.Source {
	if err := plugin.Check(); err != nil {
		return unusablePlugin{err}
	}
	clients := &serverClients{}
	hosted, err := n.plugins.host.NewPlugin(name, n.pluginSpec(name, plugin, clients))
	if err != nil {
		return unusablePlugin{err}
	}
	toolsGrant := plugin.Allow.Tools
	if plugin.Model != "" {
		toolsGrant = append(slices.Clip(toolsGrant), plugin.Model+"/chat")
	}
	return &pluginSource{Plugin: hosted, node: n, name: name, toolsGrant: toolsGrant, settings: plugin.Settings, clients: clients}
}

// pluginSpec joins a plugin to the node's state, tools and MCP client.
func (n *Node) pluginSpec(name string, plugin Plugin, clients *serverClients) plugins.Spec {
	spec := plugin.spec()
	spec.Tools = pluginTools{n.dispatch}
	if n.tenant != nil {
		spec.Group = n.tenant.group
	}
	if plugin.Allow.State {
		spec.State = n.pluginState(name)
	}
	// Connect must not keep the whole plugin, since the host lets go of its Module once that is on disk.
	settings := plugin.Settings
	secrets := plugin.Secrets
	spec.Connect = func(start func(context.Context) (plugins.Pipes, error)) tool.Source {
		options := n.upstreamOptions(name, settings)
		for _, secret := range secrets {
			options.Secrets = append(options.Secrets, secret.Value)
		}
		// The host logs the server's stderr itself, as it does any plugin's.
		client := upstream.Pipes(options, func(ctx context.Context, _ io.Writer) (upstream.Stream, error) {
			pipes, err := start(ctx)
			return upstream.Stream{In: pipes.In, Out: pipes.Out, Stop: pipes.Stop}, err
		})
		return &serverClient{Source: client, all: clients}
	}
	return spec
}

// pluginTools takes a plugin's calls down the path that every call takes.
type pluginTools struct{ dispatch *dispatch.Dispatcher }

func (t pluginTools) List(ctx context.Context, caller *tool.Caller) []tool.Item {
	t.dispatch.AwaitStartFor(ctx, caller)
	var items []tool.Item
	for _, listing := range t.dispatch.List(caller, tool.Tools) {
		if !listing.HiddenFromModel() { // An agent gives this list to its model.
			items = append(items, tool.Item{Name: listing.Address, JSON: listing.JSON()})
		}
	}
	return items
}

func (t pluginTools) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return t.dispatch.CallAllRounds(ctx, call)
}

// An unusablePlugin shows in the node's status why its description was refused.
type unusablePlugin struct{ err error }

func (p unusablePlugin) Run(context.Context, func(*tool.Catalogue)) error {
	return permanent.Error(p.err, nil)
}

func (p unusablePlugin) Call(context.Context, *tool.Call) (tool.Result, error) {
	return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "%w", p.err)
}
