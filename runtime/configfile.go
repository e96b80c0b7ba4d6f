package runtime

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/meshlite/meshlite/internal/clientfile"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A ConfigFile is what a configuration file holds: a [Config], and the settings that
// are for the program around the node, such as "meshlite serve".
type ConfigFile struct {
	Config

	// Listen is the host and port of the MCP endpoint. Empty means 127.0.0.1:7700.
	Listen string `json:"listen,omitempty"`

	// MonitorListen is a host and port for /healthz, /readyz, /metrics and /ui alone. Empty puts them on Listen.
	MonitorListen string `json:"monitorListen,omitempty"`

	// TLS makes both serve HTTPS. The zero value serves plain HTTP.
	TLS TLS `json:"tls,omitzero" config:"strict"`

	// Log says how the log is written.
	Log Log `json:"log,omitzero"`

	// Warnings are about what the reader ignored or guessed, each with its line and column.
	Warnings []string `json:"-"`
}

// TLS names the PEM files of a server's certificate.
type TLS struct {
	// Cert holds the certificate chain, and Key its private key.
	Cert string `json:"cert,omitempty" config:"path"`
	Key  string `json:"key,omitempty" config:"path"`
}

// Log says how a log is written.
type Log struct {
	// Format is "text", the default, or "json".
	Format string `json:"format,omitempty"`
	// Level is the least that is logged: "debug", "info", "warn" or "error". Empty means "info".
	Level string `json:"level,omitempty"`
}

// fileConfig adds the keys that only a file has.
type fileConfig struct {
	// Schema tells an editor where the JSON Schema of this file is.
	Schema string `json:"$schema"`

	fileSources

	// Inputs declares VS Code's ${input:ID} variables, of which only the defaults are used.
	Inputs json.RawMessage `json:"inputs"`

	ConfigFile
}

// ReadConfig reads a configuration file, or an MCP client's file of servers. lookupEnv,
// usually [os.LookupEnv], gives the variables that the file names; nil gives none. A source
// that names a missing one fails alone, as does a server whose entry is wrong in any way,
// and its Check method says why.
//
// DataDir defaults to .meshlite/NAME beside the file. Along with an error comes as much as
// could be read.
func ReadConfig(path string, lookupEnv func(name string) (string, bool)) (ConfigFile, error) {
	data, err := configfile.ReadBytes(path)
	if err != nil {
		return ConfigFile{Config: Config{DataDir: defaultDataDir(path)}}, err
	}
	return ParseConfig(path, data, lookupEnv)
}

// ParseConfig is [ReadConfig] for a file at path that has these bytes. It lets a program check
// a change before it writes it.
func ParseConfig(path string, data []byte, lookupEnv func(name string) (string, bool)) (ConfigFile, error) {
	if lookupEnv == nil {
		lookupEnv = func(string) (string, bool) { return "", false }
	}
	var read fileConfig
	project, _ := os.Getwd() // Without it, no project's servers are taken from Claude Code's file.
	file, err := clientfile.Parse(path, data, project)
	if err == nil {
		file.StartPathsAtProject()
		decodeErr := file.Decode(&read, lookupEnv)
		err = errors.Join(decodeErr, checkDuplicateSources(file.File))
		err = cmp.Or(err, checkEncryptionKeyIsGiven(file.File, read.Store))
		read.resolve(file.File)
	}
	cfg := read.ConfigFile
	if cfg.DataDir == "" {
		cfg.DataDir = defaultDataDir(path)
	}
	if err == nil {
		err = file.Locate(cfg.Check())
	}
	return cfg, err
}

func defaultDataDir(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	dir, name := filepath.Split(path)
	if stem := strings.Trim(strings.TrimSuffix(name, filepath.Ext(name)), "."); stem != "" {
		name = stem
	}
	return filepath.Join(dir, ".meshlite", name)
}

// checkDuplicateSources finds two sources of different kinds that have one name, and gives
// their lines. The decoder finds those of one kind.
func checkDuplicateSources(file *configfile.File) error {
	type declaration struct {
		kind string
		line int
	}
	declared := map[string]declaration{}
	for _, kind := range sourceKinds {
		for _, key := range kind.keys {
			for _, member := range file.Members(key) {
				name := configfile.Key(member)
				isComment := strings.HasPrefix(name, "//")
				if other, taken := declared[name]; taken && other.kind != kind.name && !isComment {
					return file.ProblemAt(member.Name, "duplicate source %q: the %s on line %d has the same name", name, other.kind, other.line)
				}
				declared[name] = declaration{kind: kind.name, line: file.ProblemAt(member.Name, "").Line}
			}
		}
	}
	return nil
}

// checkEncryptionKeyIsGiven refuses a key that is misplaced, or empty as from a variable that is.
// A new store would otherwise be written in plain text.
func checkEncryptionKeyIsGiven(file *configfile.File, cfg store.Config) error {
	for _, member := range file.Members() {
		if strings.TrimPrefix(configfile.Key(member), "store.") == "encryptionKey" {
			return file.ProblemAt(member.Name, `the encryption key goes inside "store", as in "store": {"encryptionKey": "${STORE_KEY}"}`)
		}
	}
	for _, member := range file.Members("store") {
		if configfile.Key(member) == "encryptionKey" && member.Value.Value.Kind() != 'n' && cfg.EncryptionKey == "" {
			return file.ProblemAt(member.Value, "store.encryptionKey is empty; to go without encryption, leave it out")
		}
	}
	return nil
}

// resolve fills in ConfigFile from the keys that only a file has.
func (c *fileConfig) resolve(file *configfile.File) {
	for _, kind := range sourceKinds {
		kind.resolve(&c.Config, &c.fileSources, file)
	}
	for _, warning := range file.Warnings {
		c.Warnings = append(c.Warnings, fmt.Sprint(warning))
	}
}

// fileServer adds the keys that other programs' files give a server.
type fileServer struct {
	Server

	// EnvFile is a file of NAME=VALUE lines, to which "env" adds.
	EnvFile string `json:"envFile" config:"path"`

	// Enabled false is the same as "disabled".
	Enabled *bool `json:"enabled"`

	// Description is for whoever reads the file.
	Description string `json:"description"`

	// Err is where the decoder leaves an error that disables this server alone, such as a missing variable.
	Err error `json:"-"`
}

// resolve returns the server that the entry means, with its paths relative to the file.
func (s fileServer) resolve(file *configfile.File) Server {
	server := s.Server
	server.readErr = s.Err
	if s.Enabled != nil && !*s.Enabled {
		server.Disabled = true
	}
	if err := checkSettings(server.Settings); err != nil {
		// Wrong settings would fail the whole configuration.
		server.readErr = cmp.Or(server.readErr, err)
		server.Settings = tool.Settings{Disabled: server.Disabled}
	}
	server.Command = strings.TrimSpace(server.Command)
	server.URL = strings.TrimSpace(server.URL)
	if s.EnvFile != "" {
		if env, err := configfile.ReadEnv(s.EnvFile); err == nil {
			maps.Copy(env, server.Env)
			server.Env = env
		} else if server.readErr == nil {
			server.readErr = fmt.Errorf("envFile: %w", err)
		}
	}
	if server.Command != "" || server.HeadersHelper != "" {
		server.Cwd = cmp.Or(server.Cwd, file.Workspace())
	}
	if server.Command == "" {
		return server
	}
	words := splitCommandLine(server.Command)
	if len(server.Args) == 0 && len(words) > 1 && !isFile(file.Path(server.Command)) {
		server.Command = words[0]
		server.Args = words[1:]
	}
	// Other programs look for a relative command in the child's folder, so that is the second choice.
	if beside := file.Path(server.Command); strings.ContainsAny(server.Command, `/\`) && isFile(beside) {
		server.Command = beside
	}
	return server
}

var commandWord = regexp.MustCompile(`"([^"]*)"|'([^']*)'|(\S+)`)

// splitCommandLine splits a command that has its arguments in it, as Cursor allows. It leaves
// whole what may be a path with spaces.
func splitCommandLine(command string) []string {
	var words []string
	for _, match := range commandWord.FindAllStringSubmatch(command, -1) {
		words = append(words, match[1]+match[2]+match[3])
	}
	if len(words) > 0 && filepath.Base(words[0]) != words[0] && !isFile(words[0]) {
		return nil
	}
	return words
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// filePlugin is a plugin as a file has it.
type filePlugin struct {
	Plugin

	// Err is where the decoder leaves an error that disables this plugin alone, such as a missing variable.
	Err error `json:"-"`
}

// resolve makes the folders that the plugin is granted start at the file's.
func (p filePlugin) resolve(file *configfile.File) Plugin {
	p.readErr = p.Err
	for guest, host := range p.Allow.Paths {
		mode := ""
		if strings.HasPrefix(host, "ro:") || strings.HasPrefix(host, "rw:") {
			mode = host[:3]
			host = host[3:]
		}
		p.Allow.Paths[guest] = mode + file.Path(host)
	}
	return p.Plugin
}
