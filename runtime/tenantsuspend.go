package runtime

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Suspend stops the tenant on every replica until [Tenant.Resume], and keeps all that it has. Its runs
// and schedules wait, and its methods fail as [tool.Unavailable], except for Options, Usage, Export
// and Erase. Once Suspend has returned, nothing of the tenant's writes to the store.
//
// Its calls on this node may finish for as long as Limits.DrainTimeout. Those on other replicas end at
// once, as they would in a crash.
func (t *Tenant) Suspend(ctx context.Context) error {
	n := t.host
	if l := n.tenants.find(t.name); l != nil {
		drain, cancel := context.WithTimeout(ctx, n.limits.DrainTimeout)
		defer cancel()
		l.stop(drain)
		if err := awaitClosed(ctx, l.stopped); err != nil {
			return err
		}
	}
	record, err := n.setSuspended(ctx, t.name, true)
	if err != nil {
		return err
	}
	return n.tenants.stopErased(ctx, record) // A caller may have loaded it again meanwhile.
}

// Resume undoes [Tenant.Suspend]. It does nothing to a tenant that is not suspended.
func (t *Tenant) Resume(ctx context.Context) error {
	_, err := t.host.setSuspended(ctx, t.name, false)
	return err
}

// setSuspended writes a tenant's record anew if that changes it, which fences whoever has the tenant in memory.
func (n *Node) setSuspended(ctx context.Context, name string, suspended bool) (tenantRecord, error) {
	for {
		record, err := n.readExistingTenant(ctx, name)
		if err != nil || record.Suspended == suspended {
			return record, err
		}
		record.Suspended = suspended
		err = n.rewriteTenant(ctx, &record)
		if err == nil {
			kind := eventTenantResumed
			if suspended {
				kind = eventTenantSuspended
			}
			n.recordEvent(Event{Kind: kind, Subject: name, Caller: tool.Program, Tenant: name})
		}
		if tool.CodeOf(err) != tool.Conflict {
			return record, err
		}
	}
}

// rewriteTenant stores a record that has changed, and has the tenant loaded to see what work it has.
func (n *Node) rewriteTenant(ctx context.Context, record *tenantRecord) error {
	put, err := encodeStored(tenantPrefix+record.name, record)
	if err != nil {
		return err
	}
	record.version, err = n.shared.Apply(ctx, store.Batch{
		If:  []store.Condition{record.unchanged()},
		Put: []store.Put{put, {Key: tenantDueKey(time.Now(), record.name)}},
	})
	return err
}

func suspendedTenantError(name string) *tool.Error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "the tenant %q is suspended", name)
}
