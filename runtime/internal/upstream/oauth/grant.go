package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/meshlite/meshlite/store"
)

const (
	// margin is how long before its expiry a token is renewed, or half of its life if that is less.
	margin = time.Minute
	// rotationWait is how long a replica that has used up a refresh token may take to store the next.
	rotationWait = 500 * time.Millisecond
)

// A grant is a token with what is needed to refresh it. It is immutable once shared.
type grant struct {
	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	Expiry       time.Time `json:"expiry,omitzero"`
	RenewAt      time.Time `json:"renewAt,omitzero"`

	TokenURL  string           `json:"tokenUrl"`
	AuthStyle oauth2.AuthStyle `json:"authStyle"`
	Resource  string           `json:"resource"`
	Scopes    []string         `json:"scopes,omitempty"`
	ClientID  string           `json:"clientId"`
	// ClientSecret is stored only if a login registered the client.
	ClientSecret string `json:"clientSecret,omitempty"`
}

func (g *grant) due() bool { return !g.RenewAt.IsZero() && time.Now().After(g.RenewAt) }

func (g grant) with(token *oauth2.Token) *grant {
	g.AccessToken, g.RefreshToken, g.Expiry, g.RenewAt = token.AccessToken, token.RefreshToken, token.Expiry, time.Time{}
	if !g.Expiry.IsZero() {
		g.RenewAt = g.Expiry.Add(-min(margin, time.Until(g.Expiry)/2))
	}
	return &g
}

// renew returns a grant that is not due, and whose token is not the refused one. The work goes
// on if ctx ends, since giving up halfway could lose a refresh token that has been rotated.
func (a *Account) renew(ctx context.Context, refused *string) (*grant, error) {
	select {
	case a.renewing <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	good := func(g *grant) bool {
		return !g.due() && (refused == nil || g.AccessToken != "" && g.AccessToken != *refused)
	}
	var g *grant
	done := make(chan error, 1)
	go func() {
		defer func() { <-a.renewing }()
		var err error
		if g, err = a.obtain(good); err == nil {
			a.grant.Store(g)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return g, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// obtain looks for a good grant in memory, then in the store, where another replica or a
// login may have put one, and only then asks the authorization server.
func (a *Account) obtain(good func(*grant) bool) (*grant, error) {
	held := a.grant.Load()
	if held == nil && a.cfg.Unattended {
		held = &grant{} // the server's first refusal says where to ask
	}
	if held != nil && good(held) {
		return held, nil
	}
	if a.cfg.Unattended {
		return a.authorizeClient()
	}
	g, err := a.load(a.life)
	switch {
	case err != nil || good(g):
		return g, err
	case g.AccessToken == "":
		return nil, a.noLogin("the server answered HTTP 401")
	case g.RefreshToken == "":
		return nil, a.noLogin("its token has expired")
	}
	if held != nil && held.Expiry.After(g.Expiry) && held.RefreshToken != "" {
		g = held // it could not be stored
	}
	fresh, err := a.refresh(g)
	if errors.Is(err, ErrRefused) {
		return a.afterRefusal(g, err)
	}
	if err != nil {
		return nil, err
	}
	if err := a.save(a.life, fresh); err != nil {
		a.cfg.Log.Warn("cannot store a refreshed token", "source", a.cfg.Source, "error", err)
	}
	return fresh, nil
}

func (a *Account) afterRefusal(refused *grant, reason error) (*grant, error) {
	select {
	case <-time.After(rotationWait):
	case <-a.life.Done():
	}
	if g, err := a.load(a.life); err == nil && g.AccessToken != refused.AccessToken && g.AccessToken != "" {
		return g, nil
	}
	return nil, a.noLogin(fmt.Sprintf("its token could not be refreshed (%v)", reason))
}

// refresh goes through clientcredentials, since only that sends the "resource" that MCP requires.
func (a *Account) refresh(g *grant) (*grant, error) {
	request := clientcredentials.Config{
		ClientID: g.ClientID, ClientSecret: g.ClientSecret, TokenURL: g.TokenURL, AuthStyle: g.AuthStyle,
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {g.RefreshToken}, "resource": {g.Resource}},
	}
	if a.cfg.ClientSecret != "" {
		request.ClientSecret = a.cfg.ClientSecret
	}
	client := *a.client
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	token, err := request.Token(context.WithValue(a.life, oauth2.HTTPClient, &client))
	if err != nil {
		return nil, plainly(err)
	}
	return g.with(token), nil
}

func (a *Account) authorizeClient() (*grant, error) {
	handler, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: a.credentials(), HTTPClient: a.client})
	if err == nil {
		err = a.authorize(a.life, handler, nil)
	}
	if err != nil {
		return nil, plainly(err)
	}
	tokens, err := handler.TokenSource(a.life)
	if err != nil {
		return nil, err
	}
	token, err := tokens.Token()
	if err != nil {
		return nil, plainly(err)
	}
	return grant{}.with(token), nil
}

// plainly leaves out the body of a token endpoint's error, which may repeat a secret.
func plainly(err error) error {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return err
	}
	status := answer.Response.StatusCode
	if status >= 500 || status == http.StatusTooManyRequests {
		return fmt.Errorf("it answered HTTP %d", status)
	}
	return fmt.Errorf("%w: the authorization server answered HTTP %d %.40q", ErrRefused, status, answer.ErrorCode)
}

// load returns the stored grant, which is empty if there is none or it cannot be read as one.
func (a *Account) load(ctx context.Context) (*grant, error) {
	entry, err := a.cfg.Store.Get(ctx, a.key)
	if err != nil {
		return nil, fmt.Errorf("read the stored token: %w", err)
	}
	var g grant
	if json.Unmarshal(entry.Value, &g) != nil {
		g = grant{}
	}
	return &g, nil
}

func (a *Account) save(ctx context.Context, g *grant) error {
	value, err := json.Marshal(g)
	if err == nil {
		_, err = a.cfg.Store.Apply(ctx, store.Batch{Put: []store.Put{{Key: a.key, Value: value}}})
	}
	return err
}

// replace stores a login's grant, or with nil forgets the one there is.
func (a *Account) replace(ctx context.Context, g *grant) (err error) {
	select {
	case a.renewing <- struct{}{}:
		defer func() { <-a.renewing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if g != nil {
		err = a.save(ctx, g)
	} else {
		_, err = a.cfg.Store.Apply(ctx, store.Batch{Delete: []string{a.key}})
	}
	if err == nil {
		a.grant.Store(g)
	}
	return err
}

// Logout forgets the tokens.
func (a *Account) Logout(ctx context.Context) error { return a.replace(ctx, nil) }
