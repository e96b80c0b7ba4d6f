package servers_test

// This file has the parties to a caller's own login: a server with many users, an issuer, and browsers.

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
)

// personHeader stands for a person's sessions at the authorization servers. Their browser sends it.
const personHeader = "X-Person"

// A grant is an authorization code, with the request that it was given for.
type grant struct {
	person  string
	request url.Values
}

// grants is an authorization endpoint that approves whoever comes.
type grants struct{ byCode sync.Map }

func (g *grants) authorize(w http.ResponseWriter, r *http.Request) {
	code := rand.Text()
	g.byCode.Store(code, grant{person: r.Header.Get(personHeader), request: r.URL.Query()})
	http.Redirect(w, r, r.FormValue("redirect_uri")+"?code="+code+"&state="+r.FormValue("state"), http.StatusFound)
}

// redeem uses up the code of a request for tokens, and checks PKCE and the redirect URL.
func (g *grants) redeem(r *http.Request) (grant, bool) {
	stored, _ := g.byCode.LoadAndDelete(r.FormValue("code"))
	given, _ := stored.(grant)
	challenge := oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier"))
	return given, given.request.Get("code_challenge") == challenge && given.request.Get("redirect_uri") == r.FormValue("redirect_uri")
}

// A teamUpstream is a legacy MCP server, and its authorization server, at which each person has an
// account. Its tool "whoami" names that account. A refresh token works once.
type teamUpstream struct {
	url    string
	grants grants

	mu sync.Mutex
	// access and refresh have the person of each token that is good.
	access, refresh map[string]string
	refreshes       []string // the person of each one
	calls           []string // likewise
	// cacheScope goes in the list of tools.
	cacheScope string
}

func newTeamUpstream(t *testing.T) *teamUpstream {
	u := &teamUpstream{access: map[string]string{}, refresh: map[string]string{}, cacheScope: "public"}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /mcp", u.serveMCP)
	routes.HandleFunc("/authorize", u.grants.authorize)
	routes.HandleFunc("/token", u.serveToken)
	routes.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer":%[1]q,"authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token",
			"registration_endpoint":"%[1]s/register","code_challenge_methods_supported":["S256"]}`, "http://"+r.Host)
	})
	routes.HandleFunc("/register", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"client_id":"registered"}`)
	})
	u.url = serveUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		routes.ServeHTTP(w, r)
	})).URL + "/mcp"
	return u
}

func (u *teamUpstream) serveToken(w http.ResponseWriter, r *http.Request) {
	u.mu.Lock()
	defer u.mu.Unlock()
	given, valid := u.grants.redeem(r)
	person := given.person
	if token := r.FormValue("refresh_token"); token != "" {
		person, valid = u.refresh[token]
		delete(u.refresh, token)
		u.refreshes = append(u.refreshes, person)
	}
	if !valid {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"invalid_grant"}`)
		return
	}
	access, refresh := rand.Text(), rand.Text()
	u.access[access] = person
	u.refresh[refresh] = person
	fmt.Fprintf(w, `{"access_token":%q,"refresh_token":%q,"token_type":"Bearer"}`, access, refresh)
}

func (u *teamUpstream) serveMCP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	u.mu.Lock()
	defer u.mu.Unlock()
	person := u.access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
	if person == "" {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	var result string
	switch rawjson.GetString(body, "method") {
	case "initialize":
		result = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"resources":{}},"instructions":"You serve PERSON."}`
	case "tools/list":
		result = `{"cacheScope":"` + u.cacheScope + `","tools":[{"name":"whoami","inputSchema":{"type":"object"}},` +
			`{"name":"search","description":"Search the files of PERSON","inputSchema":{"type":"object"}},` +
			`{"name":"only_PERSON","inputSchema":{"type":"object"}}]}`
	case "resources/list":
		result = `{"resources":[{"uri":"file:///PERSON/diary","name":"diary"},{"uri":"file:///me","name":"PERSON"}]}`
	case "resources/templates/list":
		result = `{"resourceTemplates":[]}`
	case "resources/read":
		result = `{"contents":[{"uri":"file:///me","text":"read by PERSON"}]}`
	case "tools/call":
		u.calls = append(u.calls, person)
		result = `{"content":[{"type":"text","text":"PERSON"}]}`
	case "notifications/initialized":
		w.WriteHeader(http.StatusAccepted)
		return
	default:
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, rawjson.Get(body, "id"), strings.ReplaceAll(result, "PERSON", person))
}

func (u *teamUpstream) withLock(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
}

// seen returns who has called a tool, and who has refreshed a token, each time and sorted.
func (u *teamUpstream) seen() (calls, refreshes []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Sorted(slices.Values(u.calls)), slices.Sorted(slices.Values(u.refreshes))
}

// A teamIssuer is the OpenID Connect issuer of a node's users. Its access tokens are opaque.
type teamIssuer struct {
	url    string
	key    ed25519.PrivateKey
	grants grants
}

func newTeamIssuer(t *testing.T) *teamIssuer {
	public, key, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	issuer := &teamIssuer{key: key}
	keys := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: public, KeyID: "k", Algorithm: oidc.EdDSA}}, Algorithms: []string{oidc.EdDSA}}
	routes := http.NewServeMux()
	routes.Handle("/", keys)
	routes.HandleFunc("/auth", issuer.grants.authorize)
	routes.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		given, valid := issuer.grants.redeem(r)
		if !valid {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		idToken := issuer.sign(given.person, given.request.Get("client_id"), given.request.Get("nonce"))
		fmt.Fprintf(w, `{"access_token":"opaque","token_type":"Bearer","id_token":%q}`, idToken)
	})
	issuer.url = serveUpstream(t, routes).URL
	keys.SetIssuer(issuer.url)
	return issuer
}

func (i *teamIssuer) sign(person, audience, nonce string) string {
	claims, _ := json.Marshal(map[string]any{"iss": i.url, "aud": audience, "sub": person, "nonce": nonce, "exp": time.Now().Add(time.Hour).Unix()})
	return oidctest.SignIDToken(i.key, "k", oidc.EdDSA, string(claims))
}

// A browser has one person's cookies and sessions.
type browser struct {
	t      *testing.T
	person string
	client *http.Client
	// stopAt, unless it is empty, is a part of the address that the browser is not to go on to.
	stopAt string
}

// A page is where a browser has ended. If it stopped at a redirect, next is where that leads.
type page struct {
	status     int
	text, next string
}

func newBrowser(t *testing.T, person string) *browser {
	jar, err := cookiejar.New(nil)
	testkit.Must(t, err)
	b := &browser{t: t, person: person}
	b.client = &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
	b.client.CheckRedirect = func(next *http.Request, _ []*http.Request) error {
		if b.stopAt != "" && strings.HasSuffix(next.URL.Path, b.stopAt) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return b
}

func (b *browser) until(path string) *browser {
	b.stopAt = path
	return b
}

func (b *browser) open(address string) page { return b.request(http.MethodGet, address, "") }

// enter opens a link, and fills in its form with a token.
func (b *browser) enter(link, token string, headers ...string) page {
	b.t.Helper()
	form := url.Values{"token": {token}}.Encode()
	return b.request(http.MethodPost, link, form, append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

func (b *browser) request(method, address, body string, headers ...string) page {
	b.t.Helper()
	defer b.until("")
	request, err := http.NewRequestWithContext(b.t.Context(), method, address, strings.NewReader(body))
	testkit.Must(b.t, err)
	request.Header.Set(personHeader, b.person)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := b.client.Do(request)
	testkit.Must(b.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(b.t, err)
	return page{status: response.StatusCode, text: string(text), next: response.Header.Get("Location")}
}

func (p page) want(t *testing.T, status int, words ...string) {
	t.Helper()
	if p.status != status {
		t.Fatalf("got HTTP %d, want %d: %s", p.status, status, p.text)
	}
	testkit.WantContains(t, p.text, words...)
}
