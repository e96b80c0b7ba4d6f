package runtime

// An export has a tenant's own keys, each after exportedKeyPrefix, then its credentialFolders, and then the
// module of each of its plugins under exportedModulePrefix and its digest.
// Package archive has the format of the stream.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime/internal/archive"
	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	exportedKeyPrefix    = "key/"
	exportedModulePrefix = "module/"

	// maxExportAttempts bounds the tries of an export whose tenant keeps replacing its plugins.
	maxExportAttempts = 3
)

// An exportedFolder is the keys that start one way in an export, and another way in the host's store.
type exportedFolder struct{ inExport, inStore string }

// credentialFolders returns where the host keeps the secrets and logins of a tenant's identities.
func credentialFolders(tenant string) []exportedFolder {
	secrets, logins := credentials.TenantPrefixes(tenant)
	return []exportedFolder{{"secret/", secrets}, {"login/", logins}}
}

// errModuleUnreadable says that an export lacks a module, as it does if the plugin has just been replaced.
var errModuleUnreadable = errors.New("a plugin's module cannot be read")

// Export writes all that the tenant has in the store, as it was at one moment, for [Node.ImportTenant].
// The journal stays behind. The stream is not encrypted, and holds the tenant's secrets and its identities' logins.
//
// The tenant goes on running, so a copy that is imported repeats what it does afterwards. To move a
// tenant, call [Tenant.Suspend] first, and [Tenant.Erase] once it has been imported.
//
// The export is first built in the data folder, so that a slow w holds nobody up.
func (t *Tenant) Export(ctx context.Context, w io.Writer) (err error) {
	for range maxExportAttempts {
		err = t.tryExport(ctx, w)
		if !errors.Is(err, errModuleUnreadable) {
			break
		}
	}
	if err == nil {
		t.host.recordEvent(Event{Kind: eventTenantExported, Subject: t.name, Caller: tool.Program, Tenant: t.name})
	}
	return err
}

func (t *Tenant) tryExport(ctx context.Context, w io.Writer) error {
	n := t.host
	record, err := n.readExistingTenant(ctx, t.name)
	if err != nil {
		return err
	}
	if l := n.tenants.findRunning(record); l != nil {
		_ = l.meter.Flush(ctx) // At worst the export lacks the last seconds' use.
	}
	spool, err := archive.NewSpool(n.dataDir)
	if err != nil {
		return fmt.Errorf("build the export: %w", err)
	}
	defer spool.Close()
	if err := n.writeTenant(ctx, record, archive.NewWriter(spool)); err != nil {
		return err
	}
	// What was read while the tenant was being erased, or after it was resumed, may be only a part.
	_, err = n.shared.Apply(ctx, store.Batch{If: []store.Condition{record.unchanged()}})
	if tool.CodeOf(err) == tool.Conflict {
		return tool.Errorf(tool.Conflict, tool.NotRun, "the tenant %q was erased, suspended or resumed during its export", t.name)
	}
	if err != nil {
		return err
	}
	if _, err := spool.WriteTo(w); err != nil {
		return fmt.Errorf("write the export: %w", err)
	}
	return nil
}

func (n *Node) writeTenant(ctx context.Context, record tenantRecord, to *archive.Writer) error {
	digests := map[string]bool{}
	err := n.visitTenantKeys(ctx, record, func(entry store.Entry) error {
		if isLockKey(entry.Key) {
			return nil
		}
		if strings.HasPrefix(entry.Key, tenantPluginPrefix) {
			var plugin pluginRecord
			if err := decodeStored(entry, &plugin); err != nil {
				return err
			}
			digests[plugin.Plugin.SHA256] = true
		}
		return to.Add(exportedKeyPrefix+entry.Key, entry.Value)
	})
	if err != nil {
		return err
	}
	for _, folder := range credentialFolders(record.name) {
		for entry, err := range store.All(ctx, n.shared, folder.inStore) {
			if err == nil {
				err = to.Add(folder.inExport+entry.Key[len(folder.inStore):], entry.Value)
			}
			if err != nil {
				return err
			}
		}
	}
	for _, digest := range slices.Sorted(maps.Keys(digests)) {
		module, err := n.tenants.modules.Read(ctx, digest)
		if tool.CodeOf(err) == tool.Protocol {
			return fmt.Errorf("%w: %w", errModuleUnreadable, err)
		}
		if err == nil {
			err = to.Add(exportedModulePrefix+digest, module)
		}
		if err != nil {
			return err
		}
	}
	return to.Finish()
}

// isLockKey reports whether one of a tenant's keys is a replica's claim to a lock.
func isLockKey(key string) bool {
	return strings.HasPrefix(key, "lock/") || strings.HasPrefix(key, "keyedlock/")
}

// visitTenantKeys visits a tenant's own keys, as they were at one moment.
func (n *Node) visitTenantKeys(ctx context.Context, record tenantRecord, visit func(store.Entry) error) error {
	prefix := record.dataPrefix()
	own := substore.New(n.shared, substore.Config{Prefix: prefix})
	shared, hasReplicas := own.(store.Shared)
	if !hasReplicas {
		return n.local.Visit(ctx, prefix, func(entry store.Entry) error {
			entry.Key = entry.Key[len(prefix):]
			return visit(entry)
		})
	}
	// A snapshot reads all of the shared store, which a tenant that cannot change does not need.
	entries := store.All(ctx, own, "")
	if !record.Suspended {
		entries = shared.Snapshot(ctx)
	}
	for entry, err := range entries {
		if err == nil {
			err = visit(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
