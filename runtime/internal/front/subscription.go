package front

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxClientSubscriptions bounds the subscriptions of one session or listen request.
	maxClientSubscriptions = 1024
	// maxNodeSubscriptions bounds those of all clients together.
	maxNodeSubscriptions = 1 << 16

	// subscribeTimeout bounds the wait for a source to confirm a subscription.
	subscribeTimeout = 30 * time.Second
)

// An origin says whether a client is asking for a subscription, or had it from another node.
type origin bool

const (
	requested origin = false
	// A resumed subscription has no request to fail, so it tries until its source confirms it. It
	// then reports an update, since the resource may have changed in between.
	resumed origin = true
)

// A subscription is the running call that watches one resource, and that call's [tool.Back].
type subscription struct {
	server   *Server
	origin   origin
	onUpdate func(params json.RawMessage)
	cancel   context.CancelFunc

	// confirm closes confirmed, once the source has accepted the subscription.
	confirm   func()
	confirmed chan struct{}
	// done is closed when the call has ended with err.
	done chan struct{}
	err  error
}

// startSubscription subscribes to a resource until ctx ends, the credential does, or the server drains.
func (req *inboundRequest) startSubscription(ctx context.Context, uri string, from origin, onUpdate func(params json.RawMessage)) *subscription {
	s := &subscription{
		origin:    from,
		server:    req.server,
		onUpdate:  onUpdate,
		confirmed: make(chan struct{}),
		done:      make(chan struct{}),
	}
	s.confirm = sync.OnceFunc(func() {
		close(s.confirmed)
		if from == resumed {
			onUpdate(rawjson.Set(nil, "uri", rawjson.Quote(uri)))
		}
	})
	ctx, s.cancel = context.WithCancel(ctx)
	call := &tool.Call{
		Method: tool.Subscribe,
		Name:   uri,
		Meta:   req.call.Meta,
		Caller: req.call.Caller,
		Trace:  req.call.Trace,
		Select: req.call.Select,
		Back:   s,
	}
	go s.run(ctx, req.principal.Valid, req.view, call)
	return s
}

// run makes the call, which lasts as long as the subscription.
func (s *subscription) run(ctx, credential context.Context, view View, call *tool.Call) {
	defer close(s.done)
	defer s.cancel()
	if !s.server.subscriptions.take() {
		s.err = tool.Errorf(tool.Overloaded, tool.NotRun, "the node has %d subscriptions already", s.server.subscriptions.count())
		return
	}
	defer s.server.subscriptions.release()
	unwatchDraining := context.AfterFunc(s.server.draining, s.cancel)
	defer unwatchDraining()
	unwatchCredential := context.AfterFunc(credential, s.cancel)
	defer unwatchCredential()
	delays := backoff.Backoff{First: 100 * time.Millisecond, Max: 30 * time.Second}
	for {
		attempt := *call // the view may change it
		_, s.err = view.Call(ctx, &attempt)
		if s.origin == requested || isClosed(s.confirmed) || !delays.Wait(ctx) {
			return
		}
	}
}

// Notify takes the source's confirmation, and its updates.
func (s *subscription) Notify(method tool.Method, params json.RawMessage) {
	switch {
	case method == tool.Subscribed:
		s.confirm()
	case method == tool.Updated && s.server.isValidObject(params):
		s.onUpdate(params)
	}
}

// Ask fails, since no request is there to carry the question.
func (*subscription) Ask(_ context.Context, method tool.Method, _ json.RawMessage) (json.RawMessage, error) {
	return nil, tool.Errorf(tool.Invalid, tool.Unknown, "the client cannot be sent %s during a subscription", method)
}

// await returns nil once the source has confirmed. If it returns an error, the subscription has
// ended or is about to.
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
func (req *inboundRequest) subscribe(ctx context.Context) (json.RawMessage, error) {
	session := req.session
	sub := session.ensureSubscription(req.name, func() *subscription {
		return req.startSubscription(session.ctx, req.name, requested, session.sendUpdate)
	})
	if sub == nil {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "this session has %d subscriptions already", maxClientSubscriptions)
	}
	ctx, cancel := context.WithTimeout(ctx, subscribeTimeout)
	defer cancel()
	if err := sub.await(ctx); err != nil {
		return nil, err
	}
	session.stored.change(func(record *sessionRecord) { record.addSubscription(req.name) })
	return emptyResult(), nil
}

// sendUpdate tells a legacy client that a resource has changed, if it has a stream for that.
func (s *session) sendUpdate(params json.RawMessage) {
	if out := s.standaloneSender(); out != nil {
		out.trySend(wire.AppendNotification(nil, tool.Updated, params))
	}
}

// ensureSubscription returns the session's subscription to a resource. If there is none it
// starts one, or returns nil if there are too many.
func (s *session) ensureSubscription(uri string, start func() *subscription) *subscription {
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
	if s.subscribed[uri] == nil && len(s.subscribed) < maxClientSubscriptions {
		s.subscribed[uri] = start()
	}
	return s.subscribed[uri]
}

// takeSubscription removes the session's subscription to a resource and returns it, or nil.
func (s *session) takeSubscription(uri string) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.subscribed[uri]
	delete(s.subscribed, uri)
	return sub
}

func (req *inboundRequest) unsubscribe(ctx context.Context) (json.RawMessage, error) {
	req.session.stored.change(func(record *sessionRecord) { record.Subscriptions = without(record.Subscriptions, req.name) })
	sub := req.session.takeSubscription(req.name)
	if sub != nil {
		sub.cancel()
		select { // so that no update follows the reply
		case <-sub.done:
		case <-ctx.Done():
		}
	}
	return emptyResult(), nil
}
