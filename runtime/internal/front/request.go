package front

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/results"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// A sender takes one-line messages to a client, in order.
type sender interface {
	// send waits while the client is behind with its reading.
	send(ctx context.Context, message []byte) error
	// trySend drops the message if the client is behind.
	trySend(message []byte)
}

// A client is where a message came from, and the way back.
type client struct {
	server    *Server
	view      View
	principal auth.Principal // its Valid is never nil
	out       sender
	unread    *account    // charged for what the client has yet to read
	session   *session    // nil for a modern client over HTTP
	header    http.Header // nil on a byte stream

	// reading ends when a byte stream's input does. It is nil for HTTP.
	reading context.Context
}

// An inboundRequest is one request from a client, from its arrival to its reply. A transport
// makes it with newRequest, and then calls begin and serve. It is the [tool.Back] of its call,
// unless that is a [resumableCall].
type inboundRequest struct {
	client
	parsedRequest

	cancel context.CancelCauseFunc
	// stopWatchingCredential keeps the end of the credential from cancelling the request.
	stopWatchingCredential func() bool
	// budgetHeld is how many bytes of the budget the request has taken.
	budgetHeld int
	// page is set if the result is a list that is shared with other requests.
	page *listPage

	// mu guards ended, after which notifications are dropped, so that none follows the reply.
	mu    sync.Mutex
	ended bool
}

// errCancelledByClient is the cause of a request that its client has cancelled. It gets no reply.
var errCancelledByClient = errors.New("the client withdrew the request")

func (c client) newRequest(message *wire.ParsedMessage) *inboundRequest {
	req := &inboundRequest{client: c, parsedRequest: parsedRequest{Message: message.Message}}
	req.readParams(message)
	req.readHeaders(c.header)
	return req
}

// begin sets the call's caller, and returns the context for serve. From here on the request can be
// cancelled. It is apart from serve so that a byte stream can call it before it reads the next
// message, which may be the cancellation.
func (req *inboundRequest) begin(ctx context.Context) context.Context {
	ctx, req.cancel = context.WithCancelCause(ctx)
	req.stopWatchingCredential = context.AfterFunc(req.principal.Valid, func() { req.cancel(context.Cause(req.principal.Valid)) })
	if req.session != nil {
		req.session.addRequest(req)
	}
	req.call.Caller = req.caller()
	return ctx
}

// caller returns the call's caller. A modern request describes its client anew each time.
func (req *inboundRequest) caller() tool.Caller {
	caller := req.client.caller()
	if req.modern() {
		caller.Capabilities = req.capabilities
		caller.Info = req.info
		caller.LogLevel = req.logLevel
	}
	return caller
}

// caller returns the client's identity, with what its session knows of it.
func (c client) caller() (caller tool.Caller) {
	if c.session != nil {
		caller = c.session.caller()
	}
	caller.Identity = c.principal.Identity
	caller.Groups = c.principal.Groups
	caller.Headers = c.header
	return caller
}

// serve handles a request that has begun, and returns its reply, which is empty if the client
// has cancelled the request.
func (req *inboundRequest) serve(ctx context.Context) reply {
	defer req.end()
	result, err := req.handle(ctx)
	if errors.Is(context.Cause(ctx), errCancelledByClient) {
		return reply{}
	}
	r := req.buildReply(result, err)
	if r.code == 0 {
		r.page = req.page
	}
	if !req.server.backlog.admits(r) {
		return req.buildReply(nil, tool.Errorf(tool.Overloaded, tool.Unknown,
			"there is no room for a reply of %d bytes until clients have read earlier ones (limits.buffered)", r.size()))
	}
	return r
}

func (req *inboundRequest) end() {
	req.mu.Lock()
	req.ended = true
	req.mu.Unlock()
	if req.session != nil {
		req.session.removeRequest(req)
	}
	req.stopWatchingCredential()
	req.cancel(nil)
	req.server.cfg.Budget.Release(req.budgetHeld)
}

// A methodHandler serves one MCP method, and returns its result.
type methodHandler func(req *inboundRequest, ctx context.Context) (json.RawMessage, error)

// handle runs the request's handler, with the size of its params taken from the budget.
func (req *inboundRequest) handle(ctx context.Context) (json.RawMessage, error) {
	handler, rpcErr := req.chooseHandler()
	if rpcErr != nil {
		return nil, rpcErr
	}
	if !req.server.cfg.Budget.Take(len(req.Params)) {
		return nil, limitFailure(&wire.LimitError{Code: tool.Overloaded})
	}
	req.budgetHeld = len(req.Params)
	return handler(req, ctx)
}

// isQuick reports whether a method never waits, and has a small reply.
func isQuick(method tool.Method) bool {
	return method == wire.Initialize || method == wire.SetLogLevel || method == wire.Ping
}

// chooseHandler returns the handler of the request's method, or what is wrong with the request.
func (req *inboundRequest) chooseHandler() (methodHandler, *tool.RPCError) {
	modern := req.modern()
	if modern {
		if rpcErr := req.checkModern(); rpcErr != nil {
			return nil, rpcErr
		}
	}
	handler := handlerFor(req.Method, modern)
	if handler == nil {
		return nil, rpcError(tool.RPCMethodNotFound, "there is no method %.80q in this version of the protocol", req.Method)
	}
	needsHandshake := !modern && req.Method != wire.Initialize && req.Method != wire.Ping
	if needsHandshake && req.session.version() == "" {
		return nil, rpcError(wire.CodeInvalidRequest, "send initialize before %s, or put %q in _meta", req.Method, wire.MetaVersion)
	}
	if modern && req.header != nil {
		if rpcErr := req.checkMirroredHeaders(); rpcErr != nil {
			return nil, rpcErr
		}
	}
	return handler, req.paramsErr
}

// handlerFor returns nil for a method that the era does not have.
func handlerFor(name tool.Method, modern bool) methodHandler {
	switch name {
	case tool.CallTool, tool.GetPrompt, tool.ReadResource, tool.Complete:
		if modern {
			return (*inboundRequest).callModern
		}
		return (*inboundRequest).callLegacy
	}
	if _, ok := listKindOf(name); ok {
		return (*inboundRequest).list
	}
	if modern {
		return modernHandler(name)
	}
	return legacyHandler(name)
}

func modernHandler(name tool.Method) methodHandler {
	switch {
	case name == wire.Discover:
		return (*inboundRequest).discover
	case name == wire.Listen:
		return (*inboundRequest).listen
	case name.OnTask():
		return (*inboundRequest).callTask
	default:
		return nil
	}
}

func legacyHandler(name tool.Method) methodHandler {
	switch name {
	case wire.Initialize:
		return (*inboundRequest).initialize
	case wire.Ping:
		return (*inboundRequest).ping
	case wire.SetLogLevel:
		return (*inboundRequest).setLogLevel
	case tool.Subscribe:
		return (*inboundRequest).subscribe
	case wire.Unsubscribe:
		return (*inboundRequest).unsubscribe
	default:
		return nil
	}
}

// callModern serves one round of a modern client's call.
func (req *inboundRequest) callModern(ctx context.Context) (json.RawMessage, error) {
	result, err := req.serveRound(ctx)
	if demand := visitsRequired(err); demand != nil {
		return req.askForVisits(demand)
	}
	return result, err
}

// serveRound starts a modern client's call, or resumes it. The call runs on the request's goroutine,
// unless the client can be asked questions: then the request may have to end before the call does.
func (req *inboundRequest) serveRound(ctx context.Context) (json.RawMessage, error) {
	state := req.call.RequestState
	switch {
	case state == visitState:
		if err := req.takeVisitAnswers(); err != nil {
			return nil, err
		}
	case strings.HasPrefix(state, escapePrefix): // the state is a source's own
		req.call.RequestState = state[len(escapePrefix):]
	case strings.HasPrefix(state, parkedPrefix):
		if replica, ok := req.server.cfg.Replicas.otherReplica(state); ok {
			return req.forwardRound(ctx, replica)
		}
		return req.resume(ctx)
	}
	if req.Method == tool.Complete || !mayBeAsked(req.capabilities) {
		req.call.Back = req
		return req.callOnce(ctx)
	}
	call := req.startResumable(ctx)
	return req.awaitRound(ctx, call)
}

// callLegacy serves a legacy client's call to its end. The legacy era has no rounds, so questions
// go to the client through Ask.
func (req *inboundRequest) callLegacy(ctx context.Context) (json.RawMessage, error) {
	req.call.Back = req
	req.call.InputResponses = nil
	req.call.RequestState = ""
	result, err := req.view.CallAllRounds(ctx, &req.call)
	if visitsRequired(err) != nil {
		req.server.expectCompletion(req.session)
	}
	if req.Method == tool.CallTool && req.session.version() < wire.FirstWithLinks {
		result.JSON = results.WithoutLink(result.JSON)
	}
	return result.JSON, err
}

// callTask serves a method of the tasks extension.
func (req *inboundRequest) callTask(ctx context.Context) (json.RawMessage, error) {
	if rpcErr := req.checkTasks(); rpcErr != nil {
		return nil, rpcErr
	}
	result, err := req.view.Call(ctx, &req.call)
	return result.JSON, err
}

// Notify passes a source's logs and notices of completion on to the client, and its progress under
// the client's own token.
func (req *inboundRequest) Notify(method tool.Method, params json.RawMessage) {
	if !req.server.isValidObject(params) {
		return
	}
	switch {
	case method == tool.Progress && req.progressToken != nil:
		params = rawjson.Set(params, wire.MetaProgressToken, req.progressToken)
	case method == wire.ElicitationComplete && !req.modern() && req.session != nil:
		req.session.notifyCompletion(params, req.out)
		return
	case method != tool.Log:
		return
	}
	message := wire.AppendNotification(nil, method, params)
	req.mu.Lock()
	defer req.mu.Unlock()
	if !req.ended && !req.unread.isBehind() {
		req.out.trySend(message)
	}
}

// isValidObject validates JSON that a source wrote, before it goes into an envelope.
func (s *Server) isValidObject(data []byte) bool {
	return rawjson.Members(data, s.cfg.Limits.Nesting, func(string, []byte) {}) == nil
}
