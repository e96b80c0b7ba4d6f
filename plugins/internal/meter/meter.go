// Package meter makes WebAssembly guests interruptible.
//
// Compiled guest code cannot be preempted: a guest that spins holds its thread, and
// freezes the process at the next garbage collection. [Rewrite] makes a module count
// down its fuel as it works and, a few times in a millisecond, call the host. There the Go
// scheduler gets its turn, and the guest is stopped if the call's context has ended.
// The guest reads the context on its own goroutine, so nothing writes to a running
// instance and a call needs no watcher.
//
// Rewrite also bounds what wazero's memory limit leaves out: the call stack, tables,
// function references, and what the decoder and the compiler allocate.
//
// To follow a rewrite, start at module.go, which copies one section after another with the
// help of sections.go. function.go reads each function's code, instrument.go writes the meter's
// own code into it, data.go takes out the data, and compilecost.go refuses code that would be too costly to compile.
package meter

import (
	"context"
	"errors"
	"fmt"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// ImportModule names the host module that metered guests import. A guest may not import it itself.
const ImportModule = "meshlite:meter"

// The error of a call that the meter ended wraps one of these. The instance must not be used afterwards.
var (
	ErrInterrupted    = errors.New("the guest was interrupted")
	ErrStackExhausted = errors.New("stack overflow: the guest's calls nest too deeply")
)

const (
	// fuelPerYield is the fuel between two yields. A unit is about one byte of code run.
	fuelPerYield = 1 << 20
	// stackLimit bounds the estimated bytes of native stack in use.
	stackLimit = 8 << 20

	maxTableElements = 1 << 20 // in all of a module's tables
	maxTables        = 100
	maxGlobals       = 10_000
	maxSignature     = 1_000  // parameters, and results
	maxLocals        = 50_000 // in one function
)

// The functions of [ImportModule].
const (
	yieldName    = "yield"
	overflowName = "overflow"
)

// Rewrite returns a module that computes what wasm does, and that stops soon after the
// context of a call or of its instantiation ends. Calls to WASI check the context too;
// any other host function that can be slow must check it itself.
//
// It accepts WebAssembly 2.0, and leaves type checking to the compiler. Of the custom
// sections it keeps only the names of functions.
func Rewrite(wasm []byte) ([]byte, error) {
	sections, err := splitSections(wasm)
	if err != nil {
		return nil, err
	}
	return newModule().rewrite(sections)
}

// RewriteAndSplit is [Rewrite], but takes a large module's data out of it. The caller must put that
// in each instance's memory before the module starts.
//
// Go's linker splits a module's data into tens of thousands of segments, and applying those is most
// of the time that starting an instance would take.
func RewriteAndSplit(wasm []byte) ([]byte, Data, error) {
	sections, err := splitSections(wasm)
	if err != nil {
		return nil, Data{}, err
	}
	m := newModule()
	m.splitData = true
	metered, err := m.rewrite(sections)
	return metered, m.data, err
}

// Instantiate adds [ImportModule] to a runtime, which can then run metered modules.
func Instantiate(ctx context.Context, runtime wazero.Runtime) error {
	return InstantiateWithHook(ctx, runtime, func(context.Context) {})
}

// InstantiateWithHook is [Instantiate] for a host that schedules its guests. Each yield first calls
// onYield with the call's context, on the guest's goroutine. It may block.
func InstantiateWithHook(ctx context.Context, runtime wazero.Runtime, onYield func(context.Context)) error {
	yield := func(ctx context.Context, _ []uint64) {
		onYield(ctx)
		stopIfEnded(ctx)
	}
	_, err := runtime.NewHostModuleBuilder(ImportModule).
		NewFunctionBuilder().WithGoFunction(api.GoFunc(yield), nil, nil).Export(yieldName).
		NewFunctionBuilder().WithGoFunction(api.GoFunc(overflow), nil, nil).Export(overflowName).
		Instantiate(ctx)
	if err != nil {
		return fmt.Errorf("instantiate %s: %w", ImportModule, err)
	}
	return nil
}

// stopIfEnded ends the call if its context has ended.
// A panic is how a host function ends a call: wazero returns it as the call's error.
func stopIfEnded(ctx context.Context) {
	if ctx.Err() != nil {
		panic(fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(ctx)))
	}
}

func overflow(context.Context, []uint64) { panic(ErrStackExhausted) }
