package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const (
	// MaxRounds bounds the rounds of a call, after the first.
	MaxRounds    = 64
	maxQuestions = 64 // in one round
	// emptyRoundDelay is the wait after a round that asks nothing, and only wants to be called again.
	emptyRoundDelay = 100 * time.Millisecond
)

// CallAllRounds serves all the rounds of a call, where [Dispatcher.Call] serves one. When a result
// requires input, it asks the caller through call.Back, and calls again with the answers.
func (d *Dispatcher) CallAllRounds(ctx context.Context, call *tool.Call) (tool.Result, error) {
	active := newActiveCall(ctx)
	first := *call
	result, err := d.dispatch(active, &first)
	if err != nil || result.Type != tool.InputRequired {
		return result, err
	}
	return d.serveLaterRounds(ctx, *call, active.start, first.Route, result, d.Call)
}

// CallAllRoundsWith serves all the rounds of a call as [Dispatcher.CallAllRounds] does, but makes each
// of them with callOnce.
func (d *Dispatcher) CallAllRoundsWith(ctx context.Context, call *tool.Call, callOnce tool.Handler) (tool.Result, error) {
	start := time.Now()
	result, err := callOnce(ctx, new(*call))
	if err != nil || result.Type != tool.InputRequired {
		return result, err
	}
	return d.serveLaterRounds(ctx, *call, start, call.Route, result, callOnce)
}

// serveLaterRounds goes on from the result of a first round that began at start. It asks the
// caller and calls again for as long as the result requires input, all within one deadline.
// A failure between rounds names the source in route.
func (d *Dispatcher) serveLaterRounds(ctx context.Context, call tool.Call, start time.Time, route tool.Route, result tool.Result, callOnce tool.Handler) (tool.Result, error) {
	ctx, cancel := context.WithDeadline(ctx, start.Add(d.allRoundsTimeout(&call)))
	defer cancel()
	fail := func(err error) (tool.Result, error) {
		failure := asFailure(ctx, err)
		if failure == nil {
			return tool.Result{}, err
		}
		failure.Source = cmp.Or(failure.Source, route.Source)
		failure.Node = cmp.Or(failure.Node, route.Node, d.cfg.Node)
		return tool.Result{}, failure
	}
	for range MaxRounds {
		responses, err := askCaller(ctx, &call, rawjson.Get(result.JSON, "inputRequests"))
		if err != nil {
			return fail(err)
		}
		next := call
		next.InputResponses = responses
		next.RequestState = rawjson.GetString(result.JSON, "requestState")
		result, err = callOnce(ctx, &next)
		if err != nil || result.Type != tool.InputRequired {
			return result, err
		}
	}
	return fail(tool.Errorf(tool.Protocol, tool.Unknown, "the source still required input after %d rounds", MaxRounds))
}

// allRoundsTimeout returns how long a call may take with its questions. A person answers those,
// so a source's short timeout binds only each round, while a long one extends the whole.
func (d *Dispatcher) allRoundsTimeout(call *tool.Call) time.Duration {
	limits := &d.cfg.Limits
	if call.Route.Detached {
		return withinCallersTimeout(limits.TaskTimeout, call)
	}
	timeout := limits.CallTimeout
	if q, err := newQuery(call); err == nil {
		if target, found := d.foresee(q); found {
			timeout = max(timeout, target.first().timeout(call, limits))
		}
	}
	return withinCallersTimeout(timeout, call)
}

// askCaller puts all of a round's questions to the caller at once, and returns the answers as
// the next round's inputResponses.
func askCaller(ctx context.Context, call *tool.Call, inputRequests json.RawMessage) (json.RawMessage, error) {
	var questions map[string]struct {
		Method tool.Method
		Params json.RawMessage
	}
	if inputRequests != nil {
		err := json.Unmarshal(inputRequests, &questions)
		if err != nil || len(questions) > maxQuestions {
			return nil, tool.Errorf(tool.Protocol, tool.Unknown, "the source's inputRequests is not an object of up to %d requests", maxQuestions)
		}
	}
	if len(questions) == 0 {
		if !backoff.Sleep(ctx, emptyRoundDelay) {
			return nil, ctx.Err()
		}
		return nil, nil
	}

	type keyedAnswer struct {
		key  string
		body json.RawMessage
	}
	answers := make(chan keyedAnswer, len(questions))
	group, ctx := errgroup.WithContext(ctx)
	for key, question := range questions {
		group.Go(func() error {
			body, err := call.Ask(ctx, question.Method, question.Params)
			answers <- keyedAnswer{key, body}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var responses rawjson.Object
	for range questions {
		answer := <-answers
		responses.Add(answer.key, answer.body)
	}
	return responses.Bytes(), nil
}
