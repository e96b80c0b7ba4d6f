package oauth

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// LoginTimeout is how long the user has to finish a login.
	LoginTimeout = 15 * time.Minute
	// defaultRedirectURL is where the browser is sent if nothing listens for it. The user then
	// copies the URL from the browser.
	defaultRedirectURL = "http://127.0.0.1:7799/callback"
)

var (
	// ErrOtherBrowser ends a login that was finished in another browser than the one that began it.
	ErrOtherBrowser = fmt.Errorf("%w: the login was begun in another browser, and is now cancelled", ErrRefused)
	// ErrNoBrowser refuses a browser that tries to finish a login which the program began.
	ErrNoBrowser = errors.New("the login was begun by a command; give that the address of this page")
)

// LoginOptions say how a login is to end.
type LoginOptions struct {
	// RedirectURL is where the browser is sent afterwards. Empty means a loopback address.
	RedirectURL string
	// Browser stands for the only browser that may finish the login, which comes to RedirectURL even
	// if another is configured. Empty means that the program finishes it.
	Browser string
}

// StartLogin begins a login in the place of any under way, and returns the URL for the user to open.
func (a *Account) StartLogin(ctx context.Context, options LoginOptions) (string, error) {
	if a.cfg.Unattended {
		return "", errors.New("the source uses client credentials, and so needs no login")
	}
	if options.Browser == "" {
		options.RedirectURL = cmp.Or(a.cfg.RedirectURL, options.RedirectURL, defaultRedirectURL)
	}
	a.fetchChallenge(ctx)
	found, err := a.discover(ctx)
	if err != nil {
		return "", err
	}
	if err := found.provider.checkPKCE(a.cfg.Issuer != ""); err != nil {
		return "", err
	}
	scopes, err := a.loginScopes(ctx, found)
	if err != nil {
		return "", err
	}
	client, err := a.loginClient(ctx, found.provider, options.RedirectURL, scopes)
	if err != nil {
		return "", err
	}
	login := a.newPendingLogin(found, client, options.Browser)
	if err := a.manager.savePending(ctx, a.cfg.folder(), login); err != nil {
		return "", err
	}
	return a.authorizationURL(login, found.provider, client), nil
}

func (a *Account) newPendingLogin(found *discovery, client *oauth2.Config, browser string) *pendingLogin {
	login := &pendingLogin{
		Account:     a.id,
		Caller:      a.cfg.Caller,
		Browser:     browser,
		State:       newState(a.cfg.folder()),
		Verifier:    oauth2.GenerateVerifier(),
		Expires:     time.Now().Add(LoginTimeout),
		Issuer:      found.provider.Issuer,
		SendsIssuer: found.provider.SendsIssuer,
		RedirectURL: client.RedirectURL,
		Record: tokenRecord{
			TokenURL:     client.Endpoint.TokenURL,
			AuthStyle:    client.Endpoint.AuthStyle,
			Resource:     found.resource,
			Scopes:       client.Scopes,
			RepeatScopes: found.provider.isEntra(),
			ClientID:     client.ClientID,
		},
	}
	if a.cfg.ClientID == "" {
		login.Record.ClientSecret = client.ClientSecret
	}
	return login
}

func (a *Account) authorizationURL(login *pendingLogin, p *provider, client *oauth2.Config) string {
	params := url.Values{}
	// Google registers no clients, so a provider that has just done so needs none of its parameters.
	if a.cfg.ClientID != "" && !a.cfg.SkipOfflineAccess {
		params = p.offlineParams()
	}
	a.cfg.addParams(params)
	options := append(login.resourceOption(), oauth2.S256ChallengeOption(login.Verifier))
	for name := range params {
		options = append(options, oauth2.SetAuthURLParam(name, params.Get(name)))
	}
	return client.AuthCodeURL(login.State, options...)
}

func (l *pendingLogin) resourceOption() []oauth2.AuthCodeOption {
	if l.Record.Resource == "" {
		return nil
	}
	return []oauth2.AuthCodeOption{oauth2.SetAuthURLParam("resource", l.Record.Resource)}
}

// FinishLogin takes the URL that the browser was sent to, and stores the tokens together with the
// other values. The browser is as in [LoginOptions]. A URL that does not belong to the login under
// way is refused, and that login goes on waiting.
func (a *Account) FinishLogin(ctx context.Context, redirected, browser string, others ...store.Put) error {
	key := pendingKey(a.cfg.folder())
	login, err := a.manager.loadPending(ctx, key)
	if err != nil {
		return err
	}
	if login.Account != a.id {
		return tool.Errorf(tool.Conflict, tool.NotRun, "%q has had another URL or client since the login began; begin it again", a.cfg.Source)
	}
	params, err := login.readRedirect(redirected)
	if err != nil {
		return err
	}
	if login.Browser == "" && browser != "" {
		return ErrNoBrowser
	}
	// The login ends even for the wrong browser, so that whoever began it cannot use that browser's code.
	if err := a.manager.deletePending(ctx, key, login.version); err != nil {
		return err
	}
	if !isSameSecret(login.Browser, browser) {
		return ErrOtherBrowser
	}
	if params.Has("error") {
		refusal := fmt.Errorf("%w: the authorization server said %.40q", ErrRefused, params.Get("error"))
		if description := params.Get("error_description"); description != "" {
			refusal = fmt.Errorf("%w %.200q", refusal, description)
		}
		return a.withScopeAdvice(ctx, login, refusal, params.Get("error"))
	}
	options := append(login.resourceOption(), oauth2.VerifierOption(login.Verifier))
	token, err := login.client(a.cfg).Exchange(a.withClient(ctx), params.Get("code"), options...)
	if err != nil {
		return a.withScopeAdvice(ctx, login, withoutResponseBody(err), errorCode(err))
	}
	return a.saveLogin(ctx, login.Record.withToken(token), others)
}

// readRedirect returns the parameters of a URL, if it is where the authorization server ended this login.
func (l *pendingLogin) readRedirect(redirected string) (url.Values, error) {
	_, query, _ := strings.Cut(strings.Trim(redirected, " \t\r\n\"'<>"), "?")
	query, _, _ = strings.Cut(query, "#")
	params, _ := url.ParseQuery(query) // The errors below say what a malformed query lacks.
	switch {
	case !params.Has("code") && !params.Has("error"):
		return nil, errors.New(`the URL has no "code"; give the whole address that the browser ended at`)
	case !isSameSecret(params.Get("state"), l.State):
		return nil, errors.New("the URL belongs to another login")
	}
	began := provider{Issuer: l.Issuer, SendsIssuer: l.SendsIssuer}
	return params, began.checkRedirectIssuer(params.Get("iss"))
}

func isSameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// withScopeAdvice adds to an error, if its OAuth code is about scopes, what the user can do.
// The next login then leaves out the scopes that calls have added.
func (a *Account) withScopeAdvice(ctx context.Context, login *pendingLogin, err error, code string) error {
	// Keycloak says not_allowed to a user who may not have offline_access.
	if code != "invalid_scope" && code != "not_allowed" {
		return err
	}
	advice := `set "oauth.scopes"`
	if slices.Contains(login.Record.Scopes, offlineAccess) {
		advice += ` or "oauth.skipOfflineAccess"`
	}
	err = fmt.Errorf("%w; the login asked for %.300q, which you can change: %s", err, strings.Join(login.Record.Scopes, " "), advice)
	return errors.Join(err, a.forgetMissingScopes(ctx))
}
