package plugins

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/sys"

	"github.com/meshlite/meshlite/plugins/internal/folderfs"
	"github.com/meshlite/meshlite/plugins/internal/guestlog"
	"github.com/meshlite/meshlite/plugins/internal/jsfiles"
	"github.com/meshlite/meshlite/plugins/internal/linearmemory"
	"github.com/meshlite/meshlite/plugins/internal/turns"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxPrinted bounds what one call may write to standard output and standard error.
	maxPrinted = 4 * tool.MiB
	// printChunk is how much of one write is logged between checks of the context.
	// Logging all of a guest's memory would take minutes.
	printChunk = 64 << 10
)

// An instance is one running copy of a module. One goroutine at a time uses it.
type instance struct {
	plugin   *Plugin
	code     *compiledCode
	module   api.Module
	driver   driver // nil for an MCP server that is not JavaScript
	memory   *linearmemory.Memory
	turn     turns.Guest
	folders  map[string]*folderfs.Folder // by their paths in the guest
	jsFiles  *jsfiles.Table              // nil until JavaScript uses a file
	run      *runGuest                   // nil unless the instance executes a run
	activity *serverActivity             // nil unless the instance is an MCP server
	// ownSnapshot is its pool's slot for a JavaScript bundle, or nil.
	ownSnapshot *snapshotSlot

	stdout, stderr guestlog.Stream

	invocation      *invocation // the one that is running, if any
	broken          bool        // by a trap, an exit or an interruption
	hasOwnCatalogue bool        // its catalogue differs from that of a fresh instance
	idleSince       time.Time
	permit          permit // while a pool has lent it
}

func newInstance(plugin *Plugin, code *compiledCode) *instance {
	plugin.host.instanceCount.Add(1)
	if group := plugin.spec.Group; group != nil {
		group.addInstance()
	}
	return &instance{
		plugin: plugin,
		code:   code,
		memory: linearmemory.New(plugin.spec.Memory, &instanceBudget{plugin: plugin}, code.image),
		turn:   plugin.host.scheduler.NewGuest(&plugin.processors),
		stdout: plugin.guestLog.Stream("stdout"),
		stderr: plugin.guestLog.Stream("stderr"),
	}
}

// start readies a new instance to describe itself and to serve calls. If it fails, it closes the instance.
func (inst *instance) start(ctx context.Context) error {
	inst.driver = inst.code.abi.newDriver(inst)
	config := inst.moduleConfig().
		WithStdout(outputWriter{instance: inst, to: &inst.stdout, limit: maxPrinted}).
		WithStderr(outputWriter{instance: inst, to: &inst.stderr, limit: maxPrinted})
	err := inst.invoke(&invocation{ctx: ctx}, func(ctx context.Context) error {
		if err := inst.instantiate(ctx, config, "_initialize"); err != nil {
			return err
		}
		return inst.driver.start(ctx, inst.module)
	})
	if err != nil {
		inst.postponeIfMemoryIsShort()
		inst.close()
		failure := inst.plugin.redactedError(err)
		failure.Outcome = tool.NotRun
		failure.Message = "start an instance: " + failure.Message
		return failure
	}
	return nil
}

// moduleConfig gives the guest real clocks and random numbers, in place of wazero's fake ones.
// A run has its own.
func (inst *instance) moduleConfig() wazero.ModuleConfig {
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	if inst.run != nil {
		return inst.run.configure(config)
	}
	return config.
		WithSysWalltime().
		WithSysNanotime().
		WithNanosleep(inst.sleep).
		WithOsyield(runtime.Gosched).
		WithRandSource(rand.Reader)
}

// instantiate mounts the granted folders, and runs the entry function if the module has it.
func (inst *instance) instantiate(ctx context.Context, config wazero.ModuleConfig, entry string) error {
	mounts := wazero.NewFSConfig()
	grants := inst.plugin.spec.Allow.Paths
	if inst.run != nil {
		grants = nil // A folder would not be the same in a replay.
	}
	for _, guestPath := range slices.Sorted(maps.Keys(grants)) {
		dir, writable := splitFolderGrant(grants[guestPath])
		folder, err := folderfs.Open(dir, writable, func() { inst.invocation.checkpoint() })
		if err != nil {
			return tool.Errorf(tool.Unavailable, tool.NotRun, "allow.paths: %w", err)
		}
		if inst.folders == nil {
			inst.folders = map[string]*folderfs.Folder{}
		}
		inst.folders[guestPath] = folder
		mounts = mounts.(sysfs.FSConfig).WithSysFSMount(folder, guestPath)
	}
	ctx = experimental.WithMemoryAllocator(ctx, inst.memory)
	module, err := inst.code.runtime.InstantiateModule(ctx, inst.code.compiled, config.WithFSConfig(mounts))
	if err != nil {
		return err
	}
	inst.module = module
	if function := module.ExportedFunction(entry); function != nil {
		_, err = function.Call(ctx)
	}
	return err
}

// invoke calls enterGuest with a context in which host functions find the invocation.
// The error is a [*tool.Error] or a [*tool.RPCError].
func (inst *instance) invoke(inv *invocation, enterGuest func(context.Context) error) (err error) {
	inv.plugin = inst.plugin
	inv.instance = inst
	if inst.plugin.spec.Group != nil {
		if err := inst.chargeComputing(0, tool.NotRun); err != nil {
			return err
		}
		defer inst.chargeLastSlice()
	}
	if !inst.turn.Begin(inv.ctx) {
		return tool.Interrupted(inv.ctx, tool.NotRun)
	}
	inst.invocation = inv
	defer func() {
		inst.turn.End()
		// wazero panics if the initial memory is refused, and message.next on a malformed message.
		if cause := recover(); cause != nil {
			causeErr, _ := cause.(error)
			err = errors.Join(causeErr, fmt.Errorf("%v", cause))
		}
		inst.stdout.Finish()
		stderrTail := inst.stderr.Finish()
		if isCrash(err) {
			inst.broken = true
			err = inst.crashError(err, stderrTail)
		}
		inst.invocation = nil
	}()
	return enterGuest(context.WithValue(inv.ctx, invocationKey{}, inv))
}

// isCrash reports whether an error of a [driver] means that the guest did not return.
func isCrash(err error) bool {
	switch err.(type) { //nolint:errorlint // A wrapped one came from a panic, which is a crash.
	case nil, *tool.Error, *tool.RPCError:
		return false
	default:
		return true
	}
}

// crashError turns a crash into an error that gives its cause.
func (inst *instance) crashError(crash error, stderrTail string) *tool.Error {
	if ctx := inst.invocation.ctx; ctx.Err() != nil {
		return tool.Interrupted(ctx, tool.Unknown)
	}
	if known, ok := errors.AsType[*tool.Error](crash); ok {
		return known
	}
	code := tool.Crashed
	cause := trapMessage(crash)
	if memoryErr := inst.memory.Err(); memoryErr != nil {
		code = cmp.Or(tool.CodeOf(memoryErr), code)
		cause = "ran out of memory: "
		if code == tool.Overloaded {
			cause = "was refused memory: " // The fault may be another plugin's.
		}
		cause += inst.plugin.redactedError(memoryErr).Message
	}
	if stderrTail != "" {
		cause += "\n" + stderrTail
	}
	return tool.Errorf(code, tool.Unknown, "the plugin %s", cause)
}

func trapMessage(crash error) string {
	if exit, ok := errors.AsType[*sys.ExitError](crash); ok {
		return fmt.Sprintf("exited with status %d", exit.ExitCode())
	}
	line, _, _ := strings.Cut(crash.Error(), "\n") // The rest is a stack trace.
	line = strings.TrimPrefix(line, "wasm error: ")
	line = strings.TrimSuffix(line, " (recovered by wazero)")
	return fmt.Sprintf("crashed: %.500s", line)
}

// describe asks the guest for its manifest.
func (inst *instance) describe(ctx context.Context) (*manifest, error) {
	var described *manifest
	err := inst.invoke(&invocation{ctx: ctx}, func(ctx context.Context) (err error) {
		described, err = inst.driver.describe(ctx)
		return err
	})
	return described, err
}

// sleep is the guest's sleep, which the invocation's context interrupts.
func (inst *instance) sleep(nanoseconds int64) {
	timer := time.NewTimer(time.Duration(nanoseconds))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-inst.invocation.ctx.Done():
		inst.invocation.checkpoint()
	}
}

// reusable reports whether the instance may serve another call. One that was refused memory may
// not, even if its guest carried on.
func (inst *instance) reusable() bool {
	return !inst.broken && inst.memory.Err() == nil && !inst.plugin.spec.Fresh
}

func (inst *instance) close() {
	if inst.module != nil {
		_ = inst.module.Close(context.Background()) // This closes the files that the guest left open.
	}
	if inst.jsFiles != nil {
		inst.jsFiles.Close()
	}
	for _, folder := range inst.folders {
		folder.Close()
	}
	inst.memory.Close()
	inst.plugin.host.instanceCount.Add(-1)
	if group := inst.plugin.spec.Group; group != nil {
		group.instances.Add(-1)
	}
}

// An outputWriter is a guest's standard output or standard error. It ends a call that floods it.
type outputWriter struct {
	instance *instance
	to       io.Writer
	limit    tool.Size // on one invocation; zero for none
}

func (w outputWriter) Write(data []byte) (int, error) {
	inv := w.instance.invocation
	inv.checkpoint()
	if inv.isReplaying() {
		return len(data), nil
	}
	inv.printed += tool.Size(len(data))
	if w.limit > 0 && inv.printed > w.limit {
		panic(tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin wrote more than %s of output to stdout and stderr in one call", w.limit))
	}
	for chunk := range slices.Chunk(data, printChunk) {
		if _, err := w.to.Write(chunk); err != nil {
			return 0, err
		}
		inv.checkpoint()
	}
	return len(data), nil
}
