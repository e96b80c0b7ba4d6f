package auth

// This file finds out who is at a browser, which sends no bearer token by itself. The node is then
// an ordinary client of its OpenID Connect issuer.

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/tool"
)

// These bound the codes that the node brings to its issuer, since anyone can make one up.
const (
	signInsPerSecond = 20
	signInBurst      = 200
)

var errNoSignIn = errors.New(`this node cannot sign a browser in, since it has no "auth.oidc.clientId"`)

// A SignIn is one browser's visit to the issuer.
type SignIn struct {
	// RedirectURL is where the issuer sends the browser back to.
	RedirectURL string
	// State ties the redirect and the ID token to the browser, and Verifier ties the code to it (PKCE).
	State, Verifier string
}

// Endpoint returns where clients reach the node's endpoint, which is read-only, or nil if that is not configured.
func (g *Gate) Endpoint() *url.URL { return g.policy.Load().publicURL }

// CanSignIn reports whether the node is a client of an issuer.
func (g *Gate) CanSignIn() bool { return g.policy.Load().canSignIn() }

func (p *policy) canSignIn() bool { return p.verifier != nil && p.Issuer.ClientID != "" }

// SignInURL returns the issuer's page on which the user signs in.
func (g *Gate) SignInURL(s SignIn) (string, error) {
	client, _, err := g.policy.Load().signInClient(s)
	if err != nil {
		return "", err
	}
	return client.AuthCodeURL(s.State, oauth2.S256ChallengeOption(s.Verifier), oidc.Nonce(s.State)), nil
}

// FinishSignIn returns the user whom the issuer gave a code for.
func (g *Gate) FinishSignIn(ctx context.Context, s SignIn, code string) (tool.Identity, error) {
	p := g.policy.Load()
	client, provider, err := p.signInClient(s)
	if err != nil {
		return "", err
	}
	token, err := client.Exchange(oidc.ClientContext(ctx, p.verifier.signInClient), code, oauth2.VerifierOption(s.Verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The rest of the response may repeat the client's secret.
		return "", fmt.Errorf("the issuer answered HTTP %d %.60q", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if err != nil {
		return "", p.verifier.unreachableError(err)
	}
	// Some issuers give each client other subjects, and only a token for this node has the one that calls come with.
	if who, err := p.verifier.verify(ctx, token.AccessToken); err == nil {
		return who.Identity, nil
	}
	text, _ := token.Extra("id_token").(string)
	idToken, err := provider.Verifier(&oidc.Config{ClientID: client.ClientID}).Verify(ctx, text)
	if err != nil {
		return "", fmt.Errorf("the issuer's ID token is not valid: %.300s", err.Error())
	}
	if idToken.Nonce != s.State || idToken.Subject == "" {
		return "", errors.New("the issuer's ID token is for another sign-in, or has no subject")
	}
	return tool.Identity("user:" + idToken.Subject), nil
}

func (p *policy) signInClient(s SignIn) (*oauth2.Config, *oidc.Provider, error) {
	if !p.canSignIn() {
		return nil, nil, errNoSignIn
	}
	if _, err := p.verifier.discover(); err != nil {
		return nil, nil, err
	}
	provider := p.verifier.provider // It does not change once discovery has worked.
	client := &oauth2.Config{
		ClientID:     p.Issuer.ClientID,
		ClientSecret: p.Issuer.ClientSecret,
		Endpoint:     provider.Endpoint(),
		RedirectURL:  s.RedirectURL,
		Scopes:       append([]string{oidc.ScopeOpenID}, p.Issuer.Scopes...),
	}
	if client.ClientSecret == "" {
		client.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return client, provider, nil
}
