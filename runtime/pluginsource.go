package runtime

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/runs"
	"github.com/meshlite/meshlite/tool"
)

// A pluginSource is a plugin as the dispatcher has it. For as long as it has its name, its tools
// grant is in the node's access rules, and it executes the runs of that name.
type pluginSource struct {
	*plugins.Plugin
	node       *Node
	name       string
	toolsGrant []string
	settings   tool.Settings
	clients    *serverClients

	marks atomic.Pointer[map[string]toolmarks.Marks] // of its tools, by name

	recordedDigest atomic.Pointer[string] // of the module that it last ran

	// removed says that it has lost its grants for good, whatever takes its name. Node.funcs.mu guards it.
	removed bool
	// executor is nil unless the plugin is running. servingPlugins.mu guards it.
	executor *runs.Plugin
}

// enabledPlugin returns the plugin of a source, or nil if the source is not one that can start.
func enabledPlugin(local dispatch.LocalSource) *pluginSource {
	if local.Settings.Disabled {
		return nil
	}
	plugin, _ := local.Source.(*pluginSource)
	return plugin
}

// hosted returns nil if p is nil.
func (p *pluginSource) hosted() *plugins.Plugin {
	if p == nil {
		return nil
	}
	return p.Plugin
}

// Run returns only when the guests of its runs have stopped too.
func (p *pluginSource) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	limits := &p.node.limits
	executor := &runs.Plugin{
		Call:      p.Plugin.Call,
		Timeout:   cmp.Or(p.settings.Timeout, limits.PluginCallTimeout),
		Instances: min(cmp.Or(p.settings.Concurrency, limits.PluginInstances), limits.PluginInstances),
	}
	serving := &p.node.plugins.serving
	defer executor.AwaitExecutions()
	defer serving.setExecutor(p, nil)
	setOnce := sync.OnceFunc(func() { serving.setExecutor(p, executor) })
	err := p.Plugin.Run(ctx, func(catalogue *tool.Catalogue) {
		p.marks.Store(new(toolmarks.ByName(catalogue)))
		p.recordNewModule()
		setOnce()
		publish(catalogue)
	})
	if ctx.Err() == nil {
		p.clients.restarts.forgetReason() // The supervisor now has a later one.
	}
	return err
}

// recordNewModule tells the journal if the plugin now runs another module, as it does once its file has changed.
func (p *pluginSource) recordNewModule() {
	digest := p.Digest()
	if old := p.recordedDigest.Swap(&digest); old != nil && *old != digest {
		p.node.recordEvent(Event{Kind: eventSourceReloaded, Subject: p.name, Detail: describeParts("sha256", digest)})
	}
}

// OwnRestarts returns how often a hung MCP server was replaced, and why it last was.
func (p *pluginSource) OwnRestarts() (int, time.Time, error) { return p.clients.restarts.load() }

// RefreshLists has an MCP server's stale lists fetched again.
func (p *pluginSource) RefreshLists() { p.clients.refreshLists() }

// Call starts a run for a durable tool, and takes a keyed call to its key's replica.
func (p *pluginSource) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	byName := p.marks.Load()
	if byName == nil || *byName == nil || call.Method != tool.CallTool {
		return p.Plugin.Call(ctx, call)
	}
	marks := (*byName)[call.Name]
	key, err := marks.StateKey(call)
	switch {
	case err != nil:
		return tool.Result{}, err
	case marks.Durable:
		return p.node.runs.Start(ctx, call)
	case key != "":
		return p.node.callKeyed(ctx, p.name, key, call, p.Plugin.Call)
	default:
		return p.Plugin.Call(ctx, call)
	}
}

// servingPlugins has the plugin that has each name. Neither a replacement that is starting nor an
// old version is ever here, so the grant of neither counts.
type servingPlugins struct {
	mu     sync.Mutex
	byName map[string]*pluginSource
}

// assign gives a name's tools grant and its runs to a plugin, or with nil to none.
func (s *servingPlugins) assign(n *Node, name string, p *pluginSource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p != nil {
		s.byName[name] = p
		n.rules.Grant(p.Identity(), p.toolsGrant)
		n.runs.SetPlugin(name, p.executor)
	} else if old := s.byName[name]; old != nil {
		delete(s.byName, name)
		// The runs stop first, so that none takes a refusal for the outcome of its step.
		n.runs.SetPlugin(name, nil)
		n.rules.Revoke(old.Identity())
	}
}

// setExecutor notes that a plugin has started, or with nil that it has stopped.
func (s *servingPlugins) setExecutor(p *pluginSource, executor *runs.Plugin) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.executor = executor
	if s.byName[p.name] == p {
		p.node.runs.SetPlugin(p.name, executor)
	}
}

// running returns the plugin that has a name, or nil if none does or it is not running.
func (s *servingPlugins) running(name string) *pluginSource {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.byName[name]; p != nil && p.executor != nil {
		return p
	}
	return nil
}
