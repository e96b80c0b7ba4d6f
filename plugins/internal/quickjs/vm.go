// Package quickjs drives QuickJS-NG, as the npm package quickjs-wasi builds it, from Go. It knows
// the engine's C interface, and the hooks by which a bundle is run (plugins/js/core/native.ts).
//
// The engine comes with each module, and is no more trusted than the code that it runs. When the
// guest traps or breaks the interface, a [VM]'s methods panic with the error.
package quickjs

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/tetratelabs/wazero/api"
)

const (
	// stackSize is half of the engine's stack, which leaves room to throw a RangeError.
	stackSize = 512 << 10
	// gcHeadroom is how much more a loaded bundle may allocate before its cycles are first collected.
	gcHeadroom = 2 << 20
	// evaluateAsModule is a flag of qjs_eval.
	evaluateAsModule = 1
	// scratchSize has room for what one export writes, or for the arguments of one hook.
	scratchSize = 16
)

// A Host is all that a guest can reach. Its methods may panic to stop the guest.
type Host interface {
	// Call serves one of the functions that [VM.Init] named. The error is thrown in the guest.
	Call(name string, arguments Value) (Value, error)
	// Nanoseconds reads the calendar's clock, or the one that never goes back.
	Nanoseconds(monotonic bool) int64
	// Random fills a buffer.
	Random(buffer []byte)
	// Stderr takes what the engine itself prints.
	Stderr() io.Writer
	// Yield lets other guests run, and stops this one if its time is up.
	Yield()
}

// An Error is thrown with its Code as the property "code", as Node's errors have.
type Error struct {
	Code, Message string
}

func (e *Error) Error() string { return e.Message }

// A State is what the host knows of a VM's memory. A copy of both is a copy of the VM.
type State struct {
	scratch, lengthName       uint64
	undefined, natives        handle
	load, begin, reject, turn handle
}

// A VM is one instance of the engine. One goroutine at a time uses it.
type VM struct {
	host     Host
	maxValue int
	module   api.Module
	exports  [exportCount]boundExport
	state    State
	// calls counts those of the exports.
	calls uint
	// initializing says that the engine's own start gets a clock that stands still, so that its
	// memory is the same each time.
	initializing bool
	// shouldInterrupt is nil unless InterruptWhen was called.
	shouldInterrupt func() bool

	rejections     map[uint32]rejection // of promises with no handler, by their addresses
	rejectionCount int
}

type rejection struct {
	promise, reason handle
	number          int
}

// New returns a VM that passes its host values of up to maxValue bytes.
func New(host Host, maxValue int) *VM {
	return &VM{host: host, maxValue: maxValue, initializing: true}
}

// Init starts the engine in a new instance, and gives the guest functions with these names.
func (vm *VM) Init(ctx context.Context, module api.Module, functions []string) {
	vm.module = module
	if uint32(vm.call(ctx, initEngine)) != 0 {
		panic(errOutOfMemory)
	}
	vm.initializing = false
	vm.call(ctx, setStackSize, stackSize)
	vm.call(ctx, setRejectionHandler, 1)
	vm.state = State{
		scratch:    vm.pointer(ctx, malloc, scratchSize),
		lengthName: vm.copyIn(ctx, []byte("length")),
		undefined:  vm.pointer(ctx, getUndefined),
		natives:    vm.pointer(ctx, newObject),
	}
	for _, name := range functions {
		vm.setProperty(ctx, vm.state.natives, name, vm.newFromBytes(ctx, newHostFunction, []byte(name)))
	}
	global := vm.pointer(ctx, getGlobal)
	vm.call(ctx, setProperty, global, vm.copyIn(ctx, []byte("__meshlite")), vm.state.natives)
}

// Restore takes the place of Init and Load, in an instance that has another VM's memory.
func (vm *VM) Restore(module api.Module, state State) {
	vm.module = module
	vm.state = state
	vm.initializing = false
}

// Settle readies a loaded VM to be copied, and returns its state. A collection writes to every page,
// so the next is put off: a copy that serves a few small calls then shares most of its memory.
func (vm *VM) Settle(ctx context.Context) State {
	vm.call(ctx, runGC)
	size := uint64(uint32(vm.call(ctx, allocatedSize)))
	vm.call(ctx, setGCThreshold, size+gcHeadroom)
	return vm.state
}

// InterruptWhen has the engine call should now and then, and if that reports true, throw an
// [Exception] that the guest cannot catch. The meter stops any guest without it, but gives no stack trace.
func (vm *VM) InterruptWhen(ctx context.Context, should func() bool) {
	vm.shouldInterrupt = should
	vm.call(ctx, setInterruptHandler, 1)
}

// An Ending is how a load or a call ended.
type Ending struct {
	// Status and Output are those of the native ABI.
	Status uint32
	Output Value
	// Reusable says that nothing of the call is left under way.
	Reusable bool
}

// An Exception was thrown where the bundle could not catch it, as when it does not parse.
type Exception struct {
	Text, Stack string
}

func (e *Exception) Error() string { return e.Text }

// Load evaluates a bundle. It returns when that has ended, or for a server when the server has.
func (vm *VM) Load(ctx context.Context, bundle *Bundle) (Ending, error) {
	evaluated, exception := vm.evaluateModule(ctx, bundle.Code)
	if exception != nil {
		vm.placeBadRegExp(ctx, bundle.Code, exception)
		return Ending{}, exception
	}
	hooks := vm.property(ctx, vm.state.natives, "hooks")
	vm.state.load = vm.property(ctx, hooks, "load")
	vm.state.begin = vm.property(ctx, hooks, "begin")
	vm.state.reject = vm.property(ctx, hooks, "reject")
	vm.state.turn = vm.property(ctx, hooks, "turn")
	if _, err := vm.callHook(ctx, vm.state.load, evaluated, vm.write(ctx, Bool(bundle.Server))); err != nil {
		return Ending{}, err
	}
	return vm.runLoop(ctx)
}

func (vm *VM) evaluateModule(ctx context.Context, text string) (handle, *Exception) {
	code := vm.copyIn(ctx, []byte(text))
	name := vm.copyIn(ctx, []byte(BundleName))
	evaluated := vm.pointer(ctx, evaluate, code, uint64(len(text)), name, evaluateAsModule)
	vm.call(ctx, free, code)
	if vm.is(ctx, isException, evaluated) {
		return 0, vm.takeException(ctx)
	}
	return evaluated, nil
}

// Serve runs one operation of the native ABI to its end.
func (vm *VM) Serve(ctx context.Context, operation uint64, input []byte) (Ending, error) {
	_, err := vm.callHook(ctx, vm.state.begin, vm.write(ctx, Number(float64(operation))), vm.write(ctx, Bytes(input)))
	if err != nil {
		return Ending{}, err
	}
	return vm.runLoop(ctx)
}

// runLoop is the host's half of the event loop. Only the host can run the jobs of promises.
func (vm *VM) runLoop(ctx context.Context) (Ending, error) {
	for {
		if err := vm.runJobs(ctx); err != nil {
			return Ending{}, err
		}
		ending, err := vm.callHook(ctx, vm.state.turn)
		if err != nil {
			return Ending{}, err
		}
		if ending.Kind == KindList {
			return Ending{Status: uint32(ending.At(0).Number), Output: ending.At(1), Reusable: ending.At(2).Number != 0}, nil
		}
	}
}

// runJobs runs jobs until there are none, and reports the rejections that none of them has handled.
func (vm *VM) runJobs(ctx context.Context) error {
	for {
		ran := int32(vm.call(ctx, runJob))
		if ran < 0 {
			return vm.takeException(ctx)
		}
		if ran > 0 {
			continue
		}
		if len(vm.rejections) == 0 {
			return nil
		}
		unhandled := slices.SortedFunc(maps.Values(vm.rejections), func(a, b rejection) int { return cmp.Compare(a.number, b.number) })
		vm.rejections = nil
		for _, rejected := range unhandled {
			vm.call(ctx, freeValue, rejected.promise)
			if _, err := vm.callHook(ctx, vm.state.reject, rejected.reason); err != nil {
				return err
			}
		}
	}
}

// trackRejection notes that a promise was rejected with no handler, or has since been given one.
func (vm *VM) trackRejection(ctx context.Context, promise, reason handle, handled bool) {
	address := uint32(vm.call(ctx, valueAddress, promise))
	if earlier, found := vm.rejections[address]; found {
		delete(vm.rejections, address)
		vm.call(ctx, freeValue, earlier.promise)
		vm.call(ctx, freeValue, earlier.reason)
	}
	if handled {
		vm.call(ctx, freeValue, promise)
		vm.call(ctx, freeValue, reason)
		return
	}
	if len(vm.rejections) > vm.maxValue/valueSize {
		panic(errOutOfMemory) // A true engine holds more than that for each promise.
	}
	if vm.rejections == nil {
		vm.rejections = map[uint32]rejection{}
	}
	vm.rejectionCount++
	vm.rejections[address] = rejection{promise: promise, reason: reason, number: vm.rejectionCount}
}

// callHook frees the arguments' handles.
func (vm *VM) callHook(ctx context.Context, hook handle, arguments ...handle) (Value, error) {
	list := view(vm.module, vm.state.scratch, scratchSize)
	for index, argument := range arguments {
		binary.LittleEndian.PutUint32(list[4*index:], uint32(argument))
	}
	result := vm.pointer(ctx, callFunction, hook, vm.state.undefined, uint64(len(arguments)), vm.state.scratch)
	if vm.is(ctx, isException, result) {
		return Value{}, vm.takeException(ctx)
	}
	copied, err := (&reader{vm: vm, left: vm.maxValue}).read(ctx, result, 0)
	vm.call(ctx, freeValue, result)
	for _, argument := range arguments {
		vm.call(ctx, freeValue, argument)
	}
	return copied, err
}

// takeException returns the pending exception. The VM runs no code afterwards.
func (vm *VM) takeException(ctx context.Context) *Exception {
	thrown := vm.pointer(ctx, getException)
	exception := &Exception{Text: Text(vm.textOf(ctx, thrown)).String()}
	if vm.is(ctx, isObject, thrown) {
		stack := vm.property(ctx, thrown, "stack")
		exception.Stack = string(vm.textOf(ctx, stack))
	}
	return exception
}

func (vm *VM) clearException(ctx context.Context) {
	vm.call(ctx, freeValue, vm.pointer(ctx, getException))
}

// serveCall serves the guest's call of a host function, and returns its result, or 0 for an exception.
func (vm *VM) serveCall(ctx context.Context, name string, count, addresses uint64) handle {
	arguments, err := vm.readArguments(ctx, count, addresses)
	var result Value
	if err == nil {
		result, err = vm.host.Call(name, arguments)
	}
	if err == nil {
		return vm.write(ctx, result)
	}
	thrown := vm.pointer(ctx, newError)
	vm.setProperty(ctx, thrown, "message", vm.write(ctx, String(err.Error())))
	if coded, ok := errors.AsType[*Error](err); ok {
		vm.setProperty(ctx, thrown, "code", vm.write(ctx, String(coded.Code)))
	}
	vm.call(ctx, freeValue, vm.pointer(ctx, throw, thrown))
	vm.call(ctx, freeValue, thrown)
	return 0
}

func (vm *VM) readArguments(ctx context.Context, count, addresses uint64) (Value, error) {
	arguments := List()
	values := &reader{vm: vm, left: vm.maxValue}
	for index := range count {
		argument, err := values.read(ctx, vm.readWord(addresses+4*index), 0)
		if err != nil {
			return Value{}, err
		}
		arguments.List = append(arguments.List, argument)
	}
	return arguments, nil
}
