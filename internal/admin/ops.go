package admin

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// operations lists what a server serves.
func operations() []handler {
	return []handler{
		describe, Status, Restart, SignIn, Tools, AwaitTool, Explain, Call,
		Invite, Join, Peers, RemovePeer,
		CreateToken, Tokens, RevokeToken, Login, FinishLogin, Logout,
		StartTask, Tasks, Task, WaitTask, AnswerTask, CancelTask, Calls, FollowCalls,
		backup,
	}
}

var describe = define("describe", func(_ context.Context, s *session, _ None) (Info, error) {
	info := s.info
	info.Draining = s.node.Draining()
	return info, nil
})

// Status reports on the node and its sources. Given true, it first waits for them to start.
var Status = define("status", func(ctx context.Context, s *session, wait bool) (runtime.Status, error) {
	if wait {
		if err := s.awaitStart(ctx, ""); err != nil {
			return runtime.Status{}, err
		}
	}
	return s.node.Status(), nil
})

// Restart restarts the named source, and waits until it is ready.
var Restart = define("restart", func(ctx context.Context, s *session, name string) (None, error) {
	return None{}, s.node.Restart(ctx, name)
})

// SignIn gives a link that signs in to the dashboard, or "" if the node has no port for one.
var SignIn = define("ui", func(_ context.Context, s *session, _ None) (string, error) {
	if s.SignIn == nil {
		return "", nil
	}
	return s.SignIn(), nil
})

// A ToolsRequest asks for a list of tools. The zero value asks for all.
type ToolsRequest struct {
	// As leaves only the tools that this identity may use.
	As tool.Identity `json:"as,omitempty"`
	// Search leaves only those that best fit these words, the best first.
	Search string `json:"search,omitempty"`
}

// searchResults is how many tools a search gives at the most.
const searchResults = 20

// Tools lists tools.
var Tools = define("tools", func(ctx context.Context, s *session, r ToolsRequest) ([]runtime.Tool, error) {
	as := runtime.As(cmp.Or(r.As, tool.Program))
	if r.Search != "" {
		return s.node.Search(ctx, r.Search, searchResults, as), nil
	}
	return s.node.Tools(ctx, as), nil
})

// Explain ranks the sources that could serve a call.
var Explain = define("explain", func(ctx context.Context, s *session, r CallRequest) ([]runtime.Candidate, error) {
	return s.node.Explain(ctx, r.Name, r.apply)
})

// Call calls a tool, and gives its MCP result. Progress and logs come as notices.
var Call = define("call", func(ctx context.Context, s *session, r CallRequest) (json.RawMessage, error) {
	result, err := s.node.Call(ctx, r.Name, r.Arguments, r.apply, func(call *tool.Call) { call.Back = s.exchange })
	return result.JSON, err
})
