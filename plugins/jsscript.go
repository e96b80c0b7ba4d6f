package plugins

// A script of code mode is a call of a JavaScript module whose Back is a [scripting.Monitor].

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// attachMonitor notes whether the operation that begins is a script.
func (d *jsDriver) attachMonitor(ctx context.Context) {
	inst := d.instance
	if !inst.plugin.spec.Fresh || inst.invocation.call == nil {
		return
	}
	d.monitor, _ = inst.invocation.call.Back.(scripting.Monitor)
	if d.monitor == nil {
		return
	}
	d.monitor.Begin()
	d.vm.InterruptWhen(ctx, func() bool {
		return inst.memory.Err() != nil || d.monitor.ShouldInterrupt(tool.Size(inst.module.Memory().Size()))
	})
}

// reportThrown tells a script's monitor what ended the guest, if that was a failure.
func (d *jsDriver) reportThrown(ending quickjs.Ending, err error) {
	switch {
	case d.monitor == nil:
	case err != nil:
		d.monitor.Threw(d.describeException(err))
	case ending.Status == statusFailure:
		d.monitor.Threw(ending.Output.String())
	}
}

// waitForStep is step_wait outside a run.
func (d *jsDriver) waitForStep(timeout time.Duration) message {
	if d.monitor != nil {
		d.monitor.BeginWait(d.steps.running > 0 || len(d.steps.queued) > 0)
		defer d.monitor.EndWait()
	}
	return d.steps.wait(d.instance.invocation, timeout)
}
