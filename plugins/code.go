package plugins

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/meshlite/meshlite/plugins/internal/meter"
	"github.com/meshlite/meshlite/tool"
)

// A code is a module compiled for this machine, shared by the plugins that use that module.
// Each has a wazero runtime and a disk cache entry of its own, so that nothing of an
// uploaded module outlives it.
type code struct {
	host   *Host
	module *module
	holds  int // guarded by the host's lock

	ready    chan struct{} // closed when the fields below are set
	err      error
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
	kind     guestKind // nil for an MCP server
}

// holdCode returns a module's code at once, and compiles it in the background if need be.
// A caller that gives up waiting therefore loses none of the work.
func (h *Host) holdCode(m *module) *code {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.codes[m.digest]
	if c == nil {
		c = &code{host: h, module: m, holds: 1, ready: make(chan struct{})}
		h.codes[m.digest] = c
		h.compiles.Go(c.prepare)
	}
	c.holds++
	return c
}

func (c *code) release() {
	c.host.mu.Lock()
	c.holds--
	unused := c.holds == 0
	if unused {
		c.forget()
	}
	c.host.mu.Unlock()
	if unused {
		c.close()
	}
}

// forget makes the next holder of this module compile it afresh. It needs the host's lock.
func (c *code) forget() {
	if c.host.codes[c.module.digest] == c {
		delete(c.host.codes, c.module.digest)
	}
}

func (c *code) close() {
	if c.runtime != nil {
		_ = c.runtime.Close(context.Background()) // neither holds anything that can fail to close
		_ = c.cache.Close(context.Background())
	}
}

func (c *code) wait(ctx context.Context) error {
	select {
	case <-c.ready:
		return c.err
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
}

func (c *code) failed() bool {
	select {
	case <-c.ready:
		return c.err != nil
	default:
		return false
	}
}

// prepare compiles when its turn comes, and gives up the hold that it was started with.
func (c *code) prepare() {
	defer close(c.ready)
	defer c.release()
	h := c.host
	h.compiling <- struct{}{}
	defer func() { <-h.compiling }()

	h.mu.Lock()
	abandoned := c.holds == 1
	if abandoned {
		c.forget()
	}
	h.mu.Unlock()
	if abandoned {
		return
	}
	h.evictCode()
	if c.err = c.compile(); c.err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		c.forget()
	}
}

// evictCode drops the code of the coldest idle plugins while there is too much in memory.
func (h *Host) evictCode() {
	for _, p := range h.coldestPools() {
		if h.codeSize() <= h.limits.PluginTotalMemory/8 {
			return
		}
		p.dropCode(time.Now())
	}
}

// codeSize estimates the memory of all compiled code, from a measure of Go's modules.
func (h *Host) codeSize() (size tool.Size) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.codes {
		size += 5*c.module.size + 256*tool.KiB
	}
	return size
}

func (c *code) compile() error {
	wasm, err := c.module.bytes()
	if err != nil {
		return err
	}
	if wasm, err = meter.Rewrite(wasm); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module cannot be used: %w", err)
	}
	files, err := c.host.disk.Hold("code-" + c.module.digest + "-" + meter.Version)
	if err != nil {
		return fmt.Errorf("cache the compiled code: %w", err)
	}
	defer files.Release()
	if err = c.compileWithCache(wasm, files.Dir); err != nil {
		// The cache may be damaged, or the disk full. Neither is the module's fault.
		_ = os.RemoveAll(files.Dir)
		err = c.compileWithCache(wasm, "")
	}
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module is not valid: %w", err)
	}
	if c.kind, err = kindOf(c.compiled); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	if err := c.link(context.Background()); err != nil {
		return err
	}
	return c.checkImports()
}

func (c *code) checkImports() error {
	for _, function := range c.compiled.ImportedFunctions() {
		from, name, _ := function.Import()
		if provider := c.runtime.Module(from); provider == nil || provider.ExportedFunctionDefinitions()[name] == nil {
			return tool.Errorf(tool.Invalid, tool.NotRun, "the module imports %.100s.%.100s, which meshlite does not provide", from, name)
		}
	}
	return nil
}

func (c *code) compileWithCache(wasm []byte, dir string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the compiler failed on it: %v", cause)
		}
	}()
	cache := wazero.NewCompilationCache()
	if dir != "" {
		if cache, err = wazero.NewCompilationCacheWithDir(dir); err != nil {
			return err
		}
	}
	c.close() // an earlier attempt's
	config := wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false)
	c.cache, c.runtime = cache, wazero.NewRuntimeWithConfig(context.Background(), config)
	c.compiled, err = c.runtime.CompileModule(context.Background(), wasm)
	return err
}

// link adds the host modules that the guest may import.
func (c *code) link(ctx context.Context) error {
	wasi := c.runtime.NewHostModuleBuilder(wasi_snapshot_preview1.ModuleName)
	wasi_snapshot_preview1.NewFunctionExporter().ExportFunctions(wasi)
	// wazero's grows its table to any descriptor that the guest names, by up to 16 GiB.
	const errnoNotSupported = 58
	wasi.NewFunctionBuilder().
		WithGoFunction(api.GoFunc(func(_ context.Context, stack []uint64) { stack[0] = errnoNotSupported }), twoInts, oneInt).
		Export("fd_renumber")
	_, err := wasi.Instantiate(ctx)
	err = errors.Join(err, meter.Instantiate(ctx, c.runtime))
	if err == nil && c.kind != nil {
		err = c.kind.link(ctx, c.runtime)
	}
	return err
}
