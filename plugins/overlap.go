package plugins

// JavaScript never blocks in a host call, so it has steps outside a run too. They are logged nowhere.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxOverlappingSteps have their effects at once, as in a run. The rest wait their turn.
	maxOverlappingSteps = 64
	// stepOverhead is about what the host holds for a waiting step, beside its request.
	stepOverhead = 256
	// inputChunk is the most that one step reads of a server's input.
	inputChunk = 32 << 10
	// readInputStep is the name of that step.
	readInputStep = "read_input"
)

// overlappingSteps are the steps of one invocation. Only the guest's goroutine calls its methods.
type overlappingSteps struct {
	started uint64
	queued  []queuedStep
	running int // those that have left the queue, and that the guest has yet to be given
	asking  int // those of them that wait for a person or a model

	// These are set when the first step leaves the queue.
	ended  chan endedStep
	ctx    context.Context
	cancel context.CancelFunc
	// cancelStep has a function for each running step, by its number.
	cancelStep map[uint64]context.CancelFunc

	// unread is the size of the replies in ended.
	unread atomic.Int64
}

type queuedStep struct {
	number  uint64
	call    hostCall
	request message
	// cancelled says that the step is to end without its effect.
	cancelled bool
}

type endedStep struct {
	number uint64
	asks   bool
	reply  durable.Reply
}

// start serves step_start. The step has no effect until the guest waits, since only then is it
// known whether the call holds the state's lock.
func (s *overlappingSteps) start(inv *invocation, name string, call hostCall, request message) (message, error) {
	if call.plan == nil {
		return nil, notAStepError(name)
	}
	if err := inv.checkRequestSize(request); err != nil {
		return nil, err
	}
	if err := inv.instance.memory.Charge(len(request) + stepOverhead); err != nil {
		panic(err)
	}
	s.started++
	place := len(s.queued)
	if name == readInputStep {
		place = 0 // A server whose requests fill the queue must still hear its client.
	}
	s.queued = slices.Insert(s.queued, place, queuedStep{number: s.started, call: call, request: request})
	return message{}.addNumber(s.started), nil
}

// cancelOne makes a step end soon, if it has not. The guest is still given its reply.
func (s *overlappingSteps) cancelOne(number uint64) {
	if cancel, isRunning := s.cancelStep[number]; isRunning {
		cancel()
	}
	if index := slices.IndexFunc(s.queued, func(step queuedStep) bool { return step.number == number }); index >= 0 {
		s.queued[index].cancelled = true
	}
}

// wait serves step_wait.
func (s *overlappingSteps) wait(inv *invocation, timeout time.Duration) message {
	for len(s.queued) > 0 && s.running < maxOverlappingSteps {
		s.launch(inv, s.dequeue(inv.instance))
	}
	if s.asking > 0 && inv.written == 0 {
		_ = inv.commitEarly() // The call fails at its end if the store has.
	}

	inst := inv.instance
	inst.turn.Pause()
	defer inst.turn.Resume()
	if inst.activity != nil {
		inst.activity.beginWait()
		defer inst.activity.endWait()
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case step := <-s.ended:
		s.take(step)
		return stepReply(step.number, step.reply)
	case <-timer.C:
	case <-inv.ctx.Done():
	}
	return nil
}

func (s *overlappingSteps) dequeue(inst *instance) queuedStep {
	step := s.queued[0]
	s.queued[0] = queuedStep{}
	s.queued = s.queued[1:]
	inst.memory.Refund(len(step.request) + stepOverhead)
	return step
}

// launch carries a step out in the background.
func (s *overlappingSteps) launch(inv *invocation, step queuedStep) {
	if s.ended == nil {
		s.ended = make(chan endedStep, maxOverlappingSteps)
		s.ctx, s.cancel = context.WithCancel(inv.ctx)
		s.cancelStep = map[uint64]context.CancelFunc{}
	}
	action := step.call.plan(inv, step.request)
	refusal := inv.prepare(&action, step.call.asks)
	if step.cancelled {
		refusal = tool.Errorf(tool.Cancelled, tool.NotRun, "the plugin cancelled the step")
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.cancelStep[step.number] = cancel
	s.running++
	if step.call.asks {
		s.asking++
	}
	go func() {
		result, err := tool.Result{}, refusal
		if err == nil {
			result, err = inv.carryOut(ctx, &action)
		}
		s.ended <- endedStep{number: step.number, asks: step.call.asks, reply: s.hold(inv.plugin, action.Reply(result, err))}
	}()
}

// hold counts a reply as unread. One that the guest could have no room for becomes an error.
func (s *overlappingSteps) hold(plugin *Plugin, reply durable.Reply) durable.Reply {
	size := int64(len(reply.Message))
	if tool.Size(s.unread.Add(size)) > plugin.spec.Memory {
		reply = plugin.replyOf(nil, tool.Errorf(tool.TooLarge, tool.Unknown,
			"the replies that wait to be read are larger than the memory limit of %s", plugin.spec.Memory))
		s.unread.Add(int64(len(reply.Message)) - size)
	}
	return reply
}

func (s *overlappingSteps) take(step endedStep) {
	s.cancelStep[step.number]()
	delete(s.cancelStep, step.number)
	s.running--
	if step.asks {
		s.asking--
	}
	s.unread.Add(-int64(len(step.reply.Message)))
}

// end cancels what is under way, and waits for it, since nothing may use a call that has returned.
func (s *overlappingSteps) end(inst *instance) {
	for len(s.queued) > 0 {
		s.dequeue(inst)
	}
	if s.ended != nil {
		s.cancel()
		inst.turn.Pause()
		for s.running > 0 {
			s.take(<-s.ended)
		}
		inst.turn.Resume()
	}
	*s = overlappingSteps{}
}

// planReadInput plans a server's read of its standard input. The reply is empty at the end.
func (d *jsDriver) planReadInput(inv *invocation, _ message) durable.Action {
	d.hasReadInput = true
	var chunk []byte
	action := inv.plugin.newAction(durable.Request, "standard input", func(tool.Result) (message, error) {
		return optionalReply(chunk, len(chunk) > 0), nil
	})
	action.Send = func(ctx context.Context) error {
		// A read is cancelled only when the server has ended.
		defer context.AfterFunc(ctx, func() { d.stdin.Close() })()
		buffer := inputBuffers.Get().(*[inputChunk]byte)
		defer inputBuffers.Put(buffer)
		size, err := d.stdin.Read(buffer[:])
		chunk = bytes.Clone(buffer[:size])
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	return action
}

var inputBuffers = sync.Pool{New: func() any { return new([inputChunk]byte) }}
