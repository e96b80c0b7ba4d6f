package runtime

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/blobs"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// orphanedModuleAge is how long an installation may take before its module counts as left behind.
const orphanedModuleAge = time.Hour

// A pluginRecord is an installed plugin as it is stored. Its SHA256 names its module among the blobs.
type pluginRecord struct {
	Plugin    Plugin    `json:"plugin"`
	Size      tool.Size `json:"size"`
	Holder    string    `json:"holder"`
	Installed time.Time `json:"installed"`
}

// An InstalledPlugin describes one of a tenant's plugins, without giving its secrets away.
type InstalledPlugin struct {
	Name string `json:"name"`
	// Plugin is as it was installed, with its SHA256 set. It has no Module, and its Secrets have no Value.
	Plugin Plugin `json:"plugin"`
	// Size is the module's.
	Size tool.Size `json:"size"`
	// Installed is when it last changed.
	Installed time.Time `json:"installed"`
}

// Install adds a plugin, or replaces the one that has its name, and stores it with its module and
// secrets. It returns when the tools are listed. After an error nothing has changed, unless the
// error's outcome is unknown. If Module is not a plugin that starts, the code is [tool.Invalid].
//
// The plugin's names and grants are the tenant's own. Path, Allow.Paths, Pool and ForwardHeaders
// would reach the host, and are refused. So is more Memory than both the node's default and the
// tenant's quota. Allow.Hosts reaches only public addresses, unless [TenantOptions.PrivateAddresses] is set.
func (t *Tenant) Install(ctx context.Context, name string, plugin Plugin) error {
	return t.do(ctx, func(n *Node) error {
		l := n.tenant
		if err := cmp.Or(checkSource(name, plugin.Settings), l.checkPlugin(plugin)); err != nil {
			return err
		}
		// This saves compiling a plugin that there is no room for. Its write is checked again.
		if err := l.admitPlugin(ctx, &store.Batch{}, tenantPluginPrefix+name, tool.Size(len(plugin.Module))); err != nil {
			return err
		}
		// Compiling is charged afterwards, so that a module which takes more than one period's quota can be installed.
		if err := l.chargeCompiling(); err != nil {
			return err
		}
		defer func() { _ = l.chargeCompiling() }() // The tenant's next use is refused instead.
		module := plugin.Module
		plugin.Module = nil
		plugin.SHA256 = blobs.Digest(module)
		return l.install(ctx, name, pluginRecord{Plugin: plugin, Size: tool.Size(len(module))}, module, nil)
	})
}

// checkConfined refuses what would let a plugin reach beyond its tenant.
func checkConfined(p Plugin) error {
	invalid := func(message string) error { return tool.Errorf(tool.Invalid, tool.NotRun, "%s", message) }
	switch {
	case p.Path != "":
		return invalid("a tenant's plugin cannot have a path: give the module itself")
	case len(p.Allow.Paths) > 0:
		return invalid("a tenant's plugin cannot be granted the host's folders (allow.paths)")
	case p.Pool:
		return invalid("a tenant's plugin cannot join a pool: it is on every replica already, and no peer hears of it")
	case len(p.ForwardHeaders) > 0:
		return invalid("a tenant's plugin cannot have forwardHeaders: the headers of a request may be the host's")
	default:
		return nil
	}
}

// checkPlugin refuses a plugin that the tenant cannot have, as far as that shows without starting it.
func (l *loadedTenant) checkPlugin(p Plugin) error {
	invalid := func(format string, args ...any) error { return tool.Errorf(tool.Invalid, tool.NotRun, format, args...) }
	limits := &l.host.limits
	maxMemory := max(limits.PluginMemory, l.options.Load().Limits.Memory)
	if err := checkConfined(p); err != nil {
		return err
	}
	switch {
	case len(p.Module) == 0:
		return invalid("the module is empty")
	case tool.Size(len(p.Module)) > limits.PluginModule:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the module is larger than %s (limits.pluginModule)", limits.PluginModule)
	case p.Memory > maxMemory:
		return invalid("the plugin's memory is %s, and the tenant may have at most %s", p.Memory, maxMemory)
	}
	if err := p.Check(); err != nil {
		return invalid("%w", underKey("plugin", err))
	}
	pinned := strings.TrimPrefix(strings.ToLower(p.SHA256), "sha256:")
	if pinned != "" && pinned != blobs.Digest(p.Module) {
		return invalid("the module's sha256 is %s, but it is pinned to %s", blobs.Digest(p.Module), pinned)
	}
	return nil
}

// install starts a plugin where nobody can call it, stores it, and only then gives it its name.
// module is nil if the store has it. ifUnchanged, unless it is nil, is a condition for the write.
func (l *loadedTenant) install(ctx context.Context, name string, record pluginRecord, module []byte, ifUnchanged *store.Condition) error {
	record.Installed = time.Now().UTC()
	record.Holder = l.record.newModuleHolder(record.Installed)
	put, err := encodeStored(tenantPluginPrefix+name, record)
	if err != nil {
		return err
	}
	// What runs here is what the store gives every replica, and has none of the caller's maps.
	var stored pluginRecord
	if err := decodeStored(store.Entry{Key: put.Key, Value: put.Value}, &stored); err != nil {
		return err
	}
	if !maps.Equal(stored.Plugin.Config, record.Plugin.Config) || !maps.Equal(stored.Plugin.Secrets, record.Plugin.Secrets) {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the plugin's config and secrets must be UTF-8")
	}

	source := &moduleSource{modules: l.host.tenants.modules, digest: stored.Plugin.SHA256}
	if module != nil {
		source.upload.Store(&module)
		defer source.upload.Store(nil)
	}
	trial := stored.Plugin
	trial.Disabled = false
	trial.fetch = source.fetch
	pending, err := l.startAside(ctx, name, trial)
	if err != nil {
		return err
	}

	batch := store.Batch{Put: []store.Put{put}}
	if ifUnchanged != nil {
		batch.If = append(batch.If, *ifUnchanged)
	}
	installed, unheld, err := l.commitPlugin(ctx, batch, stored, source, pending)
	if !installed {
		l.node.dropSource(pending)
	}
	l.releaseModule(ctx, unheld)
	if err != nil {
		l.markStale() // The write may have happened.
		return err
	}
	secrets := strings.Join(slices.Sorted(maps.Keys(stored.Plugin.Secrets)), " ")
	detail := describeParts("kind", "plugin", "sha256", source.digest, "secrets", secrets)
	l.node.recordEvent(Event{Kind: eventSourceInstalled, Subject: name, Caller: tool.Program, Detail: detail})
	if !installed {
		return l.sync(ctx)
	}
	return nil
}

// startAside returns a plugin that is ready, and does not have its name yet.
func (l *loadedTenant) startAside(ctx context.Context, name string, plugin Plugin) (*dispatch.PendingSource, error) {
	local := l.node.newPlugin(name, plugin)
	if unusable, ok := local.Source.(unusablePlugin); ok {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%w", underKey("plugin", unusable.err))
	}
	pending, err := l.node.dispatch.AddAside(local)
	if err != nil {
		return nil, err
	}
	if err := pending.Await(ctx); err != nil {
		l.node.dropSource(pending)
		return nil, l.startFailure(ctx, err)
	}
	return pending, nil
}

// startFailure blames the module for a start that failed, unless the cause lies with the node.
func (l *loadedTenant) startFailure(ctx context.Context, err error) error {
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok || failure.Code != tool.Unavailable || ctx.Err() != nil || l.isLeaving() {
		return err
	}
	blamed := *failure
	blamed.Code = tool.Invalid
	blamed.RetryAfter = 0
	if _, isSystems := errors.AsType[*fs.PathError](err); isSystems {
		blamed.Code = tool.Unavailable
	}
	if cause := tool.CodeOf(failure.Cause); cause == tool.Overloaded || cause == tool.Denied {
		blamed.Code = cause
	}
	blamed.Message = "the plugin did not start: " + strings.TrimPrefix(failure.Message, "the source is down: ")
	return &blamed
}

// commitPlugin stores a plugin's module, and then batch, which has its record. It reports whether
// pending now has the name, and returns the holder of a module that is no longer needed, or "".
func (l *loadedTenant) commitPlugin(ctx context.Context, batch store.Batch, record pluginRecord, source *moduleSource, pending *dispatch.PendingSource) (installed bool, unheld string, err error) {
	for {
		var hold store.Batch
		hold.If = append(hold.If, l.record.unchanged())
		err = source.modules.Hold(ctx, &hold, record.Holder, source.digest, func() ([]byte, error) { return source.fetch(ctx) })
		if err != nil && tool.CodeOf(err) != tool.Conflict {
			return false, record.Holder, err
		}
		if err == nil {
			installed, unheld, err = l.replacePlugin(ctx, batch, hold, record, pending)
		}
		if tool.CodeOf(err) != tool.Conflict {
			break
		}
		// It is tried again unless the tenant is gone, or the batch's own conditions have failed.
		if _, err := l.node.shared.Apply(ctx, store.Batch{If: batch.If}); err != nil {
			return false, record.Holder, err
		}
	}
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Outcome == tool.NotRun {
		unheld = record.Holder
	}
	return installed, unheld, err
}

// replacePlugin is one attempt of commitPlugin. hold is in the host's keys, and batch in the tenant's.
func (l *loadedTenant) replacePlugin(ctx context.Context, batch, hold store.Batch, record pluginRecord, pending *dispatch.PendingSource) (installed bool, oldHolder string, err error) {
	unlock, err := l.lock(ctx)
	if err != nil {
		return false, "", err
	}
	defer unlock()
	key := batch.Put[0].Key
	old, err := l.node.shared.Get(ctx, key)
	if err != nil {
		return false, "", err
	}
	batch.If = append(slices.Clip(batch.If), store.Condition{Key: key, Version: old.Version})
	if err := l.admitPlugin(ctx, &batch, key, record.Size); err != nil {
		return false, "", err
	}
	whole := l.keys.Widen(batch)
	whole.If = append(whole.If, hold.If...)
	whole.Put = append(whole.Put, hold.Put...)
	version, err := l.host.shared.Apply(ctx, whole)
	if err != nil {
		return false, "", err
	}
	installed = !record.Plugin.Disabled && l.node.replaceSource(pending)
	if installed {
		l.applied[key] = version
	}
	return installed, holderOf(old), nil
}

// holderOf returns the holder in a plugin's record, or "" if that is absent or damaged.
func holderOf(entry store.Entry) string {
	var record pluginRecord
	_ = decodeStored(entry, &record)
	return record.Holder
}

// A moduleSource gives the plugin host a module: from the upload while that is being installed, and
// afterwards from the store.
type moduleSource struct {
	modules *blobs.Blobs
	digest  string
	upload  atomic.Pointer[[]byte]
}

func (s *moduleSource) fetch(ctx context.Context) ([]byte, error) {
	if upload := s.upload.Load(); upload != nil {
		return *upload, nil
	}
	return s.modules.Read(ctx, s.digest)
}

// releaseModule gives up a holder's module. If that fails, releaseOrphanedModules does it later.
func (l *loadedTenant) releaseModule(ctx context.Context, holder string) {
	if !strings.HasPrefix(holder, l.record.moduleHolders()+"/") {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeStepTimeout)
	defer cancel()
	_ = l.host.tenants.modules.Release(ctx, holder)
}

// releaseOrphanedModules gives up the modules that a crash has left with no plugin.
func (l *loadedTenant) releaseOrphanedModules(ctx context.Context) {
	newest := l.record.newModuleHolder(time.Now().Add(-orphanedModuleAge))
	entries, err := l.node.shared.Scan(ctx, tenantPluginPrefix, "", 0)
	if err != nil {
		return
	}
	inUse := map[string]bool{}
	for _, entry := range entries {
		inUse[holderOf(entry)] = true
	}
	for holder, err := range l.host.tenants.modules.Holders(ctx, l.record.moduleHolders()) {
		if err != nil || holder > newest {
			return
		}
		if !inUse[holder] {
			l.releaseModule(ctx, holder)
		}
	}
}

// applyPluginLocked starts a stored plugin, as a reload would. What it withdraws is withdrawn at once.
func (l *loadedTenant) applyPluginLocked(entry store.Entry) error {
	n := l.node
	var record pluginRecord
	readErr := decodeStored(entry, &record)
	plugin := record.Plugin
	plugin.readErr = readErr
	source := &moduleSource{modules: l.host.tenants.modules, digest: plugin.SHA256}
	plugin.fetch = source.fetch
	pending, err := n.beginSource(n.newPlugin(strings.TrimPrefix(entry.Key, tenantPluginPrefix), plugin))
	if err != nil || !pending.Replaces {
		return err
	}
	n.commitTo(pending)
	go func() {
		_ = pending.Await(n.ctx) // It takes over even if it failed, since the store no longer has the old one.
		n.replaceSource(pending)
	}()
	return nil
}

// readPlugin returns the entry of an installed plugin.
func (l *loadedTenant) readPlugin(ctx context.Context, name string) (store.Entry, error) {
	entry, err := l.node.shared.Get(ctx, tenantPluginPrefix+name)
	if err == nil && entry.Version == 0 {
		err = tool.Errorf(tool.NotFound, tool.NotRun, "the tenant has no plugin named %.200q", name)
	}
	return entry, err
}

// Remove removes a plugin, with its module, secrets and approvals. It loses its grants and its running
// tasks at once, and finishes its other calls. Its state is kept, and so are its runs.
func (t *Tenant) Remove(ctx context.Context, name string) error {
	return t.do(ctx, func(n *Node) error {
		l := n.tenant
		for {
			entry, err := l.readPlugin(ctx, name)
			if err != nil {
				return err
			}
			batch := store.Batch{If: []store.Condition{{Key: entry.Key, Version: entry.Version}}, Delete: []string{entry.Key}}
			err = l.change(ctx, batch, Event{Kind: eventSourceRemoved, Subject: name})
			if err == nil {
				l.releaseModule(ctx, holderOf(entry))
				return pins.Forget(ctx, n.shared, name)
			}
			if tool.CodeOf(err) != tool.Conflict {
				return err
			}
		}
	})
}

// Plugins lists the installed plugins, in the order of their names.
func (t *Tenant) Plugins(ctx context.Context) ([]InstalledPlugin, error) {
	return inTenant(ctx, t, func(n *Node) ([]InstalledPlugin, error) {
		var list []InstalledPlugin
		for entry, err := range store.All(ctx, n.shared, tenantPluginPrefix) {
			if err != nil {
				return nil, err
			}
			var record pluginRecord
			_ = decodeStored(entry, &record) // A damaged one is listed, so that it can be removed.
			for name, secret := range record.Plugin.Secrets {
				secret.Value = ""
				record.Plugin.Secrets[name] = secret
			}
			name := strings.TrimPrefix(entry.Key, tenantPluginPrefix)
			list = append(list, InstalledPlugin{Name: name, Plugin: record.Plugin, Size: record.Size, Installed: record.Installed})
		}
		return list, nil
	})
}

// SetSecret adds or replaces one secret of an installed plugin, which is then replaced as by [Tenant.Install].
func (t *Tenant) SetSecret(ctx context.Context, plugin, name string, secret Secret) error {
	return t.editSecrets(ctx, plugin, func(secrets map[string]Secret) error {
		if name == "" {
			return tool.Errorf(tool.Invalid, tool.NotRun, "a secret needs a name")
		}
		secrets[name] = secret
		return nil
	})
}

// RemoveSecret takes one secret from an installed plugin, which is then replaced as by [Tenant.Install].
func (t *Tenant) RemoveSecret(ctx context.Context, plugin, name string) error {
	return t.editSecrets(ctx, plugin, func(secrets map[string]Secret) error {
		if _, found := secrets[name]; !found {
			return tool.Errorf(tool.NotFound, tool.NotRun, "the plugin %q has no secret named %.200q", plugin, name)
		}
		delete(secrets, name)
		return nil
	})
}

func (t *Tenant) editSecrets(ctx context.Context, plugin string, edit func(map[string]Secret) error) error {
	return t.do(ctx, func(n *Node) error {
		for {
			entry, err := n.tenant.readPlugin(ctx, plugin)
			if err != nil {
				return err
			}
			record := pluginRecord{Plugin: Plugin{Secrets: map[string]Secret{}}}
			if err := decodeStored(entry, &record); err != nil {
				return err
			}
			if err := edit(record.Plugin.Secrets); err != nil {
				return err
			}
			err = n.tenant.install(ctx, plugin, record, nil, &store.Condition{Key: entry.Key, Version: entry.Version})
			if tool.CodeOf(err) != tool.Conflict {
				return err
			}
		}
	})
}
