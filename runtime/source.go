package runtime

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/meshlite/meshlite/internal/permanent"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/overrides"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/tool"
)

// startSources starts the configured sources. They claim their names in alphabetical order.
func (n *Node) startSources() error {
	n.funcs.sources = map[string]*funcSource{}
	n.reload.sources = snapshotSources(n.cfg)
	n.reload.access = snapshotAccess(n.cfg)
	n.onClose(func(context.Context) error {
		n.dispatch.Close()
		return nil
	})
	for name, source := range sorted(n.reload.sources) {
		if _, err := n.beginSource(source.spec.newSource(n, name)); err != nil {
			return err
		}
	}
	return nil
}

// AddSource adds a source of the program's own making, and waits until it is ready.
//
// As with the other Add methods, a source whose start fails stays, and is tried again with
// backoff. If the name is in use, the old source serves until the new one is ready and then
// finishes its calls; if the new one fails to start, it is dropped and the old one stays.
// If a source that was added later takes the name first, the error's code is [tool.Conflict].
func (n *Node) AddSource(ctx context.Context, name string, source tool.Source, settings tool.Settings) error {
	return n.addSource(ctx, dispatch.LocalSource{Name: name, Kind: "custom", Settings: settings, Source: source})
}

func (n *Node) addSource(ctx context.Context, local dispatch.LocalSource) error {
	if err := checkSource(local.Name, local.Settings); err != nil {
		return err
	}
	pending, err := n.beginSource(local)
	if err != nil {
		return err
	}
	if !pending.Replaces {
		err := pending.Await(ctx)
		if mark := permanent.MarkOf(err); mark != nil && mark.AwaitChange == nil {
			n.dropSource(pending) // It can never start.
		} else {
			n.recordInstall(local)
		}
		return err
	}
	settled := make(chan error, 1)
	// The replacement goes on if ctx ends. The source's startTimeout bounds it.
	go func() { settled <- n.replaceWhenReady(pending) }()
	select {
	case err := <-settled:
		return err
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.Unknown)
	}
}

// replaceWhenReady installs a replacement once it is ready, or drops it if its start fails.
func (n *Node) replaceWhenReady(pending *dispatch.PendingSource) error {
	if err := pending.Await(n.ctx); err != nil {
		n.dropSource(pending)
		return err
	}
	if replaced := n.replaceSource(pending); !replaced {
		return pending.SupersededError()
	}
	n.recordInstall(pending.Local())
	return nil
}

// recordInstall tells the journal that the program has added a source.
func (n *Node) recordInstall(local dispatch.LocalSource) {
	digest := ""
	if plugin := enabledPlugin(local); plugin != nil {
		digest = plugin.Digest()
	}
	n.recordEvent(Event{Kind: eventSourceInstalled, Subject: local.Name, Caller: tool.Program, Detail: describeParts("kind", local.Kind, "sha256", digest)})
}

// Remove withdraws a source, and waits until every version of it has stopped. Versions that were
// replaced earlier end at once, and the last one finishes its calls. A plugin loses its grants and
// its running tasks at once, and its state is kept. Given an address, Remove removes that one Go function.
func (n *Node) Remove(ctx context.Context, name string) error {
	if strings.Contains(name, "/") {
		return n.removeFunc(name)
	}
	if _, found := n.dispatch.Serving(name); found {
		n.recordEvent(Event{Kind: eventSourceRemoved, Subject: name, Caller: tool.Program})
	}
	return n.withdrawSource(name).Await(ctx)
}

// Restart stops every version of a source at once, failing their running calls, and waits until
// the source is ready again.
func (n *Node) Restart(ctx context.Context, name string) error {
	n.endVersionsForRestart(name)
	return n.dispatch.Restart(ctx, name)
}

// A misconfiguredSource shows in the node's status why its description was refused, and is not tried again.
type misconfiguredSource struct{ tool.Source }

func (s misconfiguredSource) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	return permanent.Error(s.Source.Run(ctx, publish), nil)
}

func checkSource(name string, settings tool.Settings) error {
	if err := tool.CheckName(name); err != nil {
		return err
	}
	if err := checkSettings(settings); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%s", err)
	}
	return nil
}

func checkSettings(s tool.Settings) error {
	if s.Timeout < 0 || s.StartTimeout < 0 || s.Concurrency < 0 {
		return errors.New("timeout, startTimeout and concurrency must not be negative")
	}
	if _, err := semver.NewVersion(s.Version); err != nil && s.Version != "" {
		return fmt.Errorf(`the version %q is not a semantic version, such as "1.2.0"`, s.Version)
	}
	modes := []tool.TaskMode{tool.TaskOptional, tool.TaskRequired, tool.TaskOptionalAfterInput, tool.TaskRequiredAfterInput}
	for pattern, mode := range sorted(s.Tasks) {
		if !slices.Contains(modes, mode) {
			return fmt.Errorf("the task mode of %q is %q, and must be one of %q", pattern, mode, modes)
		}
	}
	if s.MaxResult != 0 && s.MaxResult < results.MinSize {
		return fmt.Errorf("maxResult is %s, and must be at least %s", s.MaxResult, results.MinSize)
	}
	return overrides.Check(s.Overrides)
}

// sorted yields a map's entries in the order of their keys.
func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}
