package plugins

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/meshlite/meshlite/plugins/internal/diskcache"
	"github.com/meshlite/meshlite/plugins/internal/jsproject"
	"github.com/meshlite/meshlite/tool"
)

const (
	ociScheme  = "oci://"
	moduleFile = "module.wasm"

	// coreModuleHeader is the magic number and version that a core WASM module starts with.
	coreModuleHeader = "\x00asm\x01\x00\x00\x00"
)

// A module is a checked WASM binary. It lives in the disk cache rather than in memory,
// and so can be compiled again after its original file has changed.
type module struct {
	digest string
	size   tool.Size
	files  *diskcache.Entry
	group  *Group // of the plugin that loaded it, or nil
	// fetch, unless it is nil, gives the module again if the cached copy is lost.
	fetch func(context.Context) ([]byte, error)
	// newCodeEntry names the disk cache's entry for its code, if no other module had filled that before.
	newCodeEntry atomic.Pointer[string]
}

// loadModule returns the plugin's module as it is now. The caller releases its files.
func (p *Plugin) loadModule(ctx context.Context) (*module, error) {
	if p.spec.Fetch != nil {
		return p.host.loadFetched(ctx, &p.spec)
	}
	if p.spec.Path != "" {
		return p.host.loadModule(ctx, &p.spec)
	}
	if p.uploaded == nil {
		mod, err := p.host.loadModule(ctx, &p.spec)
		if err != nil {
			return nil, err
		}
		// The bytes leave memory, and stay on disk for as long as the plugin could be run again.
		p.uploaded = mod
		p.spec.Module = nil
		runtime.AddCleanup(p, (*diskcache.Entry).Release, mod.files)
	}
	return &module{digest: p.uploaded.digest, size: p.uploaded.size, files: p.uploaded.files.Hold()}, nil
}

// loadModule fetches a spec's module, checks it, and puts it in the disk cache. The caller
// releases its files.
func (h *Host) loadModule(ctx context.Context, spec *Spec) (*module, error) {
	wasm, err := h.fetchModule(ctx, spec)
	if err != nil {
		return nil, err
	}
	if tool.Size(len(wasm)) > h.limits.PluginModule {
		return nil, tool.Errorf(tool.TooLarge, tool.NotRun, "the module is larger than %s (limits.pluginModule)", h.limits.PluginModule)
	}
	mod := &module{digest: digestOf(wasm), size: tool.Size(len(wasm))}
	if spec.SHA256 != "" && spec.pinnedDigest() != mod.digest {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "the module's sha256 is %s, but it is pinned to %s", mod.digest, spec.pinnedDigest())
	}
	if !bytes.HasPrefix(wasm, []byte(coreModuleHeader)) {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "the module is %s", describeWrongFormat(wasm))
	}
	mod.files, err = h.holdModuleFiles(mod.digest)
	if err != nil {
		return nil, err
	}
	if cached, _ := mod.files.Read(moduleFile); !bytes.Equal(cached, wasm) {
		if err := mod.files.Write(moduleFile, wasm); err != nil {
			mod.files.Release()
			return nil, fmt.Errorf("cache the module: %w", err)
		}
	}
	return mod, nil
}

func (h *Host) holdModuleFiles(digest string) (*diskcache.Entry, error) {
	files, err := h.disk.Hold(moduleEntryPrefix + digest)
	if err != nil {
		return nil, fmt.Errorf("cache the module: %w", err)
	}
	return files, nil
}

func (h *Host) fetchModule(ctx context.Context, spec *Spec) ([]byte, error) {
	switch {
	case spec.Fetch != nil:
		return spec.Fetch(ctx)
	case spec.Path == "":
		return spec.Module, nil
	case strings.HasPrefix(spec.Path, ociScheme) && h.options.Pull == nil:
		return nil, fmt.Errorf("this program cannot pull %s: it has not set Config.PullPlugin", spec.Path)
	case strings.HasPrefix(spec.Path, ociScheme):
		return h.options.Pull(ctx, spec.Path)
	}
	info, err := os.Stat(spec.Path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the module: %w", err)
	case jsproject.Is(spec.Path):
		return h.bundleModule(ctx, spec.Path)
	case info.IsDir():
		return h.buildModule(ctx, spec.Path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither a file nor a folder", spec.Path)
	default:
		return h.readModule(spec.Path)
	}
}

// readModule reads no more of a file than it takes to see that it is too large.
func (h *Host) readModule(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the module: %w", err)
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(h.limits.PluginModule)+1))
}

// read returns the module from the disk cache, and checks that it is intact.
func (m *module) read() ([]byte, error) {
	wasm, err := m.files.Read(moduleFile)
	if err == nil && digestOf(wasm) != m.digest {
		err = errors.New("it has changed")
	}
	if err != nil && m.fetch != nil {
		return m.fetchAgain()
	}
	if err != nil {
		return nil, fmt.Errorf("the cached copy of the module is lost, so restart the plugin: %w", err)
	}
	return wasm, nil
}

// digestOf returns the SHA-256 of data, in lower-case hexadecimal.
func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// describeWrongFormat says what a file that is not a core WASM module is, and what to do about it.
func describeWrongFormat(file []byte) string {
	const buildAdvice = ", not WebAssembly: build it for WASI preview 1 (with Go, GOOS=wasip1 GOARCH=wasm and -buildmode=c-shared)"
	starts := func(prefix string) bool { return bytes.HasPrefix(file, []byte(prefix)) }
	switch {
	case len(file) == 0:
		return "an empty file"
	case starts("\x00asm") && len(file) >= 8 && file[6] == 1:
		return "a component-model binary (WASI preview 2), and only core modules can be loaded: build it for wasm32-wasip1"
	case starts("\x00asm"):
		return "WebAssembly of an unknown version, or cut short"
	case starts("\x7fELF"), starts("MZ"), starts("\xcf\xfa\xed\xfe"):
		return "a native executable" + buildAdvice
	case starts("!<arch>"):
		return "an archive, as Go makes of a package that is not main" + buildAdvice
	case starts("\x1f\x8b"), starts("PK\x03\x04"):
		return "a compressed file, not WebAssembly: unpack it first"
	case starts("(module"), starts(";;"):
		return "WebAssembly text: assemble it to a binary first"
	case starts("version https://git-lfs"):
		return "a Git LFS pointer, not WebAssembly: run git lfs pull"
	default:
		return fmt.Sprintf("not WebAssembly: it starts with %q", file[:min(len(file), 16)])
	}
}
