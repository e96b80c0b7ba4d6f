package plugins

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/tool"
)

// nativeImports is the module that guests of the native ABI import from.
const nativeImports = "meshlite_v1"

// nativeABI is the ABI of meshlite's own kits. docs/plugin-abi.md specifies it.
type nativeABI struct{}

func (nativeABI) name() string { return "native" }

func (nativeABI) singleInstance() bool { return false }

func (nativeABI) newDriver(inst *instance) driver {
	d := &nativeDriver{}
	d.operations = operations{instance: inst, guest: d}
	return d
}

func (nativeABI) impliedNeeds(moduleName, function string) Needs {
	if moduleName != nativeImports {
		return Needs{}
	}
	return hostCalls[function].implies
}

func (nativeABI) link(ctx context.Context, runtime wazero.Runtime) error {
	imports := runtime.NewHostModuleBuilder(nativeImports)
	export := func(name string, params, results []api.ValueType, body func(*nativeDriver, api.Memory, []uint64)) {
		function := api.GoModuleFunc(func(ctx context.Context, module api.Module, stack []uint64) {
			inv := invocationOf(ctx)
			inv.checkpoint()
			body(inv.instance.driver.(*nativeDriver), module.Memory(), stack)
		})
		imports.NewFunctionBuilder().WithGoModuleFunction(function, params, results).Export(name)
	}
	export("read", oneInt, nil, (*nativeDriver).read)
	export("write", twoInts, nil, (*nativeDriver).write)
	for name, call := range hostCalls {
		export(name, twoInts, oneInt, func(d *nativeDriver, memory api.Memory, stack []uint64) {
			request := guestBytes(memory, stack[0], stack[1])
			stack[0] = api.EncodeI32(d.serveHostCall(name, &call, request))
		})
	}
	_, err := imports.Instantiate(ctx)
	return err
}

// checkNativeModule explains the usual mistakes in building a module.
func checkNativeModule(module wazero.CompiledModule) error {
	for _, function := range module.ImportedFunctions() {
		moduleName, _, _ := function.Import()
		if strings.HasPrefix(moduleName, "meshlite_") && moduleName != nativeImports {
			return fmt.Errorf("the module is built for the ABI %s, and this meshlite has %s", moduleName, nativeImports)
		}
	}
	if len(module.ExportedMemories()) == 0 {
		return errors.New("the module does not export its memory")
	}
	exports := module.ExportedFunctions()
	if exports["_start"] != nil && exports["_initialize"] == nil {
		return errors.New("the module is built as a command: build it as a library " +
			"(with Go, -buildmode=c-shared; with clang, -mexec-model=reactor)")
	}
	return nil
}

// A nativeDriver is the [driver] of the native ABI.
type nativeDriver struct {
	operations
	function api.Function // the guest's call(op, len)
	stack    [2]uint64    // its parameters and its result

	// The pending message is what the guest's next read gets: pendingHead, and then pendingTail.
	// It is in two parts so that a call's arguments are copied only once.
	pendingHead, pendingTail []byte

	output []byte // what the guest last passed to write
}

func (d *nativeDriver) start(_ context.Context, module api.Module) error {
	d.function = module.ExportedFunction("call")
	return nil
}

// enter runs the guest's call function, with head and tail as the pending message.
func (d *nativeDriver) enter(ctx context.Context, op uint64, head, tail []byte) (status uint32, output []byte, err error) {
	d.setPending(head, tail)
	d.output = nil
	d.stack = [2]uint64{op, uint64(len(head) + len(tail))}
	err = d.function.CallWithStack(ctx, d.stack[:])

	// An idle instance must keep none of the call's buffers alive.
	output = d.output
	d.output = nil
	d.setPending(nil, nil)
	return uint32(d.stack[0]), output, err
}

func (d *nativeDriver) setPending(head, tail []byte) {
	d.pendingHead = head
	d.pendingTail = tail
}

// read is the import read(ptr), which copies the pending message into the guest.
func (d *nativeDriver) read(memory api.Memory, stack []uint64) {
	to := guestBytes(memory, stack[0], uint64(len(d.pendingHead)+len(d.pendingTail)))
	copied := copy(to, d.pendingHead)
	copy(to[copied:], d.pendingTail)
	d.yieldAfterCopy(len(to))
}

// write is the import write(ptr, len), which sets the call's output.
func (d *nativeDriver) write(memory api.Memory, stack []uint64) {
	output := guestBytes(memory, stack[0], stack[1])
	if limit := d.instance.plugin.host.limits.Message; tool.Size(len(output)) > limit {
		panic(resultTooLarge(limit))
	}
	d.output = append(d.output[:0], output...)
	d.yieldAfterCopy(len(output))
}

// yieldAfterCopy keeps a guest from holding a processor by having the host copy for it. Every call
// makes two copies, so the small ones are left to the meter.
func (d *nativeDriver) yieldAfterCopy(size int) {
	const smallCopy = 16 << 10
	if size > smallCopy {
		d.instance.invocation.yield()
	}
}

// serveHostCall makes a host call's reply or error the pending message. It returns the message's
// length, negated for an error.
func (d *nativeDriver) serveHostCall(name string, call *hostCall, request message) int32 {
	inv := d.instance.invocation
	d.instance.turn.Release()
	reply := inv.serveHostCall(name, call, request)
	inv.yield()
	d.setPending(reply.Message, nil)
	if reply.Failed {
		return -int32(len(reply.Message))
	}
	return int32(len(reply.Message))
}

// guestBytes returns a view of the guest's memory, which is valid until the guest runs again.
func guestBytes(memory api.Memory, offset, size uint64) []byte {
	data, ok := memory.Read(uint32(offset), uint32(size))
	if !ok {
		panic(abiError("passed the host a range outside its memory"))
	}
	return data
}
