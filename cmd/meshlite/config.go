package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/meshlite/meshlite/runtime"
)

const (
	defaultConfig = "meshlite.json"
	stateFolder   = ".meshlite"
)

// configPath returns the configuration file's path, or "" if there is no file to read.
func (a *app) configPath() string {
	if a.configFlag == "" && exists(defaultConfig) {
		return defaultConfig
	}
	return a.configFlag
}

// readConfig returns the configuration with the flags applied. Its DataDir is set even
// along with an error, so that a running node can be reached while its file is broken.
func (a *app) readConfig() (cfg runtime.ConfigFile, err error) {
	if path := a.configPath(); path != "" {
		cfg, err = runtime.ReadConfig(path, os.LookupEnv)
		disableOwnBridge(&cfg, path)
	} else {
		cfg.DataDir = filepath.Join(stateFolder, "meshlite")
	}
	if a.dataDirFlag != "" {
		cfg.DataDir = a.dataDirFlag
	}
	if absolute, err := filepath.Abs(cfg.DataDir); err == nil {
		cfg.DataDir = absolute
	}
	addHooks(&cfg.Config)
	return cfg, err
}

// disableOwnBridge allows for a client's file that is the node's configuration, and also
// tells the client to start a bridge to it: the node would offer its own tools without end.
func disableOwnBridge(cfg *runtime.ConfigFile, path string) {
	for name, server := range cfg.Servers {
		if sameFile(bridgedConfig(server), path) {
			server.Disabled = true
			cfg.Servers[name] = server
		}
	}
}

// bridgedConfig returns the configuration file of a server that is "meshlite serve --stdio", or else "".
func bridgedConfig(server runtime.Server) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	stdio, config := flags.Bool("stdio", false, ""), flags.StringP("config", "c", defaultConfig, "")
	if !strings.HasPrefix(filepath.Base(server.Command), "meshlite") || flags.Parse(server.Args) != nil || !*stdio {
		return ""
	}
	if filepath.IsAbs(*config) {
		return *config
	}
	return filepath.Join(server.Cwd, *config)
}

func (a *app) printWarnings(cfg runtime.ConfigFile) {
	for _, warning := range cfg.Warnings {
		a.warnf("%s", warning)
	}
}

// makeDataDir creates a data folder, and the state folder if that is where it lies.
func makeDataDir(dir string) error {
	if parent := filepath.Dir(dir); filepath.Base(parent) == stateFolder {
		if err := makeStateFolder(parent); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir, 0o700)
}

// makeStateFolder creates a folder that git ignores, since it holds keys and often lies in a project.
func makeStateFolder(dir string) error {
	if exists(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, ".gitignore"), []byte("*\n"), 0o600)
}

// withHome expands "~/", which no shell does for an editor's arguments.
func withHome(path string) string {
	rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if home, err := os.UserHomeDir(); ok && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
