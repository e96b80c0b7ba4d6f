package project

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
)

// ModuleName is the file in a project that [Build] writes.
const ModuleName = "plugin.wasm"

// Build compiles a project's folder or a lone TypeScript file, and returns the path of its module.
// The compiler's messages go to diagnostics. The module is replaced in one step and only on
// success, so a node that watches it never reads half of one.
func Build(ctx context.Context, source string, bundler *plugins.Bundler, diagnostics io.Writer) (string, error) {
	language, dir, err := identify(source)
	if err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(dir, ".build-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	scratch, err = filepath.Abs(scratch)
	if err != nil {
		return "", err
	}
	b := build{dir: dir, out: filepath.Join(scratch, ModuleName), diagnostics: diagnostics}
	switch language {
	case Go:
		err = plugins.Build(ctx, dir, b.out)
	case Rust:
		err = b.compileRust(ctx)
	case C:
		err = b.compileC(ctx)
	case TypeScript:
		err = b.bundle(ctx, bundler, source)
	}
	if err != nil {
		return "", err
	}
	module := filepath.Join(dir, ModuleName)
	return module, os.Rename(b.out, module)
}

// identify returns the language of a folder or a file, and the folder that its module belongs in.
func identify(source string) (language Language, dir string, err error) {
	if info, err := os.Stat(source); err == nil && !info.IsDir() && js.IsSource(source) {
		return TypeScript, filepath.Dir(source), nil
	}
	language, err = languageOf(source)
	return language, source, err
}

func languageOf(dir string) (Language, error) {
	_, err := os.ReadDir(dir)
	switch {
	case err != nil:
		return "", err
	case exists(filepath.Join(dir, "Cargo.toml")):
		return Rust, nil
	case len(sourceFiles(dir, ".go")) > 0:
		return Go, nil
	case len(sourceFiles(dir, ".c")) > 0:
		return C, nil
	case js.IsSource(dir):
		return TypeScript, nil
	default:
		return "", fmt.Errorf("%s has no .go file, Cargo.toml or .c file, and no package.json or index.ts; "+
			"start a project with \"meshlite plugin new\"", dir)
	}
}

// sourceFiles returns the names of the files in dir that have an extension, but for hidden ones.
func sourceFiles(dir, extension string) (names []string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be read has none
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == extension && name[0] != '.' {
			names = append(names, name)
		}
	}
	return names
}

// A build compiles the project in dir. out is an absolute path, in a folder of its own.
type build struct {
	dir, out    string
	diagnostics io.Writer
}

// run runs a program in the project's folder, and returns its standard output.
func (b build) run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = b.dir
	cmd.Stderr = b.diagnostics
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("run %s: %w", program, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// query runs a program quietly, and returns its standard output, or "" if it fails.
func (b build) query(ctx context.Context, program string, args ...string) string {
	b.diagnostics = nil
	answer, _ := b.run(ctx, program, args...)
	return answer
}

// compileC compiles the project's .c files with the kit's. A project with no copy of the kit gets ours.
func (b build) compileC(ctx context.Context) error {
	clang, target, err := b.findClang(ctx)
	if err != nil {
		return err
	}
	kitPath, err := filepath.Abs(filepath.Join(b.dir, kitDir))
	if err == nil && !exists(kitPath) {
		kitPath, err = writeCKit(filepath.Dir(b.out))
	}
	if err != nil {
		return err
	}
	// With the stack first in memory, an overflow traps instead of overwriting data.
	args := []string{"--target=" + target, "-mexec-model=reactor", "-O2", "-Wall", "-I", kitPath, "-o", b.out,
		"-Wl,--stack-first,-z,stack-size=1048576,--strip-debug"}
	for _, name := range sourceFiles(b.dir, ".c") {
		args = append(args, "./"+name)
	}
	for _, name := range sourceFiles(kitPath, ".c") {
		args = append(args, filepath.Join(kitPath, name))
	}
	args = append(args, strings.Fields(os.Getenv("CFLAGS"))...)
	_, err = b.run(ctx, clang, args...)
	return err
}

func writeCKit(dir string) (kitPath string, err error) {
	source, err := kit(C)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, kitDir), source.write(dir)
}

// findClang returns a compiler, and the name that its C library has for WASI.
func (b build) findClang(ctx context.Context) (clang, target string, err error) {
	clang = "clang"
	if sdk := os.Getenv("WASI_SDK_PATH"); sdk != "" {
		clang = filepath.Join(sdk, "bin", clang)
	}
	for _, target := range []string{"wasm32-wasip1", "wasm32-wasi"} {
		if filepath.IsAbs(b.query(ctx, clang, "--target="+target, "-print-file-name=libc.a")) {
			return clang, target, nil
		}
	}
	return "", "", errors.New("found no clang with a C library for WASI; set WASI_SDK_PATH to a wasi-sdk, " +
		"or install clang, lld, wasi-libc and clang's wasm32 runtime")
}

func (b build) compileRust(ctx context.Context) error {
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
		if exists(b.query(ctx, "rustc", "--print", "target-libdir", "--target", target)) {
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
