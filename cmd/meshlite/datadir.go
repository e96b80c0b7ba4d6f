package main

import (
	"os"
	"path/filepath"

	"github.com/meshlite/meshlite/runtime"
)

// nodeless reports whether nothing names a node, and none has been here: most often, a
// command was run in the wrong folder.
func (a *app) nodeless(cfg runtime.ConfigFile) bool {
	return a.configPath() == "" && a.dataDirFlag == "" && !exists(cfg.DataDir)
}

// ensureDataDir is for a command whose effect must last, even in a folder with no node.
func (a *app) ensureDataDir() error {
	cfg, _ := a.readConfig() // it can fail only if there is a file
	if !a.nodeless(cfg) {
		return nil
	}
	a.warnf("this folder has no %s, so this is for a new node in %s", defaultConfig, cfg.DataDir)
	return makeDataDir(cfg.DataDir)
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
