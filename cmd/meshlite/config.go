package main

import (
	"os"
	"path/filepath"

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

func (a *app) printWarnings(cfg runtime.ConfigFile) {
	for _, warning := range cfg.Warnings {
		a.warnf("%s", warning)
	}
}
