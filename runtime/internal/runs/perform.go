package runs

// This file carries steps out, each on a goroutine of its own. A step has its effect only once the
// log says that it may have. So after a crash that is all that is known of it: it is in doubt.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/blobs"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/tasks"
	"github.com/meshlite/meshlite/tool"
)

// intendToSend prepares a new step to be performed as soon as its start is logged. It reports false
// for one that begins at rest.
func (a *activation) intendToSend(s *step) bool {
	if s.action.Refusal != nil || s.action.Kind == durable.Ask || s.action.Kind == durable.WaitSignal {
		return false
	}
	s.progress.Sent = true
	if s.action.Kind == durable.CallTool || s.action.Kind == durable.StartTask {
		a.route(s, &s.progress)
	}
	return true
}

// route says in p how a step's call would be made now.
func (a *activation) route(s *step, p *progress) {
	to, address, _ := a.engine.cfg.Dispatcher.Locate(s.action.Call.Name)
	p.StartsTask = s.action.Kind == durable.StartTask || to.Durable
	p.Peer = ""
	p.From = ""
	if !p.StartsTask && s.action.Call.IdempotencyKey == "" {
		a.setPeer(p, to.Peer, address)
	}
}

// setPeer says that a call goes to a peer, or with "" that it does not. A call that is safe to
// repeat needs no key there, and with one the dispatcher's own retries would get the first failure.
func (a *activation) setPeer(p *progress, peer, address string) {
	p.Peer = ""
	p.From = ""
	if peer != "" && !a.engine.cfg.Dispatcher.SafeToRepeat(address) {
		p.Peer = peer
		p.From = a.engine.cfg.Node
	}
}

// perform carries a step out until it ends or comes to rest, and hands it back.
func (a *activation) perform(s *step) {
	defer func() { a.handedBack <- s }()
	var result tool.Result
	var err error
	switch s.action.Kind {
	case durable.Request:
		err = a.noteAndSend(s, a.sendRequest)
	case durable.SendSignal:
		err = a.noteAndSend(s, a.sendSignal)
	default:
		result, err = a.callTool(s)
	}

	failure, _ := errors.AsType[*tool.Error](err)
	cutShort := failure != nil && a.causedByStop(failure)
	switch {
	case errors.Is(err, errAtRest):
		s.progress.Sent = false
		s.inDoubt = false
		s.progressIsUnlogged = true
	case cutShort && failure.Outcome == tool.NotRun && !s.inDoubt:
		s.progress.Sent = false
		s.progressIsUnlogged = true
	case cutShort:
		s.inDoubt = true
	default:
		s.end(result, err)
	}
}

// causedByStop reports whether a step has failed because the node is stopping, or the plugin is
// going and with it its grants. That is not the step's outcome: it is taken up again later.
func (a *activation) causedByStop(failure *tool.Error) bool {
	switch {
	case a.work.Err() != nil:
		return true
	case failure.Code == tool.Unavailable:
		return a.engine.draining.Load()
	default:
		refused := failure.Code == tool.NotFound || failure.Code == tool.Denied
		return refused && a.engine.pluginFor(a.plugin) == nil
	}
}

// errAtRest means that a step's call has returned, and the step now waits for answers or for a task.
var errAtRest = errors.New("the step is at rest")

// noteAndSend calls send, once the log says that the step may have had its effect.
func (a *activation) noteAndSend(s *step, send func(*step) error) error {
	if !s.progress.Sent {
		if err := a.noteSent(s, s.progress); err != nil {
			return err
		}
	}
	return send(s)
}

func (a *activation) sendRequest(s *step) error {
	ctx, cancel := context.WithTimeout(a.work, cmp.Or(s.action.Timeout, a.engine.cfg.Limits.CallTimeout))
	defer cancel()
	return s.action.Send(ctx)
}

func (a *activation) sendSignal(s *step) error {
	_, err := a.engine.cfg.Dispatcher.Call(a.work, new(a.stepCall(s)))
	return err
}

// stepCall returns a copy of a step's call, made for whomever the run is. No active call surrounds
// a step, from which the dispatcher could tell that.
func (a *activation) stepCall(s *step) tool.Call {
	call := *s.action.Call
	call.Caller.OnBehalfOf = new(a.call.Caller.Principal())
	return call
}

// noteSent logs that a step is about to have its effect, as next describes.
func (a *activation) noteSent(s *step, next progress) error {
	next.Sent = true
	next.SentAt = time.Now()
	note := event{kind: progressed, step: s.number, data: next.encode()}
	delays := retryBackoff
	for {
		err := a.log.append(a.work, logWrite{events: note.appendTo(nil)}, a.apply)
		if err == nil {
			s.progress = next
			s.progressIsUnlogged = false
			return nil
		}
		if errors.Is(err, tasks.ErrGone) {
			a.stop(context.Canceled)
		}
		if !delays.Wait(a.work) {
			return tool.Interrupted(a.work, tool.NotRun)
		}
	}
}

// callTool makes a step's call, or the next round of it.
func (a *activation) callTool(s *step) (tool.Result, error) {
	a.awaitTool(s.action.Call)
	if a.engine.draining.Load() {
		return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
	}
	if s.inDoubt {
		if err := a.checkRepeat(s); err != nil {
			return tool.Result{}, err
		}
	} else {
		next := s.progress
		a.route(s, &next)
		if !next.Sent || next.StartsTask != s.progress.StartsTask || next.Peer != s.progress.Peer {
			if err := a.noteSent(s, next); err != nil {
				return tool.Result{}, err
			}
		}
	}

	p := &s.progress
	state, responses := p.RequestState, p.Responses
	for range dispatch.MaxRounds {
		result, err := a.callRound(s, state, responses)
		if err == nil && result.Type == tool.Task && s.action.Kind == durable.CallTool {
			p.Task = rawjson.GetString(result.JSON, "taskId")
			return result, errAtRest
		}
		if err != nil || result.Type != tool.InputRequired {
			return result, err
		}

		var questions map[string]json.RawMessage
		if encoded := rawjson.Get(result.JSON, "inputRequests"); encoded != nil && json.Unmarshal(encoded, &questions) != nil {
			return result, tool.Errorf(tool.Protocol, tool.Unknown, "the source's inputRequests is not an object")
		}
		state = rawjson.GetString(result.JSON, "requestState")
		confirmation := confirmationIn(questions)
		responses = p.Confirmations[confirmation]
		switch {
		case responses != nil:
			// A rule's request state does not last, so the call was made afresh, and gets the answer again.
		case p.Round >= dispatch.MaxRounds:
			return result, errEndlessRounds()
		case len(questions) == 0:
			backoff.Sleep(a.work, 100*time.Millisecond) // The tool only wants to be called again.
		default:
			p.Round++
			p.Questions = questions
			if confirmation == "" {
				p.RequestState = state
			}
			return result, errAtRest
		}
	}
	return tool.Result{}, errEndlessRounds()
}

func errEndlessRounds() error {
	return tool.Errorf(tool.Protocol, tool.Unknown, "the source still required input after %d rounds", dispatch.MaxRounds)
}

// confirmationIn returns the digest of the question by which a rule asks the user to confirm a call,
// or "" if the questions are a tool's.
func confirmationIn(questions map[string]json.RawMessage) string {
	question := questions[dispatch.ConfirmKey]
	if question == nil || len(questions) > 1 {
		return ""
	}
	return blobs.Digest([]byte(rawjson.GetString(rawjson.Get(question, "params"), "message")))
}

// checkRepeat returns nil if a call that is in doubt may be made again.
func (a *activation) checkRepeat(s *step) error {
	cfg := &a.engine.cfg
	p := &s.progress
	_, address, _ := cfg.Dispatcher.Locate(s.action.Call.Name)
	// A key belongs to the node that sent it, so another replica cannot ask with it.
	remembered := p.StartsTask || s.action.Call.IdempotencyKey != "" || p.Peer != "" && p.From == cfg.Node
	switch {
	case remembered && s.age() < cfg.Limits.Retention:
		return nil
	case !p.StartsTask && cfg.Dispatcher.SafeToRepeat(address):
		p.Peer = ""
		return nil
	case remembered:
		return unknownOutcomeError(s, "that was longer ago than results are kept (limits.retention)")
	default:
		return unknownOutcomeError(s, "no retry pattern says that it is safe to run again")
	}
}

// age returns how long ago a step was sent.
func (s *step) age() time.Duration {
	if s.progress.SentAt.IsZero() {
		return time.Since(s.started)
	}
	return time.Since(s.progress.SentAt)
}

func (a *activation) callRound(s *step, state string, responses []byte) (tool.Result, error) {
	call := a.stepCall(s)
	call.RequestState = state
	call.InputResponses = responses
	call.Trace = a.call.Trace
	call.Route.Depth = a.call.Route.Depth + 1
	call.Back = stepBack{run: a, key: a.questionKey(s)}
	ctx := a.work
	if s.progress.StartsTask {
		start := durable.Start{ID: a.childID(s), At: s.action.At}
		if s.action.Kind == durable.CallTool {
			start.Parent = a.id
		}
		ctx = durable.WithStart(ctx, start)
		call.Route.Detached = true
		call.Back = nil
	} else {
		call.Timeout = s.action.Timeout
	}
	return a.engine.cfg.Dispatcher.CallForStep(ctx, &call, func(sent *tool.Call, to dispatch.Destination) error {
		return a.beforeSend(s, sent, to)
	})
}

// beforeSend gives a call to a peer its idempotency key, once the log says which peer that is.
func (a *activation) beforeSend(s *step, call *tool.Call, to dispatch.Destination) error {
	p := &s.progress
	switch {
	case s.inDoubt && p.Peer == "":
		return nil // It is safe to repeat anywhere.
	case s.inDoubt && to.Peer != p.Peer:
		return tool.Errorf(tool.Unavailable, tool.NotRun, "only %s knows how it ended, and is out of reach", p.Peer)
	case s.inDoubt:
		call.Meta = rawjson.Set(call.Meta, tasks.RepeatAgeKey, strconv.AppendInt(nil, s.age().Milliseconds(), 10))
	case to.Peer != p.Peer:
		next := *p
		a.setPeer(&next, to.Peer, call.Route.Address)
		if next.Peer != p.Peer {
			if err := a.noteSent(s, next); err != nil {
				return err
			}
		}
	}
	if p.Peer != "" {
		call.IdempotencyKey = fmt.Sprintf("meshlite-step:%s/%d/%d", a.log.name, s.number, p.Round)
	}
	return nil
}

// childID returns the id of the task that a step starts.
func (a *activation) childID(s *step) string {
	return durable.DerivedID("step", a.log.name, strconv.FormatUint(s.number, 10))
}

// awaitTool waits for a step's tool on a node that has only just started, where its source may be
// starting, its peer dialling, or the program about to add it. A run that began here does not wait.
func (a *activation) awaitTool(call *tool.Call) {
	e := a.engine
	dispatcher := e.cfg.Dispatcher
	if _, _, found := dispatcher.Locate(call.Name); found {
		return
	}
	dispatcher.AwaitStart(a.work)
	if a.created.After(e.started) || !strings.Contains(call.Name, "/") {
		return
	}
	timeout := time.After(time.Until(e.started.Add(tasks.SourceWait)))
	for {
		changed := dispatcher.Changed() // before the look-up, so that no change is missed
		if _, _, found := dispatcher.Locate(call.Name); found || dispatcher.Draining() || !dispatcher.Allows(&call.Caller, call.Name) {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-a.work.Done():
			return
		}
	}
}
