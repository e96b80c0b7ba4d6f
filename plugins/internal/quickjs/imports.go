package quickjs

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// These are from the specification of WASI preview 1.
const (
	clockRealtime     = 0
	errnoBadFile      = 8
	ioVectorSize      = 8
	wasiModule        = "wasi_snapshot_preview1"
	maxFunctionLength = 64
)

// An importBody serves one of the engine's imports, with its parameters and result in stack.
type importBody func(ctx context.Context, vm *VM, module api.Module, stack []uint64)

// Link adds the engine's imports to a runtime. vmOf returns the VM that one was called in.
//
// Of WASI the engine gets only what it uses, so all that a guest learns comes through its [Host].
func Link(ctx context.Context, runtime wazero.Runtime, vmOf func(context.Context) *VM) error {
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	ints := func(count int) []api.ValueType { return slices.Repeat([]api.ValueType{i32}, count) }
	env := runtime.NewHostModuleBuilder("env")
	wasi := runtime.NewHostModuleBuilder(wasiModule)
	add := func(to wazero.HostModuleBuilder, name string, params, results []api.ValueType, body importBody) {
		function := api.GoModuleFunc(func(ctx context.Context, module api.Module, stack []uint64) {
			body(ctx, vmOf(ctx), module, stack)
		})
		to.NewFunctionBuilder().WithGoModuleFunction(function, params, results).Export(name)
	}

	add(env, "host_call", ints(5), ints(1), hostCall)
	add(env, "host_promise_rejection", ints(3), nil, promiseRejection)
	add(env, "host_interrupt", nil, ints(1), askToInterrupt)
	// The time zone is UTC, and a bundle imports nothing.
	add(env, "host_get_timezone_offset", ints(2), ints(1), returning(0))
	add(env, "host_module_normalize", ints(2), ints(1), returning(0))
	add(env, "host_module_load", ints(2), ints(1), returning(0))

	add(wasi, "clock_time_get", []api.ValueType{i32, i64, i32}, ints(1), readClock)
	add(wasi, "random_get", ints(2), ints(1), readRandom)
	add(wasi, "fd_write", ints(4), ints(1), writeFile)
	add(wasi, "fd_close", ints(1), ints(1), returning(errnoBadFile))
	add(wasi, "fd_fdstat_get", ints(2), ints(1), returning(errnoBadFile))
	add(wasi, "fd_seek", []api.ValueType{i32, i64, i32, i32}, ints(1), returning(errnoBadFile))

	_, envErr := env.Instantiate(ctx)
	_, wasiErr := wasi.Instantiate(ctx)
	return errors.Join(envErr, wasiErr)
}

func returning(result uint64) importBody {
	return func(_ context.Context, _ *VM, _ api.Module, stack []uint64) { stack[0] = result }
}

// word returns a parameter of 32 bits, whose upper half wazero leaves undefined.
func word(parameter uint64) uint64 { return uint64(uint32(parameter)) }

func hostCall(ctx context.Context, vm *VM, module api.Module, stack []uint64) {
	name := string(view(module, stack[0], min(word(stack[1]), maxFunctionLength)))
	stack[0] = vm.serveCall(ctx, name, word(stack[3]), word(stack[4]))
}

func askToInterrupt(_ context.Context, vm *VM, _ api.Module, stack []uint64) {
	stack[0] = 0
	if vm.shouldInterrupt != nil && vm.shouldInterrupt() {
		stack[0] = 1
	}
}

func promiseRejection(ctx context.Context, vm *VM, _ api.Module, stack []uint64) {
	vm.trackRejection(ctx, word(stack[0]), word(stack[1]), word(stack[2]) != 0)
}

func readClock(_ context.Context, vm *VM, module api.Module, stack []uint64) {
	var now int64
	if !vm.initializing {
		now = vm.host.Nanoseconds(word(stack[0]) != clockRealtime)
	}
	binary.LittleEndian.PutUint64(view(module, stack[2], 8), uint64(now))
	stack[0] = 0
}

func readRandom(_ context.Context, vm *VM, module api.Module, stack []uint64) {
	buffer := view(module, stack[0], stack[1])
	if vm.initializing {
		clear(buffer)
	} else {
		vm.host.Random(buffer)
	}
	stack[0] = 0
}

// writeFile writes the first vector that is not empty, and the C library calls again for the rest.
func writeFile(_ context.Context, vm *VM, module api.Module, stack []uint64) {
	const maxVectors = 2
	var data []byte
	for vector := range slices.Chunk(view(module, stack[1], min(word(stack[2]), maxVectors)*ioVectorSize), ioVectorSize) {
		if len(data) == 0 {
			data = view(module, uint64(binary.LittleEndian.Uint32(vector)), uint64(binary.LittleEndian.Uint32(vector[4:])))
		}
	}
	_, _ = vm.host.Stderr().Write(data) // What cannot be logged is dropped.
	binary.LittleEndian.PutUint32(view(module, stack[3], 4), uint32(len(data)))
	stack[0] = 0
}
