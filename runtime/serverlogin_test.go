package runtime_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// A guardedUpstream is an MCP server with its authorization server. That checks PKCE and the
// resource, and rotates refresh tokens.
type guardedUpstream struct {
	url string

	mu                  sync.Mutex
	authorization       url.Values // the latest request for a code
	access, refresh     string
	lifetime            int
	scope, needs        string
	issued              []string
	refreshes, refusals int
	down                bool
}

func newGuardedUpstream(t *testing.T) *guardedUpstream {
	g, routes, upstream := &guardedUpstream{lifetime: 3600, needs: "read"}, http.NewServeMux(), &legacyUpstream{}
	handle := func(pattern string, handler http.HandlerFunc) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			g.mu.Lock()
			defer g.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			handler(w, r)
		})
	}
	handle("/mcp", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case g.access == "" || r.Header.Get("Authorization") != "Bearer "+g.access:
			g.refusals++
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+g.url+`/metadata", scope="read"`)
			http.Error(w, "bad token "+r.Header.Get("Authorization"), http.StatusUnauthorized)
		case !strings.Contains(g.scope, g.needs):
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer error="insufficient_scope", scope=%q`, g.needs))
			w.WriteHeader(http.StatusForbidden)
		default:
			upstream.ServeHTTP(w, r)
		}
	})
	handle("/metadata", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"resource":"%[1]s/mcp","authorization_servers":[%[1]q]}`, g.url)
	})
	handle("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"issuer":%[1]q,"authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token","registration_endpoint":"%[1]s/register",
			"response_types_supported":["code"],"code_challenge_methods_supported":["S256"],"token_endpoint_auth_methods_supported":["client_secret_post"]}`, g.url)
	})
	handle("/register", upstreamRegister)
	handle("/authorize", func(w http.ResponseWriter, r *http.Request) {
		g.authorization = r.URL.Query()
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=c0de&state="+r.FormValue("state"), http.StatusFound)
	})
	handle("/token", g.token)
	g.url = serveUpstream(t, routes).URL
	return g
}

func upstreamRegister(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, `{"client_id":"registered","token_endpoint_auth_method":"none"}`)
}

func (g *guardedUpstream) token(w http.ResponseWriter, r *http.Request) {
	granted := false
	switch r.FormValue("grant_type") {
	case "authorization_code":
		granted = r.FormValue("code") == "c0de" && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == g.authorization.Get("code_challenge")
		g.scope = g.authorization.Get("scope")
	case "refresh_token":
		granted = r.FormValue("refresh_token") == g.refresh && r.FormValue("client_id") == "registered"
		g.refreshes++
	case "client_credentials":
		granted, g.scope = r.FormValue("client_secret") == "robot-secret", r.FormValue("scope")
	}
	switch {
	case g.down:
		w.WriteHeader(http.StatusBadGateway)
	case !granted || r.FormValue("resource") != g.url+"/mcp":
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error":"invalid_grant","error_description":%q}`, r.Form.Encode())
	default:
		g.access, g.refresh = rand.Text(), rand.Text()
		g.issued = append(g.issued, g.access, g.refresh)
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":%q,"token_type":"Bearer","expires_in":%d}`, g.access, g.refresh, g.lifetime)
	}
}

func (g *guardedUpstream) change(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}

func (g *guardedUpstream) counts() (refreshes, refusals int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.refreshes, g.refusals
}

func (g *guardedUpstream) config(cfg runtime.Config) runtime.Config {
	cfg.Servers = map[string]runtime.Server{"up": {URL: g.url + "/mcp"}}
	return cfg
}

// browseLogin begins a login, and returns the address that the user's browser would end at.
func browseLogin(t *testing.T, node *runtime.Node) string {
	t.Helper()
	request, end := context.WithCancel(t.Context())
	defer end()
	address, err := node.Login(request, "up", "")
	must(t, err)
	browser := &http.Transport{DisableKeepAlives: true}
	visit, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	must(t, err)
	response, err := browser.RoundTrip(visit)
	must(t, err)
	must(t, response.Body.Close())
	return response.Header.Get("Location")
}

func TestLoginIsAskedForStoredAndRefreshed(t *testing.T) {
	t.Parallel()
	var log serverLog
	upstream := newGuardedUpstream(t)
	cfg := upstream.config(log.config())
	cfg.DataDir = t.TempDir()
	node := newNode(t, cfg)
	_, err := node.Call(t.Context(), "up/t", nil)
	wantServerText(t, err.Error(), "needs a login", "meshlite login up")
	wantServerText(t, sourceStatus(node, "up").Error, "needs a login")

	pasted := browseLogin(t, node)
	wantFailure(t, node.FinishLogin(t.Context(), "up", "c0de"), tool.Invalid, tool.NotRun, "whole address")
	wantFailure(t, node.FinishLogin(t.Context(), "up", pasted+"x"), tool.Invalid, tool.NotRun, "another login")
	must(t, node.FinishLogin(t.Context(), "up", " "+pasted+"\n"))
	callText(t, node, "up/t", nil)

	upstream.change(func() { upstream.access = "" })
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() {
			if _, err := node.Call(t.Context(), "up/t", nil); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if refreshes, _ := upstream.counts(); refreshes != 1 {
		t.Errorf("ten calls made %d refreshes", refreshes)
	}

	must(t, node.Close())
	upstream.change(func() { upstream.access = "" }) // only the rotated refresh token will do
	node = newNode(t, cfg)
	callText(t, node, "up/t", nil)

	upstream.change(func() { upstream.access, upstream.down = "", true })
	_, err = node.Call(t.Context(), "up/t", nil)
	wantFailure(t, err, tool.Unavailable, tool.NotRun, "authorization server", "502")
	upstream.change(func() { upstream.refresh, upstream.down = "revoked", false })
	_, err = node.Call(t.Context(), "up/t", nil)
	wantFailure(t, err, tool.Denied, tool.NotRun, "needs a login", "invalid_grant")
	testkit.Eventually(t, "status asks for a login", func() bool { return strings.Contains(sourceStatus(node, "up").Error, "needs a login") })

	status, _ := json.Marshal(node.Status())
	upstream.change(func() { wantNoServerText(t, err.Error()+string(status)+log.String(), upstream.issued...) })
	must(t, node.FinishLogin(t.Context(), "up", browseLogin(t, node)))
	callText(t, node, "up/t", nil)

	must(t, node.Logout(t.Context(), "up"))
	_, err = node.Call(t.Context(), "up/t", nil)
	wantFailure(t, err, tool.Denied, tool.NotRun, "needs a login")
}

func TestTokenIsRefreshedBeforeItExpires(t *testing.T) {
	t.Parallel()
	upstream := newGuardedUpstream(t)
	node := newNode(t, upstream.config(runtime.Config{}))
	must(t, node.FinishLogin(t.Context(), "up", browseLogin(t, node)))
	upstream.change(func() { upstream.access, upstream.lifetime = "", 1 })
	callText(t, node, "up/t", nil)
	before, refusals := upstream.counts()
	testkit.Eventually(t, "a refresh", func() bool {
		callText(t, node, "up/t", nil)
		refreshes, _ := upstream.counts()
		return refreshes > before
	})
	if _, after := upstream.counts(); after != refusals {
		t.Errorf("the server refused %d requests meanwhile", after-refusals)
	}
}

func TestLoginAgainAddsAMissingScope(t *testing.T) {
	t.Parallel()
	upstream := newGuardedUpstream(t)
	node := newNode(t, upstream.config(runtime.Config{}))
	denied := strings.Replace(browseLogin(t, node), "code=c0de", "error=access_denied", 1)
	wantFailure(t, node.FinishLogin(t.Context(), "up", denied), tool.Denied, tool.NotRun, "access_denied")
	must(t, node.FinishLogin(t.Context(), "up", browseLogin(t, node)))

	upstream.change(func() { upstream.needs = "write" })
	_, err := node.Call(t.Context(), "up/t", nil)
	wantFailure(t, err, tool.Denied, tool.NotRun, `"write"`, "meshlite login up")
	must(t, node.FinishLogin(t.Context(), "up", browseLogin(t, node)))
	callText(t, node, "up/t", nil)
	upstream.change(func() { wantServerText(t, upstream.scope, "read", "write") })

	browseLogin(t, node) // one that is left waiting ends with the node
	_, err = node.Login(t.Context(), "other", "")
	wantFailure(t, err, tool.NotFound, tool.NotRun, "other")
}

func TestServerThatNeedsALoginOnlyForCallsStaysUp(t *testing.T) {
	t.Parallel()
	node, upstream := nodeWithUpstream(t)
	upstream.replies(upstreamStatus(401, "", "WWW-Authenticate", "Bearer"))
	_, err := node.Call(t.Context(), "up/t", nil)
	wantFailure(t, err, tool.Denied, tool.NotRun, "needs a login")
	testkit.Eventually(t, "a note", func() bool { return strings.Contains(fmt.Sprint(sourceStatus(node, "up").Notes), "meshlite login up") })
	upstream.replies(nil)
	if callText(t, node, "up/t", nil); upstream.handshakes.Load() != 1 {
		t.Errorf("%d handshakes", upstream.handshakes.Load())
	}
}

func TestClientCredentialsNeedNoLogin(t *testing.T) {
	t.Parallel()
	upstream := newGuardedUpstream(t)
	server := runtime.Server{URL: upstream.url + "/mcp", OAuth: runtime.ServerOAuth{
		Grant: "client_credentials", ClientID: "robot", ClientSecret: "robot-secret", Scopes: []string{"read", "audit"},
	}}
	node := nodeWithServer(t, runtime.Config{}, server)
	callText(t, node, "up/t", nil)
	upstream.change(func() {
		wantServerText(t, upstream.scope, "audit")
		upstream.access = ""
	})
	callText(t, node, "up/t", nil)

	server.OAuth.Issuer = "https://login.invalid"
	wantServerText(t, node.AddServer(t.Context(), "pinned", server).Error(), "does not match")
	server.OAuth.Issuer, server.OAuth.ClientSecret = "", "wrong-secret"
	err := node.AddServer(t.Context(), "wrong", server)
	wantServerText(t, err.Error(), "invalid_grant")
	wantNoServerText(t, err.Error(), "wrong-secret", "login")
}
