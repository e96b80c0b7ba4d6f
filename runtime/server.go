package runtime

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/runtime/internal/upstream/child"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/tool"
)

// Server describes an existing MCP server: either a Command to run or a URL to reach.
type Server struct {
	tool.Settings

	// Command is the program of a stdio server: a name on PATH, or a path.
	Command string `json:"command,omitempty"`
	// Args reach the program exactly as they are; no shell reads them.
	Args []string `json:"args,omitempty"`
	// Env adds to the few variables that every child gets, such as PATH and HOME.
	Env map[string]string `json:"env,omitempty"`
	// InheritEnv gives the child all of the node's variables.
	InheritEnv bool `json:"inheritEnv,omitempty"`
	// Cwd is the child's working folder. Empty means the node's.
	Cwd string `json:"cwd,omitempty" config:"path"`

	// URL is the endpoint of an HTTP server.
	URL string `json:"url,omitempty" config:"alias=serverUrl"`
	// Type "sse" tries the old HTTP+SSE transport first. Other values, such as "stdio" and
	// "http", change nothing: the transport is detected.
	Type string `json:"type,omitempty"`
	// Headers go with every HTTP request.
	Headers map[string]string `json:"headers,omitempty"`
	// HeadersHelper is a line for the shell, which prints more headers as a JSON object. It runs
	// as a child does, when the source starts and after the server refuses a request.
	HeadersHelper string `json:"headersHelper,omitempty"`
	// OAuth says how to get tokens. With the zero value, a login registers a client by itself.
	OAuth ServerOAuth `json:"oauth,omitzero"`
	// Credentials "caller" gives each identity its own login, secrets, and connection or child. In Headers
	// and Env, ${caller:NAME} is then that identity's secret. Empty or "node" has one set for all.
	Credentials string `json:"credentials,omitempty"`

	// Protocol pins the era, as "legacy" or "modern". Empty or "auto" detects it.
	Protocol string `json:"protocol,omitempty"`
	// Roots are the folders that the server is told to work in. With none, it is offered no roots.
	Roots []string `json:"roots,omitempty" config:"path"`
	// Share "caller" gives each client a child or session of its own, with the client's roots
	// and working folder. Empty or "node" shares one among all.
	Share string `json:"share,omitempty"`
	// Start "demand" runs the server only while it is in use, and lists it from its last catalogue
	// meanwhile. Empty or "always" keeps it running.
	Start string `json:"start,omitempty"`
	// IdleTimeout is how long a server on demand, or a caller's own child, outlasts its last call.
	// Zero means 5 minutes.
	IdleTimeout time.Duration `json:"idleTimeout,omitempty"`

	// TLS replaces the default settings for HTTPS, as for a private authority.
	TLS *tls.Config `json:"-"`
	// Redact has texts to keep out of errors, logs and status, as the values of Env and Headers are.
	Redact []string `json:"-"`

	// readErr is why ReadConfig could not read the server's entry.
	readErr error
}

// Check returns why the server could not start, as far as that can be told without starting it.
func (s Server) Check() error {
	switch {
	case s.readErr != nil:
		return s.readErr
	case (s.Command == "") == (s.URL == ""):
		return errors.New(`a server needs either "command" or "url"`)
	case s.Protocol != "" && s.Protocol != "auto" && s.Protocol != "legacy" && s.Protocol != "modern":
		return fmt.Errorf(`"protocol" is %q, and must be "auto", "legacy" or "modern"`, s.Protocol)
	case s.Share != "" && s.Share != "node" && s.Share != "caller":
		return fmt.Errorf(`"share" is %q, and must be "node" or "caller"`, s.Share)
	case s.Start != "" && s.Start != "always" && s.Start != "demand":
		return fmt.Errorf(`"start" is %q, and must be "always" or "demand"`, s.Start)
	case s.IdleTimeout < 0:
		return errors.New(`"idleTimeout" must not be negative`)
	case s.URL != "":
		return cmp.Or(s.endpoint().Check(), s.OAuth.check(), s.checkCredentials())
	default:
		return s.checkCredentials()
	}
}

func (s Server) endpoint() upstream.Endpoint {
	return upstream.Endpoint{URL: s.URL, Headers: s.Headers, PreferSSE: strings.EqualFold(s.Type, "sse"), TLS: s.TLS}
}

// headersHelper returns the command, or nil. It gets the variables that Claude Code gives one.
func (s Server) headersHelper(name string) *child.Command {
	if s.HeadersHelper == "" {
		return nil
	}
	command := child.Shell(s.HeadersHelper)
	command.Dir = s.Cwd
	command.InheritEnv = s.InheritEnv
	command.Env = map[string]string{"CLAUDE_CODE_MCP_SERVER_NAME": name, "CLAUDE_CODE_MCP_SERVER_URL": s.URL}
	maps.Copy(command.Env, s.Env)
	return &command
}

// AddServer adds an MCP server, and waits until it is ready. See [Node.AddSource] for
// what happens if it fails to start, or if the name is in use. A server on demand whose catalogue
// is remembered is not started.
func (n *Node) AddServer(ctx context.Context, name string, server Server) error {
	if err := server.Check(); err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%s: %w", name, err)
	}
	const configured = false
	return n.addSource(ctx, n.withMemory(n.newServer(name, server), server, configured))
}

// AddMCPServer adds a server of the go-sdk's that runs in this process, as [Node.AddServer] does.
// All callers share one session with it. The server gains a middleware, by which the calls that
// a handler makes with its context are nested in the handler's own, as those of a Go function are.
func (n *Node) AddMCPServer(ctx context.Context, name string, server *mcp.Server, settings tool.Settings) error {
	if server == nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the server for %q is nil", name)
	}
	source := upstream.Embedded(n.upstreamOptions(name, settings), server)
	return n.addSource(ctx, dispatch.LocalSource{Name: name, Kind: "mcp", Settings: settings, Source: source})
}

// newServer starts nothing and cannot fail: whatever is wrong is the error of the source's Run.
func (n *Node) newServer(name string, server Server) dispatch.LocalSource {
	local := dispatch.LocalSource{Name: name, Kind: "stdio", Settings: server.Settings}
	if server.URL != "" {
		local.Kind = "http"
	}
	if server.Start == "demand" && server.Credentials != callerCredentials {
		local.IdleTimeout = cmp.Or(server.IdleTimeout, upstream.DefaultIdleTimeout)
	}
	opts := n.serverOptions(name, server)
	switch err := server.Check(); {
	case err != nil:
		local.Source = misconfiguredSource{upstream.Broken(opts, err)}
	case server.Credentials == callerCredentials:
		source := n.newPerCallerServer(name, server)
		local.Source = source
		local.Callers = source
		local.Builtin = credentials.LoginTool
	case server.URL != "":
		account := n.newAccount(credentials.Owner{Source: name}, server)
		local.Source = httpServer{Source: n.newUpstream(opts, server, account), account: account}
	default:
		local.Source = n.newUpstream(opts, server, nil)
	}
	return local
}

// newUpstream returns the client of a server. The account is for one that has a URL, and may be nil.
func (n *Node) newUpstream(opts upstream.Options, server Server, account *oauth.Account) *upstream.Source {
	if server.URL != "" {
		endpoint := server.endpoint()
		endpoint.Proxy = n.cfg.Proxy
		endpoint.HeadersHelper = server.headersHelper(opts.Name)
		endpoint.Account = account
		return upstream.HTTP(opts, endpoint)
	}
	return upstream.Command(opts, child.Command{
		Path:       server.Command,
		Args:       server.Args,
		Dir:        server.Cwd,
		Env:        server.Env,
		InheritEnv: server.InheritEnv,
	})
}

func (n *Node) serverOptions(name string, server Server) upstream.Options {
	opts := n.upstreamOptions(name, server.Settings)
	if server.Protocol != "auto" {
		opts.Era = upstream.Era(server.Protocol)
	}
	opts.Roots = server.Roots
	opts.PerCaller = server.Share == "caller"
	opts.IdleTimeout = server.IdleTimeout
	opts.Secrets = append([]string{server.OAuth.ClientSecret}, server.Redact...)
	return opts
}

func (n *Node) upstreamOptions(name string, settings tool.Settings) upstream.Options {
	return upstream.Options{
		Name:         name,
		Version:      cmp.Or(moduleVersion(), "devel"),
		StartTimeout: settings.StartTimeout,
		Limits:       n.limits,
		Budget:       n.budget,
		Log:          n.log,
		Store:        n.ownStore(),

		CompleteElicitation: n.completeElicitation,
	}
}
