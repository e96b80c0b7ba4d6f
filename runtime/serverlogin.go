package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/tool"
)

// ServerOAuth says how to get tokens for a server that is behind OAuth.
type ServerOAuth struct {
	// ClientID and ClientSecret are those of a registered client. With no ID, a login registers one.
	ClientID     string `json:"clientId,omitempty"`
	ClientSecret string `json:"clientSecret,omitempty"`
	// Issuer is the only authorization server that the registered client is shown to.
	// Empty means whichever the server names.
	Issuer string `json:"issuer,omitempty"`
	// Grant is "client_credentials" for a node that nobody logs in on. Empty means "authorization_code".
	Grant string `json:"grant,omitempty"`
	// Scopes are what to ask for. None means those that the server names.
	Scopes []string `json:"scopes,omitempty"`
	// RedirectURL is the registered client's. Empty means the one that [Node.Login] is given.
	RedirectURL string `json:"redirectUrl,omitempty"`
}

const clientCredentials = "client_credentials"

func (o ServerOAuth) check() error {
	switch {
	case o.Grant != "" && o.Grant != "authorization_code" && o.Grant != clientCredentials:
		return fmt.Errorf(`"oauth.grant" is %q, and must be "authorization_code" or %q`, o.Grant, clientCredentials)
	case o.Grant == clientCredentials && (o.ClientID == "" || o.ClientSecret == ""):
		return errors.New(`client credentials need "oauth.clientId" and "oauth.clientSecret"`)
	case o.ClientID == "" && (o.ClientSecret != "" || o.Issuer != ""):
		return errors.New(`"oauth.clientSecret" and "oauth.issuer" need "oauth.clientId"`)
	default:
		return nil
	}
}

// serverPart holds, by source name, the accounts of HTTP servers and the logins under way.
type serverPart struct {
	mu       sync.Mutex
	accounts map[string]*oauth.Account
	logins   map[string]*oauth.Login
}

func (n *Node) newAccount(name string, server Server) *oauth.Account {
	o := server.OAuth
	account := oauth.New(n.ctx, oauth.Config{
		Source: name, URL: server.URL, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Issuer: o.Issuer,
		Scopes: o.Scopes, RedirectURL: o.RedirectURL, Unattended: o.Grant == clientCredentials,
		Proxy: n.cfg.Proxy, TLS: server.TLS, Store: n.shared, Log: n.log,
	})
	n.servers.mu.Lock()
	defer n.servers.mu.Unlock()
	if n.servers.accounts == nil {
		n.servers.accounts, n.servers.logins = map[string]*oauth.Account{}, map[string]*oauth.Login{}
	}
	n.servers.accounts[name] = account
	return account
}

// httpSource returns the status of an HTTP server on this node, and its account.
func (n *Node) httpSource(name string) (SourceStatus, *oauth.Account, error) {
	sources := n.Status().Sources
	i := slices.IndexFunc(sources, func(s SourceStatus) bool { return s.Name == name && s.Node == "" && s.Kind == "http" })
	n.servers.mu.Lock()
	defer n.servers.mu.Unlock()
	if account := n.servers.accounts[name]; account != nil && i >= 0 {
		return sources[i], account, nil
	}
	return SourceStatus{}, nil, tool.Errorf(tool.NotFound, tool.NotRun, `this node has no server named %q with a valid "url"`, name)
}

// Login begins an OAuth login to a source's server, and returns the URL for the user to open in
// a browser on any machine. The browser ends at redirectURL, where nothing need listen; empty means
// a loopback address. [Node.FinishLogin] completes it. All callers of the source share the login.
func (n *Node) Login(ctx context.Context, source, redirectURL string) (string, error) {
	_, account, err := n.httpSource(source)
	if err != nil {
		return "", err
	}
	login, err := account.Begin(ctx, redirectURL)
	if err != nil {
		return "", loginError(source, err)
	}
	n.servers.mu.Lock()
	earlier := n.servers.logins[source]
	n.servers.logins[source] = login
	n.servers.mu.Unlock()
	if earlier != nil {
		earlier.Cancel()
	}
	return login.URL, nil
}

// FinishLogin takes the whole URL that the browser ended at, stores the tokens, and waits until
// the source is ready. After a URL that is not this login's, it can be called again.
func (n *Node) FinishLogin(ctx context.Context, source, redirectedURL string) error {
	n.servers.mu.Lock()
	login := n.servers.logins[source]
	n.servers.mu.Unlock()
	if login == nil {
		return tool.Errorf(tool.NotFound, tool.NotRun, "no login to %q has begun", source)
	}
	if err := login.Finish(ctx, redirectedURL); err != nil {
		return loginError(source, err)
	}
	if status, _, err := n.httpSource(source); err != nil || status.State == "ready" || status.State == "disabled" {
		return err
	}
	return n.Restart(ctx, source)
}

// Logout forgets a source's tokens.
func (n *Node) Logout(ctx context.Context, source string) error {
	_, account, err := n.httpSource(source)
	if err != nil {
		return err
	}
	return account.Logout(ctx)
}

func loginError(source string, err error) error {
	failure := tool.Errorf(tool.Invalid, tool.NotRun, "the login failed: %w", err)
	if failure.Source = source; errors.Is(err, oauth.ErrRefused) {
		failure.Code = tool.Denied
	}
	return failure
}
