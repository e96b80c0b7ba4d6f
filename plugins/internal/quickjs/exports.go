package quickjs

import (
	"context"
	"errors"
	"fmt"

	"github.com/tetratelabs/wazero/api"
)

// An export is one of the engine's functions.
type export int

const (
	malloc export = iota
	free
	initEngine
	setStackSize
	setRejectionHandler
	setInterruptHandler
	runGC
	setGCThreshold
	allocatedSize
	evaluate
	callFunction
	runJob
	getException
	throw
	freeValue
	valueAddress
	getGlobal
	getUndefined
	getTrue
	getFalse
	newString
	newNumber
	newObject
	newArray
	newBytes
	newError
	newHostFunction
	isException
	isString
	isNumber
	isArray
	isBool
	isObject
	getBool
	getNumber
	getString
	freeString
	getTypedArray
	getArrayBuffer
	getProperty
	setProperty
	getElement
	setElement
	exportCount
)

var exportNames = [exportCount]string{
	malloc:              "wasm_malloc",
	free:                "wasm_free",
	initEngine:          "qjs_init",
	setStackSize:        "qjs_set_max_stack_size",
	setRejectionHandler: "qjs_set_promise_rejection_handler",
	setInterruptHandler: "qjs_set_interrupt_handler",
	runGC:               "qjs_run_gc",
	setGCThreshold:      "qjs_set_gc_threshold",
	allocatedSize:       "qjs_get_allocated_size",
	evaluate:            "qjs_eval",
	callFunction:        "qjs_call",
	runJob:              "qjs_execute_pending_job",
	getException:        "qjs_get_exception",
	throw:               "qjs_throw",
	freeValue:           "qjs_free_value",
	valueAddress:        "qjs_get_value_ptr",
	getGlobal:           "qjs_get_global",
	getUndefined:        "qjs_get_undefined",
	getTrue:             "qjs_get_true",
	getFalse:            "qjs_get_false",
	newString:           "qjs_new_string",
	newNumber:           "qjs_new_number",
	newObject:           "qjs_new_object",
	newArray:            "qjs_new_array",
	newBytes:            "qjs_new_uint8_array",
	newError:            "qjs_new_error",
	newHostFunction:     "qjs_new_host_function",
	isException:         "qjs_is_exception",
	isString:            "qjs_is_string",
	isNumber:            "qjs_is_number",
	isArray:             "qjs_is_array",
	isBool:              "qjs_is_bool",
	isObject:            "qjs_is_object",
	getBool:             "qjs_get_bool",
	getNumber:           "qjs_get_float64",
	getString:           "qjs_get_string_len",
	freeString:          "qjs_free_cstring",
	getTypedArray:       "qjs_get_typed_array_buffer",
	getArrayBuffer:      "qjs_get_array_buffer",
	getProperty:         "qjs_get_prop_string",
	setProperty:         "qjs_set_prop_string",
	getElement:          "qjs_get_prop_uint32",
	setElement:          "qjs_set_prop_uint32",
}

// IsEngine reports whether a module with these exports is the engine.
func IsEngine(exports map[string]api.FunctionDefinition) bool {
	for _, name := range exportNames {
		if exports[name] == nil {
			return false
		}
	}
	return true
}

// A boundExport is an export of one instance.
type boundExport struct {
	function api.Function // nil until its first use, since each has a stack of its own
	running  bool
	stack    [4]uint64
}

var (
	errOutOfMemory = errors.New("the engine ran out of memory")
	errBadRange    = errors.New("the engine passed the host a range outside its memory")
)

// callsPerYield bounds the host's own loops. The meter cannot, since a short export spends no fuel.
const callsPerYield = 1024

// call calls an export, and panics if the guest does not return.
func (vm *VM) call(ctx context.Context, which export, params ...uint64) uint64 {
	vm.calls++
	if vm.calls%callsPerYield == 0 {
		vm.host.Yield()
	}
	bound := &vm.exports[which]
	if bound.running {
		// wazero's functions are not re-entrant, and would overwrite their own stack.
		panic(fmt.Errorf("the guest made the host enter %s twice at once", exportNames[which]))
	}
	if bound.function == nil {
		bound.function = vm.module.ExportedFunction(exportNames[which])
	}
	copy(bound.stack[:], params)
	bound.running = true
	err := bound.function.CallWithStack(ctx, bound.stack[:])
	bound.running = false
	if err != nil {
		panic(err)
	}
	return bound.stack[0]
}

// is calls an export that answers a question about a value.
func (vm *VM) is(ctx context.Context, question export, value handle) bool {
	return uint32(vm.call(ctx, question, value)) != 0
}

// pointer calls an export that returns an address, which is null only if memory has run out.
func (vm *VM) pointer(ctx context.Context, which export, params ...uint64) uint64 {
	address := uint32(vm.call(ctx, which, params...))
	if address == 0 {
		panic(errOutOfMemory)
	}
	return uint64(address)
}

// view returns a part of a guest's memory, which is valid until the guest runs again.
func view(module api.Module, offset, size uint64) []byte {
	data, ok := module.Memory().Read(uint32(offset), uint32(size))
	if !ok {
		panic(errBadRange)
	}
	return data
}

// copyIn puts bytes and a final zero in the guest's memory. The caller frees them.
func (vm *VM) copyIn(ctx context.Context, data []byte) uint64 {
	size := uint64(len(data)) + 1
	address := vm.pointer(ctx, malloc, size)
	to := view(vm.module, address, size)
	to[copy(to, data)] = 0
	return address
}
