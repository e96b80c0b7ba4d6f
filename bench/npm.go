package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// npmInstall installs packages, each as NAME@VERSION, in the user's cache folder unless they
// are there already, and returns their node_modules folder.
func (b *bench) npmInstall(packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	names := strings.Join(packages, " ")
	dir := filepath.Join(cache, "meshlite-bench", fmt.Sprintf("npm-%.6x", sha256.Sum256([]byte(names))))
	modules := filepath.Join(dir, "node_modules")
	if _, err := os.Stat(filepath.Join(dir, "package-lock.json")); err == nil { // npm writes it last
		return modules, nil
	}
	b.progress("installing %s in %s", names, dir)
	args := append([]string{"install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", dir}, packages...)
	if text, err := exec.CommandContext(b.ctx, "npm", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("install %s: %w\n%s", names, err, text)
	}
	return modules, nil
}
