package front

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

const (
	// The most resources that a session or listening request, and all of them together, subscribe to.
	clientSubscriptions = 1024
	nodeSubscriptions   = 1 << 16

	// subscribeTime bounds the wait for a source to confirm a subscription.
	subscribeTime = 30 * time.Second
)

// An allowance counts things of which there may be only so many.
type allowance struct {
	limit int64
	used  atomic.Int64
}

func (a *allowance) take() bool {
	if a.used.Add(1) > a.limit {
		a.release()
		return false
	}
	return true
}

func (a *allowance) release() { a.used.Add(-1) }

// A subscription is the running call that watches one resource, and that call's [tool.Back].
type subscription struct {
	server  *Server
	updated func(params json.RawMessage)
	cancel  context.CancelFunc

	confirm   func()
	confirmed chan struct{}
	done      chan struct{}
	err       error
}

// watch subscribes to a resource until ctx ends, the credential does, or the server drains.
func (x *exchange) watch(ctx context.Context, uri string, updated func(params json.RawMessage)) *subscription {
	s := &subscription{server: x.server, updated: updated, confirmed: make(chan struct{}), done: make(chan struct{})}
	s.confirm = sync.OnceFunc(func() { close(s.confirmed) })
	ctx, s.cancel = context.WithCancel(ctx)
	call := &tool.Call{Method: tool.Subscribe, Name: uri, Meta: x.call.Meta, Caller: x.call.Caller, Trace: x.call.Trace, Select: x.call.Select, Back: s}
	go func(view View, valid context.Context) {
		defer close(s.done)
		defer s.cancel()
		if !s.server.subscriptions.take() {
			s.err = tool.Errorf(tool.Overloaded, tool.NotRun, "the node has %d subscriptions already", nodeSubscriptions)
			return
		}
		defer s.server.subscriptions.release()
		defer context.AfterFunc(s.server.draining, s.cancel)()
		defer context.AfterFunc(valid, s.cancel)()
		_, s.err = view.Call(ctx, call)
	}(x.view, x.who.Valid)
	return s
}

// Notify takes the source's confirmation, and its updates.
func (s *subscription) Notify(method tool.Method, params json.RawMessage) {
	switch {
	case method == tool.Subscribed:
		s.confirm()
	case method == tool.Updated && s.server.isObject(params):
		s.updated(params)
	}
}

// Ask fails, since no request is there to carry the question.
func (*subscription) Ask(_ context.Context, method tool.Method, _ json.RawMessage) (json.RawMessage, error) {
	return nil, tool.Errorf(tool.Invalid, tool.Unknown, "the client cannot be sent %s during a subscription", method)
}

// await returns nil once the source has confirmed. With an error, the subscription is ending.
func (s *subscription) await(ctx context.Context) error {
	select {
	case <-s.confirmed:
	case <-s.done:
	case <-ctx.Done():
	}
	switch {
	case isClosed(s.confirmed):
		return nil
	case !isClosed(s.done):
		s.cancel()
		return tool.Interrupted(ctx, tool.NotRun)
	case s.err == nil:
		return tool.Errorf(tool.Protocol, tool.NotRun, "the source ended the subscription without confirming it")
	default:
		return s.err
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// subscribe serves a legacy client, whose subscriptions belong to its session.
func (x *exchange) subscribe(ctx context.Context) (json.RawMessage, error) {
	session := x.session
	s := session.subscription(x.name, func() *subscription {
		return x.watch(session.ctx, x.name, func(params json.RawMessage) {
			if out := session.generalOutlet(); out != nil {
				out.offer(wire.AppendNotification(nil, tool.Updated, params))
			}
		})
	})
	if s == nil {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "this session has %d subscriptions already", clientSubscriptions)
	}
	ctx, cancel := context.WithTimeout(ctx, subscribeTime)
	defer cancel()
	return emptyResult(), s.await(ctx)
}

// subscription returns the session's subscription to a resource. If there is none it
// starts one, or returns nil if there are too many.
func (s *session) subscription(uri string, start func() *subscription) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other, running := range s.subscribed {
		if isClosed(running.done) {
			delete(s.subscribed, other)
		}
	}
	if s.subscribed == nil {
		s.subscribed = map[string]*subscription{}
	}
	if s.subscribed[uri] == nil && len(s.subscribed) < clientSubscriptions {
		s.subscribed[uri] = start()
	}
	return s.subscribed[uri]
}

func (x *exchange) unsubscribe(ctx context.Context) (json.RawMessage, error) {
	x.session.mu.Lock()
	s := x.session.subscribed[x.name]
	delete(x.session.subscribed, x.name)
	x.session.mu.Unlock()
	if s != nil {
		s.cancel()
		select { // so that no update follows the reply
		case <-s.done:
		case <-ctx.Done():
		}
	}
	return emptyResult(), nil
}
