package runtime

import (
	"context"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// maxErasedAtOnce is how many keys an erasure deletes in one batch, which any back end must accept.
const maxErasedAtOnce = 100

// Erase deletes the tenant and all that it has, and ends its calls, tasks and sessions. That includes
// its runs of the host's plugins, their state that is keyed by caller, and the results that they got
// for it under idempotency keys. The host's journal stays.
// Once it has begun it cannot be undone: if it is cut short, this node or a replica finishes it.
func (t *Tenant) Erase(ctx context.Context) error {
	for {
		record, err := t.host.readTenant(ctx, t.name)
		isDamaged := tool.CodeOf(err) == tool.Protocol && record.version != 0
		switch {
		case err != nil && !isDamaged:
			return err
		case record.version == 0:
			return unknownTenantError(t.name)
		case record.Erasing:
			return t.host.finishErasure(ctx, record)
		}
		err = t.host.beginErasure(ctx, &record)
		if err == nil {
			t.host.recordEvent(Event{Kind: eventTenantErased, Subject: t.name, Caller: tool.Program, Tenant: t.name})
			return t.host.finishErasure(ctx, record)
		}
		if tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
}

// beginErasure fences the tenant's writers. It marks the tenant as busy, so that whoever outlives
// this incarnation finishes the work.
func (n *Node) beginErasure(ctx context.Context, record *tenantRecord) error {
	record.Erasing = true
	put, err := encodeStored(tenantPrefix+record.name, record)
	if err != nil {
		return err
	}
	record.version, err = n.shared.Apply(ctx, store.Batch{
		If:  []store.Condition{record.unchanged()},
		Put: []store.Put{put, {Key: tenantBusyKey(n.incarnation, record.name)}},
	})
	return err
}

// finishErasure deletes what a tenant has, and last its record. Several nodes may do that at once.
func (n *Node) finishErasure(ctx context.Context, record tenantRecord) error {
	err := n.deleteTenantUnlessDone(ctx, record)
	if err != nil {
		n.tenants.lookAgain()
	}
	return err
}

func (n *Node) deleteTenantUnlessDone(ctx context.Context, record tenantRecord) error {
	err := n.deleteTenant(ctx, record)
	if tool.CodeOf(err) == tool.Conflict {
		return nil // Another has finished first.
	}
	return err
}

func (n *Node) deleteTenant(ctx context.Context, record tenantRecord) error {
	if err := n.tenants.stopErased(ctx, record); err != nil {
		return err
	}
	if err := n.eraseAtHost(ctx, record); err != nil {
		return err
	}
	if err := substore.Clear(ctx, n.shared, record.dataPrefix(), record.unchanged()); err != nil {
		return err
	}
	for _, folder := range credentialFolders(record.name) {
		if err := substore.Clear(ctx, n.shared, folder.inStore, record.unchanged()); err != nil {
			return err
		}
	}
	if err := n.tenants.modules.Release(ctx, record.moduleHolders()); err != nil {
		return err
	}
	if err := substore.Clear(ctx, n.local, record.ownPrefix()); err != nil {
		return err
	}
	if err := n.results.EraseTenant(ctx, record.name); err != nil {
		return err
	}
	marks, err := n.dueMarksOf(ctx, record.name)
	if err != nil {
		return err
	}
	// Further marks would not fit the batch. Each is deleted when it is due.
	marks = marks[:min(len(marks), maxErasedAtOnce)]
	_, err = n.shared.Apply(ctx, store.Batch{
		If:     []store.Condition{record.unchanged()},
		Delete: append(marks, tenantPrefix+record.name, tenantBusyKey(n.incarnation, record.name)),
	})
	return err
}

// eraseAtHost ends the tasks that the host's own sources have for a tenant, and deletes the state
// that they have keyed by it.
func (n *Node) eraseAtHost(ctx context.Context, record tenantRecord) error {
	if record.Importer != "" {
		return nil // It has never run.
	}
	ids, err := n.tasks.TasksFor(ctx, record.name)
	if err != nil {
		return err
	}
	spaces, err := n.findTenantsSpaces(ctx, record.name)
	if err != nil {
		return err
	}
	// If another has finished the erasure first, what was found may be a new tenant's.
	if _, err := n.shared.Apply(ctx, store.Batch{If: []store.Condition{record.unchanged()}}); err != nil {
		return err
	}
	for _, id := range ids {
		if err := n.tasks.Erase(ctx, id); err != nil {
			return err
		}
	}
	for plugin, keys := range spaces {
		for _, key := range keys {
			if err := n.state.Erase(ctx, plugin, key); err != nil {
				return err
			}
		}
		n.clearPluginCaches(ctx, plugin)
	}
	return n.eraseKeyedResults(ctx, record)
}

// eraseKeyedResults deletes the results of the keyed calls that the host's sources made for a tenant.
// A new tenant with its name could otherwise get them, by having the same calls made again.
func (n *Node) eraseKeyedResults(ctx context.Context, record tenantRecord) error {
	keys, err := n.tasks.KeyRecordsFor(ctx, record.name)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(keys, maxErasedAtOnce) {
		if _, err := n.shared.Apply(ctx, store.Batch{If: []store.Condition{record.unchanged()}, Delete: some}); err != nil {
			return err
		}
	}
	return nil
}

// findTenantsSpaces returns, by plugin, the keys of the host's spaces whose owner is one of a tenant's
// callers, or a plugin that works for the tenant. See [tool.Caller.Owner].
func (n *Node) findTenantsSpaces(ctx context.Context, name string) (map[string][]string, error) {
	identity := access.TenantIdentity(name)
	prefix, _ := CallerKey(identity).originPrefix()
	spaces, err := n.state.FindKeyed(ctx, prefix, "")
	if err != nil {
		return nil, err
	}
	ofPlugins, err := n.state.FindKeyed(ctx, string(CallerKey("plugin:")), "\x00"+string(identity))
	for plugin, keys := range ofPlugins {
		spaces[plugin] = append(spaces[plugin], keys...)
	}
	return spaces, err
}
