package plugins

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tetratelabs/wazero"

	"github.com/meshlite/meshlite/plugins/internal/linearmemory"
	"github.com/meshlite/meshlite/plugins/internal/meter"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// A compiledCode is a module compiled for this machine, shared by the plugins that use that
// module. Each has a wazero runtime of its own, so that nothing of an
// uploaded module outlives it.
type compiledCode struct {
	host   *Host
	module *module
	holds  int // a reference count, guarded by the host's lock

	ready    chan struct{} // closed when the fields below are set
	err      error
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
	image    *linearmemory.Image
	abi      abi     // nil for an MCP server
	js       *jsCode // nil unless the module is JavaScript, and the fields above are its engine's
}

// holdCode returns a module's code at once, and compiles it in the background if need be.
// A caller that gives up waiting therefore loses none of the work. The caller releases the code.
func (h *Host) holdCode(mod *module) *compiledCode {
	h.mu.Lock()
	defer h.mu.Unlock()
	if code := h.codes[mod.digest]; code != nil {
		code.holds++
		return code
	}
	code := &compiledCode{host: h, module: mod, holds: 1, ready: make(chan struct{})}
	if h.closed {
		code.err = tool.Errorf(tool.Unavailable, tool.NotRun, "the plugin host is closed")
		close(code.ready)
		return code
	}
	h.codes[mod.digest] = code
	code.holds++ // The compilation has a hold of its own.
	h.compilations.Go(code.compileInBackground)
	return code
}

// hold takes one more hold on code that the caller knows to be held.
func (c *compiledCode) hold() {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	c.holds++
}

// release gives up one hold, and frees the code if that was the last.
func (c *compiledCode) release() {
	c.host.mu.Lock()
	c.holds--
	unused := c.holds == 0
	if unused {
		c.unregisterLocked()
	}
	c.host.mu.Unlock()
	if unused {
		c.close()
	}
}

// unregisterLocked makes the next holder of this module compile it afresh. The lock is the host's.
func (c *compiledCode) unregisterLocked() {
	if c.host.codes[c.module.digest] == c {
		delete(c.host.codes, c.module.digest)
	}
}

func (c *compiledCode) close() {
	if c.js != nil {
		c.js.close()
		return
	}
	if c.image != nil {
		c.image.Close()
	}
	c.closeRuntime()
}

func (c *compiledCode) closeRuntime() {
	if c.runtime != nil {
		// Neither holds anything that can fail to close.
		_ = c.runtime.Close(context.Background())
		_ = c.cache.Close(context.Background())
	}
}

// wait returns when the code is ready for use, or with the reason why it is not.
func (c *compiledCode) wait(ctx context.Context) error {
	select {
	case <-c.ready:
		return c.err
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
}

// failed reports whether the compilation has ended with an error.
func (c *compiledCode) failed() bool {
	select {
	case <-c.ready:
		return c.err != nil
	default:
		return false
	}
}

// succeeded reports whether the code is ready for use.
func (c *compiledCode) succeeded() bool {
	select {
	case <-c.ready:
		return c.err == nil
	default:
		return false
	}
}

// isMCPServer may be called once the code is ready.
func (c *compiledCode) isMCPServer() bool { return c.abi == nil }

// compileInBackground makes the code ready, and releases the compilation's own hold.
func (c *compiledCode) compileInBackground() {
	defer close(c.ready)
	defer c.release()
	c.err = c.loadOrCompile()
	if c.js != nil {
		c.err = c.awaitEngine() // The engine needs a slot of its own.
	}
	if c.err != nil {
		c.host.mu.Lock()
		c.unregisterLocked()
		c.host.mu.Unlock()
	}
}

// compile meters the module, compiles it or loads it from the disk cache, and links it.
func (c *compiledCode) compile(mayCompile bool) error {
	wasm, err := c.module.read()
	if err != nil {
		return err
	}
	engine, bundle, err := quickjs.Unpack(wasm)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module cannot be used: %w", err)
	}
	if bundle != nil {
		return c.holdEngine(engine, bundle)
	}
	wasm, data, err := meter.RewriteAndSplit(wasm)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module cannot be used: %w", err)
	}
	if err := c.fetchMachineCode(wasm, mayCompile); err != nil {
		return err
	}
	c.image = linearmemory.NewImage(data.Offset, data.Bytes)
	c.abi, err = detectABI(c.compiled)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	if err := c.link(context.Background()); err != nil {
		return err
	}
	return c.checkImports()
}

// compileWithCache keeps the machine code in dir, or only in memory if dir is empty.
func (c *compiledCode) compileWithCache(wasm []byte, dir string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the compiler failed on it: %v", cause)
		}
	}()
	cache := wazero.NewCompilationCache()
	if dir != "" {
		cache, err = wazero.NewCompilationCacheWithDir(dir)
		if err != nil {
			return err
		}
	}
	c.closeRuntime() // This frees the runtime of an earlier try.
	config := wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false)
	c.cache = cache
	c.runtime = wazero.NewRuntimeWithConfig(context.Background(), config)
	c.compiled, err = c.runtime.CompileModule(context.Background(), wasm)
	return err
}

// link adds the host modules that the guest may import.
func (c *compiledCode) link(ctx context.Context) error {
	var wasiErr error
	if _, isEngine := c.abi.(jsABI); !isEngine {
		wasiErr = linkWASI(ctx, c.runtime)
	}
	meterErr := meter.InstantiateWithHook(ctx, c.runtime, func(ctx context.Context) { invocationOf(ctx).yield() })
	if err := errors.Join(wasiErr, meterErr); err != nil {
		return err
	}
	if c.isMCPServer() {
		return nil
	}
	return c.abi.link(ctx, c.runtime)
}

func (c *compiledCode) checkImports() error {
	for _, function := range c.compiled.ImportedFunctions() {
		moduleName, name, _ := function.Import()
		provider := c.runtime.Module(moduleName)
		if provider == nil || provider.ExportedFunctionDefinitions()[name] == nil {
			return tool.Errorf(tool.Invalid, tool.NotRun, "the module imports %.100s.%.100s, which meshlite does not provide", moduleName, name)
		}
	}
	return nil
}

// evictCode drops the code of idle plugins, the least recently used first, while there is too
// much in memory.
func (h *Host) evictCode() {
	if h.codeSize() > h.limits.PluginTotalMemory/8 {
		h.runModules.dropUnusedSince(time.Now())
	}
	for _, pool := range h.poolsByLastUse() {
		if h.codeSize() <= h.limits.PluginTotalMemory/8 {
			return
		}
		pool.dropCode(time.Now())
	}
}

// codeSize estimates the memory of all compiled code. The factors were measured on Go's modules.
func (h *Host) codeSize() tool.Size {
	h.mu.Lock()
	defer h.mu.Unlock()
	var size tool.Size
	for _, code := range h.codes {
		size += 5*code.module.size + 256*tool.KiB
		if code.succeeded() && code.js != nil {
			size += code.js.shared.size()
		}
	}
	return size
}
