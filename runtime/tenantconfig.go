package runtime

// This file changes a tenant's description in the store, and applies it to the tenant in memory.
// The lock of each method whose name ends in Locked is loadedTenant.configuring.

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// catchUpTimeout bounds what a listing, or a call of an unknown name, waits for the store.
const catchUpTimeout = time.Second

// SetAccess replaces the rules for the tenant's own tokens and plugins, and stores them.
// No rule can allow more of the host than is shared.
func (t *Tenant) SetAccess(ctx context.Context, rules []Rule) error {
	if err := access.CheckRules(accessRules(rules)); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	put, err := encodeStored(tenantAccessKey, rules)
	if err != nil {
		return err
	}
	event := Event{Kind: eventAccessChanged, Detail: string(put.Value)}
	return t.do(ctx, func(n *Node) error { return n.tenant.change(ctx, store.Batch{Put: []store.Put{put}}, event) })
}

// Access returns the rules that [Tenant.SetAccess] last set.
func (t *Tenant) Access(ctx context.Context) ([]Rule, error) {
	return inTenant(ctx, t, func(n *Node) (rules []Rule, err error) {
		entry, err := n.shared.Get(ctx, tenantAccessKey)
		if err == nil && entry.Version != 0 {
			err = decodeStored(entry, &rules)
		}
		return rules, err
	})
}

// SetSchedule adds a schedule, or replaces the one with that name. Unlike a node's it is stored,
// and fires until it is removed. Its address and its identity are the tenant's own.
func (t *Tenant) SetSchedule(ctx context.Context, name string, s Schedule) error {
	if _, err := s.compile(name); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	put, err := encodeStored(tenantSchedulePrefix+name, newScheduleRecord(s))
	if err != nil {
		return err
	}
	return t.do(ctx, func(n *Node) error {
		err := n.tenant.putSchedule(ctx, put)
		if err == nil {
			detail := describeParts("call", s.Call, "as", string(s.As))
			n.recordEvent(Event{Kind: eventScheduleSet, Subject: name, Caller: tool.Program, Detail: detail})
		}
		return err
	})
}

// RemoveSchedule removes a schedule, and leaves its tasks running.
func (t *Tenant) RemoveSchedule(ctx context.Context, name string) error {
	return t.do(ctx, func(n *Node) error {
		entry, err := n.shared.Get(ctx, tenantSchedulePrefix+name)
		if err != nil {
			return err
		}
		if entry.Version == 0 {
			return tool.Errorf(tool.NotFound, tool.NotRun, "there is no schedule %.200q", name)
		}
		return n.tenant.change(ctx, store.Batch{Delete: []string{entry.Key}}, Event{Kind: eventScheduleRemoved, Subject: name})
	})
}

// Schedules returns the schedules that [Tenant.SetSchedule] has set, by name.
func (t *Tenant) Schedules(ctx context.Context) (map[string]Schedule, error) {
	return inTenant(ctx, t, func(n *Node) (map[string]Schedule, error) {
		schedules := map[string]Schedule{}
		for entry, err := range store.All(ctx, n.shared, tenantSchedulePrefix) {
			if err != nil {
				return nil, err
			}
			name, s, err := decodeSchedule(entry)
			if err != nil {
				return nil, err
			}
			schedules[name] = s
		}
		return schedules, nil
	})
}

// A scheduleRecord is a stored schedule. Its arguments are bytes, so that encoding changes none of them.
type scheduleRecord struct {
	Schedule
	Arguments []byte `json:"arguments,omitempty"`
}

func newScheduleRecord(s Schedule) scheduleRecord {
	return scheduleRecord{Schedule: s, Arguments: s.Arguments}
}

func decodeSchedule(entry store.Entry) (name string, s Schedule, err error) {
	var record scheduleRecord
	err = decodeStored(entry, &record)
	record.Schedule.Arguments = record.Arguments
	return strings.TrimPrefix(entry.Key, tenantSchedulePrefix), record.Schedule, err
}

func (l *loadedTenant) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case l.configuring <- struct{}{}:
		return func() { <-l.configuring }, nil
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.NotRun)
	}
}

// configure writes a change to the description, and applies it here before it returns.
func (l *loadedTenant) configure(ctx context.Context, batch store.Batch) error {
	_, err := l.node.shared.Apply(ctx, batch)
	if err == nil {
		return l.sync(ctx)
	}
	l.markStale() // The write may have happened.
	return err
}

// change is configure for a change of the program's, which the tenant's journal records.
func (l *loadedTenant) change(ctx context.Context, batch store.Batch, event Event) error {
	err := l.configure(ctx, batch)
	if err == nil {
		event.Caller = tool.Program
		l.node.recordEvent(event)
	}
	return err
}

func (l *loadedTenant) markStale() {
	select {
	case l.stale <- struct{}{}:
	default:
	}
}

// catchUp applies what another replica has just written, of which the watch may not have told yet.
func (l *loadedTenant) catchUp(ctx context.Context) {
	if _, hasReplicas := l.node.shared.(store.Shared); hasReplicas {
		ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		_ = l.syncOnce(ctx) // What is in force stays so.
	}
}

// sync applies the stored description. If it fails, it is tried again in the background.
func (l *loadedTenant) sync(ctx context.Context) error {
	err := l.syncOnce(ctx)
	if err != nil {
		time.AfterFunc(tenantRetry, l.markStale)
	}
	return err
}

// syncOnce applies the keys that have changed, and waits for no plugin. A tenant that has been
// erased or suspended is stopped.
func (l *loadedTenant) syncOnce(ctx context.Context) error {
	unlock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	entries, err := l.node.shared.Scan(ctx, tenantConfigPrefix, "", 0)
	if err != nil {
		return err
	}
	// This comes second, so that the entries are not those of a later tenant with the same name.
	record, err := l.host.shared.Get(ctx, tenantPrefix+l.name)
	if err != nil {
		return err
	}
	if record.Version != l.record.version {
		l.abort()
		return l.record.fencedError(record)
	}

	var errs []error
	present := make(map[string]bool, len(entries))
	for _, entry := range entries {
		present[entry.Key] = true
		if l.applied[entry.Key] == entry.Version {
			continue
		}
		if err := l.applyLocked(entry); err != nil {
			errs = append(errs, err)
			continue
		}
		l.applied[entry.Key] = entry.Version
	}
	for key := range l.applied {
		if !present[key] {
			delete(l.applied, key)
			l.withdrawLocked(ctx, key)
		}
	}
	return errors.Join(errs...)
}

// applyLocked puts one key in force. A plugin or a schedule that is damaged fails alone. Damaged
// options or rules are an error, since without them the tenant might be allowed too much.
func (l *loadedTenant) applyLocked(entry store.Entry) error {
	n := l.node
	switch {
	case entry.Key == tenantOptionsKey:
		var options TenantOptions
		if err := decodeStored(entry, &options); err != nil {
			return err
		}
		l.options.Store(&options)
		n.dispatch.SetShare(options.Share)
		return l.applyLimits(options)
	case entry.Key == tenantAccessKey:
		var rules []Rule
		if err := decodeStored(entry, &rules); err != nil {
			return err
		}
		return n.SetAccess(rules)
	case entry.Key == tenantErasedKey:
		for _, source := range n.dispatch.Sources() {
			n.clearLocalPluginCaches(source.Name)
		}
	case strings.HasPrefix(entry.Key, tenantPluginPrefix):
		return l.applyPluginLocked(entry)
	case strings.HasPrefix(entry.Key, tenantSchedulePrefix):
		name, s, err := decodeSchedule(entry)
		if err == nil {
			err = n.SetSchedule(name, s)
		}
		if err != nil && !l.isLeaving() {
			n.log.Warn("a stored schedule cannot be used", "schedule", name, "error", err)
		}
	}
	return nil
}

// withdrawLocked undoes a key that has been deleted.
func (l *loadedTenant) withdrawLocked(ctx context.Context, key string) {
	if name, isPlugin := strings.CutPrefix(key, tenantPluginPrefix); isPlugin {
		l.node.withdrawSource(name)
	}
	if name, isSchedule := strings.CutPrefix(key, tenantSchedulePrefix); isSchedule {
		_ = l.node.RemoveSchedule(ctx, name) // It stops even if the wait is cut short.
	}
}
