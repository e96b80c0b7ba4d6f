package auth

import (
	"encoding/json"
	"net/http"
	"net/url"
)

// MetadataPath is where OAuth clients look for the protected-resource metadata of RFC 9728.
// They may add the endpoint's own path to it.
const MetadataPath = "/.well-known/oauth-protected-resource"

// resource returns the URL by which OAuth knows the MCP endpoint.
func (p *policy) resource(r *http.Request) *url.URL {
	switch {
	case p.public != nil:
		return p.public
	case r.TLS != nil:
		return &url.URL{Scheme: "https", Host: r.Host, Path: "/mcp"}
	}
	return &url.URL{Scheme: "http", Host: r.Host, Path: "/mcp"}
}

func metadataURL(resource *url.URL) string {
	return resource.Scheme + "://" + resource.Host + MetadataPath + resource.EscapedPath()
}

// ServeMetadata tells an OAuth client where to get a token. It needs no credentials.
func (g *Gate) ServeMetadata(w http.ResponseWriter, r *http.Request) {
	p := g.policy.Load()
	if p.verifier == nil {
		http.Error(w, "this node has no OAuth issuer", http.StatusNotFound)
		return
	}
	if refusal := p.checkSite(r, false); refusal != nil {
		http.Error(w, refusal.Message, refusal.Status)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the metadata is read with GET", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct { // a client that has gone needs no answer
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported,omitempty"`
		Methods  []string `json:"bearer_methods_supported"`
	}{p.resource(r).String(), []string{p.verifier.URL}, p.verifier.Scopes, []string{"header"}})
}
