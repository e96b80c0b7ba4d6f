package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// taskResult is the legacy request that waits for the end of a task.
const taskResult tool.Method = "tasks/result"

// serve runs a call on this session.
func (s *session) serve(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if s.variant() == modern {
		return s.serveModern(ctx, call)
	}
	return s.serveLegacy(ctx, call)
}

func (s *session) serveModern(ctx context.Context, call *tool.Call) (tool.Result, error) {
	switch {
	case call.Method == tool.Subscribe:
		return s.subscribeModern(ctx, call)
	case s.src.roots != nil && s.owner == nil:
		return s.sendCallWithRoots(ctx, call)
	default:
		return s.sendCall(ctx, call)
	}
}

// serveLegacy first sets up, on the session, what a modern request would carry with it.
func (s *session) serveLegacy(ctx context.Context, call *tool.Call) (tool.Result, error) {
	// A legacy server would ignore a requestState, and run the tool anew.
	if call.RequestState != "" {
		return tool.Result{}, &tool.RPCError{Code: tool.RPCInvalidParams, Message: "the requestState is not one that this server gave out"}
	}
	if s.needsWatch(call) {
		s.ensureWatch(ctx)
	}
	if err := s.ensureLogLevel(ctx, call.Caller.LogLevel); err != nil {
		return tool.Result{}, err
	}
	switch {
	case call.Method == tool.Subscribe:
		return s.subscribeLegacy(ctx, call)
	case s.src.requirementsOf(call).needsTask:
		return s.sendCallAsTask(ctx, call)
	default:
		return s.sendCall(ctx, call)
	}
}

// ensureLogLevel lowers a legacy server's log level to the one that a caller wants.
func (s *session) ensureLogLevel(ctx context.Context, level string) error {
	if s.logsAt(level) {
		return nil
	}
	if err := s.lockServerState(ctx); err != nil {
		return err
	}
	defer s.unlockServerState()
	if s.logsAt(level) {
		return nil
	}
	var params rawjson.Object
	params.AddString("level", level)
	bounded, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	_, err := s.do(bounded, s.controlRequest(wire.SetLogLevel, params))
	callerGaveUp := err != nil && ctx.Err() != nil
	if callerGaveUp || errors.Is(err, errSessionExpired) {
		return setupError(wire.SetLogLevel, err)
	}
	// The level is recorded after any other error too, so a server that refuses is not asked again.
	s.logLevel.Store(new(level))
	return nil
}

// logsAt reports whether the server already sends all the logs of that level that it will.
// Its level only ever falls, and each call filters for itself.
func (s *session) logsAt(level string) bool {
	rank := tool.LogRank(level)
	if rank < 0 {
		return true // The caller wants no logs.
	}
	current := s.logLevel.Load()
	return current != nil && tool.LogRank(*current) <= rank
}

// sendCall sends a call as one request, and waits for its result.
func (s *session) sendCall(ctx context.Context, call *tool.Call) (tool.Result, error) {
	req := s.newRequest(call.Method)
	req.call = call
	req.ctx = ctx
	if err := s.encodeCall(req); err != nil {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	object, err := s.do(ctx, req)
	if err != nil {
		s.recordRequiredVisits(req, err)
		if _, isServers := errors.AsType[*tool.RPCError](err); isServers {
			s.reportSecrets(req)
		}
		return tool.Result{}, err
	}
	result, err := rawjson.Result(withoutHopMeta(object), s.src.opts.Limits.Nesting)
	if err != nil {
		return tool.Result{}, tool.Errorf(tool.Protocol, tool.Unknown, "the server's result is not an object: %s", s.src.secrets.excerpt(object))
	}
	if result.IsError {
		s.reportSecrets(req)
	}
	return result, nil
}

// reportSecrets tells the node's journal what the server's error might repeat: the secrets of its
// configuration, and over HTTP the token, cookies and headers that the request had. The reply must
// have come, since until then the exchange may change its headers.
func (s *session) reportSecrets(req *outboundRequest) {
	secrets := s.src.secrets
	if conn, overHTTP := s.conn.(*httpConn); overHTTP && req.exchange != nil {
		secrets = conn.secretsOf(req.exchange)
	}
	redact.Report(req.ctx, secrets.texts)
}

// sendCallAsTask calls a tool that a legacy server runs only as one of that era's tasks, and
// waits for it. To the caller it is an ordinary call, which the node can make a task of its own.
func (s *session) sendCallAsTask(ctx context.Context, call *tool.Call) (tool.Result, error) {
	call.Rest = rawjson.Set(call.Rest, "task", []byte("{}"))
	created, err := s.sendCall(ctx, call)
	taskID := rawjson.GetString(rawjson.Get(created.JSON, "task"), "taskId")
	if err != nil || taskID == "" {
		return created, err
	}
	wait := &tool.Call{Method: taskResult, Name: taskID, Caller: call.Caller, Back: call.Back, Trace: call.Trace}
	result, err := s.sendCall(ctx, wait)
	if failure, ours := errors.AsType[*tool.Error](err); ours {
		failure.Outcome = tool.Unknown // The task exists, whatever became of this request.
		var params rawjson.Object
		params.AddString("taskId", taskID)
		s.sendInBackground(func(ctx context.Context) error {
			_, err := s.do(ctx, s.controlRequest(tool.CancelTask, params))
			return err
		})
	}
	return result, err
}

// encodeCall sets req.body from req.call. It validates each raw part, since a call from a peer,
// a plugin or Go has not been parsed.
func (s *session) encodeCall(req *outboundRequest) error {
	call := req.call
	nesting := s.src.opts.Limits.Nesting
	var idBuffer [20]byte
	id := strconv.AppendInt(idBuffer[:0], req.id, 10)

	params := make(rawjson.Object, 0, 512)
	nameKey, name := nameParam(call)
	params.Add(nameKey, name)
	meta, err := s.encodeMeta(call, id)
	if err != nil {
		return err
	}
	params.Add("_meta", meta)
	err = copyMembersExcept(&params, call.Rest, nesting, nameKey, "arguments", "_meta", "inputResponses", "requestState")
	if err != nil {
		return fmt.Errorf("the request's params: %w", err)
	}
	if err := validate("inputResponses", call.InputResponses, nesting); err != nil {
		return err
	}
	params.Add("inputResponses", call.InputResponses)
	addIfSet(&params, "requestState", call.RequestState)
	if err := validate("arguments", call.Arguments, nesting); err != nil {
		return err
	}

	body := make([]byte, 0, 128+len(params)+len(call.Arguments))
	body = wire.AppendRequest(body, id, req.method, params.Bytes())
	// The arguments may be large. They are spliced in at the end, so that they are copied only once.
	if len(call.Arguments) > 0 {
		body = body[:len(body)-len("}}")]
		body = append(body, `,"arguments":`...)
		body = rawjson.AppendOneLine(body, call.Arguments)
		body = append(body, "}}"...)
	}
	req.body = body
	return nil
}

// encodeMeta returns the request's "_meta", or nil if it needs none.
func (s *session) encodeMeta(call *tool.Call, id []byte) ([]byte, error) {
	var meta rawjson.Object
	nesting := s.src.opts.Limits.Nesting
	if s.variant() == modern {
		capabilities := []byte(call.Caller.Capabilities)
		if err := validate("client's capabilities", capabilities, nesting); err != nil {
			return nil, err
		}
		if len(capabilities) == 0 {
			capabilities = []byte("{}")
		}
		meta = make(rawjson.Object, 0, 256+len(capabilities)+len(call.Meta))
		s.addModernMeta(&meta, capabilities)
		addIfSet(&meta, wire.MetaLogLevel, call.Caller.LogLevel)
	}
	err := copyMembersExcept(&meta, call.Meta, nesting,
		wire.MetaProgressToken, wire.MetaVersion, wire.MetaClientInfo, wire.MetaCapabilities,
		wire.MetaLogLevel, wire.MetaTraceParent, wire.MetaTraceState, wire.MetaBaggage, metaRequest)
	if err != nil {
		return nil, fmt.Errorf("the request's _meta: %w", err)
	}
	if call.WantProgress {
		meta.Add(wire.MetaProgressToken, id)
	}
	if s.src.embedded && hasHandler(call.Method) {
		meta.AddString(metaRequest, string(id))
	}
	addIfSet(&meta, wire.MetaTraceParent, call.Trace.Parent)
	addIfSet(&meta, wire.MetaTraceState, call.Trace.State)
	addIfSet(&meta, wire.MetaBaggage, call.Trace.Baggage)
	if len(meta) == 0 {
		return nil, nil
	}
	return meta.Bytes(), nil
}

// addModernMeta adds what each modern request carries in place of a handshake.
func (s *session) addModernMeta(meta *rawjson.Object, capabilities []byte) {
	meta.AddString(wire.MetaVersion, wire.Modern)
	meta.Add(wire.MetaClientInfo, s.src.clientInfo)
	meta.Add(wire.MetaCapabilities, capabilities)
}

// nameParam returns the member of the params that says what a call addresses.
// The value is nil if the method has none.
func nameParam(call *tool.Call) (key string, value []byte) {
	name := rawjson.Quote(call.Name)
	key = wire.NameKey(call.Method)
	switch {
	case key != "":
		return key, name
	case call.Method == taskResult:
		return "taskId", name
	case call.Method != tool.Complete:
		return "", nil
	case call.Ref == tool.Prompts:
		return "ref", fmt.Appendf(nil, `{"type":"ref/prompt","name":%s}`, name)
	default:
		return "ref", fmt.Appendf(nil, `{"type":"ref/resource","uri":%s}`, name)
	}
}

// copyMembersExcept copies an object's members, and leaves out the reserved keys in any case of
// letters. Some servers would take a later "Name" over the name that was authorized.
func copyMembersExcept(to *rawjson.Object, from []byte, nesting int, reserved ...string) error {
	if len(from) == 0 {
		return nil
	}
	return rawjson.Members(from, nesting, func(key string, value []byte) {
		isReserved := slices.ContainsFunc(reserved, func(name string) bool { return strings.EqualFold(name, key) })
		if !isReserved {
			to.Add(key, value)
		}
	})
}

// validate returns an error that names what, unless value is empty or valid JSON.
func validate(what string, value []byte, nesting int) error {
	if len(value) == 0 {
		return nil
	}
	if err := rawjson.Valid(value, nesting); err != nil {
		return fmt.Errorf("the %s: %w", what, err)
	}
	return nil
}

func addIfSet(object *rawjson.Object, key, text string) {
	if text != "" {
		object.AddString(key, text)
	}
}
