package front

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// The server declares everything, because a source that needs it may come at any time.
const (
	coreCapabilities = `"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
		`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}`
	legacyCapabilities = `{` + coreCapabilities + `}`
	modernCapabilities = `{` + coreCapabilities + `,"extensions":{"` + tasksExtension + `":{}}}`
)

const (
	// maxClientMetadata bounds what a session keeps of a client's capabilities, and of its description.
	maxClientMetadata = 16 * tool.KiB
	// defaultLogLevel holds until a legacy client sets one. Most never do.
	defaultLogLevel = "info"
)

// discover tells a modern client what the server supports.
func (req *inboundRequest) discover(ctx context.Context) (json.RawMessage, error) {
	var result rawjson.Object
	result.Add("supportedVersions", jsonList(wire.Versions()))
	result.Add("capabilities", []byte(modernCapabilities))
	req.addInstructions(ctx, &result)
	addCaching(&result, req.cachePrivately())
	return result.Bytes(), nil
}

func (req *inboundRequest) addInstructions(ctx context.Context, result *rawjson.Object) {
	req.view.AwaitStartFor(ctx, &req.call.Caller)
	if instructions := req.view.Instructions(&req.call.Caller); instructions != "" {
		result.AddString("instructions", instructions)
	}
}

// initialize serves a legacy client's handshake, and records it in the session.
func (req *inboundRequest) initialize(ctx context.Context) (json.RawMessage, error) {
	if req.Params == nil {
		return nil, invalidParams("initialize needs params")
	}
	version := rawjson.GetString(req.Params, "protocolVersion")
	if !wire.IsLegacy(version) {
		version = wire.LatestLegacy
	}
	capabilities := rawjson.Get(req.Params, "capabilities")
	info := rawjson.Get(req.Params, "clientInfo")
	if len(capabilities) > int(maxClientMetadata) {
		return nil, invalidParams("the capabilities are larger than %s", maxClientMetadata)
	}
	resume, err := req.takeResume()
	if err != nil {
		return nil, err
	}
	capabilities = withoutTasks(cloneClientMetadata(capabilities))
	first := req.session.initialize(version, capabilities, cloneClientMetadata(info))
	if !first {
		return nil, rpcError(wire.CodeInvalidRequest, "this session is initialized already")
	}
	var result rawjson.Object
	result.AddString("protocolVersion", version)
	result.Add("capabilities", []byte(legacyCapabilities))
	result.Add("serverInfo", req.server.info)
	if resume != nil {
		// The client has its instructions, and is told that every list may have changed.
		req.resumeSession(resume)
		return result.Bytes(), nil
	}
	req.addInstructions(ctx, &result)
	req.session.lists.update(req.view, &req.call.Caller, allKinds()) // only later changes are notified
	return result.Bytes(), nil
}

// cloneClientMetadata copies an object out of its message, so that the message can be freed.
// It returns nil for one larger than maxClientMetadata, and for any other value.
func cloneClientMetadata(value []byte) json.RawMessage {
	if !isObject(value) || len(value) > int(maxClientMetadata) {
		return nil
	}
	return bytes.Clone(value)
}

// withoutTasks drops the tasks extension, which legacy versions of the protocol do not have.
func withoutTasks(capabilities json.RawMessage) json.RawMessage {
	extensions := rawjson.Get(capabilities, "extensions")
	if rawjson.Get(extensions, tasksExtension) == nil {
		return capabilities
	}
	return rawjson.Set(capabilities, "extensions", rawjson.Delete(extensions, tasksExtension))
}

func (*inboundRequest) ping(context.Context) (json.RawMessage, error) { return emptyResult(), nil }

func (req *inboundRequest) setLogLevel(context.Context) (json.RawMessage, error) {
	level := rawjson.GetString(req.Params, "level")
	if tool.LogRank(level) < 0 {
		return nil, invalidParams("%.40q is not a log level", level)
	}
	req.session.setLogLevel(level)
	req.session.stored.change(func(record *sessionRecord) { record.LogLevel = level })
	return emptyResult(), nil
}

func emptyResult() json.RawMessage { return []byte("{}") }
