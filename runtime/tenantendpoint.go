package runtime

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/runtime/internal/front"
	"github.com/meshlite/meshlite/tool"
)

// Handler returns the tenant's MCP endpoint, which is mounted as [Node.Handler] is. It takes only
// the tokens of [Tenant.CreateToken], and always needs one.
func (t *Tenant) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l, err := t.host.useTenant(r.Context(), t.name)
		switch {
		case tool.CodeOf(err) == tool.NotFound:
			http.Error(w, "there is no such tenant", http.StatusNotFound)
		case err != nil:
			// The client has not shown who it is, so it is not told more.
			http.Error(w, "the tenant is not available just now", http.StatusServiceUnavailable)
		default:
			defer l.release()
			l.node.serveEndpoint(w, r)
		}
	})
}

// CreateToken is [Node.CreateToken], for a token that only the tenant's handler takes.
// It changes nothing for the node's own clients.
func (t *Tenant) CreateToken(ctx context.Context, name string, options TokenOptions) (string, error) {
	return inTenant(ctx, t, func(n *Node) (string, error) { return n.CreateToken(ctx, name, options) })
}

// Tokens is [Node.Tokens].
func (t *Tenant) Tokens(ctx context.Context) ([]Token, error) {
	return inTenant(ctx, t, func(n *Node) ([]Token, error) { return n.Tokens(ctx) })
}

// RevokeToken is [Node.RevokeToken].
func (t *Tenant) RevokeToken(ctx context.Context, name string) error {
	return t.do(ctx, func(n *Node) error { return n.RevokeToken(ctx, name) })
}

// ServeStream is [Node.ServeStream]. The identity in options is one of the tenant's own.
func (t *Tenant) ServeStream(ctx context.Context, r io.Reader, w io.Writer, options StreamOptions) error {
	return t.do(ctx, func(n *Node) error { return n.ServeStream(ctx, r, w, options) })
}

// Transport is [Node.Transport]. Its clients may use all that the tenant may.
func (t *Tenant) Transport() mcp.Transport {
	return t.TransportFor(StreamOptions{Identity: tool.Program})
}

// TransportFor is [Node.TransportFor]. The identity in options is one of the tenant's own.
func (t *Tenant) TransportFor(options StreamOptions) mcp.Transport {
	return pipeTransport{node: t.host, serve: t.ServeStream, options: options}
}

// A tenantRequest is what a tenant's front asks of its like on another replica.
type tenantRequest struct {
	Tenant  string `json:"tenant"`
	Request []byte `json:"tenantRequest"`
}

// frontReplicas is [Node.frontReplicas] for a tenant.
func (l *loadedTenant) frontReplicas() front.Replicas {
	replicas := l.host.frontReplicas()
	if ask := replicas.Ask; ask != nil {
		replicas.Ask = func(ctx context.Context, incarnation string, request []byte) ([]byte, error) {
			wrapped, _ := json.Marshal(tenantRequest{Tenant: l.name, Request: request}) // Strings and bytes always encode.
			return ask(ctx, incarnation, wrapped)
		}
	}
	return replicas
}

// serveReplica gives another replica's request to the front that it is for.
func (n *Node) serveReplica(ctx context.Context, request []byte) []byte {
	var wrapped tenantRequest
	if err := json.Unmarshal(request, &wrapped); err != nil || wrapped.Tenant == "" {
		return n.front.server.ServeReplica(ctx, request)
	}
	if l := n.tenants.find(wrapped.Tenant); l != nil && l.isRunning() {
		return l.node.front.server.ServeReplica(ctx, wrapped.Request)
	}
	// A front that is not in memory has no sessions and no parked calls, as a new one has none.
	return front.New(front.Config{Limits: n.limits, Budget: n.budget}).ServeReplica(ctx, wrapped.Request)
}
