package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/clientfile"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// sourceKinds is the one list of the kinds of source that a configuration can hold. Checking,
// reading a file, starting, reloading and the command line all go through it.
//
// A new kind needs a type that implements sourceSpec, a map of them in [Config] and in
// fileSources, and a row here.
var sourceKinds = []sourceKind{
	newSourceKind("server", clientfile.ListKeys,
		func(c *Config) *map[string]Server { return &c.Servers },
		func(f *fileSources) map[string]fileServer { return f.Servers }),
	newSourceKind("plugin", []string{"plugins"},
		func(c *Config) *map[string]Plugin { return &c.Plugins },
		func(f *fileSources) map[string]filePlugin { return f.Plugins }),
	newSourceKind("model", []string{"models"},
		func(c *Config) *map[string]Model { return &c.Models },
		func(f *fileSources) map[string]fileModel { return f.Models }),
}

// fileSources are the sources as a configuration file has them.
type fileSources struct {
	// Servers are existing MCP servers, by source name.
	Servers map[string]fileServer `json:"mcpServers" config:"isolated,alias=servers,alias=context_servers,alias=mcp_servers"`

	// Plugins are WASM plugins, by source name.
	Plugins map[string]filePlugin `json:"plugins"`

	// Models are language models, by source name.
	Models map[string]fileModel `json:"models"`
}

// A sourceSpec is the description of one source, such as a [Server] or a [Plugin].
type sourceSpec interface {
	// Check returns why the source could not start, as far as that shows without starting it.
	Check() error
	// warnings are for a spec that passes Check, but names something that this machine lacks.
	warnings() []string
	settings() tool.Settings
	// newSource starts nothing and cannot fail: whatever is wrong is the error of the source's Run.
	newSource(n *Node, name string) dispatch.LocalSource
}

func (s Server) settings() tool.Settings { return s.Settings }

func (s Server) newSource(n *Node, name string) dispatch.LocalSource {
	const configured = true
	return n.withMemory(n.newServer(name, s), s, configured)
}

func (s Server) warnings() []string {
	if s.Command == "" || s.Env["PATH"] != "" {
		return nil
	}
	if _, err := exec.LookPath(s.Command); err == nil || exists(filepath.Join(s.Cwd, s.Command)) {
		return nil
	}
	return []string{fmt.Sprintf("the command %q was not found", s.Command)}
}

func (p Plugin) settings() tool.Settings { return p.Settings }

func (p Plugin) newSource(n *Node, name string) dispatch.LocalSource { return n.newPlugin(name, p) }

func (p Plugin) warnings() []string {
	if p.Path == "" || strings.Contains(p.Path, "://") || exists(p.Path) {
		return nil
	}
	return []string{fmt.Sprintf("there is nothing at the path %q", p.Path)}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// A sourceKind reaches one of the maps of sources in a [Config], whatever its type.
type sourceKind struct {
	name string
	// keys has the map's key in a configuration file, and then its aliases.
	keys []string

	// list returns the map's entries by name.
	list func(c *Config) []ConfiguredSource
	// set replaces the map with a new one, which has those of the sources that are of this kind.
	set func(c *Config, sources []ConfiguredSource)
	// resolve fills the map from the entries of a file.
	resolve func(c *Config, entries *fileSources, file *configfile.File)
}

// A fileEntry is a source as a file has it, which resolves to its Spec.
type fileEntry[Spec sourceSpec] interface {
	resolve(file *configfile.File) Spec
}

func newSourceKind[Spec sourceSpec, Entry fileEntry[Spec]](
	name string, keys []string,
	inConfig func(*Config) *map[string]Spec,
	inFile func(*fileSources) map[string]Entry,
) sourceKind {
	kind := sourceKind{name: name, keys: keys}
	kind.list = func(c *Config) []ConfiguredSource {
		var sources []ConfiguredSource
		for sourceName, spec := range sorted(*inConfig(c)) {
			sources = append(sources, ConfiguredSource{
				Name:     sourceName,
				Kind:     name,
				Settings: spec.settings(),
				key:      keys[0] + "." + sourceName,
				spec:     spec,
			})
		}
		return sources
	}
	kind.set = func(c *Config, sources []ConfiguredSource) {
		specs := map[string]Spec{}
		for _, source := range sources {
			if spec, ok := source.spec.(Spec); ok {
				specs[source.Name] = spec
			}
		}
		*inConfig(c) = specs
	}
	kind.resolve = func(c *Config, entries *fileSources, file *configfile.File) {
		specs := map[string]Spec{}
		for sourceName, entry := range inFile(entries) {
			specs[sourceName] = entry.resolve(file)
		}
		if len(specs) > 0 {
			*inConfig(c) = specs
		}
	}
	return kind
}

// A ConfiguredSource is one of a [Config]'s sources, of any kind. [Config.Sources] makes them.
type ConfiguredSource struct {
	Name string
	// Kind is "server", "plugin" or "model". Later releases may add kinds.
	Kind     string
	Settings tool.Settings

	key  string // Where a file has it, such as "plugins.notes".
	spec sourceSpec
	// lentTo has the peers that could use any identity's own credentials, though no rule names them.
	lentTo []string
}

// Check returns why the source could not start, as far as that shows without starting it.
// The warnings are about risky settings, and about programs and files that this machine lacks.
// Those are not errors, since the configuration may be meant for another machine.
func (s ConfiguredSource) Check() (warnings []string, err error) {
	if err := s.spec.Check(); err != nil {
		return nil, err
	}
	warnings = s.spec.warnings()
	// A pattern with a wildcard never matches this header.
	if slices.ContainsFunc(s.Settings.ForwardHeaders, func(name string) bool { return strings.EqualFold(name, "Authorization") }) {
		warnings = append(warnings, `"forwardHeaders" names Authorization, which hands the source each caller's token for this node, `+
			`if the node needs one; for a server, use "credentials": "caller" instead`)
	}
	if len(s.lentTo) > 0 {
		warnings = append(warnings, fmt.Sprintf(`"mesh.export" covers it, so the peers %q of "mesh.trust" can use any identity's credentials; `+
			`deny it to them by an access rule, or allow it by one instead of exporting it`, s.lentTo))
	}
	return warnings, nil
}

// Sources lists the configuration's sources, by kind and then by name.
func (c Config) Sources() []ConfiguredSource {
	var sources []ConfiguredSource
	for _, kind := range sourceKinds {
		sources = append(sources, kind.list(&c)...)
	}
	for i, source := range sources {
		if server, ok := source.spec.(Server); ok && server.Credentials == callerCredentials {
			sources[i].lentTo = c.trustedByExport(source.Name)
		}
	}
	return sources
}

// SetSources replaces all the configuration's sources with some that [Config.Sources] gave.
// The maps that it had are not changed.
func (c *Config) SetSources(sources []ConfiguredSource) {
	for _, kind := range sourceKinds {
		kind.set(c, sources)
	}
}
