package admin

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// An exchange is the server's side of one operation. It is the [tool.Back] of a call.
type exchange struct {
	link *link
	out  chan frame

	mu      sync.Mutex
	lastID  int
	answers map[int]chan frame
}

// queuedFrames is how far a client may fall behind before notifications are dropped.
const queuedFrames = 256

// converse runs an operation, whose context ends if the client hangs up, and sends its reply.
func converse(ctx context.Context, l *link, run func(context.Context, *exchange) (json.RawMessage, error)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e := &exchange{link: l, out: make(chan frame, queuedFrames), answers: map[int]chan frame{}}
	var pumps sync.WaitGroup
	pumps.Go(func() {
		defer cancel()
		e.readAnswers()
	})
	pumps.Go(e.writeFrames)
	body, err := run(ctx, e)
	e.out <- replyFrame(0, body, err)
	pumps.Wait()
}

// writeFrames goes on until the reply even if the client has gone, so that no sender is stuck.
func (e *exchange) writeFrames() {
	defer e.link.Close()
	for f := range e.out {
		_ = e.link.write(f) // a hang-up is noticed by readAnswers
		if f.Kind == reply {
			return
		}
	}
}

func (e *exchange) readAnswers() {
	for {
		f, err := e.link.read()
		if err != nil {
			return
		}
		if waiting := e.forget(f.ID); waiting != nil {
			waiting <- f
		}
	}
}

// send queues a frame, and waits while the client is behind.
func (e *exchange) send(ctx context.Context, f frame) error {
	select {
	case e.out <- f:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Notify implements [tool.Back].
func (e *exchange) Notify(method tool.Method, params json.RawMessage) {
	select {
	case e.out <- frame{Kind: notice, Name: string(method), Body: params}:
	default:
	}
}

// Ask implements [tool.Back].
func (e *exchange) Ask(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	if !json.Valid(params) {
		return nil, tool.Errorf(tool.Protocol, tool.Unknown, "the tool's question is not valid JSON")
	}
	answer := make(chan frame, 1)
	e.mu.Lock()
	e.lastID++
	id := e.lastID
	e.answers[id] = answer
	e.mu.Unlock()
	defer e.forget(id)

	if err := e.send(ctx, frame{Kind: question, ID: id, Name: string(method), Body: params}); err != nil {
		return nil, tool.Interrupted(ctx, tool.Unknown)
	}
	select {
	case f := <-answer:
		return f.result()
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.Unknown)
	}
}

func (e *exchange) forget(id int) chan frame {
	e.mu.Lock()
	defer e.mu.Unlock()
	waiting := e.answers[id]
	delete(e.answers, id)
	return waiting
}

// emit sends one item of an operation's stream, and waits while the client is behind.
func (e *exchange) emit(ctx context.Context, item any) error {
	body, err := marshal(item)
	if err != nil {
		return err
	}
	return e.send(ctx, frame{Kind: notice, Body: body})
}
