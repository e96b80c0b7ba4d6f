// Package oauth gets, stores and refreshes the tokens for an MCP server that is behind OAuth.
//
// A node has one [Manager], which makes an [Account] for each such server. Start reading at
// [Account.Token] and [Account.HandleChallenge], which come before and after an HTTP request.
// A user's login is in login.go and pending.go, the renewal of a token in renew.go, and its storage in
// record.go. Both find the authorization server through discovery.go, and provider.go has the
// habits of some.
package oauth

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// requestTimeout bounds each request to an authorization server.
	requestTimeout = 30 * time.Second

	// NoResource is the [Config.Resource] that sends none.
	NoResource = "none"
)

var (
	// ErrNoLogin is wrapped by errors that only a login will cure.
	ErrNoLogin = errors.New("needs a login")
	// ErrRefused is wrapped by errors for credentials that were turned down, or are not enough.
	ErrRefused = errors.New("not authorized")
)

// A LoginNeeded is an error that a login may cure. It wraps [ErrNoLogin] or [ErrRefused].
type LoginNeeded struct{ error }

func (e LoginNeeded) Unwrap() error { return e.error }

// Config describes how to get tokens for one server.
type Config struct {
	// Source is the source's name, and URL is its server's.
	Source, URL string
	// Caller is whose tokens they are, as a path that names the source too. Empty means the node's.
	Caller string
	// LoginAdvice ends the message of an error that a login may cure.
	LoginAdvice string

	// ClientID and ClientSecret are of a registered client. With no ID, a login registers one.
	ClientID, ClientSecret string
	// Issuer, if set, is the only authorization server that may be used. It is trusted more than
	// one that only the server names: see [addressGuard] and [provider.checkPKCE].
	Issuer string
	// Scopes replace those that the server asks for.
	Scopes []string
	// SkipOfflineAccess keeps a login from asking for access that outlasts the user's session.
	SkipOfflineAccess bool
	// Resource replaces the one in the server's metadata.
	Resource string
	// Params are added to a login's URL, or to an unattended request for a token. An empty value
	// removes a parameter that would be added for the provider's sake.
	Params map[string]string
	// RedirectURL replaces the one that a login is given.
	RedirectURL string
	// Unattended uses OAuth's client credentials flow, which needs no login.
	Unattended bool

	// Proxy and TLS are as in [http.Transport].
	Proxy func(*http.Request) (*url.URL, error)
	TLS   *tls.Config
	Log   *slog.Logger
}

// folder is the part of the store's keys that a login keeps when its source gets another URL or client.
func (c Config) folder() string {
	if c.Caller != "" {
		return callersFolder + c.Caller
	}
	return c.Source
}

func (c Config) addParams(params url.Values) {
	for name, value := range c.Params {
		if value == "" {
			params.Del(name)
		} else {
			params.Set(name, value)
		}
	}
}

// An Account holds the tokens for one server. It is safe for concurrent use.
type Account struct {
	cfg      Config
	manager  *Manager
	resource string // the server's URL, without what may be secret
	id       string // ends the store's keys for its record and its refresh lock

	guard *addressGuard
	// metadataClient goes through the guard. The other is for endpoints that the guard has checked.
	client, metadataClient *http.Client

	// record is nil until the store has been read. An unattended account's is never stored.
	record atomic.Pointer[tokenRecord]
	// storeLock is held from a read or write of the stored record until its result is in record.
	// It is a channel so that a context can end the wait.
	storeLock chan struct{}

	loadFailure, renewalFailure lastFailure
	// revoked is the latest refresh token that the authorization server called invalid, or nil.
	revoked atomic.Pointer[revokedToken]

	mu sync.Mutex
	// challenge is the WWW-Authenticate of the server's latest 401.
	challenge []string
	// missingScopes are those that the server has asked an unattended account for with a 403.
	missingScopes []string
	// renewal is the one under way, if any.
	renewal *renewal
	// saveScheduled says that saveLater is waiting.
	saveScheduled bool
}

// Account returns an account whose background work ends at [Manager.Close]. It makes no request.
func (m *Manager) Account(cfg Config) *Account {
	a := &Account{cfg: cfg, manager: m, storeLock: make(chan struct{}, 1)}
	if cfg.Unattended {
		a.record.Store(&tokenRecord{}) // The server's first challenge says where to ask for a token.
	}
	if serverURL, err := url.Parse(cfg.URL); err == nil {
		serverURL.User = nil
		serverURL.RawQuery = ""
		serverURL.Fragment = ""
		a.resource = serverURL.String()
	}
	// A token is for one server, and must not follow the source's name to another.
	a.id = fmt.Sprintf("%s/%.8x", cfg.folder(), sha256.Sum256([]byte(a.resource+" "+cfg.ClientID)))
	a.guard = newAddressGuard(cfg)
	a.client = &http.Client{Transport: a.guard.open, Timeout: requestTimeout, CheckRedirect: redirectWithinOrigin}
	a.metadataClient = &http.Client{Transport: a.guard, Timeout: requestTimeout, CheckRedirect: redirectWithoutDowngrade}
	return a
}

// Token returns the access token to send, which is empty if there is none yet.
func (a *Account) Token(ctx context.Context) (string, error) {
	a.reloadIfChanged(ctx)
	record := a.record.Load()
	switch {
	case record == nil || record.isExpired():
		renewal, _ := a.renew(nil)
		if err := renewal.wait(ctx); err != nil {
			return "", err
		}
	case record.isRenewalDue() && !a.renewalFailure.isRecent():
		renewal, _ := a.renew(nil)
		bounded, cancel := context.WithDeadline(ctx, renewal.startedAt.Add(maxCallDelay))
		defer cancel()
		_ = renewal.wait(bounded) // The old token is good for a little longer.
	}
	return a.record.Load().AccessToken, nil
}

// IsChallenge reports whether a response asks for a token, or for one with more scopes.
func IsChallenge(response *http.Response) bool {
	if response.StatusCode == http.StatusForbidden {
		challenge := strings.Join(response.Header.Values("Www-Authenticate"), ",")
		return strings.Contains(challenge, "insufficient_scope")
	}
	return response.StatusCode == http.StatusUnauthorized
}

// HandleChallenge deals with a response for which [IsChallenge] is true, to a request that had the
// token. It returns nil if there is now another token to try. A request that has been retried
// already gets no further one.
func (a *Account) HandleChallenge(ctx context.Context, token string, response *http.Response, retried bool) error {
	if response.StatusCode == http.StatusForbidden {
		scopes := scopesIn(response.Header.Values("Www-Authenticate"))
		a.addMissingScopes(ctx, scopes)
		// Only an unattended account can get more scopes without its user.
		if !a.cfg.Unattended || retried {
			return a.withLoginAdvice(fmt.Errorf("%w: the server wants the scope %.200q", ErrRefused, strings.Join(scopes, " ")))
		}
	} else {
		a.recordChallenge(response)
	}
	if retried {
		return a.withLoginAdvice(fmt.Errorf("%w: the server answered HTTP 401 to a new token", ErrRefused))
	}
	// A renewal that another call started may not know that the token was rejected.
	for !a.record.Load().isCurrent(&token) {
		renewal, started := a.renew(&token)
		if err := renewal.wait(ctx); err != nil || started {
			return err
		}
	}
	return nil
}

// withLoginAdvice marks an error as one that a login may cure, unless the account has no user.
func (a *Account) withLoginAdvice(err error) error {
	if a.cfg.Unattended {
		return err
	}
	return LoginNeeded{fmt.Errorf("%w%s", err, a.cfg.LoginAdvice)}
}

func (a *Account) noLoginError(why string) error {
	return a.withLoginAdvice(fmt.Errorf("the source %w, since %s", ErrNoLogin, why))
}
