package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/front"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A frontHandle is the side of the node that MCP clients talk to.
type frontHandle struct {
	server *front.Server
	gate   *auth.Gate
	// views are what clients may ask to be shown, and expose names the default among them.
	views  map[string]front.View
	expose atomic.Pointer[string]
}

// completeElicitation passes a server's notice that a visit to a URL is over to an MCP client.
func (n *Node) completeElicitation(client string, params json.RawMessage) {
	if client != "" { // Only a caller with a session can be reached between its calls.
		n.front.server.CompleteElicitation(client, params)
		for _, tenant := range n.tenants.nodes() {
			tenant.front.server.CompleteElicitation(client, params)
		}
	}
}

func (n *Node) startFront() error {
	if err := n.startAuth(); err != nil {
		return err
	}
	if err := n.startLoginPages(); err != nil {
		return err
	}
	full := newFullView(n.dispatch)
	n.front.views = map[string]front.View{"all": full, "search": n.newSearchView(full), "code": n.newCodeView(full)}
	n.search.pinned.Store(&n.cfg.Pinned)
	n.front.expose.Store(&n.cfg.Expose)
	cfg := front.Config{
		View:     n.view,
		Admit:    n.admit,
		Replicas: n.frontReplicas(),
		Store:    n.sessionStore(),
		Version:  moduleVersion(),
		Limits:   n.limits,
		Budget:   n.budget,
	}
	if n.tenant != nil {
		cfg.Slots = n.root().tenants.frontSlots
	}
	n.front.server = front.New(cfg)
	n.background.Go(n.drainFront)
	n.onCloseDeliver(n.front.server.Close)
	return nil
}

// sessionStore returns where legacy HTTP sessions are kept, or nil if no other node could read them.
func (n *Node) sessionStore() store.Store {
	if _, shared := n.shared.(store.Shared); !shared && n.cfg.DataDir == "" {
		return nil
	}
	return n.shared
}

func (n *Node) reloadFront(cfg Config) error {
	n.front.expose.Store(&cfg.Expose)
	if err := n.front.gate.Configure(n.ctx, n.reloadedGateConfig(cfg)); err != nil {
		return err
	}
	return n.tenants.reloadFronts()
}

// drainFront ends the streams of listening clients as soon as the node begins to close.
func (n *Node) drainFront() {
	for {
		// The channel is taken first, so that a drain that begins after the check closes it.
		changed := n.dispatch.OffersChanged()
		if n.Draining() {
			n.front.server.Drain()
			return
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
			return
		}
	}
}

// view returns the view that a client asked for, or the default if expose is empty.
func (n *Node) view(expose string) (front.View, error) {
	expose = cmp.Or(expose, *n.front.expose.Load(), "all")
	if view, ok := n.front.views[expose]; ok {
		return view, nil
	}
	return nil, fmt.Errorf("expose is %.40q, and this node has no such view of its tools", expose)
}

// Handler returns the node's MCP endpoint: Streamable HTTP, for clients of both eras. Mount it
// at any path, and if Auth.OIDC is set, also at [OAuthMetadataPath] and below. For the links that
// callers log in by, mount it also at that path followed by "/login/". It sets its own deadlines,
// so its [http.Server] should have no WriteTimeout. Close the node before that server: running
// calls may need requests that bring their answers.
func (n *Node) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, OAuthMetadataPath) {
			n.front.gate.ServeMetadata(w, r)
			return
		}
		n.serveEndpoint(w, r)
	})
}

// SetHandlerURL says where [Node.Handler] is served. With no Config.PublicURL, the links that callers
// log in by have this address until a request shows one, and without it there are none until then.
func (n *Node) SetHandlerURL(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%.100q is not an http:// or https:// URL", address)
	}
	n.logins.pages.Load().SetListening(&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path})
	return nil
}

// serveEndpoint serves MCP, and the login pages beneath it.
func (n *Node) serveEndpoint(w http.ResponseWriter, r *http.Request) {
	if served := n.logins.pages.Load().Serve(w, r); !served {
		n.front.server.ServeHTTP(w, r)
	}
}

// StreamOptions say who is at the other end of a byte stream. Nothing is authenticated there.
type StreamOptions struct {
	// Identity is whom the access rules take the client for. Empty means [tool.Local].
	Identity tool.Identity `json:"identity,omitempty"`
	// Groups are matched by "group:NAME" in access rules.
	Groups []string `json:"groups,omitempty"`
	// Dir is the client's working folder, for servers that start a child for each caller.
	Dir string `json:"dir,omitempty"`
	// Expose replaces Config.Expose for this client, unless it is empty.
	Expose string `json:"expose,omitempty"`
}

// ServeStream serves one MCP client of either era, with a message to a line as on stdio.
// It returns nil once r has ended or the node has closed, and every reply has been written.
// If ctx ends or a write fails, it cancels the client's calls. A read or a write may
// still be blocked when it returns, so close r and w afterwards.
func (n *Node) ServeStream(ctx context.Context, r io.Reader, w io.Writer, options StreamOptions) error {
	options.Identity = cmp.Or(options.Identity, tool.Local)
	return n.front.server.ServeStream(ctx, r, w, front.StreamOptions(options))
}

// Transport connects go-sdk clients in this process to the node, as [tool.Program].
// It can be used many times.
func (n *Node) Transport() mcp.Transport {
	return n.TransportFor(StreamOptions{Identity: tool.Program})
}

// TransportFor is [Node.Transport] for a client with the identity and view in options.
func (n *Node) TransportFor(options StreamOptions) mcp.Transport {
	return pipeTransport{node: n, serve: n.ServeStream, options: options}
}

// A pipeTransport connects a go-sdk client to ServeStream through pipes in memory.
type pipeTransport struct {
	node    *Node
	serve   func(context.Context, io.Reader, io.Writer, StreamOptions) error
	options StreamOptions
}

// Connect starts a connection, which lasts until it or the node is closed.
func (t pipeTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	if _, err := t.node.view(t.options.Expose); err != nil {
		return nil, err
	}
	requests, toNode := io.Pipe()
	fromNode, replies := io.Pipe()
	serving, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		err := t.serve(serving, requests, replies, t.options)
		requests.CloseWithError(err)
		replies.CloseWithError(err)
	}()
	pipes := &mcp.IOTransport{Reader: fromNode, Writer: cancelOnCloseWriter{toNode, cancel}, MaxLineLength: -1}
	return pipes.Connect(ctx)
}

// A cancelOnCloseWriter cancels the client's calls when it is closed: the client reads no more either.
type cancelOnCloseWriter struct {
	*io.PipeWriter
	cancel context.CancelFunc
}

// Close ends the connection.
func (w cancelOnCloseWriter) Close() error {
	w.cancel()
	return w.PipeWriter.Close()
}
