package plugins

import (
	"context"
	"strings"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

// wazerosWASI returns wazero's own functions of WASI, which keep no state.
var wazerosWASI = sync.OnceValue(func() map[string]api.FunctionDefinition {
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	compiled, err := wasi_snapshot_preview1.NewBuilder(runtime).Compile(ctx)
	if err != nil {
		panic(err) // Nothing but wazero's own code is involved.
	}
	return compiled.ExportedFunctions()
})

// linkWASI adds wazero's WASI to a runtime, with the host's changes to it.
func linkWASI(ctx context.Context, runtime wazero.Runtime) error {
	wasi := runtime.NewHostModuleBuilder(wasi_snapshot_preview1.ModuleName)
	wasi_snapshot_preview1.NewFunctionExporter().ExportFunctions(wasi)
	for name, definition := range wazerosWASI() {
		if name == "poll_oneoff" || strings.HasPrefix(name, "fd_") || strings.HasPrefix(name, "path_") {
			function := blockingWASIFunction(name, definition.GoFunction().(api.GoModuleFunction))
			wasi.NewFunctionBuilder().WithGoModuleFunction(function, definition.ParamTypes(), definition.ResultTypes()).Export(name)
		}
	}
	// wazero's own fd_renumber grows its table to any descriptor that the guest names, by up to 16 GiB.
	wasi.NewFunctionBuilder().WithGoFunction(api.GoFunc(notSupported), twoInts, oneInt).Export("fd_renumber")
	_, err := wasi.Instantiate(ctx)
	return err
}

// blockingWASIFunction wraps a function that can block, so that the guest holds no turn in it.
// In a run it calls the function's replacement, if there is one.
func blockingWASIFunction(name string, usual api.GoModuleFunction) api.GoModuleFunc {
	inRun := wasiInRuns[name]
	return func(ctx context.Context, module api.Module, stack []uint64) {
		inv := invocationOf(ctx)
		turn := &inv.instance.turn
		turn.Release()
		readsInput := name == "fd_read" && uint32(stack[0]) == 0
		if name == "poll_oneoff" || readsInput {
			turn.Pause()
			defer turn.Resume()
			if activity := inv.instance.activity; activity != nil {
				activity.beginWait()
				defer activity.endWait()
			}
		}
		if name == "poll_oneoff" {
			if restore := makeTimersRelative(ctx, module, stack); restore != nil {
				defer restore()
			}
		}
		if inRun == nil || inv.instance.run == nil {
			usual.Call(ctx, module, stack)
			return
		}
		inRun(inv, func() { usual.Call(ctx, module, stack) }, module.Memory(), stack)
	}
}

// notSupported is a WASI function that always fails.
func notSupported(_ context.Context, stack []uint64) {
	stack[0] = errnoNotSupported
}
