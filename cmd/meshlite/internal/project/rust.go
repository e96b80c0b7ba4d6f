package project

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

func (b build) rust(ctx context.Context) error {
	target, err := b.findRustTarget(ctx)
	if err != nil {
		return err
	}
	messages, err := b.run(ctx, "cargo", "build", "--release", "--target", target, "--message-format", "json-render-diagnostics")
	if err != nil {
		return err
	}
	built := lastModule(messages)
	if built == "" {
		return errors.New(`cargo built no module; Cargo.toml needs crate-type = ["cdylib"] under [lib]`)
	}
	module, err := os.ReadFile(built)
	if err != nil {
		return err
	}
	return os.WriteFile(b.out, module, 0o666)
}

// findRustTarget prefers WASI, where the standard library has clocks and files.
func (b build) findRustTarget(ctx context.Context) (string, error) {
	for _, target := range []string{"wasm32-wasip1", "wasm32-wasi", "wasm32-unknown-unknown"} {
		if exists(b.ask(ctx, "rustc", "--print", "target-libdir", "--target", target)) {
			return target, nil
		}
	}
	return "", errors.New(`found no rustc with a WebAssembly target; install Rust and run "rustup target add wasm32-wasip1"`)
}

// lastModule finds the project's own module in cargo's messages, where it follows its dependencies.
func lastModule(messages string) (path string) {
	for line := range strings.Lines(messages) {
		var artifact struct{ Filenames []string }
		_ = json.Unmarshal([]byte(line), &artifact) // other lines name no files
		for _, name := range artifact.Filenames {
			if filepath.Ext(name) == ".wasm" {
				path = name
			}
		}
	}
	return path
}
