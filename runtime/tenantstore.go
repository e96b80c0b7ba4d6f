package runtime

// This file has the layout of tenants in the store.
//
//	tenant/NAME              a tenantRecord, for as long as the tenant exists
//	tenantdata/NAME/KEY      all that the tenant has, except for its modules
//	blob/…                   its modules, held by tenant/ID/NONCE and stored once for all tenants
//	tenantbusy/…, tenantdue/…  when a node must load it: see tenantwake.go
//
// A name has no slash, so no tenant's prefix starts another's. Under its prefix a tenant has a store
// of its own, with the keys that a node has (state/, task/, token/, schedule/ and so on), and its
// description under config/. Nothing there depends on its name or id, except for the holder in each
// pluginRecord and the counts of its rules under usage/. That is what lets an export be imported under any name.

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// The starts of the keys about tenants in the node's stores.
const (
	tenantPrefix     = "tenant/"
	tenantDataPrefix = "tenantdata/"
	tenantOwnPrefix  = keyspace.TenantOwnPrefix
)

// The keys that describe a tenant, in its own store.
const (
	tenantConfigPrefix   = "config/"
	tenantOptionsKey     = "config/options"   // TenantOptions
	tenantAccessKey      = "config/access"    // []Rule
	tenantPluginPrefix   = "config/plugin/"   // NAME: a pluginRecord
	tenantSchedulePrefix = "config/schedule/" // NAME: a Schedule
	tenantErasedKey      = "config/erased"    // empty: it is written when some state has been erased
)

// tenantAdditionKey is in a tenant's own store. It is empty, and is written with each plugin or
// schedule that a quota admits.
const tenantAdditionKey = "addition"

// A tenantRecord says that a tenant exists. Every write of the tenant's is conditional on its version,
// so none can follow the start of an erasure or a suspension.
type tenantRecord struct {
	// ID is random, and tells the tenant from an earlier one of its name.
	ID        string    `json:"id"`
	Created   time.Time `json:"created"`
	Erasing   bool      `json:"erasing,omitempty"`
	Suspended bool      `json:"suspended,omitempty"`
	// Importer is the incarnation that is importing the tenant, which does not exist until that is done.
	Importer string `json:"importer,omitempty"`

	name    string
	version uint64 // 0 if there is no such tenant
}

func (r *tenantRecord) exists() bool { return r.version != 0 && !r.Erasing && r.Importer == "" }

// unchanged is the condition that the record is as it was read.
func (r *tenantRecord) unchanged() store.Condition {
	return store.Condition{Key: tenantPrefix + r.name, Version: r.version}
}

func (r *tenantRecord) dataPrefix() string { return tenantDataPrefix + r.name + "/" }

func (r *tenantRecord) ownPrefix() string { return tenantOwnPrefix + r.name + "/" + r.ID + "/" }

// moduleHolders starts the names under which the tenant holds its modules.
func (r *tenantRecord) moduleHolders() string { return "tenant/" + r.ID }

// newModuleHolder returns a name that no other installation has, and that sorts by its time.
func (r *tenantRecord) newModuleHolder(at time.Time) string {
	return fmt.Sprintf("%s/%016x-%s", r.moduleHolders(), at.UnixMilli(), rand.Text())
}

func (n *Node) readTenant(ctx context.Context, name string) (tenantRecord, error) {
	record := tenantRecord{name: name}
	if err := tool.CheckName(name); err != nil {
		return record, err
	}
	entry, err := n.shared.Get(ctx, tenantPrefix+name)
	if err != nil || entry.Version == 0 {
		return record, err
	}
	record.version = entry.Version
	err = decodeStored(entry, &record)
	return record, err
}

// readExistingTenant is readTenant, to which an absent tenant is an error.
func (n *Node) readExistingTenant(ctx context.Context, name string) (tenantRecord, error) {
	record, err := n.readTenant(ctx, name)
	if err == nil && !record.exists() {
		err = unknownTenantError(name)
	}
	return record, err
}

func unknownTenantError(name string) *tool.Error {
	return tool.Errorf(tool.NotFound, tool.NotRun, "there is no tenant named %q", name)
}

// tenantKeys describes a tenant's store. A write that may leave work to be done later also marks
// the tenant as busy on this incarnation.
func (n *Node) tenantKeys(record tenantRecord) substore.Config {
	return substore.Config{
		Prefix: record.dataPrefix(),
		Fence:  record.unchanged(),
		Fenced: record.fencedError,
		Mark:   tenantBusyKey(n.incarnation, record.name),
		Marks:  mayLeaveWork,
	}
}

// errTenantFenced is the cause of each refusal of a tenant whose record has been replaced.
var errTenantFenced = errors.New("the tenant has been erased or suspended")

// fencedError says why the tenant has been stopped, from the entry that has replaced its record.
func (r *tenantRecord) fencedError(entry store.Entry) error {
	latest := tenantRecord{version: entry.Version}
	_ = decodeStored(entry, &latest) // One that is absent or damaged has no id.
	failure := unknownTenantError(r.name)
	if latest.exists() && latest.ID == r.ID {
		failure = suspendedTenantError(r.name)
	}
	failure.Cause = errTenantFenced
	return failure
}

// mayLeaveWork is false for the keys of plugins' state, which are the ones most often written.
func mayLeaveWork(key string) bool {
	return !strings.HasPrefix(key, "state/") && !strings.HasPrefix(key, "keyed")
}

func decodeStored[T any](entry store.Entry, into *T) error {
	if err := json.Unmarshal(entry.Value, into); err != nil {
		return tool.Errorf(tool.Protocol, tool.NotRun, "the stored record %q is damaged: %w", entry.Key, err)
	}
	return nil
}

func encodeStored[T any](key string, value T) (store.Put, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return store.Put{}, tool.Errorf(tool.Invalid, tool.NotRun, "%s has no JSON form: %w", key, err)
	}
	return store.Put{Key: key, Value: encoded}, nil
}
