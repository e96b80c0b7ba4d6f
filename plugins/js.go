package plugins

// A JavaScript module is an engine with a bundle. The bundle serves the operations of the native
// ABI, and makes its host calls, through the functions in jsfunctions.go.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// maxLoadFailure bounds what is quoted of the reason why a bundle did not load.
const maxLoadFailure = 4096

// jsCode is what a JavaScript module has of its own. It shares the code of its engine.
type jsCode struct {
	engine  *compiledCode
	bundle  *quickjs.Bundle
	locator quickjs.Locator
	// shared has the loaded bundle for all its plugins and runs, if it loads the same way for each.
	shared snapshotSlot
}

// holdEngine starts to compile the engine of a JavaScript module, unless another module has the same.
func (c *compiledCode) holdEngine(engine []byte, bundle *quickjs.Bundle) error {
	mod, err := c.host.loadModule(context.Background(), &Spec{Module: engine})
	if err != nil {
		return err
	}
	mod.group = c.module.group // An uploaded engine queues for the compiler as any upload does.
	c.js = &jsCode{engine: c.host.holdCode(mod), bundle: bundle, locator: quickjs.NewLocator(bundle)}
	c.host.compilations.Go(func() {
		<-c.js.engine.ready
		mod.files.Release()
	})
	return nil
}

// awaitEngine makes the engine's code the module's own.
func (c *compiledCode) awaitEngine() error {
	engine := c.js.engine
	<-engine.ready
	if engine.err != nil {
		return engine.err
	}
	if _, isEngine := engine.abi.(jsABI); !isEngine {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module has a JavaScript bundle, but not the engine that runs one")
	}
	c.runtime = engine.runtime
	c.compiled = engine.compiled
	c.image = engine.image
	if !c.js.bundle.Server {
		c.abi = engine.abi
	}
	return nil
}

func (j *jsCode) close() {
	j.shared.clear()
	j.engine.release()
}

// jsABI is the ABI of the JavaScript engine.
type jsABI struct{}

func (jsABI) name() string { return "javascript" }

func (jsABI) singleInstance() bool { return false }

func (jsABI) impliedNeeds(string, string) Needs { return Needs{} }

func (jsABI) newDriver(inst *instance) driver { return newJSDriver(inst) }

func (jsABI) link(ctx context.Context, runtime wazero.Runtime) error {
	return quickjs.Link(ctx, runtime, func(ctx context.Context) *quickjs.VM {
		return invocationOf(ctx).instance.driver.(*jsDriver).vm
	})
}

// A jsDriver is the [driver] of a JavaScript module, and the [quickjs.Host] of its engine.
type jsDriver struct {
	operations
	vm *quickjs.VM
	// steps are those of the invocation that is running, unless a run keeps them.
	steps overlappingSteps
	// observed says that the guest has learnt something that could differ for another instance.
	observed bool
	// monitor is nil unless the guest runs a script.
	monitor scripting.Monitor

	stdout, stderr io.Writer
	stdin          io.ReadCloser // nil unless the instance is a server
	hasReadInput   bool
}

func newJSDriver(inst *instance) *jsDriver {
	d := &jsDriver{
		stdout: outputWriter{instance: inst, to: &inst.stdout, limit: maxPrinted},
		stderr: outputWriter{instance: inst, to: &inst.stderr, limit: maxPrinted},
	}
	d.operations = operations{instance: inst, guest: d}
	d.vm = quickjs.New(d, int(min(inst.plugin.spec.Memory, math.MaxInt32)))
	return d
}

// start gives the instance its loaded bundle. See snapshot.go.
func (d *jsDriver) start(ctx context.Context, module api.Module) error {
	if d.instance.code.js == nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, `the module is the JavaScript engine alone: make a plugin with "meshlite plugin build"`)
	}
	return d.restoreOrLoad(ctx, module)
}

// load evaluates the bundle in a new engine. For a server, it returns when the server has ended.
func (d *jsDriver) load(ctx context.Context, module api.Module) error {
	defer d.steps.end(d.instance)
	d.vm.Init(ctx, module, jsFunctionNames())
	ending, err := d.vm.Load(ctx, d.instance.code.js.bundle)
	d.instance.invocation.stopIfRefusedMemory()
	switch {
	case err != nil:
		return d.loadFailure(d.describeException(err))
	case ending.Status != statusText:
		return d.loadFailure(ending.Output.String())
	default:
		return nil
	}
}

func (d *jsDriver) loadFailure(reason string) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "%s", d.instance.plugin.redactor.Excerpt(reason, maxLoadFailure))
}

// describeException returns an error's text, with its place in the author's files if it has one.
func (d *jsDriver) describeException(err error) string {
	exception, ok := errors.AsType[*quickjs.Exception](err)
	if !ok {
		return err.Error()
	}
	return strings.TrimSpace(fmt.Sprintf("%.1000s\n%s", exception.Text, d.instance.code.js.locator.Locate(exception.Stack)))
}

func (d *jsDriver) enter(ctx context.Context, op uint64, head, tail []byte) (status uint32, output []byte, err error) {
	inst := d.instance
	defer d.steps.end(inst)
	d.attachMonitor(ctx)
	ending, err := d.vm.Serve(ctx, op, slices.Concat(head, tail))
	d.reportThrown(ending, err)
	inst.invocation.stopIfRefusedMemory()
	inst.broken = !ending.Reusable
	if err != nil {
		return statusFailure, []byte(d.describeException(err)), nil
	}
	output = fieldOf(ending.Output)
	if limit := inst.plugin.host.limits.Message; tool.Size(len(output)) > limit {
		return 0, nil, resultTooLarge(limit)
	}
	return ending.Status, output, nil
}

// serveJS runs a server's bundle in a new instance, until it ends.
func serveJS(ctx context.Context, inst *instance, stdin io.ReadCloser, stdout, stderr io.Writer) error {
	d := newJSDriver(inst)
	d.stdin = stdin
	d.stdout = stdout
	d.stderr = stderr
	inst.driver = d
	if err := inst.instantiate(ctx, inst.moduleConfig(), "_initialize"); err != nil {
		return err
	}
	err := d.load(ctx, inst.module)
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return tool.Errorf(tool.Crashed, tool.Unknown, "the plugin failed: %s", failure.Message)
	}
	if err == nil && !d.hasReadInput {
		return tool.Errorf(tool.Crashed, tool.Unknown, "the plugin exited with status 0, and never read its input: "+
			`code that does not import "meshlite" is run as a stdio server`)
	}
	return err
}
