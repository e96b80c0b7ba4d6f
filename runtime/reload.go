package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/runtime/internal/schedule"
	"github.com/meshlite/meshlite/tool"
)

// reloadState is what one reload leaves for the next.
type reloadState struct {
	// requested numbers the calls of Reload.
	requested atomic.Uint64

	// mu makes reloads take effect one at a time. It is not held while a source starts.
	mu      sync.Mutex
	applied uint64                  // The number of the latest reload that took effect.
	sources map[string]specSnapshot // The sources of its configuration, by name.

	schedules map[string]schedule.Spec // The schedules of that configuration, by name.
	access    accessSnapshot
}

// A specSnapshot is a source's description as it was at one reload, to compare at the next.
type specSnapshot struct {
	spec sourceSpec
	// encoded is a deep copy of the spec, since the program may edit its maps and slices in place.
	encoded string
}

func snapshotSources(cfg Config) map[string]specSnapshot {
	snapshots := map[string]specSnapshot{}
	for _, source := range cfg.Sources() {
		encoded, _ := json.Marshal(source.spec) // Strings and numbers always encode.
		snapshots[source.Name] = specSnapshot{spec: source.spec, encoded: string(encoded)}
	}
	return snapshots
}

// equal compares the specs too, because some of their fields have no JSON form.
func (s specSnapshot) equal(other specSnapshot) bool {
	return s.encoded == other.encoded && reflect.DeepEqual(s.spec, other.spec)
}

// Changes are what a reload did, by source name.
type Changes struct {
	Added   []string `json:"added,omitempty"`
	Changed []string `json:"changed,omitempty"`
	Removed []string `json:"removed,omitempty"`
	// Schedules names the schedules that were added, changed or removed.
	Schedules []string `json:"schedules,omitempty"`
	// NeedRestart names the keys that differ, but are read only when a node starts.
	NeedRestart []string `json:"needRestart,omitempty"`
}

// Reload brings the node in line with cfg, touching only the sources that differ from the
// last configuration. A changed source takes over when its first start has ended, well or badly;
// ctx bounds only the wait for that. Rules, tokens and the withdrawal of a plugin's grants wait for
// no source, and a running call fails only if it needs what was withdrawn. Sources and schedules added
// by other methods stay, and the fields that only Go can set keep the values that New got.
// If cfg is wrong, nothing changes.
func (n *Node) Reload(ctx context.Context, cfg Config) (Changes, error) {
	if err := cfg.Check(); err != nil {
		n.RecordFailedReload(err)
		return Changes{}, fmt.Errorf("configuration: %w", err)
	}
	changes := Changes{NeedRestart: keysThatNeedRestart(n.cfg, cfg)}
	number := n.reload.requested.Add(1)
	done := make(chan error, 1)
	go func() {
		var replacements sync.WaitGroup
		err := n.applyConfig(number, cfg, &changes, &replacements)
		replacements.Wait()
		done <- err
	}()
	select {
	case err := <-done:
		return changes, err
	case <-ctx.Done():
		return Changes{}, tool.Interrupted(ctx, tool.Unknown)
	}
}

// applyConfig carries out the reload with the given number, and notes in changes what it did.
// It adds to replacements the wait for each changed source to take over.
func (n *Node) applyConfig(number uint64, cfg Config, changes *Changes, replacements *sync.WaitGroup) error {
	n.reload.mu.Lock()
	defer n.reload.mu.Unlock()
	if number < n.reload.applied {
		// A later reload got the lock first, and must not be undone.
		return nil
	}
	n.reload.applied = number

	// The pinned tools go ahead of the rules, whose change tells the clients to list again.
	n.search.pinned.Store(&cfg.Pinned)
	accessErr := n.SetAccess(cfg.Access)
	n.reloadMesh(cfg.Mesh)
	frontErr := n.reloadFront(cfg)
	sourcesErr := n.reloadSourcesLocked(cfg, changes, replacements)
	schedulesErr := n.reloadSchedulesLocked(cfg, changes)
	err := errors.Join(accessErr, frontErr, schedulesErr, sourcesErr)
	n.recordReloadLocked(cfg, changes, err)
	return err
}

// recordReloadLocked tells the journal what a reload has done. It needs n.reload.mu.
func (n *Node) recordReloadLocked(cfg Config, changes *Changes, err error) {
	before := n.reload.access
	after := snapshotAccess(cfg)
	n.reload.access = after
	var keys []string
	for key, encoded := range sorted(after.keys) {
		if encoded != before.keys[key] {
			keys = append(keys, key)
		}
	}
	detail := describeParts(
		"keys", strings.Join(keys, " "),
		"added", strings.Join(changes.Added, " "),
		"changed", strings.Join(changes.Changed, " "),
		"removed", strings.Join(changes.Removed, " "),
		"schedules", strings.Join(changes.Schedules, " "),
	)
	n.recordEvent(Event{Kind: eventConfigReloaded, Caller: tool.Program, Detail: detail})
	n.recordTokenChanges(before.tokens, after.tokens)
	if err != nil {
		n.RecordFailedReload(err)
	}
}

// RecordFailedReload adds the event "config.failed" to the journal. [Node.Reload] does that for its own
// errors, so this is for a configuration that never reached it, such as a file that does not parse.
func (n *Node) RecordFailedReload(err error) {
	n.recordEvent(Event{Kind: eventConfigFailed, Caller: tool.Program, Detail: describeFailure(err)})
}

// An accessSnapshot is the part of a configuration that says who may do what, as it was at one reload.
type accessSnapshot struct {
	keys   map[string]string // the JSON of each
	tokens map[string]TokenHash
}

func snapshotAccess(cfg Config) accessSnapshot {
	snapshot := accessSnapshot{keys: map[string]string{}, tokens: maps.Clone(cfg.Auth.Tokens)}
	values := map[string]any{
		"access": cfg.Access, "auth": cfg.Auth, "mesh.export": cfg.Mesh.Export, "mesh.relay": cfg.Mesh.Relay, "mesh.trust": cfg.Mesh.Trust,
	}
	for key, value := range values {
		encoded, _ := json.Marshal(value) // Strings and numbers always encode.
		snapshot.keys[key] = string(encoded)
	}
	return snapshot
}

// reloadSourcesLocked waits for no source. It needs n.reload.mu.
func (n *Node) reloadSourcesLocked(cfg Config, changes *Changes, replacements *sync.WaitGroup) error {
	before := n.reload.sources
	after := snapshotSources(cfg)
	n.reload.sources = after

	for name := range sorted(before) {
		if _, stays := after[name]; !stays {
			changes.Removed = append(changes.Removed, name)
			n.withdrawSource(name)
		}
	}

	var errs []error
	for name, source := range sorted(after) {
		switch old, known := before[name]; {
		case !known:
			changes.Added = append(changes.Added, name)
		case source.equal(old):
			continue
		default:
			changes.Changed = append(changes.Changed, name)
		}
		pending, err := n.beginSource(source.spec.newSource(n, name))
		if err != nil {
			errs = append(errs, err)
		} else if pending.Replaces {
			n.commitTo(pending)
			replacements.Go(func() {
				// It takes over even if it failed: the old one may hold what it needs, such as a port.
				_ = pending.Await(n.ctx)
				n.replaceSource(pending)
			})
		}
	}
	return errors.Join(errs...)
}

// keysThatNeedRestart returns the keys that differ, of those that only New reads.
func keysThatNeedRestart(old, cfg Config) []string {
	differs := map[string]bool{
		"name":                old.Name != cfg.Name,
		"dataDir":             old.DataDir != cfg.DataDir,
		"limits":              old.Limits != cfg.Limits,
		"nameLimit":           old.NameLimit != cfg.NameLimit,
		"js.engine":           old.JS.Engine != cfg.JS.Engine,
		"journal":             old.Journal != cfg.Journal,
		"store":               storeDiffers(old.Store, cfg.Store),
		"mesh.listen":         old.Mesh.Listen != cfg.Mesh.Listen,
		"mesh.resumeWindow":   old.Mesh.ResumeWindow != cfg.Mesh.ResumeWindow,
		"mesh.silenceTimeout": old.Mesh.SilenceTimeout != cfg.Mesh.SilenceTimeout,
		"mesh.keptReplies":    old.Mesh.KeptReplies != cfg.Mesh.KeptReplies,
		"mesh.catalogueLimit": old.Mesh.CatalogueLimit != cfg.Mesh.CatalogueLimit,
		"mesh.advertise":      old.Mesh.Advertise != cfg.Mesh.Advertise,
	}
	var keys []string
	for key, changed := range sorted(differs) {
		if changed {
			keys = append(keys, key)
		}
	}
	return keys
}
