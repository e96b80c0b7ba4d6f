package runtime

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/state"
	"github.com/meshlite/meshlite/tool"
)

// A StateKey names one of the spaces that a plugin's keyed tools use. It is "key:" and the value
// of a key argument, or "caller:" and an identity. The latter also covers the spaces of the
// callers behind that identity, such as a peer's.
type StateKey string

// ArgumentKey names the state that a tool keyed by an argument has for this value of it.
func ArgumentKey(value string) StateKey { return StateKey(toolmarks.ArgumentPrefix + value) }

// CallerKey names the state that a tool keyed by its caller has for this identity.
func CallerKey(identity tool.Identity) StateKey {
	return StateKey(toolmarks.CallerPrefix + string(identity))
}

func (k StateKey) check() error {
	for _, prefix := range []string{toolmarks.ArgumentPrefix, toolmarks.CallerPrefix} {
		if rest, found := strings.CutPrefix(string(k), prefix); found && rest != "" {
			return nil
		}
	}
	return tool.Errorf(tool.Invalid, tool.NotRun, `the state key %.100q must be "key:VALUE" or "caller:IDENTITY"`, k)
}

// originPrefix starts the keys of the callers behind an identity. See [tool.Caller.Owner].
func (k StateKey) originPrefix() (prefix string, isCaller bool) {
	return string(k) + "\x00", strings.HasPrefix(string(k), toolmarks.CallerPrefix)
}

// ExportPluginState writes the state kept under a plugin's name, whether or not the plugin
// is there, as lines of {"key":…,"value":…}. The plugin's one space comes first, in key order.
// Each keyed space follows likewise, with its [StateKey] as "space" in every line. A member that
// is not UTF-8 is written as "spaceBase64", "keyBase64" or "valueBase64".
//
// Each space is exported as it was at one moment, so the calls that use it may wait for that.
func (n *Node) ExportPluginState(ctx context.Context, name string, w io.Writer) error {
	if err := tool.CheckName(name); err != nil {
		return err
	}
	return exportState(w, func(visit state.Visitor) error {
		if err := n.state.Scan(ctx, name, "", visit); err != nil {
			return err
		}
		return n.state.ScanKeyed(ctx, name, "", visit)
	})
}

// ExportPluginKey is [Node.ExportPluginState] for the state of one key.
func (n *Node) ExportPluginKey(ctx context.Context, name string, key StateKey, w io.Writer) error {
	if err := cmp.Or(tool.CheckName(name), key.check()); err != nil {
		return err
	}
	return exportState(w, func(visit state.Visitor) error {
		err := n.state.Scan(ctx, name, string(key), visit)
		if prefix, isCaller := key.originPrefix(); err == nil && isCaller {
			return n.state.ScanKeyed(ctx, name, prefix, visit)
		}
		return err
	})
}

// exportState writes a line for each entry that scan visits.
func exportState(w io.Writer, scan func(state.Visitor) error) error {
	buffered := bufio.NewWriter(w)
	scanErr := scan(func(space, key string, value []byte) error {
		return writeStateEntry(buffered, space, key, value)
	})
	flushErr := buffered.Flush()
	return cmp.Or(scanErr, flushErr)
}

// writeStateEntry writes one line of [Node.ExportPluginState].
func writeStateEntry(w io.Writer, space, key string, value []byte) error {
	var entry struct {
		Space       *string `json:"space,omitempty"`
		SpaceBase64 []byte  `json:"spaceBase64,omitempty"`
		Key         *string `json:"key,omitempty"`
		KeyBase64   []byte  `json:"keyBase64,omitempty"`
		Value       *string `json:"value,omitempty"`
		ValueBase64 []byte  `json:"valueBase64,omitempty"`
	}
	if space != "" {
		entry.Space, entry.SpaceBase64 = textOrBytes([]byte(space))
	}
	entry.Key, entry.KeyBase64 = textOrBytes([]byte(key))
	entry.Value, entry.ValueBase64 = textOrBytes(value)
	line, err := rawjson.Marshal(entry)
	if err != nil {
		return err
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// textOrBytes returns data as text if it is UTF-8, and otherwise as bytes.
func textOrBytes(data []byte) (*string, []byte) {
	if utf8.Valid(data) {
		return new(string(data)), nil
	}
	return nil, data
}

// ErasePluginState deletes the state kept under a plugin's name, that of its keys included, and
// its cache. Removing or replacing a plugin does not.
func (n *Node) ErasePluginState(ctx context.Context, name string) error {
	if err := tool.CheckName(name); err != nil {
		return err
	}
	defer n.clearPluginCaches(ctx, name)
	if err := n.state.Erase(ctx, name, ""); err != nil {
		return err
	}
	return n.state.EraseKeyed(ctx, name, "")
}

// ErasePluginKey deletes the state of one of a plugin's keys. It empties all of the plugin's cache.
func (n *Node) ErasePluginKey(ctx context.Context, name string, key StateKey) error {
	if err := cmp.Or(tool.CheckName(name), key.check()); err != nil {
		return err
	}
	defer n.clearPluginCaches(ctx, name)
	err := n.state.Erase(ctx, name, string(key))
	if prefix, isCaller := key.originPrefix(); err == nil && isCaller {
		return n.state.EraseKeyed(ctx, name, prefix)
	}
	return err
}

// clearPluginCaches empties a plugin's cache here and on the linked replicas, since the cache of
// a key is on its home.
func (n *Node) clearPluginCaches(ctx context.Context, name string) {
	n.clearLocalPluginCaches(name)
	var err error
	if n.tenant != nil {
		err = n.tenant.clearCaches(ctx)
	} else {
		err = n.mesh.ClearCaches(ctx, name)
	}
	if err != nil {
		n.log.Warn("a replica may still have a plugin's erased state in its cache", "plugin", name, "error", err)
	}
}

// clearLocalPluginCaches empties the cache of each version of a plugin.
func (n *Node) clearLocalPluginCaches(name string) {
	for _, version := range n.dispatch.Versions(name) {
		if plugin, ok := version.Source.(*pluginSource); ok {
			plugin.ClearCache()
		}
	}
}

// pluginState returns a plugin's state, which outlives the plugin.
func (n *Node) pluginState(name string) plugins.KeyedState { return pluginSpace{n.state, name} }

// pluginSpace adapts one plugin's part of [state.Spaces] to [plugins.KeyedState].
type pluginSpace struct {
	spaces *state.Spaces
	plugin string
}

func (s pluginSpace) Begin(ctx context.Context) (plugins.Transaction, error) {
	return s.BeginKey(ctx, "")
}

func (s pluginSpace) BeginKey(ctx context.Context, key string) (plugins.Transaction, error) {
	tx, err := s.spaces.Begin(ctx, s.plugin, key)
	if err != nil {
		return nil, err
	}
	return tx, nil
}
