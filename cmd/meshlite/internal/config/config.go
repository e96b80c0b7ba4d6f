// Package config finds the configuration file and the data folder that a command is to use,
// and adds to the file what the runtime leaves to its program. Start at [Flags.Read].
package config

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/paths"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/plugins/oci"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store/etcd"
)

const (
	// DefaultFile is read from the working folder, unless --config names another.
	DefaultFile = "meshlite.json"
	// StateFolder lies beside a configuration file, and holds its default data folder.
	StateFolder = ".meshlite"
)

// Flags are the values of --config and --data-dir. Each is "" if it was not given.
type Flags struct {
	File    string
	DataDir string
}

// Path returns the configuration file's path, or "" if there is no file to read.
func (f Flags) Path() string {
	if f.File == "" && paths.Exists(DefaultFile) {
		return DefaultFile
	}
	return f.File
}

// Read returns the configuration with the flags applied. Its DataDir is set even along with
// an error, so that a running node can be reached while its file is broken.
func (f Flags) Read() (cfg runtime.ConfigFile, err error) {
	if path := f.Path(); path != "" {
		cfg, err = runtime.ReadConfig(path, os.LookupEnv)
		disableOwnBridge(&cfg, path)
	} else {
		cfg.DataDir = filepath.Join(StateFolder, "meshlite")
	}
	if f.DataDir != "" {
		cfg.DataDir = f.DataDir
	}
	if absolute, err := filepath.Abs(cfg.DataDir); err == nil {
		cfg.DataDir = absolute
	}
	AddHooks(&cfg.Config)
	return cfg, err
}

// NamesNoNode reports whether there is no file, no flag and no data folder from an earlier
// node. Most often, the command was run in the wrong folder.
func (f Flags) NamesNoNode(cfg runtime.ConfigFile) bool {
	return f.Path() == "" && f.DataDir == "" && !paths.Exists(cfg.DataDir)
}

// AddHooks gives a node what the library leaves to its program: the environment's
// proxy, and the clients that are too large to link into every program.
func AddHooks(cfg *runtime.Config) {
	cfg.Proxy = http.ProxyFromEnvironment
	cfg.JS.Bundler = js.NewBundler
	cfg.Store.Driver = etcd.Driver()
	registries := &oci.Client{MaxSize: cfg.Limits.PluginModule, Credentials: oci.DockerCredentials, Logger: cfg.Logger}
	cfg.PullPlugin = registries.Pull
}

// MakeDataDir creates a data folder, and the state folder if that is where it lies.
func MakeDataDir(dir string) error {
	if parent := filepath.Dir(dir); filepath.Base(parent) == StateFolder {
		if err := MakeStateFolder(parent); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir, 0o700)
}

// MakeStateFolder creates a folder that git ignores, since it holds keys and often lies in a project.
func MakeStateFolder(dir string) error {
	if paths.Exists(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, ".gitignore"), []byte("*\n"), 0o600)
}
