package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/loginpage"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/tool"
)

// ServerOAuth says how to get tokens for a server that is behind OAuth.
type ServerOAuth struct {
	// ClientID and ClientSecret are those of a registered client. With no ID, a login registers one.
	ClientID     string `json:"clientId,omitempty"`
	ClientSecret string `json:"clientSecret,omitempty"`
	// Issuer is the only authorization server that may be used. It may be on a private network,
	// and need not say that it supports PKCE. Empty means the first that the server names.
	Issuer string `json:"issuer,omitempty"`
	// Grant is "client_credentials" for a node that nobody logs in on. Empty means "authorization_code".
	Grant string `json:"grant,omitempty"`
	// Scopes are what to ask for. None means those that the server names.
	Scopes []string `json:"scopes,omitempty"`
	// SkipOfflineAccess keeps a login from asking for offline access, for a client or user that may not have it.
	SkipOfflineAccess bool `json:"skipOfflineAccess,omitempty"`
	// Resource is what tokens are asked for, and "none" leaves that out. Empty means the one in the server's metadata.
	Resource string `json:"resource,omitempty"`
	// Params are added to a login's URL, or with client credentials to the request for a token.
	Params map[string]string `json:"params,omitempty"`
	// RedirectURL is the registered client's. Empty means the one that [Node.StartLogin] is given.
	RedirectURL string `json:"redirectURL,omitempty"`
	// CallbackPort, with no RedirectURL, stands for "http://localhost:PORT/callback".
	CallbackPort int `json:"callbackPort,omitempty"`
}

const clientCredentials = "client_credentials"

// reservedOAuthParams have a key of their own, or are what a login's safety and its redirect rest on.
var reservedOAuthParams = []string{
	"client_id", "client_secret", "code_challenge", "code_challenge_method", "grant_type", "redirect_uri",
	"request", "request_uri", "resource", "response_mode", "response_type", "scope", "state",
}

func (o ServerOAuth) check() error {
	for name := range sorted(o.Params) {
		if name == "" || slices.Contains(reservedOAuthParams, name) {
			return fmt.Errorf(`"oauth.params" cannot set %q`, name)
		}
	}
	switch {
	case o.Grant != "" && o.Grant != "authorization_code" && o.Grant != clientCredentials:
		return fmt.Errorf(`"oauth.grant" is %q, and must be "authorization_code" or %q`, o.Grant, clientCredentials)
	case o.Grant == clientCredentials && (o.ClientID == "" || o.ClientSecret == ""):
		return errors.New(`client credentials need "oauth.clientId" and "oauth.clientSecret"`)
	case o.ClientID == "" && o.ClientSecret != "":
		return errors.New(`"oauth.clientSecret" needs "oauth.clientId"`)
	case o.Issuer != "" && (upstream.Endpoint{URL: o.Issuer}).Check() != nil:
		return errors.New(`"oauth.issuer" must be a well-formed http:// or https:// URL`)
	case o.CallbackPort < 0 || o.CallbackPort > math.MaxUint16:
		return fmt.Errorf(`"oauth.callbackPort" is %d, and must be from 1 to 65535`, o.CallbackPort)
	default:
		return nil
	}
}

func (o ServerOAuth) redirectURL() string {
	if o.RedirectURL == "" && o.CallbackPort != 0 {
		return fmt.Sprintf("http://localhost:%d/callback", o.CallbackPort)
	}
	return o.RedirectURL
}

// loginSet is what a node needs for logins to servers.
type loginSet struct {
	manager *oauth.Manager
	// pages is nil until the node has a gate, which is after its sources have started.
	pages atomic.Pointer[loginpage.Pages]
}

// An httpServer is the source of a server with a URL, and the account that it uses.
type httpServer struct {
	*upstream.Source
	account *oauth.Account
}

func (n *Node) startLogins() error {
	n.logins.manager = oauth.NewManager(n.shared)
	n.onClose(n.logins.manager.Close)
	return nil
}

// newAccount returns an owner's account at a server. With no identity, the owner is the node.
func (n *Node) newAccount(owner credentials.Owner, server Server) *oauth.Account {
	o := server.OAuth
	cfg := oauth.Config{
		Source:            owner.Source,
		LoginAdvice:       fmt.Sprintf("; run `meshlite login %s`", owner.Source),
		URL:               server.URL,
		ClientID:          o.ClientID,
		ClientSecret:      o.ClientSecret,
		Issuer:            o.Issuer,
		Scopes:            o.Scopes,
		SkipOfflineAccess: o.SkipOfflineAccess,
		Resource:          o.Resource,
		Params:            maps.Clone(o.Params),
		RedirectURL:       o.redirectURL(),
		Unattended:        o.Grant == clientCredentials,
		Proxy:             n.cfg.Proxy,
		TLS:               server.TLS,
		Log:               n.log,
	}
	if owner.Identity != "" {
		cfg.Caller = owner.Path()
		cfg.LoginAdvice = owner.Advice("login " + owner.Source)
	}
	return n.logins.manager.Account(cfg)
}

// httpSource returns the status of the HTTP server that serves a name on this node, and its account.
func (n *Node) httpSource(name string) (SourceStatus, *oauth.Account, error) {
	sources := n.Status().Sources
	i := slices.IndexFunc(sources, func(s SourceStatus) bool { return s.Name == name && s.Node == "" && s.Kind == "http" })
	local, _ := n.dispatch.Serving(name)
	if server, ok := local.Source.(httpServer); ok && i >= 0 {
		return sources[i], server.account, nil
	}
	if local.Callers != nil {
		return SourceStatus{}, nil, tool.Errorf(tool.Invalid, tool.NotRun, "each caller of %q has credentials of its own, so name the identity (--as)", name)
	}
	return SourceStatus{}, nil, tool.Errorf(tool.NotFound, tool.NotRun, `this node has no server named %q with a valid "url"`, name)
}

// StartLogin begins an OAuth login to a source's server, and returns the URL for the user to open in
// a browser on any machine. The browser ends at redirectURL, where nothing need listen; empty means
// a loopback address. [Node.FinishLogin] completes it. All callers of the source share the login;
// for one identity's own, see [Node.Credentials].
func (n *Node) StartLogin(ctx context.Context, source, redirectURL string) (string, error) {
	_, account, err := n.httpSource(source)
	if err != nil {
		return "", err
	}
	address, err := account.StartLogin(ctx, oauth.LoginOptions{RedirectURL: redirectURL})
	return address, loginError(ctx, source, err)
}

// FinishLogin takes the whole URL that the browser ended at, on any replica, stores the tokens, and waits
// until the source is ready. After a URL that is not this login's, it can be called again.
func (n *Node) FinishLogin(ctx context.Context, source, redirectedURL string) error {
	_, account, err := n.httpSource(source)
	if err != nil {
		return err
	}
	if err := account.FinishLogin(ctx, redirectedURL, ""); err != nil {
		n.recordEvent(Event{Kind: eventLoginFailed, Subject: source, Caller: tool.Program, Detail: describeFailure(err)})
		return loginError(ctx, source, err)
	}
	n.recordEventDurably(ctx, Event{Kind: eventLogin, Subject: source, Caller: tool.Program})
	status, _, err := n.httpSource(source)
	if err != nil {
		return err
	}
	if status.State == SourceReady || status.State == SourceDisabled {
		return nil
	}
	return n.dispatch.Restart(ctx, source)
}

// Logout forgets the logins to a source on every replica, even if the source has been removed.
// It does not tell the authorization server.
func (n *Node) Logout(ctx context.Context, source string) error {
	found, err := n.logins.manager.Logout(ctx, oauth.Config{Source: source})
	if found {
		n.catalogues.Forget(source) // It was listed for the user who has logged out.
		n.recordEventDurably(ctx, Event{Kind: eventLogout, Subject: source, Caller: tool.Program})
	}
	if err == nil && !found {
		_, _, err = n.httpSource(source)
	}
	return err
}

func loginError(ctx context.Context, source string, err error) error {
	if err == nil {
		return nil
	}
	failure := tool.Errorf(cmp.Or(tool.CodeOf(err), tool.Invalid), tool.NotRun, "the login failed: %w", err)
	if cause, ok := err.(*tool.Error); ok { //nolint:errorlint // a wrapper's words must be kept
		failure.Message = "the login failed: " + cause.Message
	}
	switch {
	case errors.Is(err, oauth.ErrRefused):
		failure.Code = tool.Denied
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		failure = tool.Interrupted(ctx, tool.Unknown)
	}
	failure.Source = source
	return failure
}
