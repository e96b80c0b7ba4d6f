package plugins

// This file is the host's half of a run. The guest gets a fresh instance, and everything that could
// differ between two of those comes from a [durable.Execution], which the runtime supplies.

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/sys"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/tool"
)

// A runGuest is what an instance has when it executes a run.
type runGuest struct {
	durable.Execution
	// ended is the reply of step_wait for a step that poll_oneoff has announced, or nil.
	ended message
}

// executionOf returns the execution that a call is for, or nil if it is an ordinary one.
func executionOf(call *tool.Call) durable.Execution {
	if !call.Route.Detached {
		return nil
	}
	execution, _ := call.Back.(durable.Execution)
	return execution
}

// execute runs a run's guest until it returns or the execution stops it. A run that has yet to
// begin does so on the current version.
func (p *Plugin) execute(ctx context.Context, current *version, call *tool.Call, execution durable.Execution) (tool.Result, error) {
	if current == nil {
		return tool.Result{}, execution.Postpone(notRunningError())
	}
	if execution.Origin() == (durable.Origin{}) {
		marks := current.marks[call.Name]
		if !marks.Durable {
			return tool.Result{}, tool.Errorf(tool.NotFound, tool.NotRun, "the plugin no longer has a durable tool named %.100q", call.Name)
		}
		stateKey, err := marks.StateKey(call)
		if err != nil {
			return tool.Result{}, err
		}
		execution.Begin(durable.Origin{Module: current.module.digest, StateKey: stateKey}, current.module.read)
	}
	origin := execution.Origin()
	code, err := p.host.holdRunCode(ctx, origin.Module, execution.Module)
	if err != nil {
		return tool.Result{}, execution.Postpone(err)
	}
	defer code.release()
	if code.abi != (nativeABI{}) && code.abi != (jsABI{}) {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "only a module with the native ABI or JavaScript can have durable tools")
	}

	granted, err := p.admit(ctx, 0)
	if err != nil {
		return tool.Result{}, execution.Postpone(err)
	}
	defer granted.release()
	execution.Ready()
	inst := newInstance(p, code)
	inst.run = &runGuest{Execution: execution}
	if err := inst.start(ctx); err != nil {
		return tool.Result{}, err
	}
	defer inst.close()
	var result tool.Result
	err = inst.invoke(&invocation{ctx: ctx, call: call, stateKey: origin.StateKey}, func(ctx context.Context) (err error) {
		result, err = inst.driver.call(ctx, call)
		inst.invocation.stopIfRefusedMemory()
		return err
	})
	inst.postponeIfMemoryIsShort()
	if limit := p.host.limits.Message; err == nil && tool.Size(len(result.JSON)) > limit {
		err = resultTooLarge(limit)
	}
	return result, err
}

// configure gives the guest the run's clock and random numbers.
func (r *runGuest) configure(config wazero.ModuleConfig) wazero.ModuleConfig {
	const resolution = sys.ClockResolution(time.Microsecond)
	walltime := func() (seconds int64, nanoseconds int32) {
		now := r.Now()
		return now.Unix(), int32(now.Nanosecond())
	}
	return config.
		WithWalltime(walltime, resolution).
		WithNanotime(func() int64 { return r.Now().UnixNano() }, resolution).
		WithRandSource(r)
}

// postponeIfMemoryIsShort has a run tried again if other instances left it too little memory.
func (inst *instance) postponeIfMemoryIsShort() {
	if err := inst.memory.Err(); inst.run != nil && tool.CodeOf(err) == tool.Overloaded {
		_ = inst.run.Postpone(err) // The guest has stopped already.
	}
}

// stopIfRefusedMemory stops a guest that has carried on after it was refused memory. In another
// execution of a run it might get that memory, so nothing that it does afterwards may be logged.
func (inv *invocation) stopIfRefusedMemory() {
	if err := inv.instance.memory.Err(); err != nil {
		panic(errors.New("it was refused memory"))
	}
}

// stopOn stops the guest if its execution has given an error.
func (inv *invocation) stopOn(err error) {
	if err != nil {
		panic(err)
	}
}

func (inv *invocation) isReplaying() bool {
	return inv.instance.run != nil && inv.instance.run.Replaying()
}

// observe returns what serve gives, or in a replay what it gave before.
func (inv *invocation) observe(name string, request message, serve func() durable.Reply) durable.Reply {
	run := inv.instance.run
	if run == nil {
		return serve()
	}
	inv.stopIfRefusedMemory()
	reply, err := run.Observe(name, request, func() durable.Reply {
		reply := serve()
		if inv.stateErr != nil {
			inv.stopOn(run.Postpone(inv.stateErr)) // A run never sees the store fail.
		}
		return reply
	})
	inv.stopOn(err)
	return reply
}

func (inv *invocation) startStep(name string, call *hostCall, request message) uint64 {
	inv.stopIfRefusedMemory()
	request = bytes.Clone(request)
	step, err := inv.instance.run.StartStep(name, request, func() durable.Action { return call.plan(inv, request) })
	inv.stopOn(err)
	return step
}

func (inv *invocation) waitInRun(wait durable.Wait) (step uint64, reply durable.Reply) {
	inv.stopIfRefusedMemory()
	inv.instance.turn.Pause()
	step, reply, err := inv.instance.run.Wait(wait)
	inv.instance.turn.Resume()
	inv.stopOn(err)
	inv.forgetEndedTransaction()
	if step != durable.NoStep {
		inv.printed = 0
	}
	return step, reply
}

// forgetEndedTransaction catches up with a commit that the execution has made.
func (inv *invocation) forgetEndedTransaction() {
	if !inv.instance.run.HoldsState() {
		inv.takeTransaction()
	}
}

func serveStepStart(inv *invocation, request message) (message, error) {
	if inv.instance.run == nil || inv.call == nil {
		return nil, notInRunError("start a step")
	}
	name := request.nextText()
	call := hostCalls[name]
	if call.plan == nil {
		return nil, notAStepError(name)
	}
	return message{}.addNumber(inv.startStep(name, &call, request.next())), nil
}

func notAStepError(name string) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "%.40q is not a host call that can be a step", name)
}

// stepReply is the reply of step_wait.
func stepReply(step uint64, reply durable.Reply) message {
	return message{}.addNumber(step).addFlag(reply.Failed).addBytes(reply.Message)
}

func serveStepWait(inv *invocation, request message) (message, error) {
	run := inv.instance.run
	if run == nil || inv.call == nil {
		return nil, notInRunError("wait for a step")
	}
	sleep := request.nextDuration()
	if sleep > durable.Forever-time.Millisecond {
		sleep = durable.Forever
	}
	if sleep > 0 {
		inv.awaitStep(sleep)
	}
	reply := run.ended
	run.ended = nil
	return reply, nil
}

// awaitStep waits until step_wait has a step to give, and reports whether it has.
func (inv *invocation) awaitStep(sleep time.Duration) bool {
	run := inv.instance.run
	if run.ended == nil {
		if step, reply := inv.waitInRun(durable.Wait{Step: durable.AnyStep, Sleep: sleep}); step != durable.NoStep {
			run.ended = stepReply(step, reply)
		}
	}
	return run.ended != nil
}

// continueRun is the end of a call whose guest wants to start again with new arguments.
func (inv *invocation) continueRun(arguments []byte) (tool.Result, error) {
	if inv.instance.run == nil {
		return tool.Result{}, abiError("tried to continue, which only a durable tool can")
	}
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	if !isObject(arguments) {
		return tool.Result{}, abiError("tried to continue with arguments that are not a JSON object")
	}
	inv.instance.run.Continue(arguments)
	return tool.Text(""), nil
}
