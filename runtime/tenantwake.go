package runtime

// A tenant that is not in memory may still have work to come: a tick, a run that sleeps, a task that
// expires. Two kinds of empty key say who must load it, and when.
//
//	tenantbusy/INCARNATION/NAME  is written with each batch that may leave such work
//	tenantdue/TIME/NAME          is when the next of it is due
//
// When an incarnation unloads a tenant it settles it: it finds the next time in the tenant's keys, and
// trades the first mark for the second. If it dies first, its successor or a replica does that.
// Whoever finds a tenant due loads it, and trades the second mark for the first.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/runtime/internal/runs"
	"github.com/meshlite/meshlite/runtime/internal/schedule"
	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	tenantBusyPrefix = "tenantbusy/"
	tenantDuePrefix  = "tenantdue/"

	// maxWakeWait bounds the wait for the next mark, since a timer does not follow a clock that is set.
	maxWakeWait = 30 * time.Second
	// parallelWakes lets the writes of many tenants share their syncs.
	parallelWakes = 16
	// ownSweepInterval is how often the journals of tenants that a replica has erased are looked for.
	ownSweepInterval = time.Hour
)

func tenantBusyKey(incarnation, name string) string {
	return tenantBusyPrefix + incarnation + "/" + name
}

func tenantDueKey(due time.Time, name string) string {
	return fmt.Sprintf("%s%016x/%s", tenantDuePrefix, due.UnixMilli(), name)
}

// splitMark returns the two parts of a mark's key that follow its prefix.
func splitMark(key string) (incarnationOrTime, name string) {
	_, rest, _ := strings.Cut(key, "/")
	incarnationOrTime, name, _ = strings.Cut(rest, "/")
	return incarnationOrTime, name
}

// wakeTenants loads the tenants that are due, and settles those that nobody has, until ctx ends.
func (n *Node) wakeTenants(ctx context.Context) {
	dueChanged := n.shared.Watch(ctx, tenantDuePrefix)
	var replicasChanged <-chan struct{}
	if _, hasReplicas := n.shared.(store.Shared); hasReplicas {
		replicasChanged = n.shared.Watch(ctx, keyspace.ReplicaPrefix)
	}
	sweepOwn := time.After(tenantIdleTime)
	mustSettle := true
	failing := false // An outage is logged once.
	for {
		var settleErr error
		if mustSettle {
			settleErr = n.settleAbandoned(ctx)
			mustSettle = settleErr != nil
		}
		wait, err := n.wakeDue(ctx)
		err = errors.Join(settleErr, err)
		if err != nil {
			wait = min(wait, tenantRetry)
		}
		if err != nil && !failing && ctx.Err() == nil && !n.tenants.isClosed() {
			n.log.Warn("tenants that have work to do could not be loaded, and will be tried again", "error", err)
		}
		failing = err != nil

		select {
		case <-dueChanged:
		case <-time.After(wait):
		case <-replicasChanged:
			mustSettle = true
		case <-n.tenants.wake:
			mustSettle = true
		case <-sweepOwn:
			mustSettle = true
			_ = n.deleteErasedJournals(ctx) // The next sweep deletes what this one could not.
			sweepOwn = time.After(ownSweepInterval)
		case <-ctx.Done():
			return
		}
	}
}

// settleAbandoned settles the tenants of the incarnations that have ended, and those that this one
// has marked and does not have in memory.
func (n *Node) settleAbandoned(ctx context.Context) error {
	var settling errgroup.Group
	settling.SetLimit(parallelWakes)
	alive := map[string]bool{}
	for mark, err := range store.All(ctx, n.shared, tenantBusyPrefix) {
		incarnation, name := splitMark(mark.Key)
		if _, known := alive[incarnation]; err == nil && !known {
			alive[incarnation], err = n.alive(ctx, incarnation)
		}
		if err != nil {
			return errors.Join(err, settling.Wait())
		}
		if !alive[incarnation] || incarnation == n.incarnation && !n.tenants.has(name) {
			settling.Go(func() error { return n.settleTenant(ctx, incarnation, name) })
		}
	}
	return settling.Wait()
}

// has reports whether a tenant is in memory, and is to stay there.
func (s *tenantSet) has(name string) bool {
	l := s.find(name)
	return l != nil && !l.isLeaving()
}

// settleTenant trades an incarnation's busy mark, if there is one, for the time when the tenant is next due.
func (n *Node) settleTenant(ctx context.Context, incarnation, name string) error {
	mark, err := n.shared.Get(ctx, tenantBusyKey(incarnation, name))
	if err != nil || mark.Version == 0 {
		return err
	}
	record, err := n.readTenant(ctx, name)
	due := tasks.Never
	switch {
	case err != nil:
	case record.Erasing:
		due = time.Now()
	case record.Importer == n.incarnation:
		return nil // The mark stays, in case this incarnation dies.
	case record.Importer == incarnation:
		if err := n.eraseImport(ctx, record); err != nil {
			return err
		}
		return n.settleTenant(ctx, incarnation, name)
	case record.exists() && !record.Suspended:
		due, err = n.tenantNextDue(ctx, record)
	}
	if err != nil {
		return err
	}
	batch := store.Batch{
		If:     []store.Condition{{Key: mark.Key, Version: mark.Version}, record.unchanged()},
		Delete: []string{mark.Key},
	}
	if due.Before(tasks.Never) {
		batch.Put = append(batch.Put, store.Put{Key: tenantDueKey(due, name)})
	}
	_, err = n.shared.Apply(ctx, batch)
	if tool.CodeOf(err) == tool.Conflict {
		n.tenants.lookAgain()
		return nil
	}
	return err
}

// tenantNextDue returns when a tenant next has work that no other replica is doing, or [tasks.Never].
func (n *Node) tenantNextDue(ctx context.Context, record tenantRecord) (time.Time, error) {
	own := substore.New(n.shared, substore.Config{Prefix: record.dataPrefix()})
	hasGarbage, err := runs.HasGarbage(ctx, own)
	if err != nil || hasGarbage {
		return time.Now(), err
	}
	entries, err := own.Scan(ctx, tenantConfigPrefix, "", 0)
	if err != nil {
		return time.Now(), err
	}
	next := tasks.Never
	enabled := map[string]bool{}
	for _, entry := range entries {
		if name, isPlugin := strings.CutPrefix(entry.Key, tenantPluginPrefix); isPlugin {
			var plugin pluginRecord
			enabled[name] = decodeStored(entry, &plugin) == nil && !plugin.Plugin.Disabled
		}
		if !strings.HasPrefix(entry.Key, tenantSchedulePrefix) {
			continue
		}
		name, s, decodeErr := decodeSchedule(entry)
		spec, compileErr := s.compile(name)
		if decodeErr != nil || compileErr != nil {
			continue // It does not fire.
		}
		tick, err := schedule.NextDue(ctx, own, name, spec.Timing)
		if err != nil {
			return time.Now(), err
		}
		if !tick.IsZero() && tick.Before(next) {
			next = tick
		}
	}

	isElsewhere := func(incarnation string) (bool, error) {
		if incarnation == n.incarnation {
			return false, nil
		}
		return n.alive(ctx, incarnation)
	}
	due, err := tasks.NextDue(ctx, own, isElsewhere, func(plugin string) bool { return enabled[plugin] })
	if due.Before(next) {
		next = due
	}
	return next, err
}

// wakeDue loads the tenants that are due, and returns how long it is until the next one is.
func (n *Node) wakeDue(ctx context.Context) (wait time.Duration, err error) {
	var waking errgroup.Group
	waking.SetLimit(parallelWakes)
	next := time.Now().Add(maxWakeWait)
	for mark, scanErr := range store.All(ctx, n.shared, tenantDuePrefix) {
		if scanErr != nil {
			err = scanErr
			break
		}
		hexTime, name := splitMark(mark.Key)
		milliseconds, _ := strconv.ParseInt(hexTime, 16, 64) // A damaged key is due, and is then removed.
		if due := time.UnixMilli(milliseconds); due.After(time.Now()) {
			next = due
			break
		}
		waking.Go(func() error { return n.wakeTenant(ctx, name, mark) })
	}
	wakeErr := waking.Wait()
	return min(time.Until(next), maxWakeWait), cmp.Or(err, wakeErr)
}

// wakeTenant loads a tenant, or finishes its erasure, and deletes the mark that said so.
func (n *Node) wakeTenant(ctx context.Context, name string, mark store.Entry) error {
	batch := store.Batch{If: []store.Condition{{Key: mark.Key, Version: mark.Version}}, Delete: []string{mark.Key}}
	record, err := n.readTenant(ctx, name)
	switch {
	case tool.CodeOf(err) == tool.Invalid:
		// No tenant can have that name.
	case err != nil:
		return err
	case record.Erasing:
		return n.deleteTenantUnlessDone(ctx, record)
	case record.exists() && !record.Suspended:
		l, err := n.useTenant(ctx, name)
		if err != nil {
			if now, readErr := n.readTenant(ctx, name); readErr == nil && now.version != record.version {
				return n.wakeTenant(ctx, name, mark) // It was suspended or erased meanwhile, which is no fault.
			}
			return fmt.Errorf("tenant %q: %w", name, err)
		}
		defer l.release()
		batch.Put = append(batch.Put, store.Put{Key: tenantBusyKey(n.incarnation, name)})
	}
	_, err = n.shared.Apply(ctx, batch)
	if tool.CodeOf(err) == tool.Conflict {
		return nil // A replica has loaded it too.
	}
	return err
}

// dueMarksOf returns the keys of a tenant's due marks.
func (n *Node) dueMarksOf(ctx context.Context, name string) (keys []string, err error) {
	for mark, err := range store.All(ctx, n.shared, tenantDuePrefix) {
		if err != nil {
			return nil, err
		}
		if _, marked := splitMark(mark.Key); marked == name {
			keys = append(keys, mark.Key)
		}
	}
	return keys, nil
}

// deleteErasedJournals deletes what the node's own file has of tenants that no longer exist.
func (n *Node) deleteErasedJournals(ctx context.Context) error {
	for after := ""; ; {
		first, err := n.local.Scan(ctx, tenantOwnPrefix, after, 1)
		if err != nil || len(first) == 0 {
			return err
		}
		name, rest, _ := strings.Cut(strings.TrimPrefix(first[0].Key, tenantOwnPrefix), "/")
		id, _, _ := strings.Cut(rest, "/")
		found := tenantRecord{name: name, ID: id}
		record, err := n.readTenant(ctx, name)
		if err == nil && record.ID != id {
			err = substore.Clear(ctx, n.local, found.ownPrefix())
		}
		if err != nil {
			return err
		}
		after = max(first[0].Key, found.ownPrefix()+"\xff")
	}
}
