package front

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/internal/connlimit"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// A listenFilter is what a modern client asks to be told of in subscriptions/listen.
type listenFilter struct {
	Tools     bool     `json:"toolsListChanged,omitempty"`
	Prompts   bool     `json:"promptsListChanged,omitempty"`
	Resources bool     `json:"resourcesListChanged,omitempty"`
	URIs      []string `json:"resourceSubscriptions,omitempty"`
	Tasks     []string `json:"taskIds,omitempty"`
}

// kinds returns the lists whose changes the client listens for.
func (f *listenFilter) kinds() []tool.Kind {
	wanted := [...]bool{
		tool.Tools:     f.Tools,
		tool.Prompts:   f.Prompts,
		tool.Resources: f.Resources,
		tool.Templates: f.Resources,
	}
	return slices.DeleteFunc(allKinds(), func(kind tool.Kind) bool { return !wanted[kind] })
}

func (req *inboundRequest) readFilter() (filter listenFilter, rpcErr *tool.RPCError) {
	value := rawjson.Get(req.Params, "notifications")
	err := json.Unmarshal(value, &filter)
	switch {
	case err != nil || !isObject(value):
		return filter, invalidParams(`"notifications" must be an object that says what to listen for`)
	case len(filter.URIs) > maxClientSubscriptions:
		return filter, invalidParams("one request may subscribe to %d resources at the most", maxClientSubscriptions)
	case len(filter.Tasks) > 0:
		filter.Tasks = nil // none is acknowledged, so the client polls its tasks
		return filter, req.checkTasks()
	}
	return filter, nil
}

// listen serves a modern client's subscriptions, which last as long as the request.
func (req *inboundRequest) listen(ctx context.Context) (json.RawMessage, error) {
	filter, rpcErr := req.readFilter()
	if rpcErr != nil {
		return nil, rpcErr
	}
	resume, err := req.takeResume()
	if err != nil {
		return nil, err
	}
	if req.server.draining.hasBegun() {
		return nil, errStopping()
	}
	if !req.server.listens.take() {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%d clients are listening already (limits.sessions)", req.server.listens.count())
	}
	defer req.server.listens.release()
	// A full port may close a listener's connection, since it can listen again and lose no call.
	conn := connlimit.FromContext(ctx)
	conn.BeginWait()
	defer conn.EndWait()
	listening, stop := req.listenContext(ctx)
	defer stop()

	stream := &listenStream{req: req, early: map[string]json.RawMessage{}}
	defer stream.close()
	var seen listDigests
	if resume != nil {
		stream.resume(listening, filter.URIs)
	} else {
		req.view.AwaitStartFor(listening, &req.call.Caller)
		seen.update(req.view, &req.call.Caller, filter.kinds()) // only later changes are notified
		filter.URIs = stream.subscribe(listening, filter.URIs)
		if err := stream.acknowledge(ctx, filter); err != nil {
			return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "acknowledge the subscription: %w", err)
		}
	}
	req.notifyListChanges(listening, &seen, filter.kinds(), stream.withSubscriptionID(nil))
	if ctx.Err() != nil {
		return nil, tool.Interrupted(ctx, tool.Unknown)
	}
	return stream.withSubscriptionID(nil), nil
}

// listenContext returns a context that also ends when the client's credential expires,
// or when its byte stream's input ends.
func (c client) listenContext(ctx context.Context) (context.Context, func()) {
	var cancel context.CancelFunc
	if c.principal.Expires.IsZero() {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithDeadline(ctx, c.principal.Expires)
	}
	if c.reading == nil {
		return ctx, cancel
	}
	unwatch := context.AfterFunc(c.reading, cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// A listenStream passes on the resource updates for one subscriptions/listen request. Updates that
// come before the acknowledgement has been sent wait for it, and only the latest for each resource.
type listenStream struct {
	req *inboundRequest

	mu    sync.Mutex
	early map[string]json.RawMessage // the waiting updates by URI, and nil after the acknowledgement
	ended bool
}

// subscribe subscribes to all the resources at once, and returns those whose sources have confirmed.
func (l *listenStream) subscribe(ctx context.Context, uris []string) (confirmed []string) {
	started := map[string]*subscription{}
	for _, uri := range uris {
		if started[uri] == nil {
			started[uri] = l.req.startSubscription(ctx, uri, requested, func(params json.RawMessage) { l.update(uri, params) })
		}
	}
	ctx, cancel := context.WithTimeout(ctx, subscribeTimeout)
	defer cancel()
	for _, uri := range uris {
		sub := started[uri]
		if sub == nil {
			continue // the URI is a repeat
		}
		delete(started, uri)
		if err := sub.await(ctx); err == nil {
			confirmed = append(confirmed, uri)
		}
	}
	return confirmed
}

// resume starts subscriptions that an earlier node has acknowledged.
func (l *listenStream) resume(ctx context.Context, uris []string) {
	l.early = nil
	for _, uri := range uris {
		l.req.startSubscription(ctx, uri, resumed, func(params json.RawMessage) { l.update(uri, params) })
	}
}

// acknowledge tells the client what it will be told of, and then sends the waiting updates.
func (l *listenStream) acknowledge(ctx context.Context, accepted listenFilter) error {
	notifications, _ := json.Marshal(accepted) // it always encodes
	params := l.withSubscriptionID(rawjson.Set(nil, "notifications", notifications))
	if err := l.req.out.send(ctx, wire.AppendNotification(nil, tool.Subscribed, params)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, message := range l.early {
		l.req.out.trySend(message)
	}
	l.early = nil
	return nil
}

func (l *listenStream) update(uri string, params json.RawMessage) {
	message := wire.AppendNotification(nil, tool.Updated, l.withSubscriptionID(params))
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ended:
	case l.early != nil:
		l.early[uri] = message
	default:
		l.req.out.trySend(message)
	}
}

func (l *listenStream) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}

// withSubscriptionID puts the subscription's id in an object's "_meta".
func (l *listenStream) withSubscriptionID(object json.RawMessage) json.RawMessage {
	meta := rawjson.Get(object, "_meta")
	if !isObject(meta) {
		meta = nil
	}
	meta = rawjson.Set(meta, wire.MetaSubscriptionID, l.req.ID)
	return rawjson.Set(object, "_meta", meta)
}
