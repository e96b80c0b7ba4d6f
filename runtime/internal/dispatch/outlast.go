package dispatch

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// outlast runs a keyed call to its end or its deadline even if the caller leaves, since a
// caller that lost its connection comes back with the same key for the result.
func (d *Dispatcher) outlast(ctx context.Context, call tool.Call) (tool.Result, error) {
	if ctx.Err() != nil {
		return tool.Result{}, d.locate(tool.Interrupted(ctx, tool.NotRun), "")
	}
	if call.Back != nil {
		back := &tether{back: call.Back, caller: ctx}
		defer back.cut()
		call.Back = back
	}
	var result tool.Result
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		lasting, cancel := deadlineOnly(ctx)
		defer cancel()
		result, err = d.fly(newFlight(lasting), &call)
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		failure := tool.Interrupted(ctx, tool.Unknown)
		failure.Message += "; call again with the same idempotency key to learn how it ended"
		return tool.Result{}, d.locate(failure, "")
	}
}

// deadlineOnly returns a context with ctx's values and deadline, which cancelling ctx does not end.
func deadlineOnly(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithoutCancel(ctx), func() {}
}

// A tether is a way back to a caller that may leave before its call ends.
type tether struct {
	caller context.Context
	mu     sync.RWMutex
	back   tool.Back // nil once the caller has left
}

func (t *tether) cut() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.back = nil
}

func (t *tether) Notify(method tool.Method, params json.RawMessage) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.back != nil {
		t.back.Notify(method, params)
	}
}

func (t *tether) Ask(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	t.mu.RLock()
	back := t.back
	t.mu.RUnlock()
	if back == nil {
		return nil, tool.Errorf(tool.Cancelled, tool.Unknown, "the caller has left, and cannot be asked")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.caller, cancel)()
	return back.Ask(ctx, method, params)
}
