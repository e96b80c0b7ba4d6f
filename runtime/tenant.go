package runtime

import (
	"bytes"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A Tenant is one customer's part of a node. It has its own names, plugins, state, secrets,
// schedules, tasks, tokens and rules, and sees of its host only what is shared with it. All of that
// is in the store, so it is back after a restart, and on every replica.
//
// Its methods are those of [Node], confined to the tenant, and are safe for concurrent use. A Tenant
// is only a name: it holds nothing, and once the tenant is erased its methods fail as [tool.NotFound].
type Tenant struct {
	host *Node
	name string
}

// TenantOptions are what the host gives a tenant.
type TenantOptions struct {
	// Share has patterns of the host's addresses that the tenant may use. The host sees those calls
	// as from the identity "tenant:NAME", to which its denials, confirmations and rates apply.
	Share []string `json:"share,omitempty"`

	// PrivateAddresses lets its plugins reach the loopback, private and link-local addresses that their
	// Allow.Hosts list. Those are the host's own network, so without it they are refused.
	PrivateAddresses bool `json:"privateAddresses,omitempty"`

	// Limits are the tenant's quotas.
	Limits TenantLimits `json:"limits,omitzero"`
}

func (o TenantOptions) check() error {
	if err := access.CheckPatterns(o.Share); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", underKey("share", err))
	}
	return o.Limits.check()
}

// Tenant makes a tenant, or replaces the options of the one that has the name.
func (n *Node) Tenant(ctx context.Context, name string, options TenantOptions) (*Tenant, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	for {
		err := n.putTenant(ctx, name, options)
		if tool.CodeOf(err) == tool.Conflict {
			continue // Another caller has made or erased the tenant meanwhile.
		}
		if err == nil {
			err = n.tenants.refresh(ctx, name)
		}
		if err != nil {
			return nil, err
		}
		return &Tenant{host: n, name: name}, nil
	}
}

// putTenant writes only what differs, since a program may well describe all its tenants at each start.
func (n *Node) putTenant(ctx context.Context, name string, options TenantOptions) error {
	record, err := n.readTenant(ctx, name)
	if err == nil && record.version != 0 && !record.exists() {
		err = n.freeTenantName(ctx, record)
		record = tenantRecord{name: name}
	}
	if err != nil {
		return err
	}
	put, err := encodeStored(record.dataPrefix()+tenantOptionsKey, options)
	if err != nil {
		return err
	}
	batch := store.Batch{If: []store.Condition{record.unchanged()}, Put: []store.Put{put}}
	event := Event{Kind: eventTenantCreated, Subject: name, Caller: tool.Program, Tenant: name, Detail: string(put.Value)}
	if record.exists() {
		event.Kind = eventTenantChanged
		stored, err := n.shared.Get(ctx, put.Key)
		if err != nil || bytes.Equal(stored.Value, put.Value) {
			return err
		}
	} else {
		created, err := encodeStored(tenantPrefix+name, tenantRecord{ID: rand.Text(), Created: time.Now().UTC()})
		if err != nil {
			return err
		}
		batch.Put = append(batch.Put, created)
	}
	_, err = n.shared.Apply(ctx, batch)
	if err == nil {
		n.recordEvent(event)
	}
	return err
}

// OpenTenant returns a tenant that exists, and leaves its options as they are.
// If there is none of that name, the error's code is [tool.NotFound].
func (n *Node) OpenTenant(ctx context.Context, name string) (*Tenant, error) {
	if _, err := n.readExistingTenant(ctx, name); err != nil {
		return nil, err
	}
	return &Tenant{host: n, name: name}, nil
}

// Tenants lists the tenants, in the order of their names. It loads none of them.
func (n *Node) Tenants(ctx context.Context) ([]*Tenant, error) {
	var tenants []*Tenant
	for entry, err := range store.All(ctx, n.shared, tenantPrefix) {
		if err != nil {
			return nil, err
		}
		var record tenantRecord
		_ = decodeStored(entry, &record) // A damaged tenant is listed, and its methods say what is wrong.
		if !record.Erasing && record.Importer == "" {
			tenants = append(tenants, &Tenant{host: n, name: strings.TrimPrefix(entry.Key, tenantPrefix)})
		}
	}
	return tenants, nil
}

// Name returns the tenant's name.
func (t *Tenant) Name() string { return t.name }

// Options returns what [Node.Tenant] last gave the tenant.
func (t *Tenant) Options(ctx context.Context) (TenantOptions, error) {
	var options TenantOptions
	record, err := t.host.readExistingTenant(ctx, t.name)
	if err != nil {
		return options, err
	}
	entry, err := t.host.shared.Get(ctx, record.dataPrefix()+tenantOptionsKey)
	if err == nil {
		err = decodeStored(entry, &options)
	}
	return options, err
}
