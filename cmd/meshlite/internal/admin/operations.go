package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// operations lists what a server serves.
func operations() []handler {
	return []handler{
		describe, HandOver, Status, Restart, SignIn, Tools, AwaitTool, Explain, Call, RunScript,
		HeldTools, Approve,
		Invite, Join, Peers, RemovePeer,
		NeedsCredentials, CreateToken, Tokens, RevokeToken, Login, FinishLogin, Logout,
		SetSecret, Secrets, RemoveSecret, LogoutCaller,
		StartTask, findTasks, Task, WaitTask, FollowTask, AnswerTask, SignalTask, TaskSteps, CancelTask,
		Calls, FollowCalls, Events, FollowEvents,
		backup, exportPluginState, ErasePluginState,
	}
}

// The node and its sources.

// describe gives the server's [Info], and is the first thing that a client asks.
var describe = define("describe", func(_ context.Context, e *exchange, _ None) (Info, error) {
	info := e.server.info
	info.Draining = e.node.Draining() || e.server.HandingOver()
	return info, nil
})

// Status reports on the node and its sources. Given true, it first waits for them to start.
var Status = define("status", func(ctx context.Context, e *exchange, wait bool) (runtime.Status, error) {
	if wait {
		if err := awaitStart(ctx, e.node, ""); err != nil {
			return runtime.Status{}, err
		}
	}
	return e.node.Status(), nil
})

// Restart restarts the named source, and waits until it is ready.
var Restart = define("restart", func(ctx context.Context, e *exchange, name string) (None, error) {
	return None{}, e.node.Restart(ctx, name)
})

// SignIn gives a URL that signs in to the dashboard, or "" if the node has no port for one.
var SignIn = define("ui", func(_ context.Context, e *exchange, _ None) (string, error) {
	if e.server.SignIn == nil {
		return "", nil
	}
	return e.server.SignIn(), nil
})

// The backup is streamed, since a sandboxed service may be unable to write where its owner can.
var backup = define("backup", func(ctx context.Context, e *exchange, _ None) (BackupReport, error) {
	report := BackupReport{KeyDigest: KeyDigest(e.server.EncryptionKey)}
	return report, e.node.Backup(ctx, noticeWriter{ctx: ctx, exchange: e})
})

// A BackupReport describes a backup that a node has written.
type BackupReport struct {
	// KeyDigest is that of the key which encrypts it.
	KeyDigest string `json:"keyDigest,omitempty"`
}

// KeyDigest tells one encryption key from another. It is empty for no key.
func KeyDigest(key string) string {
	if key == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
}

// Backup writes a backup of the node's store to w.
func (c *Client) Backup(ctx context.Context, w io.Writer) (BackupReport, error) {
	return backup.Stream(ctx, c, None{}, Each(func(piece []byte) error {
		_, err := w.Write(piece)
		return err
	}))
}

// Tools and calls.

// A ToolsRequest asks for a list of tools. The zero value asks for all.
type ToolsRequest struct {
	// As leaves only the tools that this identity may use.
	As tool.Identity `json:"as,omitempty"`
	// Groups are further groups that the identity is taken to be in.
	Groups []string `json:"groups,omitempty"`
	// Search leaves only those that best fit these words, the best first.
	Search string `json:"search,omitempty"`
}

// searchResults is how many tools a search gives at the most.
const searchResults = 20

// Tools lists tools.
var Tools = define("tools", func(ctx context.Context, e *exchange, r ToolsRequest) ([]runtime.Tool, error) {
	as := runtime.As(cmp.Or(r.As, tool.Program), r.Groups...)
	if r.Search != "" {
		return e.node.Search(ctx, r.Search, searchResults, as), nil
	}
	return e.node.Tools(ctx, as), nil
})

// AwaitTool gives the tool with an address or MCP name, and waits while its source may still
// be starting. It gives the zero Tool if there is none.
var AwaitTool = define("tools/await", func(ctx context.Context, e *exchange, name string) (runtime.Tool, error) {
	if found := findTool(e.node, name); found.Address != "" {
		return found, nil
	}
	address := strings.Replace(name, "__", "/", 1)
	source, _, _ := strings.Cut(address, "/")
	err := awaitStart(ctx, e.node, source)
	return findTool(e.node, name), err
})

// A CallRequest is a call of a tool by the node's owner. Its fields are those of [tool.Call].
type CallRequest struct {
	Name           string          `json:"name"`
	Arguments      json.RawMessage `json:"arguments,omitempty"`
	Timeout        time.Duration   `json:"timeout,omitempty"`
	IdempotencyKey string          `json:"idempotencyKey,omitempty"`
	Select         tool.Selector   `json:"select,omitzero"`
	WantProgress   bool            `json:"wantProgress,omitempty"`
	LogLevel       string          `json:"logLevel,omitempty"`
	Dir            string          `json:"dir,omitempty"`

	// As makes the call as this identity, in place of the owner.
	As tool.Identity `json:"as,omitempty"`

	// Answers says that someone will answer elicitations.
	Answers bool `json:"answers,omitempty"`
}

func (r CallRequest) apply(call *tool.Call) {
	call.Caller.Identity = cmp.Or(r.As, call.Caller.Identity)
	call.Timeout = r.Timeout
	call.IdempotencyKey = r.IdempotencyKey
	call.Select = r.Select
	call.WantProgress = r.WantProgress
	call.Caller.LogLevel = r.LogLevel
	call.Caller.Dir = r.Dir
	if r.Answers {
		call.Caller.Capabilities = json.RawMessage(`{"elicitation":{"form":{},"url":{}}}`)
	}
}

// Explain ranks the sources that could serve a call.
var Explain = define("explain", func(ctx context.Context, e *exchange, r CallRequest) ([]runtime.Candidate, error) {
	return e.node.Explain(ctx, r.Name, r.apply)
})

// Call calls a tool, and gives its MCP result. Progress and logs come as notices.
var Call = define("call", func(ctx context.Context, e *exchange, r CallRequest) (json.RawMessage, error) {
	backToClient := func(call *tool.Call) { call.Back = e }
	result, err := e.node.Call(ctx, r.Name, r.Arguments, r.apply, backToClient)
	return result.JSON, err
})

// A ScriptRequest is a script, with the options of its call.
type ScriptRequest struct {
	Code    string      `json:"code"`
	Options CallRequest `json:"options"`
}

// RunScript is [Call] for a script.
var RunScript = define("script", func(ctx context.Context, e *exchange, r ScriptRequest) (json.RawMessage, error) {
	backToClient := func(call *tool.Call) { call.Back = e }
	result, err := e.node.RunScript(ctx, r.Code, r.Options.apply, backToClient)
	return result.JSON, err
})

// The journal.

// Calls reads the journal.
var Calls = define("calls", func(ctx context.Context, e *exchange, filter runtime.CallFilter) ([]runtime.CallRecord, error) {
	return e.node.Calls(ctx, filter)
})

// FollowCalls streams [runtime.CallRecord] values, and ends when the node closes.
var FollowCalls = define("calls/follow", func(ctx context.Context, e *exchange, filter runtime.CallFilter) (None, error) {
	return None{}, emitAll(ctx, e, e.node.FollowCalls(ctx, filter))
})

// Events reads the journal's events.
var Events = define("events", func(ctx context.Context, e *exchange, filter runtime.EventFilter) ([]runtime.Event, error) {
	return e.node.Events(ctx, filter)
})

// FollowEvents streams [runtime.Event] values, and ends when the node closes.
var FollowEvents = define("events/follow", func(ctx context.Context, e *exchange, filter runtime.EventFilter) (None, error) {
	return None{}, emitAll(ctx, e, e.node.FollowEvents(ctx, filter))
})

func emitAll[T any](ctx context.Context, e *exchange, records iter.Seq2[T, error]) error {
	for record, err := range records {
		if err == nil {
			err = e.emit(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// The mesh.

// Invite makes an invite.
var Invite = define("invite", func(ctx context.Context, e *exchange, options runtime.InviteOptions) (string, error) {
	e.server.awaitLinks(ctx)
	return e.node.Invite(ctx, options)
})

// Join redeems an invite, and gives the node that made it.
var Join = define("join", func(ctx context.Context, e *exchange, invite string) (runtime.Peer, error) {
	return e.node.Join(ctx, invite)
})

// Peers lists the other nodes.
var Peers = define("peers", func(ctx context.Context, e *exchange, _ None) ([]runtime.Peer, error) {
	e.server.awaitLinks(ctx)
	return e.node.Peers(), nil
})

// RemovePeer removes the peer with a name or key.
var RemovePeer = define("peers/remove", func(ctx context.Context, e *exchange, peer string) (None, error) {
	return None{}, e.node.RemovePeer(ctx, peer)
})

// Tokens and logins.

// A TokenRequest asks for a new token.
type TokenRequest struct {
	Name    string               `json:"name"`
	Options runtime.TokenOptions `json:"options"`
}

// NeedsCredentials says whether the node refuses HTTP clients that have none.
var NeedsCredentials = define("token/needed", func(_ context.Context, e *exchange, _ None) (bool, error) {
	return e.node.NeedsCredentials(), nil
})

// CreateToken makes a token, and gives its secret.
var CreateToken = define("token/create", func(ctx context.Context, e *exchange, r TokenRequest) (string, error) {
	return e.node.CreateToken(ctx, r.Name, r.Options)
})

// Tokens lists the tokens.
var Tokens = define("token/list", func(ctx context.Context, e *exchange, _ None) ([]runtime.Token, error) {
	return e.node.Tokens(ctx)
})

// RevokeToken revokes the named token.
var RevokeToken = define("token/revoke", func(ctx context.Context, e *exchange, name string) (None, error) {
	return None{}, e.node.RevokeToken(ctx, name)
})

// A LoginStep is one half of a login to a source.
type LoginStep struct {
	Source string `json:"source"`
	// URL is where the browser is to be sent back to, or where it was.
	URL string `json:"url"`
	// As is whose login it is. Empty means the node's.
	As tool.Identity `json:"as,omitzero"`
}

// Login begins a login, and gives the URL for the user to open.
var Login = define("login", func(ctx context.Context, e *exchange, step LoginStep) (string, error) {
	if step.As != "" {
		return e.node.Credentials(step.Source, step.As).StartLogin(ctx, step.URL)
	}
	return e.node.StartLogin(ctx, step.Source, step.URL)
})

// FinishLogin ends a login, and stores its tokens.
var FinishLogin = define("login/finish", func(ctx context.Context, e *exchange, step LoginStep) (None, error) {
	if step.As != "" {
		return None{}, e.node.Credentials(step.Source, step.As).FinishLogin(ctx, step.URL)
	}
	return None{}, e.node.FinishLogin(ctx, step.Source, step.URL)
})

// Logout forgets the named source's tokens.
var Logout = define("logout", func(ctx context.Context, e *exchange, source string) (None, error) {
	return None{}, e.node.Logout(ctx, source)
})

// awaitStart returns once the named local source is no longer starting. If there is no
// such source, it waits for them all, and briefly for the peers that a new node dials.
func awaitStart(ctx context.Context, node *runtime.Node, name string) error {
	isNamed := func(source runtime.SourceStatus) bool { return source.Node == "" && source.Name == name }
	isStarting := func(source runtime.SourceStatus) bool { return source.State == runtime.SourceStarting }
	for {
		changed := node.Changed()
		sources := node.Status().Sources
		i := slices.IndexFunc(sources, isNamed)
		if i >= 0 && !isStarting(sources[i]) {
			return nil
		}
		if i < 0 && !slices.ContainsFunc(sources, isStarting) {
			node.Tools(ctx) // a listing waits for the peers
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitLinks gives a node that was started for this command a moment to dial its peers.
func (s *Server) awaitLinks(ctx context.Context) {
	if s.info.IsMomentary() {
		_ = awaitStart(ctx, s.node, "") // the operation itself reports an interruption
	}
}

// findTool looks among the tools that are listed now, and returns the zero Tool if none fits.
func findTool(node *runtime.Node, name string) runtime.Tool {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	// A local tool and a pool's member are listed without the name of their node.
	_, withoutNode, _ := strings.Cut(name, "/")
	var fallback runtime.Tool
	for _, t := range node.Tools(noWait) {
		if t.Address == name || t.Name == name {
			return t
		}
		if t.Address == withoutNode {
			fallback = t
		}
	}
	return fallback
}
