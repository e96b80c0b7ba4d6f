package runtime

// This file changes which source has a name, and takes from the old versions what the new one lacks.
// The lock of each method whose name ends in Locked is n.funcs.mu, which orders all such changes.

import (
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
)

// Why the calls of a version were ended.
const (
	reasonRemoved   = "the source was removed"
	reasonRestarted = "the source was restarted"
	reasonWithdrawn = "a folder or a secret of the plugin was withdrawn, by a change to its entry or an error in it"
)

// beginSource starts a source, which takes its name at once if that is free. Otherwise the
// caller must pass it to replaceSource or to dropSource.
func (n *Node) beginSource(local dispatch.LocalSource) (*dispatch.PendingSource, error) {
	n.funcs.mu.Lock()
	defer n.funcs.mu.Unlock()
	if _, taken := n.dispatch.Serving(local.Name); !taken {
		n.plugins.serving.assign(n, local.Name, enabledPlugin(local))
	}
	return n.dispatch.Add(local)
}

// commitTo is for a replacement that will take over however its start ends. What it withdraws is
// withdrawn now, and earlier replacements that are still starting are dropped.
func (n *Node) commitTo(pending *dispatch.PendingSource) {
	n.funcs.mu.Lock()
	defer n.funcs.mu.Unlock()
	if !pending.CanInstall() {
		return
	}
	pending.DropEarlier()
	pending.WithdrawTools()
	local := pending.Local()
	successor := enabledPlugin(local)
	if successor == nil {
		n.plugins.serving.assign(n, local.Name, nil)
	} else {
		n.rules.Grant(successor.Identity(), successor.toolsGrant)
	}
	for _, version := range n.restrictVersionsLocked(local.Name, successor) {
		if version.Serving {
			// It cannot serve meanwhile, so calls wait for the new one.
			n.replaceSourceLocked(pending)
		}
		version.End(reasonWithdrawn)
	}
}

// replaceSource puts a pending source in the place of its namesake, which may be made of Go
// functions. It reports false if the source has been removed, or a later one has taken the name.
func (n *Node) replaceSource(pending *dispatch.PendingSource) bool {
	n.funcs.mu.Lock()
	defer n.funcs.mu.Unlock()
	if !pending.CanInstall() {
		return false
	}
	n.replaceSourceLocked(pending)
	return true
}

func (n *Node) replaceSourceLocked(pending *dispatch.PendingSource) {
	local := pending.Local()
	successor := enabledPlugin(local)
	delete(n.funcs.sources, local.Name)
	n.plugins.serving.assign(n, local.Name, successor)
	mustStop := n.restrictVersionsLocked(local.Name, successor)
	pending.Install()
	for _, version := range mustStop {
		version.End(reasonWithdrawn)
	}
}

// dropSource stops a source whose start has failed, and waits for it.
func (n *Node) dropSource(pending *dispatch.PendingSource) {
	n.funcs.mu.Lock()
	if pending.IsServing() {
		n.plugins.serving.assign(n, pending.Local().Name, nil)
	}
	stopped := pending.Drop()
	n.funcs.mu.Unlock()
	<-stopped
}

// withdrawSource takes a name from its source, and ends the versions that were replaced earlier.
// The last version finishes its calls. If it is a plugin it does so with no grants, and its tasks end.
func (n *Node) withdrawSource(name string) dispatch.Removal {
	n.funcs.mu.Lock()
	defer n.funcs.mu.Unlock()
	delete(n.funcs.sources, name)
	n.plugins.serving.assign(n, name, nil)
	if n.tenant == nil {
		n.catalogues.Forget(name)
	}
	versions := n.dispatch.Versions(name)
	removal := n.dispatch.Withdraw(name)
	for _, version := range versions {
		mustStop := !version.Serving
		if plugin, ok := version.Source.(*pluginSource); ok {
			plugin.removed = true
			mustStop = plugin.Restrict(nil) || mustStop
			version.EndTasks(reasonRemoved)
		}
		if mustStop {
			version.End(reasonRemoved)
		}
	}
	return removal
}

// endVersionsForRestart ends the old versions of a source, and the calls of the one that serves.
func (n *Node) endVersionsForRestart(name string) {
	for _, version := range n.dispatch.Versions(name) {
		// An MCP server's calls fail with its connection, after which its retry patterns apply.
		isServer := slices.Contains([]string{"stdio", "http", "mcp"}, version.Kind)
		switch {
		case !version.Serving:
			version.End(reasonRestarted)
		case !isServer:
			version.CancelCalls(reasonRestarted)
		}
	}
}

// restrictVersionsLocked leaves the plugins that have or had a name with only what successor is
// granted too, which is nothing if it is nil. It returns those that must stop for that to hold.
func (n *Node) restrictVersionsLocked(name string, successor *pluginSource) (mustStop []dispatch.Version) {
	for _, version := range n.dispatch.Versions(name) {
		plugin, ok := version.Source.(*pluginSource)
		if !ok || plugin.removed {
			continue
		}
		if stop := plugin.Restrict(successor.hosted()); stop {
			mustStop = append(mustStop, version)
		}
	}
	return mustStop
}
