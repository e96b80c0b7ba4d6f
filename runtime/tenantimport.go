package runtime

// An import first writes the tenant's record, marked with this incarnation. That reserves the name, and
// shows nobody a tenant. Its last write takes the mark off. If it fails first, the tenant is erased:
// by this incarnation, or after a crash by whoever settles its busy mark.

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/archive"
	"github.com/meshlite/meshlite/runtime/internal/blobs"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// One write of an import has at most these keys, and is sent once it has these bytes. That fits one
// of etcd's transactions.
const (
	importBatchKeys  = 120
	importBatchBytes = 512 << 10
)

// ImportTenant makes a tenant from what [Tenant.Export] wrote, under any name that is free, and
// returns it running. Its tokens work, and its runs and schedules go on.
//
// If options is nil, the tenant keeps those that it had, and so may use whatever they share of this
// node and its network. Its identities' credentials go to this node's sources of the same names.
// So import only what you trust.
//
// The error's code is [tool.Conflict] if the name is taken, and [tool.Invalid] if the export is cut
// short or damaged. After an error nothing is left, unless its outcome is unknown.
func (n *Node) ImportTenant(ctx context.Context, name string, r io.Reader, options *TenantOptions) (*Tenant, error) {
	if options != nil {
		if err := options.check(); err != nil {
			return nil, err
		}
	}
	from, err := archive.NewReader(r)
	if err != nil {
		return nil, err
	}
	record, err := n.beginImport(ctx, name)
	if err != nil {
		return nil, err
	}
	i := &tenantImport{host: n, record: record, options: options, awaited: map[string][]pluginRecord{}}
	if err := i.copyAll(ctx, from); err != nil {
		n.undoImport(record)
		return nil, notRun(err)
	}
	record.Importer = ""
	if err := n.rewriteTenant(ctx, &record); err != nil {
		n.undoImport(i.record)
		return nil, err
	}
	n.recordEvent(Event{Kind: eventTenantImported, Subject: name, Caller: tool.Program, Tenant: name})
	return &Tenant{host: n, name: name}, nil
}

// notRun returns the error of a write that has since been undone.
func notRun(err error) error {
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok {
		return err
	}
	undone := *failure
	undone.Outcome = tool.NotRun
	return &undone
}

// beginImport reserves a name, and returns the record that does so.
func (n *Node) beginImport(ctx context.Context, name string) (tenantRecord, error) {
	for {
		taken, err := n.readTenant(ctx, name)
		switch {
		case err != nil:
			return taken, err
		case taken.exists():
			return taken, tool.Errorf(tool.Conflict, tool.NotRun, "there is already a tenant named %q", name)
		case taken.version != 0:
			if err := n.freeTenantName(ctx, taken); err != nil {
				return taken, err
			}
			continue
		}
		record := tenantRecord{ID: rand.Text(), Created: time.Now().UTC(), Importer: n.incarnation, name: name}
		put, err := encodeStored(tenantPrefix+name, record)
		if err != nil {
			return record, err
		}
		record.version, err = n.shared.Apply(ctx, store.Batch{
			If:  []store.Condition{taken.unchanged()},
			Put: []store.Put{put, {Key: tenantBusyKey(n.incarnation, name)}},
		})
		if tool.CodeOf(err) == tool.Conflict {
			continue
		}
		if err != nil {
			n.undoImport(record) // The write may have happened.
		}
		return record, err
	}
}

// freeTenantName deletes what an erasure or a dead importer has left. It refuses an import that is under way.
func (n *Node) freeTenantName(ctx context.Context, record tenantRecord) error {
	if record.Erasing {
		return n.finishErasure(ctx, record)
	}
	alive, err := n.alive(ctx, record.Importer)
	if err != nil {
		return err
	}
	if alive {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "a tenant named %q is being imported", record.name)
	}
	return n.eraseImport(ctx, record)
}

// eraseImport erases the tenant that an import began, unless that has finished or is gone.
func (n *Node) eraseImport(ctx context.Context, begun tenantRecord) error {
	for {
		record, err := n.readTenant(ctx, begun.name)
		if err != nil || record.ID != begun.ID || record.Importer == "" {
			return err
		}
		if !record.Erasing {
			err = n.beginErasure(ctx, &record)
		}
		if err == nil {
			return n.finishErasure(ctx, record)
		}
		if tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
}

// undoImport is eraseImport for an import of this node's, whose own context may have ended.
// While the store fails, it goes on in the background.
func (n *Node) undoImport(begun tenantRecord) {
	erase := func() error {
		ctx, cancel := context.WithTimeout(n.ctx, tenantStoreTimeout)
		defer cancel()
		return n.eraseImport(ctx, begun)
	}
	if erase() == nil {
		return
	}
	go func() {
		for backoff.Sleep(n.ctx, tenantRetry) {
			if erase() == nil {
				return
			}
		}
	}()
}

// A tenantImport copies an export into a tenant that nobody can use yet.
type tenantImport struct {
	host    *Node
	record  tenantRecord
	options *TenantOptions // nil to keep the export's

	hasOptions bool
	// awaited has the plugins whose module has yet to come, by its digest. The export must bring each
	// even if the store has it, or a digest would be enough to run another tenant's module.
	awaited    map[string][]pluginRecord
	batch      store.Batch
	batchBytes int
}

func invalidExport(format string, args ...any) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "the export cannot be used: "+format, args...)
}

func (i *tenantImport) copyAll(ctx context.Context, from *archive.Reader) error {
	for {
		entry, err := from.Next()
		if err != nil {
			return err
		}
		if entry.Key == "" {
			break
		}
		if key, isKey := strings.CutPrefix(entry.Key, exportedKeyPrefix); isKey {
			err = i.copyKey(ctx, store.Entry{Key: key, Value: entry.Value})
		} else if digest, isModule := strings.CutPrefix(entry.Key, exportedModulePrefix); isModule {
			err = i.copyModule(ctx, digest, entry.Value)
		} else {
			err = i.copyCredential(ctx, entry.Key, entry.Value)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case !i.hasOptions:
		return invalidExport("it lacks the tenant's options")
	case len(i.awaited) > 0:
		return invalidExport("it lacks %d of its plugins' modules", len(i.awaited))
	default:
		return i.flush(ctx)
	}
}

// copyKey adds one of the tenant's own keys to the batch. Whatever the key, it stays under the tenant's prefix.
func (i *tenantImport) copyKey(ctx context.Context, entry store.Entry) (err error) {
	put := store.Put{Key: entry.Key, Value: entry.Value}
	switch {
	case isLockKey(entry.Key):
		return nil
	case entry.Key == tenantOptionsKey:
		put, err = i.convertOptions(entry)
	case entry.Key == tenantAccessKey:
		err = checkStoredRules(entry)
	case strings.HasPrefix(entry.Key, tenantPluginPrefix):
		put, err = i.convertPlugin(entry)
	}
	if err != nil {
		return invalidExport("%.100q: %s", entry.Key, messageOf(err))
	}
	return i.add(ctx, store.Put{Key: i.record.dataPrefix() + put.Key, Value: put.Value})
}

// copyCredential adds a secret or a login of one of the tenant's identities to the batch.
func (i *tenantImport) copyCredential(ctx context.Context, key string, value []byte) error {
	for _, folder := range credentialFolders(i.record.name) {
		if rest, found := strings.CutPrefix(key, folder.inExport); found {
			return i.add(ctx, store.Put{Key: folder.inStore + rest, Value: value})
		}
	}
	return invalidExport("it has an entry %.100q of an unknown kind", key)
}

// add adds a key of the host's store to the batch, which it first sends if that is full.
func (i *tenantImport) add(ctx context.Context, put store.Put) error {
	size := len(put.Key) + len(put.Value)
	if len(i.batch.Put) == importBatchKeys || i.batchBytes+size > importBatchBytes {
		if err := i.flush(ctx); err != nil {
			return err
		}
	}
	i.batch.Put = append(i.batch.Put, put)
	i.batchBytes += size
	return nil
}

// messageOf returns an error's text, without the code and outcome that a [tool.Error] adds.
func messageOf(err error) string {
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return failure.Message
	}
	return err.Error()
}

func (i *tenantImport) flush(ctx context.Context) error {
	fenced := substore.New(i.host.shared, substore.Config{
		Fence: i.record.unchanged(),
		Fenced: func(store.Entry) error {
			return tool.Errorf(tool.Conflict, tool.NotRun, "the tenant %q was erased during its import", i.record.name)
		},
	})
	_, err := fenced.Apply(ctx, i.batch)
	i.batch = store.Batch{}
	i.batchBytes = 0
	return err
}

func checkStoredRules(entry store.Entry) error {
	var rules []Rule
	if err := decodeStored(entry, &rules); err != nil {
		return err
	}
	return access.CheckRules(accessRules(rules))
}

func (i *tenantImport) convertOptions(entry store.Entry) (store.Put, error) {
	i.hasOptions = true
	if i.options != nil {
		return encodeStored(entry.Key, i.options)
	}
	var options TenantOptions
	if err := decodeStored(entry, &options); err != nil {
		return store.Put{}, err
	}
	return store.Put{Key: entry.Key, Value: entry.Value}, options.check()
}

// convertPlugin checks a plugin as [Tenant.Install] would, and gives its module a holder in this tenant.
func (i *tenantImport) convertPlugin(entry store.Entry) (store.Put, error) {
	var record pluginRecord
	if err := decodeStored(entry, &record); err != nil {
		return store.Put{}, err
	}
	name := strings.TrimPrefix(entry.Key, tenantPluginPrefix)
	if err := cmp.Or(checkSource(name, record.Plugin.Settings), checkConfined(record.Plugin)); err != nil {
		return store.Put{}, err
	}
	record.Holder = i.record.newModuleHolder(time.Now())
	digest := record.Plugin.SHA256
	i.awaited[digest] = append(i.awaited[digest], pluginRecord{Size: record.Size, Holder: record.Holder})
	return encodeStored(entry.Key, record)
}

func (i *tenantImport) copyModule(ctx context.Context, digest string, module []byte) error {
	size := tool.Size(len(module))
	if limit := i.host.limits.PluginModule; size > limit {
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the export has a module that is larger than %s (limits.pluginModule)", limit)
	}
	if blobs.Digest(module) != digest {
		return invalidExport("the module %.64q has another digest", digest)
	}
	for _, plugin := range i.awaited[digest] {
		if plugin.Size != size {
			return invalidExport("the module %s has another size than its plugin says", digest)
		}
		if err := i.holdModule(ctx, plugin.Holder, digest, module); err != nil {
			return err
		}
	}
	delete(i.awaited, digest)
	return nil
}

func (i *tenantImport) holdModule(ctx context.Context, holder, digest string, module []byte) error {
	for {
		hold := store.Batch{If: []store.Condition{i.record.unchanged()}}
		err := i.host.tenants.modules.Hold(ctx, &hold, holder, digest, func() ([]byte, error) { return module, nil })
		if err == nil {
			_, err = i.host.shared.Apply(ctx, hold)
		}
		if tool.CodeOf(err) != tool.Conflict {
			return err
		}
		// Another tenant has taken or left the module meanwhile, unless this write shows that the tenant is gone.
		if err := i.flush(ctx); err != nil {
			return err
		}
	}
}
